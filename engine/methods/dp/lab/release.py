"""`dp.mean`, the one real release, and `dp.ledger`."""

import numpy as np
import pandas as pd

from cutaway.engine.errors import CutawayError
from cutaway.engine.lab import Output
from cutaway.engine.methods.dp.lab.guarantees import Guarantee
from cutaway.engine.methods.dp.lab.ledger import Ledger
from cutaway.engine.methods.dp.lab.mechanism import SYSTEM_ENTROPY, Mechanism
from cutaway.engine.methods.dp.lab.reading import read_data, read_point, written
from cutaway.engine.methods.dp.lab.settings import LedgerSettings, MeanSettings
from cutaway.engine.methods.dp.spaces import norm
from cutaway.engine.progress import Progress


def mean(settings: MeanSettings, progress: Progress) -> Output:
    """Only `private_mean` depends on the rows' values. The reader's notes, like a count of clipped rows, would leak."""
    progress.stage("Reading the data")
    data = read_data(settings)
    space, guarantee = data.space, Guarantee.of(dict(settings))
    footpoint = (
        data.centre if settings.footpoint is None else read_point(settings.footpoint, "footpoint", space, settings)
    )
    shift = np.zeros(space.dimension) if footpoint is data.centre else space.log(data.centre, footpoint)
    if norm(shift) > settings.radius * (1 + 1e-9):
        raise CutawayError(f"The footpoint is {norm(shift):.3g} from the centre, outside the public ball. Move it in.")
    mechanism = Mechanism(space, guarantee, settings.radius, len(data.offsets), shift, settings.rows_per_person)
    progress.stage("Finding the mean")
    true_mean = mechanism.mean(data.offsets)

    progress.stage("Releasing")  # the last chance to cancel: from here on the budget is spent
    ledger = Ledger(settings.ledger)
    if settings.budget is not None:
        ledger.set_budget(settings.budget)
    ledger.spend(guarantee)
    released = mechanism.wrap(true_mean, mechanism.noise(SYSTEM_ENTROPY, 1))[0]

    points = {"private_mean": space.exp(data.centre, released), "centre": data.centre, "footpoint": footpoint}
    return Output(
        metrics={
            "rows": mechanism.rows,
            "sensitivity": mechanism.sensitivity,
            "noise_scale": mechanism.sigma,
            "noise_length": mechanism.noise_length,
        },
        arrays={name: written(point, settings) for name, point in points.items()},
        details={"guarantee": str(guarantee), "noise": "Laplace" if guarantee.is_laplace else "Gaussian"},
        warnings=_cautions(mechanism, float(norm(released))),
    )


def account(settings: LedgerSettings, progress: Progress) -> Output:
    if settings.lift_budget and settings.budget is not None:
        raise CutawayError("A budget cannot be set and lifted at once. Choose one.")
    ledger = Ledger(settings.ledger)
    if settings.lift_budget or settings.budget is not None:
        ledger.set_budget(settings.budget)
    spent = ledger.read()
    metrics = {name: getattr(spent, name) for name in ("epsilon", "delta", "laplace_epsilon", "gaussian_mu")}
    if spent.budget is not None:
        metrics |= {"budget": spent.budget, "epsilon_left": max(spent.budget - spent.epsilon, 0)}
    releases = pd.DataFrame(spent.releases, columns=["time", "guarantee", "laplace", "gaussian"])
    return Output({"releases": len(releases)} | metrics, {"releases": releases})


def _cautions(mechanism: Mechanism, from_centre: float) -> list[str]:
    """Drawn from public settings and the released value alone."""
    if mechanism.noise_length > mechanism.radius:
        return ["The noise is longer than the radius, so this release says little. It needs more rows or more budget."]
    if from_centre > 0.95 * mechanism.radius:
        return [
            "The release lies at the edge of the public ball, so most rows may have been clipped. "
            "If the data is in other units, give a public scale or centre."
        ]
    return []
