"""Cutaway's engine: run an experiment, get a stored result.

from cutaway.engine import run
result = run("graphshield.inspect", prompt="How long does sourdough keep?")
"""

from typing import TYPE_CHECKING

from cutaway.engine.lazy import lazy_exports

if TYPE_CHECKING:
    from cutaway.engine.errors import CutawayError
    from cutaway.engine.lab.core.claims import judge
    from cutaway.engine.lab.core.keys import VERSION as __version__
    from cutaway.engine.lab.core.registry import experiments
    from cutaway.engine.lab.core.result import Result
    from cutaway.engine.lab.core.runner import repeat, run
    from cutaway.engine.lab.export.bundle import import_bundle
    from cutaway.engine.lab.export.files import export
    from cutaway.engine.lab.export.site import publish
    from cutaway.engine.lab.store.comparison import compare
    from cutaway.engine.lab.store.history import label_run, runs
    from cutaway.engine.lab.store.runs import load
    from cutaway.engine.lab.store.sql import sql
    from cutaway.engine.lab.studies.calls import scorecard, sweep
    from cutaway.engine.progress import Progress
else:
    __getattr__, __dir__ = lazy_exports(__name__)

__all__ = [
    "CutawayError",
    "Progress",
    "Result",
    "__version__",
    "compare",
    "experiments",
    "export",
    "import_bundle",
    "judge",
    "label_run",
    "load",
    "publish",
    "repeat",
    "run",
    "runs",
    "scorecard",
    "sql",
    "sweep",
]
