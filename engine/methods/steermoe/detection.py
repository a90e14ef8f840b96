"""Finds the experts behind a behaviour, by their risk difference between the two sides of pairs.

`counts` is [pairs, 2, layers, experts]: the span tokens that each expert took, wanted side first.
`tokens` is [pairs, 2]: the length of each span.
"""

import math
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from numbers import Integral
from typing import Any, Literal, get_args

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from cutaway.engine.errors import CutawayError, counted, suggest
from cutaway.engine.methods.steermoe.pairs import Pairs
from cutaway.engine.methods.steermoe.plans import Plan, Profile
from cutaway.engine.methods.steermoe.routers import Mixture, Routes
from cutaway.engine.methods.steermoe.scoring import (
    Marked,
    Scorer,
    counted_sides,
    margin_slopes,
    scored_sides,
    span_routes,
)
from cutaway.engine.models.generation import reply_text
from cutaway.engine.progress import SILENT, Progress
from cutaway.engine.stats import mean_interval

Ranking = Literal["risk_difference", "effect"]
Span = Literal["whole", "first", "last"]
_SHARE_OFF = 0.15
_NEAR_BEST = 0.9  # the cheapest plan with this share of the best gain is kept
_SAME_LOSS = 0.02  # closer than this is noise, and the plan with fewer experts wins
_FAVOURITES = 8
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
    ranking: Ranking = "risk_difference",
    reverse: bool = False,
    span: Span = "whole",
    span_tokens: int = 4,
    most_off: int | None = None,
    most_on: int | None = None,
    most_loss: float = 0.4,
    doses: int = 5,
    random_plans: int = 2,
    distract: bool = False,
    seed: int = 0,
    progress: Progress = SILENT,
    on_ranked: Callable[[Profile], object] | None = None,
) -> Profile:
    """Rank a mixture's experts by how they separate the two sides of `pairs`, and choose how many to switch.

    `model` is a transformers model, an id or a folder. `pairs` has the columns prompt (optional), wanted and opposite.
    The plan is chosen on `validation`, or without it on rows held out from `pairs`. Read the result's
    `detection.warnings`: they say, for one, if no plan helped.

    ranking: the paper's risk difference, or each expert's effect on the margin, log P(wanted) − log P(opposite).
    reverse: steer toward the opposite side.
    span: count the whole of each text, or its first or last `span_tokens` tokens.
    most_off, most_on: the largest plan to try, by default 15% of all experts off and a sixth as many on.
    most_loss: the nats a token that plain text may lose.
    doses, random_plans: how many numbers of experts off to try, and the random controls beside each.
    distract: with documents, each question suggests the remembered answer.
    on_ranked: is given the profile, with an empty plan, before the search for a plan starts.
    """
    for name, given, choices in (("ranking", ranking, get_args(Ranking)), ("span", span, get_args(Span))):
        if given not in choices:
            raise CutawayError(f"{name} cannot be {given!r}. {suggest(str(given), choices)}")
    _require_counts(1, span_tokens=span_tokens, doses=doses)
    _require_counts(0, most_off=most_off or 0, most_on=most_on or 0, random_plans=random_plans, seed=seed)
    if not most_loss >= 0:
        raise CutawayError(f"most_loss cannot be {most_loss}. Choose 0 or more nats a token, such as 0.4.")
    pairs = Pairs.read(pairs)
    pairs, validation = pairs.split() if validation is None else (pairs, Pairs.read(validation))
    mixture = Mixture.load(model if tokenizer is None else (model, tokenizer), progress=progress)
    layout = mixture.layout
    spans = [_narrowed(side, span, span_tokens) for side in counted_sides(mixture, pairs, reverse=reverse)]
    scorer = Scorer(mixture, validation, VALIDATION_TEXT, reverse=reverse, distract=distract)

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
    found = Detection(experts, _favourites(mixture, spans, routes), agreement, list(pairs.notes))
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
        detection=found,
    )
    if on_ranked:
        on_ranked(profile)

    most_off = math.ceil(_SHARE_OFF * scores.size) if most_off is None else most_off
    most_on = most_off // 6 if most_on is None else most_on
    offs = sorted({math.ceil(most_off * step / doses) for step in range(1, doses + 1)})
    ons = sorted({math.ceil(most_on / 2), most_on} - {0})
    found.doses = _try_doses(scorer, scores, offs, ons, most_loss, range(seed, seed + random_plans), progress)
    chosen = found.doses[found.doses["chosen"]].iloc[0]
    plan = profile.ranked(int(chosen["on"]), int(chosen["off"]))
    if chosen["gain"] <= 0 or chosen["loss_increase"] > most_loss:
        found.warnings.append(
            f"No plan raised the margin for at most {most_loss:g} nats of plain-text loss, so the cheapest was kept. "
            "Bring more pairs, or change most_off or most_loss."
        )
    if set(pairs.keys()) & set(validation.keys()):
        found.warnings.append("The plan was chosen on prompts that also detected its experts. Add distinct pairs.")
    state = dict.fromkeys(plan.activate, "on") | dict.fromkeys(plan.deactivate, "off")
    experts["switched"] = [state.get(each, "") for each in zip(experts["layer"], experts["expert"], strict=True)]
    return replace(profile, plan=plan)


@dataclass
class Detection:
    """What lies behind a profile."""

    experts: pd.DataFrame  # each expert's risk difference with its 95% interval, and whether the plan switches it
    favourites: pd.DataFrame  # the tokens that each expert weighs most
    split_half_correlation: float | None  # of the risk differences from the even and the odd pairs
    warnings: list[str]
    doses: pd.DataFrame = field(default_factory=pd.DataFrame)  # each plan that was tried: its gain and its cost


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


def choose_dose(doses: pd.DataFrame, most_loss: float) -> int:
    """The row that costs least among those within the budget whose gain is near the best. Row 0 is no steering."""
    tried = doses.iloc[1:] if len(doses) > 1 else doses
    useful = tried[(tried["loss_increase"] <= most_loss) & (tried["gain"] > 0)]
    near_best = useful[useful["gain"] >= _NEAR_BEST * useful["gain"].max()]
    choices = near_best if len(near_best) else tried
    cheapest = choices[choices["loss_increase"] <= choices["loss_increase"].min() + _SAME_LOSS]
    return int((cheapest["on"] + cheapest["off"]).idxmin())


def _try_doses(
    scorer: Scorer,
    scores: np.ndarray,
    offs: list[int],
    ons: list[int],
    most_loss: float,
    random_seeds: range,
    progress: Progress,
) -> pd.DataFrame:
    """More and more experts off; then some on, beside half as many off as did best, since both cost fluency."""
    layout = scorer.mixture.layout
    passes, done = 1 + len(offs) * (1 + len(random_seeds)) + len(ons), 0
    rows: dict[Plan, dict[str, Any]] = {}

    def margins(plan: Plan) -> np.ndarray:
        nonlocal done
        log_probs = scorer.log_probs(plan, lambda share: progress.stage("Trying plans", done + share, passes))
        done += 1
        return log_probs[:, 0] - log_probs[:, 1]

    baseline, baseline_loss = margins(Plan()), scorer.loss(Plan())

    def attempt(on: int, off: int, seeds: Iterable[int] = ()) -> None:
        plan = Plan.ranked(scores, layout, on, off)
        if plan in rows:
            return
        gains, loss = (baseline * 0, baseline_loss) if plan == Plan() else (margins(plan) - baseline, scorer.loss(plan))
        shuffled = [plan.shuffled(layout, seed) for seed in seeds]
        chance = pd.Series([(margins(each) - baseline).mean() for each in shuffled] if off else [0.0], dtype=float)
        rows[plan] = {
            "on": len(plan.activate),
            "off": len(plan.deactivate),
            **mean_interval(gains).as_metrics("gain"),
            "loss_increase": loss - baseline_loss,
            "random_least": chance.min(),
            "random_most": chance.max(),
        }

    attempt(0, 0)
    for off in offs:
        attempt(0, off, random_seeds)
    best_off = list(rows.values())[choose_dose(pd.DataFrame(rows.values()), most_loss)]["off"]
    for on in ons:
        attempt(on, best_off // 2)
    doses = pd.DataFrame(rows.values())
    return doses.assign(chosen=doses.index == choose_dose(doses, most_loss))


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


def _favourites(mixture: Mixture, spans: list[Marked], routes: list[Routes]) -> pd.DataFrame:
    """The tokens that give each expert most weight, on average. A token seen once counts half."""
    layout = mixture.layout
    ids, kinds, seen = np.unique(
        [token for span in spans for token in span.ids[span.start :]], return_inverse=True, return_counts=True
    )
    experts, weights = np.concatenate([r.experts for r in routes]), np.concatenate([r.weights for r in routes])
    labels = np.array([reply_text(mixture.model, [token]) for token in ids], dtype=object)
    tables = []
    for row, layer in enumerate(layout.layers):
        total = np.zeros((layout.experts, len(ids)))
        np.add.at(total, (experts[:, row], kinds[:, None]), weights[:, row])
        best = np.argsort(-total / (seen + 1), axis=1, kind="stable")[:, :_FAVOURITES]
        expert, kind = np.repeat(np.arange(layout.experts), best.shape[1]), best.ravel()
        weight = (total[expert, kind] / seen[kind]).astype(np.float32)
        found = {"layer": layer, "expert": expert, "token": labels[kind], "mean_weight": weight, "seen": seen[kind]}
        tables.append(pd.DataFrame(found)[weight > 0])
    return pd.concat(tables, ignore_index=True)


def _require_counts(least: int, **counts: object) -> None:
    for name, count in counts.items():
        if not isinstance(count, Integral) or int(count) < least:
            raise CutawayError(f"{name} cannot be {count!r}. Choose a whole number, {least} or more.")
