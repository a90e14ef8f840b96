"""A linear model with crossed random intercepts, y = X b + u[rater] + v[item] + e, fitted by maximum likelihood."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, optimize, sparse


@dataclass(frozen=True)
class MixedFit:
    coefficients: np.ndarray
    covariance: np.ndarray
    variances: dict[str, float]  # fixed, rater, item and residual
    deviance: float  # −2 log likelihood
    bic: float
    rater_effects: np.ndarray
    item_effects: np.ndarray
    residuals: np.ndarray

    @property
    def shares(self) -> dict[str, float]:
        """Of all variance. That of `fixed` is the marginal R²."""
        return {name: value / sum(self.variances.values()) for name, value in self.variances.items()}


def fit_mixed(y: np.ndarray, x: np.ndarray, rater: np.ndarray, item: np.ndarray) -> MixedFit:
    """`x` (n, p) has full rank and includes the intercept. `rater` and `item` number their levels from 0.

    b and var(e) are profiled out, which leaves the two ratios var(u)/var(e) and var(v)/var(e) to search.
    The factor with more levels has a diagonal block, and is eliminated first.
    """
    swap, n = rater.max() > item.max(), len(y)
    few, many = (sparse.csr_array((np.ones(n), (level, np.arange(n)))) for level in (rater, item)[:: -1 if swap else 1])
    levels, xy = few.shape[0], np.column_stack([x, y])
    sums, counts, crossed = few @ xy, many.sum(1), many @ few.T
    gram = np.block([[np.diag(few.sum(1)), sums], [sums.T, xy.T @ xy]])
    by_many = np.hstack([crossed.toarray(), many @ xy])
    # Levels with equal counts share a weight, so a nearly complete table needs only a few products.
    sizes = np.unique(counts)
    is_small = len(sizes) * gram.size < 20_000_000
    products = [by_many[counts == size].T @ by_many[counts == size] for size in sizes] if is_small else []

    def factor(ratios: np.ndarray) -> np.ndarray:
        if is_small:
            reduced = gram - sum(each / (size + 1 / ratios[1]) for size, each in zip(sizes, products, strict=True))
        else:
            reduced = gram - by_many.T @ (by_many / (counts + 1 / ratios[1])[:, None])
        reduced[np.diag_indices(levels)] += 1 / ratios[0]
        reduced[-1, -1] += 1e-10 * gram[-1, -1]  # ratings that the model fits exactly
        return linalg.cholesky(reduced, lower=True, check_finite=False)

    def deviance(log_ratios: np.ndarray) -> float:
        diagonal = np.diag(factor(np.exp(log_ratios)))
        log_det = np.log1p(counts * np.exp(log_ratios[1])).sum() + 2 * np.log(diagonal[:levels]).sum()
        return log_det + levels * log_ratios[0] + n * (1 + np.log(2 * np.pi * diagonal[-1] ** 2 / n))

    start = {"initial_simplex": [[-1, -1], [0, -1], [-1, 0]], "xatol": 1e-3, "fatol": 1e-4}
    best = optimize.minimize(deviance, [-1, -1], method="Nelder-Mead", bounds=[(-16, 10)] * 2, options=start)
    ratios = np.exp(best.x)
    lower = factor(ratios)
    noise = lower[-1, -1] ** 2 / n
    solution = linalg.solve_triangular(lower[:-1, :-1].T, lower[-1, :-1])
    of_many = (by_many[:, -1] - by_many[:, :-1] @ solution) / (counts + 1 / ratios[1])
    b, (u, v) = solution[levels:], (solution[:levels], of_many)[:: -1 if swap else 1]
    of_raters, of_items = (ratios * noise)[:: -1 if swap else 1]
    return MixedFit(
        coefficients=b,
        covariance=noise * linalg.cho_solve((lower[levels:-1, levels:-1], True), np.eye(len(b))),
        variances={"fixed": (x @ b).var(), "rater": of_raters, "item": of_items, "residual": noise},
        deviance=best.fun,
        bic=best.fun + (len(b) + 3) * np.log(n),
        rater_effects=u,
        item_effects=v,
        residuals=y - x @ b - u[rater] - v[item],
    )
