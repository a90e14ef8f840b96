"""Exact Gaussian and spherical Laplace noise, rounded to integers. No floating-point number takes part.

A real number is drawn lazily: its digits are taken from the random source only as far as a comparison or the final
rounding needs them, and those not yet taken stay uniform. docs/dp.md has the argument.
"""

import math
from collections import defaultdict
from collections.abc import Callable

import numpy as np

Entropy = Callable[[int], bytes]  # so that the audit tests the very code that a release runs
_NORMALS_AT_ONCE = 50_000


def rounded_noise(
    entropy: Entropy, count: int, dimension: int, scale: int, *, laplace: bool, digit_bits: int = 64
) -> np.ndarray:
    """`count` rows of round(scale·Z) as Python integers, where Z is N(0, I) or has density ∝ exp(−‖z‖).

    The law does not depend on `digit_bits`. Short digits make ties common, so that tests can reach them.
    """
    at_once = max(1, _NORMALS_AT_ONCE // dimension)
    parts = [min(at_once, count - start) for start in range(0, count, at_once)]
    return np.concatenate([_rounded(_Digits(entropy, digit_bits), rows, dimension, scale, laplace) for rows in parts])


class _Digits:
    """Uniform digits in base 2^bits, and exact coins made of them."""

    def __init__(self, entropy: Entropy, bits: int) -> None:
        self._entropy, self.bits = entropy, bits

    def draw(self, count: int) -> np.ndarray:
        return np.frombuffer(self._entropy(8 * count), "<u8") >> (64 - self.bits)

    def coins(self, count: int, first: np.ndarray | int, later: Callable[[int, int], int]) -> np.ndarray:
        """Whether a new uniform number is below each chance, given as its first digit and `later(coin, place)`."""
        drawn = self.draw(count)
        is_below = drawn < first
        for coin in (drawn == first).nonzero()[0]:
            place = 1
            while (digit := int(self.draw(1)[0])) == later(coin, place):
                place += 1
            is_below[coin] = digit < later(coin, place)
        return is_below

    def one_in(self, odds: int, count: int) -> np.ndarray:
        def digit(_coin: int, place: int) -> int:  # of the expansion that never ends, so that 1 is 0.111… in binary
            return ((1 << self.bits * (place + 1)) - 1) // odds % (1 << self.bits)

        return self.coins(count, digit(0, 0), digit)


class _HalfNormals:
    """Candidates k + u, with k whole and u uniform in [0, 1). Those in `accepted` are distributed as |N(0, 1)|.

    This is Karney's rejection sampler, by exp(−(k + u)²/2) = exp(−½)^k · exp(−½)^(k(k−1)) · exp(−u)^k · exp(−u²/2).
    """

    def __init__(self, digits: _Digits, count: int) -> None:
        self._digits, self._first = digits, digits.draw(count)
        self._later: dict[int, list[int]] = defaultdict(list)
        self._whole, rising = np.zeros(count, int), np.arange(count)
        while (rising := rising[self._exp_coins(rising, 0, 2)]).size:
            self._whole[rising] += 1
        is_alive, whole = np.ones(count, bool), self._whole
        for tosses, power, divisor in ((whole * (whole - 1), 0, 2), (whole, 1, 1), (np.ones(count, int), 2, 2)):
            tossing, done = (is_alive & (tosses > 0)).nonzero()[0], 0
            while tossing.size:
                is_alive[tossing] = is_heads = self._exp_coins(tossing, power, divisor)
                done += 1
                tossing = tossing[is_heads & (tosses[tossing] > done)]
        self.accepted = is_alive.nonzero()[0]

    def floors(self, which: np.ndarray, places: int) -> np.ndarray:
        """⌊(k + u)·base^places⌋, as Python integers."""
        value = (self._whole[which].astype(object) << self._digits.bits) + self._first[which].astype(object)
        for place in range(1, places):
            later = np.array([self._digit(index, place) for index in which.flat], object)
            value = (value << self._digits.bits) + later.reshape(which.shape)
        return value

    def _digit(self, index: int, place: int) -> int:
        known = self._later[int(index)]
        while len(known) < place:
            known.append(int(self._digits.draw(1)[0]))
        return known[place - 1]

    def _u_coins(self, which: np.ndarray) -> np.ndarray:
        return self._digits.coins(len(which), self._first[which], lambda coin, place: self._digit(which[coin], place))

    def _exp_coins(self, which: np.ndarray, power: int, divisor: int) -> np.ndarray:
        """Heads with chance exp(−x), for x = u^power/divisor.

        Step j is passed with chance x/j, so j steps with chance x^j/j!, and an even number with chance exp(−x).
        """
        is_even, going, step = np.ones(len(which), bool), np.arange(len(which)), 1
        while going.size:
            going = going[self._digits.one_in(divisor * step, len(going))]
            for _ in range(power):
                going = going[self._u_coins(which[going])]
            is_even[going] = step % 2 == 0
            step += 1
        return is_even


def _rounded(digits: _Digits, rows: int, dimension: int, scale: int, laplace: bool) -> np.ndarray:
    """Spherical Laplace is N(0, I) times the length of d + 1 more normals.

    Integer bounds on each coordinate are narrowed until both round to the same number.
    """
    needed = rows * (2 * dimension + 1 if laplace else dimension)
    while len((normals := _HalfNormals(digits, needed * 9 // 4 + 32)).accepted) < needed:  # 49% are accepted
        pass
    which = normals.accepted[:needed].reshape(rows, -1)
    sizes, undecided, places = np.empty((rows, dimension), object), np.arange(rows), 1
    while undecided.size:
        floors, bits = normals.floors(which[undecided], places), digits.bits * places
        low, high = scale * floors[:, :dimension], scale * (floors[:, :dimension] + 1)
        if laplace:
            others, bits = floors[:, dimension:], 2 * bits
            low, high = low * _floor_lengths(others), high * (_floor_lengths(others + 1) + 1)
        low, high = ((bound + (1 << bits - 1)) >> bits for bound in (low, high))
        sizes[undecided] = low
        undecided, places = undecided[(low != high).any(1)], places + 1
    return np.where(digits.one_in(2, sizes.size).reshape(sizes.shape), sizes, -sizes)


def _floor_lengths(rows: np.ndarray) -> np.ndarray:
    return np.array([math.isqrt(total) for total in (rows * rows).sum(1)], object)[:, None]
