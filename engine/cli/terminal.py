"""Progress and results in a terminal. Progress goes to standard error."""

import json
import sys
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from typing import Any, Self

from rich import progress as bars
from rich.console import Console

from cutaway.engine.cli.printing import print_notes, printable
from cutaway.engine.lab import Result
from cutaway.engine.progress import Progress

_LOG_SECONDS = 30
_IN_JSON = ("id", "experiment", "settings", "metrics", "warnings")


class TerminalProgress(Progress):
    """A bar on a terminal; in a log file, a line for each stage and one every half minute."""

    def __init__(self) -> None:
        console = Console(stderr=True)
        self._bar = bars.Progress(
            bars.TextColumn("{task.description}", markup=False),
            bars.BarColumn(),
            bars.TaskProgressColumn(),
            bars.TimeRemainingColumn(),
            console=console,
            transient=True,
            redirect_stdout=False,
        )
        self._live = console.is_terminal
        self._stage, self._logged = "", 0.0

    def __enter__(self) -> Self:
        if self._live:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._bar.stop()

    def stage(self, name: str, done: float | None = None, total: float | None = None) -> None:
        is_new, self._stage = name != self._stage, name
        if is_new:
            for task in self._bar.task_ids:
                self._bar.remove_task(task)
            self._bar.add_task(name, total=total)
        self._bar.update(self._bar.task_ids[0], completed=done or 0, total=total)
        if not self._live and (is_new or time.monotonic() - self._logged > _LOG_SECONDS):
            print(name + (f": {done / total:.0%}" if done and total and not is_new else ""), file=sys.stderr)
            self._logged = time.monotonic()


def run_and_report(
    start: Callable[..., Result], show: Callable[[Result], None], *, as_json: bool, table: str | None = None
) -> Result:
    """Call `start(progress=…)`, and print its result for a person or as JSON, with the rows of `table`."""
    with TerminalProgress() as progress, redirect_stdout(sys.stderr):  # a library's print must not break --json
        result = start(progress=progress)
    if as_json:
        about: dict[str, Any] = {name: getattr(result, name) for name in _IN_JSON}
        about |= {name: result.details[name] for name in ("inputs", "verdict") if name in result.details}
        rows = {table: json.loads(result.tables[table].to_json(orient="records", double_precision=15))} if table else {}
        print(json.dumps(about | rows))
    else:
        show(result)
    print_notes(result.warnings)
    return result


def print_summary(result: Result) -> None:
    print(f"Run {result.id} ({result.experiment})")
    if status := result.details.get("status"):
        print(f"  {status}")
    for line in result.describe_inputs():
        print(f"  {printable(line)}")
    width = max(map(len, result.metrics), default=0)
    for name, value in result.metrics.items():
        print(f"  {name:<{width}}  {value:,}" if isinstance(value, int) else f"  {name:<{width}}  {value:.4g}")
    if contents := [*result.tables, *result.arrays, *(path.name for path in result.files.values())]:
        print(f"It holds {', '.join(contents)}.\nSave them with: cutaway export {result.id} --to FOLDER")
