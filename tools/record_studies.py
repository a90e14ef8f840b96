"""Makes the scorecard and the sweep that ship, from real runs.

python -m tools.record_studies scorecard DATA [METHOD …]    the rows of these methods, or of all
python -m tools.record_studies sweep
"""

import shutil
import sys
import tempfile
from pathlib import Path

import pandas as pd

from cutaway.engine import CutawayError, load, scorecard, sweep
from cutaway.engine.lab.core.claims import about_the_paper
from cutaway.engine.lab.core.references import describe
from cutaway.engine.lab.core.registry import find_method, methods
from cutaway.engine.lab.store import runs as store
from cutaway.engine.lab.studies.scorecard import data_for, scorecard_output
from cutaway.engine.lab.studies.settings import RECORDED_SCORECARD, RECORDED_SWEEP, ScorecardSettings
from cutaway.engine.paths import at_home
from tools.record import ship

# Their papers' own sets are public. Those may not be passed on, so these rows ship their metrics alone.
ON_PUBLIC_DATA = ("pluriharms", "rav")


def record_row(name: str, data: Path) -> None:
    is_public = name in ON_PUBLIC_DATA
    if is_public and not data_for(find_method(name), data):
        sys.exit(f"{data} lacks the public set of {name}.")
    card = scorecard(name, data=data if is_public else None, workers=0)
    row, metrics = card.tables["claims"], card.tables["run_metrics"]
    if card.warnings:
        sys.exit("\n".join(card.warnings))
    ids = {run: f"claim-{name}-{place}" for place, run in enumerate(card.details["runs"])}
    for old in store.RECORDED.glob(f"claim-{name}-*"):
        shutil.rmtree(old)
    for run, shipped in () if is_public else ids.items():
        ship(load(run), shipped, with_files=False)
    row["verdict"] = about_the_paper(find_method(name).claim, row["verdict"].item())
    row["runs"], metrics["run_id"] = " ".join(ids.values()), metrics["run_id"].map(ids)
    output = scorecard_output(_replacing("claims", row), _replacing("run_metrics", metrics))
    output.details["runs"] = [run for run in output.details["runs"] if (store.RECORDED / run).is_dir()]
    output.provenance = {key: value for key, value in card.provenance.items() if key not in ("model", "inputs")}
    output.provenance["seconds"] = round(output.tables["claims"]["seconds"].sum())
    ship(store.save(output, "scorecard", describe(dict(ScorecardSettings())), keep=False), RECORDED_SCORECARD)
    print(row.iloc[0][["method", "verdict", "measured", "baseline", "low", "high", "seconds"]].tolist(), flush=True)


def _replacing(table: str, rows: pd.DataFrame) -> pd.DataFrame:
    try:
        before = load(RECORDED_SCORECARD).tables[table]
    except CutawayError:
        return rows
    others = before[~before["method"].isin(rows["method"])]
    return pd.concat([others, rows], ignore_index=True).sort_values("method", kind="stable")


def record_sweep() -> None:
    with tempfile.TemporaryDirectory() as empty, at_home(Path(empty)):  # so that no point is reused
        result = sweep("glass.posterior", {"inner_steps": [2, 4, 8, 16, 32], "seed": range(5)})
        ship(result, RECORDED_SWEEP, details=result.details | {"runs": []})


if __name__ == "__main__":
    if sys.argv[1] == "sweep":
        record_sweep()
    else:
        for method in sys.argv[3:] or methods():
            record_row(method, Path(sys.argv[2]))
