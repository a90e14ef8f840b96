"""The limits of a public demo. The engine checks them where it opens a file or a model, whatever a page sent."""

import tomllib
from typing import Annotated

from pydantic import Field

from cutaway.engine.lab.errors import CutawayError, listing
from cutaway.engine.lab.experiment import Settings
from cutaway.engine.lab.home import ASSETS
from cutaway.engine.lab.owners import HOST, current_owner


def _default_models() -> list[str]:
    return tomllib.loads((ASSETS / "demo.toml").read_text(encoding="utf-8"))["models"]


class Limits(Settings):
    """Each is also a flag of `cutaway --demo`."""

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


_limits: Limits | None = None


def enforce(limits: Limits | None) -> None:
    """Hold every visitor in this process to these limits."""
    global _limits
    _limits = limits


def visitor_limits() -> Limits | None:
    """The limits on the caller. The host has none."""
    return _limits if _limits and current_owner() != HOST else None


def require_model(name: str) -> None:
    limits = visitor_limits()
    if limits and name not in limits.models:
        raise CutawayError(
            f"This demo does not run {name[:100]!r}. Choose from: {listing(limits.models, most=30)}. "
            "Cutaway on your own machine runs any model."
        )
