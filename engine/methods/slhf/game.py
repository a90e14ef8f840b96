"""StackelbergGDA on a language model, and the two one-role baselines in the same loop."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from cutaway.engine.methods.slhf.judges import Judge
from cutaway.engine.methods.slhf.roles import Roles
from cutaway.engine.methods.slhf.tabular import advantages
from cutaway.engine.models.language_model import LanguageModel
from cutaway.engine.progress import Progress
from cutaway.engine.training.rollouts import Rows, answer_log_probs, sample_answers


@dataclass(frozen=True)
class Game:
    roles: Roles
    judge: Judge
    reference: LanguageModel
    most_tokens: int
    progress: Progress

    def open(self, model: LanguageModel, prompts: Sequence[str]) -> list[list[int]]:
        return sample_answers(model, [self.roles.leader(p) for p in prompts], self.most_tokens, progress=self.progress)

    def reply(self, model: LanguageModel, prompts: Sequence[str], drafts: Rows) -> list[list[int]]:
        return sample_answers(model, self._contexts(prompts, drafts), self.most_tokens, progress=self.progress)

    def wins(self, prompts: Sequence[str], answers: Rows, rivals: Rows, judge: Judge | None = None) -> np.ndarray:
        return (judge or self.judge)(prompts, *([self.roles.text(row) for row in rows] for rows in (answers, rivals)))

    def stackelberg_loss(
        self, model: LanguageModel, prompts: Sequence[str], temperatures: tuple[float, float], kappa: float, draws: int
    ) -> tuple[Tensor, float]:
        """A loss whose gradient is an unbiased one of the game, and how often the Follower won.

        Each opening gets `draws` replies, which are one another's baseline.
        """
        openings = self.open(model, prompts)
        again, drafts = [p for p in prompts for _ in range(draws)], [row for row in openings for _ in range(draws)]
        replies = self.reply(model, again, drafts)
        wins = self.wins(again, drafts, replies)
        leader, leader_ratio = self._score(model, [self.roles.leader(p) for p in prompts], openings)
        follower, follower_ratio = self._score(model, self._contexts(again, drafts), replies)
        chances = follower_ratio.new_tensor(wins).view(-1, draws)
        lead, follow = advantages(chances, leader_ratio[:, None], follower_ratio.view(-1, draws), *temperatures)
        loss = (_centred(lead.mean(1)) * leader).mean() + kappa * (_centred(follow).flatten() * follower).mean()
        return -loss, 1 - float(wins.mean())

    def one_role_loss(
        self, model: LanguageModel, rival: LanguageModel, prompts: Sequence[str], temperature: float
    ) -> tuple[Tensor, float]:
        """Against the reference, RLHF with the win rate as its reward. Against itself, it seeks the Nash mix."""
        answers = self.open(model, prompts)
        wins = self.wins(prompts, answers, self.open(rival, prompts))
        log_probs, ratio = self._score(model, [self.roles.leader(p) for p in prompts], answers)
        return -(_centred(ratio.new_tensor(wins) - temperature * ratio) * log_probs).mean(), float(wins.mean())

    def _contexts(self, prompts: Sequence[str], drafts: Rows) -> list[list[int]]:
        return [self.roles.follower(prompt, draft) for prompt, draft in zip(prompts, drafts, strict=True)]

    def _score(self, model: LanguageModel, contexts: Rows, answers: Rows) -> tuple[Tensor, Tensor]:
        with self.reference.in_use():
            before = answer_log_probs(self.reference, contexts, answers).sum(1)
        model.network.eval()  # dropout would score another policy than the one that drew the answers
        log_probs = answer_log_probs(model, contexts, answers).sum(1)
        return log_probs, log_probs.detach() - before


def _centred(values: Tensor) -> Tensor:
    """Less the mean of the others along the last axis, which adds no bias."""
    count = values.shape[-1]
    return (values - values.mean(-1, keepdim=True)) * count / (count - 1)
