"""The detector that a run names, with the others from the same fit to show beside it."""

from dataclasses import dataclass

from cutaway.engine.errors import CutawayError
from cutaway.engine.lab import load
from cutaway.engine.methods.graphshield.detector import Detector
from cutaway.engine.methods.graphshield.lab.settings import SHIPPED_FIT

DEMONSTRATION = (
    "The shipped detector is a demonstration, fitted on model-written prompts about a bakery. "
    "Fit one on your own prompts before relying on a verdict."
)


@dataclass(frozen=True)
class Lineup:
    main: Detector
    others: list[Detector]
    is_shipped: bool


def load_lineup(source: object) -> Lineup:
    if isinstance(source, Detector):
        return Lineup(source, [], is_shipped=False)
    if not isinstance(source, str):
        raise CutawayError("A detector is needed. Name a graphshield.fit run as run:ID, or a file exported from one.")
    main, fit = Detector.load(source), source.partition("/")[0]
    files = load(fit).files if source.startswith("run:") else {}
    others = [Detector.load(path) for name, path in files.items() if name != main.features]
    return Lineup(main, others, is_shipped=fit == SHIPPED_FIT)
