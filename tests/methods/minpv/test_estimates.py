"""Estimates against known ratios, and what a run does with real files."""

import numpy as np
import pandas as pd
import pytest

from cutaway.engine import CutawayError, run
from cutaway.engine.methods.minpv import MinPV, Problem

QUICK = {"steps": 250, "width": 16, "folds": 2, "components": 2}
TINY = {"steps": 2, "width": 8, "folds": 2, "components": 1, "constraint": "affine"}
RANDOM = np.random.default_rng(0)
X0, X1 = RANDOM.normal(size=(3000, 1)), RANDOM.normal(1.5, 1, (2000, 1))


def table(rows=60, seed=0, columns="ab"):
    return pd.DataFrame(np.random.default_rng(seed).normal(size=(rows, len(columns))), columns=list(columns))


def test_the_ratio_of_two_gaussians_is_found_in_any_units_and_saved():
    result = run("minpv.ratio", numerator=1e4 * X1 + 7, denominator=1e4 * X0 + 7, **QUICK)
    truth, ratios = 1.5 * X1[:, 0] - 1.125, result.tables["ratios"]
    for column, slack in (("log_ratio", 0.25), ("classifier", 0.4), ("gaussians", 0.1)):
        assert np.abs(ratios[column] - truth).mean() < slack, column
    assert result.metrics["kl"] == pytest.approx(1.125, abs=0.2)
    np.testing.assert_allclose(result.artifact().log_ratio(1e4 * np.array([0, 1.5]) + 7), [-1.125, 1.125], atol=0.25)


def test_a_set_against_itself_gives_nothing():
    assert np.abs(MinPV(**QUICK).fit(X0, X0).log_ratios_).mean() < 0.1


def test_mutual_information_ignores_a_warp_of_the_columns():
    y = 0.8 * X0 + 0.6 * np.random.default_rng(1).normal(size=X0.shape)
    assert MinPV(**QUICK).fit_information(np.exp(X0), y**3).kl_ == pytest.approx(-np.log(0.6), abs=0.08)


def test_no_part_of_a_held_out_row_is_trained_on():
    problem = Problem.of_joint(X0[:90], X1[:90], "linear", 0)
    folds = [problem.fold(number, 3, 0) for number in range(3)]
    assert sorted(np.concatenate([fold.held for fold in folds])) == list(range(90))
    for fold in folds:
        seen = (
            np.vstack([*fold.train, *fold.validation]) @ np.linalg.inv(problem.scaling.matrix) + problem.scaling.shift
        )
        assert np.abs(seen[:, None] - problem.x1[fold.held]).min() > 1e-9


def test_columns_match_by_name_and_rows_keep_their_place():
    top, bottom = table().assign(id=[f"{n:03}" for n in range(60, 0, -1)]), table(seed=1) * [1, 9]
    top.loc[4, "a"] = np.nan
    first = run("minpv.ratio", numerator=top, denominator=bottom, **TINY)
    second = run("minpv.ratio", numerator=top, denominator=bottom[["b", "a"]].rename(columns=str.upper), **TINY)
    ratios = first.tables["ratios"]
    pd.testing.assert_frame_equal(ratios, second.tables["ratios"])
    assert ratios["id"].tolist() == top["id"].tolist()
    assert ratios.index[ratios["log_ratio"].isna()].tolist() == [4]
    assert any("1 row with a missing value" in warning for warning in first.warnings)


def test_a_customer_number_is_an_id_and_the_users_columns_come_back():
    top, bottom = (
        pd.concat([pd.Series(np.arange(60) * 7 + n, name="customer"), table(seed=n)], axis=1) for n in (0, 1)
    )
    top = top.assign(truth=["yes", "no"] * 30, classifier="mine")
    top.loc[4, "a"], bottom.loc[1, "customer"] = np.nan, 1  # a customer may recur in the other set
    result = run("minpv.ratio", numerator=top, denominator=bottom, **TINY)
    ratios = result.tables["ratios"]
    assert list(ratios)[:5] == ["customer", "a", "b", "truth_input", "classifier_input"] and "truth" not in ratios
    assert "59 of 60 rows used; id from customer; features from a, b. Not used: truth" in result.describe_inputs()[0]
    fitted = result.artifact()
    np.testing.assert_allclose(fitted.log_ratio(top.iloc[:1, ::-1]), fitted.log_ratio(top[["a", "b"]][:1].to_numpy()))


def test_a_constant_column_is_dropped_on_request():
    result = run("minpv.ratio", numerator=table().assign(b=1), denominator=table(seed=1), drop_constant=True, **TINY)
    assert result.details["columns"] == ["a"] and "Left out, as constant: b." in result.warnings
    assert result.figure().frames


def test_a_drawn_path_that_stands_still_can_be_compared():
    knots = (1, 1, 0.5, 0, 0)
    sets = {"numerator": table(), "denominator": table(seed=1)}
    result = run("minpv.compare", **sets, path="drawn", knots=knots, noise=0, repeats=1, **TINY)
    assert result.metrics["variance_drawn"] > result.metrics["variance_learned"]
    assert result.metrics["log_loss_drawn"] < 1 and "rmse" not in result.metrics and result.figure().data


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"denominator": table(columns="abc")}, "has 2 and the denominator .* has 3. Only one has: c"),
        ({"denominator": table(columns="ac")}, "Only one has: b, c"),
        ({"numerator": np.eye(60, 3), "denominator": np.eye(60, 2)}, "has 3 and the denominator .* has 2"),
        ({"numerator": table(10)}, "too few rows: 10"),
        ({"denominator": table().assign(b=2)}, "constant in 'b'"),
        ({"numerator": table().assign(a=1, b=2), "drop_constant": True}, "0 columns"),
        ({"columns": ["c"]}, "no numeric column 'c'"),
        ({"knots": [0.1, 0.5, 0.4, 0.3, 0.2]}, "α only falls"),
    ],
)
def test_bad_sets_are_refused(settings, message):
    with pytest.raises(CutawayError, match=message):
        run("minpv.ratio", **{"numerator": table(), "denominator": table(seed=1)} | settings)


@pytest.mark.parametrize(
    ("settings", "message"),
    [({}, "Set x or y"), ({"x": ["a"], "y": ["a", "b"]}, "both hold a"), ({"x": ["*"]}, "each need a column")],
)
def test_unclear_groups_are_refused(settings, message):
    with pytest.raises(CutawayError, match=message):
        run("minpv.information", data=table(columns="abc"), **settings)


def test_the_estimator_names_its_misuse():
    for misuse, message in (
        (lambda: MinPV(path="lerned").fit(X1, X0), "Did you mean 'learned'"),
        (lambda: MinPV().log_ratio(X0), "not been fitted"),
        (lambda: MinPV().fit(X0, table()), "1 column and the denominator has 2"),
        (lambda: MinPV().fit_information(X0, X1), "3,000 rows and Y has 2,000"),
    ):
        with pytest.raises(CutawayError, match=message):
            misuse()


@pytest.mark.gpu
def test_cuda_agrees_with_the_cpu(tmp_path):
    fitted = MinPV(**QUICK, device="cuda").fit(X1, X0)
    fitted.save(tmp_path / "minpv.safetensors")
    on_cpu = MinPV.load(tmp_path / "minpv.safetensors", device="cpu")
    np.testing.assert_allclose(fitted.log_ratio(X1), on_cpu.log_ratio(X1), atol=1e-3)
    assert fitted.kl_ == pytest.approx(1.125, abs=0.2)
