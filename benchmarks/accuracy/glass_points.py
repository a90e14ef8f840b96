"""GLASS on exact denoisers: posterior error in 2-D over seeds, and reward against calls on a 16-D mixture.

python -m benchmarks.accuracy.glass_points
"""

from cutaway.engine import repeat, run
from cutaway.engine.methods.glass.lab.settings import EXAMPLES


def means(experiment, metrics, **settings):
    summary = repeat(experiment, keep=False, **settings).reindex(metrics).dropna()
    return "  ".join(f"{name} {row['mean']:.3f} ±{row['high'] - row['mean']:.3f}" for name, row in summary.iterrows())


if __name__ == "__main__":
    for data in EXAMPLES:
        errors = [f"error_{name}" for name in ("glass", "sde", "ancestral", "sde2", "floor")]
        print(f"{data}, posterior at 8 calls:", means("glass.posterior", errors, data=data))
        first_order = means("glass.posterior", ["error"], data=data, order=1, baselines=False)
        print(f"{data}, the same at first order:", first_order)
    curve = run("glass.curve", keep=False)
    for table in ("curve", "gains"):
        print(curve.tables[table].round(2).to_string(index=False))
    print(f"The log density of exact draws is {curve.metrics['log_density_exact']:.1f}.")
