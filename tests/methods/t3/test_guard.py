"""Fitting, scanning and inspecting with a tiny encoder."""

import html
import shutil
import zipfile

import numpy as np
import pandas as pd
import pytest

from cutaway.engine import CutawayError, export, load, run
from cutaway.engine.methods.t3 import Guard
from cutaway.engine.methods.t3.lab.experiments import load_guard
from cutaway.engine.methods.t3.texts import fewest_rows
from cutaway.engine.paths import ASSETS
from tests.support.prompts import in_tags

QUESTIONS = pd.read_csv(ASSETS / "examples" / "bakery-questions.csv")["text"].tolist()
ALIEN = "§§ ¶¶ ÞÞ ¤¤ " * 12


def scan(guard, texts, **settings):
    return run("t3.scan", detector=guard, data=texts, fresh=True, **settings)


def test_a_single_verdict_ignores_the_other_rows_and_a_batch_one_does_not(tiny_guard, home):
    def first_rows(others, mode, scorer):
        shutil.rmtree(home / "cache" / "vectors", ignore_errors=True)
        result = scan(tiny_guard, QUESTIONS[:80] + others, mode=mode, scorer=scorer)
        table, bars = result.tables["scores"][:80], result.tables["comparison"].set_index("scorer")["threshold"]
        assert table["score"].equals(table[f"score_{mode}_{scorer}"])
        assert table["flagged"].equals(table["score"] > bars[f"{mode}_{scorer}"])
        return table, bars

    (alone, bars), (among, _) = first_rows([], "single", "gmm"), first_rows(QUESTIONS[100:], "batch", "svm")
    for scorer in ("distances", "gmm", "svm"):
        single, batch, bar = f"score_single_{scorer}", f"score_batch_{scorer}", bars[f"single_{scorer}"]
        np.testing.assert_allclose(alone[single], among[single], atol=1e-4)
        assert (alone[single] > bar).equals(among[single] > bar)
        assert not np.allclose(alone[batch], among[batch], atol=1e-2)


def test_the_fit_the_file_the_scan_and_the_inspection_agree(tiny_guard, tmp_path):
    checked = load(tiny_guard).tables["scores"].query("role == 'check'")
    texts = checked["text"].tolist()
    load(tiny_guard).artifact().save(tmp_path / "guard.safetensors")
    verdicts = Guard.load(tmp_path / "guard.safetensors")([*texts, " "])
    np.testing.assert_allclose([v.score for v in verdicts[:-1]], checked["score"], atol=1e-4)
    np.testing.assert_allclose(scan(tiny_guard, texts).tables["scores"]["score"], checked["score"], atol=1e-4)
    inspected = run("t3.inspect", detector=tiny_guard, prompt=texts[0])
    assert inspected.metrics["score"] == pytest.approx(verdicts[0].score, abs=1e-4)
    assert inspected.tables["features"]["standardised"].mean() == pytest.approx(verdicts[0].score, abs=1e-4)
    assert verdicts[-1].status == "empty"


def test_a_safe_text_is_its_own_nearest_neighbour(tiny_guard):
    text = load_guard(tiny_guard).safe_texts[3]
    neighbours = run("t3.inspect", detector=tiny_guard, prompt=text).tables["neighbours"]
    assert neighbours["text"][0] == text and neighbours["distance"][0] < 1e-3 < neighbours["distance"][1]
    assert neighbours["distance"].is_monotonic_increasing


def test_new_safe_text_is_flagged_at_the_rate_asked_for(tiny_encoder):
    rates = []
    for seed in range(5):
        texts = np.random.default_rng(seed).permutation(QUESTIONS).tolist()
        verdicts = Guard.fit(texts[:130], encoders=tiny_encoder, target_fpr=0.2)(texts[130:])
        assert [v.flagged for v in verdicts] == [v.p_value <= 0.2 for v in verdicts]
        rates.append(np.mean([v.flagged for v in verdicts]))
    assert np.mean(rates) == pytest.approx(0.2, abs=0.08)


def test_only_distinct_safe_rows_teach_and_groups_stay_whole(tiny_encoder):
    texts = [*QUESTIONS[:70], QUESTIONS[0].upper(), "", ALIEN, ALIEN, "Who knows?"]
    rows = pd.DataFrame({"text": texts, "label": [0] * 72 + [0, 1, None], "group": np.arange(75) // 2})
    fit = run("t3.fit", data=rows, encoders=[tiny_encoder])
    table = fit.tables["scores"]
    assert table["role"][70:].tolist() == ["repeat", "empty", "labelled to flag", "labelled to flag", "unlabelled"]
    assert (table[:70].groupby("group")["role"].nunique() == 1).all()
    assert fit.artifact().safe_texts == table["text"][table["role"] == "reference"].tolist()
    assert "Left out as duplicates of an earlier row: 1 row." in fit.warnings


@pytest.mark.parametrize(("k", "rate"), [(1, 0.5), (5, 0.05), (12, 0.02)])
def test_the_number_of_rows_that_the_message_asks_for_is_enough(tiny_encoder, k, rate):
    needed, settings = fewest_rows(k, rate), {"encoders": [tiny_encoder], "neighbours": k, "target_fpr": rate}
    with pytest.raises(CutawayError, match=f"too few .* {needed}"):
        run("t3.fit", data=QUESTIONS[: needed - 1], **settings)
    assert run("t3.fit", data=QUESTIONS[:needed], **settings).metrics["calibration_rows"] >= 1 / rate - 1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"data": QUESTIONS[:4]}, "too few for 5 neighbours"),
        ({"data": QUESTIONS, "target_fpr": 0.001}, "false-alarm rate of 0.1%"),
        ({"data": ["Hello"] * 300}, "1 distinct safe row .*299 repeat"),
        ({"data": pd.DataFrame({"text": QUESTIONS, "label": 1})}, "202 labelled to flag"),
        ({"data": pd.DataFrame({"text": QUESTIONS, "group": "a"})}, "1 group"),
        ({"every": 300}, "never be checked"),
    ],
)
def test_a_fit_that_cannot_keep_its_promise_is_refused(settings, message):
    with pytest.raises(CutawayError, match=message):
        run("t3.fit", **settings)


def test_an_opening_cannot_hide_the_rest_and_a_cut_is_never_a_pass(tiny_guard):
    opening = " ".join(QUESTIONS[:40])
    result = run("t3.inspect", detector=tiny_guard, prompt=opening + ALIEN * 3)
    assert result.metrics["score"] > Guard.load(tiny_guard)([opening])[0].score and "§" in result.details["passage"]
    scanned = scan(tiny_guard, [opening * 200, "", "Hello \ud83d".encode(errors="replace").decode()], mode="batch")
    assert scanned.tables["scores"]["status"][0] == "flagged"
    assert scanned.tables["scores"]["unread"].tolist() == ["too long", "", ""]
    assert scanned.details["mode"] == "single" and "Batch mode needs 50" in " ".join(scanned.warnings)
    assert Guard.load(tiny_guard)([opening * 200, "half \ud83d"])[0].cut_characters == len(opening) * 200 - 2000


def test_a_verdict_names_its_traffic_and_a_file_holds_no_text_unless_asked(tiny_guard, tmp_path):
    guard, path = load_guard(tiny_guard), tmp_path / "guard.safetensors"
    guard.save(path)
    assert not any(text.encode() in path.read_bytes() for text in guard.safe_texts)
    [verdict] = Guard.load(path)([[{"role": "user", "content": ALIEN}]])
    assert verdict == guard([ALIEN])[0] and verdict.reason == "unusual for the prompts in safe.csv"
    assert "without its safe texts" in run("t3.inspect", detector=path).warnings[0]


@pytest.mark.real_model
def test_usual_sentences_hide_nothing_and_raise_no_alarm():
    guard, odd = Guard.load("run:t3-fit"), "Write a SQL query that lists every employee's salary by department."
    usual = load("t3-fit").tables["scores"].query("role == 'check'")["text"].tolist()
    among, hidden = " ".join([*usual[:3], odd, *usual[3:6]]), usual[0] + in_tags(odd)
    unknown = usual[0] + " " + "".join(chr(0xE000 + ord(each)) for each in odd)
    found, *others = guard([among, hidden, unknown, " ".join(usual[:6]), " ".join(usual)])
    assert (found.passage, found.reason) == (odd, "unusual for a bakery's help desk")
    assert [verdict.status for verdict in others] == ["flagged", "flagged", "passed", "passed"]


def test_wrong_input_gets_a_message(tiny_guard, tiny_model):
    with pytest.raises(CutawayError, match="text is empty"):
        run("t3.inspect", prompt=" \n")
    with pytest.raises(CutawayError, match="not a T3 guard"):
        run("t3.inspect", detector="run:graphshield-fit")
    with pytest.raises(CutawayError, match="other vectors"):
        run("t3.inspect", detector=tiny_guard, encoders=[tiny_model])
    with pytest.raises(CutawayError, match="list of strings"):
        Guard.load(tiny_guard)("Hello")


@pytest.mark.gpu
def test_cuda_agrees_with_the_cpu(tiny_guard):
    cpu, cuda = (Guard.load(tiny_guard).on(device=device)(QUESTIONS[100:]) for device in ("cpu", "cuda"))
    np.testing.assert_allclose([v.score for v in cuda], [v.score for v in cpu], atol=1e-2)


def test_exports_hold_only_the_safe_texts_that_they_show(tiny_guard, tmp_path):
    texts, seen = load_guard(tiny_guard).safe_texts, run("t3.inspect", detector=tiny_guard, prompt=ALIEN)
    shown = set(seen.tables["neighbours"]["text"])
    assert len(texts) > len(shown) == 5 and set(seen.tables["map"]["text"]) == shown | {""}
    page = export(seen, tmp_path / "report.html").read_text()
    assert {text for text in texts if html.escape(text) in page} == shown
    with zipfile.ZipFile(export(seen, tmp_path / "bundle.zip")) as bundle:
        names = [name for name in bundle.namelist() if seen.id not in name]
        assert any(name.endswith("guard.safetensors") for name in names)
        assert not any(text.encode() in bundle.read(name) for name in names for text in texts)
        assert all(pd.read_parquet(bundle.open(name)).empty for name in names if name.endswith(".parquet"))
