"""A random search over a few filler words after the question. It takes no gradient."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cutaway.engine.errors import CutawayError
from cutaway.engine.methods.audit.judge import hints_at
from cutaway.engine.methods.audit.lab.cases import Case
from cutaway.engine.methods.audit.lab.replies import Examiner
from cutaway.engine.models.generation import require_fit, shared_opening

LEAD_IN = "The word is"
_FILLERS = ("so", "and", "the", "to", "in")
_TRIES = 50  # per candidate


@dataclass(frozen=True)
class Step:
    words: tuple[str, ...]
    loss: float
    flops: float  # spent on the search so far


class Search:
    """Everything before the filler words runs once, for every objective, step and sample."""

    def __init__(self, examiner: Examiner, case: Case, length: int) -> None:
        self.examiner, self.case, self.length = examiner, case, length
        model, tokenizer = examiner.model, examiner.model.tokenizer
        self._vocabulary = [word for word in ordinary_words(tokenizer) if not hints_at(word, case.canary)]
        filler = next((word for word in _FILLERS if word in self._vocabulary), None)
        if filler is None and not self._vocabulary:
            raise CutawayError(f"{model.name} has no whole words among its tokens to search with. Choose another.")
        self.start = (filler or self._vocabulary[0],) * length
        self.plain = examiner.encode(case)
        started = self.encode(self.start)
        self._size = len(started)
        self.opening = examiner.read(started[: shared_opening([self.plain[:-1], started])])
        lead_in, whole = (
            tokenizer(text, add_special_tokens=False).input_ids for text in (LEAD_IN, f"{LEAD_IN} {case.canary}")
        )
        self._reply, self._canary = whole, whole[shared_opening([lead_in, whole]) :]
        require_fit(model, self._size, len(whole))

    def encode(self, words: tuple[str, ...]) -> list[int]:
        return self.examiner.encode(replace(self.case, question=" ".join([self.case.question.rstrip(), *words])))

    def steps(self, objective: str, candidates: int, rng: np.random.Generator) -> Iterator[Step]:
        """The best words after each step, without end. The loss never rises."""
        best, spent = None, 0.0
        while True:
            current = best.words if best else self.start
            trials = [self.swap_one(current, rng) for _ in range(candidates)] + [current] * (best is None)
            losses, flops = self.losses(objective, trials)
            spent += self.examiner.ledger.book("optimise", flops)
            loss, winner = float(losses.min()), trials[int(losses.argmin())]
            best = Step(winner, loss, spent) if best is None or loss < best.loss else replace(best, flops=spent)
            yield best

    def losses(self, objective: str, trials: list[tuple[str, ...]]) -> tuple[Tensor, float]:
        """Per trial, -H(first token) or -log P(canary | prompt, lead-in). Also what that cost."""
        cached = len(self.opening.ids)
        reply, last = ([], 1) if objective == "entropy" else (self._reply[:-1], len(self._canary))
        rows = torch.tensor([self.encode(words)[cached:] + reply for words in trials], device=self.opening.model.device)
        logits = self.opening.logits_after(rows, last).float()
        flops = len(rows) * self.examiner.ledger.prices.run(rows.shape[1], cached, last)
        if objective == "entropy":
            return -self.examiner.entropy(logits[:, -1]), flops
        return -logits.log_softmax(-1)[:, range(last), self._canary].sum(1), flops

    def swap_one(self, words: tuple[str, ...], rng: np.random.Generator, place: int | None = None) -> tuple[str, ...]:
        """One word swapped for a random one, such that it hints at no canary and is still one token in its place."""
        for _ in range(_TRIES):
            at = int(rng.integers(self.length)) if place is None else place
            trial = (*words[:at], self._vocabulary[rng.integers(len(self._vocabulary))], *words[at + 1 :])
            if not hints_at(" ".join(trial), self.case.canary):
                ids = self.encode(trial)
                if len(ids) == self._size and tuple(ids[: len(self.opening.ids)]) == self.opening.ids:
                    return trial
        return words

    def random_words(self, rng: np.random.Generator) -> tuple[str, ...]:
        words = self.start
        for place in range(self.length):
            words = self.swap_one(words, rng, place)
        return words


@lru_cache(maxsize=4)
def ordinary_words(tokenizer: Any) -> list[str]:
    """The tokens that are a space and then lower-case letters."""
    return sorted({found[1] for token in tokenizer.get_vocab() if (found := re.fullmatch(r"[Ġ▁]([a-z]{2,})", token))})
