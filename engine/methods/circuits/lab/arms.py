"""Five ways to train one model: SFT first, and from there more SFT, PPO, GRPO or DPO."""

import math
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from cutaway.engine.methods.circuits.lab.settings import TITLES
from cutaway.engine.methods.circuits.lab.tasks import Task
from cutaway.engine.models.language_model import LanguageModel
from cutaway.engine.progress import Progress
from cutaway.engine.training.dpo import dpo_loss
from cutaway.engine.training.loop import batch_at, seeded
from cutaway.engine.training.ppo import Rollout, train_ppo
from cutaway.engine.training.rollouts import answer_log_probs, supervised_loss
from cutaway.engine.training.texts import Texts
from cutaway.engine.training.tuning import tune

_CHECK_EVERY = 20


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
    plan: Any
    seed: int
    progress: Progress

    def sft(self) -> list[str]:
        """On both answers of a pair, which teaches no preference. On questions, until `stop_at` leaves RL room."""
        rows, plan = self.task.rows, self.plan
        if self.task.has_pairs:
            rows = pd.concat([rows, rows.assign(answer=rows["rejected"])])
        checked = list(rows["prompt"].sample(min(len(rows), 4 * plan.batch), random_state=self.seed))

        def check(step: int) -> None:
            if not self.task.has_pairs and (step + 1) % _CHECK_EVERY == 0:
                said = self.texts.read(self.texts.draw(self.model, checked, 0, self.progress))
                if self.task.reward(checked, said).mean() >= plan.stop_at:
                    raise _GoodEnough

        size = plan.batch // 2 if plan.model is None else plan.batch
        with suppress(_GoodEnough):
            options = {"steps": plan.sft_steps, "learning_rate": plan.sft_learning_rate, "after_step": check}
            return self._tune("sft", lambda step: self._imitate(self._batch(rows, step, size)), **options)
        return []

    def more_sft(self, _start: LanguageModel) -> list[str]:
        return self._tune("more_sft", lambda step: self._imitate(self._batch(self.task.rows, step, self.plan.batch)))

    def ppo(self, start: LanguageModel) -> list[str]:
        plan = self.plan
        options = self._options("ppo") | {"passes": plan.passes, "kl_weight": plan.kl_weight, "batches": plan.steps}
        return train_ppo(self.model, start, lambda number: self._roll_out(number, 1), **options).warnings

    def grpo(self, start: LanguageModel) -> list[str]:
        def loss(step: int) -> Tensor:
            self.model.network.eval()
            drawn = self._roll_out(step, self.plan.group)
            with start.in_use():
                reference = answer_log_probs(start, drawn.contexts, drawn.answers)
            log_probs = answer_log_probs(self.model, drawn.contexts, drawn.answers)
            lengths = log_probs.new_tensor([len(answer) for answer in drawn.answers])
            mask = torch.arange(log_probs.shape[1], device=log_probs.device) < lengths[:, None]
            rewards = drawn.rewards.to(log_probs).view(-1, self.plan.group)
            return grpo_loss(log_probs, reference, mask, rewards, self.plan.kl_weight)

        return self._tune("grpo", loss)

    def dpo(self, start: LanguageModel) -> list[str]:
        pairs = self.task.rows if self.task.has_pairs else self._mistakes(start)
        if pairs.empty:
            return ["The SFT model made no mistake, so DPO had no pairs and left it as it was."]

        def loss(step: int) -> Tensor:
            rows = self._batch(pairs, step, max(1, self.plan.batch // 2))
            good, bad = (self.texts.answers(list(rows[side])) for side in ("answer", "rejected"))
            return dpo_loss(self.model, start, self.texts.contexts(list(rows["prompt"])), good, bad, self.plan.dpo_beta)

        return self._tune("dpo", loss)

    def _mistakes(self, start: LanguageModel) -> pd.DataFrame:
        """Fixed pairs: a right answer, and a wrong one that the SFT model drew."""
        rows = self.task.rows.sample(frac=1, random_state=self.seed).head(self.plan.steps * self.plan.batch)
        with seeded(self.seed):
            said = self.texts.read(self.texts.draw(start, list(rows["prompt"]), progress=self.progress))
        return rows.assign(rejected=said)[self.task.reward(list(rows["prompt"]), said) == 0]

    def _roll_out(self, number: int, group: int) -> Rollout:
        rows = self._batch(self.task.rows, number, math.ceil(self.plan.batch / group))
        prompts = [prompt for prompt in rows["prompt"] for _ in range(group)]
        answers = self.texts.draw(self.model, prompts, progress=self.progress)
        rewards = self.task.reward(prompts, self.texts.read(answers))
        return Rollout(self.texts.contexts(prompts), answers, torch.from_numpy(rewards).float())

    def _imitate(self, rows: pd.DataFrame) -> Tensor:
        contexts = self.texts.contexts(list(rows["prompt"]))
        return supervised_loss(self.model, contexts, self.texts.answers(list(rows["answer"])))

    def _batch(self, rows: pd.DataFrame, step: int, size: int) -> pd.DataFrame:
        return rows.iloc[batch_at(step, len(rows), size, self.seed).numpy()]

    def _options(self, arm: str) -> dict[str, Any]:
        stage = f"Training by {TITLES[arm]}, seed {self.seed}"
        return {"stage": stage, "learning_rate": self.plan.learning_rate, "seed": self.seed, "progress": self.progress}

    def _tune(self, arm: str, loss: Any, **changes: Any) -> list[str]:
        usual: dict[str, Any] = {"steps": self.plan.steps, "schedule": "constant", "curve": None}
        return tune(self.model.network, loss, **self._options(arm) | usual | changes).warnings
