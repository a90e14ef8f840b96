"""Tries a ranking at several strengths, and chooses a plan only if its gain is real and its damage is in budget."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

import numpy as np
import pandas as pd

from cutaway.engine.errors import counted
from cutaway.engine.methods.steermoe.judges import rate_change
from cutaway.engine.methods.steermoe.plans import Plan, Profile
from cutaway.engine.methods.steermoe.scoring import Advance, Scorer
from cutaway.engine.progress import Progress
from cutaway.engine.stats import mean_interval

_HALVINGS = 2
_NEAR_BEST = 0.9  # the smallest plan with this share of the best gain is tried first
_UNSTEERED, _CHOSEN, _PASSED = "unsteered", "chosen", "another was chosen"
_NO_MARGIN, _NO_GAIN = "no clear gain in margin", "no clear gain in replies"
_FACTS, _FLUENCY, _RANDOM = "breaks known answers", "costs fluency", "no better than random"


@dataclass(frozen=True)
class Search:
    doses: pd.DataFrame  # a row for each strength, from 0, with its `outcome`
    replies: pd.DataFrame  # to the validation prompts, by `strength`
    known: pd.DataFrame  # to the questions with known answers, by `strength`
    closest: int  # the row of `doses` that was chosen, or else came nearest
    problem: str | None  # why none was chosen, and what to try


class _Measured:
    """A scorer's measures, each taken once for a plan."""

    def __init__(self, scorer: Scorer) -> None:
        self.judge, self.loss, self._scorer = scorer.judge, cache(scorer.loss), scorer
        self._margins: dict[Plan, np.ndarray] = {}
        self._tables: dict[str, dict[Plan, pd.DataFrame]] = {"replies": {}, "answers": {}}

    def margins(self, plan: Plan, advance: Advance) -> np.ndarray:
        if plan not in self._margins:
            self._margins[plan] = self._scorer.margins(plan, advance)
        return self._margins[plan]

    def table(self, kind: Literal["replies", "answers"], plans: Mapping[Any, Plan], advance: Advance) -> pd.DataFrame:
        kept = self._tables[kind]
        if new := {name: plan for name, plan in plans.items() if plan not in kept}:
            written = getattr(self._scorer, kind)(new, advance)
            kept |= {plan: written[written["plan"] == name] for name, plan in new.items()}
        return pd.concat([kept[plan].assign(plan=name) for name, plan in plans.items()], ignore_index=True)


def search(
    scorer: Scorer, profile: Profile, steps: int, most_loss: float, most_damage: float, seeds: range, progress: Progress
) -> Search:
    """Strengths are spaced as squares, since the first few experts do the most. `seeds` draw the random plans.

    If the only plans that work do too much damage, it halves the gap below the weakest of them, a few times.
    """
    distinct = {profile.at(strength): strength for strength in [(n / steps) ** 2 for n in range(1, steps + 1)]}
    plans = {0.0: Plan()} | {strength: plan for plan, strength in distinct.items() if plan != Plan()}
    measured = _Measured(scorer)
    for _ in range(_HALVINGS + 1):
        found = _choose(measured, profile, dict(sorted(plans.items())), most_loss, most_damage, seeds, progress)
        damaging = found.doses.index[found.doses["outcome"].isin([_FACTS, _FLUENCY])]
        if not found.problem or damaging.empty:
            break
        between = float(found.doses["strength"][[damaging[0] - 1, damaging[0]]].mean())
        if profile.at(between) in plans.values():
            break
        plans[between] = profile.at(between)
    return found


def _choose(
    scorer: _Measured,
    profile: Profile,
    plans: dict[float, Plan],
    most_loss: float,
    most_damage: float,
    seeds: range,
    progress: Progress,
) -> Search:
    margins, doses = _margins(scorer, plans, progress)
    doses["outcome"] = np.where(doses["gain_low"] > 0, _PASSED, _NO_MARGIN)
    doses.loc[0.0, "outcome"] = _UNSTEERED

    # If the margin passes none, the best still writes replies, so that there is something to read.
    passed = [*doses.index[doses["outcome"] == _PASSED]] or [*doses["gain"].iloc[1:].nlargest(1).index]
    written = {strength: plans[strength] for strength in (0.0, *passed)}
    replies = scorer.table("replies", written, _stage(progress, "Writing replies"))
    known = scorer.table("answers", written, _stage(progress, "Asking questions with known answers"))
    doses["known"] = known.groupby("plan")["correct"].mean()
    doses["known_lost"] = (doses["known"][0.0] - doses["known"]).round(9)
    measure, values = "gain", margins
    if scorer.judge:
        measure, values = "shown_gain", {s: rows.to_numpy(float) for s, rows in replies.groupby("plan")["shown"]}
        changes = {s: rate_change(values[0.0], shown).as_metrics(measure) for s, shown in values.items() if s}
        doses["shown"] = replies.groupby("plan")["shown"].mean()
        doses = doses.join(pd.DataFrame({0.0: dict.fromkeys(_bounded(measure), 0.0)} | changes).T)
    for outcome, fails in (
        (_NO_GAIN, ~(doses[f"{measure}_low"] > 0) | doses.index.isin(_unchanged(replies))),
        (_FACTS, doses["known_lost"] > most_damage),
        (_FLUENCY, doses["loss_increase"] > most_loss),
    ):
        doses.loc[fails & (doses["outcome"] == _PASSED), "outcome"] = outcome

    doses["random_least"] = doses["random_most"] = np.nan
    while len(gains := doses[measure][doses["outcome"] == _PASSED]):
        strength = gains.index[gains >= _NEAR_BEST * gains.max()][0]
        doses.loc[strength, "outcome"] = _CHOSEN
        drawn = {seed: plans[strength].shuffled(profile.layout, seed) for seed in seeds}
        if controls := {seed: plan for seed, plan in drawn.items() if plan != plans[strength]}:
            chance = _values(scorer, controls, _stage(progress, "Trying random plans"))
            lifts = chance.mean(1) - values[0.0].mean()
            doses.loc[strength, ["random_least", "random_most"]] = lifts.min(), lifts.max()
            if not beats_random(values[strength], chance):
                doses.loc[strength, "outcome"] = _RANDOM
                continue
        break

    doses["chosen"] = doses["outcome"] == _CHOSEN
    nearness = doses["outcome"].map({_CHOSEN: 4, _RANDOM: 3, _FACTS: 2, _FLUENCY: 2, _NO_GAIN: 1}).fillna(0)
    closest = max(passed, key=lambda s: (nearness[s], doses[measure][s], -s), default=0.0)
    problem = None if doses["chosen"].any() else _problem(doses.loc[closest], len(margins[0.0]), most_loss, most_damage)
    replies, known = (table.rename(columns={"plan": "strength"}) for table in (replies, known))
    return Search(doses.rename_axis("strength").reset_index(), replies, known, [*plans].index(closest), problem)


def beats_random(own: np.ndarray, chance: np.ndarray) -> bool:
    """Whether `own` [rows] is above each of `chance` [plans, rows], and above their mean by a 95% interval."""
    return bool(own.mean() > chance.mean(1).max() and mean_interval(own - chance.mean(0)).low > 0)


def _margins(
    scorer: _Measured, plans: Mapping[float, Plan], progress: Progress
) -> tuple[dict[float, np.ndarray], pd.DataFrame]:
    margins, rows = {}, {}
    for done, (strength, plan) in enumerate(plans.items()):
        margins[strength] = scorer.margins(plan, _stage(progress, "Scoring each strength", done, len(plans)))
        rows[strength] = {
            "on": len(plan.activate),
            "off": len(plan.deactivate),
            **mean_interval(margins[strength] - margins[0.0]).as_metrics("gain"),
            "loss_increase": scorer.loss(plan),
        }
    doses = pd.DataFrame(rows.values(), index=list(rows))
    return margins, doses.assign(loss_increase=doses["loss_increase"] - doses["loss_increase"][0.0])


def _values(scorer: _Measured, plans: Mapping[Any, Plan], advance: Advance) -> np.ndarray:
    """[plans, rows]: what the choice rests on."""
    if scorer.judge:
        return scorer.table("replies", plans, advance)["shown"].to_numpy(float).reshape(len(plans), -1)
    return np.array([scorer.margins(plan, advance) for plan in plans.values()])


def _unchanged(replies: pd.DataFrame) -> list[float]:
    """The strengths at which every reply is the unsteered one."""
    texts = {strength: rows.tolist() for strength, rows in replies.groupby("plan")["reply"]}
    return [strength for strength in texts if texts[strength] == texts[0.0]]


def _problem(dose: pd.Series, rows: int, most_loss: float, most_damage: float) -> str:
    best = f"No plan was chosen. The closest, with {counted(int(dose['on'] + dose['off']), 'expert')} switched,"
    if dose["outcome"] == _UNSTEERED:
        return "No plan was chosen, as there was no expert to switch. Bring pairs that differ more, or allow more off."
    if dose["outcome"] == _FACTS:
        return (
            f"{best} loses {100 * dose['known_lost']:.0f} percentage points on known answers, and the budget is "
            f"{100 * most_damage:g}. Allow fewer experts off, to try smaller plans, or raise that budget."
        )
    if dose["outcome"] == _FLUENCY:
        return (
            f"{best} adds {dose['loss_increase']:.2f} nats a token to the loss on plain text, and the budget is "
            f"{most_loss:g}. Allow fewer experts off, to try smaller plans, or raise that budget."
        )
    advice = "Bring more pairs that differ in the behaviour alone, try the other ranking, or allow more experts off."
    if dose["outcome"] == _RANDOM:
        return f"{best} cannot be told from random plans of its size. {advice}"
    if dose["outcome"] == _NO_MARGIN:
        change = "moves the wanted text's log-odds by {:+.2f} nats (95% interval {:+.2f} to {:+.2f})"
        change = change.format(*dose[_bounded("gain")]) if rows > 1 else "has no interval"
    elif "shown" in dose:
        change = "moves the judged rate by {:+.0f} percentage points (95% interval {:+.0f} to {:+.0f})"
        change = change.format(*100 * dose[_bounded("shown_gain")])
    else:
        return f"{best} changes none of the replies. {advice}"
    return f"{best} {change} on {counted(rows, 'held-out row')}, so its gain cannot be told from zero. {advice}"


def _bounded(name: str) -> list[str]:
    return [name, f"{name}_low", f"{name}_high"]


def _stage(progress: Progress, name: str, done: int = 0, total: int = 1) -> Advance:
    return lambda share: progress.stage(name, done + share, total)
