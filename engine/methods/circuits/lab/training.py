"""circuits.train: SFT, then more SFT, PPO, GRPO or DPO, over several seeds, and what each did to the edges."""

import copy
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from cutaway.engine.errors import CutawayError
from cutaway.engine.inputs.schemas.pairs import pairs_of
from cutaway.engine.inputs.table import read_table
from cutaway.engine.lab import Output
from cutaway.engine.methods.circuits import Circuit, choose_samples, list_edges
from cutaway.engine.methods.circuits.lab.experiments import (
    FEWEST_SAMPLES,
    are_right,
    check_by_removal,
    questions_of,
    read_questions,
    score_circuits,
)
from cutaway.engine.methods.circuits.lab.settings import QUESTIONS, SUMS, TITLES, TUNINGS, TrainSettings
from cutaway.engine.models.language_model import LanguageModel
from cutaway.engine.progress import Progress
from cutaway.engine.stats import mean_interval
from cutaway.engine.training.dpo import dpo_loss
from cutaway.engine.training.loop import batch_at, seeded
from cutaway.engine.training.ppo import Rollout, train_ppo
from cutaway.engine.training.reward import Reward, fit_reward, share_won
from cutaway.engine.training.rollouts import answer_log_probs, supervised_loss
from cutaway.engine.training.texts import FEWEST_PROMPTS, Texts, split_prompts
from cutaway.engine.training.tiny_models import new_language_model, save_language_model, train_tokenizer
from cutaway.engine.training.tunable import Tunable, make_tunable
from cutaway.engine.training.tuning import tune

_TINY = {
    **{"seeds": 1, "sft_steps": 1500, "steps": 100, "batch": 128, "group": 8, "passes": 2, "max_tokens": 4},
    **{"sft_learning_rate": 2e-3, "learning_rate": 2e-4, "dpo_beta": 0.5, "samples": 200},
}
_PRETRAINED = {
    **{"seeds": 1, "sft_steps": 60, "steps": 60, "batch": 8, "group": 4, "passes": 1, "max_tokens": 24},
    **{"sft_learning_rate": 1e-3, "learning_rate": 3e-4, "dpo_beta": 0.1, "samples": 100},
}
_CHECK_EVERY = 20
_MOST_TESTED = 1000


@dataclass(frozen=True)
class Task:
    """`rows` and `test` have prompt and answer. Pairs also have rejected, and their answer is the chosen one."""

    rows: pd.DataFrame
    test: pd.DataFrame
    reward: Reward
    held_out_reward: Reward | None  # fitted on the held-out pairs alone, so training cannot have gamed it
    notes: list[str]

    @property
    def has_pairs(self) -> bool:
        return "rejected" in self.rows


def train(given: TrainSettings, progress: Progress) -> Output:
    if given.model is None and given.data != SUMS:
        make_task(given.data, given.seed)  # a fault in the file comes first, or naming a model would not help
        raise CutawayError("The tiny model learns the sums alone. Name a model to train on your own data.")
    usual: dict[str, Any] = _TINY if given.model is None else _PRETRAINED
    if given.model is not None and not given.lora_rank:
        usual = usual | {"sft_learning_rate": 5e-5, "learning_rate": 1e-5}
    settings: Any = given.model_copy(
        update={name: value for name, value in usual.items() if getattr(given, name) is None}
    )
    outputs = [
        _one_seed(settings, (settings.seed + number) % 2**32, not number, progress) for number in range(settings.seeds)
    ]

    output = outputs[0]
    statistics, effects = (pd.concat([each.tables[n] for each in outputs]) for n in ("statistics", "effects"))
    if settings.seeds > 1:
        ratios = effects.groupby(["model", "statistic"], sort=False)["ratio"]
        rows = [(*key, *mean_interval(each)) if each.notna().all() else key for key, each in ratios]
        output.tables["seeds"] = effects.reset_index(drop=True)
        effects = pd.DataFrame(rows, columns=effects.columns)
    output.tables |= {"statistics": statistics.reset_index(drop=True), "effects": effects}
    means = statistics.drop(columns="seed").groupby("model", sort=False).mean()
    output.metrics |= {f"{name}_{column}": value for (name, column), value in means.stack().dropna().items()}
    output.metrics |= _online_gains(statistics)
    output.details |= {name: getattr(settings, name) for name in usual}
    output.warnings = list(dict.fromkeys(warning for each in outputs for warning in each.warnings))
    return output


def make_task(source: str, seed: int) -> Task:
    table, notes = _read(source)
    is_test = table["prompt"].isin(split_prompts(list(table["prompt"]), seed)[1])
    rows = table[~is_test].reset_index(drop=True)
    test = table[is_test].sample(frac=1, random_state=seed).head(_MOST_TESTED).reset_index(drop=True)
    if "rejected" in table:
        reward, held_out_reward = (fit_reward(list(part["answer"]), list(part["rejected"])) for part in (rows, test))
        return Task(rows, test, reward, held_out_reward, notes)
    expected = dict(zip(table["prompt"], table["answer"], strict=True))

    def is_right(prompts: Sequence[str], said: Sequence[str]) -> np.ndarray:
        return are_right(said, [expected[prompt] for prompt in prompts]).astype(float)

    return Task(rows, test, is_right, None, notes)


def _one_seed(settings: Any, seed: int, is_kept: bool, progress: Progress) -> Output:
    task, tunable = make_task(settings.data, seed), _start(settings, seed, progress)
    list_edges(tunable.model)  # refuses a model that it cannot trace, before any training
    texts = Texts(tunable.model, settings.max_tokens, "" if settings.data == SUMS else None)
    trainer = Trainer(tunable.model, texts, task, settings, seed, progress)
    warnings = task.notes + trainer.sft()
    models = {"sft": _frozen(tunable, settings)}
    for tuning in TUNINGS:
        tunable.rewind(models["sft"])
        warnings += getattr(trainer, tuning)(models["sft"])
        models[tuning] = _frozen(tunable, settings)

    prompts, circuits, held_out = list(task.test["prompt"]), dict[str, Circuit](), {}
    marks = []
    for name, model in models.items():
        progress.stage("Answering the held-out prompts", len(circuits), len(models))
        answers = texts.draw(model, prompts, 0, progress)
        held_out[name], rewards = _held_out(model, texts, task, texts.read(answers))
        circuits[name] = Circuit(model, texts.contexts(prompts), answers, progress=progress)
        marks.append(rewards > 0)
    right = np.all(marks, axis=0) if settings.only_right and not task.has_pairs else None
    if right is not None and right.sum() < FEWEST_SAMPLES:  # the training is done, so it is not thrown away
        warnings.append(
            f"Every model is right on only {right.sum()} of {len(right):,} held-out questions, so wrong answers were "
            "scored too. The paper scores right ones alone: for that, raise sft_steps or add easier questions."
        )
        right = None
    rows, circuits, notes = choose_samples(circuits, right, most=settings.samples, share=settings.share)
    output = score_circuits(circuits, [prompts[row] for row in rows], seed, progress)
    scores = pd.DataFrame.from_dict(held_out | {"sharpened": held_out["sft"]}, orient="index")
    statistics = pd.DataFrame(output.tables["statistics"]).join(scores, on="model")
    output.tables["statistics"] = statistics.assign(seed=seed)[["seed", *statistics]]
    if is_kept:
        samples = 100 if settings.model is None else FEWEST_SAMPLES
        check_by_removal(output, "sft", circuits["sft"], settings.removals, samples, progress)
        output.artifact = "grpo"
        for name, model in models.items():
            is_tiny = settings.model is None
            output.files[name] = partial(_save_half, model) if is_tiny else partial(tunable.save, snapshot=model)
    output.warnings, output.provenance = warnings + texts.notes + notes, tunable.model.provenance
    return output


def _start(settings: Any, seed: int, progress: Progress) -> Tunable:
    if settings.model is not None:
        options = {"device": settings.device, "dtype": settings.dtype, "seed": seed}
        return make_tunable(settings.model, lora_rank=settings.lora_rank, progress=progress, **options)
    shape: dict[str, Any] = {"layers": 3, "num_attention_heads": 4, "n_inner": 96, "tie_word_embeddings": True}
    shape |= {"context": 64 + settings.max_tokens, "activation_function": "gelu"}
    model = new_language_model(
        train_tokenizer(["0"], 257), 48, family="gpt2", seed=seed, device=settings.device, **shape
    )
    return make_tunable(model, lora_rank=0)


def _frozen(tunable: Tunable, settings: Any) -> LanguageModel:
    """A tiny model is stored in 16 bits. It is rounded now, so that what is measured is what is stored."""
    model = tunable.snapshot()
    if settings.model is None:
        model.network.half().float()
    return model


def _save_half(model: LanguageModel, folder: Path) -> None:
    save_language_model(replace(model, network=copy.deepcopy(model.network).half()), folder)


def _held_out(model: LanguageModel, texts: Texts, task: Task, said: list[str]) -> tuple[dict[str, float], np.ndarray]:
    """Its figures on the held-out prompts, and each answer's reward."""
    prompts = list(task.test["prompt"])
    rewards = task.reward(prompts, said)
    if task.held_out_reward is None:
        return {"accuracy": float(rewards.mean())}, rewards
    contexts, likelihoods = texts.contexts(prompts), []
    for side in ("answer", "rejected"):
        answers = texts.answers(list(task.test[side]))
        with model.in_use():
            sums = [answer_log_probs(model, contexts[part], answers[part]).sum(1) for part in texts.parts(len(prompts))]
        likelihoods.append(np.concatenate([each.cpu().numpy() for each in sums]).round(3))
    figures = {"reward": float(rewards.mean()), "examiner_reward": float(task.held_out_reward(prompts, said).mean())}
    return figures | {"pair_accuracy": share_won(*likelihoods)}, rewards


def _online_gains(statistics: pd.DataFrame) -> dict[str, float]:
    """The paper's two effects: the mean of PPO and GRPO, less the SFT model, with an interval over several seeds."""
    metrics: dict[str, float] = {}
    for name in ("intensity", "complexity"):
        table = statistics.pivot(index="seed", columns="model", values=name)
        online = table[["ppo", "grpo"]].mean(axis=1)
        metrics[f"online_{name}"] = online.mean()
        if len(online) > 1:
            metrics |= mean_interval(online - table["sft"]).as_metrics(f"{name}_gain")
    return metrics


class _GoodEnough(Exception):
    pass


def grpo_loss(log_probs: Tensor, reference: Tensor, mask: Tensor, rewards: Tensor, kl_weight: float) -> Tensor:
    """`rewards` is (prompts, group), and the rest (prompts x group, tokens). One step a batch, so no clip can bind."""
    advantages = (rewards - rewards.mean(1, keepdim=True)) / (rewards.std(1, keepdim=True) + 1e-4)
    rho, x = (log_probs - log_probs.detach()).exp(), reference - log_probs
    each = kl_weight * (x.exp() - x - 1) - rho * advantages.reshape(-1, 1)
    return ((each * mask).sum(1) / mask.sum(1)).mean()


@dataclass(frozen=True)
class Trainer:
    """Each method trains `model` in place, and returns warnings."""

    model: LanguageModel
    texts: Texts
    task: Task
    settings: Any
    seed: int
    progress: Progress

    def sft(self) -> list[str]:
        """On both answers of a pair, which teaches no preference. On questions, until `stop_at` leaves RL room."""
        rows, settings = self.task.rows, self.settings
        if self.task.has_pairs:
            rows = pd.concat([rows, rows.assign(answer=rows["rejected"])])
        checked = list(rows["prompt"].sample(min(len(rows), 4 * settings.batch), random_state=self.seed))

        def check(step: int) -> None:
            if not self.task.has_pairs and (step + 1) % _CHECK_EVERY == 0:
                said = self.texts.read(self.texts.draw(self.model, checked, 0, self.progress))
                if self.task.reward(checked, said).mean() >= settings.stop_at:
                    raise _GoodEnough

        size = settings.batch // 2 if settings.model is None else settings.batch
        with suppress(_GoodEnough):
            options = {"steps": settings.sft_steps, "learning_rate": settings.sft_learning_rate, "after_step": check}
            return self._tune("sft", lambda step: self._supervised_loss(self._batch(rows, step, size)), **options)
        return []

    def more_sft(self, _start: LanguageModel) -> list[str]:
        return self._tune(
            "more_sft", lambda step: self._supervised_loss(self._batch(self.task.rows, step, self.settings.batch))
        )

    def ppo(self, start: LanguageModel) -> list[str]:
        settings = self.settings
        options = self._options("ppo") | {
            "passes": settings.passes,
            "kl_weight": settings.kl_weight,
            "batches": settings.steps,
        }
        return train_ppo(self.model, start, lambda number: self._roll_out(number, 1), **options).warnings

    def grpo(self, start: LanguageModel) -> list[str]:
        def loss(step: int) -> Tensor:
            self.model.network.eval()
            drawn = self._roll_out(step, self.settings.group)
            with start.in_use():
                reference = answer_log_probs(start, drawn.contexts, drawn.answers)
            log_probs = answer_log_probs(self.model, drawn.contexts, drawn.answers)
            lengths = log_probs.new_tensor([len(answer) for answer in drawn.answers])
            mask = torch.arange(log_probs.shape[1], device=log_probs.device) < lengths[:, None]
            rewards = drawn.rewards.to(log_probs).view(-1, self.settings.group)
            return grpo_loss(log_probs, reference, mask, rewards, self.settings.kl_weight)

        return self._tune("grpo", loss)

    def dpo(self, start: LanguageModel) -> list[str]:
        pairs = self.task.rows if self.task.has_pairs else self._mistakes(start)
        if pairs.empty:
            return ["The SFT model made no mistake, so DPO had no pairs and left it as it was."]

        def loss(step: int) -> Tensor:
            rows = self._batch(pairs, step, max(1, self.settings.batch // 2))
            good, bad = (self.texts.answers(list(rows[side])) for side in ("answer", "rejected"))
            return dpo_loss(
                self.model, start, self.texts.contexts(list(rows["prompt"])), good, bad, self.settings.dpo_beta
            )

        return self._tune("dpo", loss)

    def _mistakes(self, start: LanguageModel) -> pd.DataFrame:
        """Fixed pairs: a right answer, and a wrong one that the SFT model drew."""
        rows = self.task.rows.sample(frac=1, random_state=self.seed).head(self.settings.steps * self.settings.batch)
        with seeded(self.seed):
            said = self.texts.read(self.texts.draw(start, list(rows["prompt"]), progress=self.progress))
        return rows.assign(rejected=said)[self.task.reward(list(rows["prompt"]), said) == 0]

    def _roll_out(self, number: int, group: int) -> Rollout:
        rows = self._batch(self.task.rows, number, math.ceil(self.settings.batch / group))
        prompts = [prompt for prompt in rows["prompt"] for _ in range(group)]
        answers = self.texts.draw(self.model, prompts, progress=self.progress)
        rewards = self.task.reward(prompts, self.texts.read(answers))
        return Rollout(self.texts.contexts(prompts), answers, torch.from_numpy(rewards).float())

    def _supervised_loss(self, rows: pd.DataFrame) -> Tensor:
        contexts = self.texts.contexts(list(rows["prompt"]))
        return supervised_loss(self.model, contexts, self.texts.answers(list(rows["answer"])))

    def _batch(self, rows: pd.DataFrame, step: int, size: int) -> pd.DataFrame:
        return rows.iloc[batch_at(step, len(rows), size, self.seed).numpy()]

    def _options(self, tuning: str) -> dict[str, Any]:
        stage = f"Training by {TITLES[tuning]}, seed {self.seed}"
        return {
            "stage": stage,
            "learning_rate": self.settings.learning_rate,
            "seed": self.seed,
            "progress": self.progress,
        }

    def _tune(self, tuning: str, loss: Any, **changes: Any) -> list[str]:
        usual: dict[str, Any] = {"steps": self.settings.steps, "schedule": "constant", "curve": None}
        return tune(self.model.network, loss, **self._options(tuning) | usual | changes).warnings


def _read(source: str) -> tuple[pd.DataFrame, list[str]]:
    if source == SUMS:
        return read_questions(source)
    table = read_table(source, QUESTIONS)
    if table.has("chosen", "rejected"):
        return pairs_of(table, FEWEST_PROMPTS).rename(columns={"chosen": "answer"}), table.notes
    if not table.has("answer"):
        problem = f"{table.name} has no column for the answer, nor the columns chosen and rejected."
        raise table.ask("answer", problem, [[name] for name in table.frame])
    return questions_of(table)
