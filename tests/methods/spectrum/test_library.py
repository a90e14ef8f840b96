"""Spectrum Tuning in a user's own training loop."""

import pytest
import torch

from cutaway.engine import CutawayError
from cutaway.engine.methods.spectrum import Measures, SpectrumLoss, Task
from tests.support.tiny import tiny_network, tiny_tokenizer

pytestmark = pytest.mark.usefixtures("no_store")
COIN = Task.from_distribution("A coin.", {"a": 4, "b": 1})
OBSERVED = Task.from_outputs("A die.", ["1", "1", "10", "1"])


@pytest.fixture
def model():
    return tiny_network("gpt2"), tiny_tokenizer(None)


def test_the_loss_is_the_models_own_on_the_batch_and_its_labels_are_the_outputs(model):
    network, tokenizer = model
    batch = SpectrumLoss(network, tokenizer, drop_description=0, max_tokens=200).batch([COIN, OBSERVED])
    loss = SpectrumLoss(network, tokenizer, drop_description=0, max_tokens=200)([COIN, OBSERVED])
    assert loss.item() == pytest.approx(network(**batch).loss.item(), rel=1e-5)
    assert sorted(tokenizer.decode(batch["labels"][1][batch["labels"][1] >= 0]).split()) == ["1", "1", "1", "10"]


def test_tuning_brings_a_model_to_the_tasks_distribution(model):
    loss, measures, optimizer = SpectrumLoss(*model), Measures(*model), torch.optim.Adam(model[0].parameters(), 0.01)
    assert measures.alignment(COIN)["valid_mass"][0] < 0.01
    for _ in range(60):
        optimizer.zero_grad()
        loss([COIN] * 8).backward()
        optimizer.step()
    after = measures.alignment(COIN).iloc[0]
    assert after["valid_mass"] > 0.8 and after["shares"] == pytest.approx([0.8, 0.2], abs=0.12)
    assert (measures.coverage(COIN)["kind"] != "invalid").mean() == pytest.approx(after["valid_mass"], abs=0.1)
    losses = measures.steerability([OBSERVED, COIN]).query("earlier < 3").groupby("task")["loss"].mean()
    assert losses[1] < losses[0]


def test_misuse_is_named(model):
    for misuse, message in (
        (lambda: Task.from_distribution("A coin.", {"a": 2, "b": -1}), "none below"),
        (lambda: Task.from_outputs("A coin.", []), "at least one"),
        (lambda: SpectrumLoss(*model)(COIN), "a list of one or more tasks"),
        (lambda: SpectrumLoss(*model, drop_description=2), "share from 0 to 1"),
        (lambda: Measures(*model).alignment(COIN, temperatures=[0]), "above 0"),
    ):
        with pytest.raises(CutawayError, match=message):
            misuse()
