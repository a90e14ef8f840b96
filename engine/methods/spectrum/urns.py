"""The tiny model's world: urns of 8 balls in 6 colours, where the best possible prediction is known."""

from collections.abc import Sequence
from functools import cache
from itertools import combinations_with_replacement
from random import Random

import numpy as np
from scipy.special import gammaln

from cutaway.engine.methods.spectrum.tasks import Item, Source, Task

COLOURS = ("red", "blue", "green", "yellow", "black", "white")
BALLS = 8
CONCENTRATION = 0.5  # of the Dirichlet law behind an urn's colours


def make_urn(random: Random) -> Task:
    balls = random.choices(COLOURS, [random.gammavariate(CONCENTRATION, 1) for _ in COLOURS], k=BALLS)
    item = Item.weighted({colour: balls.count(colour) for colour in COLOURS})
    return Task("urn", ("Draw from " + " ".join(balls),), (item,))


def bayes(drawn: Sequence[str]) -> list[float]:
    """The chance of each colour next, given the earlier draws alone: a sum over all 1,287 urns."""
    shares, prior = _every_urn()
    posterior = prior * (shares ** np.array([drawn.count(colour) for colour in COLOURS])).prod(1)
    return (posterior @ shares / posterior.sum()).tolist()


def urns(count: int, seed: int) -> Source:
    random = Random(f"measured {seed}")
    seen, fresh = ([make_urn(random) for _ in range(count)] for _ in range(2))
    return Source(make_urn, seen, fresh, "fresh urns, of the kind that tuning sees", ideal=bayes)


@cache
def _every_urn() -> tuple[np.ndarray, np.ndarray]:
    fillings = combinations_with_replacement(COLOURS, BALLS)
    counts = np.array([[balls.count(colour) for colour in COLOURS] for balls in fillings])
    return counts / BALLS, np.exp((gammaln(counts + CONCENTRATION) - gammaln(counts + 1)).sum(1))
