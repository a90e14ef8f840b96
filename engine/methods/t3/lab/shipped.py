"""The guard that a run's settings name."""

from cutaway.engine.errors import CutawayError
from cutaway.engine.methods.t3.guard import Guard
from cutaway.engine.methods.t3.lab.settings import SHIPPED_FIT, SHIPPED_REPLIES, GuardSettings
from cutaway.engine.progress import Progress

_DEMONSTRATION = (
    "The shipped guard is a demonstration, fitted on model-written text about a bakery. "
    "Fit one on your own traffic before relying on a verdict."
)


def guard_for(settings: GuardSettings, progress: Progress, *, to_read: bool = True) -> tuple[Guard, list[str]]:
    """With its encoders loaded if it is `to_read` here, and a warning if it is a shipped one."""
    source = settings.detector
    if not isinstance(source, str | Guard):
        raise CutawayError("A guard is needed. Name a t3.fit run as run:ID, or a file exported from one.")
    guard = source if isinstance(source, Guard) else Guard.load(source)
    bound = guard.on(settings.encoders, device=settings.device, progress=progress) if to_read else guard
    return bound, [_DEMONSTRATION] * (source in (SHIPPED_FIT, SHIPPED_REPLIES))
