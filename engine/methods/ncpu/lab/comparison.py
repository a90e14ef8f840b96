"""NcPU beside naive, uPU, nnPU and supervised training, all on the same held-out rows."""

import numpy as np
import pandas as pd

from cutaway.engine.methods.ncpu.lab.estimator import NcPU
from cutaway.engine.methods.ncpu.lab.settings import FitSettings, TrainingSettings
from cutaway.engine.methods.ncpu.lab.summaries import TITLES
from cutaway.engine.methods.ncpu.lab.training import Risk
from cutaway.engine.methods.ncpu.rows import Rows
from cutaway.engine.progress import Progress
from cutaway.engine.stats import auroc

FEWEST_TO_COMPARE = 4  # of known positives, and of unlabelled rows
_HELD_OUT = 0.3
_WRONG_PRIORS = (0.05, 0.15, 0.3, 0.55, 0.7, 0.85)
_BASELINES: tuple[Risk, ...] = ("naive", "upu", "nnpu")


def has_truth(rows: Rows) -> bool:
    """Whether the true labels show both classes among the unlabelled rows."""
    return rows.truth is not None and all((rows.truth[~rows.labeled] == value).any() for value in (0, 1))


def compare(x: np.ndarray, rows: Rows, settings: FitSettings, seed: int, progress: Progress) -> pd.DataFrame:
    """A row per method. `prior` is what it was told."""
    held, truth = _held_out(rows.labeled, seed), rows.truth if has_truth(rows) else None
    shared = {name: getattr(settings, name) for name in TrainingSettings.model_fields} | {"seed": seed}
    labeled = rows.labeled[held]

    def scored(method: str, risk: Risk, prior: float = np.nan, pair_loss: str = "none") -> dict[str, object]:
        used, marks = ~held, rows.labeled
        if risk == "supervised" and truth is not None:
            used, marks = ~held & ~np.isnan(truth), truth == 1
        fitted = NcPU(**shared | {"pair_loss": pair_loss})
        fitted.trainer(x[used], marks[used], risk, prior).run(progress, f"Comparing: {TITLES[method]}, seed {seed}")
        odds = fitted.log_odds(x[held])
        scores = {"known_recall": (odds[labeled] > 0).mean(), "share_positive": (odds[~labeled] > 0).mean()}
        if truth is not None:
            sure = ~np.isnan(truth[held])
            scores = truth_scores(odds[sure], truth[held][sure] == 1) | scores
        return {"method": method, "seed": seed, "prior": prior, **scores}

    found = [scored("ncpu", "ncpu", pair_loss=settings.pair_loss)]
    told = np.array(found[0]["share_positive"]) if truth is None else truth[~rows.labeled]
    prior = settings.prior or float(np.clip(np.nanmean(told), 0.001, 0.999))
    for risk in _BASELINES:
        found.append(scored(risk, risk, np.nan if risk == "naive" else prior))
        if settings.baselines_with_noisncl:
            found.append(scored(f"{risk}_noisncl", risk, np.nan if risk == "naive" else prior, "noisncl"))
    if truth is not None and all((truth[~held] == value).any() for value in (0, 1)):
        found.append(scored("supervised", "supervised"))
    if settings.wrong_priors:
        found += [scored("nnpu_misled", "nnpu", wrong) for wrong in _WRONG_PRIORS]
    return pd.DataFrame(found)


def truth_scores(log_odds: np.ndarray, positive: np.ndarray) -> dict[str, float]:
    if positive.all() or not positive.any():
        return {}
    called = log_odds > 0
    f1 = 2 * (called & positive).sum() / (called.sum() + positive.sum())
    return {"accuracy": (called == positive).mean(), "auc": auroc(log_odds, positive), "f1": f1}


def _held_out(labeled: np.ndarray, seed: int) -> np.ndarray:
    """The same share of the known positives as of the rest, so that it is a fair sample of all rows."""
    held, random = np.zeros(len(labeled), bool), np.random.default_rng([seed, 1])
    for group in (np.flatnonzero(labeled), np.flatnonzero(~labeled)):
        held[random.choice(group, round(_HELD_OUT * len(group)), replace=False)] = True
    return held
