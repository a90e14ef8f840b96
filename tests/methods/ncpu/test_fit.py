"""`ncpu.fit` on tables, text and images, and on bad input."""

import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from sklearn.metrics import roc_auc_score
from transformers import AutoConfig, AutoModel

from cutaway.engine import CutawayError, run
from cutaway.engine.context import ReadOptions, reading_with
from cutaway.engine.methods.ncpu.lab import figures
from cutaway.engine.methods.ncpu.lab.data import read_rows
from cutaway.engine.models.vision import load_image_encoder

QUICK = {"epochs": 3, "compare": False}


def test_true_labels_and_the_prior_never_reach_the_predictions(positives_table):
    table = pd.read_csv(positives_table)
    scored = run("ncpu.fit", data=table, epochs=40, compare=False)
    blind = run("ncpu.fit", data=table.drop(columns="label"), epochs=40, compare=False, prior=0.9)
    predictions, hidden = scored.tables["predictions"], table["labeled"] == 0
    pd.testing.assert_frame_equal(predictions.drop(columns="label"), blind.tables["predictions"])
    assert "unlabelled_accuracy" not in blind.metrics and scored.metrics["unlabelled_accuracy"] > 0.9
    assert scored.metrics["unlabelled_auc"] == pytest.approx(
        roc_auc_score(table["label"][hidden], predictions["log_odds"][hidden])
    )
    assert predictions["rank"].isna().equals(~hidden)
    assert predictions[hidden].sort_values("rank")["probability"].is_monotonic_decreasing
    again = scored.artifact().probability(table[scored.details["columns"]])
    np.testing.assert_allclose(again, predictions["probability"], atol=1e-6)


@pytest.mark.parametrize("dropped", [[], ["label"]])
def test_every_baseline_is_compared_and_drawn(positives_table, dropped):
    table = pd.read_csv(positives_table).drop(columns=dropped)
    result = run("ncpu.fit", data=table, epochs=2, baselines_with_noisncl=True, wrong_priors=True)
    told = result.tables["comparison"].groupby("method")["prior"].first()
    plain = {"naive", "upu", "nnpu"}
    assert set(told.index) - {"supervised"} == {"ncpu", "nnpu_misled", *plain, *(f"{name}_noisncl" for name in plain)}
    assert ("supervised" in told) == (not dropped) and np.isnan(told["ncpu"])
    assert dropped or told["nnpu"] == pytest.approx(40 / 130)
    assert figures.method_bars(result).data and figures.prior_curve(result).data and figures.row_history(result, 3).data


def test_a_mixed_table_as_people_save_it(tmp_path):
    lines = ["Customers", "", "Customer ID;Spend;Plan;Labelled;Churn", "007;1,5;Pro;x;1", "008;;free;;0"]
    (tmp_path / "c.csv").write_text("\n".join([*lines, "009;2,5;pro ;no;1", "010;4;Free;0;0"]), encoding="utf-16")
    with reading_with(ReadOptions(roles={"label": "churn"})):
        rows = read_rows(str(tmp_path / "c.csv"))
    expected = {"Spend": [1.5, np.nan, 2.5, 4], "Plan=free": [0.0, 1, 0, 1], "Plan=pro": [1.0, 0, 1, 0]}
    pd.testing.assert_frame_equal(rows.features, pd.DataFrame(expected), check_column_type=False)
    assert (rows.labeled.tolist(), rows.truth.tolist()) == ([True, False, False, False], [1, 0, 1, 0])
    assert rows.table.frame[rows.table.column("id")].tolist() == ["007", "008", "009", "010"]


def test_two_files_are_their_one_table(positives_table, tmp_path):
    table = pd.read_csv(positives_table).sort_values("labeled", ascending=False, kind="stable")
    table.insert(0, "customer", np.arange(150) * 3)
    files = [tmp_path / "unlabelled.csv", tmp_path / "positives.csv"]
    table[20:].drop(columns="labeled").to_csv(files[0])
    table[:20].drop(columns=["labeled", "label"]).iloc[:, ::-1].rename(columns=str.upper).to_csv(
        files[1], index=False, sep=";", decimal=","
    )
    one, two = (run("ncpu.fit", data=data, **QUICK) for data in (table.astype({"customer": str}), files))
    pd.testing.assert_frame_equal(two.without_carried("predictions"), one.without_carried("predictions"))
    assert [(each["file"], each["rows"]) for each in two.details["inputs"]] == [
        ("unlabelled.csv", 130),
        ("positives.csv", 20),
    ]
    with pytest.raises(CutawayError, match=r"unlabelled\.csv has b, and .* does not"):
        run("ncpu.fit", data=[table[:20].drop(columns="b"), files[0]], **QUICK)


def test_the_users_columns_come_back_and_the_artifact_reads_their_table(positives_table):
    table = pd.read_csv(positives_table).drop(columns="label").assign(rank=range(150), file=["x", "y", "z"] * 50)
    result = run("ncpu.fit", data=table.to_dict("records"), **QUICK)
    predictions, fitted = result.tables["predictions"], result.artifact()
    assert predictions["rank_input"].tolist() == list(range(150)) and "file" not in predictions
    np.testing.assert_allclose(fitted.log_odds(table.iloc[7:8, ::-1]), predictions["log_odds"][7:8], atol=1e-5)
    by_hand = pd.get_dummies(table, prefix_sep="=", dtype=float)[result.details["columns"]]
    for features in (by_hand, by_hand.to_numpy()):
        np.testing.assert_allclose(fitted.log_odds(features), predictions["log_odds"], atol=1e-5)
    with pytest.raises(CutawayError, match="no column 'churm'"):
        run("ncpu.fit", data=positives_table, label_column="churm")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.assign(labeled=0), "no known positives"),
        (lambda t: t.assign(labeled=1), "no unlabelled rows"),
        (lambda t: t.drop(columns="labeled"), "no column named labeled"),
        (lambda t: t.assign(labeled=t["labeled"] * 2), "Row 1 .* '2' under 'labeled'"),
        (lambda t: t.assign(a=["oops", *t["a"][1:]]), "Row 1 .* 'oops' under 'a'"),
        (lambda t: t[["labeled", "label"]].assign(a=1), "no column to learn from"),
    ],
)
def test_a_bad_table_is_refused(positives_table, change, message):
    with pytest.raises(CutawayError, match=message):
        run("ncpu.fit", data=change(pd.read_csv(positives_table)), **QUICK)


def test_one_row_of_each_kind_runs_with_warnings():
    result = run("ncpu.fit", data=pd.DataFrame({"a": [0.5, 2.5], "labeled": [1, 0]}), epochs=2)
    assert result.figure().data and any("comparison needs" in warning for warning in result.warnings)


def test_texts_are_embedded_and_kept(few_prompts, tiny_model):
    table = pd.read_csv(few_prompts)[["text"]].assign(labeled=np.arange(48) < 8)
    table.loc[9, "text"] = ""
    result = run("ncpu.fit", data=table, model=tiny_model, **QUICK)
    assert result.tables["predictions"]["text"].tolist() == table["text"].tolist()
    assert result.tables["predictions"]["probability"].nunique() > 40 and "1 empty text" in result.warnings[0]
    again = result.artifact().log_odds(table[8:11])
    np.testing.assert_allclose(again, result.tables["predictions"]["log_odds"][8:11], atol=1e-4)


def tiny_image_encoder(family="vit"):
    shapes = {
        "vit": {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16},
        "resnet": {"embedding_size": 4, "hidden_sizes": [8], "depths": [1]},
    }
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return AutoModel.from_config(AutoConfig.for_model(family, **shapes[family])).eval()


def test_an_image_is_prepared_as_its_model_states():
    network, image = tiny_image_encoder("resnet"), Image.new("RGB", (50, 32), (255, 0, 51))
    encoder = load_image_encoder(network)
    encoder.preparation = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3, "size": {"shortest_edge": 32}}
    pixels = torch.tensor([1, -1, -0.6])[None, :, None, None].expand(1, 3, 32, 32)
    expected = network(pixels).pooler_output.detach().flatten(1)
    np.testing.assert_allclose(encoder.embed([image], 1), expected / expected.norm(), atol=1e-5)


def test_hidden_red_images_are_found_in_a_folder_and_its_zip(tmp_path, tiny_model):
    random, folder = np.random.default_rng(0), tmp_path / "photos"
    for name, colour in (
        ("Positive", (200, 0, 0)),
        ("unlabeled/positive", (200, 0, 0)),
        ("unlabeled/neg", (0, 0, 200)),
    ):
        (folder / name).mkdir(parents=True)
        for number in range(10):
            pixels = (random.integers(0, 50, (8, 8, 3)) + colour).astype(np.uint8)
            Image.fromarray(pixels).save(folder / name / f"{number}.png")
    tiny_image_encoder().save_pretrained(tmp_path / "encoder")
    settings = {"model": tmp_path / "encoder", "image_size": 32, "epochs": 40, "compare": False, "neighbours": 3}
    result = run("ncpu.fit", data=folder, **settings)
    assert result.metrics["known_positives"] == 10 and result.metrics["unlabelled_auc"] == 1
    zipped = run("ncpu.fit", data=shutil.make_archive(tmp_path / "all", "zip", tmp_path, "photos"), **settings)
    pd.testing.assert_frame_equal(zipped.tables["predictions"], result.tables["predictions"])

    with pytest.raises(CutawayError, match="not an encoder of images"):
        run("ncpu.fit", data=folder, model=tiny_model)
    (folder / "Positive" / "3.png").write_text("broken")
    with pytest.raises(CutawayError, match=r"Positive/3\.png .* cannot be read"):
        run("ncpu.fit", data=folder, **settings)
    shutil.rmtree(folder / "unlabeled")
    with pytest.raises(CutawayError, match="no unlabelled images"):
        run("ncpu.fit", data=folder, **settings)
