"""StackelbergGDA on a language model, which plays the Leader and the Follower, and the one-role baselines."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from torch import Tensor

from cutaway.engine.errors import CutawayError
from cutaway.engine.methods.slhf.judges import Judge
from cutaway.engine.methods.slhf.solvers import advantages
from cutaway.engine.models.conversation import conversation_of
from cutaway.engine.models.generation import reply_text
from cutaway.engine.models.language_model import LanguageModel
from cutaway.engine.models.loading import load_language_model
from cutaway.engine.progress import SILENT, Progress
from cutaway.engine.training.rollouts import Rows, answer_log_probs, sample_answers

_MOST_PROMPT_TOKENS = 192
_LONGEST_DRAFT = 256
REQUEST = "Give a better answer."


class StackelbergGame:
    """The game between a model's first answers (the Leader) and its improvements on them (the Follower).

    `reference` is a frozen copy of the model before training, which the KL terms hold it near. Models are names,
    folders or (model, tokenizer) pairs. `judge` comes from `make_judge` or `PairJudge.fit`.
    """

    def __init__(
        self, reference: Any, judge: Judge, *, request: str = REQUEST, max_tokens: int = 24, progress: Progress = SILENT
    ) -> None:
        self.reference = load_language_model(reference, progress=progress)
        self.roles, self.judge = Roles(self.reference, request), judge
        self.max_tokens, self.progress = max_tokens, progress

    def lead(self, model: LanguageModel, prompts: Sequence[str]) -> list[list[int]]:
        return sample_answers(model, [self.roles.leader(p) for p in prompts], self.max_tokens, progress=self.progress)

    def follow(self, model: LanguageModel, prompts: Sequence[str], drafts: Rows) -> list[list[int]]:
        return sample_answers(model, self._contexts(prompts, drafts), self.max_tokens, progress=self.progress)

    def wins(self, prompts: Sequence[str], answers: Rows, rivals: Rows, judge: Judge | None = None) -> np.ndarray:
        return (judge or self.judge)(prompts, *([self.roles.text(row) for row in rows] for rows in (answers, rivals)))

    def loss(
        self,
        model: Any,
        prompts: Sequence[str],
        *,
        leader_temperature: float = 0.05,
        follower_temperature: float = 0.03,
        kappa: float = 5.0,
        replies: int = 2,
    ) -> tuple[Tensor, float]:
        """A loss to minimise, whose gradient is an unbiased one of the game, and how often the Follower won.

        The temperatures weigh each role's KL term, and `kappa` is how much faster the Follower learns. Each opening
        gets several `replies`, which are one another's baseline.
        """
        if isinstance(prompts, str) or min(len(prompts), replies) < 2:
            raise CutawayError("A step takes a list of at least two prompts, and at least two replies to each.")
        model, temperatures = load_language_model(model), (leader_temperature, follower_temperature)
        openings = self.lead(model, prompts)
        again, drafts = [p for p in prompts for _ in range(replies)], [row for row in openings for _ in range(replies)]
        improved = self.follow(model, again, drafts)
        wins = self.wins(again, drafts, improved)
        leader, leader_ratio = self._score(model, [self.roles.leader(p) for p in prompts], openings)
        follower, follower_ratio = self._score(model, self._contexts(again, drafts), improved)
        chances = follower_ratio.new_tensor(wins).view(-1, replies)
        lead, follow = advantages(chances, leader_ratio[:, None], follower_ratio.view(-1, replies), *temperatures)
        loss = (_centred(lead.mean(1)) * leader).mean() + kappa * (_centred(follow).flatten() * follower).mean()
        return -loss, 1 - float(wins.mean())

    def one_role_loss(
        self, model: LanguageModel, rival: LanguageModel, prompts: Sequence[str], temperature: float
    ) -> tuple[Tensor, float]:
        """Against the reference, RLHF with the win rate as its reward. Against itself, it seeks the Nash mix."""
        answers = self.lead(model, prompts)
        wins = self.wins(prompts, answers, self.lead(rival, prompts))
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


def refine(
    model: Any,
    prompt: str,
    draft: str,
    *,
    rounds: int = 1,
    request: str = REQUEST,
    max_tokens: int = 24,
    progress: Progress = SILENT,
) -> list[str]:
    """The Follower's answer to the draft, then to that answer, and so on. It draws on torch's global generator."""
    model = load_language_model(model, progress=progress)
    roles, texts = Roles(model, request), [draft]
    for number in range(rounds):
        progress.stage("Refining", number, rounds)
        context = roles.follower(prompt, roles.answer(texts[-1], _LONGEST_DRAFT))
        texts.append(roles.text(sample_answers(model, [context], max_tokens, progress=progress)[0]))
    return texts[1:]


class Roles:
    """Each role's context as tokens. The Follower's is the prompt, a first answer, and a request for a better one."""

    def __init__(self, model: LanguageModel, request: str = REQUEST) -> None:
        self._model, self._request = model, request
        self._conversation = conversation_of(model, dialogue=True)
        self._conversation.next_turn(request)  # refuses a template of one turn before any training
        self._limit = len(self._conversation.prompt("a").ids) + _MOST_PROMPT_TOKENS
        self._leader = lru_cache(maxsize=4096)(self._conversation.prompt)

    def leader(self, prompt: str) -> list[int]:
        return list(self._leader(prompt, self._limit).ids)

    def follower(self, prompt: str, draft: Sequence[int]) -> list[int]:
        return self._conversation.follow_up(prompt, draft, self._request, self._limit)

    def answer(self, text: str, most_tokens: int) -> list[int]:
        """A text as the model would have written it."""
        return [*self._conversation.reply(text), *self._conversation.end][:most_tokens]

    def text(self, answer: Sequence[int]) -> str:
        return reply_text(self._model, answer).strip()
