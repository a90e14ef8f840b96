"""A model larger than one card, on cards that are pretended."""

from collections import OrderedDict

import numpy as np
import pytest
import torch

from cutaway.engine import CutawayError
from cutaway.engine.methods.ellipse import key_of
from cutaway.engine.methods.steermoe.plans import Plan
from cutaway.engine.methods.steermoe.routers import Mixture
from cutaway.engine.methods.steermoe.scoring import Marked, margin_slopes, span_routes
from cutaway.engine.models import memory as spreading
from cutaway.engine.models import memory as warm
from cutaway.engine.models.devices import devices_of
from cutaway.engine.models.generation import stream_replies
from cutaway.engine.models.loading import estimate, load_language_model
from cutaway.engine.models.sampling import prefill, sample_replies
from cutaway.engine.models.states import StateReader
from cutaway.engine.models.tokens import encode_prompt
from cutaway.engine.training.loop import train
from cutaway.engine.training.rollouts import supervised_loss
from cutaway.engine.training.tunable import make_tunable
from tests.support.pretend_gpu import pretend_gpus
from tests.support.tiny import save_tiny

ROWS = [[5, 80, 200, 17], [5, 80, 9]]


def two_cards(folder, share=0.8):
    return pretend_gpus(*[int(share * estimate(folder, "cpu").memory)] * 2)


def test_the_pretence_refuses_what_real_cards_refuse():
    with pretend_gpus(1, 1):
        first = torch.ones(2, device="cuda")
        assert (first * torch.tensor(2.0))[torch.tensor([0])].device == torch.device("cuda:0")
        for other in (torch.ones(2), first.to("cuda:1")):
            with pytest.raises(RuntimeError, match="same device"):
                first + other
        with pytest.raises(TypeError, match="numpy"):
            first[:1].numpy()


@pytest.mark.parametrize(
    ("device", "share", "expected"),
    [("auto", 1.1, "cuda"), ("auto", 0.8, "cuda:0 + cuda:1"), ("cuda", 0.8, "cuda:0 + cuda:1"), ("cpu", 0.8, "cpu")],
)
def test_it_is_spread_only_if_it_must_be(tiny_model, device, share, expected):
    with two_cards(tiny_model, share):
        assert str(estimate(tiny_model, device)).endswith(f"on {expected}")


@pytest.mark.parametrize(
    ("device", "share", "message"),
    [("cuda:1", 0.8, "and cuda:1 has"), ("auto", 0.4, r"and cuda:0 \+ cuda:1 has"), ("auto", 0.505, "layers of")],
)
def test_a_named_card_or_too_little_in_all_is_refused(tiny_model, device, share, message):
    with two_cards(tiny_model, share), pytest.raises(CutawayError, match=message):
        load_language_model(tiny_model, device)


def everything_read(folder, device):
    model = load_language_model(folder, device)
    [states] = StateReader(model, skip_prefix=True).read([encode_prompt(model.tokenizer, "Is the rye fresh?")])
    *_, replies = stream_replies(model, ROWS, 3)
    samples = sample_replies(prefill(model, ROWS[0]), 3, 3, generator=torch.Generator().manual_seed(0))
    tuned = make_tunable(folder, device=device).model
    losses = train(tuned.network, lambda _: supervised_loss(tuned, ROWS, ROWS), steps=3, learning_rate=0.01)
    numbers = [states.hidden.cpu(), states.attention.cpu(), key_of(model).axes(), losses]
    return model, [*numbers, [*replies[0], *replies[1]], [sample.log_prob for sample in samples]]


@pytest.mark.parametrize("family", ["llama", "gpt2", "gpt_neox"])
def test_a_spread_model_reads_writes_and_tunes_as_a_whole_one(tmp_path, family):
    folder = save_tiny(tmp_path, family)
    _, expected = everything_read(folder, "cpu")
    with two_cards(folder):
        model, found = everything_read(folder, "auto")
        assert model.provenance["device"] == "cuda:0 + cuda:1"
        assert devices_of(model.blocks[0]) != devices_of(model.blocks[-1])
        assert load_language_model(folder) is model
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-4)


def test_a_spread_mixture_is_recorded_and_steered(tiny_moe):
    def routed(device):
        mixture, sides = Mixture(load_language_model(tiny_moe, device)), [Marked(row, 1) for row in ROWS]
        with mixture.in_use(), mixture.steering(Plan(activate=((0, 1), (3, 2)))):
            experts = np.concatenate([routes.experts for routes in span_routes(mixture, sides, lambda _: None)])
        return len(devices_of(mixture.model.network)), experts, margin_slopes(mixture, sides, lambda _: None)

    _, *expected = routed("cpu")
    with two_cards(tiny_moe):
        cards, *found = routed("auto")
    assert cards == 2
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)


def test_a_model_makes_room_on_its_own_card_alone(monkeypatch):
    monkeypatch.setenv("CUTAWAY_MODEL_MEMORY_GB", "1")
    with pretend_gpus(10**10, 10**10):
        for name, place in {"a": "cuda:1", "b": "cuda:0", "c": "cpu", "d": "cuda"}.items():
            warm.keep_warm(name, name, 6 * 10**8, torch.device(place), object)
        assert list(warm._warm) == ["a", "c", "d"]


def test_no_kernel_is_fetched_from_the_hub(tiny_model):
    with pretend_gpus(10**9):
        assert not load_language_model(tiny_model).network.use_kernels


@pytest.mark.gpu
def test_real_cards_share_a_model(tmp_path, monkeypatch):
    if torch.cuda.device_count() < 2:
        pytest.skip("This takes two GPUs.")
    folder = save_tiny(tmp_path)
    free, (_, expected) = int(0.8 * estimate(folder, "cpu").memory), everything_read(folder, "cpu")
    monkeypatch.setattr(warm, "_warm", OrderedDict())
    for module in (warm, spreading):
        monkeypatch.setattr(module, "free_memory", lambda _: free)
    model, found = everything_read(folder, "auto")
    assert len(devices_of(model.network)) > 1
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-2, atol=1e-2)
