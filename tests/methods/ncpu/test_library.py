"""NcPU in a user's own script."""

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from cutaway.engine import CutawayError
from cutaway.engine.methods.ncpu import NcPU

pytestmark = pytest.mark.usefixtures("no_store")
POSITIVE = np.arange(150) % 5 < 2
TABLE = pd.DataFrame(np.random.default_rng(0).normal(3.0 * POSITIVE[:, None], 1, (150, 4)), columns=list("abcd"))
LABELED = POSITIVE & (np.arange(150) < 50)
_OTHER_LABELS = "Its labels are not 0 and 1, and NcPU does not guess which of them means a known positive."
NOT_APPLICABLE = {
    "check_fit_score_takes_y": "fit's second argument is called labeled.",
    "check_estimators_dtypes": _OTHER_LABELS,
    "check_classifier_data_not_an_array": _OTHER_LABELS,
    "check_classifiers_classes": _OTHER_LABELS,
    "check_fit2d_1feature": _OTHER_LABELS,
    "check_methods_subset_invariance": "It allows 1e-7, and the network computes in float32.",
}


@parametrize_with_checks([NcPU(epochs=2)], expected_failed_checks=lambda _: NOT_APPLICABLE)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_a_row_scores_alike_alone_and_in_any_form():
    whole = (10 * TABLE[["a"]]).astype(int)
    fitted = NcPU(epochs=2).fit(whole, LABELED.tolist())
    alone = [fitted.log_odds([row])[0] for row in whole[:5].to_numpy().tolist()]
    np.testing.assert_allclose(alone, fitted.log_odds(whole.to_numpy(np.float32))[:5], atol=1e-5)


def test_a_pipeline_finds_the_hidden_positives():
    pipeline = make_pipeline(StandardScaler(), NcPU(epochs=40)).fit(TABLE, LABELED)
    assert pipeline.score(TABLE[~LABELED], POSITIVE[~LABELED]) > 0.9


def test_columns_go_by_name_also_after_saving(tmp_path):
    fitted = NcPU(epochs=2).fit(x=TABLE, labeled=LABELED)
    fitted.save(tmp_path / "ncpu.safetensors")
    for ncpu in (fitted, NcPU.load(tmp_path / "ncpu.safetensors")):
        assert list(ncpu.feature_names_in_) == list("abcd") and ncpu.get_params() == fitted.get_params()
        np.testing.assert_array_equal(ncpu.predict_proba(TABLE)[:, 1], fitted.probability(TABLE.to_numpy()))
        np.testing.assert_array_equal(ncpu.log_odds(TABLE[list("bacd")].assign(e="x")), fitted.log_odds(TABLE))
        with pytest.raises(CutawayError, match="lacks the column 'a'"):
            ncpu.predict(TABLE.rename(columns={"a": "z"}))


def test_a_mixed_table_is_remembered_without_its_id_or_its_marks(tmp_path):
    table = TABLE.assign(plan=["Pro", "free", None] * 50, id=range(150), labeled=LABELED)
    with pytest.warns(UserWarning, match="not features: id, labeled"):
        fitted = NcPU(epochs=2).fit(table, table["labeled"])
    fitted.save(tmp_path / "ncpu.safetensors")
    loaded = NcPU.load(tmp_path / "ncpu.safetensors")
    alone = [loaded.log_odds(table[["plan", *"dcba"]].iloc[[row]])[0] for row in range(3)]
    np.testing.assert_allclose(alone, fitted.log_odds(table)[:3], atol=1e-5)
    for change, message in (
        ({"plan": "Team"}, "'plan' holds the category 'Team'"),
        ({"a": "high"}, "'high' under 'a'"),
    ):
        with pytest.raises(CutawayError, match=message):
            loaded.predict(table.assign(**change))


@pytest.mark.parametrize(
    ("misuse", "kind", "message"),
    [
        (lambda: NcPU().probability(TABLE), NotFittedError, "Call fit"),
        (lambda: NcPU(noise=0.9).fit(TABLE, LABELED), ValueError, "noise cannot be 0.9"),
        (lambda: NcPU().fit(TABLE, LABELED + 1), ValueError, "labeled holds 2"),
        (lambda: NcPU().fit(TABLE, LABELED * 0), ValueError, "no known positives"),
        (lambda: NcPU().trainer(TABLE, LABELED, "nnpu"), ValueError, "need a prior"),
    ],
)
def test_misuse_is_named(misuse, kind, message):
    with pytest.raises(kind, match=message) as caught:
        misuse()
    assert isinstance(caught.value, CutawayError)
