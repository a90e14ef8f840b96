"""A public demo's limits, and whether it takes a job at all. The engine checks them again where it opens something."""

import tomllib
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from cutaway.engine.context import require_model, visitor_limits
from cutaway.engine.errors import CutawayError
from cutaway.engine.lab.core.experiment import Experiment
from cutaway.engine.lab.core.references import describe
from cutaway.engine.lab.core.settings import HostOnly, Settings, marker
from cutaway.engine.paths import ASSETS
from cutaway.engine.references import NO_PATHS, is_example


def _default_models() -> list[str]:
    return tomllib.loads((ASSETS / "demo.toml").read_text(encoding="utf-8"))["models"]


class Limits(BaseModel):
    """Each is also a flag of `cutaway --demo`."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    models: Annotated[
        list[str], Field(default_factory=_default_models, description="The hub ids or folders that visitors may run.")
    ]
    upload_mb: Annotated[int, Field(ge=1, le=200, description="The largest upload.")] = 5
    rows: Annotated[int, Field(ge=1, description="The most rows in a table.")] = 10_000
    characters: Annotated[int, Field(ge=1, description="The longest text in a setting.")] = 10_000
    job_seconds: Annotated[float, Field(gt=0, description="A job is stopped after this long.")] = 300
    job_memory_gb: Annotated[float, Field(gt=0, description="A worker is stopped above this much memory.")] = 8
    jobs_per_visitor: Annotated[int, Field(ge=1, description="The most jobs that a visitor has under way.")] = 6
    queue: Annotated[int, Field(ge=1, description="The most jobs under way in all.")] = 200
    visitor_mb: Annotated[int, Field(ge=1, description="The most that one visitor's runs and uploads hold.")] = 1000
    keep_hours: Annotated[float, Field(gt=0, description="Visitors' runs and uploads expire after this long.")] = 24


def admit(experiment: Experiment, settings: Settings) -> None:
    limits, references = visitor_limits(), experiment.references()
    if limits is None:
        return
    for name, info in experiment.settings.model_fields.items():
        value, default = describe(getattr(settings, name)), describe(info.default)
        items: list[Any] = value if isinstance(value, list) else [value]
        if marker(info, HostOnly) and value != default:
            raise CutawayError(f"{info.title} reaches outside the lab, so a demo cannot set it. Leave it empty.")
        if value != default and len(str(value)) > limits.characters:
            raise CutawayError(f"{info.title} is too long: this demo takes {limits.characters:,} characters.")
        if reference := references.get(name):
            for item in items:
                if item is None or item in reference.examples or str(item).startswith(("run:", "input:")):
                    continue  # whose they are is checked where they are opened
                if is_example(str(item)):
                    continue
                if reference.kind != "model":
                    raise CutawayError(NO_PATHS)
                require_model(str(item))
