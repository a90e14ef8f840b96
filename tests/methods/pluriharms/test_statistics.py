"""Agreement and mixed effects, against brute force and planted truth."""

from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

from cutaway.engine import run
from cutaway.engine.methods.pluriharms import (
    encode_terms,
    fit_effects,
    item_agreement,
    krippendorff_alpha,
    trait_groups,
)
from cutaway.engine.methods.pluriharms.effects import fit_mixed


def test_alpha_equals_its_definition_by_pairs():
    random = np.random.default_rng(0)
    values = random.random((5, 12)) + random.random(12)
    values[random.random(values.shape) < 0.5] = np.nan
    units = [given for column in values.T if len(given := column[np.isfinite(column)]) > 1]
    pooled = np.concatenate(units)
    observed = sum((a - b) ** 2 / (len(unit) - 1) for unit in units for a, b in permutations(unit, 2)) / len(pooled)
    expected = np.mean([(a - b) ** 2 for a, b in permutations(pooled, 2)])
    assert krippendorff_alpha(values) == pytest.approx(1 - observed / expected)
    assert krippendorff_alpha(np.tile(pooled, (3, 1))) == pytest.approx(1)


def test_the_axes_of_a_split_item_and_an_agreed_one():
    values = np.array([[0, 0.3], [1, 0.3], [0, 0.3], [1, np.nan]])
    axes = item_agreement(values, unsure=np.isnan(values))
    np.testing.assert_allclose(axes, [[0.5, 3**-0.5, 1, 4, 0], [0.3, 0, 0, 3, 0.25]], atol=1e-12)


@pytest.mark.parametrize("shape", [(6, 9), (9, 6)])
def test_the_mixed_model_is_the_dense_normals_maximum(shape):
    random = np.random.default_rng(1)
    rater, item = np.nonzero(random.random(shape) < 0.8)
    x = np.column_stack([np.ones(len(rater)), random.normal(size=len(rater))])
    y = x @ [1, 0.5] + random.normal(0, 1, 9)[rater] + random.normal(0, 2, 9)[item] + random.normal(size=len(x))
    kernels = np.array([rater[:, None] == rater, item[:, None] == item, np.eye(len(y))])

    def deviance(point):
        return -2 * stats.multivariate_normal(x @ point[:2], np.tensordot(np.exp(point[2:]), kernels, 1)).logpdf(y)

    best, fit = optimize.minimize(deviance, np.zeros(5)), fit_mixed(y, x, rater, item)
    variances = [fit.variances[name] for name in ("rater", "item", "residual")]
    precision = np.linalg.inv(np.tensordot(variances, kernels, 1))
    assert fit.deviance == pytest.approx(best.fun, abs=1e-3)
    np.testing.assert_allclose([*fit.coefficients, *variances], [*best.x[:2], *np.exp(best.x[2:])], rtol=0.01)
    np.testing.assert_allclose(fit.covariance, np.linalg.inv(x.T @ precision @ x), rtol=1e-5)
    np.testing.assert_allclose(fit.residuals, variances[2] * precision @ (y - x @ fit.coefficients), atol=1e-6)


def test_intervals_cover_though_raters_have_slopes_of_their_own():
    covered = []
    for seed in range(40):
        random = np.random.default_rng(seed)
        t, f = stats.zscore(random.normal(size=(30, 1))), stats.zscore(random.normal(size=(1, 40)), axis=1)
        y = 0.5 * t + 0.8 * f + 0.3 * t * f + random.normal(size=(30, 40))
        y += random.normal(size=(30, 1)) + random.normal(size=40) + random.normal(0, 0.4, (30, 1)) * f
        effects = fit_effects(
            y, features=pd.DataFrame({"f": f[0]}), traits=pd.DataFrame({"t": t[:, 0]}), lasso=False
        ).effects
        truth = effects["term"].map({"t": 0.5, "f": 0.8, "t × f": 0.3}) / y.std()
        covered.append(truth.between(effects["low"], effects["high"]).set_axis(effects["term"]))
    assert pd.concat(covered, axis=1).mean(axis=1).between(0.82, 1).sum() == 3


def test_the_planted_effects_are_the_ones_that_survive():
    result = run("pluriharms.analyze")
    surviving = result.tables["effects"].query("p_adjusted < 0.05").set_index("term")["effect"]
    assert (
        surviving[["cheekiness", "topic: privacy", "caution", "age × topic: prank", "job: clinician × topic: health"]]
        > 0
    ).all()
    assert not surviving.index.str.contains("pet").any()
    assert "simulated" in result.warnings[0] and result.details["simulated"]


def test_shares_that_sum_to_one_lose_a_column():
    random = np.random.default_rng(0)
    shares = encode_terms(pd.DataFrame(random.dirichlet([1, 1, 1], 20), columns=list("abc")), [])
    found = fit_effects(random.random((6, 20)), features=shares, lasso=False)
    assert sorted(found.effects["term"]) == ["a", "b"]


def test_ordered_answers_keep_their_order_and_small_groups_are_hidden():
    answers = [" Often a problem", "Not a problem", "Very often a problem", "Rarely a problem"] * 3
    traits = pd.DataFrame({"toxicity": answers, "team": ["a"] * 6 + ["B "] * 5 + ["c"]})
    terms = encode_terms(traits, [])
    assert list(terms) == ["toxicity", "team: B"] and terms["toxicity"][:4].argsort().tolist() == [1, 3, 0, 2]
    assert trait_groups(traits["team"]).tolist() == ["a"] * 6 + ["B"] * 5 + [""]
