"""Tests a method's declared claim."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, Literal

from cutaway.engine.lab.catalog import find_method
from cutaway.engine.lab.errors import CutawayError
from cutaway.engine.lab.experiment import Claim
from cutaway.engine.lab.intervals import Interval, mean_interval
from cutaway.engine.lab.result import Result
from cutaway.engine.lab.runner import run


@dataclass(frozen=True)
class Judgement:
    claim: Claim
    verdict: Literal["holds", "does not hold", "unclear"]
    measured: float
    baseline: float
    difference: Interval  # measured minus baseline
    runs: tuple[str, ...]


def judge(method: str, /, **settings: Any) -> Judgement:
    """Run the experiment behind a method's claim, on its own example or with the settings given."""
    claim = find_method(method).claim
    seeds = [{}] if claim.difference else [{"seed": seed} for seed in range(claim.seeds)]
    return judge_runs(claim, [run(claim.experiment, **{**claim.settings, **settings, **s}) for s in seeds])


def judge_runs(claim: Claim, results: Sequence[Result]) -> Judgement:
    """The claim holds if the whole interval lies past the margin, and fails if it lies wholly short of it."""
    try:
        pairs = [(result.metrics[claim.metric], result.metrics[claim.baseline]) for result in results]
        if claim.difference:
            difference = Interval(*(results[0].metrics[claim.difference + e] for e in ("", "_low", "_high")))
        else:
            difference = mean_interval(measured - baseline for measured, baseline in pairs)
    except KeyError as missing:
        raise CutawayError(
            f"The claim needs the metric {missing}, which this run lacks. Its warnings say why."
        ) from None
    sign = 1 if claim.better == "higher" else -1
    least, most = sorted((sign * difference.low, sign * difference.high))
    return Judgement(
        claim,
        "holds" if least > claim.margin else "does not hold" if most < claim.margin else "unclear",
        fmean(measured for measured, _ in pairs),
        fmean(baseline for _, baseline in pairs),
        difference,
        tuple(result.id for result in results),
    )
