"""How good an estimate of the log-ratio is."""

import numpy as np

from cutaway.engine.stats import mean_interval


def scores(on_numerator: np.ndarray, on_denominator: np.ndarray, truth: np.ndarray | None) -> dict[str, float]:
    """From held-out rows. `log_loss` needs no truth: the true ratio has the least, and a ratio of 1 has log 2."""
    loss = (np.logaddexp(0, -on_numerator).mean() + np.logaddexp(0, on_denominator).mean()) / 2
    found = mean_interval(on_numerator.tolist()).as_metrics("kl") | {"log_loss": float(loss)}
    return found if truth is None else found | {"rmse": float(np.sqrt(np.square(on_numerator - truth).mean()))}
