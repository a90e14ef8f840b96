"""The language, the filter and the share recovered, against counting and closed forms."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from cutaway.engine import CutawayError, run
from cutaway.engine.methods.transfer.lab import study
from cutaway.engine.methods.transfer.lab.settings import GapSettings
from cutaway.engine.methods.transfer.lab.study import Language, Trainer, look_up

LANGUAGE = Language.invent(20, 0.7, 0.4, seed=0)
QUICK = {"window": 6, "weak_steps": 2, "teacher_steps": 3, "steps": 1, "requests": 60}


def draw(topic, count, seed=0):
    return LANGUAGE.draw(topic, count, np.random.default_rng(seed))


def test_a_translation_reads_back_and_the_filters_decline_what_counting_says():
    sentences = draw(None, 50)
    assert len({*LANGUAGE.source, *LANGUAGE.target}) == 400
    assert (LANGUAGE.read([LANGUAGE.translation(each) for each in sentences]) == sentences).all()
    near = draw("near", 40_000)
    declined = [1 - LANGUAGE.passes(near, k).mean() for k in (0, 1, 4)]
    assert declined == pytest.approx([0, 1 - 0.3**4, 0.7**4], abs=0.01)
    assert LANGUAGE.passes(draw("far", 999), 1).all() and not LANGUAGE.passes(draw("withheld", 999)).any()


@pytest.mark.parametrize(("topic", "overlap", "requests"), [("near", 0.7, 10), ("middle", 0.4, 999), ("far", 0, 999)])
def test_the_ceiling_is_the_chance_that_a_word_was_seen(topic, overlap, requests):
    test, shares = draw("withheld", 300), []
    for seed in range(1, 21):
        seen = draw(topic, requests, seed)
        shares.append((look_up(test, np.full_like(test, -1), seen, seen) == test).mean())
    assert np.mean(shares) == pytest.approx(0.8 * overlap * (1 - 0.95**requests), abs=0.025)


@pytest.fixture
def few_test_sentences(monkeypatch):
    """Most of a quick study's time goes on scoring them."""
    monkeypatch.setattr(study, "_TEST_SENTENCES", 20)


def test_no_withheld_item_reaches_a_student(monkeypatch, few_test_sentences):
    """Watches what each student is really handed. The unfiltered control shows that the watch can see one."""
    handed, tune = {}, Trainer.tune_student

    def watched(trainer, label, weak, sentences, answers, replay, steps):
        language, tokenizer = trainer.language, weak.tokenizer
        withheld = {language.source[subject] for subject in range(language.subjects)}
        handed[label] = sum(bool(withheld & set(language.request(each).split())) for each in sentences)
        recalled = [[language.source.index(w) for w in tokenizer.decode(row[0]).split()[:5]] for row in replay]
        assert trainer.answer(weak, np.array(recalled)) == [row[1] for row in replay]  # its own words, no teacher's
        return tune(trainer, label, weak, sentences, answers, replay, steps)

    monkeypatch.setattr(Trainer, "tune_student", watched)
    result = run("transfer.measure", fresh=True, **QUICK)
    assert handed.pop("no filter") > 0 and len(handed) == 12 and not any(handed.values())
    assert result.metrics["withheld_items_passed"] == 0


def test_a_teacher_no_better_than_the_student_has_no_share():
    result = run("transfer.measure", learning_rate=1e-12, sweeps=False, **QUICK)
    assert "recovered_near" not in result.metrics and "undefined" in result.warnings[0] and result.figure().data


def test_no_test_sentence_is_tuned_on():
    condition = study.conditions(SimpleNamespace(requests=50, known=0.25, sweeps=False))[-1]
    asked, answered = study.draw_requests(LANGUAGE, condition, draw("withheld", 5), 0)
    assert (answered == asked).all() and (study.draw_requests(LANGUAGE, condition, asked[:7], 0)[1] == asked[7:]).all()


def test_a_pretrained_model_becomes_an_adapter(tiny_model, few_test_sentences):
    result = run("transfer.measure", model=tiny_model, **QUICK | {"requests": 5})
    assert (result.files["student"] / "adapter_config.json").is_file() and len(result.tables["students"]) == 3


def test_the_calculator(tmp_path):
    (tmp_path / "a.csv").write_text(
        "Results\nTask;Base;Fine-tuned;Teacher\na;20%;50%;80%\nb;0,1;0,0;0,5\nc;0,6;0,7;0,6"
    )
    result = run("transfer.gap", data=tmp_path / "a.csv")
    assert result.tables["tasks"]["recovered"].tolist() == pytest.approx([0.5, -0.25, np.nan], nan_ok=True)
    assert (
        result.metrics["recovered"] == pytest.approx(0.125)
        and "on c. The share recovered is undefined" in result.warnings[-1]
    )
    errors = {"weak": [9], "tuned": [6], "strong": [3]}
    assert "recovered" not in run("transfer.gap", **errors).metrics
    assert run("transfer.gap", lower_is_better=True, **errors).metrics["recovered"] == 0.5
    assert "recovered" not in run("transfer.gap", weak=[1, 5, 3], tuned=[2, 2, 2], strong=[5, 2, 4]).metrics
    with pytest.raises(CutawayError, match=r"Row 1 .* 'good' under 'weak'"):
        run("transfer.gap", data=pd.DataFrame({"weak": ["good"], "tuned": [1], "strong": [2]}))


@pytest.mark.parametrize(
    "typed", ["0,2 0,35", ["0,2,", "0,35"], "0,2;0,35", ["20%", "35", "%"], "0.2,0.35", "20%,35%", ["0.2,", 0.35]]
)
def test_scores_are_read_as_people_type_them(typed):
    assert GapSettings(weak=typed).weak == pytest.approx((0.2, 0.35))


def test_typed_scores_that_are_unclear_are_named():
    assert GapSettings(weak=["0,2"], tuned="0,1,1").model_dump(include={"weak", "tuned"}) == {
        "weak": (0.2,),
        "tuned": (0, 1, 1),
    }
    for typed, message in (("0.2 high", "'high' is not a score"), ("1,200", "1.200 or 1200")):
        with pytest.raises(CutawayError, match=message):
            GapSettings(weak=typed)


def test_two_columns_for_one_model_are_asked_about_and_the_choice_is_recorded():
    table = pd.DataFrame({"weak": [0.2, None], "student": [0.3, None], "after": [0.6, None], "strong": [1, None]})
    with pytest.raises(CutawayError, match="'student', 'after' with roles"):
        run("transfer.gap", data=table)
    result = run("transfer.gap", data=table, roles={"tuned": "after"})
    assert result.metrics["recovered"] == pytest.approx(0.5)
    assert result.describe_inputs() == [
        "table.parquet: 1 of 2 rows used; weak from weak; tuned from after; strong from strong. Not used: student."
    ]


@pytest.mark.parametrize(
    "device", [pytest.param("cpu", marks=pytest.mark.slow), pytest.param("cuda", marks=pytest.mark.gpu)]
)
def test_the_near_topic_reaches_its_ceiling_and_the_controls_stay_at_zero(device):
    metrics = run("transfer.measure", repeats=3, seed=7, sweeps=False, device=device).metrics
    assert abs(metrics["recovered_near"] - metrics["ceiling_near"]) <= 0.1
    assert max(abs(metrics["recovered_far"]), abs(metrics["recovered_own"])) <= 0.05
