"""The four guarantees, the noise that each needs, and the ledger that adds them up."""

import json
import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout
from scipy.optimize import brentq
from scipy.special import gammaln, log_ndtr, ndtr, ndtri

from cutaway.engine.context import current_owner
from cutaway.engine.errors import CutawayError, InputError, first_line
from cutaway.engine.paths import home, write_atomically

_RANGES: dict[str, tuple[Callable[[float], bool], str]] = {
    "epsilon": (lambda value: 1e-6 <= value <= 1000, "from 0.000001, where a release is pure noise, to 1,000"),
    "delta": (lambda value: 0 < value < 1, "between 0 and 1"),
    "mu": (lambda value: 1e-6 <= value <= 100, "from 0.000001, where a release is pure noise, to 100"),
    "order": (lambda value: 1 < value <= 1000, "above 1, and at most 1,000"),
}
LEDGER_DELTA = 1e-5  # at which Gaussian releases are counted as an ε
_ROUNDING = 1e-9  # so that ten releases at 0.1 fit a budget of 1
_WAIT_SECONDS = 60


@dataclass(frozen=True)
class Guarantee:
    """ε alone is pure DP. With δ it is approximate DP, and with an order Rényi DP. μ alone is Gaussian DP."""

    epsilon: float | None = None
    delta: float | None = None
    mu: float | None = None
    order: float | None = None

    def __post_init__(self) -> None:
        given = {name: value for name in _RANGES if (value := getattr(self, name)) is not None}
        if list(given) not in (["epsilon"], ["epsilon", "delta"], ["epsilon", "order"], ["mu"]):
            raise InputError(
                f"The guarantee has {' and '.join(given) or 'no parameter'}. "
                "Give epsilon alone, epsilon with delta, epsilon with order, or mu alone."
            )
        for name, value in given.items():
            is_allowed, allowed = _RANGES[name]
            if not is_allowed(value):
                raise InputError(f"{name} cannot be {value}. Give a number {allowed}.")

    @property
    def is_laplace(self) -> bool:
        return (self.delta, self.mu, self.order) == (None, None, None)

    @property
    def symbol(self) -> str:
        return "μ" if self.mu else "ε"

    @property
    def loss(self) -> float:
        """The value of `symbol`."""
        return self.mu or self.epsilon or 0.0

    def with_loss(self, loss: float) -> "Guarantee":
        return replace(self, mu=loss) if self.mu else replace(self, epsilon=loss)

    @cached_property
    def signal(self) -> float:
        """Δ/σ: the sensitivity over the noise's scale. For Gaussian noise it is the release's μ."""
        if self.order:
            return math.sqrt(2 * self.loss / self.order)
        if delta := self.delta:  # the analytic Gaussian mechanism (Balle and Wang)
            return math.exp(brentq(lambda log: gaussian_delta(math.exp(log), self.loss) - delta, -30, 6, xtol=1e-14))
        return self.loss

    @property
    def pure_epsilon(self) -> float:
        """A pure ε that implies this guarantee, for a baseline that has no other kind."""
        if self.mu:
            return float(log_ndtr(self.mu / 2) - log_ndtr(-self.mu / 2))
        return max(self.loss, self.signal) if self.order else self.loss  # ε-DP is (a, aε²/2)-Rényi DP

    def expected_norm(self, sigma: float, dimension: int) -> float:
        """The noise's mean length: σd for Laplace, and σ√2 Γ((d+1)/2)/Γ(d/2) for Gaussian."""
        if self.is_laplace:
            return sigma * dimension
        return sigma * math.sqrt(2) * math.exp(gammaln((dimension + 1) / 2) - gammaln(dimension / 2))

    def loss_at(self, signal: float) -> float:
        """The inverse of `signal`: the loss of a mechanism of this kind with that Δ/σ."""
        if self.order:
            return self.order * signal**2 / 2
        return gaussian_epsilon(signal, self.delta) if self.delta else signal

    def most_power(self, false_positives: np.ndarray) -> np.ndarray:
        """The highest true-positive rate that a correct mechanism leaves to any test between neighbours."""
        if not self.is_laplace:
            return ndtr(ndtri(false_positives) + self.signal)
        odds = math.exp(min(self.loss, 30))
        return np.minimum(odds * false_positives, 1 - (1 - false_positives) / odds)

    def __str__(self) -> str:
        if self.mu:
            return f"Gaussian DP with μ = {self.mu:g}"
        if self.order:
            return f"Rényi DP of order {self.order:g} with ε = {self.epsilon:g}"
        return f"DP with ε = {self.epsilon:g}" + (f" and δ = {self.delta:g}" if self.delta else "")


def gaussian_delta(mu: float, epsilon: float) -> float:
    """δ(ε) = Φ(μ/2 − ε/μ) − e^ε Φ(−μ/2 − ε/μ), for a Gaussian mechanism with Δ/σ = μ."""
    first, second = log_ndtr(mu / 2 - epsilon / mu), epsilon + log_ndtr(-mu / 2 - epsilon / mu)
    return -math.exp(first) * math.expm1(min(second - first, 0.0))


def gaussian_epsilon(mu: float, delta: float) -> float:
    """The least ε at which a μ-GDP mechanism is (ε, δ)-DP."""
    if not mu or gaussian_delta(mu, 0) <= delta:
        return 0.0
    return brentq(lambda epsilon: gaussian_delta(mu, epsilon) - delta, 0, mu * (mu / 2 + 40), xtol=1e-13)


@dataclass
class Account:
    """Each release is its time, its guarantee, and the `laplace` ε or `gaussian` μ that it cost."""

    budget: float | None = None
    releases: list[dict[str, Any]] = field(default_factory=list)

    @property
    def laplace_epsilon(self) -> float:
        return math.fsum(release["laplace"] for release in self.releases)

    @property
    def gaussian_mu(self) -> float:
        """Gaussian mechanisms compose exactly as one, whichever guarantee each was calibrated to."""
        return math.hypot(*(release["gaussian"] for release in self.releases))

    @property
    def delta(self) -> float:
        return LEDGER_DELTA if self.gaussian_mu else 0.0

    @property
    def epsilon(self) -> float:
        """All the releases together are (epsilon, delta)-DP."""
        return self.laplace_epsilon + gaussian_epsilon(self.gaussian_mu, LEDGER_DELTA)


class Ledger:
    """The budget spent, in a file of the store that is changed only under a lock. Each owner has their own.

    Use one name for each group of people whose rows are released. Releases of `examples` are counted apart.
    """

    def __init__(self, name: str = "default", *, examples: bool = False) -> None:
        if not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,39}", name):
            raise CutawayError(f"A ledger cannot be called {name[:60]!r}. Use up to 40 of a–z, 0–9, - and _.")
        owner = current_owner()
        self.name = name
        folder = home() / "ledger" / (Path("owners", owner) if owner else "")
        self._path = folder / ("examples" if examples else "") / f"{name}.json"

    def read(self) -> Account:
        """The budget, the releases so far and their totals."""
        try:
            account = Account(**json.loads(self._path.read_bytes()))
            if not (account.epsilon >= 0 and (account.budget is None or account.budget > 0)):
                raise ValueError("a total is out of range")
        except FileNotFoundError:
            return Account()
        except (ValueError, TypeError, KeyError) as error:  # starting again from zero would forget what was spent
            raise CutawayError(
                f"The ledger {self.name!r} is damaged ({first_line(error)}), so what was spent is unknown. "
                "Restore its file in the ledger folder of CUTAWAY_HOME, or name another ledger."
            ) from error
        return account

    def set_budget(self, budget: float | None) -> None:
        """The most total ε to allow from now on, or None for no limit."""
        _require_budget(budget)
        with self._changing() as account:
            account.budget = budget

    def lower_budget(self, budget: float) -> float:
        """Set a budget unless the ledger has a lower one, and return the one that holds."""
        _require_budget(budget)
        with self._changing() as account:
            account.budget = min(budget, account.budget or math.inf)
            return account.budget

    def spend(self, guarantee: Guarantee) -> None:
        """Enter one release, before it is drawn. Past the budget it is refused, and nothing is entered."""
        with self._changing() as account:
            before = account.epsilon
            cost = {
                "laplace": 0.0,
                "gaussian": 0.0,
                "laplace" if guarantee.is_laplace else "gaussian": guarantee.signal,
            }
            when = datetime.now(UTC).isoformat(timespec="seconds")
            account.releases.append({"time": when, "guarantee": str(guarantee), **cost})
            if account.budget is not None and account.epsilon > account.budget * (1 + _ROUNDING):
                raise CutawayError(
                    f"This release would take the ledger {self.name!r} from ε = {before:.4g} to {account.epsilon:.4g}, "
                    f"past its budget of {account.budget:g}. Nothing was released. "
                    "Ask for less, or raise the budget in the ledger itself (dp.ledger)."
                )

    @contextmanager
    def _changing(self) -> Iterator[Account]:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with FileLock(self._path.with_suffix(".lock"), timeout=_WAIT_SECONDS):
                account = self.read()
                yield account
                write_atomically(self._path, json.dumps(asdict(account), indent=1).encode(), durable=True)
        except Timeout as error:
            raise CutawayError(f"Another process has held the ledger {self.name!r} for a minute. Try again.") from error


def _require_budget(budget: float | None) -> None:
    if budget is not None and not 0 < budget < math.inf:
        raise CutawayError(f"A budget cannot be {budget}. Give a number above 0, or None.")
