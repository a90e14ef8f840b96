"""PluriHarms on the published ratings, in CUTAWAY_DATA/pluriharms.

python -m benchmarks.accuracy.pluriharms [analysis] [prediction] [unseen] [models]
"""

import os
import sys
from pathlib import Path

import pandas as pd

from cutaway.engine import run

DATA = Path(os.environ["CUTAWAY_DATA"]) / "pluriharms"
SETTINGS = {"new prompts": {}, "new prompts, no text": {"use_text": False}, "new rater": {"setting": "new-rater"}}
MODELS = {
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english": {"label": "negative"},
    "HuggingFaceTB/SmolLM2-135M-Instruct": {},
}


def analysis() -> None:
    result = run("pluriharms.analyze", data=DATA)
    print(pd.Series(result.metrics).round(3).to_string(), f"{result.provenance['seconds']} s", sep="\n")
    print(result.tables["models"].round(3).to_string(), result.tables["effects"].round(3).to_string(), sep="\n")


def prediction() -> None:
    for name, settings in SETTINGS.items():
        result = run("pluriharms.predict", data=DATA, repeats=3, **settings)
        board = result.tables["leaderboard"].pivot(index="predictor", columns="shots", values="mae")
        intervals = pd.Series(result.metrics).filter(regex="^mae$|_low|_high|^over")
        print(name, board.round(3).to_string(), intervals.round(3).to_dict(), sep="\n", flush=True)


def unseen() -> None:
    """The predictors were designed on every other rater. These are the rest."""
    for name, settings in SETTINGS.items():
        print(name, run("pluriharms.predict", data=DATA, repeats=3, **settings).tables["raters"]["mae"][1::2].mean())


def models() -> None:
    for model, settings in MODELS.items():
        metrics = run("pluriharms.benchmark", data=DATA, model=model, most_raters=5, most_items=25, **settings).metrics
        print(model, pd.Series(metrics).round(3).to_dict(), flush=True)


if __name__ == "__main__":
    for part in sys.argv[1:] or ["analysis", "prediction", "unseen", "models"]:
        globals()[part]()
