"""The learned path: α is one minus the distribution function of a Kumaraswamy mixture."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax

from cutaway.engine.methods.minpv.paths import Bridge, Constraint, Curve

# The (a, b) that are nearest to the linear and to the trigonometric path.
_STARTS: dict[Constraint, tuple[float, float]] = {"affine": (1.05, 1.05), "spherical": (2.0, 1.2)}
_MOST_SHAPE = 50.0


@dataclass(frozen=True)
class Kumaraswamy:
    """α(t) = Σ_k w_k (1 − t^a_k)^b_k. `parameters` has three rows: the logits of w, then a, then b."""

    parameters: np.ndarray
    constraint: Constraint

    def __call__(self, t: np.ndarray) -> Curve:
        logits, a, b = self.parameters
        weights, power = softmax(logits), t[:, None] ** a
        log_tail = b * np.log1p(-power)
        # 1 − α is found directly. Near t = 0 a subtraction would round it away, and stall the fit.
        fall, rate = -np.expm1(log_tail) @ weights, (a * b * power * np.exp(log_tail) / (1 - power)) @ weights / t
        if self.constraint == "affine":
            return Curve(1 - fall, fall, -rate, rate)
        beta = np.sqrt(fall * (2 - fall)).clip(1e-150)
        return Curve(1 - fall, beta, -rate, (1 - fall) * rate / beta)


def learn_path(
    bridge: Bridge, components: int = 5, constraint: Constraint | Literal["auto"] = "auto"
) -> list[Kumaraswamy]:
    """The path after each step of minimising V. The last is the learned one. `auto` takes the better constraint.

    V does not involve the network, so the path is fitted first, where the paper trains both together.
    a and b stay at 1 or more: below it, a path can jump between the grid's nodes, where V does not see it.
    """
    if constraint == "auto":
        return min((learn_path(bridge, components, each) for each in _STARTS), key=lambda fit: bridge.variance(fit[-1]))
    fixed: Constraint = constraint

    def path_of(flat: np.ndarray) -> Kumaraswamy:
        return Kumaraswamy(flat.reshape(3, components).copy(), fixed)

    (a, b), spread = _STARTS[fixed], np.geomspace(1, 3, components)
    history = [path_of(np.concatenate([np.zeros(components), a * spread, b * spread[::-1]]))]
    minimize(
        lambda flat: np.log(bridge.variance(path_of(flat))),
        history[0].parameters.ravel(),
        method="L-BFGS-B",
        bounds=[(-20, 20)] * components + [(1, _MOST_SHAPE)] * 2 * components,
        callback=lambda flat: history.append(path_of(flat)),
        options={"maxiter": 80, "ftol": 1e-10, "gtol": 1e-7},
    )
    return history
