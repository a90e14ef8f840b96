"""spectrum.evaluate and spectrum.tune."""

from random import Random
from typing import Any

import pandas as pd
from torch import Tensor

from cutaway.engine.errors import CutawayError
from cutaway.engine.lab import Output
from cutaway.engine.methods.spectrum.episodes import Format, output_loss, training_episode
from cutaway.engine.methods.spectrum.lab.evaluation import Tables, measure, summarise
from cutaway.engine.methods.spectrum.lab.settings import SUITE, URNS, EvaluateSettings, TuneSettings
from cutaway.engine.methods.spectrum.reading import read_tasks, split, typed_task
from cutaway.engine.methods.spectrum.stand_ins import stand_ins
from cutaway.engine.methods.spectrum.suite import suite
from cutaway.engine.methods.spectrum.tasks import Source
from cutaway.engine.methods.spectrum.urns import urns
from cutaway.engine.models.language_model import LanguageModel
from cutaway.engine.models.loading import load_language_model
from cutaway.engine.progress import Progress
from cutaway.engine.training import tuning
from cutaway.engine.training.tunable import make_tunable

_TINY = {"data": URNS, "steps": 600, "batch": 32, "learning_rate": 5e-3, "tasks": 100}
_PRETRAINED = {"data": SUITE, "steps": 80, "batch": 6, "learning_rate": 1e-3, "tasks": 27}
_WHOLE_MODEL_RATE = 2e-5


def evaluate(settings: EvaluateSettings, progress: Progress) -> Output:
    if settings.description or settings.outputs:
        source = split([typed_task(settings.description, settings.outputs)], 1, 1, settings.seed, [])
    else:
        source = _source(settings)
    model = load_language_model(settings.model, settings.device, settings.dtype, progress)
    measured, names = {"chosen": measure("chosen", model, source, settings, progress)}, {"chosen": model.name}
    _add_instruct(measured, names, source, settings, progress)
    output = summarise(measured, "chosen", source, settings)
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
        tunable, base, warnings = stand_ins(source, plan.steps, plan.max_tokens, plan.seed, plan.device, progress)
        if not measured:
            measured["instruct"] = measure("instruct", tunable.model, source, plan, progress)
            names["instruct"] = "tiny model, taught to give the likeliest output"
    else:
        options = {"device": plan.device, "dtype": plan.dtype, "seed": plan.seed, "progress": progress}
        tunable = make_tunable(plan.model, lora_rank=plan.lora_rank, **options)
        base, warnings = tunable.start, []
    measured = {"base": measure("base", base, source, plan, progress), **measured}
    training, notes = _train(tunable.model, source, plan, progress)
    measured["tuned"] = measure("tuned", tunable.model, source, plan, progress)

    output = summarise(measured, "tuned", source, plan)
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
        measured["instruct"], names["instruct"] = measure("instruct", model, source, plan, progress), model.name


def _train(model: LanguageModel, source: Source, plan: Any, progress: Progress) -> tuple[pd.DataFrame, list[str]]:
    form, state = Format(model), {"outputs": 0}
    most_tokens = min(plan.max_tokens, model.context or plan.max_tokens)

    def loss(step: int) -> Tensor:
        random = Random(f"{plan.seed} {step}")
        tasks = [source.draw(random) for _ in range(plan.batch)]
        episodes = [training_episode(form, task, random, most_tokens, plan.drop_description) for task in tasks]
        state["outputs"] += sum(max(episode.owners) for episode in episodes)
        return output_loss(model, episodes)

    options = {"steps": plan.steps, "learning_rate": plan.learning_rate, "seed": plan.seed, "progress": progress}
    done = tuning.tune(model.network, loss, stage="Spectrum Tuning", state=state, **options)
    warnings = list(done.warnings)
    if 0 < source.observed < state["outputs"]:
        warnings.append(
            f"Tuning read each of your {source.observed:,} outputs {state['outputs'] / source.observed:.1f} times. "
            "Past once, a model memorises them and loses calibration: lower steps, or add rows."
        )
    return pd.DataFrame({"step": range(1, len(done.losses) + 1), "loss": done.losses}), warnings
