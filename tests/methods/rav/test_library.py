"""RAV in a user's own script."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import adjusted_rand_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from cutaway.engine import CutawayError
from cutaway.engine.methods.rav import RAV
from tests.methods.rav.fixtures import blobs

pytestmark = pytest.mark.usefixtures("no_store")
VIEWS, LABELS = blobs()
FRAMES = {name: pd.DataFrame(view).add_prefix(name) for name, view in zip("abc", VIEWS, strict=True)}
TABLE = pd.concat(FRAMES.values(), axis=1)


NOT_APPLICABLE = dict.fromkeys(
    ("check_estimator_sparse_array", "check_estimator_sparse_matrix"),
    "It takes whatever has predict_proba for a classifier, and reads tags that a clusterer lacks.",
)


@parametrize_with_checks([RAV(3, column_groups=2, epochs=1)], expected_failed_checks=lambda _: NOT_APPLICABLE)
def test_scikit_learns_checks(estimator, check):
    if getattr(check, "func", check).__name__ == "check_clustering":
        # It judges the clusters of two columns. That takes some training, and one column has no cosine neighbours.
        estimator = clone(estimator).set_params(epochs=10, column_groups=[[0, 1], [1, 0]])
    check(estimator)


def test_a_sparse_table_is_its_dense_one():
    dense, packed = (RAV(3, column_groups=3, epochs=1).fit_transform(x) for x in (TABLE, sparse.coo_array(TABLE)))
    np.testing.assert_allclose(packed, dense, atol=1e-4)


def test_one_table_in_a_pipeline_is_its_views_in_a_list():
    groups = {name: list(frame) for name, frame in FRAMES.items()}
    scaler = StandardScaler().set_output(transform="pandas")
    pipeline = make_pipeline(scaler, RAV(3, column_groups=groups, epochs=20)).fit(TABLE)
    assert adjusted_rand_score(LABELS, pipeline.predict(TABLE)) == 1
    scaled = [scaler.transform(TABLE)[columns] for columns in groups.values()]
    np.testing.assert_allclose(pipeline.transform(TABLE), RAV(3, epochs=20).fit_transform(scaled), atol=1e-4)


@pytest.mark.parametrize(
    ("groups", "views", "swapped"),
    [
        (None, FRAMES, FRAMES | {"b": FRAMES["b"].iloc[:, ::-1]}),
        ([range(4), ["b0", "c1"]], TABLE, TABLE.iloc[:, ::-1]),
    ],
    ids=["views", "table"],
)
def test_other_columns_are_refused_also_after_saving(groups, views, swapped, tmp_path):
    fitted = RAV(3, column_groups=groups, epochs=1).fit(views)
    fitted.save(tmp_path / "rav.safetensors")
    for rav in (fitted, RAV.load(tmp_path / "rav.safetensors")):
        assert (rav.n_features_in_, list(rav.feature_names_in_)) == (15, list(TABLE))
        np.testing.assert_array_equal(rav.predict(views), fitted.labels_)
        with pytest.raises(CutawayError, match="another order"):
            rav.predict(swapped)


@pytest.mark.parametrize(
    ("misuse", "kind", "message"),
    [
        (lambda: RAV().predict(VIEWS), NotFittedError, "Call fit"),
        (lambda: RAV(2.5).fit(VIEWS), ValueError, "clusters cannot be 2.5"),
        (lambda: RAV(weighting="neighbors").fit(VIEWS), ValueError, "Did you mean 'neighbours'"),
        (lambda: RAV().fit(TABLE), ValueError, "column_groups"),
        (lambda: RAV(column_groups=[["a0"], ["z"]]).fit(TABLE), ValueError, "no column z"),
    ],
)
def test_misuse_is_named(misuse, kind, message):
    with pytest.raises(kind, match=message) as caught:
        misuse()
    assert isinstance(caught.value, CutawayError)
