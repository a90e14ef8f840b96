"""Which experts to force in and out, and the profile that ranks them. An expert is (layer, number), both from 0."""

from __future__ import annotations

import json
import math
import os
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from cutaway.engine.artifacts import ArtifactFormat
from cutaway.engine.errors import CutawayError, counted, first_line, listing
from cutaway.engine.references import locate

if TYPE_CHECKING:
    from cutaway.engine.methods.steermoe.detection import Detection
    from cutaway.engine.methods.steermoe.routers import Mixture


Expert = tuple[int, int]
_FORMAT = ArtifactFormat("SteerMoE profile", 2, "SteerMoE profile", "steermoe.detect")


@dataclass(frozen=True, init=False)
class Plan:
    """Experts that every token uses, and experts that none does.

    with Plan(deactivate=[(12, 5)]).steer(model):
        model.generate(...)
    """

    activate: tuple[Expert, ...]
    deactivate: tuple[Expert, ...]

    def __init__(self, activate: Iterable[Expert] = (), deactivate: Iterable[Expert] = ()) -> None:
        for name, experts in (("activate", activate), ("deactivate", deactivate)):
            try:
                distinct = {(layer.__index__(), expert.__index__()) for layer, expert in experts}
            except (TypeError, ValueError, AttributeError):
                raise CutawayError(f"{name} takes (layer, expert) pairs of integers, such as [(12, 5)].") from None
            object.__setattr__(self, name, tuple(sorted(distinct)))

    @classmethod
    def from_names(cls, activate: Iterable[str] = (), deactivate: Iterable[str] = ()) -> Plan:
        """From experts written as in settings: "12:5"."""
        return cls(map(_from_name, activate), map(_from_name, deactivate))

    @classmethod
    def ranked(cls, scores: np.ndarray, layout: Layout, on: int, off: int) -> Plan:
        """The `on` largest positive scores and the `off` most negative, as far as each layer allows."""
        return cls(_leading(scores, layout, layout.top_k)[:on], _leading(-scores, layout, layout.spare)[:off])

    @classmethod
    def load(cls, source: str | os.PathLike[str]) -> Plan:
        """From a JSON file, or from a run of steermoe.generate as `run:ID`."""
        try:
            return cls(**json.loads(locate(source).read_bytes()))
        except (ValueError, TypeError, OSError, RecursionError) as error:
            raise CutawayError(
                f"{source} is not a plan ({first_line(error)}). A plan is JSON, such as {Plan([], [(12, 5)]).to_json()}"
            ) from None

    def to_json(self) -> str:
        return json.dumps(vars(self))

    def save(self, path: str | os.PathLike[str]) -> None:
        """As plain JSON: `activate` and `deactivate`, each a list of [layer, expert]."""
        try:
            Path(path).expanduser().write_text(self.to_json() + "\n", encoding="utf-8")
        except OSError as error:
            raise CutawayError(f"{path} cannot be written ({error.strerror}). Check its folder.") from None

    @contextmanager
    def steer(self, model: Any) -> Iterator[None]:
        """Inside the block, this transformers model follows the plan. No weight changes.

        It holds for this thread or task, and for threads started in the block. Other callers get the plain model.
        """
        with _mixture_of(model).steering(self):
            yield

    def shuffled(self, layout: Layout, seed: int) -> Plan:
        """The control: as many experts on and off in each layer, drawn at random."""
        generator = np.random.default_rng(seed)
        on, off = (Counter(layer for layer, _ in experts) for experts in (self.activate, self.deactivate))
        activate, deactivate = [], []
        for layer in layout.layers:
            order = generator.permutation(layout.experts)
            activate += [(layer, expert) for expert in order[: on[layer]]]
            deactivate += [(layer, expert) for expert in order[::-1][: off[layer]]]
        return Plan(activate, deactivate)

    def toggled(self, experts: Iterable[Expert], state: str) -> Plan:
        """Switch these experts "on" or "off", or hand them back to the router if they all are already."""
        chosen, on, off = set(experts), set(self.activate), set(self.deactivate)
        added = set() if chosen <= (on if state == "on" else off) else chosen
        on, off = on - chosen, off - chosen
        return Plan(on | added, off) if state == "on" else Plan(on, off | added)

    def names(self) -> dict[str, list[str]]:
        """The arguments of `from_names`."""
        return {side: [f"{layer}:{expert}" for layer, expert in experts] for side, experts in vars(self).items()}

    def __str__(self) -> str:
        return f"{len(self.activate):,} on, {len(self.deactivate):,} off"

    def check(self, layout: Layout) -> None:
        """Refuse a plan that this model cannot follow."""
        for layer, expert in self.activate + self.deactivate:
            if layer not in layout.layers or not 0 <= expert < layout.experts:
                first, last = layout.layers[0], layout.layers[-1]
                layers = f"{first} to {last}" if last - first + 1 == len(layout.layers) else listing(layout.layers, 30)
                raise CutawayError(
                    f"There is no expert {layer}:{expert}. This model has experts 0 to {layout.experts - 1} "
                    f"in layers {layers}. Write each as layer:expert."
                )
        for layer, expert in set(self.activate) & set(self.deactivate):
            raise CutawayError(f"Expert {layer}:{expert} is switched both on and off. Choose one.")
        for experts, most, state in ((self.deactivate, layout.spare, "off"), (self.activate, layout.top_k, "on")):
            for layer, count in Counter(layer for layer, _ in experts).items():
                if count > most:
                    raise CutawayError(
                        f"Layer {layer} has {counted(count, 'expert')} switched {state}, but each token uses "
                        f"{layout.top_k} of its {layout.experts}. Switch {state} at most {most} in a layer."
                    )


@dataclass(frozen=True, eq=False, repr=False)
class Profile:
    """A score for each expert and the plan chosen from them. It steers only the model that it was detected on.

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
    full: tuple[int, int] | None = None  # the experts on and off at strength 1; if None, those of the plan
    problem: str | None = None  # why no plan was chosen
    judge: dict[str, Any] | None = None  # the arguments of the `Judge` that chose the plan
    detection: Detection | None = None  # the tables and warnings of `detect_experts`, which are not saved

    def ranked(self, on: int = 0, off: int = 0, *, reverse: bool = False) -> Plan:
        """A plan of another size, or with `reverse` one toward the opposite side."""
        if min(on, off) < 0:
            raise CutawayError("The numbers of experts on and off cannot be negative. Use reverse=True to swap sides.")
        return Plan.ranked(-self.scores if reverse else self.scores, self.layout, on, off)

    def at(self, strength: float) -> Plan:
        """The plan at a strength from 0, which switches nothing, to 1, the largest plan that detection tried."""
        if not 0 <= strength <= 1:
            raise CutawayError(f"strength cannot be {strength}. Choose from 0 to 1, or use profile.ranked(on, off).")
        full = self.full or (len(self.plan.activate), len(self.plan.deactivate))
        return self.ranked(*(math.ceil(round(strength * count, 9)) for count in full))

    @contextmanager
    def steer(self, model: Any, plan: Plan | None = None, *, strength: float | None = None) -> Iterator[None]:
        """As `Plan.steer`, with the chosen plan, another `plan`, or the plan at a `strength`."""
        if strength is not None:
            if plan is not None:
                raise CutawayError("A strength picks one of the profile's own plans. Give a plan or a strength.")
            plan = self.at(strength)
        mixture = _mixture_of(model)
        mixture.model.require_same(self.signature, self.model, "profile")
        if plan is None and self.problem:
            warnings.warn(f"This profile steers nothing. {self.problem}", stacklevel=3)
        with mixture.steering(self.plan if plan is None else plan):
            yield

    def save(self, path: str | os.PathLike[str]) -> None:
        """As one safetensors file."""
        facts = asdict(replace(self, detection=None))
        del facts["detection"]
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
            facts["full"] = facts.get("full") and tuple(facts["full"])
            return cls(**facts)

    def __repr__(self) -> str:
        return (
            f"<Profile: {self.behaviour or 'your pairs'} on {self.model}, {'no plan' if self.problem else self.plan}>"
        )


@dataclass(frozen=True)
class Layout:
    """A model's experts. Arrays over them have a row for each of `layers`, which leaves out dense ones."""

    layers: tuple[int, ...]
    experts: int
    top_k: int

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.layers), self.experts

    @property
    def spare(self) -> int:
        """How many experts a layer can lose and still fill a token's top k."""
        return self.experts - self.top_k


def _leading(scores: np.ndarray, layout: Layout, most_in_a_layer: int) -> list[Expert]:
    place_in_layer = np.argsort(np.argsort(-scores, axis=1, kind="stable"), axis=1)
    rows, experts = np.nonzero((scores > 0) & (place_in_layer < most_in_a_layer))
    order = np.argsort(-scores[rows, experts], kind="stable")
    return [(layout.layers[rows[n]], int(experts[n])) for n in order]


def _from_name(name: str) -> Expert:
    layer, _, expert = name.partition(":")
    return int(layer), int(expert)


def _mixture_of(model: Any) -> Mixture:
    from cutaway.engine.methods.steermoe.routers import Mixture  # here, since making or reading a plan needs no torch

    return Mixture.around(model)
