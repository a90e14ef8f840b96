"""Runs side by side: what differs in their settings, their sources and their metrics."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from cutaway.engine.errors import CutawayError
from cutaway.engine.lab.core.result import Result
from cutaway.engine.lab.store.runs import load
from cutaway.engine.text import as_text

if TYPE_CHECKING:
    import pandas as pd

MOST_RUNS = 8


@dataclass(frozen=True)
class Line:
    kind: str  # setting, metric or source
    name: str
    values: tuple[Any, ...]  # one per run, None where it has none

    @property
    def differs(self) -> bool:
        return any(value != self.values[0] for value in self.values)

    @property
    def change(self) -> float | None:
        """The second run's metric less the first's."""
        is_pair = self.kind == "metric" and len(self.values) == 2 and None not in self.values
        return self.values[1] - self.values[0] if is_pair else None


def compare_runs(results: Sequence[Result]) -> list[Line]:
    """Differences first."""
    if not 2 <= len({result.id for result in results}) == len(results) <= MOST_RUNS:
        raise CutawayError(f"Compare from 2 to {MOST_RUNS} different runs.")
    lines = [
        *_lines("setting", [result.settings for result in results]),
        *_lines("source", [_sources(result) for result in results]),
        *_lines("metric", [result.metrics for result in results]),
    ]
    return sorted(lines, key=lambda line: not line.differs)


def texts_of(line: Line) -> list[str]:
    """Short, unless rounding would hide the difference."""
    short = [as_text(value) for value in line.values]
    return [str(value) for value in line.values] if line.differs and len(set(short)) == 1 else short


def _lines(kind: str, groups: Sequence[Mapping[str, Any]]) -> list[Line]:
    names = dict.fromkeys(name for group in groups for name in group)
    return [Line(kind, name, tuple(group.get(name) for group in groups)) for name in names]


def _sources(result: Result) -> dict[str, Any]:
    """What can change a result under the same settings."""
    about = result.provenance
    inputs = about.get("inputs")
    return {
        "experiment": result.experiment,
        **({f"contents of {name}": known for name, known in inputs.items()} if isinstance(inputs, dict) else {}),
        "ran on": about.get("device"),
        **{f"{name} version": version for name, version in about.get("versions", {}).items()},
    }


def compare(*results: Result | str) -> pd.DataFrame:
    """A row per setting, source and metric, with a column per run. Those that differ come first."""
    import pandas as pd

    opened = [load(each) if isinstance(each, str) else each for each in results]
    rows = [[line.kind, line.name, *line.values, line.differs] for line in compare_runs(opened)]
    table = pd.DataFrame(rows, columns=["kind", "name", *(each.id for each in opened), "differs"], dtype=object)
    return table.astype({"differs": bool})
