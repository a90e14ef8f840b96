"""The losses, the disambiguation and the estimator, against closed forms."""

import numpy as np
import pytest
import torch
from scipy.stats import norm
from torch.nn.functional import normalize

from cutaway.engine.methods.ncpu import NcPU, training
from cutaway.engine.methods.ncpu.training import Disambiguation, nearest_rows, swapped


@pytest.mark.parametrize("c", [-0.9, 0.0, 0.5, 0.95])
def test_squared_gradients_through_the_normalisation(c):
    k = torch.tensor([c, (1 - c**2) ** 0.5], dtype=torch.float64)
    for loss, expected in ((training.plain, 4 * (1 - c**2)), (training.noisncl, 1 + c)):
        q = torch.tensor([1.0, 0.0], dtype=torch.float64, requires_grad=True)
        loss(normalize(q, dim=0) @ k).backward()
        assert q.grad.square().sum().item() == pytest.approx(expected)


def test_alignment_equals_a_loop_over_pairs():
    q, k = normalize(torch.randn(2, 7, 3, generator=torch.Generator().manual_seed(0)), dim=2)
    f = torch.tensor([[p, 1 - p] for p in (0.9, 0.8, 0.1, 0.3, 0.45, 0.99, 0.02)])
    by_row = [
        [2 * (1 - q[i] @ k[j]) ** (1 if i == j else 0.5) for j in range(7) if i == j or f[i] @ f[j] >= 0.5]
        for i in range(7)
    ]
    assert training.alignment(q, k, f).item() == pytest.approx(np.mean([np.mean(row) for row in by_row]), rel=1e-5)


def test_the_unbiased_risk_is_the_supervised_one_and_nnpu_departs_only_below_zero():
    positives, negatives = torch.tensor([0.9, 0.6, 0.3]), torch.tensor([0.1, 0.5, 0.2, 0.0, 0.7])
    risks = training.unbiased_risk(positives, torch.cat([positives, negatives]), prior=3 / 8)
    supervised = torch.cat([1 - positives, negatives]).mean().item()
    assert sum(risks).item() == training.non_negative_step(*risks).item() == pytest.approx(supervised)
    assert training.non_negative_step(torch.tensor(0.3), torch.tensor(-0.1)).item() == pytest.approx(0.1)


def test_votes_gather_behind_a_closed_gate():
    labels, rows = Disambiguation(torch.tensor([True, False, False]), 2, beta=0.8), torch.arange(3)
    q = torch.tensor([[1.0, 0.0], [1.0, 0.0], [-1.0, 0.0]])
    doubting, trusting = (torch.tensor([[0.1, 0.9], [p, 1 - p], [0.1, 0.9]]) for p in (0.05, 0.95))
    labels.observe(q, trusting, known=1)
    assert labels.prototypes.tolist() == [[1, 0], [-1, 0]]
    for _ in range(5):
        assert labels.targets(rows, q, doubting, known=1).tolist() == [1, 0, 0]
    assert labels.targets(rows, q, trusting, known=1).tolist() == pytest.approx([1, 1 - 0.8**6, 0])


def test_augmentations_keep_cells_in_their_columns():
    x = torch.arange(4000.0).reshape(1000, 4)
    changed = swapped(x, torch.arange(1000), 0.2, torch.Generator().manual_seed(0))
    assert (changed % 4 == x % 4).all() and (changed != x).float().mean().item() == pytest.approx(0.2, abs=0.02)
    assert set(nearest_rows(x[:20], 2, seed=0)[7].tolist()) == {6, 7, 8}


@pytest.mark.parametrize("prior", [0.25, 0.6])
def test_two_gaussians_come_near_the_bayes_accuracy_with_no_prior(prior, tmp_path):
    random = np.random.default_rng(0)

    def draw(count, share):
        positive = random.random(count) < share
        return random.normal(np.where(positive, 1.0, -1.0)[:, None], 1, (count, 4)), positive

    x, labeled = np.vstack([draw(50, 1)[0], draw(200, prior)[0]]), np.arange(250) < 50
    fitted, (test, truth) = NcPU().fit(x, labeled), draw(5000, prior)
    shift = np.log(prior / (1 - prior)) / 4
    bayes = prior * norm.cdf(2 + shift) + (1 - prior) * norm.cdf(2 - shift)
    assert bayes - 0.05 < ((fitted.probability(test) > 0.5) == truth).mean() < bayes + 0.01
    assert all(weight.grad is None for weight in fitted._network.target.parameters())
    fitted.save(tmp_path / "fitted.safetensors")
    np.testing.assert_allclose(NcPU.load(tmp_path / "fitted.safetensors").log_odds(test), fitted.log_odds(test))


def test_ncpu_takes_no_prior():
    with pytest.raises(TypeError, match="prior"):
        NcPU(prior=0.4)


@pytest.mark.gpu
def test_cuda_finds_the_same_positives():
    positive = np.arange(400) % 2 == 0
    x, labeled = np.random.default_rng(0).normal(4.0 * positive[:, None], 1, (400, 4)), positive & (np.arange(400) < 80)
    cpu, cuda = (NcPU(device=device).fit(x, labeled).probability(x) > 0.5 for device in ("cpu", "cuda"))
    assert (cpu == cuda).mean() > 0.97
