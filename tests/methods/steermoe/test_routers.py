"""The router adapter and the packed passes, on a tiny model of each family."""

from copy import deepcopy

import numpy as np
import pytest
import torch

from cutaway.engine import CutawayError
from cutaway.engine.methods.steermoe import Plan, scoring
from cutaway.engine.methods.steermoe.rules import route, steer_logits
from cutaway.engine.methods.steermoe.scoring import Marked, margin_slopes, span_log_probs, span_routes
from cutaway.engine.models.generation import stream_replies
from tests.methods.steermoe.fixtures import FAMILIES, tiny_mixture

IDS = torch.randint(3, 512, (2, 20), generator=torch.Generator().manual_seed(0))
PLAN = Plan(activate=[(0, 5), (3, 1)], deactivate=[(0, 2), (2, 0), (2, 7)])


@pytest.fixture(scope="module", params=FAMILIES)
def mixture(request):
    return tiny_mixture(request.param)


def logits(mixture):
    return mixture.model.network(IDS).logits


def ignore(_share):
    pass


def test_the_edit_is_the_papers():
    z = torch.tensor([[2.0, 0.0, -1.0, 1.0]])
    s = steer_logits(z, torch.tensor([0, 0, 1, 0]).bool(), torch.tensor([1, 0, 0, 0]).bool())
    torch.testing.assert_close(s + z.logsumexp(-1), torch.tensor([[-1.01, 0.0, 2.01, 1.0]]))
    weights, experts = route(s, 2, renormalise=True)
    assert experts.tolist() == [[2, 3]]
    assert weights[0, 0] == pytest.approx(1 / (1 + np.exp(-1.01)))


def test_no_plan_changes_nothing_and_a_plan_leaves_nothing_behind(mixture):
    plain = logits(mixture)
    with mixture.steering(Plan()), mixture.recording():
        assert torch.equal(logits(mixture), plain)
    with pytest.raises(KeyboardInterrupt), mixture.steering(PLAN):
        assert (logits(mixture) - plain).abs().max() > 0.1
        raise KeyboardInterrupt
    assert torch.equal(logits(mixture), plain)
    assert not any(module._forward_hooks for module in mixture.model.network.modules())


def test_routing_worked_out_again_is_the_routers_own(mixture):
    router = mixture.routers[0]
    z, own_weights, own_experts = router(torch.randn(50, 32, generator=torch.Generator().manual_seed(0)))
    none = torch.zeros(8, dtype=torch.bool)
    weights, experts = route(steer_logits(z, none, none), 2, getattr(router, "norm_topk_prob", True))
    assert torch.equal(experts, own_experts)
    torch.testing.assert_close(weights, own_weights)


def test_every_token_follows_the_plan_and_an_expert_that_is_off_has_no_effect(mixture):
    mixture = deepcopy(mixture)
    with mixture.steering(PLAN), mixture.recording() as recorder:
        steered = logits(mixture)
    counts, row = recorder.routes().counts(8), mixture.layout.layers.index
    assert [counts[row(layer), expert] for layer, expert in PLAN.activate] == [40, 40]
    assert [counts[row(layer), expert] for layer, expert in PLAN.deactivate] == [0, 0, 0]

    plain = logits(mixture)
    for layer, expert in PLAN.deactivate:
        [weight] = [w for name, w in mixture.model.blocks[layer].named_parameters() if name.endswith("s.down_proj")]
        weight[expert] += 1
    assert not torch.allclose(logits(mixture), plain)
    with mixture.steering(PLAN):
        assert torch.equal(logits(mixture), steered)


def test_steered_generation_with_the_cache_matches_whole_passes(mixture):
    prompts = [IDS[0, :9].tolist(), IDS[0, :4].tolist() + IDS[1, :2].tolist()]
    with mixture.steering(PLAN):
        *_, replies = stream_replies(mixture.model, prompts, 6)
        for prompt, reply in zip(prompts, replies, strict=True):
            whole = mixture.model.network(torch.tensor([prompt + reply]), use_cache=False).logits[0]
            assert reply and whole[len(prompt) - 1 : -1].argmax(-1).tolist() == reply


@pytest.mark.parametrize("pack_tokens", [30, 768])
def test_a_packed_tree_scores_and_routes_as_separate_passes_do(mixture, monkeypatch, pack_tokens):
    monkeypatch.setattr(scoring, "_PACK_TOKENS", pack_tokens)
    draws = np.random.default_rng(0)
    sequences = [draws.integers(3, 6, draws.integers(3, 34)).tolist() for _ in range(8)]
    marked = [Marked(ids, len(ids) // 2) for ids in [*sequences, sequences[0], sequences[1][:2]]]
    found = zip(marked, span_log_probs(mixture, marked, ignore), span_routes(mixture, marked, ignore), strict=True)
    for each, log_prob, routes in found:
        with mixture.recording() as alone:
            table = mixture.model.network(torch.tensor([each.ids])).logits[0].log_softmax(-1)
        expected = sum(table[at - 1, each.ids[at]].item() for at in range(each.start, len(each.ids)))
        assert log_prob == pytest.approx(expected, abs=1e-3)
        np.testing.assert_array_equal(routes.experts, alone.routes().experts[each.start :])


def test_each_experts_slope_predicts_a_small_change_of_its_weight(mixture):
    sides = [Marked(ids, 12) for ids in IDS.tolist()]
    direction = torch.randn(mixture.layout.shape, generator=torch.Generator().manual_seed(0))

    def margin(step):
        with mixture.reweighting(step * direction):
            return np.subtract(*span_log_probs(mixture, sides, ignore))

    predicted = (margin_slopes(mixture, sides, ignore) * direction.numpy()).sum()
    assert (margin(3e-4) - margin(-3e-4)) / 6e-4 == pytest.approx(predicted, rel=0.03, abs=0.03)


def test_a_router_that_is_skipped_or_routes_another_way_is_reported():
    skipped = tiny_mixture()
    skipped.model.blocks[0].block_sparse_moe.forward = lambda states: states
    with pytest.raises(CutawayError, match="without calling its routers"), skipped.steering(PLAN):
        logits(skipped)

    other = tiny_mixture()
    other.routers[0].register_forward_hook(lambda _, __, out: (out[0], out[0].sigmoid().gather(1, out[2]), out[2]))
    with pytest.raises(CutawayError, match="a rule that SteerMoE does not know"), other.steering(PLAN):
        logits(other)


def test_two_plans_cannot_be_stacked():
    mixture = tiny_mixture()
    with mixture.steering(PLAN), pytest.raises(CutawayError, match="steered already"), mixture.steering(PLAN):
        pass


@pytest.mark.gpu
def test_cuda_scores_as_the_cpu_does(mixture):
    mixture = deepcopy(mixture)
    marked = [Marked(ids, 10) for ids in IDS.tolist()]
    scores = []
    for device in ("cpu", "cuda"):
        mixture.model.network.to(device)
        with mixture.in_use(), mixture.steering(PLAN):
            scores.append(span_log_probs(mixture, marked, ignore))
    np.testing.assert_allclose(*scores, atol=1e-2)
