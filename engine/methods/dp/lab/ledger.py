"""The privacy budget spent: a file for each owner and name, changed only under a lock."""

import json
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from cutaway.engine.context import current_owner
from cutaway.engine.errors import CutawayError, first_line
from cutaway.engine.methods.dp.lab.guarantees import Guarantee, gaussian_epsilon
from cutaway.engine.paths import home, write_atomically

LEDGER_DELTA = 1e-5  # at which Gaussian releases are counted as an ε
_ROUNDING = 1e-9  # so that ten releases at 0.1 fit a budget of 1
_WAIT_SECONDS = 60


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
    """The current owner's ledger of this name. Use one for each group of people whose rows are released."""

    def __init__(self, name: str = "default") -> None:
        if not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,39}", name):
            raise CutawayError(f"A ledger cannot be called {name[:60]!r}. Use up to 40 of a–z, 0–9, - and _.")
        owner = current_owner()
        self.name = name
        self._path = home() / "ledger" / (Path("owners", owner) if owner else "") / f"{name}.json"

    def read(self) -> Account:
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
        if budget is not None and not 0 < budget < math.inf:
            raise CutawayError(f"A budget cannot be {budget}. Give a number above 0, or None.")
        with self._changing() as account:
            account.budget = budget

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
                    f"past its budget of {account.budget:g}. Nothing was released. Ask for less, or raise the budget."
                )

    @contextmanager
    def _changing(self) -> Iterator[Account]:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with FileLock(self._path.with_suffix(".lock"), timeout=_WAIT_SECONDS):
                account = self.read()
                yield account
                write_atomically(self._path, json.dumps(asdict(account), indent=1).encode())
        except Timeout as error:
            raise CutawayError(f"Another process has held the ledger {self.name!r} for a minute. Try again.") from error
