"""Which experts to force in and out. An expert is (layer, number), both counted from 0."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from cutaway.engine.errors import CutawayError, counted, listing

Expert = tuple[int, int]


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


@dataclass(frozen=True, init=False)
class Plan:
    """Experts that every token uses, and experts that none does: `Plan(deactivate=[(12, 5)])`."""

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
    def from_names(cls, activate: Iterable[str] = (), deactivate: Iterable[str] = ()) -> "Plan":
        """From experts written as in settings: "12:5"."""
        return cls(map(_from_name, activate), map(_from_name, deactivate))

    def names(self) -> dict[str, list[str]]:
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


def ranked_plan(scores: np.ndarray, layout: Layout, on: int, off: int) -> Plan:
    """The `on` largest positive scores and the `off` most negative, as far as each layer allows."""
    return Plan(_leading(scores, layout, layout.top_k)[:on], _leading(-scores, layout, layout.spare)[:off])


def shuffled_plan(plan: Plan, layout: Layout, seed: int) -> Plan:
    """The control: as many experts on and off in each layer as `plan` has, drawn at random."""
    generator = np.random.default_rng(seed)
    on, off = (Counter(layer for layer, _ in experts) for experts in (plan.activate, plan.deactivate))
    activate, deactivate = [], []
    for layer in layout.layers:
        order = generator.permutation(layout.experts)
        activate += [(layer, expert) for expert in order[: on[layer]]]
        deactivate += [(layer, expert) for expert in order[::-1][: off[layer]]]
    return Plan(activate, deactivate)


def toggled(plan: Plan, experts: Iterable[Expert], state: str) -> Plan:
    """Switch these experts "on" or "off", or hand them back to the router if they all are already."""
    chosen, on, off = set(experts), set(plan.activate), set(plan.deactivate)
    added = set() if chosen <= (on if state == "on" else off) else chosen
    on, off = on - chosen, off - chosen
    return Plan(on | added, off) if state == "on" else Plan(on, off | added)


def _leading(scores: np.ndarray, layout: Layout, most_in_a_layer: int) -> list[Expert]:
    place_in_layer = np.argsort(np.argsort(-scores, axis=1, kind="stable"), axis=1)
    rows, experts = np.nonzero((scores > 0) & (place_in_layer < most_in_a_layer))
    order = np.argsort(-scores[rows, experts], kind="stable")
    return [(layout.layers[rows[n]], int(experts[n])) for n in order]


def _from_name(name: str) -> Expert:
    layer, _, expert = name.partition(":")
    return int(layer), int(expert)
