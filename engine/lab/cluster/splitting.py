"""One experiment's rows, split among workers."""

from collections.abc import Callable, Iterable
from typing import Any

from cutaway.engine.errors import CutawayError
from cutaway.engine.lab.cluster.errands import Errand
from cutaway.engine.lab.core.references import describe, is_storable
from cutaway.engine.lab.core.registry import find_experiment
from cutaway.engine.lab.core.settings import SplitSettings
from cutaway.engine.progress import Progress

SHARE_ROWS = 250  # few enough that workers end together


def split_among_workers(
    function: Callable[..., Any],
    experiment: str,
    settings: SplitSettings,
    shares: Iterable[Any],
    rows: int,
    progress: Progress,
    notes: list[str],
) -> list[Any]:
    """`function(experiment, settings, progress, share)` for each share, in order. `data` itself does not travel."""
    from cutaway.engine.lab.cluster.dispatch import dispatch

    values = dict(settings) | {"data": find_experiment(experiment).settings.model_fields["data"].default}
    if not is_storable(values):
        raise CutawayError("An object in memory cannot be sent to a worker. Name a saved one, or leave workers out.")
    name, total = f"{function.__module__}:{function.__name__}", -(-rows // SHARE_ROWS)
    errands = (Errand(name, experiment, describe(values), share) for share in shares)
    answers = {}
    for place, outcome in dispatch(errands, settings.scheduler, min(settings.workers or 1, total), 1, progress, notes):
        if outcome.error:
            raise CutawayError(outcome.error)
        answers[place] = outcome.value
        progress.stage("Scanning on the workers", len(answers), total)
    return [answers[place] for place in sorted(answers)]
