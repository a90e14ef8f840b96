"""Every layout gives the same panel, and bad input is named."""

import numpy as np
import pandas as pd
import pytest

from cutaway.engine import CutawayError, run
from cutaway.engine.methods.pluriharms.lab import data
from cutaway.engine.methods.pluriharms.lab.data import read_ratings


@pytest.fixture
def long(few_ratings):
    return pd.read_csv(few_ratings)


def saved(table, path, **options):
    table.to_csv(path, index=False, **options)
    return path


def test_long_wide_and_published_layouts_agree(long, few_ratings, tmp_path):
    wide = long.pivot(index="rater", columns="item", values="rating")
    items, raters = long[["item", "text", "cheekiness"]].drop_duplicates(), long[["rater", "age"]].drop_duplicates()
    sides = saved(items[::-1], tmp_path / "i.csv"), saved(raters, tmp_path / "r.csv", sep=";")
    published = raters.join(wide.add_prefix("Rating_"), on="rater").rename(columns={"rater": "Participant_ID"})
    saved(published.assign(**{f"Trial_{item}": 60 - item for item in wide}), tmp_path / "annotations.csv")
    saved(items.rename(columns={"item": "Question_Index", "text": "Question_Content"}), tmp_path / "prompts.csv")
    expected = read_ratings(few_ratings)
    np.testing.assert_array_equal(expected.values, wide / 100)
    for read in (
        read_ratings(saved(wide.reset_index(), tmp_path / "by-rater.csv"), *sides),
        read_ratings(saved(wide.T.reset_index(), tmp_path / "by-item.csv", sep=";", decimal=","), *sides),
        read_ratings(saved(long.fillna({"rating": -1}).astype(str).replace("-1.0", "Unsure"), tmp_path / "u.csv")),
        read_ratings(tmp_path),
    ):
        np.testing.assert_array_equal(read.values, expected.values)
        np.testing.assert_array_equal(read.unsure, wide.isna())
        pd.testing.assert_frame_equal(read.features, expected.features, check_names=False)
        pd.testing.assert_frame_equal(read.traits, expected.traits, check_names=False)
        assert read.texts == expected.texts
    assert read.order[0].tolist() == [60 - item for item in wide]


def test_one_untidy_cell_loses_no_column(long, tmp_path):
    table = long.astype({"cheekiness": str, "age": str})
    table.loc[13, ["text", "cheekiness"]] = "Retyped", "n/a"
    table.loc[14, "age"] += "\xa0"
    read = read_ratings(saved(table, tmp_path / "x.csv"))
    assert (list(read.features), list(read.traits), read.texts) == (["cheekiness"], ["age"], list(long["text"][:12]))
    assert "several texts" in read.notes[0]


@pytest.mark.parametrize(("low", "high"), [(0, 1), (1, 5), (1, 7), (0, 10), (0, 100)])
def test_usual_scales_are_recognised(long, tmp_path, low, high):
    table = long.assign(rating=np.resize(np.linspace(low, high, 5), len(long)))
    read = read_ratings(saved(table, tmp_path / "x.csv"))
    assert read.scale == (low, high) and read.values[0, :5].tolist() == [0, 0.25, 0.5, 0.75, 1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.assign(rating=[150, *t["rating"][1:]]), "'simulated-01' gives item '5' .*150.* 0 to 100"),
        (lambda t: t.assign(rating=[-3, *t["rating"][1:]]), "outside the range 0 to 100"),
        (lambda t: t.assign(rating=[55, *(t.index[1:] % 5 + 1)]), "'55', outside the range 1 to 5"),
        (lambda t: t.assign(rating=["high", *t["rating"][1:]]), "'high', which is not a number"),
        (lambda t: t.assign(rating=np.nan), "holds no ratings"),
        (lambda t: t.assign(rating=50), "no disagreement"),
        (lambda t: t.head(12), "at least 2 raters"),
        (lambda t: t.drop(columns="rater"), "rater_column"),
        (lambda t: t.drop(columns="rating"), "no column named rating"),
    ],
)
def test_bad_ratings_are_refused(long, change, message):
    with pytest.raises(CutawayError, match=message):
        run("pluriharms.analyze", data=change(long))


def test_a_rater_with_no_ratings_is_named_and_left_out(long):
    result = run("pluriharms.analyze", data=long.assign(rating=long["rating"].mask(long["rater"] == "simulated-03")))
    assert result.metrics["raters"] == 5 and "no ratings: 1 rater (simulated-03)" in " ".join(result.warnings)


@pytest.mark.parametrize("seed", range(4))
def test_any_small_sparse_table_is_analysed_and_predicted(seed):
    random = np.random.default_rng(seed)
    count = 8 + 12 * seed
    table = pd.DataFrame({"rater": np.arange(count) % (2 + seed), "item": random.integers(0, 4 + 9 * seed, count)})
    table = table.assign(rating=random.integers(1, 6, count), size=table["item"] % 3, age=table["rater"] ** 2)
    assert run("pluriharms.analyze", data=table).figure().data
    for setting in ("new-prompts", "new-rater"):
        predicted = run("pluriharms.predict", data=table, setting=setting).tables["predictions"]["predicted"]
        assert predicted.between(1, 5).all() and len(predicted) == len(table.drop_duplicates(["rater", "item"]))


def test_verdicts_and_a_scale_around_zero_are_ratings(long, tmp_path):
    verdicts = long.assign(rating=np.resize(["safe", "Unsafe", "unsure", "SAFE "], len(long)))
    wide = verdicts.pivot(index="rater", columns="item", values="rating").reset_index()
    for table in (verdicts, wide):
        read = read_ratings(saved(table, tmp_path / "x.csv"))
        np.testing.assert_array_equal(read.values[0, :3], [0, 1, 0])
        assert read.scale == (0, 1) and "with no ratings: 3 items" in " ".join(read.notes)
    read = read_ratings(saved(long.assign(rating=long.index % 5 - 2), tmp_path / "x.csv"))
    assert read.scale == (-2, 2) and read.values[0, :5].tolist() == [0, 0.25, 0.5, 0.75, 1]
    with pytest.raises(CutawayError, match="'-1', outside the range 1 to 5"):  # a code for no answer
        read_ratings(saved(long.assign(rating=[-1, *(long.index[1:] % 5 + 1)]), tmp_path / "x.csv"))


def test_an_index_or_a_yes_beside_numbers_is_no_item(long, tmp_path):
    wide = long.pivot(index="rater", columns="item", values="rating").reset_index().assign(parent=["yes", "no"] * 3)
    wide.to_csv(tmp_path / "x.csv")
    read = read_ratings(tmp_path / "x.csv")
    assert read.values.shape == (6, 12) and list(read.traits) == ["parent"]


def test_predictions_carry_the_users_rows(long):
    table = long.dropna().sample(frac=1, random_state=0).rename(columns={"rating": "score"})
    table = table.assign(predicted=range(len(table)), label="x")
    with pytest.raises(CutawayError, match="'score', 'label' with rating_column"):
        run("pluriharms.predict", data=table)
    result = run("pluriharms.predict", data=table, rating_column="score", use_text=False, shots=2)
    rows = result.tables["predictions"].sort_values("predicted_input")
    assert rows["rating"].tolist() == rows["score"].tolist() == table["score"].tolist()
    assert "rating from score" in result.describe_inputs()[0] and "Not used: predicted" in result.describe_inputs()[0]


def test_a_panel_past_the_limit_is_refused_in_either_layout(tmp_path, monkeypatch):
    monkeypatch.setattr(data, "MOST_CELLS", 150)
    wide = pd.DataFrame(np.arange(160).reshape(40, 4) % 5).add_prefix("q").rename_axis("rater").reset_index()
    for table in (wide, wide.melt("rater", var_name="item", value_name="rating")):
        with pytest.raises(CutawayError, match="by 40 raters of 4 items"):
            read_ratings(saved(table, tmp_path / "x.csv"))
    assert read_ratings(saved(wide[:37].assign(age=30), tmp_path / "x.csv")).values.shape == (37, 4)
