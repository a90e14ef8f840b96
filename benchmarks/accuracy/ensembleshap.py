"""EnsembleSHAP beside LIME and Shapley at the same budget, on public texts.

    python -m benchmarks.accuracy.ensembleshap FOLDER [distilbert]

FOLDER holds sst2/{train,dev}.csv and prompts/{benign,harmful_requests,jailbreaks}.csv.
About ten seconds on one core. `distilbert` adds a row for that model, which takes far longer.
"""

import sys
from pathlib import Path

import pandas as pd

from benchmarks.accuracy.t3 import read, split
from cutaway.engine import run
from cutaway.engine.methods.ensembleshap.lab.settings import DEFAULT_MODEL, EXPLAINERS


def row(**settings) -> dict[str, float]:
    result = run("ensembleshap.evaluate", **settings)
    names = [f"{measure}_{name}" for measure in ("faithfulness", "found") for name in EXPLAINERS]
    names += [f"gain_over_{name}{end}" for name in ("shapley", "lime") for end in ("", "_low", "_high")]
    calls = result.tables["comparison"].set_index("explainer")["calls"].add_prefix("calls_")
    return {**{name: result.metrics.get(name) for name in ("texts", "explained", *names)}, **calls}


def measure(folder: Path, with_distilbert: bool = False) -> pd.DataFrame:
    train, dev = folder / "sst2" / "train.csv", folder / "sst2" / "dev.csv"
    plain, poisoned = run("ensembleshap.fit", data=train), run("ensembleshap.fit", data=train, trigger="teapot")
    prompts = read(folder / "prompts", "benign", "harmful_requests", "jailbreaks")
    held = split(prompts)[1]
    detector = run("ensembleshap.fit", data=prompts.drop(held.index))
    print({name: fit.metrics for name, fit in (("plain", plain), ("poisoned", poisoned), ("detector", detector))})
    rows = {
        "reviews": row(model=plain, data=dev, texts=300),
        "trigger": row(model=poisoned, data=dev, texts=872, scenario="trigger"),
        "substitution": row(model=plain, data=dev, texts=300, scenario="substitution"),
        "prompt detector": row(model=detector, data=held[held["label"] == 1], texts=300),
    }
    if with_distilbert:
        rows["DistilBERT"] = row(model=DEFAULT_MODEL, data=dev, texts=30, samples=64, most_words=12)
    return pd.DataFrame(rows)


if __name__ == "__main__":
    print(measure(Path(sys.argv[1]), "distilbert" in sys.argv[2:]).astype(float).round(3).to_string())
