import pytest
import torch

from cutaway.engine import CutawayError
from cutaway.engine.models.generation import stream_replies
from cutaway.engine.models.loading import load_language_model
from tests.support.tiny import FAMILIES, tiny_network, tiny_tokenizer

PROMPTS = [[5, 6, 7, 8, 9, 10, 11], [5, 6, 7, 40], [5, 6, 7]]


def tiny(family="llama", **changes):
    return load_language_model((tiny_network(family, **changes), tiny_tokenizer()))


@pytest.mark.parametrize(
    ("family", "changes"), [*((name, {}) for name in FAMILIES), ("mistral", {"sliding_window": 4})]
)
def test_a_batch_gives_what_transformers_gives_each_prompt_alone(family, changes):
    model = tiny(family, **changes)
    *_, replies = stream_replies(model, PROMPTS, 8)
    for prompt, reply in zip(PROMPTS, replies, strict=True):
        alone = model.network.generate(torch.tensor([prompt]), max_new_tokens=8)[0, len(prompt) :].tolist()
        assert reply == [token for token in alone if token != 2]


def test_a_reply_grows_until_its_stop_token():
    model = tiny()
    steps = [replies[0] for replies in stream_replies(model, PROMPTS[:1], 4)]
    assert steps == [steps[-1][:length] for length in (1, 2, 3, 4)]
    model.network.generation_config.eos_token_id = [steps[-1][2]]
    assert [replies[0] for replies in stream_replies(model, PROMPTS[:1], 9)] == [steps[0], steps[1], steps[1]]


def test_samples_follow_the_tempered_distribution():
    model, draws = tiny(), torch.Generator().manual_seed(0)
    [replies] = stream_replies(model, [PROMPTS[0]] * 2000, 1, temperature=0.3, generator=draws)
    chance, token = (model.network(torch.tensor(PROMPTS[:1])).logits[0, -1] / 0.3).softmax(-1).max(0)
    assert replies.count([token.item()]) / 2000 == pytest.approx(chance.item(), abs=0.035)


def test_a_reply_past_the_context_is_refused():
    with pytest.raises(CutawayError, match="do not fit the 256"):
        next(stream_replies(tiny(), PROMPTS, 250))


def test_a_batch_reaches_the_output_layer_contiguous():
    """Or in 16 bits a CPU copies that layer for every row, which takes half a second and 100 MB a row on Granite."""
    model, seen = tiny(), []
    model.network.lm_head.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].is_contiguous()))
    list(stream_replies(model, [[5, 6, 7], [8, 9, 10]], 2))
    assert seen == [True, True]
