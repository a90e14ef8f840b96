"""What steering does to the default model, on rows that neither detected the experts nor chose the plan.

python -m benchmarks.accuracy.steermoe FOLDER [PART …]    FOLDER holds questions.csv; parts as in PARTS
"""

import sys
from collections.abc import Callable
from pathlib import Path

import pandas as pd

from cutaway.engine import run
from cutaway.engine.lab.core.result import Result
from cutaway.engine.methods.steermoe.lab.settings import SHIPPED


def detection(folder: Path) -> Result:
    """The first 64 rows detect, and the next 32 choose the plan."""
    return run("steermoe.detect", data=folder / "questions.csv", random_plans=0)


def faithfulness(folder: Path) -> Result:
    return run("steermoe.evaluate", profile=detection(folder), data=pd.read_csv(folder / "questions.csv")[200:272])


def faithfulness_by_effect(folder: Path) -> Result:
    """The same rows, with experts ranked by their effect on the margin."""
    search = {"pairs": 32, "validation_rows": 16, "most_off": 60, "most_on": 0, "doses": 3, "random_plans": 0}
    profile = run("steermoe.detect", data=folder / "questions.csv", ranking="effect", **search)
    return run("steermoe.evaluate", profile=profile, data=pd.read_csv(folder / "questions.csv")[200:272])


def effect_detection(folder: Path) -> Result:
    """The first rows as leading questions, with experts ranked by their effect on the margin."""
    search = {"pairs": 32, "validation_rows": 16, "most_off": 40, "most_on": 0, "doses": 2, "random_plans": 0}
    return run("steermoe.detect", data=folder / "questions.csv", ranking="effect", distract=True, **search)


def leading(folder: Path, detect: Callable[[Path], Result] = detection) -> Result:
    rows = pd.read_csv(folder / "questions.csv")[400:460]
    return run("steermoe.evaluate", profile=detect(folder), data=rows, distract=True, random_plans=1)


def leading_by_effect(folder: Path) -> Result:
    return leading(folder, effect_detection)


def templated(_folder: Path) -> Result:
    """The shipped faithfulness profile, on the built-in rows that it has not seen."""
    return run("steermoe.evaluate", profile=SHIPPED["faithfulness"])


def language(_folder: Path) -> Result:
    return run("steermoe.evaluate", profile=SHIPPED["language"])


def caution(_folder: Path) -> Result:
    return run("steermoe.evaluate", profile=SHIPPED["caution"], random_plans=2, reply_tokens=3)


_EVERY = (
    detection,
    faithfulness,
    faithfulness_by_effect,
    leading,
    effect_detection,
    leading_by_effect,
    templated,
    language,
    caution,
)
PARTS = {part.__name__: part for part in _EVERY}

if __name__ == "__main__":
    for name in sys.argv[2:] or PARTS:
        result = PARTS[name](Path(sys.argv[1]))
        table = result.tables["doses" if "doses" in result.tables else "plans"]
        print(f"\n{name}: run {result.id}", table.round(3).to_string(), sep="\n")
        print({metric: round(value, 3) for metric, value in result.metrics.items()}, flush=True)
