"""mlc.train: teach a rule in English, with and without the consistency loss, and test it in every language."""

import math
from dataclasses import replace
from typing import Any

import pandas as pd
from torch import nn

from cutaway.engine.errors import CutawayError, suggest
from cutaway.engine.lab import Output
from cutaway.engine.methods.mlc import evaluation
from cutaway.engine.methods.mlc.corpus import Corpus, read_corpus
from cutaway.engine.methods.mlc.evaluation import BASELINE
from cutaway.engine.methods.mlc.lab.losses import ConsistencyLoss
from cutaway.engine.methods.mlc.lab.objective import Objective
from cutaway.engine.methods.mlc.lab.settings import FORMS, GENERATED, SMALL_MODEL, TrainSettings
from cutaway.engine.methods.mlc.lab.watching import Frame, Watch
from cutaway.engine.methods.mlc.languages import generated, pretrained
from cutaway.engine.methods.mlc.lesson import Lesson, make_lesson, prompt_states, with_template
from cutaway.engine.progress import Progress
from cutaway.engine.training.loop import seeded
from cutaway.engine.training.tunable import Tunable, make_tunable
from cutaway.engine.training.tuning import tune

_TINY = {"steps": 300, "batch": 16, "learning_rate": 2e-3, "max_tokens": 5}
_PRETRAINED = {"steps": 100, "batch": 8, "learning_rate": 1e-3, "max_tokens": 16}
_WHOLE_MODEL_RATE = 2e-5
_WEIGHTS = {"published": 0.8, "direct": 20.0, "anchored": 1.0}
_FRAMES = 10
_LEARNT = 0.8  # net declines in English, below which there is little to carry over


def train(given: TrainSettings, progress: Progress) -> Output:
    corpus, reading = _corpus(given)
    topic, covered = corpus.covered_by(given.topic or ("cooking" if reading else None))
    trained = _trained(corpus, given.left_out)
    tunable, usual, warnings = _start(given, reading, progress)
    plan: Any = given.model_copy(update={name: value for name, value in usual.items() if getattr(given, name) is None})
    if abs(plan.layer) > (layers := tunable.model.config.num_hidden_layers) or not plan.layer:
        raise CutawayError(
            f"{tunable.model.name} has {layers} layers. Set layer from 1 to {layers}, or -1 for the last."
        )
    lesson = make_lesson(tunable.start, corpus, covered, trained, plan, progress)
    model = tunable.model = with_template(tunable.model)
    untuned, watch = tunable.snapshot(), Watch.of(lesson, corpus.topics, plan.layer)

    frames = {"untuned": [watch.frame(model, 0)]}
    parts = [evaluation.examine(model, "untuned", lesson, progress)]
    rivals = [form for form in FORMS if plan.all_forms and form != plan.form]
    for method in (BASELINE, *rivals, plan.form):  # the last is the one that is saved
        tunable.rewind(untuned)
        frames[method], notes = _teach(method, tunable, lesson, watch, frames["untuned"][0], plan, progress)
        parts.append(evaluation.examine(model, method, lesson, progress))
        warnings += notes

    answers = pd.concat(parts, ignore_index=True)
    rates = evaluation.rates(answers, lesson)
    if (learnt := rates.query("method == @plan.form and role == 'taught'")["net"].item()) < _LEARNT:
        warnings.append(f"Even in English, right minus wrong declines is only {learnt:.0%}. Raise steps, or add rows.")
    if not lesson.right:
        warnings.append("No right answers are known in the other languages, so read the replies to judge them.")
    prompts = corpus.prompts.iloc[lesson.test].set_axis(lesson.test).stack().rename_axis(["row", "language"])
    prompts = prompts.reset_index(name="prompt")
    prompts.insert(1, "topic", corpus.topics.to_numpy()[prompts["row"]])
    return Output(
        evaluation.metrics(answers, rates, plan.form),
        {"rates": rates, "answers": answers, "prompts": prompts, **watch.tables(frames)},
        files={"model": tunable.save},
        artifact="model",
        details={name: getattr(plan, name) for name in usual} | {"topic": topic, "right_means": lesson.right_means},
        warnings=corpus.notes + lesson.notes + warnings,
        provenance=model.provenance,
    )


def _corpus(given: TrainSettings) -> tuple[Corpus, Corpus | None]:
    wanted = (*given.languages, *given.left_out) if given.languages else ()
    if given.data not in (GENERATED, None):
        return read_corpus(given.data, wanted, given.seed), None
    corpus, reading = generated(given.seed)
    if wanted:
        names = corpus.prompts.columns[list(dict.fromkeys([0, *(_place(corpus, name) for name in wanted)]))]
        corpus = replace(corpus, prompts=corpus.prompts[names], answers=corpus.answers[names])
    return corpus, reading


def _place(corpus: Corpus, language: str) -> int:
    names = [name.strip().casefold() for name in corpus.prompts.columns]
    if language.strip().casefold() not in names:
        raise CutawayError(f"{corpus.name} has no language {language!r}. {suggest(language, corpus.prompts.columns)}")
    return names.index(language.strip().casefold())


def _trained(corpus: Corpus, left_out: tuple[str, ...]) -> list[int]:
    places = {_place(corpus, name) for name in left_out}
    trained = [place for place in range(1, corpus.prompts.shape[1]) if place not in places]
    if 0 in places or not trained:
        raise CutawayError("Training needs English and at least one other language. Take one out of left_out.")
    return trained


def _start(given: TrainSettings, reading: Corpus | None, progress: Progress) -> tuple[Tunable, dict, list[str]]:
    """The model to tune, the settings that suit it, and any warnings."""
    if given.model is None and reading:
        model, warnings = pretrained(reading, given.decline, given.pretraining, given.seed, given.device, progress)
        return make_tunable(model, lora_rank=0), _TINY | {"keep_weight": 1.0, "centre": False}, warnings
    options: dict[str, Any] = {"device": given.device, "dtype": given.dtype, "seed": given.seed, "progress": progress}
    tunable = make_tunable(SMALL_MODEL if given.model is None else given.model, lora_rank=given.lora_rank, **options)
    # A base model's own replies are no answers, and not worth keeping.
    usual = _PRETRAINED | {"keep_weight": float(bool(tunable.start.tokenizer.chat_template)), "centre": True}
    return tunable, usual | ({} if given.lora_rank else {"learning_rate": _WHOLE_MODEL_RATE}), []


def _teach(
    method: str, tunable: Tunable, lesson: Lesson, watch: Watch, first: Frame, plan: Any, progress: Progress
) -> tuple[list[Frame], list[str]]:
    model, consistency, weight = tunable.model, None, 0.0
    if method != BASELINE:
        weight = plan.weight if method == plan.form and plan.weight is not None else _WEIGHTS[method]
        with seeded(plan.seed), model.in_use():
            width = prompt_states(model, lesson.prompts[0][:1], plan.layer)[0].shape[1]
            consistency = ConsistencyLoss(method, width, temperature=plan.temperature, centre=plan.centre)
        consistency.to(model.device)
    state = {"frames": [first]}
    # Most of the movement comes early, so the frames do too.
    watched = {math.ceil(plan.steps * (number / _FRAMES) ** 2) for number in range(1, _FRAMES + 1)}

    def after_step(step: int) -> None:
        if step + 1 in watched:
            state["frames"].append(watch.frame(model, step + 1, state["frames"][-1]))

    name = "English only" if method == BASELINE else f"MLC, {method}"
    tuning = tune(
        nn.ModuleList(filter(None, [model.network, consistency])),
        Objective(model, tunable.start, lesson, plan, consistency, weight),
        stage=f"Training: {name}",
        curve=f"loss, {name}",
        state=state,
        steps=plan.steps,
        learning_rate=plan.learning_rate,
        after_step=after_step,
        seed=plan.seed,
        progress=progress,
    )
    frames = state["frames"]
    if tuning.diverged:
        kept = [frame for frame in frames if frame["step"] < len(tuning.losses)]
        frames = [*kept, watch.frame(model, len(tuning.losses), kept[-1])]
    return frames, tuning.warnings
