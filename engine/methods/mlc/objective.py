"""One step's loss: the rule in English, consistency across languages, and the keep term."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor
from torch.nn.functional import cross_entropy

from cutaway.engine.methods.mlc.lesson import Lesson, prompt_states
from cutaway.engine.methods.mlc.losses import ConsistencyLoss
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
        answers = [lesson.kept.get(cell, [0]) for cell in cells]
        states, logits, tokens, mask = prompt_states(
            self.model, [lesson.prompts[row][language] for row, language in cells], plan.layer, answers
        )
        if plan.keep_weight:
            mask = mask & mask.new_tensor([cell in lesson.kept for cell in cells])[:, None]
            loss = loss + plan.keep_weight * cross_entropy(logits.flatten(0, 1), tokens.where(mask, -100).flatten())
        if pulls and self.consistency:
            loss = loss + self.weight * self.consistency(states.view(len(rows), len(languages), -1))
        return loss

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
