"""GLASS on 2-D points, over seeds: posterior error and steering.

python -m benchmarks.accuracy.glass_points
"""

from cutaway.engine import repeat
from cutaway.engine.methods.glass.lab.settings import EXAMPLES


def means(experiment, metrics, **settings):
    summary = repeat(experiment, keep=False, **settings).reindex(metrics).dropna()
    return "  ".join(f"{name} {row['mean']:.3f} ±{row['high'] - row['mean']:.3f}" for name, row in summary.iterrows())


if __name__ == "__main__":
    for data in EXAMPLES:
        errors = [f"error_{name}" for name in ("glass", "sde", "ancestral", "floor")]
        print(f"{data}, posterior at 8 calls:", means("glass.posterior", errors, data=data))
        first_order = means("glass.posterior", ["error"], data=data, order=1, baselines=False)
        print(f"{data}, the same at first order:", first_order)
        names = ("glass", "sde", "ancestral", "best_of_n")
        earned = ["gain", *(f"{measure}_{name}" for measure in ("reward", "diversity") for name in names)]
        print(f"{data}, steering at 168 calls:", means("glass.steer", earned, data=data), flush=True)
