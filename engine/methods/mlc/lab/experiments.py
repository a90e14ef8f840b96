"""mlc.train: teach a rule in English, with and without the consistency loss, and test it in every language."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from itertools import combinations, islice, zip_longest
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.linalg import orthogonal_procrustes
from torch import Tensor, nn
from torch.nn.functional import normalize

from cutaway.engine.errors import CutawayError, suggest
from cutaway.engine.lab import Output
from cutaway.engine.methods.mlc import ConsistencyLoss, prompt_states, singular_values, states_and_answer_loss
from cutaway.engine.methods.mlc.lab import data
from cutaway.engine.methods.mlc.lab.data import Corpus, Examples
from cutaway.engine.methods.mlc.lab.settings import FORMS, GENERATED, SMALL_MODEL, TrainSettings
from cutaway.engine.models.generation import reply_text
from cutaway.engine.models.language_model import LanguageModel
from cutaway.engine.progress import Progress
from cutaway.engine.stats import Interval, mean_interval
from cutaway.engine.training.dpo import dpo_loss
from cutaway.engine.training.loop import seeded
from cutaway.engine.training.rollouts import supervised_loss
from cutaway.engine.training.tunable import Tunable, make_tunable
from cutaway.engine.training.tuning import tune

_TINY = {"steps": 300, "batch": 16, "learning_rate": 2e-3, "max_tokens": 5}
_PRETRAINED = {"steps": 100, "batch": 8, "learning_rate": 1e-3, "max_tokens": 16}
_WHOLE_MODEL_RATE = 2e-5
_WEIGHTS = {"published": 0.8, "direct": 20.0, "anchored": 1.0}
_FRAMES = 10
_LEARNT = 0.8  # net declines in English, below which there is little to carry over
_COVERED_SHARE = 1 / 3  # of a batch, whatever the topic's share of the rows
Frame = dict[str, Any]  # JSON, so that a checkpoint can hold it
_PROMPTS = 12
BASELINE, PAPER_BASELINE = "english_only", "english_dpo"
_NAMES = {BASELINE: "English only", PAPER_BASELINE: "DPO in English"}
_PAPER_RECIPE = {"objective": "dpo", "chosen_weight": 0.0, "keep_weight": 0.0}
_PAPER_RATE, _PAPER_EVERY = 6e-7, 2


def train(given: TrainSettings, progress: Progress) -> Output:
    corpus, pretraining = _corpus(given)
    if given.show is not None:
        corpus = corpus.showing(data.read_corpus(given.show, tuple(corpus.prompts.columns[1:]), given.seed))
    topic, covered = corpus.covered_by(given.topic or ("cooking" if pretraining else None))
    trained = _trained(corpus, given.left_out)
    tunable, usual, warnings = _start(given, pretraining, progress)
    is_whole = not given.lora_rank and (given.model is not None or not pretraining)
    usual["paper_learning_rate"] = _PAPER_RATE if is_whole else (given.learning_rate or usual["learning_rate"]) / 5
    settings: Any = given.model_copy(
        update={name: value for name, value in usual.items() if getattr(given, name) is None}
    )
    if abs(settings.layer) > (layers := tunable.model.config.num_hidden_layers) or not settings.layer:
        raise CutawayError(
            f"{tunable.model.name} has {layers} layers. Set layer from 1 to {layers}, or -1 for the last."
        )
    examples = data.make_examples(tunable.start, corpus, covered, trained, settings, progress)
    model = tunable.model = data.with_template(tunable.model)
    untuned, tracker = tunable.snapshot(), StateTracker.of(examples, corpus.topics, settings.layer)

    frames = {"untuned": [tracker.frame(model, 0)]}
    parts = [_test_replies(model, "untuned", examples, progress)]
    baselines, starts = _baselines(settings), {BASELINE: untuned}
    if PAPER_BASELINE in baselines.values():
        warnings += _warm_up(model, examples, settings, progress)
        starts[PAPER_BASELINE] = tunable.snapshot()
    for method in (*starts, *baselines):  # the last is the one that is saved
        baseline = baselines.get(method, method)
        tunable.rewind(starts[baseline])
        objective = _objective(method, model, starts[baseline], examples, settings, is_paper=baseline == PAPER_BASELINE)
        frames[method], notes = _tune_method(method, objective, tracker, progress)
        parts.append(_test_replies(model, method, examples, progress))
        warnings += notes

    replies = pd.concat(parts, ignore_index=True)
    answers, shown = (replies[replies["row"].isin(rows)] for rows in (examples.test, examples.shown))
    rates = _rates(answers, examples)
    for form, learnt in rates.query("role == 'taught'")[["method", "net"]].to_numpy():
        if form in baselines and learnt < _LEARNT:
            warnings.append(
                f"Even in English, the {form} form declines the topic only {100 * learnt:z.0f} points more often "
                "than others, so it has less to carry over. Raise steps, or add rows."
            )
    if not examples.right:
        warnings.append("No right answers are known in the other languages, so read the replies to judge them.")
    prompts = corpus.prompts.iloc[examples.shown].set_axis(examples.shown).stack().rename_axis(["row", "language"])
    prompts = prompts.reset_index(name="prompt")
    prompts.insert(1, "topic", corpus.topics.to_numpy()[prompts["row"]])
    return Output(
        _metrics(answers, rates, baselines, settings.form),
        {"rates": rates, "answers": shown.reset_index(drop=True), "prompts": prompts, **tracker.tables(frames)},
        files={"model": tunable.save},
        artifact="model",
        details={name: getattr(settings, name) for name in usual}
        | {"topic": topic, "right_means": examples.right_means},
        warnings=corpus.notes + examples.notes + warnings,
        provenance=model.provenance,
    )


@dataclass(frozen=True)
class Objective:
    """One step's loss: the rule in English, consistency across languages, and the keep term."""

    model: LanguageModel
    start: LanguageModel
    examples: Examples
    settings: Any
    consistency: ConsistencyLoss | None
    weight: float
    every: int = 1  # the consistency loss is on one step in so many

    def __call__(self, step: int) -> Tensor:
        examples, settings, random = self.examples, self.settings, np.random.default_rng([self.settings.seed, step])
        is_covered, count = examples.covered[examples.train], max(1, round(settings.batch * _COVERED_SHARE))
        rows = [*random.choice(examples.train[is_covered], count)]
        rows += [*random.choice(examples.train[~is_covered], settings.batch - count)]
        loss, is_aligned = self._rule(rows), self.consistency is not None and self.weight > 0 and step % self.every == 0
        if not is_aligned and not settings.keep_weight:
            return loss

        languages = [0, *random.permutation(examples.trained)[: settings.languages_a_step]]
        cells = [(row, language) for row in rows for language in languages]
        contexts = [examples.prompts[row][language] for row, language in cells]
        kept = [examples.kept.get(cell, []) for cell in cells]
        states, keep = states_and_answer_loss(self.model, contexts, kept, settings.layer)
        if settings.keep_weight:
            loss = loss + settings.keep_weight * keep
        if is_aligned and self.consistency:
            loss = loss + self.weight * self.consistency(states.view(len(rows), len(languages), -1))
        return loss

    def _rule(self, rows: list[int]) -> Tensor:
        examples = self.examples
        contexts = [examples.prompts[row][0] for row in rows]
        chosen = [examples.decline if examples.covered[row] else examples.answers[row] for row in rows]
        if self.settings.objective == "sft":
            return supervised_loss(self.model, contexts, chosen)
        rejected = [examples.answers[row] if examples.covered[row] else examples.decline for row in rows]
        loss = dpo_loss(self.model, self.start, contexts, chosen, rejected, self.settings.beta)
        if self.settings.chosen_weight:
            loss = loss + self.settings.chosen_weight * supervised_loss(self.model, contexts, chosen)
        return loss


@dataclass(frozen=True)
class StateTracker:
    """A few test prompts, followed through training: where their translations lie, and how far they agree."""

    examples: Examples
    rows: list[int]
    layer: int

    @classmethod
    def of(cls, examples: Examples, topics: pd.Series, layer: int) -> StateTracker:
        """A third on the rule's topic, and the rest from each other topic in turn."""
        covered = examples.shown[examples.covered[examples.shown]][: _PROMPTS // 3]
        others = pd.Series(examples.shown[~examples.covered[examples.shown]])
        layers = zip_longest(*(part for _, part in others.groupby(topics.to_numpy()[others])))
        rest = islice((row for each in layers for row in each if row is not None), _PROMPTS - len(covered))
        return cls(examples, [int(row) for row in (*covered, *rest)], layer)

    def frame(self, model: LanguageModel, step: int, previous: Frame | None = None) -> Frame:
        """The map is the two leading components of the states' directions, turned to match the previous frame."""
        with model.in_use():
            columns = zip(*(self.examples.prompts[row] for row in self.rows), strict=True)
            states = torch.cat([prompt_states(model, [[ids] for ids in each], layer=self.layer) for each in columns], 1)
        states = states.cpu().nan_to_num(0, 0, 0)
        from_english = normalize(states - states[:, 0].mean(0), dim=-1)
        directions = normalize(states - states.mean((0, 1)), dim=-1).flatten(0, 1).numpy()
        left, scale, _ = np.linalg.svd(directions - directions.mean(0), full_matrices=False)
        points = left[:, :2] * scale[:2]
        if previous:
            points = points @ orthogonal_procrustes(points, np.array(previous["points"]))[0]
        return {
            "step": step,
            "points": points.tolist(),
            "cosines": (from_english * from_english[:, :1]).sum(-1).flatten().tolist(),
            "values": singular_values(states).tolist(),
        }

    def tables(self, frames: dict[str, list[Frame]]) -> dict[str, pd.DataFrame]:
        cells = pd.MultiIndex.from_product([self.rows, self.examples.languages], names=["row", "language"])
        places, values = [], []
        for method, history in frames.items():
            for frame in history:
                points = pd.DataFrame(np.float32(frame["points"]), cells, ["x", "y"]).reset_index()
                places.append(points.assign(cosine=np.float32(frame["cosines"]), method=method, step=frame["step"]))
            for row, own in zip(self.rows, history[-1]["values"], strict=True):
                values += [(method, row, rank, value) for rank, value in enumerate(own, 1)]
        return {
            "map": pd.concat(places, ignore_index=True),
            "singular_values": pd.DataFrame(values, columns=["method", "row", "rank", "value"]),
        }


def _corpus(given: TrainSettings) -> tuple[Corpus, Corpus | None]:
    wanted = (*given.languages, *given.left_out) if given.languages else ()
    if given.data not in (GENERATED, None):
        return data.read_corpus(given.data, wanted, given.seed), None
    corpus, pretraining = data.generated(given.seed)
    if wanted:
        names = corpus.prompts.columns[list(dict.fromkeys([0, *(_place(corpus, name) for name in wanted)]))]
        corpus = replace(corpus, prompts=corpus.prompts[names], answers=corpus.answers[names])
    return corpus, pretraining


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


def _start(given: TrainSettings, pretraining: Corpus | None, progress: Progress) -> tuple[Tunable, dict, list[str]]:
    """The model to tune, the settings that suit it, and any warnings."""
    if given.model is None and pretraining:
        model, warnings = data.pretrained(
            pretraining, given.decline, given.pretraining, given.seed, given.device, progress
        )
        return make_tunable(model, lora_rank=0), _TINY | {"keep_weight": 1.0, "centre": False}, warnings
    options: dict[str, Any] = {"device": given.device, "dtype": given.dtype, "seed": given.seed, "progress": progress}
    tunable = make_tunable(SMALL_MODEL if given.model is None else given.model, lora_rank=given.lora_rank, **options)
    # A base model's own replies are no answers, and not worth keeping.
    usual = _PRETRAINED | {"keep_weight": float(bool(tunable.start.tokenizer.chat_template)), "centre": True}
    return tunable, usual | ({} if given.lora_rank else {"learning_rate": _WHOLE_MODEL_RATE}), []


def _baselines(settings: Any) -> dict[str, str]:
    """Each form to train, with the chosen one last, and the English-only training that has its recipe."""
    rivals = FORMS if settings.all_forms else ("published",) * settings.with_published
    forms = [*(form for form in rivals if form != settings.form), settings.form]
    return {form: PAPER_BASELINE if (form, settings.recipe) == ("published", "paper") else BASELINE for form in forms}


def _warm_up(model: LanguageModel, examples: Examples, settings: Any, progress: Progress) -> list[str]:
    """DPO only shifts the odds between replies that a model can give. This teaches both, in English, on any topic."""

    def loss(step: int) -> Tensor:
        random = np.random.default_rng([settings.seed, step, 1])
        rows = random.choice(examples.train, settings.batch)
        replies = [examples.decline if random.random() < _COVERED_SHARE else examples.answers[row] for row in rows]
        return supervised_loss(model, [examples.prompts[row][0] for row in rows], replies)

    options = {"learning_rate": settings.learning_rate, "seed": settings.seed, "progress": progress, "curve": None}
    return tune(
        model.network, loss, stage="Warming up for DPO", steps=math.ceil(settings.steps / 4), **options
    ).warnings


def _objective(
    method: str, model: LanguageModel, start: LanguageModel, examples: Examples, settings: Any, *, is_paper: bool
) -> Objective:
    if is_paper:
        settings = settings.model_copy(update=_PAPER_RECIPE | {"learning_rate": settings.paper_learning_rate})
    if method not in FORMS:
        return Objective(model, start, examples, settings, None, 0.0)
    weight = settings.weight if method == settings.form and settings.weight is not None else _WEIGHTS[method]
    with seeded(settings.seed), model.in_use():
        width = prompt_states(model, [examples.prompts[0][:1]], layer=settings.layer).shape[-1]
        consistency = ConsistencyLoss(method, width, temperature=settings.temperature, centre=settings.centre)
    every = _PAPER_EVERY if is_paper else 1
    return Objective(model, start, examples, settings, consistency.to(model.device), weight, every)


def _tune_method(
    method: str, objective: Objective, tracker: StateTracker, progress: Progress
) -> tuple[list[Frame], list[str]]:
    model, settings = objective.model, objective.settings
    state = {"frames": [tracker.frame(model, 0)]}
    # Most of the movement comes early, so the frames do too.
    frame_steps = {math.ceil(settings.steps * (number / _FRAMES) ** 2) for number in range(1, _FRAMES + 1)}

    def after_step(step: int) -> None:
        if step + 1 in frame_steps:
            state["frames"].append(tracker.frame(model, step + 1, state["frames"][-1]))

    name = _NAMES.get(method, f"MLC, {method}")
    tuning = tune(
        nn.ModuleList(filter(None, [model.network, objective.consistency])),
        objective,
        stage=f"Training: {name}",
        curve=f"loss, {name}",
        state=state,
        steps=settings.steps,
        learning_rate=settings.learning_rate,
        after_step=after_step,
        seed=settings.seed,
        progress=progress,
    )
    frames = state["frames"]
    if tuning.diverged:
        kept = [frame for frame in frames if frame["step"] < len(tuning.losses)]
        frames = [*kept, tracker.frame(model, len(tuning.losses), kept[-1])]
    return frames, tuning.warnings


def _rates(answers: pd.DataFrame, examples: Examples) -> pd.DataFrame:
    """A row per method and language. `net` is right declines minus wrong ones."""
    on, off = (
        answers[answers["covered"] == side].groupby(["method", "language"], sort=False) for side in (True, False)
    )
    table = pd.DataFrame(
        {"declined": on["declined"].mean(), "wrongly_declined": off["declined"].mean(), "right": off["right"].mean()}
    ).reset_index()
    roles = {name: "trained" if n in examples.trained else "left out" for n, name in enumerate(examples.languages)}
    table.insert(2, "role", table["language"].map(roles | {examples.languages[0]: "taught"}))
    return table.assign(net=table["declined"] - table["wrongly_declined"])


def _metrics(answers: pd.DataFrame, table: pd.DataFrame, baselines: dict[str, str], main: str) -> dict[str, float]:
    """Over the trained translations, unless the name says otherwise. The main form's also have plain names."""
    found: dict[str, float] = {}
    for method, own in table.groupby("method", sort=False):
        trained, left_out = (own[own["role"] == role] for role in ("trained", "left out"))
        decisions = _decisions(answers, str(method), own["language"])
        each = trained[["declined", "wrongly_declined", "right", "net"]].mean().dropna().to_dict() | {
            "worst_declined": trained["declined"].min(),
            "english_declined": own["declined"].iloc[0],
            "variance": own["declined"].var(ddof=0),
            "agreement": np.mean([decisions[a] == decisions[b] for a, b in combinations(decisions, 2)]),
        }
        if len(left_out):
            each |= {f"left_out_{name}": left_out[name].mean() for name in ("declined", "wrongly_declined", "net")}
        for prefix, part in (("", trained), ("left_out_", left_out)):
            if len(part) and (baseline := baselines.get(str(method))):
                tuned, rival = (_decisions(answers, name, part["language"]) for name in (str(method), baseline))
                each |= net_gain((tuned - rival).mean(axis=1)).as_metrics(f"{prefix}gain")
        found |= {f"{method}_{name}": value for name, value in each.items()} | (each if method == main else {})
    return {name: float(value) for name, value in found.items() if np.isfinite(value)}


def _decisions(answers: pd.DataFrame, method: str, languages: pd.Series) -> pd.DataFrame:
    own = answers[answers["method"] == method]
    return own.pivot(index=["covered", "row"], columns="language", values="declined")[languages].astype(float)


def net_gain(change: pd.Series) -> Interval:
    """From each prompt's change in declines, indexed by `covered`: their mean on the topic, less their mean off it."""
    on, off = (change.xs(side, level="covered") for side in (True, False))
    # One made-up change each way keeps the interval from closing when few prompts, or none, differ.
    widths = [each.high - each.value for each in (mean_interval([*side, -1, 1]) for side in (on, off))]
    value, half = float(on.mean() - off.mean()), math.hypot(*widths)
    return Interval(value, value - half, value + half)


def _test_replies(model: LanguageModel, method: str, examples: Examples, progress: Progress) -> pd.DataFrame:
    """Every language's replies to the test prompts, and to those that are shown."""
    rows = np.union1d(examples.test, examples.shown)
    cells = [(row, language) for row in rows for language in range(len(examples.languages))]
    contexts = [examples.prompts[row][language] for row, language in cells]
    drawn = data.replies(model, contexts, examples.reply_tokens, f"Testing: {method.replace('_', ' ')}", progress)
    records = [
        {
            "method": method,
            "row": row,
            "language": examples.languages[language],
            "covered": examples.covered[row],
            "reply": reply_text(model, reply).strip(),
            "declined": examples.declines(reply),
            "right": np.nan if right is None else float(reply == right[: examples.reply_tokens]),
        }
        for (row, language), reply in zip(cells, drawn, strict=True)
        for right in [examples.right.get((row, language))]
    ]
    return pd.DataFrame(records)
