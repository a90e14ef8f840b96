"""Cutaway's engine: run an experiment, get a stored result.

from cutaway.engine import run
result = run("graphshield.inspect", prompt="How long does sourdough keep?")
"""

from cutaway.engine.lab.bundles import import_bundle
from cutaway.engine.lab.catalog import experiments
from cutaway.engine.lab.claims import judge
from cutaway.engine.lab.errors import CutawayError
from cutaway.engine.lab.history import label_run
from cutaway.engine.lab.library import compare, runs, sql
from cutaway.engine.lab.progress import Progress
from cutaway.engine.lab.result import Result
from cutaway.engine.lab.runner import repeat, run
from cutaway.engine.lab.saving import export
from cutaway.engine.lab.store import load
from cutaway.engine.lab.studies.calls import scorecard, sweep
from cutaway.engine.lab.versions import VERSION as __version__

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
    "repeat",
    "run",
    "runs",
    "scorecard",
    "sql",
    "sweep",
]
