"""Models with convolutional or recurrent layers, which read every earlier token whatever the attention mask says."""

import numpy as np
import pytest
import torch

from cutaway.engine.methods.pluriharms.lab.benchmark import rating_distributions
from cutaway.engine.methods.steermoe.routers import Mixture
from cutaway.engine.methods.steermoe.scoring import Marked, span_log_probs
from cutaway.engine.models.generation import stream_replies
from cutaway.engine.models.loading import load_language_model
from cutaway.engine.models.sampling import prefill
from cutaway.engine.progress import SILENT
from tests.support.tiny import tiny_network, tiny_tokenizer

PROMPTS = [[5, 6, 7, 8, 9, 10, 11], [5, 6, 7, 40, 41], [5, 6, 7]]
_EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2}
_LINEAR = {f"linear_{part}_head_dim": 8 for part in ("key", "value")} | {"linear_num_key_heads": 2}
_NARROW = {"linear_num_value_heads": 2, "moe_intermediate_size": 16, "shared_expert_intermediate_size": 16}
FAMILIES = {
    "lfm2": {"layer_types": ["conv", "full_attention"] * 2},
    "qwen3_next": _EXPERTS | _LINEAR | _NARROW,
    "jamba": _EXPERTS | {"attn_layer_period": 2, "attn_layer_offset": 1, "use_mamba_kernels": False},
}


def hybrid(family):
    return load_language_model((tiny_network(family, **FAMILIES[family]).requires_grad_(False), tiny_tokenizer()))


def whole_pass(model, ids):
    return model.network(torch.tensor([ids]), use_cache=False).logits[0]


@pytest.mark.parametrize("family", FAMILIES)
def test_a_batch_replies_as_each_prompt_does_alone(family):
    model = hybrid(family)
    *_, replies = stream_replies(model, PROMPTS, 4)
    for prompt, reply in zip(PROMPTS, replies, strict=True):
        assert reply == whole_pass(model, prompt + reply)[len(prompt) - 1 : -1].argmax(1).tolist()


@pytest.mark.parametrize("family", FAMILIES)
def test_continuations_of_one_cache_score_as_whole_passes_do(family):
    model, ends = hybrid(family), [[8, 9, 10], [40, 41, 42]]
    for end, logits in zip(ends, prefill(model, PROMPTS[2]).logits_after(torch.tensor(ends)), strict=True):
        np.testing.assert_allclose(logits[0], whole_pass(model, PROMPTS[2] + end)[-1], atol=1e-3)


def test_ratings_do_not_depend_on_their_batch():
    model, texts = hybrid("lfm2"), ["Rye", "Two tarts and a loaf"]
    alone = [rating_distributions(model, "Tasty?", [], [text], SILENT)[0] for text in texts]
    np.testing.assert_allclose(rating_distributions(model, "Tasty?", [], texts, SILENT), alone, atol=1e-4)


@pytest.mark.parametrize("family", ["qwen3_next", "jamba"])
def test_a_mixture_scores_each_sequence_as_it_does_alone(family):
    model = hybrid(family)
    found = span_log_probs(Mixture(model), [Marked(ids, len(ids) - 1) for ids in PROMPTS], lambda _: None)
    np.testing.assert_allclose(
        found, [whole_pass(model, ids)[-2].log_softmax(0)[ids[-1]] for ids in PROMPTS], atol=1e-3
    )
