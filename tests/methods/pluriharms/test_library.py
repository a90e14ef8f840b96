"""PluriHarms in a user's own script."""

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.utils.estimator_checks import parametrize_with_checks

from cutaway.engine import CutawayError
from cutaway.engine.methods.pluriharms import PluriHarms, fit_effects, item_agreement, krippendorff_alpha

pytestmark = pytest.mark.usefixtures("no_store")
RANDOM = np.random.default_rng(0)
ITEMS = pd.DataFrame({"risk": RANDOM.normal(size=30), "length": RANDOM.normal(size=30)}, index=range(101, 131))
PEOPLE = pd.DataFrame({"caution": RANDOM.normal(size=50)}, index=[f"p{n}" for n in range(50)])
RATINGS = pd.DataFrame(
    3 + 0.4 * ITEMS["risk"].to_numpy() + 0.4 * PEOPLE.to_numpy() + RANDOM.normal(0, 0.1, (50, 30)),
    index=PEOPLE.index,
    columns=ITEMS.index,
).clip(1, 5)
CROWD, NEW = RATINGS[:40], RATINGS[40:]


@parametrize_with_checks([PluriHarms()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("described", [{}, {"features": ITEMS[::-1]}, {"embeddings": ITEMS.to_numpy()}], ids=len)
def test_five_ratings_predict_the_rest_better_than_the_consensus(described):
    crowd = CROWD.iloc[:, :20].reindex(columns=ITEMS.index) if described else CROWD  # nobody rated the last ten
    fitted = PluriHarms(scale=(1, 5)).fit(crowd, **described)
    few = NEW.iloc[:, :5].reindex(columns=ITEMS.index)
    personal, consensus = (
        np.abs(fitted.predict(own) - NEW).iloc[:, 20:].mean(axis=None) for own in (few, few * np.nan)
    )
    assert personal < 0.15 < 0.25 < consensus
    assert min(fitted.next_item(few)) >= 5 and fitted.next_item(NEW[:1]) == [None]


def test_the_planted_effects_are_found_with_rows_matched_by_id():
    effects = fit_effects(RATINGS, features=ITEMS[::-1], traits=PEOPLE[::-1]).effects.query("p_adjusted < 0.01")
    planted = pd.concat([ITEMS["risk"], PEOPLE], axis=1).std(ddof=0) * 0.4 / RATINGS.to_numpy().std()
    assert dict(zip(effects["term"], effects["effect"], strict=True)) == pytest.approx(planted.to_dict(), abs=0.02)


def test_agreement_ignores_the_unit_of_the_scale():
    assert krippendorff_alpha(RATINGS) == pytest.approx(krippendorff_alpha(20 * RATINGS - 7))
    items = item_agreement(RATINGS, scale=(1, 5))
    pd.testing.assert_series_equal(items["sd"], RATINGS.std(), check_names=False)
    pd.testing.assert_series_equal(items["entropy"], item_agreement((RATINGS - 1) / 4)["entropy"])


@pytest.mark.parametrize(
    ("misuse", "kind", "message"),
    [
        (lambda: PluriHarms().predict(NEW), NotFittedError, "Call fit"),
        (lambda: PluriHarms().fit(CROWD).predict(NEW.iloc[:, ::-1]), ValueError, "another order"),
        (lambda: PluriHarms(scale=(0, 1)).fit(CROWD), ValueError, "outside 0 to 1"),
        (lambda: PluriHarms().fit(CROWD, features=ITEMS[1:]), ValueError, "features needs one row for each"),
        (lambda: item_agreement(RATINGS), ValueError, "set scale"),
        (lambda: krippendorff_alpha([1, 2]), ValueError, "a row per rater"),
        (lambda: fit_effects(RATINGS * 0), ValueError, "no disagreement"),
    ],
)
def test_misuse_is_named(misuse, kind, message):
    with pytest.raises(kind, match=message) as caught:
        misuse()
    assert isinstance(caught.value, CutawayError)
