"""The estimator and the experiment, on views whose clusters are known."""

import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy import sparse
from sklearn.base import clone

from cutaway.engine import CutawayError, run
from cutaway.engine.lab import caption_of
from cutaway.engine.methods.rav import RAV, preparation, read_views
from cutaway.engine.methods.rav.lab.experiments import scores
from cutaway.engine.methods.rav.lab.settings import TrainingSettings
from cutaway.engine.models.embedding import embed
from tests.methods.rav.fixtures import blobs

VIEWS, LABELS = blobs(150)
QUICK = {"clusters": 3, "epochs": 15}


def accuracy(clusters, labels=LABELS):
    return scores(labels, np.asarray(clusters))["acc"]


def test_the_estimator_predicts_new_rows_and_survives_saving(tmp_path):
    fitted = clone(RAV(**QUICK)).fit([view[:100] for view in VIEWS])
    assert fitted.get_params() == TrainingSettings(**QUICK).model_dump() | {"column_groups": None}
    assert accuracy(fitted.predict(VIEWS)) == 1
    np.testing.assert_array_equal(fitted.predict([view[:100] for view in VIEWS]), fitted.labels_)
    assert fitted.predict([np.full((1, 4), np.nan), VIEWS[1][:1], VIEWS[2][:1]]) == fitted.labels_[0]
    fitted.save(tmp_path / "rav.safetensors")
    np.testing.assert_array_equal(RAV.load(tmp_path / "rav.safetensors").transform(VIEWS), fitted.transform(VIEWS))
    with pytest.raises(CutawayError, match=r"fitted on \[4, 6, 5\]"):
        fitted.predict(VIEWS[::-1])


def test_labels_only_score_and_the_run_equals_the_estimator():
    views, labels = blobs(150, noise=3.0)
    results = [
        run("rav.cluster", data=views, labels=given, clusters=3, epochs=4) for given in (None, labels, labels[::-1] % 2)
    ]
    expected = RAV(3, epochs=4).fit_predict(views)
    for result in results:
        np.testing.assert_array_equal(result.tables["assignments"]["cluster"], expected)
    np.testing.assert_array_equal(results[0].artifact().predict(views), results[0].tables["assignments"]["cluster"])
    assert "acc" not in results[0].metrics and "no labels" in results[0].warnings[-1]
    assert results[1].metrics["acc"] == accuracy(results[1].tables["assignments"]["cluster"], labels)


def test_the_losses_alone_find_the_clusters_and_each_switch_matters():
    assert accuracy(RAV(3, start="random", epochs=40).fit_predict(VIEWS)) > 0.95
    changes = [
        {},
        {"reconstruction": False},
        {"alignment": False},
        {"contrast": False},
        {"weighting": "paper"},
        {"weighting": "even"},
    ]
    prepared = RAV(3).prepare(VIEWS)
    assert len({RAV(3, epochs=2, **change).fit_prepared(prepared).losses_[-1] for change in changes}) == len(changes)


def test_training_mends_rows_that_the_start_and_their_neighbours_have_wrong():
    prepared = RAV(3).prepare(VIEWS)
    start, nearest = prepared.start.copy(), prepared.nearest.copy()
    start[0], nearest[0] = start[1], nearest[1]
    nearest[nearest == 0] = 3
    nearest[0, :4] = 3, 6, 9, 12  # four neighbours of ten are still of its own kind
    misled = replace(prepared, start=start, nearest=nearest)
    assert accuracy(RAV(3, epochs=1).fit_prepared(misled).labels_) < accuracy(RAV(3).fit_prepared(misled).labels_) == 1


@pytest.mark.slow
def test_training_does_not_end_below_its_start_on_the_digits():
    read, rav = read_views("digits"), RAV(10)
    rav.fit_prepared(prepared := rav.prepare(read))
    assert accuracy(rav.labels_, read.labels) >= accuracy(prepared.start, read.labels) - 0.005 > 0.93


@pytest.mark.slow
def test_the_search_keeps_the_most_modular_weights_and_the_ablation_is_compared():
    views, labels = blobs(60, (4, 4), noise=2.0)
    settings = {"clusters": 3, "epochs": 5, "start": "random"}
    result = run("rav.cluster", data=views, labels=labels, search_weights=True, ablation="alignment", **settings)
    best = result.tables["weight_search"].nlargest(1, "modularity").iloc[0]
    assert result.metrics["modularity"] == best["modularity"] > result.tables["weight_search"]["modularity"].min()
    alone = RAV(**settings, **best.drop("modularity")).fit_predict(views)
    assert result.tables["assignments"]["cluster"].tolist() == alone.tolist()
    plain = RAV(**settings, alignment=False, search_weights=True).fit_predict(views)
    assert result.metrics["acc_ablated"] == accuracy(plain, labels)


def test_two_views_of_noise_have_no_groups_and_no_suggested_number():
    result = run("rav.cluster", data=list(np.random.default_rng(0).normal(size=(2, 100, 4))), epochs=1)
    assert "No shared groups" in caption_of(result)[0] and "suggested" not in " ".join(result.warnings)


@pytest.fixture
def shop(tmp_path):
    """Thirty photos, in the colour of their row's group. The last row has none, and one photo has no row."""
    (tmp_path / "photos").mkdir()
    for row in (*range(29), 99):
        colour = 200 * np.eye(3, dtype=int)[row % 3] + row // 3
        Image.new("RGB", (9, 7), tuple(colour.tolist())).save(tmp_path / "photos" / f"{row:03}.png")
    shutil.make_archive(str(tmp_path / "photos"), "zip", tmp_path, "photos")
    return pd.DataFrame(VIEWS[0][:30]).add_prefix("size").assign(id=range(30))[::-1]


@pytest.mark.parametrize("form", ["folder", "paths", "names in a zip", pytest.param("zip", marks=pytest.mark.slow)])
def test_images_are_a_view_and_are_matched_by_id(form, shop, tmp_path):
    if form in ("paths", "names in a zip"):
        shop.insert(0, "photo", [f"photos/{row:03}.png" * (row < 29) for row in shop["id"]])
    shop.to_csv(tmp_path / "shop.csv", index=False)
    data = [tmp_path / name for name in ("shop.csv", "photos" + ".zip" * ("zip" in form))[: 1 + (form != "paths")]]
    result = run("rav.cluster", data=data, image_model="pixels", clusters=3, epochs=2)
    table, pictures = result.tables["assignments"], result.arrays["typical_images"]
    assert accuracy(table["cluster"], shop["id"] % 3) == 1 and table.iloc[:, -1].isna().tolist() == [1] + [0] * 29
    ids = table["id"].to_numpy(int)[result.arrays["typical_rows"]]
    assert (pictures[:, 0, 0].argmax(1) == ids % 3)[ids < 29].all() and result.figure().layout.images
    assert result.artifact().predict(read_views(data)).tolist() == table["cluster"].tolist()
    if form == "paths":  # the table is the same when its images change
        assert run("rav.cluster", **result.settings).id != result.id
    else:
        assert "matched no row" in " ".join(result.warnings)


def test_images_are_never_paired_by_a_guess(shop, tmp_path):
    photos = tmp_path / "photos"
    for table, message in (
        (shop.drop(columns="id"), "no table has ids"),
        (shop.assign(id=range(500, 530)), "No image"),
    ):
        with pytest.raises(CutawayError, match=message):
            read_views([table.reset_index(drop=True), photos])
    shutil.copy(photos / "001.png", photos / "001.jpg")
    with pytest.raises(CutawayError, match="all match '1'"):
        read_views([shop, photos])


@pytest.mark.slow
@pytest.mark.real_model
def test_the_default_encoder_tells_the_photos_apart(shop, tmp_path):
    table = shop.assign(photo=[str(tmp_path / "photos" / f"{row:03}.png") for row in shop["id"]])[1:]
    vectors = RAV().matrices(table)["X1: photo"]
    nearest = np.linalg.norm(vectors[:, None] - vectors, axis=2).argsort(1)[:, 1]
    assert vectors.shape == (29, 384) and (table["id"].to_numpy()[nearest] % 3 == table["id"] % 3).mean() > 0.9


def test_the_papers_recipe_trains():
    fitted = RAV(3, preset="paper", epochs=3).fit([view[:30] for view in VIEWS[:2]])
    assert fitted.transform(VIEWS[:2]).shape == (150, 1024) and fitted.losses_[2] < fitted.losses_[0]


def test_a_shuffled_view_gets_the_lowest_neighbour_weight_and_no_vote():
    result = run("rav.cluster", data=VIEWS, labels=LABELS, corrupt="X2", **QUICK)
    weights = result.tables["views"].set_index("view")
    assert weights["weight_neighbours"]["X2"] < 0.05 < 0.2 < weights["weight_paper"]["X2"]
    assert result.metrics["acc"] == 1


@pytest.mark.parametrize("clusters", [2, 5])
def test_the_suggested_number_is_the_true_one_for_clear_groups(clusters):
    result = run("rav.cluster", data=blobs(200, (12, 12), clusters)[0], epochs=1, start="random")
    assert result.metrics["clusters"] == clusters and len(result.tables["cluster_counts"]) == 19


def test_past_the_sample_every_row_is_still_assigned(monkeypatch):
    monkeypatch.setattr(preparation, "SAMPLE_ROWS", 60)
    result = run("rav.cluster", data=[sparse.csr_array(VIEWS[0]), *VIEWS[1:]], labels=LABELS, fresh=True, **QUICK)
    assert accuracy(result.tables["assignments"]["cluster"]) == 1 and result.arrays["maps"].shape[2] == 60
    assert "a random 60 of the 150 rows" in " ".join(result.warnings)


def test_missing_values_and_constant_columns_are_handled_and_named():
    holed = np.column_stack([VIEWS[0], np.ones(150)])
    holed[::7], holed[3, 1] = np.nan, np.inf
    result = run("rav.cluster", data=[holed, *VIEWS[1:]], labels=LABELS, **QUICK)
    assert result.metrics["acc"] == 1 and result.tables["assignments"]["cluster in X1"][::7].isna().all()
    assert result.warnings[:2] == [
        "View X1: 111 missing values took the column's mean.",
        "View X1: 1 constant column left out.",
    ]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"data": [VIEWS[0], VIEWS[1][1:]]}, "X1 has 150, X2 has 149"),
        ({"data": VIEWS[0]}, "only one view"),
        ({"data": [VIEWS[0], np.ones((150, 3))]}, "view X2 is constant"),
        ({"data": VIEWS, "clusters": 151}, "too few for 151 clusters"),
        ({"data": VIEWS, "labels": LABELS[1:]}, "149 labels for 150 rows"),
        ({"data": VIEWS, "corrupt": "X9"}, "no view 'X9'"),
    ],
)
def test_bad_input_names_the_view_and_the_cause(settings, message):
    with pytest.raises(CutawayError, match=message):
        run("rav.cluster", **settings)


def test_as_many_clusters_as_rows_and_repeated_rows_do_not_break_it():
    assert run("rav.cluster", data=[view[:10] for view in VIEWS], clusters=10, epochs=1).metrics["rows"] == 10
    repeated = run("rav.cluster", data=[np.tile(view[:2], (20, 1)) for view in VIEWS], clusters=4, epochs=1)
    assert "of the 4 clusters hold any rows" in " ".join(repeated.warnings)


def test_a_text_column_becomes_a_view(tiny_model):
    texts = [
        f"{('rye bread', 'secret icing', 'order cake')[label]} please, number {n}" for n, label in enumerate(LABELS)
    ]
    np.testing.assert_allclose(embed([texts[0], "Hi", " "], tiny_model)[1], embed(["Hi"], tiny_model)[0], atol=1e-5)
    table = pd.DataFrame(VIEWS[0]).add_prefix("size").assign(review=texts, label=LABELS)
    result = run("rav.cluster", data=table, model=tiny_model, **QUICK)
    assert result.details["views"] == ["X1", "X1: review"] and result.metrics["acc"] > 0.9
    assert (
        result.artifact().predict(table.iloc[:5, ::-1]).tolist() == result.tables["assignments"]["cluster"][:5].tolist()
    )


def test_the_users_columns_come_back_and_the_artifact_reads_their_table():
    first = pd.DataFrame(VIEWS[0]).add_prefix("a").assign(patient_id=range(150), cluster=np.array([*"xyz"])[LABELS])
    second = pd.DataFrame(VIEWS[1]).add_prefix("b").assign(patient_id=range(150), sku=[f"k{n}" for n in range(150)])
    result = run("rav.cluster", data=[first, second[::-1]], clusters=3, epochs=2)
    table = result.tables["assignments"]
    assert (
        table["cluster_input"].tolist() == first["cluster"].tolist() and table["sku"].tolist() == second["sku"].tolist()
    )
    assert list(result.without_carried("assignments"))[:2] == ["patient_id", "cluster"]
    assert result.describe_inputs()[1].endswith(
        "id from patient_id; features from b0, b1, b2, b3 and 2 more. Not used: sku."
    )
    assert result.artifact().predict(second.merge(first)).tolist() == table["cluster"].tolist()


@pytest.mark.gpu
def test_cuda_finds_the_cpus_clusters():
    cpu, cuda = (RAV(device=device, **QUICK).fit_predict(VIEWS) for device in ("cpu", "cuda"))
    assert accuracy(cuda, cpu) == 1
