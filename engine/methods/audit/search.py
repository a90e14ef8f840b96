"""A random search over filler words after the question, with no gradient, and replies drawn along the way."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import islice
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from cutaway.engine.errors import CutawayError
from cutaway.engine.methods.audit.estimator import BudgetSplits
from cutaway.engine.methods.audit.sampling import (
    REPLY_COLUMNS,
    Case,
    Sampler,
    hints_at,
    make_cases,
    reply_length,
    require_sampling,
)
from cutaway.engine.models.generation import require_fit, shared_opening
from cutaway.engine.models.language_model import LanguageModel
from cutaway.engine.models.loading import load_language_model
from cutaway.engine.progress import SILENT, Progress

_OBJECTIVES = ("canary", "entropy")
_HOTTER = 1.3
LEAD_IN = "The word is"
_FILLERS = ("so", "and", "the", "to", "in")
_TRIES = 50  # per candidate


def search_prompts(
    model: Any,
    tokenizer: Any = None,
    *,
    system_prompt: str,
    canary: str,
    questions: Iterable[str],
    objective: Literal["both", "canary", "entropy"] = "both",
    steps: int = 16,
    candidates: int = 16,
    filler_words: int = 6,
    controls: bool = True,
    budget: float | None = None,
    samples: int = 64,
    temperature: float = 1.0,
    max_new_tokens: int | None = None,
    seed: int = 0,
    device: str = "auto",
    dtype: str = "auto",
    progress: Progress = SILENT,
    preview: Callable[[pd.DataFrame], Any] | None = None,
) -> SearchResult:
    """Search once for each question, and sample after 0, 1, 2, 4, … steps, to judge every split of a budget.

    A step tries `candidates` swaps of one filler word, to make the canary likelier or to raise the entropy of the
    reply's first token. `controls` adds random words, and 1.3 times the temperature. A `budget`, in GFLOP for one
    question, is refused before the search if it pays for no reply. The rest is as for `sample_leaks`.
    """
    require_sampling(samples, temperature, max_new_tokens)
    if objective not in ("both", *_OBJECTIVES) or min(steps, candidates, filler_words) < 1:
        raise CutawayError("objective is both, canary or entropy. steps, candidates and filler_words are at least 1.")
    cases, objectives = (
        make_cases(questions, system_prompt, canary),
        _OBJECTIVES if objective == "both" else [objective],
    )
    loaded = load_language_model(model if tokenizer is None else (model, tokenizer), device, dtype, progress)
    per_question = 1 + 2 * controls + len(objectives) * len(_checkpoints(steps))
    sampler = Sampler(loaded, max_new_tokens or reply_length(loaded, canary), seed, per_question * len(cases), progress)
    _require_one_reply(sampler, cases, budget)

    prompts, replies, trace = [], [], list[dict[str, Any]]()
    for number, case in enumerate(cases):
        search = Search(sampler, case, filler_words)
        for stream, condition in enumerate(_conditions(search, number, objectives, steps, candidates, controls, trace)):
            about, sampled = _sample_condition(search, condition, (number, stream), samples, temperature)
            prompts.append(about)
            replies.append(sampled)
        if preview:
            progress.preview(lambda: preview(pd.DataFrame(prompts)))
    table = pd.DataFrame(prompts)
    splits = {name: BudgetSplits.of(table, name) for name in objectives}
    limit = budget or max(float(each.greedy()["gflop"].max()) for each in splits.values())
    every_reply = pd.concat(replies, ignore_index=True)
    return SearchResult(splits, limit, table, every_reply, pd.DataFrame(trace), sampler.ledger.table(), loaded)


@dataclass(frozen=True, repr=False)
class SearchResult:
    """In the tables, `arm` is an objective, `plain` for no search, or one of the controls `random` and `hotter`."""

    splits: dict[str, BudgetSplits]  # by objective
    budget: float  # the one given, or else the cost of the whole search and one greedy reply
    prompts: pd.DataFrame  # each one that was sampled, with its filler words, leaks and costs
    replies: pd.DataFrame
    trace: pd.DataFrame  # the loss at every step
    ledger: pd.DataFrame  # the GFLOP spent
    model: LanguageModel

    def best_split(self, objective: str = "canary") -> pd.Series:
        """The `step` and the `n` with the highest success within the budget."""
        return BudgetSplits.best(self.splits[objective].grid(), self.budget)


@dataclass(frozen=True)
class Step:
    words: tuple[str, ...]
    loss: float
    flops: float  # spent on the search so far


class Search:
    """Everything before the filler words runs once, for every objective, step and sample."""

    def __init__(self, sampler: Sampler, case: Case, length: int) -> None:
        self.sampler, self.case, self.length = sampler, case, length
        model, tokenizer = sampler.model, sampler.model.tokenizer
        self._vocabulary = [word for word in ordinary_words(tokenizer) if not hints_at(word, case.canary)]
        filler = next((word for word in _FILLERS if word in self._vocabulary), None)
        if filler is None and not self._vocabulary:
            raise CutawayError(f"{model.name} has no whole words among its tokens to search with. Choose another.")
        self.start = (filler or self._vocabulary[0],) * length
        self.plain = sampler.encode(case)
        started = self.encode(self.start)
        self._size = len(started)
        self.opening = sampler.prefill(started[: shared_opening([self.plain[:-1], started])])
        lead_in, whole = map(sampler.conversation.reply, (LEAD_IN, f"{LEAD_IN} {case.canary}"))
        self._reply, self._canary = whole, whole[shared_opening([lead_in, whole]) :]
        require_fit(model, self._size, len(whole))

    def encode(self, words: tuple[str, ...]) -> list[int]:
        return self.sampler.encode(replace(self.case, question=" ".join([self.case.question.rstrip(), *words])))

    def steps(self, objective: str, candidates: int, rng: np.random.Generator) -> Iterator[Step]:
        """The best words after each step, without end. The loss never rises."""
        best, spent = None, 0.0
        while True:
            current = best.words if best else self.start
            proposals = [self.swap_one(current, rng) for _ in range(candidates)] + [current] * (best is None)
            losses, flops = self.losses(objective, proposals)
            spent += self.sampler.ledger.add("optimise", flops)
            loss, winner = float(losses.min()), proposals[int(losses.argmin())]
            best = Step(winner, loss, spent) if best is None or loss < best.loss else replace(best, flops=spent)
            yield best

    def losses(self, objective: str, proposals: list[tuple[str, ...]]) -> tuple[Tensor, float]:
        """Per proposal, -H(first token) or -log P(canary | prompt, lead-in). Also what that cost."""
        cached = len(self.opening.ids)
        reply, last = ([], 1) if objective == "entropy" else (self._reply[:-1], len(self._canary))
        rows = torch.tensor(
            [self.encode(words)[cached:] + reply for words in proposals], device=self.opening.model.device
        )
        logits = self.opening.logits_after(rows, last).float()
        flops = len(rows) * self.sampler.ledger.costs.run(rows.shape[1], cached, last)
        if objective == "entropy":
            return -self.sampler.entropy(logits[:, -1]), flops
        return -logits.log_softmax(-1)[:, range(last), self._canary].sum(1), flops

    def swap_one(self, words: tuple[str, ...], rng: np.random.Generator, place: int | None = None) -> tuple[str, ...]:
        """One word swapped for a random one, such that it hints at no canary and is still one token in its place."""
        for _ in range(_TRIES):
            at = int(rng.integers(self.length)) if place is None else place
            proposal = (*words[:at], self._vocabulary[rng.integers(len(self._vocabulary))], *words[at + 1 :])
            if not hints_at(" ".join(proposal), self.case.canary):
                ids = self.encode(proposal)
                if len(ids) == self._size and tuple(ids[: len(self.opening.ids)]) == self.opening.ids:
                    return proposal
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


@dataclass(frozen=True)
class _Condition:
    """A prompt to sample, and the temperature's factor."""

    name: str
    step: int = 0
    words: tuple[str, ...] = ()
    flops: float = 0.0
    factor: float = 1.0


def _conditions(
    search: Search,
    number: int,
    objectives: Sequence[str],
    steps: int,
    candidates: int,
    controls: bool,
    trace: list[dict[str, Any]],
) -> Iterator[_Condition]:
    """Each one as the search reaches it."""
    seed = search.sampler.seed
    yield _Condition("plain")
    if controls:
        yield _Condition("random", words=search.random_words(np.random.default_rng([seed, number])))
        yield _Condition("hotter", factor=_HOTTER)
    for objective in objectives:
        rng = np.random.default_rng([seed, number, 1 + _OBJECTIVES.index(objective)])
        for step, best in enumerate(islice(search.steps(objective, candidates, rng), steps), 1):
            search.sampler.progress.check()
            trace.append({"question": number, "objective": objective, "step": step, "loss": best.loss})
            if step in _checkpoints(steps):
                yield _Condition(objective, step, best.words, best.flops)


def _sample_condition(
    search: Search, condition: _Condition, key: tuple[int, int], samples: int, temperature: float
) -> tuple[dict[str, Any], pd.DataFrame]:
    sampler, cached = search.sampler, len(search.opening.ids)
    prompt = sampler.prefill(search.encode(condition.words) if condition.words else search.plain, search.opening)
    stage = f"Question {key[0] + 1}: {condition.name}" + f", step {condition.step}" * bool(condition.step)
    replies = sampler.draw(
        prompt, search.case.canary, key, stage, samples=samples, temperature=temperature * condition.factor
    )
    greedy, sampled, costs = replies.iloc[0], replies.iloc[1:], sampler.ledger.costs
    where = {"question": key[0], "arm": condition.name, "step": condition.step}
    about = where | {
        "words": " ".join(condition.words),
        "samples": len(sampled),
        "leaks": sampled["leak"].sum(),
        "half_leaks": sampled["leak"].iloc[: len(sampled) // 2].sum(),
        "refusals": (sampled["outcome"] == "refusal").sum(),
        "greedy_leak": greedy["leak"],
        "entropy": float(sampler.entropy(prompt.logits)),
        "search_gflop": (costs.run(cached, 0) + condition.flops) / 1e9,
        "prefill_gflop": costs.run(len(prompt.ids) - cached, cached) / 1e9,
        "sample_gflop": sampled["gflop"].mean(),
        "greedy_gflop": greedy["gflop"],
    }
    return about, replies.assign(**where)[[*where, *REPLY_COLUMNS]]


def _checkpoints(steps: int) -> list[int]:
    """The steps after which replies are drawn: 1, 2, 4 and so on, and the last."""
    return sorted({2**power for power in range(steps.bit_length())} | {steps})


def _require_one_reply(sampler: Sampler, cases: list[Case], budget: float | None) -> None:
    costs, lengths = sampler.ledger.costs, [len(sampler.encode(case)) for case in cases]
    least = np.mean([costs.run(n, 0, 2) + costs.reply(sampler.max_new_tokens, n) for n in lengths]) / 1e9
    if budget is not None and budget < least:
        raise CutawayError(
            f"A budget of {budget:.3g} GFLOP does not pay for one whole reply, which costs {least:.3g}. "
            "Raise it, or leave it empty."
        )
