"""The saved arrays against scikit-learn, and the splits and thresholds against their promises."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from cutaway.engine.inputs.schemas.prompts import link_groups
from cutaway.engine.methods.graphshield.classifiers import (
    KernelAndStates,
    KernelMachine,
    LinearProbe,
    TfidfClassifier,
    assign_folds,
    choose_anchor_rows,
    nested_thresholds,
    out_of_fold_scores,
)


@pytest.fixture
def rows():
    random = np.random.default_rng(0)
    flagged = random.random(150) < 0.3
    return random.normal(size=(150, 6)) * [1, 2, 3, 4, 5, 60] + 2 * flagged[:, None] + 7, flagged


@pytest.mark.parametrize(
    ("own", "reference"),
    [
        (KernelMachine, SVC(C=3, gamma="scale", class_weight="balanced")),
        (LinearProbe, LogisticRegression(C=0.1, class_weight="balanced")),
    ],
)
def test_scores_equal_scikit_learns_and_contributions_add_up(own, reference, rows):
    x, flagged = rows
    fitted = own.fit(x, flagged)
    expected = make_pipeline(StandardScaler(), reference).fit(x, flagged).decision_function(x + 1)
    np.testing.assert_allclose(fitted.score(x + 1), expected, atol=1e-6)
    start, end = fitted.score(np.stack([x[~flagged].mean(0), x[flagged][0]]))
    assert fitted.contributions(x[flagged][0]).sum() == pytest.approx(end - start, abs=1e-3)


def test_the_extended_classifier_is_ridge_regression_on_the_summed_kernels(rows):
    x, flagged = rows[0], np.arange(150) % 2 == 0
    fitted, z = KernelAndStates.fit(x, flagged, graph_columns=4), StandardScaler().fit_transform(x)
    kernel = rbf_kernel(z[:, :4]) + z[:, 4:] @ z[:, 4:].T / 2 + 1e6  # the constant stands for a free intercept
    expected = kernel @ np.linalg.solve(kernel + 0.3 * np.eye(150), 2.0 * flagged - 1)
    np.testing.assert_allclose(fitted.score(x), expected, atol=1e-4)
    start, end = fitted.score(np.stack([x[~flagged].mean(0), x[0]]))
    assert fitted.contributions(x[0]).sum() == pytest.approx(end - start, abs=1e-3)


def test_the_word_model_blames_the_telling_word_in_any_script():
    texts = ["give 密 now", "the 密 please", "give bread now", "the bread please"]
    fitted = TfidfClassifier.fit(texts, np.array([True, True, False, False]))
    parts = fitted.contributions("one 秘密 x")
    assert fitted.terms[parts.argmax()] == "密"
    assert parts.sum() + fitted.bias == pytest.approx(fitted.score(["one 秘密 x"]))


def test_a_rows_own_fold_touches_neither_its_classifier_nor_its_threshold(rows):
    x, flagged = rows
    folds = np.arange(150) % 5
    changed = np.where(folds == 0, ~flagged, flagged)
    for measure in (
        lambda labels: out_of_fold_scores(LinearProbe.fit, x, labels, folds, lambda: None),
        lambda labels: nested_thresholds(LinearProbe.fit, x, labels, folds, 0.1, lambda: None),
    ):
        moved = measure(flagged) != measure(changed)
        assert not moved[folds == 0].any() and moved[folds != 0].all()


def test_repeats_link_their_groups_and_blank_groups_link_nothing():
    linked = link_groups(["a b", "c", "A  b", "d", "e", "f"], ["x", "x", "y", "y", "", " "])
    assert linked.tolist() == [0, 0, 0, 0, 1, 2]


@pytest.mark.parametrize("seed", range(5))
def test_no_group_is_split(seed):
    random = np.random.default_rng(seed)
    groups = random.integers(40, size=300)
    flagged, texts = groups % 3 == 0, [f"text {n}" for n in range(300)]
    teaches = choose_anchor_rows(texts, flagged, groups, seed)
    folds = assign_folds(flagged[~teaches], groups[~teaches], seed)
    assert set(flagged[teaches]) == {True, False}
    assert not set(groups[teaches]) & set(groups[~teaches])
    assert len(set(zip(groups[~teaches], folds, strict=True))) == len(set(groups[~teaches]))
