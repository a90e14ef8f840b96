"""The two studies, declared as experiments so that jobs, the history, links and exports all take them."""

from typing import Annotated, Any

from pydantic import Field

from cutaway.engine.lab.core.experiment import Experiment
from cutaway.engine.lab.core.settings import HostOnly, Reference, Scheduler, Settings, Workers

RECORDED_SCORECARD, RECORDED_SWEEP = "scorecard", "sweep-glass"
MOST_POINTS = 2000
_HERE = "cutaway.engine.lab.studies"


class StudySettings(Settings):
    workers: Workers = Field(
        default=None, description="Processes to start here. Empty for one per GPU or core; 0 for none."
    )
    threads: Annotated[int, HostOnly()] = Field(
        default=1, ge=1, le=256, title="Threads", description="Of each local worker."
    )
    scheduler: Scheduler = None
    again: bool = Field(
        default=False, title="Repeat finished runs", description="Otherwise those that are stored are reused."
    )


class SweepSettings(StudySettings):
    experiment: str = Field(default="glass.posterior", title="Experiment", description="What runs at each point.")
    grid: dict[str, list[Any]] = Field(
        default={"seed": [0, 1, 2]}, title="Grid", description="The values of each setting that varies."
    )
    fixed: dict[str, Any] = Field(default={}, title="Fixed settings", description="The same at every point.")


class ScorecardSettings(StudySettings):
    methods: list[str] = Field(default=[], title="Methods", description="Empty for all.")
    model: Annotated[Any, Reference("model")] = Field(
        default=None, title="Model", description="A causal language model, for the claims that can be tested on any."
    )
    data: Annotated[str | None, HostOnly()] = Field(
        default=None, title="Data folder", description="Files named after the methods, such as graphshield.csv."
    )
    seeds: int | None = Field(
        default=None, ge=1, le=100, title="Seeds", description="Empty for each claim's own number."
    )
    changes: dict[str, dict[str, Any]] = Field(
        default={}, title="Other settings", description="For one method's experiment, by the method's name."
    )


STUDIES = {
    "sweep": Experiment(
        "sweep",
        "How does a result change with its settings, and how much of that is chance?",
        SweepSettings,
        f"{_HERE}.sweep:sweep",
        f"{_HERE}.figures:spread",
        tiny={},
        lane="long",
    ),
    "scorecard": Experiment(
        "scorecard",
        "Which of the papers' claims hold at this scale?",
        ScorecardSettings,
        f"{_HERE}.scorecard:score",
        f"{_HERE}.figures:differences",
        tiny={},
        lane="long",
    ),
}
