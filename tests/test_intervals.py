"""Each kind of 95% interval covers a known truth at least 90% of the time. A method's own kinds are in its folder."""

import numpy as np
import pytest
from scipy.stats import norm

from cutaway.engine import run
from cutaway.engine.guards import BootstrapAuroc
from cutaway.engine.methods.ensembleshap import explain_text
from cutaway.engine.methods.minpv.lab.intervals import divergence_interval
from cutaway.engine.methods.rga.lab.experiments import gap_change
from cutaway.engine.stats import mean_interval, rate_interval

pytestmark = pytest.mark.slow


def coverage(interval_of, truth, trials=200):
    found = [interval_of(np.random.default_rng(seed)) for seed in range(trials)]
    return np.mean([np.mean((each[1] <= truth) & (truth <= each[2])) for each in found])


def test_a_mean_over_five_seeds_and_over_paired_outcomes():
    assert coverage(lambda random: mean_interval(random.normal(size=5)), 0) >= 0.9
    assert coverage(lambda random: mean_interval(random.choice([-1, 0, 1], 100, p=[0.03, 0.89, 0.08])), 0.05) >= 0.9


@pytest.mark.parametrize("rate", [0.01, 0.5])
def test_a_rate(rate):
    assert coverage(lambda random: rate_interval(int(random.binomial(60, rate)), 60), rate) >= 0.9


@pytest.mark.parametrize("shift", [0, 1.5])
def test_an_auroc_over_groups_of_near_copies(shift):
    groups = np.arange(240) // 3

    def interval(random):
        scores = shift * (groups % 2) + 0.96 * random.normal(size=80)[groups] + 0.28 * random.normal(size=240)
        return BootstrapAuroc(scores, groups % 2 == 1, groups, 0).interval()

    assert coverage(interval, norm.cdf(shift / np.sqrt(2))) >= 0.9


@pytest.mark.parametrize("accuracies", [(0.8, 0.8, 0.8), (0.8, 0.78, 0.5)])
def test_rgas_change_of_gap(accuracies):
    retrained, rga, ga = accuracies
    truth = abs(retrained - rga) - abs(retrained - ga)
    assert coverage(lambda random: gap_change(random.uniform(size=(400, 3)) < accuracies, 0), truth) >= 0.9


def test_ensembleshaps_scores_against_every_subset():
    def scores(**sampling):
        table = explain_text("a b c d e f g h i j", lambda texts: ["a" in t or "b" in t for t in texts], **sampling)
        return table.attributions[["score", "low", "high"]].to_numpy().T

    exact = scores(samples=1000)[0]
    assert coverage(lambda random: scores(samples=100, seed=int(random.integers(1e6))), exact, 100) >= 0.9


@pytest.mark.parametrize(("slope", "offset"), [(1, 0), (0.75, 0), (1.1, 0.2)])
def test_a_divergence_from_log_ratios_that_are_off(slope, offset):
    def interval(random):
        on_numerator, on_denominator = (slope * (random.normal(mean, 1, 500) - 0.5) + offset for mean in (1, 0))
        return divergence_interval(on_numerator, on_denominator, np.arange(500))

    assert coverage(interval, 0.5) >= 0.9


@pytest.mark.parametrize("shift", [0, 1])
def test_minpvs_divergence_from_end_to_end(shift):
    def interval(random):
        sets = {"numerator": random.normal(shift, 1, (500, 2)), "denominator": random.normal(0, 1, (500, 2))}
        found = run("minpv.ratio", **sets, steps=200, width=16, folds=2, path="trigonometric", keep=False).metrics
        return found["kl"], found["kl_low"], found["kl_high"]

    assert coverage(interval, shift**2, 20) >= 0.9
