"""A user's tasks and models, the targets, and the page."""

import pandas as pd
import pytest

from cutaway.engine import CutawayError, run
from cutaway.engine.context import ReadOptions, reading_with
from cutaway.engine.methods.spectrum.lab.data import read_tasks, split
from cutaway.engine.methods.spectrum.lab.settings import SIBLINGS

FEW = {"tasks": 3, "shown": 1, "samples": 4}
OBSERVED = pd.DataFrame(
    [(name, f"What {name} takes.", "tea?", answer) for name in "ABC" for answer in ("yes", "yes", "no", "yes")],
    columns=["Task", "Description", "Input", "Output"],
)


def read(tmp_path, options, distribution):
    rows = pd.DataFrame({"Question": ["Which?"], "Options": [options], "Distribution": [distribution]})
    rows.to_csv(tmp_path / "tasks.csv", index=False)
    return read_tasks(tmp_path / "tasks.csv")[0][0]


@pytest.mark.parametrize(
    ("options", "distribution"),
    [
        ('["tea, hot", "milk"]', "[0.25, 0.75]"),
        ("['tea, hot', 'milk']", "[.25 .75]"),
        ("tea, hot | milk", "25% | 75 %"),
        ("tea, hot; milk", "0,25; 0,75"),
    ],
)
def test_lists_are_read_as_people_write_them(tmp_path, options, distribution):
    task = read(tmp_path, options, distribution)
    assert (task.items[0].options, task.items[0].shares) == (("tea, hot", "milk"), (0.25, 0.75))
    assert task.descriptions == ("Which? Options: tea, hot; milk.", "Which? Options: milk; tea, hot.")


@pytest.mark.parametrize(
    ("options", "distribution", "message"),
    [
        ("a|b", "0.5|0.4", "Row 1 of tasks.csv has a distribution that sums to 0.9, not to 1"),
        ("a|b", "40|60", "sums to 100"),
        ("a|b", "1.5|-0.5", "numbers from 0 to 1"),
        ("a|b", "nan|1", "numbers from 0 to 1"),
        ("a|b|c", "0.5|0.5", "3 options and 2 shares"),
        ("a|a", "0.5|0.5", "all different"),
    ],
)
def test_a_bad_distribution_is_named(tmp_path, options, distribution, message):
    with pytest.raises(CutawayError, match=message):
        read(tmp_path, options, distribution)


def test_two_columns_for_the_output_are_asked_about(tmp_path):
    (tmp_path / "a.csv").write_text("task,answer,response\ndrink,tea,NA\ndrink,tea,milk\ndrink,,\n")
    with pytest.raises(CutawayError, match="'answer', 'response' with roles"):
        read_tasks(tmp_path / "a.csv")
    with reading_with(ReadOptions(roles={"output": "response"}, report=(reports := []).append)):
        (task,), _ = read_tasks(tmp_path / "a.csv")
    assert sorted(task.items[0].options) == ["NA", "milk"]
    assert (reports[0]()["rows_used"], reports[0]()["unused"]) == (2, ["answer"])


def test_all_groups_of_a_question_fall_on_one_side(tmp_path):
    rows = [(f"Question {n}", group, "a|b", "0.5|0.5") for n in range(8) for group in "XYZ"]
    pd.DataFrame(rows, columns=["question", "group", "options", "distribution"]).to_csv(tmp_path / "a.csv", index=False)
    source = split(read_tasks(tmp_path / "a.csv")[0], 0.25, 100, 0, [])
    assert (len(source.held_out), len(source.seen)) == (6, 18)
    assert not {task.family for task in source.held_out} & {task.family for task in source.seen}


def test_a_model_tuned_on_observed_outputs_opens_elsewhere(tiny_model):
    tuned = run("spectrum.tune", model=tiny_model, data=OBSERVED, steps=8, max_tokens=200, learning_rate=0.01, **FEW)
    assert tuned.metrics["loss"] < tuned.metrics["base_loss"] and "memorises" in tuned.warnings[-1]
    assert tuned.tables["histograms"]["target"][:2].tolist() == [0.75, 0.25]
    again = run("spectrum.evaluate", model=f"run:{tuned.id}", instruct=tiny_model, data=OBSERVED, held_out=0.25, **FEW)
    assert again.metrics["loss"] == pytest.approx(tuned.metrics["loss"], rel=1e-3)
    assert again.metrics["instruct_js"] == pytest.approx(tuned.metrics["base_js"])


def test_what_cannot_be_measured_or_tuned_is_refused(tiny_model):
    with pytest.raises(CutawayError, match="two different outputs"):
        run("spectrum.evaluate", model=tiny_model, description="A colour", outputs="red\nred")
    with pytest.raises(CutawayError, match="tuning needs two"):
        run("spectrum.tune", data=OBSERVED[:4])
    with pytest.raises(CutawayError, match="question, options and distribution"):
        run("spectrum.evaluate", model=tiny_model, data=OBSERVED[["Task", "Input"]])


def test_tasks_with_one_output_each_can_be_measured(tiny_model):
    metrics = run("spectrum.evaluate", model=tiny_model, data=OBSERVED[::4], **FEW).metrics
    assert metrics["js"] == 0 and "loss" not in metrics


@pytest.mark.gpu
def test_cuda_measures_as_the_cpu_does():
    cpu, cuda = (run("spectrum.evaluate", model="run:spectrum-urns", data="urns", device=d) for d in ("cpu", "cuda"))
    assert all(cuda.metrics[name] == pytest.approx(cpu.metrics[name], abs=1e-3) for name in ("js", "loss"))
    assert run("spectrum.tune", device="cuda").metrics["js"] < 0.02


@pytest.mark.slow
def test_the_tiny_model_nears_the_best_possible():
    metrics = run("spectrum.tune").metrics
    assert metrics["js"] <= 0.01 and metrics["valid_mass"] >= 0.98
    assert metrics["expected_yield"] > metrics["instruct_expected_yield"]
    assert metrics["loss_from_examples"] == pytest.approx(metrics["ideal_loss_from_examples"], abs=0.03)


@pytest.mark.slow
@pytest.mark.real_model
def test_tuning_beats_both_siblings_on_unseen_families():
    metrics = run("spectrum.tune", **SIBLINGS).metrics
    assert metrics["js"] <= 0.75 * metrics["instruct_js"] and metrics["js"] < metrics["base_js"]


@pytest.mark.browser
def test_examples_move_the_bars_and_the_link_keeps_them(page):
    from playwright.sync_api import expect

    page.goto("/spectrum?view=Tiny+model&tiny_examples=3")
    page.get_by_text("Examples alone", exact=True).click()
    expect(page.locator(".legendtext", has_text="Best possible")).to_have_count(2)
    assert "tiny_context=1" in page.url
