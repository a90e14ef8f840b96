"""A task: a description, optional inputs, and outputs that are exchangeable draws from one source."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from random import Random
from typing import Any

Pair = tuple[str, str]  # an input, which may be empty, and an output
Ideal = Callable[[Sequence[str]], Sequence[float]]  # the best prediction from earlier outputs alone


@dataclass(frozen=True)
class Item:
    """The distribution of outputs for one input. An output is valid if its share is above 0."""

    options: tuple[str, ...]
    shares: tuple[float, ...]
    input: str = ""

    @classmethod
    def weighted(cls, weights: Mapping[Any, float], input: str = "") -> "Item":
        total = sum(weights.values())
        return cls(tuple(map(str, weights)), tuple(weight / total for weight in weights.values()), input)


@dataclass(frozen=True)
class Task:
    family: str  # what is held out as a whole
    descriptions: tuple[str, ...]  # the same words, with the options in different orders
    items: tuple[Item, ...]  # the first is the one whose distribution is measured
    samples: tuple[Pair, ...] = ()  # observed pairs, which are then drawn without replacement

    def draw(self, random: Random, count: int) -> list[Pair]:
        if self.samples:
            return random.sample(self.samples, min(count, len(self.samples)))
        items = random.choices(self.items, k=count)
        return [(item.input, random.choices(item.options, item.shares)[0]) for item in items]


@dataclass(frozen=True)
class Source:
    """Tasks to tune on, and two lists to measure on."""

    draw: Callable[[Random], Task]
    seen: list[Task]  # of the families that are tuned on
    held_out: list[Task]
    held_out_means: str
    observed: int = 0  # how many outputs there are to tune on, if they can run out
    notes: list[str] = field(default_factory=list)
    ideal: Ideal | None = None
