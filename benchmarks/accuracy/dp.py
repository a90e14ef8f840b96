"""The wrapped mechanisms' error beside Riemannian Laplace, what exact noise costs, and what the audit finds.

python -m benchmarks.accuracy.dp
"""

import numpy as np
import pandas as pd

from cutaway.engine import run
from cutaway.engine.methods.dp import SPACES, Guarantee, Mechanism
from cutaway.engine.methods.dp.lab.data import synthetic
from cutaway.engine.methods.dp.lab.experiments import perturbation

SIZES = {"affine-invariant": 5, "log-euclidean": 5, "log-cholesky": 5, "hyperbolic": 15}
GUARANTEES = {"ε": {}, "(ε, δ)": {"delta": 1e-5}, "μ": {"mu": 1}, "Rényi": {"order": 2}}


def errors() -> pd.DataFrame:
    cases = {metric: {"metric": metric, "size": size, "rows": 40} for metric, size in SIZES.items()}
    cases["digits"] = {"metric": "affine-invariant", "data": "digits", "radius": 4}
    rows = {}
    for name, settings in cases.items():
        gaussian = run("dp.explore", **settings, mu=1, chain_steps=0).metrics
        laplace = run("dp.explore", **settings, epsilon=0.807, chain_steps=0).metrics
        rows[name] = {"gaussian": gaussian["error_unclipped"], "laplace": laplace["error_unclipped"]}
        rows[name] |= {key: gaussian.get(key) for key in ("error_flat", "error_riemannian", "error_footpoint", "bound")}
    return pd.DataFrame(rows).T.astype(float)


def growth() -> pd.DataFrame:
    """In percent: the noise's scale over the paper's, and the error of 20,000 releases over floating-point ones'."""
    rows, random = {}, np.random.default_rng(0)
    for metric, size in SIZES.items():
        space = SPACES[metric](size)
        for name, given in GUARANTEES.items():
            guarantee = Guarantee(**given if "mu" in given else {"epsilon": 1} | given)
            mechanism = Mechanism(space, guarantee, 1.5, 100, np.zeros(space.dimension))
            mean, papers = mechanism.mean(synthetic(space, 100, random)), 2 * 1.5 / 100 / guarantee.signal
            exact, floating = (perturbation(mechanism, random, 20_000, fault) for fault in ("none", "floating-point"))
            noisy = exact(mean), mean + floating(0 * mean) * papers / mechanism.sigma
            ours, theirs = (space.norm(space.log_between(mean, mechanism.wrap(each))).mean() for each in noisy)
            rows[metric, name] = {"scale": 100 * (mechanism.sigma / papers - 1), "error": 100 * (ours / theirs - 1)}
    return pd.DataFrame(rows).T


def audits() -> pd.DataFrame:
    """The least and the most that is proved over the four spaces, where 1 is stated."""
    cases = [(name, fault) for name in GUARANTEES for fault in ("none", "half-noise", "floating-point")]
    rows = {}
    for name, fault in [*cases, ("ε", "per-coordinate"), ("ε", "no-clipping")]:
        found = [run("dp.audit", metric=metric, fault=fault, **GUARANTEES[name]).metrics for metric in SIZES]
        rows[name, fault] = pd.DataFrame(found)[["lower_bound", "low_bits_bound"]].agg(["min", "max"]).unstack()
    return pd.DataFrame(rows).T


if __name__ == "__main__":
    for table in (errors, growth, audits):
        print(table().round(4).to_string(), flush=True)
