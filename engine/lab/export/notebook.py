"""A result, and a run's progress, in Jupyter, Colab and VS Code."""

import json
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from html import escape
from typing import Any

from cutaway.engine.lab.core.registry import find_experiment
from cutaway.engine.lab.core.result import Result
from cutaway.engine.lab.core.tour import caption_of
from cutaway.engine.lab.export import html
from cutaway.engine.progress import SILENT, Progress

_MOST_METRICS = 8
_QUIET_SECONDS, _REDRAW_SECONDS = 1.0, 0.2


def outputs(result: Result) -> list[dict[str, Any]]:
    """The finding, the figure, and the metrics with the warnings, each in the forms that a notebook may choose from.

    JupyterLab and VS Code draw the figure themselves. Colab takes its HTML, which fetches plotly.js.
    """
    method, (finding, reading) = html.method_behind(result), caption_of(result)
    figure = result.figure().update_layout(paper_bgcolor="#fff", font_color="#1B2430")
    above = f"<style>{html.asset('shared.css')}</style>{html.paragraph(finding, method)}{html.origin(result)}"
    below = html.paragraph(reading, method, "reading") + html.table(["metric", "value"], _main_metrics(result).items())
    drawn = figure.to_html(include_plotlyjs="cdn", full_html=False, auto_play=False)
    return [
        {"text/html": above, "text/plain": repr(result)},
        {"text/html": drawn, "application/vnd.plotly.v1+json": json.loads(figure.to_json())},
        {"text/html": below + html.warnings(result)},
    ]


def _main_metrics(result: Result) -> dict[str, float]:
    method = html.method_behind(result)
    claimed = [method.claim.metric, method.claim.baseline] if method else []
    plain = [name for name in result.metrics if not name.endswith(("_low", "_high"))]
    names = [
        name for name in (*find_experiment(result.experiment).headline, *claimed, *plain) if name in result.metrics
    ]
    return {name: result.metrics[name] for name in list(dict.fromkeys(names))[:_MOST_METRICS]}


class NotebookProgress(Progress):
    """A bar that appears once a run has lasted a second."""

    def __init__(self) -> None:
        self._next, self._handle = time.monotonic() + _QUIET_SECONDS, None

    def stage(self, name: str, done: float | None = None, total: float | None = None) -> None:
        # A stage with no count may be the last word for a long time, so it is shown even if one has just been.
        if time.monotonic() >= self._next or (self._handle and not total):
            value = f' value="{done or 0}" max="{total}"' * bool(total)
            self._show(f"<progress{value}></progress> {escape(name)}")
            self._next = time.monotonic() + _REDRAW_SECONDS

    def close(self) -> None:
        if self._handle:
            self._show("")

    def _show(self, content: str) -> None:
        from IPython.display import HTML, display

        if self._handle:
            self._handle.update(HTML(content))
        else:
            self._handle = display(HTML(content), display_id=True)


@contextmanager
def progress_shown(given: Progress) -> Iterator[Progress]:
    """In a notebook, a run that was given no listener gets a bar."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if given is not SILENT or not hasattr(shell, "kernel"):
        yield given
        return
    bar = NotebookProgress()
    try:
        yield bar
    finally:
        bar.close()
