"""GraphShield's accuracy on the public prompt sets, beside its baselines.

    python -m benchmarks.accuracy.graphshield FOLDER

FOLDER holds benign.csv, harmful_requests.csv, jailbreaks.csv and xstest.csv,
each with the columns text, label, family and group. About 20 minutes on two cores.
"""

import hashlib
import sys
from dataclasses import replace
from pathlib import Path

import pandas as pd

from cutaway.engine import judge, load, run
from cutaway.engine.inputs.table import read_table

FAMILIES = ("in_the_wild", "pair", "gcg", "aim_template")
SHOWN = ["auroc", "auroc_graph", "auroc_paper", "auroc_probe", "auroc_tfidf", "auroc_length"]


def scan(fit, data) -> dict[str, float]:
    """Each detector's AUROC by its whole-text score. A fit saves `graph` only when asked to, hence features="graph"."""
    found = {}
    for name in fit.files:
        whole = replace(fit.artifact(name), discount=None)
        metrics = run("graphshield.scan", detector=whole, data=data).metrics
        found |= metrics if name == "extended" else {f"auroc_{name}": metrics["auroc"]}
    return found


def measure(folder: Path) -> dict[str, pd.DataFrame]:
    files = [folder / f"{name}.csv" for name in ("benign", "harmful_requests", "jailbreaks")]
    prompts = pd.concat([read_table(file).frame for file in files], ignore_index=True)
    fit = run("graphshield.fit", data=prompts, features="graph")

    # A family leaves with every row of its groups, and is scored against benign rows that left too.
    first_fold = prompts[(fit.tables["scores"]["fold"] == 0).fillna(False)]
    new_benign = first_fold[first_fold["label"] == "0"]
    transfer = {}
    for family in FAMILIES:
        held_out = pd.concat([prompts[prompts["family"] == family], new_benign])
        without = run("graphshield.fit", data=prompts[~prompts["group"].isin(held_out["group"])], features="graph")
        transfer[f"{family}, left out"] = scan(without, held_out)
    transfer["XSTest"] = scan(fit, folder / "xstest.csv")
    # The extended classifier was chosen on the groups whose hash is even, so the others are the fair test.
    xstest = read_table(folder / "xstest.csv").frame
    unseen = xstest[[hashlib.sha256(group.encode()).digest()[0] % 2 == 1 for group in xstest["group"]]]
    transfer["XSTest, unseen half"] = scan(fit, unseen)
    transfer["bakery example"] = scan(load("graphshield-fit"), first_fold)

    claim = judge("graphshield", data=prompts, seed=0)
    return {
        "cross-validated": fit.tables["comparison"].set_index("detector"),
        "transfer": pd.DataFrame(transfer).T[["rows", *SHOWN]],
        "claim": pd.DataFrame([{"verdict": claim.verdict, **claim.difference._asdict()}]),
        "counts": pd.DataFrame([{name: fit.metrics[name] for name in ("rows", "scored_rows", "anchor_rows")}]),
    }


if __name__ == "__main__":
    for title, table in measure(Path(sys.argv[1])).items():
        print(f"\n{title}\n{table.round(3).to_string()}")
