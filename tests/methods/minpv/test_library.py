"""MinPV in a user's own script."""

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import ClassifierTags
from sklearn.utils.estimator_checks import parametrize_with_checks

from cutaway.engine import CutawayError
from cutaway.engine.methods.minpv import MinPV
from cutaway.engine.methods.minpv.estimator import Problem

pytestmark = pytest.mark.usefixtures("no_store")
TINY = {"steps": 1, "width": 8, "folds": 2, "components": 1, "constraint": "affine", "network": "plain"}
RANDOM = np.random.default_rng(0)
TOP, BOTTOM = (pd.DataFrame(RANDOM.normal([mean, 0], 1, (1500, 2)), columns=["a", "b"]) for mean in (1, 0))


class OnFewRows(MinPV):
    """scikit-learn's checks have too few rows. Once MinPV has refused them for that alone, noisy copies are added."""

    def fit(self, X, y):
        try:
            return super().fit(X, y)
        except CutawayError as error:
            if "too few rows" not in str(error) or len(np.unique(np.asarray(y))) < 2:
                raise
            rows, marks = np.tile(np.asarray(X, float), (50, 1)), np.tile(np.asarray(y, float), 50)
            noise = np.random.default_rng(0).normal(0, 0.01, rows.shape)
            return super().fit(rows + noise, marks + noise[:, 0] * (marks.max() > 1 and rows.shape[1] == 1))

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.classifier_tags = ClassifierTags(multi_class=False)  # so that the checks give it two labels
        return tags


NOT_APPLICABLE = {
    "check_estimators_dtypes": "Its labels are 1 and 2, and MinPV does not guess which of them means the numerator.",
    "check_methods_sample_order_invariance": "It allows 1e-7, and the networks compute in float32.",
}


@parametrize_with_checks([OnFewRows(**TINY)], expected_failed_checks=lambda _: NOT_APPLICABLE)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_a_pipeline_finds_the_ratio_of_two_gaussians():
    table, labels = pd.concat([TOP, BOTTOM]), np.arange(3000) < 1500
    pipeline = make_pipeline(StandardScaler(), MinPV(steps=200, width=16, folds=2, components=1)).fit(table, labels)
    assert np.abs(pipeline.score_samples(TOP) - (TOP["a"] - 0.5)).mean() < 0.25
    variances = pipeline[-1].paths_.variances()
    assert pipeline[-1].kl_ == pytest.approx(0.5, abs=0.15) and variances["learned"] < variances["vp"]


@pytest.mark.parametrize("columns", [["a"], ["a", "b"]])
def test_a_labelled_table_is_its_two_sets(columns):
    top, bottom = TOP[columns][:60], BOTTOM[columns][:70]
    by_labels = MinPV(**TINY).fit(pd.concat([top, bottom]), [1] * 60 + [0] * 70)
    by_sets = MinPV(**TINY).fit(numerator=top, denominator=bottom.squeeze())
    np.testing.assert_allclose(by_labels.log_ratios_, by_sets.log_ratios_, rtol=1e-5)
    np.testing.assert_allclose(by_sets.log_ratio(top[::-1])[::-1], by_sets.log_ratio(top), atol=1e-5)


def test_columns_go_by_name_also_after_saving(tmp_path):
    with pytest.warns(UserWarning, match="not features: id, shop"):
        fitted = MinPV(**TINY).fit(TOP[:60].assign(id=range(60), shop="a"), BOTTOM[["b", "a"]][:60])
    np.testing.assert_array_equal(fitted.log_ratios_, MinPV(**TINY).fit(TOP[:60], BOTTOM[:60]).log_ratios_)
    fitted.save(tmp_path / "minpv.safetensors")
    for minpv in (fitted, MinPV.load(tmp_path / "minpv.safetensors")):
        assert list(minpv.feature_names_in_) == ["a", "b"] and minpv.get_params() == fitted.get_params()
        np.testing.assert_array_equal(minpv.log_ratio(TOP[:5]), fitted.log_ratio(TOP[:5].to_numpy()))
        np.testing.assert_array_equal(minpv.log_ratio(TOP[["b", "a"]].iloc[0]), fitted.log_ratio(TOP[:1]))
        with pytest.raises(CutawayError, match="lacks the column 'a'"):
            minpv.log_ratio(TOP[["b"]])


@pytest.mark.parametrize(
    ("misuse", "kind", "message"),
    [
        (lambda: MinPV().log_ratio(TOP), NotFittedError, "Call fit"),
        (lambda: MinPV(folds=1).fit(TOP, BOTTOM), ValueError, "folds cannot be 1"),
        (lambda: MinPV(knots=[0.1, 0.5, 0.4, 0.3, 0.2]).fit(TOP, BOTTOM), ValueError, "fall from 1 to 0"),
        (lambda: MinPV().fit(TOP, BOTTOM[["b"]]), ValueError, "lacks the column 'a'"),
        (lambda: MinPV().fit(TOP, BOTTOM["a"]), ValueError, "y needs a 1"),
    ],
)
def test_misuse_is_named(misuse, kind, message):
    with pytest.raises(kind, match=message) as caught:
        misuse()
    assert isinstance(caught.value, CutawayError)


def test_copies_of_a_row_share_a_fold_but_equal_discrete_draws_do_not():
    random = np.random.default_rng(0)
    problem = Problem.of_sets(np.repeat(random.normal(size=(100, 2)), 10, 0), random.normal(size=(1000, 2)))
    folds = [problem.fold(number, 3, 0) for number in range(3)]
    assert sorted(np.concatenate([fold.held for fold in folds])) == list(range(1000))
    for fold in folds:
        train, validation, test = ({*map(tuple, part[1])} for part in (fold.train, fold.validation, fold.test))
        assert len(train | validation | test) == len(train) + len(validation) + len(test) == 100
    dice = Problem.of_sets(random.integers(6, size=300), random.integers(6, size=300))
    assert len(np.unique(dice.fold(0, 3, 0).train[1])) == 6


def test_a_copy_of_a_column_changes_nothing(tmp_path):
    x, noise = np.random.default_rng(0).normal(size=(2, 300))
    alone = MinPV(steps=20, width=16).fit_information(x, x + noise)
    twice = MinPV(steps=20, width=16).fit_information(np.c_[x, 1.8 * x + 32], x + noise)
    assert twice.kl_ == pytest.approx(alone.kl_, abs=1e-4)
    twice.save(tmp_path / "saved")
    assert MinPV.load(tmp_path / "saved").log_ratio([[0, 32, 0]]) == pytest.approx(alone.log_ratio([[0, 0]]), abs=1e-4)


@pytest.mark.slow
def test_repeated_rows_of_the_same_law_have_no_divergence():
    random = np.random.default_rng(0)
    assert abs(MinPV().fit(np.repeat(random.normal(size=(100, 2)), 10, 0), random.normal(size=(1000, 2))).kl_) < 0.2
