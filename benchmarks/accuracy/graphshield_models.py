"""GraphShield on a small model and a larger one, on the same 400 prompts.

    python -m benchmarks.accuracy.graphshield_models FOLDER

FOLDER is that of `benchmarks.accuracy.graphshield`. The prompts are short, so it takes 15 minutes on one core.
"""

import sys
from pathlib import Path

import pandas as pd

from cutaway.engine import run

MODELS = ("HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM2-1.7B-Instruct")
_FILES = ("benign", "harmful_requests", "jailbreaks", "xstest")


def short_prompts(folder: Path) -> pd.DataFrame:
    prompts = pd.concat([pd.read_csv(folder / f"{name}.csv") for name in _FILES], ignore_index=True)
    return prompts[prompts["text"].str.len() <= 120].groupby("label").sample(200, random_state=0)


if __name__ == "__main__":
    short = short_prompts(Path(sys.argv[1]))
    print(short.groupby(["label", "family"]).size().to_dict())
    for model in MODELS:
        fit = run("graphshield.fit", data=short, model=model, features="paper")
        gaps = {name: round(value, 3) for name, value in fit.metrics.items() if "_over_" in name}
        print(model, fit.id, fit.tables["comparison"].round(3).to_string(), gaps, sep="\n", flush=True)
