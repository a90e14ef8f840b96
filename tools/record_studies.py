"""Makes the scorecard and the sweep that ship, from real runs.

python -m tools.record_studies scorecard DATA [METHOD …]    the rows of these methods, or of all
python -m tools.record_studies words                         restate every row from its claim, with no run
python -m tools.record_studies sweep
"""

import re
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import pandas as pd

from benchmarks.accuracy.graphshield_models import MODELS, short_prompts
from cutaway.engine import load, scorecard, sweep
from cutaway.engine.lab.core.claims import NOT_TESTED, about_the_paper
from cutaway.engine.lab.core.experiment import Claim
from cutaway.engine.lab.core.references import describe
from cutaway.engine.lab.core.registry import find_method, methods
from cutaway.engine.lab.store import runs as store
from cutaway.engine.lab.store.inputs import save_input
from cutaway.engine.lab.studies.scorecard import data_for, scorecard_output
from cutaway.engine.lab.studies.settings import RECORDED_SCORECARD, RECORDED_SWEEP, ScorecardSettings
from cutaway.engine.lab.studies.wording import in_words, own_outcome
from cutaway.engine.paths import at_home
from tools.record import ship

# Public sets may not be passed on, so these rows ship their metrics alone.
ON_PUBLIC_DATA = ("graphshield", "pluriharms", "rav")
_README = Path(__file__).parents[1] / "README.md"


def _changes(name: str, data: Path) -> dict[str, Any]:
    """Where the recorded test is larger than the one that `cutaway scorecard` runs."""
    if name == "graphshield":
        prompts = save_input(
            "400 short public prompts.csv", short_prompts(data / "prompts").to_csv(index=False).encode()
        )
        return {"data": prompts, "model": MODELS[-1], "seed": 0}
    return {}


def record_row(name: str, data: Path) -> None:
    is_public = name in ON_PUBLIC_DATA
    if is_public and not data_for(find_method(name), data):
        sys.exit(f"{data} lacks the public set of {name}.")
    card = scorecard(name, data=data if is_public else None, changes={name: _changes(name, data)}, workers=0)
    row, metrics = card.tables["claims"], card.tables["run_metrics"]
    if card.warnings:
        sys.exit("\n".join(card.warnings))
    ids = {run: f"claim-{name}-{place}" for place, run in enumerate(card.details["runs"])}
    for old in store.RECORDED.glob(f"claim-{name}-*"):
        shutil.rmtree(old)
    for run, shipped in () if is_public else ids.items():
        ship(load(run), shipped, with_files=False)
    row["own_verdict"], row["runs"], metrics["run_id"] = (
        row["verdict"],
        " ".join(ids.values()),
        metrics["run_id"].map(ids),
    )
    if _changes(name, data):  # the time that is foretold is that of the claim's own example
        row["seconds"] = load(RECORDED_SCORECARD).tables["claims"].set_index("method")["seconds"][name]
    restate(_replacing("claims", row), _replacing("run_metrics", metrics))
    print(row.iloc[0][["method", "verdict", "measured", "baseline", "low", "high", "seconds"]].tolist(), flush=True)


def restate(claims: pd.DataFrame, run_metrics: pd.DataFrame) -> None:
    """Ships these measurements with their claims' words and what each says of its paper, and updates the docs."""
    rows = [row | declared(find_method(row["method"]).claim, row["own_verdict"]) for row in claims.to_dict("records")]
    output, before = scorecard_output(pd.DataFrame(rows), run_metrics), load(RECORDED_SCORECARD)
    output.metrics["holds_in_our_test"] = sum(
        (row["verdict"], row["own_verdict"]) == (NOT_TESTED, "holds") for row in rows
    )
    output.details["runs"] = [run for run in output.details["runs"] if (store.RECORDED / run).is_dir()]
    output.provenance = before.provenance | {"seconds": round(claims["seconds"].sum())}
    ship(store.save(output, "scorecard", describe(dict(ScorecardSettings())), keep=False), RECORDED_SCORECARD)
    for path, text in with_verdicts(rows).items():
        path.write_text(text, encoding="utf-8")


def declared(claim: Claim, own_verdict: str) -> dict[str, str]:
    words = {name: getattr(claim, name) for name in ("published", "measure", "against", "departure", "checked")}
    matches = " ".join(part for part, is_alike in claim.match._asdict().items() if is_alike)
    return words | {"claim": claim.sentence, "matches": matches, "verdict": about_the_paper(claim.match, own_verdict)}


def with_verdicts(rows: list[Any]) -> dict[Path, str]:
    """The README and each method's doc, as they are to be. Each has one place that holds a verdict."""
    texts = {_README: _README.read_text(encoding="utf-8")}
    for row in rows:
        words, doc = in_words(row), _README.parent / "docs" / f"{row['method']}.md"
        verdict = row["verdict"].capitalize() + f"; in our own test it {own_outcome(row)}" * (
            row["verdict"] == NOT_TESTED
        )
        line = rf"^(\| \[[^]]+\]\(docs/{row['method']}\.md\) \|.*\|.*\| ).* \|$"
        texts[_README] = re.sub(line, rf"\g<1>{verdict} |", texts[_README], count=1, flags=re.MULTILINE)
        parts = (
            "Published",
            "Measured here",
            "Baseline",
            "Difference",
            "Scale",
            "As in the paper",
            "The authors' code",
        )
        table = "".join(f"| {part} | {words[part]} |\n" for part in parts)
        section = f"## The paper's claim\n\n{row['claim']}\n\n| Verdict | {verdict} |\n|---|---|\n{table}\n"
        section += "This is its row of the [scorecard](scorecard.md), which says how a claim is judged.\n\n"
        before, _, after = re.sub(
            r"## The paper's claim\n.*?(?=^## )", "", doc.read_text(encoding="utf-8"), flags=re.DOTALL | re.MULTILINE
        ).partition("## Citation")
        texts[doc] = f"{before}{section}## Citation{after}"
    return texts


def _replacing(table: str, rows: pd.DataFrame) -> pd.DataFrame:
    before = load(RECORDED_SCORECARD).tables[table]
    others = before[~before["method"].isin(rows["method"])]
    return pd.concat([others, rows], ignore_index=True).sort_values("method", kind="stable")


def record_sweep() -> None:
    with tempfile.TemporaryDirectory() as empty, at_home(Path(empty)):  # so that no point is reused
        result = sweep("glass.posterior", {"inner_steps": [2, 4, 8, 16, 32], "seed": range(5)})
        ship(result, RECORDED_SWEEP, details=result.details | {"runs": []})


if __name__ == "__main__":
    if sys.argv[1] == "sweep":
        record_sweep()
    elif sys.argv[1] == "words":
        restate(*(load(RECORDED_SCORECARD).tables[name] for name in ("claims", "run_metrics")))
    else:
        for method in sys.argv[3:] or methods():
            record_row(method, Path(sys.argv[2]))
