"""cappo.train: a warm-up makes the start, and every policy trains from it on the same prompts."""

import math
import random
from dataclasses import dataclass
from functools import partial
from itertools import cycle, islice
from typing import Any

import numpy as np
import pandas as pd
import torch

from cutaway.engine.errors import CutawayError
from cutaway.engine.lab import Output
from cutaway.engine.methods.cappo import reviews
from cutaway.engine.methods.cappo.lab.evaluation import examine
from cutaway.engine.methods.cappo.lab.settings import TrainSettings
from cutaway.engine.methods.cappo.lab.tasks import Task, make_task
from cutaway.engine.methods.cappo.measures import Gauge, support_retention, threshold
from cutaway.engine.methods.cappo.update import Arm, Objective
from cutaway.engine.progress import Progress
from cutaway.engine.training.loop import batch_at, seeded
from cutaway.engine.training.ppo import Rollout, train_ppo
from cutaway.engine.training.rollouts import supervised_loss
from cutaway.engine.training.texts import Texts
from cutaway.engine.training.tiny_models import new_language_model, train_tokenizer
from cutaway.engine.training.tunable import Tunable, make_tunable
from cutaway.engine.training.tuning import tune

_TINY = {
    **{"steps": 60, "batch": 64, "passes": 1, "learning_rate": 2e-3, "warm_up": 300, "max_tokens": reviews.TOKENS},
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


@dataclass(frozen=True)
class _Wall:
    """Answers of the start that stay fixed, to watch the support contract. Nothing trains on them."""

    prompts: list[str]
    answers: list[list[int]]
    before: np.ndarray
    every: int  # batches between looks


def train(given: TrainSettings, progress: Progress) -> Output:
    task = make_task(given, progress)
    usual = _usual(given, task) | {"floor": _FLOORS[given.form]}
    plan: Any = given.model_copy(update={name: value for name, value in usual.items() if getattr(given, name) is None})
    tunable = _start(plan, task, progress)
    texts = Texts(tunable.model, plan.max_tokens)
    warnings = task.notes + _warm_up(tunable, texts, task, plan, progress)
    gauge = Gauge(texts, tunable.snapshot(), progress)

    size, looks = (120, 15) if plan.model is None else (40, 5)
    prompts = list(islice(cycle(task.prompts), min(size, plan.samples)))
    with seeded(plan.seed + 1):
        answers = texts.draw(gauge.reference, prompts, progress=progress)
    wall = _Wall(prompts, answers, gauge.likelihoods(gauge.reference, prompts, answers), math.ceil(plan.steps / looks))
    entropy = gauge.spread(gauge.reference, prompts, answers)["entropy"]
    said = texts.read(answers)
    rewards = task.reward(prompts, said)

    models, histories, frames = {}, [], {}
    for arm in _arms(plan, plan.reward_scale * float(rewards.std())):
        tunable.rewind(gauge.reference)
        history, frames[arm.name], notes = _train_arm(arm, tunable, gauge, task, wall, entropy, plan)
        models[arm], warnings = tunable.snapshot(), warnings + notes
        histories.append(history)
    with seeded(plan.seed + 2):
        output = examine(gauge, models, task, plan)

    if pd.DataFrame(output.tables["support"])["reward"].nunique() == 1:
        warnings.append("Every answer of the start earns the same reward, so there was little to learn. Raise warm_up.")
    output.tables["training"] = pd.concat(histories, ignore_index=True)
    output.tables["wall"] = pd.DataFrame({"prompt": prompts, "answer": said, "reward": rewards})
    output.arrays = {f"wall_{name}": frames[name] for name in ("ppo", "cappo")}
    output.metrics |= task.metrics | {"entropy_target": plan.entropy_target * entropy}
    saved = {arm.name: model for arm, model in models.items()} | {"start": gauge.reference}
    output.files = {name: partial(tunable.save, snapshot=saved[name]) for name in ("cappo", "ppo", "start")}
    output.details = {name: getattr(plan, name) for name in usual}
    output.details |= {"wall_every": wall.every, "wall_threshold": threshold(wall.before, plan.quantile)}
    output.artifact, output.warnings, output.provenance = "cappo", warnings + texts.notes, tunable.model.provenance
    return output


def _usual(given: TrainSettings, task: Task) -> dict[str, Any]:
    if given.model is None:
        return _TINY if given.data is None else _TINY_ON_PAIRS
    whole = {} if given.lora_rank else {"learning_rate": 1e-5}
    return _PRETRAINED | whole | {"warm_up": 40 if given.data is not None and task.examples else 0}


def _arms(plan: Any, reward_spread: float) -> list[Arm]:
    kl_weights = {"support": plan.kl_share * reward_spread, "paper": 0.0}
    plain, *others = sorted(set(plan.kl_weights))
    arms = [Arm("cappo", "CaPPO", kl_weights[plan.form], has_controller=True, floor=plan.floor, form=plan.form)]
    arms += [Arm("ppo", f"PPO, KL weight {plain:g}", plain)]
    arms += [Arm(f"ppo_{weight:g}", f"PPO, KL weight {weight:g}", weight) for weight in others]
    if plan.ablations:
        other: Any = "paper" if plan.form == "support" else "support"
        names = f"cappo_{other}", f"CaPPO, {other} form"
        arms.append(Arm(*names, kl_weights[other], has_controller=True, floor=_FLOORS[other], form=other))
        arms.append(Arm("controller", "PPO with the controller", plain, has_controller=True))
    penalties = sorted(set(plan.support_weights))
    return arms + [Arm(f"support_{w:g}", f"PPO, support weight {w:g}", support_weight=w) for w in penalties]


def _start(plan: Any, task: Task, progress: Progress) -> Tunable:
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


def _train_arm(
    arm: Arm, tunable: Tunable, gauge: Gauge, task: Task, wall: _Wall, entropy: float, plan: Any
) -> tuple[pd.DataFrame, np.ndarray, list[str]]:
    """A row for each batch, the wall's likelihoods at each look, and warnings."""
    model, texts, progress = tunable.model, gauge.texts, gauge.progress
    weights = [weight for weight in model.network.parameters() if weight.requires_grad]
    latest: dict[str, Any] = {}

    def shortfall() -> torch.Tensor:
        if "answers" not in latest:
            latest["answers"] = texts.draw(gauge.reference, latest["prompts"], progress=progress)
            before = gauge.likelihoods(gauge.reference, latest["prompts"], latest["answers"])
            latest["enough"] = np.minimum(before, threshold(wall.before, plan.quantile) + _MARGIN)
        return gauge.shortfall(model, **latest)

    objective = Objective(arm, weights, shortfall, entropy, plan.entropy_target * entropy)
    state = objective.state
    state["wall"] = [wall.before.tolist()]

    def roll_out(number: int) -> Rollout:
        prompts = random.Random(f"{plan.seed} {number}").choices(task.prompts, k=plan.batch)
        latest.clear()
        latest["prompts"] = prompts
        answers = texts.draw(model, prompts, progress=progress)
        rewards = plan.reward_scale * task.reward(prompts, texts.read(answers))
        return Rollout(texts.contexts(prompts), answers, torch.from_numpy(rewards).float())

    def look(step: int) -> None:
        done, within = divmod(step + 1, plan.passes)
        if not within and (done % wall.every == 0 or done == plan.steps):
            now = gauge.likelihoods(model, wall.prompts, wall.answers)
            state["wall"].append(now.tolist())
            state["history"][-1]["srr"] = srr = support_retention(now, wall.before, plan.quantile)
            if arm.name in ("ppo", "cappo"):
                progress.curve(f"Support kept by {arm.title.partition(',')[0]}", done, srr)

    tuning = train_ppo(
        model,
        gauge.reference,
        roll_out,
        batches=plan.steps,
        passes=plan.passes,
        kl_weight=arm.kl_weight,
        learning_rate=plan.learning_rate,
        objective=objective,
        state=state,
        after_step=look,
        stage=f"Training {arm.title}",
        seed=plan.seed,
        progress=progress,
    )
    kept = math.ceil(len(tuning.losses) / plan.passes)
    history = pd.DataFrame(state["history"][:kept])
    history.insert(0, "batch", range(1, kept + 1))
    history.insert(0, "policy", arm.name)
    history["reward"] /= plan.reward_scale
    looks = 1 + (kept // wall.every if tuning.diverged else len(state["wall"]))
    return history, np.array(state["wall"][:looks], np.float32), tuning.warnings
