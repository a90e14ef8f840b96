"""The wrapped mechanisms' error beside Riemannian Laplace, and what the audit finds.

python -m benchmarks.accuracy.dp
"""

import pandas as pd

from cutaway.engine import run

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


def audits() -> pd.DataFrame:
    """The least and the most that is proved over the four spaces, where 1 is stated."""
    cases = [(name, fault) for name in GUARANTEES for fault in ("none", "half-noise")]
    rows = {
        (name, fault): [
            run("dp.audit", metric=metric, fault=fault, **GUARANTEES[name]).metrics["lower_bound"] for metric in SIZES
        ]
        for name, fault in [*cases, ("ε", "per-coordinate"), ("ε", "no-clipping")]
    }
    return pd.DataFrame(rows).agg(["min", "max"]).T


if __name__ == "__main__":
    for table in (errors, audits):
        print(table().round(3).to_string(), flush=True)
