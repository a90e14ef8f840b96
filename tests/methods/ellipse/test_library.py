"""Ellipse signatures on a caller's own models, with no store."""

import numpy as np
import pytest

from cutaway.engine.errors import CutawayError
from cutaway.engine.methods.ellipse import Key, check, identify, key_of, recover_ellipse, sign, verify
from tests.methods.ellipse.models import logprobs_of, network
from tests.support.tiny import tiny_tokenizer

pytestmark = pytest.mark.usefixtures("no_store")


@pytest.fixture(scope="module")
def models():
    return [(network(seed=seed, hidden_size=8, num_attention_heads=2), tiny_tokenizer()) for seed in range(3)]


def test_each_output_is_traced_to_its_model_or_to_none(models, tmp_path):
    key_of(models[0]).save(tmp_path / "base.safetensors")
    candidates = {"base": Key.load(tmp_path / "base.safetensors"), "tuned": models[1]}
    found = identify(candidates, np.concatenate([logprobs_of(made, 2) for made, _ in models]))
    assert found.verdicts["model"].tolist() == ["base", "base", "tuned", "tuned", "none", "none"]
    assert found.without("base")["model"].tolist() == ["none", "none", "tuned", "tuned", "none", "none"]
    assert not found.uncertain.any() and not found.warnings


def test_a_signed_message_passes_its_own_key_alone(models):
    message = sign(models[0], "Two loaves", tokens=4)
    assert verify(key_of(models[0]), message, message.digests())[["accepted", "logged"]].all(axis=None)
    assert not verify(key_of(models[1]), message)["accepted"].any()


def test_outputs_alone_give_the_keys_axes(models):
    recovered = recover_ellipse(logprobs_of(models[0][0], 200))
    np.testing.assert_allclose(recovered.axes(), key_of(models[0]).axes(), rtol=1e-2)


def test_bad_input_is_refused(models):
    key, logprobs = key_of(models[0]), logprobs_of(models[0][0], 2)
    for message, call in {
        "Give the candidates as": lambda: identify([key], logprobs),
        "Make them agree": lambda: check(key, logprobs, np.arange(5)),
        "of no numbers": lambda: check(key, "saved.npy"),
        "too few to decide": lambda: identify({"base": key}, logprobs[:, :5]),
        "must be above 0": lambda: sign(models[0], "Two loaves", tokens=0),
    }.items():
        with pytest.raises(CutawayError, match=message):
            call()
