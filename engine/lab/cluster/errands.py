"""What a worker does with one piece of work. No exception leaves it: the caller may be unable to rebuild one."""

import pickle
import traceback
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from pkgutil import resolve_name
from threading import Lock
from typing import Any

from cutaway.engine.context import HOST, acting_for
from cutaway.engine.errors import Cancelled, CutawayError, explain
from cutaway.engine.lab.cluster.parcels import Packed, unpack
from cutaway.engine.lab.core.registry import find_experiment
from cutaway.engine.lab.store.runs import staging
from cutaway.engine.paths import at_home, disk_errors, home
from cutaway.engine.progress import Progress
from cutaway.engine.references import using_copies

# Seeds and warm models belong to the process, so a worker with several threads still does one errand at a time.
_ONE_AT_A_TIME = Lock()


@dataclass(frozen=True)
class Errand:
    """A call of `function(experiment, settings, progress, payload)`, which is named by its import string."""

    function: str
    experiment: str
    settings: Mapping[str, Any]
    payload: Any = None

    def call(self, progress: Progress) -> Any:
        experiment = find_experiment(self.experiment)
        return resolve_name(self.function)(experiment, experiment.parse(self.settings), progress, self.payload)


@dataclass(frozen=True)
class Outcome:
    value: Any = None
    error: str | None = None
    lacks_luggage: bool = False


@dataclass(frozen=True)
class Delivery:
    """An errand on its way. A worker on the caller's machine works in the caller's `home`, and is sent no files."""

    errand: Errand
    home: Path | None = None
    owner: str = HOST
    places: tuple[str, ...] = ()
    names: Mapping[str, str] = field(default_factory=dict)
    parcels: Mapping[str, Packed] = field(default_factory=dict)  # for the places that this worker has not had yet


def perform(sealed: bytes) -> Outcome:
    from distributed import get_worker

    worker, delivery = get_worker(), pickle.loads(sealed)
    folder = delivery.home or Path(worker.local_directory) / "cutaway"
    copies = {name: folder / place for name, place in delivery.names.items()}
    try:
        with _ONE_AT_A_TIME, at_home(folder), acting_for(delivery.owner), using_copies(copies), disk_errors():
            for place, packed in delivery.parcels.items():
                _receive(place, packed)
            if not all((folder / place).exists() for place in delivery.places):
                return Outcome(lacks_luggage=True)  # it was restarted at the same address
            return Outcome(delivery.errand.call(_UntilDropped(worker.state.tasks[worker.get_current_task()])))
    except Cancelled:
        return Outcome(error="It was cancelled.")
    except Exception as error:
        if not isinstance(error, CutawayError):
            traceback.print_exc()
        return Outcome(error=explain(error))


def _receive(place: str, packed: Packed) -> None:
    if not (target := home() / place).exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        with staging() as draft:
            unpack(packed, draft)
            draft.rename(target)


class _UntilDropped(Progress):
    """Dask lets a cancelled task run on. This stops it at its next progress call."""

    def __init__(self, task: Any) -> None:
        self._task = task

    def check(self) -> None:
        if self._task.state == "cancelled":
            raise Cancelled
