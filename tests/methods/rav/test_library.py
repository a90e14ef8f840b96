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
from cutaway.engine.methods.rav import RAV, describe_clusters, graph, read_views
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
def test_columns_go_by_name_also_after_saving(groups, views, swapped, tmp_path):
    fitted = RAV(3, column_groups=groups, epochs=1).fit(views)
    fitted.save(tmp_path / "rav.safetensors")
    for rav in (fitted, RAV.load(tmp_path / "rav.safetensors")):
        assert (rav.n_features_in_, list(rav.feature_names_in_)) == (15, list(TABLE))
        np.testing.assert_array_equal(rav.predict(views), fitted.labels_)
        for other in (swapped, TABLE.iloc[:, ::-1].assign(extra="x")):
            np.testing.assert_array_equal(rav.transform(other), fitted.transform(views))
        with pytest.raises(CutawayError, match="lacks the column 'b0'"):
            rav.predict(TABLE.drop(columns="b0"))


def test_a_mixed_table_is_remembered(tmp_path):
    table = pd.DataFrame({"id": range(90), "age": VIEWS[0][:, 0], "spend": VIEWS[0][:, 1]})
    table["plan"], table["city"] = np.array(["Free", "Pro", "None"])[LABELS], np.resize(["Rome", "Oslo"], 90)
    fitted = RAV(3, epochs=2).fit(table)
    fitted.save(tmp_path / "rav.safetensors")
    table.iloc[:, ::-1].to_csv(tmp_path / "new.csv", index=False)
    rav, codes, new = RAV.load(tmp_path / "rav.safetensors"), fitted.transform(table), pd.read_csv(tmp_path / "new.csv")
    assert rav.view_names_ == ["numbers", "categories"] and new["plan"].isna().any()
    for rows, given in ((slice(None), new), ([4], new[4:5]), ([4], new.iloc[4]), (LABELS == 1, new[LABELS == 1])):
        np.testing.assert_allclose(rav.transform(given), codes[rows], atol=1e-5)
    np.testing.assert_allclose(rav.transform(read_views(tmp_path / "new.csv").views), codes, atol=1e-5)
    with pytest.raises(CutawayError, match="'city' holds the category 'Roma'"):
        rav.predict(table.replace("Rome", "Roma"))


def test_the_views_of_a_table_may_be_listed_and_sliced_and_a_column_of_ticks_is_no_view():
    views = list(read_views(TABLE.assign(status="checked")).views.values())
    fitted = RAV(3, epochs=1).fit([view[:60] for view in views])
    np.testing.assert_array_equal(fitted.transform([view[60:] for view in views]), fitted.transform(TABLE[60:]))
    assert len(fitted.view_names_) == 3


def test_tables_that_share_names_are_never_mixed_up():
    first, second = (pd.DataFrame(view[:, :2], columns=["p", "q"]).assign(id=range(90)) for view in VIEWS[:2])
    fitted = RAV(3, epochs=1).fit([first, second])
    np.testing.assert_array_equal(fitted.transform([first, second]), fitted.transform([v[:, :2] for v in VIEWS[:2]]))
    for given, message in ((first, "Pass a list"), ([first, second[::-1]], "differ in their column 'id'")):
        with pytest.raises(CutawayError, match=message):
            fitted.predict(given)


@pytest.mark.parametrize(
    ("misuse", "kind", "message"),
    [
        (lambda: RAV().predict(VIEWS), NotFittedError, "Call fit"),
        (lambda: RAV(2.5).fit(VIEWS), ValueError, "clusters cannot be 2.5"),
        (lambda: RAV(weighting="neighbors").fit(VIEWS), ValueError, "Did you mean 'neighbours'"),
        (lambda: RAV().fit(TABLE.to_numpy()), ValueError, "column_groups"),
        (lambda: RAV().fit(FRAMES["a"]), ValueError, "only one view"),
        (
            lambda: RAV().fit([VIEWS[0], [f"my cats/{n}.JPG" for n in range(90)]]),
            CutawayError,
            "no file 'my cats/0.JPG'",
        ),
        (
            lambda: RAV().fit(FRAMES["a"].assign(photo=[f"{n}.png" for n in range(90)])),
            ValueError,
            "'photo' holds paths",
        ),
        (lambda: RAV(column_groups=[["a0"], ["z"]]).fit(TABLE), ValueError, "no column z"),
    ],
)
def test_misuse_is_named(misuse, kind, message):
    with pytest.raises(kind, match=message) as caught:
        misuse()
    assert isinstance(caught.value, CutawayError)


def test_planted_differences_come_first_in_the_descriptions():
    random, groups = np.random.default_rng(0), np.arange(300) % 3
    table = pd.DataFrame(random.normal(size=(300, 4)), columns=["a", "b", "c", "d"])
    table["income"] = 40_000 + 9_000 * (groups == 0) + 1_000 * random.normal(size=300)
    table["plan"] = np.where(groups == 1, "gold", random.choice(["basic", "plus"], 300))
    table["note"] = [f"visit {row} about {'refunds' if row % 3 == 2 else 'this'} today" for row in range(300)]
    table.loc[5, "income"] = np.nan
    found = describe_clusters(table, groups).set_index("cluster")
    assert found.groupby("cluster")["feature"].first().tolist() == ["income", "plan=gold", "refunds"]
    income = table["income"]
    gap = (income[groups == 0].mean() - income[groups != 0].mean()) / income.std(ddof=0)
    assert found["effect"].iloc[0] == pytest.approx(gap) and "averages 49,000, against 40," in found["summary"].iloc[0]
    assert not found["feature"].isin(["a", "b", "c", "d"]).any()


def test_stability_is_high_for_real_groups_and_low_for_a_cut_through_one():
    views, labels = blobs(150, (8, 8), clusters=2)
    cut = np.where(labels == 0, 0, 1 + np.arange(150) // 2 % 2)
    assert RAV(2).prepare(views).stability(labels).tolist() == [1, 1]
    assert (RAV(3).prepare(views).stability(cut)[1:] < 0.6).all()


def test_structure_is_claimed_in_few_trials_on_noise():
    def p_value(seed, shared):
        first, second = np.random.default_rng(seed).normal(size=(2, 60, 4))
        return graph.agreement_p(graph.neighbours_by_view([first, second + shared * first], seed), seed)

    assert np.mean([p_value(seed, 0) < 0.05 for seed in range(200)]) <= 0.07 and p_value(0, 1) == 0.01
    noise = RAV().prepare(list(np.random.default_rng(0).normal(size=(2, 100, 4))))
    assert not noise.modularities and noise.structure_p > 0.05
