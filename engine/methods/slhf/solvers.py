"""Three ways to choose from a table of preferences. `beats[i, j]` is the chance that action i is preferred to j."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import linprog
from scipy.special import expit, log_expit, log_softmax, logsumexp, softmax

from cutaway.engine.errors import CutawayError

_TIE = 1e-9
_RIDGE = 1e-9  # keeps the score of an action that always wins finite


class Stackelberg(NamedTuple):
    leader: np.ndarray
    follower: np.ndarray  # row i is the reply to action i
    values: np.ndarray  # what each opening is worth to the Leader, given that reply


def stackelberg(
    beats: np.ndarray,
    leader_temperature: float = 0.0,
    follower_temperature: float = 0.0,
    leader_reference: np.ndarray | None = None,
    follower_reference: np.ndarray | None = None,
) -> Stackelberg:
    """The closed form. References are even unless given, and count only at a positive temperature."""
    size = len(beats := _checked(beats, leader_temperature, follower_temperature))
    if follower_temperature:
        logits = _log(follower_reference, size) - beats / follower_temperature
        follower, values = softmax(logits, axis=1), -follower_temperature * logsumexp(logits, axis=1)
    else:
        follower, values = _choose(-beats, 0), beats.min(axis=1)
    return Stackelberg(_choose(values, leader_temperature, leader_reference), follower, values)


def bradley_terry(beats: np.ndarray, counts: np.ndarray | None = None) -> np.ndarray:
    """Centred scores r for which sigmoid(r_i - r_j) fits best, each pair weighted by how often it was compared."""
    beats = _checked(beats)
    weights = (np.ones_like(beats) if counts is None else counts) * (1 - np.eye(len(beats)))
    weights = weights / weights.max()

    def fit(scores: np.ndarray) -> float:
        return (weights * beats * log_expit(scores[:, None] - scores)).sum() - _RIDGE * scores @ scores / 2

    scores = np.zeros(len(beats))
    for _ in range(100):
        fitted = expit(scores[:, None] - scores)
        slope = (weights * (beats - fitted)).sum(axis=1) - _RIDGE * scores
        curvature = weights * fitted * (1 - fitted)
        step = np.linalg.solve(np.diag(curvature.sum(axis=1) + _RIDGE) - curvature, slope)
        step -= step.mean()
        while fit(scores + step) < fit(scores) - 1e-12:
            step /= 2
        scores += step
        if np.abs(step).max() < 1e-10:
            break
    return scores


def rlhf(scores: np.ndarray, temperature: float = 0.0) -> np.ndarray:
    """The policy that RLHF ends at, given `bradley_terry`'s scores as its reward."""
    return _choose(scores, temperature, tie=1e-7)


def nash(beats: np.ndarray, temperature: float = 0.0) -> np.ndarray:
    """The mix that no action beats more than half the time. If there are several, the mean of the extreme ones."""
    beats = _checked(beats, temperature)
    size, margins = len(beats), beats - 0.5
    if temperature:
        return _regularised_nash(margins, temperature)

    def best_for(aim: np.ndarray) -> np.ndarray:
        return linprog(-aim, -margins.T, np.zeros(size), np.ones((1, size)), [1]).x.clip(0)

    mix = best_for(np.zeros(size))
    unbeaten = np.flatnonzero(margins @ mix > -1e-7)  # only these can be in any solution
    equations = np.vstack([margins[np.ix_(np.flatnonzero(mix > _TIE), unbeaten)], np.ones(len(unbeaten))])
    if np.linalg.matrix_rank(equations, 1e-7) < len(unbeaten):
        mix = np.mean([best_for(np.eye(size)[action]) for action in unbeaten], axis=0)
    return mix / mix.sum()


def _regularised_nash(margins: np.ndarray, temperature: float) -> np.ndarray:
    """Newton's method on logits = margins @ softmax(logits) / t, cooling by steps: plain iteration circles a cycle."""
    logits = np.zeros(len(margins))
    steps = int(np.log(max(1 / temperature, 1)) / np.log(1.5)) + 1
    for heat in temperature * 1.5 ** np.arange(steps, -1, -1):

        def residual(point: np.ndarray, heat: float = heat) -> np.ndarray:
            return heat * point - margins @ softmax(point)

        for _ in range(50):
            if (error := np.linalg.norm(residual(logits))) < 1e-13:
                break
            mix = softmax(logits)
            slope = heat * np.eye(len(mix)) - margins @ (np.diag(mix) - np.outer(mix, mix))
            step = np.linalg.solve(slope, residual(logits))
            while np.linalg.norm(residual(logits - step)) > error and np.abs(step).max() > 1e-14:
                step /= 2
            logits = logits - step
    return softmax(logits)


def _choose(
    values: np.ndarray, temperature: float, reference: np.ndarray | None = None, tie: float = _TIE
) -> np.ndarray:
    if temperature:
        return softmax(_log(reference, values.shape[-1]) + values / temperature, axis=-1)
    best = values >= values.max(axis=-1, keepdims=True) - tie
    return best / best.sum(axis=-1, keepdims=True)


def _log(reference: np.ndarray | None, size: int) -> np.ndarray:
    return np.full(size, -np.log(size)) if reference is None else np.log(np.maximum(reference, 1e-300))


def advantages(
    wins: Any, leader_ratio: Any, follower_ratio: Any, leader_temperature: float, follower_temperature: float
) -> tuple[Any, Any]:
    """What multiplies each role's log-probability in the gradient, for arrays or tensors.

    `wins` is p(Leader's answer > Follower's), and the ratios are log(policy / reference) of those answers.
    The Follower's KL term is part of the Leader's payoff, so it is in both.
    """
    payoff = wins + follower_temperature * follower_ratio
    return payoff - leader_temperature * leader_ratio, -payoff


def learn_table(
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
    """StackelbergGDA from sampled comparisons alone, which checks the learning rule against the closed form.

    Returns the Leader's and the Follower's total variation from it, before each step and after the last.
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


def _checked(beats: np.ndarray, *temperatures: float) -> np.ndarray:
    beats = np.asarray(beats, float)
    if beats.ndim != 2 or not 0 < len(beats) == beats.shape[1] or not np.isfinite(beats).all():
        raise CutawayError(f"Preferences are a square table of finite chances, and this has the shape {beats.shape}.")
    if min(temperatures, default=0) < 0:
        raise CutawayError("A temperature cannot be negative.")
    return beats
