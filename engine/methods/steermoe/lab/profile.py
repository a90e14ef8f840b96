"""What a detection learnt: a score for each expert and the chosen plan, tied to one model."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from cutaway.engine.artifacts import ArtifactFormat, model_made_on
from cutaway.engine.errors import CutawayError, WrongModelError
from cutaway.engine.methods.steermoe.lab.routers import Mixture
from cutaway.engine.methods.steermoe.lab.settings import SHIPPED, PlanSettings, ProfileSettings
from cutaway.engine.methods.steermoe.plans import Layout, Plan, ranked_plan
from cutaway.engine.progress import Progress

_FORMAT = ArtifactFormat("SteerMoE profile", 1, "SteerMoE profile", "steermoe.detect")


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
        arrays = {name: facts.pop(name) for name in ("scores", "signature")}
        _FORMAT.save(path, facts, arrays)

    @classmethod
    def load(cls, source: str | os.PathLike[str]) -> Profile:
        """From a file, or from a detection as `run:ID`."""
        with _FORMAT.opened(source) as (facts, arrays):
            layout = Layout(**facts["layout"] | {"layers": tuple(facts["layout"]["layers"])})
            if arrays["scores"].shape != layout.shape:
                raise ValueError("its arrays do not fit its layers")
            facts |= {**arrays, "layout": layout, "plan": Plan(**facts["plan"])}
            return cls(**facts)

    def __repr__(self) -> str:
        return f"<Profile: {self.behaviour or 'your pairs'} on {self.model}, {self.plan}>"


def load_profiled(settings: ProfileSettings, progress: Progress, *, needed: bool) -> tuple[Mixture, Profile | None]:
    """The model and its profile. Where none is `needed`, the default profile gives way to another model."""
    profile = Profile.load(settings.profile or SHIPPED["language"])
    model = model_made_on(profile.model, profile.revision, "profile") if settings.model is None else settings.model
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
