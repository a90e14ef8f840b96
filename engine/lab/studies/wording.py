"""A scorecard's row for a reader: on the page, in the terminal and in a report."""

import math
from collections.abc import Hashable, Mapping
from typing import Any

from cutaway.engine.errors import counted
from cutaway.engine.lab.core.experiment import Match
from cutaway.engine.lab.core.registry import methods

SCORECARD_READING = (
    "Each row has its own unit and scale. The blue bar is the paper's method as we measured it, and the grey bar is "
    "its baseline. A claim holds if the whole 95% interval of their difference passes a margin that was set in "
    "advance. It is “not tested as published” if our test is too unlike the paper's to speak of it."
)
_VERBS = {
    "holds": ("holds", "hold"),
    "does_not_hold": ("does not hold", "do not hold"),
    "unclear": ("is unclear", "are unclear"),
    "not_tested_as_published": ("is not tested as published", "are not tested as published"),
    "failed": ("could not be tested", "could not be tested"),
}


def method_title(method: str) -> str:
    return methods()[method].title if method in methods() else method


def tally(metrics: Mapping[str, float]) -> str:
    counts = {name: int(metrics.get(name, 0)) for name in _VERBS}
    parts = [f"{count} {_VERBS[name][count != 1]}" for name, count in counts.items() if count]
    listed = " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))
    untested, held = counts["not_tested_as_published"], int(metrics.get("holds_in_our_test", 0))
    ours = f" Of those {untested}, {held} {_VERBS['holds'][held != 1]} in our own smaller test." * bool(held)
    return f"Of {counted(int(metrics['claims']), 'claim')}, {listed}.{ours}"


def in_words(row: Mapping[Hashable, Any]) -> dict[str, str]:
    words = {"Method": method_title(row["method"]), "Verdict": row["verdict"], "Claim": row["claim"]}
    words["Published"] = row["published"][:1].upper() + row["published"][1:]
    if row["verdict"] == "failed":
        return words | {"Measured here": row["problem"], "Baseline": "", "Difference": "", "Scale": row["scale"]}
    limit = f"above {row['margin']:g}" if row["better"] == "higher" else f"below {-row['margin'] or 0:g}"
    words |= {
        "Measured here": f"{row['measure']}: {_figure(row['measured'], row['measured_low'], row['measured_high'], '')}",
        "Baseline": f"{row['against']}: {row['baseline']:.3g}",
        "Difference": f"{_figure(row['difference'], row['low'], row['high'], '+')}; claimed {limit}",
        "Scale": f"{row['scale']} · {counted(row['seeds'], 'run')}",
    }
    if "matches" not in row:  # only the recorded scorecard speaks of the papers
        return words
    ticks = [f"{'✓' if part in row['matches'].split() else '✗'} {part}" for part in Match._fields]
    return words | {
        "In our own test": f"The claim {own_outcome(row)}.",
        "As in the paper": f"{' · '.join(ticks)}. {row['departure']}".strip(),
        "The authors' code": f"{row['checked'].capitalize()}.",
    }


def own_outcome(row: Mapping[Hashable, Any]) -> str:
    return _VERBS[row.get("own_verdict", row["verdict"]).replace(" ", "_")][0]


def _figure(value: float, low: float, high: float, sign: str) -> str:
    bounds = "" if math.isnan(low) else f" ({low:{sign}.3g} to {high:{sign}.3g})"
    return f"{value:{sign}.3g}{bounds}"
