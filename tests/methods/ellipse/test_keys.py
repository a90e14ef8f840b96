"""Keys and checks against what the models themselves compute."""

from copy import deepcopy

import numpy as np
import pytest
import torch

from cutaway.engine import CutawayError
from cutaway.engine.methods.ellipse import Key, check, key_of
from cutaway.engine.methods.ellipse.outputs import precision_of, round_to
from tests.methods.ellipse.models import key_for, logits_of, logprobs_of, network
from tests.support.tiny import tiny_tokenizer

FAMILIES = [
    ("llama", {}, "RMSNorm"),
    ("llama", {"tie_word_embeddings": True}, "RMSNorm"),
    ("gpt2", {}, "LayerNorm"),
    ("gpt_neox", {}, "LayerNorm"),
    ("granite", {"logits_scaling": 6.0}, "RMSNorm"),
    ("cohere", {"logit_scale": 0.25}, "LayerNorm"),
    ("phi", {}, "LayerNorm"),  # an output bias
    ("olmo", {}, "LayerNorm"),  # no gain
    ("gemma2", {"final_logit_softcapping": 4.0}, "RMSNorm"),  # a gain less 1, and a cap that bites
    ("gemma2", {"final_logit_softcapping": 30.0}, "RMSNorm"),
]


@pytest.fixture(scope="module")
def llama():
    made = network()
    return key_for(made), logprobs_of(made)


@pytest.mark.parametrize(("family", "changes", "norm"), FAMILIES)
def test_a_key_passes_its_own_model_alone_also_from_a_file(family, changes, norm, tmp_path):
    made = network(family, **changes)
    key_for(made).save(tmp_path / "key.safetensors")
    key, own = Key.load(tmp_path / "key.safetensors"), logprobs_of(made)
    assert key.facts.norm == norm
    assert check(key, own)["distance"].max() < 2e-4
    ids = np.argsort(-own, axis=1)[:, :64]
    for form in ("float32", "float16", "bfloat16", "2 decimals"):
        assert check(key, round_to(own, form))["accepted"].all(), form
        assert check(key, round_to(np.take_along_axis(own, ids, 1), form), ids)["accepted"].all(), form
    assert not check(key, logprobs_of(network(family, seed=1, **changes)))["in_plane"].any()
    assert not check(key, own / 1.05)["accepted"].any()
    assert check(key, (logits_of(made) / 0.7).log_softmax(1), temperature=0.7)["accepted"].all()
    assert check(key, logits_of(made))["accepted"].all()
    for dtype in (torch.float16, torch.bfloat16):
        coarse = logits_of(deepcopy(made).to(dtype))
        assert check(key, coarse.log_softmax(1))["accepted"].all(), dtype
        assert check(key, coarse.to(dtype).log_softmax(1), run_in=str(dtype)[6:])["accepted"].all(), dtype


def test_the_state_is_the_models_own_and_epsilon_sets_the_distance():
    made, seen = network(rms_norm_eps=0.01), []
    key = key_for(made)
    made.model.norm.register_forward_hook(lambda _, inputs, __: seen.append(inputs[0][0].double()))
    logprobs = logprobs_of(made)
    mean_square = seen[0].square().mean(1, keepdim=True)
    state = key.plane().fit(torch.tensor(logprobs).double()).state
    assert torch.allclose(state, seen[0] / (mean_square + 0.01).sqrt(), atol=1e-5)
    expected = 1 - (mean_square / (mean_square + 0.01)).sqrt()
    assert np.allclose(check(key, logprobs)["distance"], expected[:, 0], atol=1e-6)


@pytest.mark.parametrize("kept", [34, 60, 512])
def test_both_measures_agree_with_numpys_least_squares(llama, kept):
    key, rng = llama[0], np.random.default_rng(kept)
    ids, values = rng.permutation(512)[:kept], rng.normal(size=(3, kept))
    design = np.column_stack([(key.unembedding.double() * key.gain).numpy()[ids], np.ones(kept)])
    solution, squares, *_ = np.linalg.lstsq(design, values.T)
    table = check(key, values, ids)
    assert np.allclose(table["radius"], np.sqrt((solution[:-1] ** 2).mean(0)))
    assert np.allclose(table["residual"], np.sqrt(squares / (kept - 33)))


def test_a_shift_changes_nothing_and_a_temperature_has_a_closed_form(llama):
    key, logprobs = llama
    assert np.allclose(check(key, logprobs.astype(float) + 7)["radius"], check(key, logprobs)["radius"], atol=1e-12)
    assert np.allclose(check(key, logprobs / 0.8)["distance"], 0.25, atol=1e-4)


def test_the_axes_are_the_scaled_singular_values(llama):
    A = (llama[0].unembedding * llama[0].gain).double().numpy()
    assert np.allclose(llama[0].axes(), 32**0.5 * np.linalg.svd(A - A.mean(0))[1])
    assert len(key_for(network("gpt2")).axes()) == 31


def test_precision_is_read_from_the_values(llama):
    logprobs = llama[1]
    assert np.array_equal(round_to(logprobs, "bfloat16"), torch.tensor(logprobs).bfloat16().float())
    forms = {form: round_to(logprobs, form) for form in ("float32", "float16", "bfloat16", "3 decimals")}
    printed = forms["float16"].astype(str).astype(float), forms["float16"].astype(float).round(4)
    for form, values in [*forms.items(), *(("float16", each) for each in printed)]:
        found, error = precision_of(values), (values - logprobs.astype(float)).std(1)
        assert set(found.stored_as) == {form} and not found.run_in.any()
        assert (error < 1.2 * found.noise).all() and (form == "float32" or (error > found.noise / 3).all())
    assert set(precision_of(np.char.mod("%.3g", 9 * logprobs).astype(float)).stored_as) <= {"3 digits", "1 decimals"}


def test_unseen_tokens_that_all_round_alike_do_not_unseat_a_true_output():
    made = network(vocab_size=4096)
    made.model.embed_tokens.weight.data[:, 0] += 30  # every state leans one way, and these rows oppose it
    made.lm_head.weight.data[-200:] = -150 * torch.eye(32)[0]
    key, logprobs = key_for(made), logprobs_of(made)
    for form in ("float16", "bfloat16", "1 decimals"):
        assert check(key, round_to(logprobs, form))["accepted"].all(), form


def test_a_live_lora_on_the_output_layer_is_part_of_the_key():
    from peft import LoraConfig, get_peft_model

    adapted = get_peft_model(network(), LoraConfig(target_modules=["lm_head"], init_lora_weights=False))
    assert check(key_for(adapted), logprobs_of(adapted))["accepted"].all()
    assert not check(key_for(network()), logprobs_of(adapted))["accepted"].any()


def test_a_model_with_no_final_norm_is_refused():
    bare = network()
    bare.model.norm = torch.nn.Identity()
    projected = network("opt", do_layer_norm_before=False, word_embed_proj_dim=16, ffn_dim=32)
    for made in (bare, projected):
        with pytest.raises(CutawayError, match="no final norm"):
            key_for(made)


def test_a_file_that_is_no_key_is_refused(tiny_model, tiny_logprobs):
    for path in (f"{tiny_model}/model.safetensors", tiny_logprobs):
        with pytest.raises(CutawayError, match="not an ellipse key"):
            key_of(path)


@pytest.mark.gpu
def test_cuda_checks_as_the_cpu_does(llama):
    key = key_of((network().cuda(), tiny_tokenizer()))
    assert key.gain.is_cuda and check(key, llama[1])["accepted"].all()
    assert np.allclose(check(key, llama[1])["radius"], check(*llama)["radius"], atol=1e-10)
