"""`spectrum.evaluate` and `spectrum.tune`: several models measured on the same tasks, as tables and metrics."""

from collections.abc import Mapping
from dataclasses import replace
from random import Random
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from cutaway.engine.errors import CutawayError
from cutaway.engine.lab import Output
from cutaway.engine.methods.spectrum import Item, Measures, SpectrumLoss, Task, js_divergence
from cutaway.engine.methods.spectrum.lab.data import Ideal, Source, read_tasks, split, suite, typed_task, urns
from cutaway.engine.methods.spectrum.lab.settings import SUITE, URNS, EvaluateSettings, TuneSettings
from cutaway.engine.models.language_model import LanguageModel
from cutaway.engine.models.loading import load_language_model
from cutaway.engine.progress import Progress
from cutaway.engine.stats import mean_interval
from cutaway.engine.training import tuning
from cutaway.engine.training.tiny_models import new_language_model, train_tokenizer
from cutaway.engine.training.tunable import Tunable, make_tunable

_TINY = {"data": URNS, "steps": 600, "batch": 32, "learning_rate": 5e-3, "tasks": 100}
_PRETRAINED = {"data": SUITE, "steps": 80, "batch": 6, "learning_rate": 1e-3, "tasks": 27}
_WHOLE_MODEL_RATE = 2e-5
_BATCH = 16
TEMPERATURES = (0.5, 0.7, 1.0, 1.4, 2.0, 3.0, 5.0)
SHOTS = (0, 1, 2, 4, 8)
_OUTPUTS = 9  # in an episode that measures steerability
Tables = dict[str, pd.DataFrame]


def evaluate(settings: EvaluateSettings, progress: Progress) -> Output:
    if settings.description or settings.outputs:
        source = split([typed_task(settings.description, settings.outputs)], 1, 1, settings.seed, [])
    else:
        source = _source(settings)
    model = load_language_model(settings.model, settings.device, settings.dtype, progress)
    measured, names = {"chosen": _measure("chosen", model, source, settings, progress)}, {"chosen": model.name}
    _add_instruct(measured, names, source, settings, progress)
    output = _summarise(measured, "chosen", source, settings)
    output.details["names"], output.provenance = names, model.provenance
    return output


def tune(given: TuneSettings, progress: Progress) -> Output:
    usual: dict[str, Any] = _TINY if given.model is None else _PRETRAINED
    if given.model is not None and not given.lora_rank:
        usual = usual | {"learning_rate": _WHOLE_MODEL_RATE}
    plan: Any = given.model_copy(update={name: value for name, value in usual.items() if getattr(given, name) is None})
    source = _source(plan)
    if not source.seen:
        raise CutawayError("These rows hold one task, and tuning needs two: one is held out to measure. Add a task.")
    measured: dict[str, Tables] = {}
    names: dict[str, str] = {}
    _add_instruct(measured, names, source, plan, progress)
    if plan.model is None:
        tunable, base, warnings = _tiny_models(source, plan.steps, plan.max_tokens, plan.seed, plan.device, progress)
        if not measured:
            measured["instruct"] = _measure("instruct", tunable.model, source, plan, progress)
            names["instruct"] = "tiny model, taught to give the likeliest output"
    else:
        options = {"device": plan.device, "dtype": plan.dtype, "seed": plan.seed, "progress": progress}
        tunable = make_tunable(plan.model, lora_rank=plan.lora_rank, **options)
        base, warnings = tunable.start, []
    measured = {"base": _measure("base", base, source, plan, progress), **measured}
    training, notes = _train(tunable.model, source, plan, progress)
    measured["tuned"] = _measure("tuned", tunable.model, source, plan, progress)

    output = _summarise(measured, "tuned", source, plan)
    output.tables["training"] = training
    output.files["model"], output.artifact = tunable.save, "model"
    output.details |= {name: getattr(plan, name) for name in usual if name != "data"}
    output.details["names"] = names | {"base": base.name, "tuned": f"{base.name}, tuned"}
    output.warnings += warnings + notes
    output.provenance = tunable.model.provenance
    return output


def _source(plan: Any) -> Source:
    if plan.data in (SUITE, URNS, None):
        return (urns if plan.data == URNS else suite)(plan.tasks, plan.seed)
    tasks, notes = read_tasks(plan.data)
    return split(tasks, plan.held_out, plan.tasks, plan.seed, notes)


def _add_instruct(
    measured: dict[str, Tables], names: dict[str, str], source: Source, plan: Any, progress: Progress
) -> None:
    if plan.instruct is not None:
        model = load_language_model(plan.instruct, plan.device, plan.dtype, progress)
        measured["instruct"], names["instruct"] = _measure("instruct", model, source, plan, progress), model.name


def _train(model: LanguageModel, source: Source, plan: Any, progress: Progress) -> tuple[pd.DataFrame, list[str]]:
    spectrum_loss = SpectrumLoss(model, max_tokens=plan.max_tokens, drop_description=plan.drop_description)
    state = {"outputs": 0}

    def loss(step: int) -> Tensor:
        random = Random(f"{plan.seed} {step}")
        tasks = [source.draw(random) for _ in range(plan.batch)]
        episodes = spectrum_loss.episodes(tasks, random)
        state["outputs"] += sum(max(episode.owners) for episode in episodes)
        return spectrum_loss.on_episodes(episodes)

    options = {"steps": plan.steps, "learning_rate": plan.learning_rate, "seed": plan.seed, "progress": progress}
    done = tuning.tune(model.network, loss, stage="Spectrum Tuning", state=state, **options)
    warnings = list(done.warnings)
    if 0 < source.observed < state["outputs"]:
        warnings.append(
            f"Tuning read each of your {source.observed:,} outputs {state['outputs'] / source.observed:.1f} times. "
            "Past once, a model memorises them and loses calibration: lower steps, or add rows."
        )
    return pd.DataFrame({"step": range(1, len(done.losses) + 1), "loss": done.losses}), warnings


def _tiny_models(
    source: Source, steps: int, most_tokens: int, seed: int, device: str, progress: Progress
) -> tuple[Tunable, LanguageModel, list[str]]:
    """A model that always gives the likeliest output, and its earlier self, which knew only the format.

    They show the mechanism, and say nothing about real instruct and base models.
    """
    random = Random(f"words {seed}")
    tasks = [source.draw(random) for _ in range(300)]
    texts = [f"Description: {t.descriptions[0]}\nInput: Output: {' '.join(t.items[0].options)}\nOutput:" for t in tasks]
    model = new_language_model(train_tokenizer(texts, 1000), 48, context=2048, seed=seed, device=device)
    tunable = make_tunable(model, lora_rank=0)
    spectrum_loss = SpectrumLoss(tunable.model, max_tokens=most_tokens)

    def train(role: str, count: int) -> list[str]:
        def loss(step: int) -> Tensor:
            draw = Random(f"{seed} {role} {step}")
            tasks = [_distorted(source.draw(draw), role) for _ in range(_BATCH)]
            return spectrum_loss(tasks, draw)

        options: dict[str, Any] = {"stage": f"Making the {role} stand-in", "curve": None, "progress": progress}
        return tuning.tune(tunable.model.network, loss, steps=count, learning_rate=5e-3, seed=seed, **options).warnings

    warnings = train("base", max(1, steps // 10))
    base = tunable.snapshot()
    warnings += train("instruct", max(1, steps // 4))
    return tunable, base, warnings


def _distorted(task: Task, role: str) -> Task:
    """Every option equally often for the base model, and the likeliest alone for the instruct model."""

    def distort(item: Item) -> Item:
        top = item.options[item.shares.index(max(item.shares))]
        return Item.weighted({option: role == "base" or option == top for option in item.options}, item.input)

    return replace(task, items=tuple(map(distort, task.items)), samples=())


def _measure(role: str, model: LanguageModel, source: Source, plan: Any, progress: Progress) -> Tables:
    """Held-out tasks are numbered first. The first `plan.shown` also get samples, and histograms after examples."""
    measures, tasks = Measures(model), source.held_out + source.seen
    examples = [_pairs(task, number, plan.seed) for number, task in enumerate(source.held_out)]
    scores, histograms, samples = [], [], []
    for number, task in enumerate(tasks):
        progress.stage(f"Measuring the {role} model", number, len(tasks))
        aligned = measures.alignment(task, temperatures=TEMPERATURES, draws=plan.samples)
        scores.append(aligned.drop(columns="shares").assign(task=number))
        if number < len(source.held_out):
            histograms.append(_bars(number, task, True, 0, aligned["shares"][TEMPERATURES.index(1)]))
        if number < min(plan.shown, len(source.held_out)):
            shown = _examples(task, number, plan.seed)
            for described in (True, False):
                after = measures.shares_after(task, shown, SHOTS[1:], described=described, progress=progress)
                histograms += [_bars(number, task, described, shots, shares) for shots, shares in after.items()]
            drawn = measures.coverage(task, samples=plan.samples, seed=plan.seed + number, progress=progress)
            samples.append(drawn.assign(task=number))
    steering = [
        measures.steerability(source.held_out, examples, described=described, progress=progress).assign(
            described=described
        )
        for described in (True, False)
    ]
    parts = {
        "scores": scores,
        "histograms": histograms,
        "samples": samples,
        "steering": [s for s in steering if len(s)],
    }
    return {name: pd.concat(part, ignore_index=True).assign(model=role) for name, part in parts.items()}


def _summarise(measured: Mapping[str, Tables], main: str, source: Source, plan: Any) -> Output:
    """The main model's metrics have plain names, and the others' open with their role."""
    tables = {name: pd.concat([each[name] for each in measured.values()], ignore_index=True) for name in measured[main]}
    tasks = _task_table(source, plan)
    scores = tables["scores"].merge(tasks[["task", "family", "held_out"]])
    # Tasks of one family are alike, so the family is the unit of means and intervals.
    unit = "family" if tasks["family"][tasks["held_out"]].nunique() > 1 else "task"
    columns = ["js", "option_mass", "valid_mass", "expected_yield"]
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


def _pairs(task: Task, number: int, seed: int) -> list[tuple[str, str]]:
    return task.draw(Random(f"examples {seed} {number}"), _OUTPUTS)


def _examples(task: Task, number: int, seed: int) -> list[tuple[str, str]]:
    """An observed answer to the very input that is asked would give the target away."""
    asked = task.items[0].input
    return [pair for pair in _pairs(task, number, seed) if not (task.samples and asked and pair[0] == asked)]


def _bars(number: int, task: Task, described: bool, shots: int, guess: Any) -> pd.DataFrame:
    item, where = task.items[0], {"task": number, "described": described, "examples": shots}
    return pd.DataFrame({**where, "option": item.options, "target": item.shares, "share": guess})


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
