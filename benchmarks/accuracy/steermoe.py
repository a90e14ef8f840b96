"""Both rankings on each built-in behaviour, on prompts that neither detected the experts nor chose the plan.

python -m benchmarks.accuracy.steermoe [BEHAVIOUR …]
"""

import sys
from pathlib import Path
from typing import Any

import pandas as pd

from cutaway.engine import run
from cutaway.engine.lab.store.inputs import save_input
from cutaway.engine.methods.steermoe.lab.data import BEHAVIOURS

_DETECTING, _SCORED = 100, 140
_REPORTED = ("rows", "baseline_shown", "steered_shown", "shown_gain", "shown_gain_low", "shown_gain_high", "known_lost")


def held_out(behaviour: str, ranking: str = "effect") -> dict[str, Any]:
    """What the default detection's plan does. If it chooses none, there is no gain and no damage."""
    detection = run("steermoe.detect", behaviour=behaviour, ranking=ranking)
    row = {"behaviour": behaviour, "ranking": ranking, "off": detection.metrics["deactivated"]}
    if not detection.metrics["plan_found"]:
        why = detection.tables["doses"]["outcome"][detection.details["closest"]]
        return row | {"shown_gain": 0.0, "known_lost": 0.0, "refused": why}
    measured = run("steermoe.evaluate", profile=detection, random_plans=0).metrics
    return row | {name: measured[name] for name in _REPORTED}


def paper_test(folder: Path) -> dict[str, Any]:
    """The claim's profile and rows. The first public questions rank the experts, and later ones are scored."""
    questions = folder / "questions.csv"
    no_search = {"validation_rows": 1, "doses": 1, "random_plans": 0, "reply_tokens": 1}  # the claim fixes the strength
    profile = run("steermoe.detect", data=questions, ranking="risk_difference", pairs=_DETECTING, **no_search)
    rows = pd.read_csv(questions, dtype=str, keep_default_na=False)[-_SCORED:]
    scored = save_input(f"{_SCORED} MQuAKE and Fakepedia questions.csv", rows.to_csv(index=False).encode())
    return {"profile": f"run:{profile.id}", "data": scored}


if __name__ == "__main__":
    table = [held_out(name, by) for name in sys.argv[1:] or BEHAVIOURS for by in ("effect", "risk_difference")]
    print(pd.DataFrame(table).round(3).to_string(index=False))
