"""StackelbergGDA on a table, from sampled comparisons alone. It checks the learning rule against the closed form."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import log_softmax

from cutaway.engine.methods.slhf.solvers import stackelberg


def advantages(
    wins: Any, leader_ratio: Any, follower_ratio: Any, leader_temperature: float, follower_temperature: float
) -> tuple[Any, Any]:
    """What multiplies each role's log-probability in the gradient, for arrays or tensors.

    `wins` is p(Leader's answer > Follower's), and the ratios are log(policy / reference) of those answers.
    The Follower's KL term is part of the Leader's payoff, so it is in both.
    """
    payoff = wins + follower_temperature * follower_ratio
    return payoff - leader_temperature * leader_ratio, -payoff


def learn(
    beats: np.ndarray,
    leader_temperature: float,
    follower_temperature: float,
    *,
    steps: int = 600,
    batch: int | None = None,
    kappa: float = 5.0,
    seed: int = 0,
    report: Callable[[int], object] | None = None,
) -> np.ndarray:
    """The Leader's and the Follower's total variation from the closed form, before each step and after the last.

    A step draws `batch` comparisons: by default 32 for each pair of actions, since with too few the rare ones starve.
    """
    random, size = np.random.default_rng(seed), len(beats)
    exact = stackelberg(beats, leader_temperature, follower_temperature)
    leader, follower = log_softmax(np.zeros(size)), log_softmax(np.zeros((size, size)), axis=1)
    batch, distances = batch or 32 * size**2, []
    for step in range(steps + 1):
        opening, replies = np.exp(leader), np.exp(follower)
        gaps = np.abs(opening - exact.leader).sum(), exact.leader @ np.abs(replies - exact.follower).sum(axis=1)
        distances.append(np.array(gaps) / 2)
        pairs = random.multinomial(random.multinomial(batch, opening), replies)
        ratios = leader[:, None] + np.log(size), follower + np.log(size)
        lead, follow = advantages(beats, *ratios, leader_temperature, follower_temperature)
        # A natural gradient: each logit moves by the mean advantage of its own draws, so rare actions learn too.
        seen = np.maximum(pairs.sum(axis=1), 1)
        rate = 0.5 / max(leader_temperature, follower_temperature) / kappa * (1 - step / (steps + 1))
        leader = log_softmax(leader + rate * (pairs * (lead - (pairs * lead).sum() / batch)).sum(axis=1) / seen)
        follower += kappa * rate * (pairs > 0) * (follow - ((pairs * follow).sum(axis=1) / seen)[:, None])
        follower = log_softmax(follower, axis=1)
        if report:
            report(step)
    return np.array(distances)
