"""What a detection learnt: a score for each expert and the chosen plan, tied to one model."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save_file

from cutaway.engine.lab.errors import CutawayError, WrongModelError, first_line
from cutaway.engine.lab.progress import Progress
from cutaway.engine.lab.references import IN_MEMORY, cached_snapshot, is_hub_id, locate
from cutaway.engine.methods.steermoe.plans import Layout, Plan, ranked_plan
from cutaway.engine.methods.steermoe.routers import Mixture
from cutaway.engine.methods.steermoe.settings import SHIPPED, PlanSettings, ProfileSettings

_KIND, _VERSION = "SteerMoE profile", 1


@dataclass(frozen=True, eq=False, repr=False)
class Profile:
    """Steers the model that it was detected on, and leaves it as it was.

    with Profile.load("run:ID").steer(model):
        model.generate(...)
    """

    model: str
    revision: str | None
    behaviour: str | None  # a built-in one, or None for a user's pairs
    reverse: bool  # whether the sides were swapped
    seen: list[str]  # keys of the rows that detected the experts or chose the plan
    layout: Layout
    plan: Plan
    ranking: str  # what the scores are: risk_difference or effect
    scores: np.ndarray  # [layers, experts], positive toward the wanted side
    signature: np.ndarray

    def ranked(self, on: int = 0, off: int = 0, *, reverse: bool = False) -> Plan:
        """A plan of another size, or with `reverse` one toward the opposite side."""
        if min(on, off) < 0:
            raise CutawayError("The numbers of experts on and off cannot be negative. Use reverse=True to swap sides.")
        return ranked_plan(-self.scores if reverse else self.scores, self.layout, on, off)

    @contextmanager
    def steer(self, model: Any, plan: Plan | None = None) -> Iterator[None]:
        """Inside the block, every pass of this transformers model follows the chosen plan, or `plan`."""
        mixture = Mixture.around(model)
        mixture.model.require_same(self.signature, self.model, "profile")
        with mixture.steering(self.plan if plan is None else plan):
            yield

    def save(self, path: str | os.PathLike[str]) -> None:
        facts = asdict(self)
        arrays = {name: np.ascontiguousarray(facts.pop(name)) for name in ("scores", "signature")}
        save_file(arrays, Path(path), metadata={"cutaway": json.dumps({"kind": _KIND, "version": _VERSION, **facts})})

    @classmethod
    def load(cls, source: str | os.PathLike[str]) -> Profile:
        """From a file, or from a detection as `run:ID`."""
        path = locate(source)
        try:
            with safe_open(path, framework="np") as file:
                facts = json.loads(file.metadata()["cutaway"])
                if (kind := facts.pop("kind")) != _KIND:
                    raise ValueError(f"it is a {kind}")
                if facts.pop("version") > _VERSION:
                    raise CutawayError(f"{source} was made by a newer Cutaway. Upgrade to use it.")
                facts |= {name: file.get_tensor(name) for name in ("scores", "signature")}
            layout = Layout(**facts["layout"] | {"layers": tuple(facts["layout"]["layers"])})
            if facts["scores"].shape != layout.shape:
                raise ValueError("its arrays do not fit its layers")
            return cls(**facts | {"layout": layout, "plan": Plan(**facts["plan"])})
        except CutawayError:
            raise
        except Exception as error:
            raise CutawayError(
                f"{source} is not a {_KIND} ({first_line(error)}). "
                "Name a steermoe.detect run as run:ID, or a file exported from one."
            ) from error

    def __repr__(self) -> str:
        return f"<Profile: {self.behaviour or 'your pairs'} on {self.model}, {self.plan}>"


def load_profiled(settings: ProfileSettings, progress: Progress, *, needed: bool) -> tuple[Mixture, Profile | None]:
    """The model and its profile. Where none is `needed`, the default profile gives way to another model."""
    profile = Profile.load(settings.profile or SHIPPED["language"])
    model = _own_model(profile) if settings.model is None else settings.model
    mixture = Mixture.load(model, settings.device, settings.dtype, progress)
    try:
        mixture.model.require_same(profile.signature, profile.model, "profile")
    except WrongModelError:
        if needed or settings.profile not in (None, SHIPPED["language"]):
            raise
        return mixture, None
    return mixture, profile


def named_plan(settings: PlanSettings) -> Plan | None:
    """The experts that the settings name in place of the profile's plan, if they name any."""
    if settings.activate is None and settings.deactivate is None:
        return None
    plan = Plan.from_names(settings.activate or (), settings.deactivate or ())
    if settings.model is None:  # a mistake is reported before the model's long load
        plan.check(Profile.load(settings.profile or SHIPPED["language"]).layout)
    return plan


def _own_model(profile: Profile) -> str:
    if profile.model.startswith(IN_MEMORY):
        raise CutawayError("This profile was made on a model in memory. Pass that model and its tokenizer.")
    latest = cached_snapshot(profile.model) if profile.revision and is_hub_id(profile.model) else None
    has_moved_on = latest and latest.name != profile.revision
    return f"{profile.model.partition('@')[0]}@{profile.revision}" if has_moved_on else profile.model
