"""The paper's three measures for several models on the same tasks, as tables and metrics."""

from collections.abc import Iterator, Mapping
from random import Random
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from cutaway.engine.lab import Output
from cutaway.engine.methods.spectrum.episodes import Format
from cutaway.engine.methods.spectrum.measures import expected_yield, js_divergence
from cutaway.engine.methods.spectrum.scoring import option_log_probs, output_scores, sample_outputs
from cutaway.engine.methods.spectrum.tasks import Ideal, Pair, Source, Task
from cutaway.engine.models.language_model import LanguageModel
from cutaway.engine.models.sampling import Prefix, prefill
from cutaway.engine.progress import Progress
from cutaway.engine.stats import mean_interval

TEMPERATURES = (0.5, 0.7, 1.0, 1.4, 2.0, 3.0, 5.0)
SHOTS = (0, 1, 2, 4, 8)
_OUTPUTS = 9  # in an episode that measures steerability
_BATCH_TOKENS = 1024
Tables = dict[str, pd.DataFrame]


def measure(role: str, model: LanguageModel, source: Source, plan: Any, progress: Progress) -> Tables:
    """Held-out tasks are numbered first. The first `plan.shown` also get samples, and histograms after examples."""
    form, tasks = Format(model), source.held_out + source.seen
    scores, histograms, samples = [], [], []
    for number, task in enumerate(tasks):
        progress.stage(f"Measuring the {role} model", number, len(tasks))
        item, shares = task.items[0], np.array(task.items[0].shares)
        prefixes = [prefill(model, form.opening(description, item.input)) for description in task.descriptions]
        log_probs = np.stack([option_log_probs(form, prefix, item.options, TEMPERATURES) for prefix in prefixes])
        guess, chances = softmax(log_probs, 2).mean(0), np.exp(log_probs).mean(0)[:, shares > 0]
        row = {"js": js_divergence(shares, guess), "valid_mass": chances.sum(1)}
        row["expected_yield"] = expected_yield(chances, plan.samples)
        scores.append(pd.DataFrame({"task": number, "temperature": TEMPERATURES, **row}))
        if number < len(source.held_out):
            histograms.append(_bars(number, task, True, 0, guess[TEMPERATURES.index(1)]))
        if number < min(plan.shown, len(source.held_out)):
            histograms += _after_examples(form, number, task, plan.seed, progress)
            drawn = sample_outputs(form, prefixes[0], item, plan.samples, plan.seed + number, progress)
            samples.append(drawn.assign(task=number))
    parts = {"scores": scores, "histograms": histograms, "samples": samples}
    parts["steering"] = list(_steering(form, source.held_out, plan.seed, progress))
    return {name: pd.concat(part, ignore_index=True).assign(model=role) for name, part in parts.items()}


def summarise(measured: Mapping[str, Tables], main: str, source: Source, plan: Any) -> Output:
    """The main model's metrics have plain names, and the others' open with their role."""
    tables = {name: pd.concat([each[name] for each in measured.values()], ignore_index=True) for name in measured[main]}
    tasks = _task_table(source, plan)
    scores = tables["scores"].merge(tasks[["task", "family", "held_out"]])
    # Tasks of one family are alike, so the family is the unit of means and intervals.
    unit = "family" if tasks["family"][tasks["held_out"]].nunique() > 1 else "task"
    columns = ["js", "valid_mass", "expected_yield"]
    units = scores.groupby(["model", "held_out", "temperature", unit])[columns].mean()
    metrics = {"uniform_js": tasks[tasks["held_out"]].groupby(unit)["uniform_js"].mean().mean()}
    for role, own in measured.items():
        found = units.loc[role, True, 1.0].mean().to_dict() | _coverage(own["samples"])
        if source.seen:
            seen = units.loc[role, False]["js"].groupby("temperature").mean()
            found |= {"seen_js": seen[1.0], "fitted_temperature": seen.idxmin()}
            found["tempered_js"] = units.loc[role, True, seen.idxmin()]["js"].mean()
        for described, part in own["steering"].query("earlier > 0").groupby("described"):
            suffix = "" if described else "_from_examples"
            found |= {f"{name}{suffix}": part[name].mean() for name in ("loss", "accuracy")}
        metrics |= {name if role == main else f"{role}_{name}": value for name, value in found.items()}
        change = units.loc[main, True, 1.0]["js"] - units.loc[role, True, 1.0]["js"]
        if role != main and len(change) > 1:
            metrics |= mean_interval(change).as_metrics(f"js_minus_{role}")
    steering = tables["steering"]
    if source.ideal:
        losses, bars = _ideal(source, source.ideal, plan)
        metrics["ideal_loss_from_examples"] = losses["loss"].mean()
        steering = pd.concat([steering, losses])
        tables["histograms"] = pd.concat([tables["histograms"], bars], ignore_index=True)
    tables["steering"] = steering.groupby(["model", "described", "earlier"], as_index=False)[
        ["loss", "accuracy"]
    ].mean()
    tables["temperatures"] = units.xs(True, level="held_out").groupby(["model", "temperature"]).mean().reset_index()
    at_one = scores[scores["temperature"] == 1].reset_index(drop=True)
    tables["scores"] = at_one[["task", "family", "held_out", "model", *columns]]
    return Output(
        {name: float(value) for name, value in metrics.items()},
        {"scores": tables.pop("scores"), "tasks": tasks, **tables},
        details={"roles": list(measured), "main": main, "held_out_means": source.held_out_means},
        warnings=list(source.notes),
    )


def _task_table(source: Source, plan: Any) -> pd.DataFrame:
    rows = []
    for number, task in enumerate(source.held_out + source.seen):
        item, is_held_out = task.items[0], number < len(source.held_out)
        examples = _examples(task, number, plan.seed) if is_held_out and number < plan.shown else []
        rows.append(
            {
                "task": number,
                "family": task.family,
                "held_out": is_held_out,
                "description": task.descriptions[0],
                "input": item.input,
                "valid_outputs": np.count_nonzero(item.shares),
                "uniform_js": float(js_divergence(item.shares, np.full(len(item.shares), 1 / len(item.shares)))),
                "examples": "\n".join(f"{given} → {output}" if given else output for given, output in examples),
            }
        )
    return pd.DataFrame(rows)


def _pairs(task: Task, number: int, seed: int) -> list[Pair]:
    return task.draw(Random(f"examples {seed} {number}"), _OUTPUTS)


def _examples(task: Task, number: int, seed: int) -> list[Pair]:
    """An observed answer to the very input that is asked would give the target away."""
    asked = task.items[0].input
    return [pair for pair in _pairs(task, number, seed) if not (task.samples and asked and pair[0] == asked)]


def _bars(number: int, task: Task, described: bool, shots: int, guess: Any) -> pd.DataFrame:
    item, where = task.items[0], {"task": number, "described": described, "examples": shots}
    return pd.DataFrame({**where, "option": item.options, "target": item.shares, "share": guess})


def _after_examples(form: Format, number: int, task: Task, seed: int, progress: Progress) -> Iterator[pd.DataFrame]:
    item, examples = task.items[0], _examples(task, number, seed)
    for described in (True, False):
        prefix: Prefix | None = None
        for shots in (each for each in SHOTS[1:] if each <= len(examples)):
            progress.check()
            ids = form.context(task.descriptions[0] * described, examples[:shots], item.input)
            if len(ids) + max(len(form.output(option)) for option in item.options) > (form.model.context or np.inf):
                break
            if prefix and tuple(ids[: len(prefix.ids)]) == prefix.ids:
                prefix = prefix.extend(ids[len(prefix.ids) :])
            else:
                prefix = prefill(form.model, ids)
            yield _bars(number, task, described, shots, softmax(option_log_probs(form, prefix, item.options)[0]))


def _steering(form: Format, tasks: list[Task], seed: int, progress: Progress) -> Iterator[pd.DataFrame]:
    for described in (True, False):
        episodes = [
            form.episode(task.descriptions[0] * described, _pairs(task, number, seed), form.model.context)
            for number, task in enumerate(tasks)
        ]
        episodes = sorted((each for each in episodes if any(each.owners)), key=lambda each: len(each.ids))
        size = max(1, _BATCH_TOKENS // len(episodes[-1].ids)) if episodes else 1
        for start in range(0, len(episodes), size):
            progress.check()
            yield output_scores(form.model, episodes[start : start + size]).assign(described=described)


def _coverage(samples: pd.DataFrame) -> dict[str, float]:
    by_task = samples.groupby("task")
    return {
        "valid_share": (samples["kind"] != "invalid").mean(),
        "distinct_share": (by_task["output"].nunique() / by_task.size()).mean(),
        "yield": (samples["kind"] == "new").sum() / by_task.ngroups,
    }


def _ideal(source: Source, ideal: Ideal, plan: Any) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The Bayesian prediction from the same examples, with no description."""
    losses, bars = [], []
    for number, task in enumerate(source.held_out):
        outputs = [output for _, output in _pairs(task, number, plan.seed)]
        for earlier in range(1, len(outputs)):
            guess, place = np.array(ideal(outputs[:earlier])), task.items[0].options.index(outputs[earlier])
            losses.append((earlier, -np.log(guess[place]), float(guess.argmax() == place)))
            if number < plan.shown and earlier in SHOTS:
                bars.append(_bars(number, task, False, earlier, guess))
    table = pd.DataFrame(losses, columns=["earlier", "loss", "accuracy"])
    return table.assign(model="ideal", described=False), pd.concat(bars).assign(model="ideal")
