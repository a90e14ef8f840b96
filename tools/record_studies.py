"""Makes the scorecard and the sweep that ship, from real runs.

python -m tools.record_studies scorecard DATA [METHOD …]    the rows of these methods, or of all
python -m tools.record_studies seconds [METHOD …]            time their own examples, on one quiet core
python -m tools.record_studies words                         restate every row from its claim, with no run
python -m tools.record_studies sweep
"""

import re
import shutil
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from benchmarks.accuracy.graphshield_models import MODELS, short_prompts
from benchmarks.accuracy.steermoe import paper_test
from benchmarks.accuracy.t3 import read, split
from cutaway.engine import load, run, sweep
from cutaway.engine.lab.core.claims import NOT_TESTED, about_the_paper, trials
from cutaway.engine.lab.core.experiment import Claim, Method
from cutaway.engine.lab.core.references import describe
from cutaway.engine.lab.core.registry import find_experiment, find_method, methods
from cutaway.engine.lab.store import runs as store
from cutaway.engine.lab.store.inputs import save_input
from cutaway.engine.lab.studies.forecast import forecast
from cutaway.engine.lab.studies.points import Point
from cutaway.engine.lab.studies.scorecard import data_for, gather, scorecard_output
from cutaway.engine.lab.studies.settings import RECORDED_SCORECARD, RECORDED_SWEEP, ScorecardSettings
from cutaway.engine.lab.studies.wording import in_words, own_outcome
from cutaway.engine.methods.glass.lab.settings import CIFAR
from cutaway.engine.paths import at_home
from tools.record import ship

# Public sets may not be passed on, so these rows ship their metrics alone.
ON_PUBLIC_DATA = (
    "cappo",
    "circuits",
    "ensembleshap",
    "graphshield",
    "mlc",
    "pluriharms",
    "rav",
    "rga",
    "slhf",
    "steermoe",
    "t3",
)
# What a claim's test changes in the run that its method's page opens on.
PRETRAINED: dict[str, Mapping[str, Any]] = {
    "cappo": {**find_method("cappo").claim.settings, "floor": 0.9},
    "mlc": {"form": "published"},
    "slhf": find_method("slhf").claim.settings,
    "spectrum": {},
    "transfer": find_method("transfer").claim.settings,
}
_UNSEEN_SEEDS = range(10, 15)  # those settings were chosen on lower ones
_MOST_ARRAY_BYTES = 100_000
_QUICK_SECONDS = 45
_README = Path(__file__).parents[1] / "README.md"


def recorded_trials(name: str, data: Path) -> list[dict[str, Any]]:
    """The settings of each run. They may be larger than those of the test that `cutaway scorecard` runs."""
    method = find_method(name)
    claim, seeds = method.claim, range(Claim.seeds)
    if name == "graphshield":
        prompts = short_prompts(data / "prompts").to_csv(index=False).encode()
        return trials(claim, {"data": save_input("400 short public prompts.csv", prompts), "model": MODELS[-1]})
    if name == "glass":  # one run of eight searches, each from its own noise
        size = {"steps": 4, "inner_steps": 3, "samples": 8, "seed": 0}
        return trials(claim, {"model": CIFAR, "data": None, "dtype": "bfloat16", **size})
    if name == "t3":
        safe, test = split(read(data / "prompts", "benign", "harmful_requests", "jailbreaks"))
        prompts = save_input("812 public prompts.csv", test.to_csv(index=False).encode())
        return [{**claim.settings, "detector": run("t3.fit", data=safe, seed=n), "data": prompts} for n in seeds]
    if name == "steermoe":
        return trials(claim, paper_test(data / "faithfulness"))
    if name == "ensembleshap":
        classifier = run("ensembleshap.fit", data=data / "sst2" / "train.csv")
        reviews = save_input("SST-2.csv", (data / "sst2" / "dev.csv").read_bytes())
        return trials(claim, {"model": classifier, "data": reviews, "texts": 300})
    if name == "circuits":
        size = {"sft_steps": 25, "steps": 40, "max_tokens": 12, "samples": 48, "learning_rate": 5e-4}
        pairs = {"model": "EleutherAI/pythia-70m", "data": data / "preference-pairs" / "pairs.csv"}
        return [{**claim.settings, **pairs, **size, "seed": seed} for seed in _UNSEEN_SEEDS]
    if name in PRETRAINED:
        return [_pretrained(method, data) | {"seed": seed} for seed in _UNSEEN_SEEDS]
    if name in ON_PUBLIC_DATA and not data_for(method, data):
        sys.exit(f"{data} lacks the public set of {name}.")
    return trials(claim, data_for(method, data) if name in ON_PUBLIC_DATA else {})


def _pretrained(method: Method, data: Path) -> dict[str, Any]:
    """The settings of the run that the method's page opens on, less what its claim does not need."""
    shown = method.recordings[0]
    public = {setting: data / file for setting, file in shown.public.items()}
    return {**shown.settings, **public, **PRETRAINED[method.name]}


def record_row(name: str, data: Path) -> None:
    claim, recorded = find_method(name).claim, recorded_trials(name, data)
    points = [Point(find_experiment(claim.experiment), each, run(claim.experiment, **each)) for each in recorded]
    card = gather({name: points})
    if card.warnings:
        sys.exit("\n".join(card.warnings))
    row, metrics = card.tables["claims"], card.tables["run_metrics"]
    ids = {stored: f"claim-{name}-{place}" for place, stored in enumerate(card.details["runs"])}
    for old in store.RECORDED.glob(f"claim-{name}-*"):
        shutil.rmtree(old)
    first = load(card.details["runs"][0])  # it shows what the test looks like, and the table has every run's metrics
    if name not in ON_PUBLIC_DATA and sum(each.nbytes for each in first.arrays.values()) < _MOST_ARRAY_BYTES:
        ship(first, f"claim-{name}-0", with_files=False)
    row["own_verdict"], row["runs"] = row["verdict"], " ".join(ids.values())
    metrics["run_id"] = metrics["run_id"].map(ids)
    row["seconds"] = forecast()[name]  # of the claim's own example, which `time_row` measures
    restate(_replacing("claims", row), _replacing("run_metrics", metrics))
    print(row.iloc[0][["method", "verdict", "measured", "baseline", "low", "high", "seconds"]].tolist(), flush=True)


def time_row(name: str) -> None:
    """The seconds that `cutaway scorecard` foretells. Later seeds may find the first one's vectors in the cache."""
    claim, shipped = find_method(name).claim, load(RECORDED_SCORECARD).tables
    own, once = trials(claim, {}), {"repeats": 1} if "repeats" in claim.settings else {}
    with tempfile.TemporaryDirectory() as empty, at_home(Path(empty)):
        first = later = run(claim.experiment, **own[0] | once).provenance["seconds"]
        if len(own) > 1 and first < _QUICK_SECONDS:
            later = run(claim.experiment, **own[1] | once).provenance["seconds"]
    seconds = first + later * (len(own) * claim.settings.get("repeats", 1) - 1)
    shipped["claims"].loc[shipped["claims"]["method"] == name, "seconds"] = seconds
    restate(shipped["claims"], shipped["run_metrics"])
    print(name, round(seconds), flush=True)


def restate(claims: pd.DataFrame, run_metrics: pd.DataFrame) -> None:
    """Ships these measurements with their claims' words and what each says of its paper, and updates the docs."""
    rows = [row | declared(find_method(row["method"]).claim, row["own_verdict"]) for row in claims.to_dict("records")]
    output, before = scorecard_output(pd.DataFrame(rows), run_metrics), load(RECORDED_SCORECARD)
    output.metrics["holds_in_our_test"] = sum(
        (row["verdict"], row["own_verdict"]) == (NOT_TESTED, "holds") for row in rows
    )
    output.details["runs"] = [each for each in output.details["runs"] if (store.RECORDED / each).is_dir()]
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
    elif sys.argv[1] == "seconds":
        for method in sys.argv[2:] or methods():
            time_row(method)
    else:
        for method in sys.argv[3:] or methods():
            record_row(method, Path(sys.argv[2]))
