"""slhf.train: a warm-up on the two-turn format, the game, and the baselines."""

import random
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd
from torch import Tensor

from cutaway.engine.errors import CutawayError
from cutaway.engine.lab import Output
from cutaway.engine.methods.slhf import exact, panel
from cutaway.engine.methods.slhf.game import Game
from cutaway.engine.methods.slhf.judges import PairJudge
from cutaway.engine.methods.slhf.lab import evaluation
from cutaway.engine.methods.slhf.lab.settings import TrainSettings
from cutaway.engine.methods.slhf.lab.tasks import Task, make_task
from cutaway.engine.methods.slhf.roles import Roles
from cutaway.engine.progress import Progress
from cutaway.engine.training.loop import seeded
from cutaway.engine.training.rollouts import supervised_loss
from cutaway.engine.training.tiny_models import new_language_model, train_tokenizer
from cutaway.engine.training.tunable import Tunable, make_tunable
from cutaway.engine.training.tuning import tune

_TINY = {"steps": 500, "batch": 48, "learning_rate": 1e-3, "warm_up": 300, "max_tokens": 3, "trials": 3000}
_TINY_ON_PAIRS = _TINY | {"steps": 60, "batch": 16, "warm_up": 400, "max_tokens": 24, "trials": 300}
_PRETRAINED = {"steps": 100, "batch": 8, "learning_rate": 3e-4, "warm_up": 40, "max_tokens": 24, "trials": 96}
_TINY_TEMPLATE = (
    "{% for m in messages %}{{ m.content + ':' if m.role == 'user' else ' ' + m.content + '\\n' }}{% endfor %}"
)


def train(given: TrainSettings, progress: Progress) -> Output:
    is_tiny = given.model is None
    usual: dict[str, Any] = _PRETRAINED if not is_tiny else _TINY if given.data is None else _TINY_ON_PAIRS
    usual = usual | {
        "baselines": is_tiny and given.data is None,
        "request": "Again" if is_tiny else "Give a better answer.",
    }
    plan: Any = given.model_copy(update={name: value for name, value in usual.items() if getattr(given, name) is None})
    task = make_task(given, progress)
    tunable = _start(plan, task, progress)
    roles = Roles(tunable.model, plan.request)
    warnings = task.notes + _warm_up(tunable, roles, task, plan, progress)
    game = Game(roles, task.judge, tunable.snapshot(), plan.max_tokens, progress)
    temperatures = (plan.leader_temperature, plan.follower_temperature)

    models, curves = {}, []
    for name in ("rlhf", "nash") * plan.baselines + ("leader",):
        tunable.rewind(game.reference)
        wins, notes = _play(name, game, tunable, task, plan, progress)
        models[name], warnings = tunable.snapshot(), warnings + notes
        curves.append(pd.DataFrame({"policy": name, "step": range(1, len(wins) + 1), "wins": wins}))
    with seeded(plan.seed + 1):
        output = evaluation.examine(game, models, task, plan.trials, 500 if is_tiny else 16)
    output.tables["training"] = pd.concat(curves, ignore_index=True)
    is_listed = is_tiny and plan.data is None and plan.judge is None and plan.max_tokens == panel.LENGTH
    if is_listed:
        progress.stage("Writing out both policies")
        distances, output.tables["openings"] = exact.against_closed_form(game, tunable.model, plan.shares, temperatures)
        output.metrics |= distances
    output.metrics |= task.metrics
    output.files["model"], output.artifact = tunable.save, "model"
    if isinstance(task.judge, PairJudge):
        output.files["judge.safetensors"] = task.judge.save
    output.details = {name: getattr(plan, name) for name in usual}
    return replace(output, warnings=warnings, provenance=tunable.model.provenance)


def _start(plan: Any, task: Task, progress: Progress) -> Tunable:
    if plan.model is not None:
        options = {"device": plan.device, "dtype": plan.dtype, "seed": plan.seed}
        return make_tunable(plan.model, lora_rank=plan.lora_rank, progress=progress, **options)
    if not plan.warm_up:
        raise CutawayError("The tiny model knows no words before its warm-up. Raise warm_up, or name a model.")
    tokenizer = train_tokenizer(task.texts * 2 + [plan.request] * 20, 340 if plan.data is None else 1500)
    tokenizer.chat_template = _TINY_TEMPLATE
    context = 512 if plan.data else 128
    model = new_language_model(tokenizer, 48, context=context, seed=plan.seed, device=plan.device)
    return make_tunable(model, lora_rank=0)


def _warm_up(tunable: Tunable, roles: Roles, task: Task, plan: Any, progress: Progress) -> list[str]:
    """The order of the two answers is random, so this teaches the format and no preference."""
    if not plan.warm_up or (dialogue := task.dialogue) is None:
        return []

    def loss(step: int) -> Tensor:
        draw, contexts, answers = random.Random(f"{plan.seed} warm {step}"), [], []
        for _ in range(plan.batch):
            prompt, *texts = dialogue(draw)
            first, second = (roles.answer(text, plan.max_tokens) for text in texts)
            contexts += [roles.leader(prompt), roles.follower(prompt, first)]
            answers += [first, second]
        return supervised_loss(tunable.model, contexts, answers)

    rate = 5e-3 if plan.model is None else 1e-3 if plan.lora_rank else 5e-5
    options = {"steps": plan.warm_up, "learning_rate": rate, "seed": plan.seed, "progress": progress}
    return tune(tunable.model.network, loss, stage="Warming up", curve="warm-up loss", **options).warnings


def _play(
    name: str, game: Game, tunable: Tunable, task: Task, plan: Any, progress: Progress
) -> tuple[list[float], list[str]]:
    model, state = tunable.model, dict[str, list[float]](wins=[])
    if name == "leader":
        temperatures = (plan.leader_temperature, plan.follower_temperature)
        objective = partial(
            game.stackelberg_loss, model, temperatures=temperatures, kappa=plan.kappa, draws=plan.replies
        )
    else:
        rival = game.reference if name == "rlhf" else model
        objective = partial(game.one_role_loss, model, rival, temperature=plan.leader_temperature)

    def loss(step: int) -> Tensor:
        value, wins = objective(random.Random(f"{plan.seed} {step}").choices(task.prompts, k=plan.batch))
        state["wins"].append(wins)
        if name == "leader" and step % 5 == 4:
            progress.curve("Follower over Leader", step + 1, sum(state["wins"][-5:]) / 5)
        return value

    stage = {"leader": "Playing Leader and Follower", "rlhf": "Training the RLHF baseline"}.get(
        name, "Training the Nash baseline"
    )
    options = {"steps": plan.steps, "learning_rate": plan.learning_rate, "seed": plan.seed, "progress": progress}
    tuning = tune(model.network, loss, stage=stage, state=state, curve=None, **options)
    return state["wins"][: len(tuning.losses)], tuning.warnings
