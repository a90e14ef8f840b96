"""`cappo.train`, in which every policy trains from one start on the same prompts, and `cappo.compare`."""

import math
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import cycle, islice
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch

from cutaway.engine.errors import CutawayError
from cutaway.engine.inputs.schema import TEXTS
from cutaway.engine.inputs.schemas.pairs import prompts_of
from cutaway.engine.inputs.table import read_table
from cutaway.engine.lab import Output
from cutaway.engine.methods.cappo import CaPPOLoss, ReferenceModel, support_retention, support_threshold, variety
from cutaway.engine.methods.cappo.lab.data import (
    REVIEW_PROMPTS,
    REVIEW_TOKENS,
    Task,
    is_grammatical,
    make_task,
    prompts_to_show,
)
from cutaway.engine.methods.cappo.lab.intervals import Wins, retention_gain, retention_interval
from cutaway.engine.methods.cappo.lab.settings import CompareSettings, TrainSettings
from cutaway.engine.models.language_model import LanguageModel
from cutaway.engine.models.loading import load_language_model
from cutaway.engine.progress import Progress
from cutaway.engine.training.loop import batch_at, seeded
from cutaway.engine.training.ppo import Rollout, Update, train_ppo
from cutaway.engine.training.rollouts import supervised_loss
from cutaway.engine.training.texts import Texts
from cutaway.engine.training.tiny_models import new_language_model, train_tokenizer
from cutaway.engine.training.tunable import Tunable, make_tunable
from cutaway.engine.training.tuning import tune

_TINY = {
    **{"steps": 150, "batch": 64, "passes": 1, "learning_rate": 1.5e-3, "warm_up": 300, "max_tokens": REVIEW_TOKENS},
    **{"kl_weights": (0.02, 0.2, 0.3, 0.45), "support_weights": (0.7,), "ablations": True},
    **{"samples": 600, "temperatures": (1.0, 0.7, 1.3)},
}
_FEWER = {"kl_weights": (0.02, 0.2), "support_weights": (), "ablations": False, "temperatures": (1.0,)}
_TINY_ON_PAIRS = _TINY | _FEWER | {"batch": 24, "max_tokens": 20, "samples": 400, "learning_rate": 1e-3}
_PRETRAINED = _FEWER | {"steps": 100, "batch": 8, "passes": 1, "learning_rate": 3e-4, "max_tokens": 24, "samples": 200}
_FLOORS = {"support": 0.68, "paper": 0.6}
_MARGIN = 0.1  # nats a token above the threshold, so that an answer is held up before it is lost
_TINY_TEMPLATE = (
    "{% for m in messages %}{{ m.content + ':' if m.role == 'user' else ' ' + m.content + '\\n' }}{% endfor %}"
)
_HEADLINES = ("srr", "win_rate", "examiner_win_rate", "reward", "entropy", "kl", "self_bleu", "distinct_2", "valid")
_SHOWN = 12


@dataclass(frozen=True)
class Variant:
    """A way to train. PPO has no `floor`; CaPPO in the paper's form has no `kl_weight`."""

    name: str
    title: str
    kl_weight: float = 0.0
    has_controller: bool = False
    floor: float | None = None
    form: Literal["support", "paper"] = "paper"
    support_weight: float = 0.0  # of the shortfall, as a plain penalty


@dataclass(frozen=True)
class _Tracked:
    """Answers of the start that stay fixed, to watch the support contract. Nothing trains on them."""

    prompts: list[str]
    answers: list[list[int]]
    before: np.ndarray
    every: int  # batches between measurements


def train(given: TrainSettings, progress: Progress) -> Output:
    shown, task = prompts_to_show(given.show), make_task(given, progress)
    usual = _usual(given, task) | {"floor": _FLOORS[given.form]}
    plan: Any = given.model_copy(update={name: value for name, value in usual.items() if getattr(given, name) is None})
    tunable = _starting_model(plan, task, progress)
    texts = Texts(tunable.model, plan.max_tokens)
    warnings = task.notes + _warm_up(tunable, texts, task, plan, progress)
    start = ReferenceModel(tunable.snapshot(), plan.max_tokens, progress)
    start.texts = texts  # which has counted the prompts that the warm-up cut

    size, measurements = (120, 15) if plan.model is None else (40, 5)
    prompts = list(islice(cycle(shown or task.prompts), min(size, plan.samples)))
    with seeded(plan.seed + 1):
        answers = start.draw(prompts)
    tracked = _Tracked(
        prompts, answers, start.likelihoods(start.model, prompts, answers), math.ceil(plan.steps / measurements)
    )
    entropy = start.entropy_and_kl(start.model, prompts, answers)["entropy"]
    said = texts.read(answers)
    rewards = task.reward(prompts, said)

    models, histories, frames = {}, [], {}
    for variant in _variants(plan, plan.reward_scale * float(rewards.std())):
        tunable.rewind(start.model)
        history, frames[variant.name], notes = _train_variant(variant, tunable, start, task, tracked, entropy, plan)
        models[variant], warnings = tunable.snapshot(), warnings + notes
        histories.append(history)
    with seeded(plan.seed + 2):
        output = evaluate(start, models, task, plan)
        output.tables["examples"] = _examples(start, models, shown or task.test_prompts, plan.temperatures[0])
    if shown:
        output.tables["support"] = pd.DataFrame(output.tables["support"]).drop(columns=["prompt", "answer"])

    if pd.DataFrame(output.tables["support"])["reward"].nunique() == 1:
        warnings.append("Every answer of the start earns the same reward, so there was little to learn. Raise warm_up.")
    output.tables["training"] = pd.concat(histories, ignore_index=True)
    output.tables["wall"] = pd.DataFrame({"prompt": prompts, "answer": said, "reward": rewards})
    output.arrays = {f"wall_{name}": frames[name] for name in ("ppo", "cappo")}
    output.metrics |= task.metrics | {"entropy_target": plan.entropy_target * entropy}
    saved = {variant.name: model for variant, model in models.items()} | {"start": start.model}
    output.files = {name: partial(tunable.save, snapshot=saved[name]) for name in ("cappo", "ppo", "start")}
    output.details = {name: getattr(plan, name) for name in usual}
    output.details |= {"wall_every": tracked.every, "wall_threshold": support_threshold(tracked.before, plan.quantile)}
    output.artifact, output.warnings, output.provenance = "cappo", warnings + texts.notes, tunable.model.provenance
    return output


def _usual(given: TrainSettings, task: Task) -> dict[str, Any]:
    if given.model is None:
        return _TINY if given.data is None else _TINY_ON_PAIRS
    whole = {} if given.lora_rank else {"learning_rate": 1e-5}
    return _PRETRAINED | whole | {"warm_up": 40 if given.data is not None and task.examples else 0}


def _variants(plan: Any, reward_spread: float) -> list[Variant]:
    kl_weights = {"support": plan.kl_share * reward_spread, "paper": 0.0}
    plain, *others = sorted(set(plan.kl_weights))
    variants = [Variant("cappo", "CaPPO", kl_weights[plan.form], has_controller=True, floor=plan.floor, form=plan.form)]
    variants += [Variant("ppo", f"PPO, KL weight {plain:g}", plain)]
    variants += [Variant(f"ppo_{weight:g}", f"PPO, KL weight {weight:g}", weight) for weight in others]
    if plan.ablations:
        other: Any = "paper" if plan.form == "support" else "support"
        names = f"cappo_{other}", f"CaPPO, {other} form"
        variants.append(Variant(*names, kl_weights[other], has_controller=True, floor=_FLOORS[other], form=other))
        variants.append(Variant("controller", "PPO with the controller", plain, has_controller=True))
    penalties = sorted(set(plan.support_weights))
    return variants + [Variant(f"support_{w:g}", f"PPO, support weight {w:g}", support_weight=w) for w in penalties]


def _starting_model(plan: Any, task: Task, progress: Progress) -> Tunable:
    if plan.model is not None:
        options = {"device": plan.device, "dtype": plan.dtype, "seed": plan.seed}
        return make_tunable(plan.model, lora_rank=plan.lora_rank, progress=progress, **options)
    if not plan.warm_up:
        raise CutawayError("The tiny model knows no words before its warm-up. Raise warm_up, or name a model.")
    tokenizer = train_tokenizer([f"{prompt}: {answer}" for prompt, answer in task.examples[:2000]], 1200)
    tokenizer.chat_template = _TINY_TEMPLATE
    shape = {"context": max(128, 2 * plan.max_tokens), "tie_word_embeddings": True}
    return make_tunable(new_language_model(tokenizer, 32, seed=plan.seed, device=plan.device, **shape), lora_rank=0)


def _warm_up(tunable: Tunable, texts: Texts, task: Task, plan: Any, progress: Progress) -> list[str]:
    """Chosen and rejected answers count alike, so this teaches the format and no preference."""
    if not plan.warm_up or not task.examples:
        return []

    def loss(step: int) -> torch.Tensor:
        rows = batch_at(step, len(task.examples), plan.batch, plan.seed).tolist()
        prompts, answers = zip(*(task.examples[row] for row in rows), strict=True)
        return supervised_loss(tunable.model, texts.contexts(prompts), texts.answers(answers))

    rate = 1e-2 if plan.model is None else 1e-3 if plan.lora_rank else 5e-5
    options = {"steps": plan.warm_up, "learning_rate": rate, "seed": plan.seed, "progress": progress}
    return tune(tunable.model.network, loss, stage="Warming up", curve=None, **options).warnings


def _train_variant(
    variant: Variant, tunable: Tunable, start: ReferenceModel, task: Task, tracked: _Tracked, entropy: float, plan: Any
) -> tuple[pd.DataFrame, np.ndarray, list[str]]:
    """A row for each batch, the tracked answers' likelihoods at each measurement, and warnings."""
    model, texts, progress = tunable.model, start.texts, start.progress
    latest: dict[str, Any] = {}

    def shortfall() -> torch.Tensor:
        if "answers" not in latest:
            latest["answers"] = start.draw(latest["prompts"])
            before = start.likelihoods(start.model, latest["prompts"], latest["answers"])
            latest["enough"] = np.minimum(before, support_threshold(tracked.before, plan.quantile) + _MARGIN)
        return start.shortfall(model, **latest)

    target = plan.entropy_target if variant.has_controller else 0.0
    loss = CaPPOLoss(model.network.parameters(), floor=variant.floor, entropy_target=target, start_entropy=entropy)
    state = loss.state
    state["wall"] = [tracked.before.tolist()]

    def roll_out(number: int) -> Rollout:
        prompts = random.Random(f"{plan.seed} {number}").choices(task.prompts, k=plan.batch)
        latest.clear()
        latest["prompts"] = prompts
        answers = texts.draw(model, prompts, progress=progress)
        rewards = plan.reward_scale * task.reward(prompts, texts.read(answers))
        return Rollout(texts.contexts(prompts), answers, torch.from_numpy(rewards).float())

    def objective(update: Update) -> torch.Tensor:
        gain = update.surrogate - variant.support_weight * shortfall() if variant.support_weight else update.surrogate
        lost = shortfall() if variant.form == "support" else None
        value = loss(gain, update.policy, update.reference, shortfall=lost, new_batch=update.is_first)
        state["history"][-1] = {"reward": float(update.rewards.mean()), **state["history"][-1]}
        return -value

    def measure(step: int) -> None:
        done, within = divmod(step + 1, plan.passes)
        if not within and (done % tracked.every == 0 or done == plan.steps):
            now = start.likelihoods(model, tracked.prompts, tracked.answers)
            state["wall"].append(now.tolist())
            state["history"][-1]["srr"] = srr = support_retention(now, tracked.before, plan.quantile)
            if variant.name in ("ppo", "cappo"):
                progress.curve(f"Support kept by {variant.title.partition(',')[0]}", done, srr)

    tuning = train_ppo(
        model,
        start.model,
        roll_out,
        batches=plan.steps,
        passes=plan.passes,
        kl_weight=variant.kl_weight,
        learning_rate=plan.learning_rate,
        # One step at the full rate can break the tiny model's grammar, and a late one would leave no time to mend it.
        schedule="cosine" if plan.model is None else "constant",
        objective=objective,
        state=state,
        after_step=measure,
        stage=f"Training {variant.title}",
        seed=plan.seed,
        progress=progress,
    )
    kept = math.ceil(len(tuning.losses) / plan.passes)
    history = pd.DataFrame(state["history"][:kept])
    history.insert(0, "batch", range(1, kept + 1))
    history.insert(0, "policy", variant.name)
    history["reward"] /= plan.reward_scale
    measurements = 1 + (kept // tracked.every if tuning.diverged else len(state["wall"]))
    return history, np.array(state["wall"][:measurements], np.float32), tuning.warnings


def compare(settings: CompareSettings, progress: Progress) -> Output:
    table = None if settings.data is None else read_table(settings.data, TEXTS)
    given, notes = (prompts_of(table, "text"), table.notes) if table else (list(REVIEW_PROMPTS), [])
    if len(given) > settings.samples:
        notes.append(f"{settings.samples:,} of the {len(given):,} prompts were drawn at random.")
        given = random.Random(settings.seed).sample(given, settings.samples)
    prompts = list(islice(cycle(given), settings.samples))
    base, model = (
        load_language_model(each, settings.device, settings.dtype, progress) for each in (settings.base, settings.model)
    )
    start = ReferenceModel(base, settings.max_tokens, progress)
    options: dict[str, Any] = settings.model_dump(include={"temperature", "quantile", "seed"})
    _, tau, policies, support = start.compare(model, prompts, **options)
    first, second = policies.drop(columns="policy").to_dict("records")
    metrics = {f"base_{name}": value for name, value in first.items() if name != "kl"} | second
    kept = retention_interval(support["after"].to_numpy(), support["before"].to_numpy(), settings.quantile)
    metrics |= kept.as_metrics("srr") | {"threshold": tau}
    tables = {"policies": policies, "support": support}
    return Output(metrics, dict(tables), warnings=notes + start.texts.notes, provenance=model.provenance)


def evaluate(start: ReferenceModel, models: Mapping[Variant, LanguageModel], task: Task, plan: Any) -> Output:
    prompts, rows = list(islice(cycle(task.test_prompts), plan.samples)), []
    output = Output()
    for temperature in dict.fromkeys(plan.temperatures):
        originals = start.draw(prompts, temperature)
        rivals = start.texts.read(originals)
        judges = {"win_rate": task.reward} | ({"examiner_win_rate": task.examiner} if task.examiner else {})
        to_beat = {name: judge(prompts, rivals) for name, judge in judges.items()}
        support = pd.DataFrame({"prompt": prompts, "answer": rivals, "reward": to_beat["win_rate"]})
        likelihoods, won = {}, {}
        for done, (variant, model) in enumerate({Variant("start", "The start"): start.model, **models}.items()):
            start.progress.stage(f"Measuring at temperature {temperature:g}", done, len(models) + 1)
            support[variant.name] = likelihoods[variant.name] = start.likelihoods(model, prompts, originals)
            answers = start.texts.draw(model, prompts, temperature, start.progress)
            said = start.texts.read(answers)
            scores = {name: judge(prompts, said) for name, judge in judges.items()}
            wins = {name: Wins.of(prompts, scores[name], to_beat[name]) for name in judges}
            row: dict[str, Any] = {"policy": variant.name, "title": variant.title, "temperature": temperature}
            row |= {"kl_weight": variant.kl_weight if variant.name.startswith("ppo") else np.nan}
            row |= retention_interval(likelihoods[variant.name], likelihoods["start"], plan.quantile).as_metrics("srr")
            for name, each in wins.items():
                row |= each.interval().as_metrics(name)
            row |= {
                "reward": scores["win_rate"].mean(),
                **start.entropy_and_kl(model, prompts, answers),
                **variety(answers),
            }
            if task.has_grammar:
                row["valid"] = np.mean([is_grammatical(*pair) for pair in zip(prompts, said, strict=True)])
            rows.append(row)
            won[variant.name] = wins["win_rate"]
        if temperature == plan.temperatures[0]:
            output.tables["support"], output.metrics = support, _metrics(pd.DataFrame(rows), likelihoods, won, plan)
    output.tables = {"policies": pd.DataFrame(rows), **output.tables}
    return output


def _examples(
    start: ReferenceModel, models: Mapping[Variant, LanguageModel], prompts: Sequence[str], temperature: float
) -> pd.DataFrame:
    asked = list(islice(cycle(prompts), _SHOWN))
    named = {"start": start.model} | {variant.name: model for variant, model in models.items()}
    drawn = {name: start.texts.draw(named[name], asked, temperature) for name in ("start", "cappo", "ppo")}
    return pd.DataFrame({"prompt": asked} | {name: start.texts.read(answers) for name, answers in drawn.items()})


def line_of_ppo(policies: pd.DataFrame, win_rate: float) -> float | None:
    """The most SRR that PPO keeps while winning at least this often, between its runs too. None if it never does."""
    line = policies[policies["kl_weight"].notna() | (policies["policy"] == "start")]
    points = line[["win_rate", "srr"]].to_numpy()
    enough, short = points[points[:, 0] >= win_rate], points[points[:, 0] < win_rate]
    between = [np.interp(win_rate, [low[0], high[0]], [low[1], high[1]]) for low in short for high in enough]
    return float(max([*enough[:, 1], *between])) if len(enough) else None


def _metrics(
    policies: pd.DataFrame, likelihoods: Mapping[str, np.ndarray], won: Mapping[str, Wins], plan: Any
) -> dict[str, float]:
    table, metrics = policies.set_index("policy"), dict[str, float]()
    paper = "cappo" if plan.form == "paper" else "cappo_paper"
    named = {name: name for name in ("start", "ppo", "controller", "cappo")} | {"cappo_paper": paper}
    for name, policy in named.items():
        if policy in table.index:
            metrics |= {f"{name}_{column}": table.loc[policy, column] for column in _HEADLINES if column in table}
    for prefix, policy in (("", "cappo"), ("paper_", paper)):
        if policy in table.index:
            gain = retention_gain(likelihoods[policy], likelihoods["ppo"], likelihoods["start"], plan.quantile)
            metrics |= gain.as_metrics(f"{prefix}srr_gain")
            metrics |= won[policy].over(won["ppo"]).as_metrics(f"{prefix}win_gain")
            metrics |= won[policy].over(won["start"]).as_metrics(f"{prefix}wins_over_start")
            line = line_of_ppo(policies, table.loc[policy, "win_rate"])
            if line is not None and table["kl_weight"].count() > 1:
                metrics[f"{prefix}srr_above_line"] = table.loc[policy, "srr"] - line
    return metrics
