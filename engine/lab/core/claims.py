"""Tests a method's declared claim."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, Literal

from cutaway.engine.errors import CutawayError
from cutaway.engine.lab.core.experiment import Claim, Match
from cutaway.engine.lab.core.registry import find_experiment, find_method
from cutaway.engine.lab.core.result import Result
from cutaway.engine.lab.core.runner import run
from cutaway.engine.stats import Interval, mean_interval

NOT_TESTED = "not tested as published"


@dataclass(frozen=True)
class Judgement:
    claim: Claim
    verdict: Literal["holds", "does not hold", "unclear"]
    measured: float
    baseline: float
    difference: Interval  # measured minus baseline
    runs: tuple[str, ...]


def judge(method: str, /, **settings: Any) -> Judgement:
    """Run the experiment behind a method's claim, on its own example or with the settings given.

    It runs once for each of the claim's seeds, or once if `seed` is among the settings.
    """
    claim = find_method(method).claim
    return judge_runs(claim, [run(claim.experiment, **each) for each in trials(claim, settings)])


def trials(claim: Claim, changes: Mapping[str, Any], seeds: int | None = None) -> list[dict[str, Any]]:
    """The settings of each run that tests a claim."""
    settings = {**claim.settings, **changes}
    if "seed" in settings or "seed" not in find_experiment(claim.experiment).settings.model_fields:
        return [settings]
    return [settings | {"seed": seed} for seed in range(seeds or claim.seeds)]


def judge_runs(claim: Claim, results: Sequence[Result]) -> Judgement:
    """The claim holds if the whole interval lies past the margin, and fails if it lies wholly short of it."""
    try:
        pairs = [(result.metrics[claim.metric], result.metrics[claim.baseline]) for result in results]
    except KeyError as missing:
        raise CutawayError(
            f"The claim needs the metric {missing}, which this run lacks. Its warnings say why."
        ) from None
    own = [f"{claim.difference}{end}" for end in ("", "_low", "_high")]
    if claim.difference and all(name in result.metrics for result in results for name in own):
        difference = _pooled([Interval(*(result.metrics[name] for name in own)) for result in results])
    else:
        difference = mean_interval(measured - baseline for measured, baseline in pairs)
    sign = 1 if claim.better == "higher" else -1
    least, most = sorted((sign * difference.low, sign * difference.high))
    if claim.requires and not all(result.metrics.get(claim.requires, 0) > 0 for result in results):
        least = most = claim.margin
    return Judgement(
        claim,
        "holds" if least > claim.margin else "does not hold" if most < claim.margin else "unclear",
        fmean(measured for measured, _ in pairs),
        fmean(baseline for _, baseline in pairs),
        difference,
        tuple(result.id for result in results),
    )


def about_the_paper(match: Match, verdict: str) -> str:
    """What the recorded test may say of the paper.

    It speaks of the paper only on the paper's measure, against its baseline and on its kind of data. To refute the
    paper it must also have the recipe and the size, since a claim may well fail without them.
    """
    is_fair = all(match) if verdict == "does not hold" else match.measure and match.baseline and match.data
    return verdict if is_fair else NOT_TESTED


def _pooled(own: Sequence[Interval]) -> Interval:
    """The interval over seeds, or the runs' own if wider: more seeds on the same rows say nothing of other rows."""
    if len(own) == 1:
        return own[0]
    value, low, high = mean_interval(each.value for each in own)
    return Interval(value, min(low, fmean(each.low for each in own)), max(high, fmean(each.high for each in own)))
