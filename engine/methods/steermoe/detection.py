"""Finds the experts behind a behaviour, by their risk difference between the two sides of pairs.

`counts` is [pairs, 2, layers, experts]: the span tokens that each expert took, wanted side first.
`tokens` is [pairs, 2]: the length of each span.
"""

import math
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from numbers import Integral
from typing import Any, Literal, get_args

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from cutaway.engine.errors import CutawayError, counted, suggest
from cutaway.engine.methods.steermoe.judges import (
    VALIDATION_QUESTIONS,
    Judge,
    JudgeFunction,
    Known,
    judge_for,
    verdict_of,
)
from cutaway.engine.methods.steermoe.pairs import Pairs
from cutaway.engine.methods.steermoe.plans import Layout, Plan, Profile
from cutaway.engine.methods.steermoe.routers import Mixture, Routes
from cutaway.engine.methods.steermoe.scoring import (
    REPLY_TOKENS,
    Marked,
    Scorer,
    counted_sides,
    margin_slopes,
    scored_sides,
    span_routes,
)
from cutaway.engine.methods.steermoe.search import search
from cutaway.engine.models.generation import reply_text
from cutaway.engine.progress import SILENT, Progress

Ranking = Literal["risk_difference", "effect"]
Span = Literal["whole", "first", "last"]
_FAVOURITES = 5
_LEAST_KNOWN = 0.5  # of the known answers, for a loss among them to show
# Model-written passages. The loss on them is the fluency that guides the choice of a plan.
VALIDATION_TEXT = (
    "The ferry leaves the harbour at seven each morning and reaches the island a little before nine. In winter the "
    "crossing can be rough, and passengers are advised to stay inside. Most of them are teachers and nurses who work "
    "on the island during the week and return to the mainland on Friday.",
    "A battery stores energy in chemical form. When it is connected to a circuit, electrons flow from one electrode "
    "to the other, and the reaction continues until the materials are used up. In a rechargeable battery, an outside "
    "current drives the same reaction in the opposite direction.",
    "She had meant to leave early, but the rain kept her in the shop until it was nearly dark. The owner made a pot "
    "of coffee and told her about the years when the street had been full of tailors. By the time she stepped "
    "outside, the last bus had already gone.",
)


def detect_experts(
    model: Any,
    pairs: Pairs | pd.DataFrame | str | os.PathLike[str],
    validation: Pairs | pd.DataFrame | str | os.PathLike[str] | None = None,
    *,
    tokenizer: Any = None,
    judge: JudgeFunction | None = None,
    ranking: Ranking = "effect",
    reverse: bool = False,
    span: Span = "whole",
    span_tokens: int = 4,
    most_off: int | None = None,
    most_on: int | None = None,
    most_damage: float = 0.05,
    most_loss: float = 0.4,
    known: Known = VALIDATION_QUESTIONS,
    reply_tokens: int = REPLY_TOKENS,
    doses: int = 4,
    random_plans: int = 3,
    distract: bool = False,
    seed: int = 0,
    progress: Progress = SILENT,
    on_ranked: Callable[[Profile], object] | None = None,
) -> Profile:
    """Rank a mixture's experts by how they separate the two sides of `pairs`, and choose how many to switch.

    `model` is a transformers model, an id or a folder. `pairs` has the columns prompt (optional), wanted and opposite.
    The plan is chosen on `validation`, or without it on rows held out from `pairs`. If no plan's gain can be told from
    zero and from random plans within the budgets, the profile's plan is empty and its `problem` says why.

    judge: `judge(prompt, reply)` says whether a generated reply is like the wanted side. See also `Judge`. Without
        one, the plan is chosen on the margin, log P(wanted) − log P(opposite), which otherwise only filters plans.
    ranking: each expert's effect on the margin, or the paper's risk difference.
    reverse: steer toward the opposite side.
    span: count the whole of each text, or its first or last `span_tokens` tokens.
    most_off, most_on: the plan at full strength. By default none is on, and 6% of the experts are off, or up to 48.
    most_damage, known: the share of questions with known answers that may be lost, and those, as {question: answer}.
    most_loss: the nats a token that plain text may lose.
    reply_tokens: the most in a generated reply.
    doses, random_plans: how many strengths to try, and the random controls that a plan must beat.
    distract: with documents, each question suggests the remembered answer.
    on_ranked: is given the profile, with an empty plan, before the search for a plan starts.
    """
    for name, given, choices in (("ranking", ranking, get_args(Ranking)), ("span", span, get_args(Span))):
        if given not in choices:
            raise CutawayError(f"{name} cannot be {given!r}. {suggest(str(given), choices)}")
    _require_counts(1, span_tokens=span_tokens, doses=doses, reply_tokens=reply_tokens)
    _require_counts(0, most_off=most_off or 0, most_on=most_on or 0, random_plans=random_plans, seed=seed)
    if not most_loss >= 0:
        raise CutawayError(f"most_loss cannot be {most_loss}. Choose 0 or more nats a token, such as 0.4.")
    if not 0 <= most_damage <= 1:
        raise CutawayError(f"most_damage cannot be {most_damage}. Choose a share from 0 to 1, such as 0.05.")
    if not (isinstance(known, Mapping) and known and all(map(_is_answer, known.values()))):
        raise CutawayError('known takes questions with their answers as text, such as {"What is 6 times 7?": "42"}.')
    pairs = Pairs.read(pairs)
    pairs, validation = pairs.split() if validation is None else (pairs, Pairs.read(validation))
    notes = [*pairs.notes, *_judge_notes(pairs, judge, distract)]
    mixture = Mixture.load(model if tokenizer is None else (model, tokenizer), progress=progress)
    layout = mixture.layout
    spans = [_narrowed(side, span, span_tokens) for side in counted_sides(mixture, pairs, reverse=reverse)]
    measures: dict[str, Any] = {"judge": judge, "known": known, "reply_tokens": reply_tokens}
    scorer = Scorer(mixture, validation, VALIDATION_TEXT, reverse=reverse, distract=distract, **measures)

    with mixture.in_use():
        routes = span_routes(mixture, spans, partial(progress.stage, f"Routing {counted(len(pairs), 'pair')}", total=1))
    counts = np.array([each.counts(layout.experts) for each in routes]).reshape(len(pairs), 2, *layout.shape)
    tokens = np.array([len(each.experts) for each in routes]).reshape(-1, 2)
    scores, experts = risk_difference(counts, tokens), _expert_table(counts, tokens, layout.layers)
    if ranking == "effect":
        sides = scored_sides(mixture, pairs, reverse=reverse, distract=distract)
        with mixture.in_use():
            scores = margin_slopes(mixture, sides, partial(progress.stage, "Tracing each expert's effect", total=1))
        experts["effect"] = scores.ravel()

    agreement = split_half_correlation(counts, tokens)
    words = [_words(mixture, *each) for each in zip(spans, routes, strict=True)]
    found = Detection(experts, _favourites(layout, words), _example(layout, words[:2], experts), agreement, notes)
    most_off = max(math.ceil(0.06 * scores.size), min(48, scores.size // 4)) if most_off is None else most_off
    full = Plan.ranked(scores, layout, most_on or 0, most_off)
    if agreement is None:
        found.warnings.append("These pairs are too few or too alike for a split-half correlation. Add more.")
    profile = Profile(
        model=mixture.model.name,
        revision=mixture.model.revision,
        behaviour=None,
        reverse=reverse,
        seen=sorted({*pairs.keys(), *validation.keys()}),
        layout=layout,
        plan=Plan(),
        ranking=ranking,
        scores=scores,
        signature=mixture.model.signature,
        full=(len(full.activate), len(full.deactivate)),
        judge=asdict(judge) if isinstance(judge, Judge) and isinstance(judge.classifier, str | None) else None,
        detection=found,
    )
    if on_ranked:
        on_ranked(profile)

    tried = search(scorer, profile, doses, most_loss, most_damage, range(seed, seed + random_plans), progress)
    found.doses, found.replies, found.known, found.closest = tried.doses, tried.replies, tried.known, tried.closest
    plan = Plan() if tried.problem else profile.at(tried.doses["strength"][tried.closest])
    if tried.problem:
        found.warnings.insert(0, tried.problem)
    elif not random_plans:
        found.warnings.append("The plan was compared with no random plan. Raise random_plans to check it.")
    if (right := tried.doses["known"][0]) < _LEAST_KNOWN:
        found.warnings.append(
            f"Unsteered, the model gives only {right:.0%} of the known answers, so they show little of any damage."
        )
    if set(pairs.keys()) & set(validation.keys()):
        found.warnings.append("The plan was chosen on prompts that also detected its experts. Add distinct pairs.")
    state = dict.fromkeys(plan.activate, "on") | dict.fromkeys(plan.deactivate, "off")
    experts["switched"] = [state.get(each, "") for each in zip(experts["layer"], experts["expert"], strict=True)]
    return replace(profile, plan=plan, problem=tried.problem)


@dataclass
class Detection:
    """What lies behind a profile."""

    experts: pd.DataFrame  # each expert's risk difference with its 95% interval, and whether the plan switches it
    favourites: pd.DataFrame  # the words that each expert weighs most
    example: pd.DataFrame  # the leading experts' weight on each word of the first pair
    split_half_correlation: float | None  # of the risk differences from the even and the odd pairs
    warnings: list[str]
    doses: pd.DataFrame = field(default_factory=pd.DataFrame)  # each strength: its gain, damage and outcome
    replies: pd.DataFrame = field(default_factory=pd.DataFrame)  # to the validation prompts, by strength
    known: pd.DataFrame = field(default_factory=pd.DataFrame)  # to the questions with known answers, by strength
    closest: int = 0  # the row of `doses` that was chosen, or else came nearest


def risk_difference(counts: np.ndarray, tokens: np.ndarray) -> np.ndarray:
    """D = A1 / N1 − A2 / N2."""
    wanted, opposite = rates(counts, tokens)
    return wanted - opposite


def rates(counts: np.ndarray, tokens: np.ndarray) -> np.ndarray:
    """A / N for each side, pooled over pairs: [2, layers, experts]."""
    return counts.sum(0) / tokens.sum(0)[:, None, None]


def half_width(counts: np.ndarray, tokens: np.ndarray) -> np.ndarray:
    """Of D's 95% interval, by the delta method over whole pairs, since the tokens of one text move together."""
    pairs = len(counts)
    if pairs < 2:
        return np.full(counts.shape[2:], np.nan)
    influence = (counts - rates(counts, tokens) * tokens[..., None, None]) / tokens.mean(0)[:, None, None]
    return stdtrit(pairs - 1, 0.975) * (influence[:, 0] - influence[:, 1]).std(0, ddof=1) / np.sqrt(pairs)


def split_half_correlation(counts: np.ndarray, tokens: np.ndarray) -> float | None:
    """How well D from the even pairs agrees with D from the odd ones. None if either half shows nothing."""
    if len(counts) < 2:
        return None
    even, odd = (risk_difference(counts[half::2], tokens[half::2]).ravel() for half in (0, 1))
    return float(np.corrcoef(even, odd)[0, 1]) if even.any() and odd.any() else None


def _judge_notes(pairs: Pairs, judge: JudgeFunction | None, distract: bool) -> list[str]:
    """Tries the judge on the pairs' own texts, so that a mistake in it shows before any model is loaded."""
    if (judge := judge_for(pairs, judge, distract)) is None:
        return ["With no judge, plans are compared by the pairs' log-odds alone. Read the replies, or give a judge."]
    verdicts = [[verdict_of(judge, prompt, text) for text in texts] for prompt, *texts in pairs.texts(distract)]
    wanted, opposite = np.mean(verdicts, 0)
    note = f"The judge passes {wanted:.0%} of the wanted texts and {opposite:.0%} of the opposite ones. Check both."
    return [note] * bool(wanted <= opposite)


def _is_answer(answer: object) -> bool:
    spellings = answer if isinstance(answer, list | tuple) else [answer]
    return bool(spellings) and all(isinstance(each, str) and each.strip() for each in spellings)


def _narrowed(side: Marked, span: str, span_tokens: int) -> Marked:
    if span == "first":
        return replace(side, ids=side.ids[: side.start + span_tokens])
    if span == "last":
        return replace(side, start=max(side.start, len(side.ids) - span_tokens))
    return side


def _expert_table(counts: np.ndarray, tokens: np.ndarray, layers: tuple[int, ...]) -> pd.DataFrame:
    wanted, opposite = rates(counts, tokens)
    difference, half = wanted - opposite, half_width(counts, tokens)
    columns = {
        "risk_difference": difference,
        "low": (difference - half).clip(-1, 1),
        "high": (difference + half).clip(-1, 1),
        "wanted_rate": wanted,
        "opposite_rate": opposite,
    }
    cells = pd.MultiIndex.from_product([layers, range(wanted.shape[1])], names=["layer", "expert"])
    return pd.DataFrame({name: values.ravel() for name, values in columns.items()}, cells).reset_index()


def _words(mixture: Mixture, span: Marked, routes: Routes) -> list[tuple[str, Routes]]:
    """A span's words, each with the routes of its tokens. A mark of punctuation is a word of its own."""
    ids, words, start = span.ids[span.start :], [], 0
    for end in range(1, len(ids) + 1):
        word, longer = (reply_text(mixture.model, ids[start:stop]) for stop in (end, end + 1))
        is_one = re.fullmatch(r" ?[\w'’-]*\ufffd*", longer) and len(longer) <= 24
        if end == len(ids) or not (is_one or word.endswith("\ufffd")):
            words.append((word.strip(" ") or word, routes[start:end]))
            start = end
    return words


def _mean_weights(routes: Routes, layout: Layout) -> np.ndarray:
    """[L, E], over the tokens."""
    total = np.zeros(layout.shape, np.float32)
    np.add.at(total, (np.arange(len(layout.layers))[:, None], routes.experts), routes.weights)
    return total / len(routes.experts)


def _favourites(layout: Layout, spans: list[list[tuple[str, Routes]]]) -> pd.DataFrame:
    """The words that give each expert most weight, on average. A word seen once counts half."""
    words = [each for span in spans for each in span]
    kinds, labels = pd.factorize(pd.Series([word for word, _ in words]))
    seen, total = np.bincount(kinds), np.zeros((len(labels), *layout.shape), np.float32)
    for kind, (_, routes) in zip(kinds, words, strict=True):
        total[kind] += _mean_weights(routes, layout)
    best = np.argsort(-total.transpose(1, 2, 0) / (seen + 1), axis=-1, kind="stable")[..., :_FAVOURITES]
    (row, expert, _), kind = np.indices(best.shape).reshape(3, -1), best.ravel()
    weight = (total[kind, row, expert] / seen[kind]).round(2).astype(np.float32)
    found = {"layer": np.array(layout.layers)[row], "expert": expert, "token": labels[kind], "mean_weight": weight}
    return pd.DataFrame(found | {"seen": seen[kind]})[weight > 0].reset_index(drop=True)


def _example(layout: Layout, pair: list[list[tuple[str, Routes]]], experts: pd.DataFrame) -> pd.DataFrame:
    lean = experts["risk_difference"]
    leading = {*experts.get("effect", lean).nsmallest(16).index, *lean.nsmallest(8).index, *lean.nlargest(8).index}
    cells = experts.loc[sorted(leading), ["layer", "expert"]]
    return pd.concat(
        [
            cells.assign(side=side, position=position, word=word, weight=weights[cells.index].round(2))
            for side, words in zip(("wanted", "opposite"), pair, strict=True)
            for position, (word, routes) in enumerate(words[:16])
            for weights in [_mean_weights(routes, layout).ravel()]
        ],
        ignore_index=True,
    )


def _require_counts(least: int, **counts: object) -> None:
    for name, count in counts.items():
        if not isinstance(count, Integral) or int(count) < least:
            raise CutawayError(f"{name} cannot be {count!r}. Choose a whole number, {least} or more.")
