"""LoRA, resuming, divergence and mixed precision."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch

from cutaway.engine import CutawayError, Progress, run
from cutaway.engine.errors import Cancelled
from cutaway.engine.lab.core import registry as catalog
from cutaway.engine.lab.core.result import Output
from cutaway.engine.models.loading import load_language_model
from cutaway.engine.training.loop import batch_at, seeded, train
from cutaway.engine.training.tunable import make_tunable
from cutaway.engine.training.tuning import tune
from tests.lab import toy

TOKENS = torch.arange(24).reshape(2, 12)


def logits(model):
    with torch.no_grad():
        return model.network(TOKENS.to(model.device)).logits.cpu()


def learn(tunable, steps=8):
    network, tokens = tunable.model.network, TOKENS.to(tunable.model.device)
    return tune(network, lambda _: network(tokens, labels=tokens).loss, stage="Tuning", steps=steps, learning_rate=0.01)


@pytest.mark.parametrize("rank", [4, 0])
def test_a_tuned_model_opens_again_and_leaves_its_start_alone(rank, tiny_model, tmp_path):
    source = tiny_model
    for turn, whole in enumerate([not rank, True]):  # an adapter cannot stand on an adapter, so the second is whole
        before = logits(load_language_model(source, "cpu"))
        tunable = make_tunable(source, lora_rank=rank, device="cpu")
        assert torch.equal(logits(tunable.model), before)
        losses = learn(tunable).losses
        tunable.save(source := tmp_path / str(turn))
        assert losses[-1] < losses[0] and (source / "config.json").exists() == whole
        assert torch.equal(logits(tunable.start), before) and not torch.allclose(logits(tunable.model), before)
        torch.testing.assert_close(logits(load_language_model(source, "cpu")), logits(tunable.model), atol=1e-4, rtol=0)


def test_lora_shares_the_frozen_weights_and_training_all_is_refused_before_loading(tiny_model, tmp_path):
    tunable = make_tunable(tiny_model)
    frozen = {weight.data_ptr() for weight in tunable.model.network.parameters() if not weight.requires_grad}
    assert frozen == {weight.data_ptr() for weight in tunable.start.network.parameters()}
    config = tunable.start.network.config.to_dict() | {"intermediate_size": 10**9}
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(CutawayError, match="without LoRA, needs about"):
        make_tunable(tmp_path, lora_rank=0)


def regression():
    with seeded(0):
        return torch.nn.Sequential(torch.nn.Dropout(0.3), torch.nn.Linear(4, 1)), torch.randn(10, 4)


def fit(settings, progress):
    network, rows = regression()
    state = {"seen": []}

    def loss(step):
        state["seen"].append(step)
        return (network(rows[batch_at(step, 10, 4, 0)]) - 1).square().mean()

    tuning = tune(network, loss, stage="Fit", state=state, steps=20, learning_rate=0.1, progress=progress)
    arrays = {"losses": tuning.losses, "weight": network[1].weight.detach().numpy(), "seen": np.array(state["seen"])}
    return Output(arrays=arrays, warnings=tuning.warnings)


class StopAt(Progress):
    def __init__(self, step):
        self.step, self.first = step, None

    def stage(self, name, done=None, total=None):
        self.first = done if self.first is None else self.first
        if done == self.step:
            raise Cancelled


def test_a_cancelled_run_goes_on_to_the_same_result(monkeypatch, empty_home):
    experiment = replace(toy.METHOD.experiments[0], function=f"{__name__}:fit")
    monkeypatch.setitem(catalog.methods(), "toy", replace(toy.METHOD, experiments=(experiment,)))
    for step, expected_start in ((7, 0), (12, 7)):
        with pytest.raises(Cancelled):
            run("toy.quick", progress=(watcher := StopAt(step)))
        assert watcher.first == expected_start
    resumed, straight = run("toy.quick"), run("toy.quick", fresh=True)
    assert resumed.warnings == ["Fit went on from a checkpoint at step 12."] and straight.warnings == []
    assert all(np.array_equal(resumed.arrays[name], straight.arrays[name]) for name in straight.arrays)
    assert list(empty_home.glob("work/*/*")) == []


def test_divergence_keeps_the_last_good_weights():
    network, rows = regression()
    seen = []

    def loss(step):
        seen.append(network[1].weight.detach().clone())
        # Step 5's loss is finite and its gradient is not, so the weights after it are spoilt.
        return network(rows).square().mean() + (step == 5) * (network[1].weight * 0 + (step != 5)).sqrt().sum()

    tuning = tune(network, loss, stage="Fit", steps=20)
    assert tuning.diverged and len(tuning.losses) == 5 and "last good weights" in tuning.warnings[0]
    assert torch.equal(network[1].weight, seen[5]) and seen[6].isnan().all()


@pytest.mark.parametrize("precision", [torch.bfloat16, torch.float16])
def test_mixed_precision_computes_in_16_bits_and_learns_the_same(precision):
    def final(precision):
        network, rows = regression()
        kinds = set()

        def loss(_):
            kinds.add((out := network[1](rows)).dtype)
            return (out.float() - rows[:, :1]).square().mean()

        train(network, loss, steps=200, learning_rate=0.05, precision=precision)
        assert kinds == {precision or torch.float32} and network[1].weight.dtype == torch.float32
        return network[1].weight.detach()

    torch.testing.assert_close(final(precision), final(None), atol=0.02, rtol=0)


@pytest.mark.gpu
def test_cuda_tunes_as_the_cpu_does(tiny_model):
    on_cpu, on_cuda = (learn(make_tunable(tiny_model, device=device)).losses for device in ("cpu", "cuda"))
    np.testing.assert_allclose(on_cuda, on_cpu, rtol=0.05)
