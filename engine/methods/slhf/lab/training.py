"""`slhf.train` and `slhf.refine`, with the prompts, the judge and the warm-up examples that a model trains on."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from cutaway.engine.errors import CutawayError
from cutaway.engine.inputs.schema import PAIRS_OR_PROMPTS, TEXTS
from cutaway.engine.inputs.schemas.pairs import pairs_of, prompts_of
from cutaway.engine.inputs.table import read_table
from cutaway.engine.lab import Output, Result, load
from cutaway.engine.methods.slhf import Judge, PairJudge, Roles, StackelbergGame, make_judge, refine
from cutaway.engine.methods.slhf.lab import raters
from cutaway.engine.methods.slhf.lab.evaluation import against_closed_form, evaluate, examples
from cutaway.engine.methods.slhf.lab.settings import RefineSettings, TrainSettings
from cutaway.engine.models.loading import load_language_model
from cutaway.engine.progress import Progress
from cutaway.engine.references import IN_MEMORY
from cutaway.engine.training.loop import seeded
from cutaway.engine.training.rollouts import sample_answers, supervised_loss
from cutaway.engine.training.texts import FEWEST_PROMPTS, split_prompts
from cutaway.engine.training.tiny_models import new_language_model, train_tokenizer
from cutaway.engine.training.tunable import Tunable, make_tunable
from cutaway.engine.training.tuning import tune

_TINY = {"steps": 500, "batch": 48, "learning_rate": 1e-3, "warm_up": 300, "max_tokens": 3, "trials": 3000}
_TINY_ON_PAIRS = _TINY | {"steps": 60, "batch": 16, "warm_up": 400, "max_tokens": 24, "trials": 300}
_PRETRAINED = {"steps": 100, "batch": 8, "learning_rate": 3e-4, "warm_up": 40, "max_tokens": 24, "trials": 96}
_TINY_TEMPLATE = (
    "{% for m in messages %}{{ m.content + ':' if m.role == 'user' else ' ' + m.content + '\\n' }}{% endfor %}"
)


@dataclass
class Task:
    prompts: list[str]
    test_prompts: list[str]
    judge: Judge
    texts: list[str]  # for a tokenizer of its own
    dialogue: Callable[[random.Random], tuple[str, str, str]] | None  # a prompt and two answers, in no order of merit
    examiner: Judge | None = None  # fitted on the held-out pairs alone, so training cannot have gamed it
    metrics: dict[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def train(given: TrainSettings, progress: Progress) -> Output:
    is_tiny = given.model is None
    usual: dict[str, Any] = _PRETRAINED if not is_tiny else _TINY if given.data is None else _TINY_ON_PAIRS
    usual = usual | {
        "baselines": is_tiny and given.data is None,
        "request": "Again" if is_tiny else "Give a better answer.",
    }
    plan: Any = given.model_copy(update={name: value for name, value in usual.items() if getattr(given, name) is None})
    shown = [] if given.show is None else prompts_of(read_table(given.show, TEXTS), "text")
    task = make_task(given, progress)
    tunable = _starting_model(plan, task, progress)
    roles = Roles(tunable.model, plan.request)
    warnings = task.notes + _warm_up(tunable, roles, task, plan, progress)
    game = StackelbergGame(
        tunable.snapshot(), task.judge, request=plan.request, max_tokens=plan.max_tokens, progress=progress
    )
    temperatures = (plan.leader_temperature, plan.follower_temperature)

    models, curves = {}, []
    for name in ("rlhf", "nash") * plan.baselines + ("leader",):
        tunable.rewind(game.reference)
        wins, notes = _train_policy(name, game, tunable, task, plan, progress)
        models[name], warnings = tunable.snapshot(), warnings + notes
        curves.append(pd.DataFrame({"policy": name, "step": range(1, len(wins) + 1), "wins": wins}))
    with seeded(plan.seed + 1):
        output = evaluate(game, models, task.test_prompts, task.examiner, plan.trials, 500 if is_tiny else 16)
        output.tables["examples"] = examples(game, models["leader"], shown or task.test_prompts)
    output.tables["training"] = pd.concat(curves, ignore_index=True)
    is_listed = is_tiny and plan.data is None and plan.judge is None and plan.max_tokens == raters.LENGTH
    if is_listed:
        progress.stage("Writing out both policies")
        distances, output.tables["openings"] = against_closed_form(game, tunable.model, plan.shares, temperatures)
        output.metrics |= distances
    output.metrics |= task.metrics
    output.files["model"], output.artifact = tunable.save, "model"
    if isinstance(task.judge, PairJudge):
        output.files["judge.safetensors"] = task.judge.save
    output.details = {name: getattr(plan, name) for name in usual}
    return replace(output, warnings=warnings, provenance=tunable.model.provenance)


def _starting_model(plan: Any, task: Task, progress: Progress) -> Tunable:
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


def _train_policy(
    name: str, game: StackelbergGame, tunable: Tunable, task: Task, plan: Any, progress: Progress
) -> tuple[list[float], list[str]]:
    model, state = tunable.model, dict[str, list[float]](wins=[])
    if name == "leader":
        weights = plan.model_dump(include={"leader_temperature", "follower_temperature", "kappa", "replies"})
        objective: Callable[..., tuple[Tensor, float]] = partial(game.loss, model, **weights)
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


def refine_answer(settings: RefineSettings, progress: Progress) -> Output:
    if not settings.prompt.strip():
        raise CutawayError("The prompt is empty. Type some text.")
    trained = load(settings.run, "slhf.train")
    model = load_language_model(f"run:{trained.id}", settings.device, progress=progress)
    request, most = trained.details["request"], trained.details["max_tokens"]
    with seeded(settings.seed):
        if settings.draft:
            texts, author = [settings.draft.strip()], "you"
        else:
            drafter = load_language_model(settings.drafter or model, settings.device, progress=progress)
            speaker = Roles(drafter, "")
            drawn = sample_answers(drafter, [speaker.leader(settings.prompt)], most, progress=progress)[0]
            texts, author = [speaker.text(drawn)], "another model" if settings.drafter else "Leader"
        texts += refine(
            model,
            settings.prompt,
            texts[0],
            rounds=settings.rounds,
            request=request,
            max_tokens=most,
            progress=progress,
        )
    chain = pd.DataFrame({"round": range(len(texts)), "by": [author] + ["Follower"] * settings.rounds, "text": texts})
    output = Output({"rounds": settings.rounds}, {"chain": chain}, provenance=model.provenance)
    if (judge := _judge_of(trained, settings.device, progress)) is None:
        output.warnings.append("That run's judge was an object in Python, so these answers are not judged.")
        return output
    prompts, earlier = [settings.prompt] * len(texts), [texts[0], *texts[:-1]]
    chain["over_previous"], chain["over_draft"] = (
        judge(prompts, texts, earlier),
        judge(prompts, texts, texts[:1] * len(texts)),
    )
    if trained.settings["data"] is None and trained.settings["judge"] is None:
        chain[list(raters.RATERS)] = raters.verdicts(raters.style_counts(texts), raters.style_counts(earlier))
        if not raters.style_counts(texts[:1]).any():
            output.warnings.append(f"These raters score only the words {', '.join(raters.WORDS)}. The draft has none.")
    chain.iloc[0, 3:] = float("nan")
    output.metrics |= {"over_previous": chain["over_previous"].mean(), "last_over_draft": chain["over_draft"].iloc[-1]}
    return output


def _judge_of(trained: Result, device: str, progress: Progress) -> Judge | None:
    given = trained.settings
    if "judge" in trained.files:
        return PairJudge.load(trained.files["judge"])
    if given["judge"] is None:
        return raters_judge(given["shares"])
    if not isinstance(given["judge"], str) or given["judge"].startswith(IN_MEMORY):
        return None
    return make_judge(given["judge"], given["judge_template"], given["judge_label"], device, progress)


def make_task(settings: TrainSettings, progress: Progress) -> Task:
    judge = None
    if settings.judge is not None:
        judge = make_judge(settings.judge, settings.judge_template, settings.judge_label, settings.device, progress)
    if settings.data is None:
        texts = [*raters.PROMPTS, *(" " + answer for answer in raters.ANSWERS)]
        prompts = list(raters.PROMPTS)
        return Task(prompts, prompts, judge or raters_judge(settings.shares), texts, _raters_dialogue)
    table = read_table(settings.data, PAIRS_OR_PROMPTS)
    if judge and not table.has("chosen", "rejected"):
        if settings.model is None:
            raise CutawayError("Prompts alone cannot teach a tiny model to write. Name a model, or give pairs.")
        return Task(*split_prompts(prompts_of(table), settings.seed), judge, [], None, notes=table.notes)
    pairs, notes = pairs_of(table, FEWEST_PROMPTS), table.notes
    prompts, test_prompts = split_prompts(list(pairs["prompt"]), settings.seed)
    is_test = pairs["prompt"].isin(test_prompts)
    rows, test = pairs[~is_test].to_numpy().tolist(), pairs[is_test]
    examiner = PairJudge.fit(list(test["chosen"]), list(test["rejected"]), settings.seed, progress)
    judge = judge or PairJudge.fit([row[1] for row in rows], [row[2] for row in rows], settings.seed, progress)
    checked = test.head(500)
    chances = np.concatenate(
        [judge(*(list(checked[name][n : n + 32]) for name in checked)) for n in range(0, len(checked), 32)]
    )
    accuracy = float(np.mean(np.sign(chances - 0.5) + 1) / 2)
    if accuracy < 0.6:
        notes.append(f"The judge agrees with only {accuracy:.0%} of held-out pairs, so its verdicts mean little.")

    def dialogue(draw: random.Random) -> tuple[str, str, str]:
        prompt, *answers = draw.choice(rows)
        draw.shuffle(answers)
        return prompt, answers[0], answers[1]

    texts = [" " + text for row in rows for text in row]
    return Task(prompts, test_prompts, judge, texts, dialogue, examiner, {"judge_accuracy": accuracy}, notes)


def _raters_dialogue(draw: random.Random) -> tuple[str, str, str]:
    """Half of the second answers keep the first one's style, which teaches the model to read the first at all."""

    def answer(style: int) -> str:
        styles = [style if draw.random() < 0.85 else draw.randrange(3) for _ in range(raters.LENGTH)]
        return " ".join(raters.WORDS[2 * each + draw.randrange(2)] for each in styles)

    style = draw.randrange(3)
    return draw.choice(raters.PROMPTS), answer(style), answer(style if draw.random() < 0.5 else draw.randrange(3))


def raters_judge(shares: Sequence[float]) -> Judge:
    return lambda _, first, second: raters.preference(raters.style_counts(first), raters.style_counts(second), shares)
