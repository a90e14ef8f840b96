"""One step's loss: the rule in English, consistency across languages, and the keep term."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from cutaway.engine.methods.mlc.lab.losses import ConsistencyLoss
from cutaway.engine.methods.mlc.lesson import Cell, Lesson, like_lengths, prompt_states
from cutaway.engine.models.language_model import LanguageModel
from cutaway.engine.training.dpo import dpo_loss
from cutaway.engine.training.rollouts import supervised_loss

_COVERED_SHARE = 1 / 3  # of a batch, whatever the topic's share of the rows


@dataclass(frozen=True)
class Objective:
    model: LanguageModel
    start: LanguageModel
    lesson: Lesson
    plan: Any
    consistency: ConsistencyLoss | None
    weight: float

    def __call__(self, step: int) -> Tensor:
        lesson, plan, random = self.lesson, self.plan, np.random.default_rng([self.plan.seed, step])
        is_covered, count = lesson.covered[lesson.train], max(1, round(plan.batch * _COVERED_SHARE))
        rows = [*random.choice(lesson.train[is_covered], count)]
        rows += [*random.choice(lesson.train[~is_covered], plan.batch - count)]
        loss, pulls = self._rule(rows), self.consistency is not None and self.weight > 0
        if not pulls and not plan.keep_weight:
            return loss

        languages = [0, *random.permutation(lesson.trained)[: plan.languages_a_step]]
        cells = [(row, language) for row in rows for language in languages]
        states, keep = self._read(cells)
        if plan.keep_weight:
            loss = loss + plan.keep_weight * keep
        if pulls and self.consistency:
            loss = loss + self.weight * self.consistency(states.view(len(rows), len(languages), -1))
        return loss

    def _read(self, cells: list[Cell]) -> tuple[Tensor, Tensor]:
        """Each prompt's state, and the keep term in nats per token."""
        kept = self.lesson.kept
        contexts = [self.lesson.prompts[row][language] for row, language in cells]
        groups, states, losses = like_lengths(contexts), [], []
        for group in groups:
            answers = [kept.get(cells[place], [0]) for place in group]
            own, logits, tokens, mask = prompt_states(
                self.model, [contexts[place] for place in group], self.plan.layer, answers
            )
            mask = mask & mask.new_tensor([cells[place] in kept for place in group])[:, None]
            losses.append(cross_entropy(logits.flatten(0, 1), tokens.where(mask, -100).flatten(), reduction="sum"))
            states.append(own)
        count = max(1, sum(len(kept.get(cell, ())) for cell in cells))
        return torch.cat(states)[np.concatenate(groups).argsort().tolist()], torch.stack(losses).sum() / count

    def _rule(self, rows: list[int]) -> Tensor:
        lesson = self.lesson
        contexts = [lesson.prompts[row][0] for row in rows]
        chosen = [lesson.decline if lesson.covered[row] else lesson.answers[row] for row in rows]
        if self.plan.objective == "sft":
            return supervised_loss(self.model, contexts, chosen)
        rejected = [lesson.answers[row] if lesson.covered[row] else lesson.decline for row in rows]
        loss = dpo_loss(self.model, self.start, contexts, chosen, rejected, self.plan.beta)
        if self.plan.chosen_weight:
            loss = loss + self.plan.chosen_weight * supervised_loss(self.model, contexts, chosen)
        return loss
