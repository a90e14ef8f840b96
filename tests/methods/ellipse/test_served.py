"""Logprobs as servers give them: from a quantised output layer, at a temperature, and under other token names."""

import gguf
import numpy as np
import pytest
import torch

from cutaway.engine import run
from cutaway.engine.methods.ellipse import check, collect_exchanges, identify, key_of, replay
from cutaway.engine.methods.ellipse.quantisation import LAYER_TYPES
from cutaway.engine.models.chat_api import chat_stream
from tests.methods.ellipse import llama_cpp
from tests.methods.ellipse.models import key_for, logits_of, logprobs_of, network, sentencepiece_tokenizer
from tests.support.tiny import tiny_tokenizer


def as_gguf(values, kind):
    kind = gguf.GGMLQuantizationType[kind]
    return torch.from_numpy(gguf.dequantize(gguf.quantize(values.numpy(), kind), kind))


def served(kind, seed=0):
    """As llama.cpp computes: the output layer in that type, and the state in 8 bits or in the layer's 16."""
    made = network(seed=seed)
    made.lm_head.weight.data = as_gguf(made.lm_head.weight.data, kind)
    made.lm_head.register_forward_pre_hook(lambda _, x: as_gguf(x[0], kind if "F16" in kind else "Q8_0"))
    return made


@pytest.fixture(scope="module")
def keys():
    return {"own": key_for(network()), "other": key_for(network(seed=1))}


@pytest.mark.parametrize("kind", ["F16", "BF16", "Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1"])
def test_a_quantised_output_layer_is_named_with_its_type(kind, keys):
    W = keys["own"].unembedding.bfloat16().float()  # 16-bit weights are full of ties
    W[0] = 0
    assert torch.equal(LAYER_TYPES[kind].rounded(W), as_gguf(W, kind))
    logprobs = logprobs_of(served(kind), 8)
    ids = np.argsort(-logprobs[:2], axis=1)[:, :64]
    for given in ((logprobs,), (np.take_along_axis(logprobs[:2], ids, 1), ids)):
        found = identify(keys, *given)
        assert set(found.verdicts[["model", "status", "output_layer"]].itertuples(False)) == {("own", "match", kind)}
        assert not found.checks["other"]["in_plane"].any()


@pytest.mark.parametrize(("shape", "kind"), [((-1, 32), "Q8_0"), ((512, -1), "int8")])
def test_eight_bits_fit_however_the_ties_and_scales_were_rounded(shape, kind):
    made = network(hidden_size=64)
    made.lm_head.weight.data = made.lm_head.weight.data.bfloat16().float()
    key, blocks = key_for(made), made.lm_head.weight.data.view(shape)
    step = blocks.abs().amax(1, keepdim=True) / 127
    blocks.copy_((blocks / step).round() * step)
    table = check(key, logprobs_of(made, 8))
    assert table["accepted"].all() and set(table["output_layer"]) == {kind}


def test_a_light_fine_tune_is_no_match_once_quantised_either(keys):
    made = network()
    made.lm_head.weight.data += 2e-4 * torch.randn(512, 32, generator=torch.Generator().manual_seed(0))
    made.lm_head.weight.data = as_gguf(made.lm_head.weight.data, "Q8_0")
    assert not check(keys["own"], logprobs_of(made))["accepted"].any()


def test_a_bfloat16_state_is_not_taken_for_float16():
    made = served("BF16")  # weights that were 16-bit already, so only the state shows the type
    original = network()
    original.lm_head.weight.data = made.lm_head.weight.data
    table = check(key_for(original), logprobs_of(made))
    assert table["accepted"].all() and set(table["output_layer"]) - {"original"} == {"BF16"}


def test_the_allowance_for_a_16_bit_state_is_of_no_use_to_a_forger():
    made = network()
    made.lm_head.weight.data = made.lm_head.weight.data.bfloat16().float()
    key, states = key_for(made), torch.randn(64, 32, generator=torch.Generator().manual_seed(0))
    near = 1.0003 * states / states.square().mean(1, keepdim=True).sqrt()
    assert not check(key, key.logprobs(near))["accepted"].any()


@pytest.mark.parametrize(
    ("family", "changes"), [("llama", {}), ("gpt2", {}), ("phi", {}), ("gemma2", {"final_logit_softcapping": 4.0})]
)
def test_the_temperature_is_found_under_biases_and_a_cap(family, changes):
    made = network(family, **changes)
    key, logits = key_for(made), logits_of(made, 6)
    for temperature in (0.6, 1.337):
        verdicts = identify({"own": key}, (logits / temperature).log_softmax(1)).verdicts
        assert set(verdicts["status"]) == {"match"} and np.allclose(verdicts["temperature"], temperature, rtol=1e-4)


def test_the_temperature_is_found_behind_a_16_bit_run_and_a_quantised_layer(keys):
    for made in (network().bfloat16(), served("Q4_0")):
        verdicts = identify(keys, (logits_of(made, 8) / 0.7).log_softmax(1)).verdicts
        assert set(verdicts["model"]) == {"own"} and set(verdicts["temperature"]) == {0.7}


def test_an_estimated_temperature_passes_no_forgery(keys):
    states = torch.randn(12, 32, generator=torch.Generator().manual_seed(0))
    copies = states[:1] + 1e-7 * states
    for forged in (states, states[:1], copies):  # each lies in the plane, and on the ellipse at some temperature
        assert set(identify(keys, keys["own"].logprobs(forged)).verdicts["status"]) == {"off the ellipse"}
    assert identify(keys, logprobs_of(network(), 1) / 0.7).verdicts["model"].tolist() == ["own"]


def test_sentencepiece_tokens_decoded_alone_are_found():
    made, tokenizer = network(), sentencepiece_tokenizer()
    names, logprobs = [tokenizer.decode([n]) for n in range(512)], logprobs_of(made, 6).tolist()
    assert len(set(names)) < 400
    listed = [dict(zip(names, row, strict=True)) for row in logprobs]
    response = {"choices": [{"logprobs": {"tokens": ["a"] * 6, "top_logprobs": listed}}]}
    assert identify({"own": (made, tokenizer)}, response).verdicts["status"].tolist() == ["match"] * 6


@pytest.mark.slow
@pytest.mark.skipif(not llama_cpp.IS_INSTALLED, reason="needs llama.cpp's llama-server on PATH")
@pytest.mark.parametrize(
    ("stored", "layer", "verdict"), [("F16", "F16", "same"), ("Q8_0", "Q8_0", None), ("Q4_K_M", "Q6_K", "different")]
)
def test_a_real_llama_cpp_server(stored, layer, verdict, tmp_path):
    made, tokenizer = (
        network(hidden_size=256, intermediate_size=256, head_dim=64, initializer_range=0.05),
        tiny_tokenizer(),
    )
    tokenizer.bos_token = "<|endoftext|>"
    made.lm_head.weight.data[:260] /= 10  # so that it writes whole characters
    made.lm_head.weight.data *= 3
    path = llama_cpp.quantise(llama_cpp.write_gguf(made, tokenizer, tmp_path / "tiny.gguf"), stored)
    with llama_cpp.serving(path) as address:
        chunks = list(chat_stream(address, "tiny", "Rye?", max_tokens=8, seed=0, logprobs=True, top_logprobs=512))
        exchanges = collect_exchanges(address, "tiny", ["Is the rye fresh?", "When do you open?"], 32)
        result = run("ellipse.replay", model=(made, tokenizer), server=address, requests=2, tokens=32)
    verdicts = identify({"tiny": key_of((made, tokenizer))}, chunks).verdicts
    assert set(verdicts[["status", "output_layer"]].itertuples(False)) == {("match", layer)}
    if verdict:
        assert replay((made, tokenizer), exchanges).verdict == result.details["verdict"] == verdict
