"""The two studies, declared as experiments so that jobs, the history, links and exports all take them."""

from typing import Annotated, Any

from pydantic import Field

from cutaway.engine.lab.experiment import Experiment, HostOnly, Reference, Scheduler, Settings, Workers

RECORDED_SCORECARD, RECORDED_SWEEP = "scorecard", "sweep-glass"
MOST_POINTS = 2000
_HERE, _PLOTS = "cutaway.engine.lab.studies", "cutaway.engine.plots"


class StudySettings(Settings):
    workers: Workers = Field(None, description="Processes to start here. Empty for one per GPU or core; 0 for none.")
    threads: Annotated[int, HostOnly()] = Field(1, ge=1, le=256, title="Threads", description="Of each local worker.")
    scheduler: Scheduler = None
    again: bool = Field(False, title="Repeat finished runs", description="Otherwise those that are stored are reused.")


class SweepSettings(StudySettings):
    experiment: str = Field("glass.posterior", title="Experiment", description="What runs at each point.")
    grid: dict[str, list[Any]] = Field(
        {"seed": [0, 1, 2]}, title="Grid", description="The values of each setting that varies."
    )
    fixed: dict[str, Any] = Field({}, title="Fixed settings", description="The same at every point.")


class ScorecardSettings(StudySettings):
    methods: list[str] = Field([], title="Methods", description="Empty for all.")
    model: Annotated[Any, Reference("model")] = Field(
        None, title="Model", description="A causal language model, for the claims that can be tested on any."
    )
    data: Annotated[str | None, HostOnly()] = Field(
        None, title="Data folder", description="Files named after the methods, such as graphshield.csv."
    )
    seeds: int | None = Field(None, ge=1, le=100, title="Seeds", description="Empty for each claim's own number.")
    changes: dict[str, dict[str, Any]] = Field(
        {}, title="Other settings", description="For one method's experiment, by the method's name."
    )


STUDIES = {
    "sweep": Experiment(
        "sweep",
        "How does a result change with its settings, and how much of that is chance?",
        SweepSettings,
        f"{_HERE}.sweeping:sweep",
        f"{_PLOTS}.sweep:spread",
        tiny={},
        lane="long",
    ),
    "scorecard": Experiment(
        "scorecard",
        "Which of the papers' claims hold at this scale?",
        ScorecardSettings,
        f"{_HERE}.scoring:score",
        f"{_PLOTS}.scorecard:differences",
        tiny={},
        lane="long",
    ),
}
