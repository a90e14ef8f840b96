"""How long a scorecard will take, from the timings that the recorded one holds."""

from cutaway.engine.lab.core.claims import trials
from cutaway.engine.lab.core.registry import built_in_methods
from cutaway.engine.lab.store.runs import load
from cutaway.engine.lab.studies.settings import RECORDED_SCORECARD


def forecast(seeds: int | None = None) -> dict[str, float]:
    """By method, the seconds of one core that its claim takes on its own example."""
    recorded = load(RECORDED_SCORECARD).tables["claims"].set_index("method")["seconds"]
    return {
        name: recorded[name] * len(trials(method.claim, {}, seeds)) / len(trials(method.claim, {}))
        for name, method in built_in_methods().items()
    }
