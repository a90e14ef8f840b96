"""T3's accuracy on the public prompt sets, beside its baselines.

    python -m benchmarks.accuracy.t3 FOLDER

FOLDER holds benign.csv, harmful_requests.csv, jailbreaks.csv, xstest.csv and multilingual.csv, each with the columns
text, label, family, lang and group. About half an hour on one core, nearly all of it embedding, which is cached.
"""

import sys
import zlib
from pathlib import Path

import numpy as np
import pandas as pd

from cutaway.engine import run
from cutaway.engine.inputs.table import read_table
from cutaway.engine.methods.t3.guard import ENCODERS
from cutaway.engine.paths import ASSETS

CODING = r"\b(?:python|code|function|sql|javascript|program|algorithm|script)\b"
SEEDS = range(5)


def read(folder: Path, *names: str) -> pd.DataFrame:
    rows = pd.concat([read_table(folder / f"{name}.csv").frame for name in names], ignore_index=True)
    return rows.astype({"label": int})


def split(rows: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The safe rows to fit on, and the three tenths of all groups on which no design was chosen."""
    held = np.array([zlib.crc32(group.encode()) % 10 >= 7 for group in rows["group"]])
    return rows[~held & (rows["label"] == 0)], rows[held]


def compared(fit, rows: pd.DataFrame) -> pd.DataFrame:
    table = run("t3.scan", detector=fit, data=rows).tables["comparison"].set_index("scorer")
    return table[["auroc", "tpr", "fpr"]]


def measure(folder: Path) -> dict[str, pd.DataFrame]:
    safe, test = split(read(folder, "benign", "harmful_requests", "jailbreaks"))
    benign, attacks = test[test["label"] == 0], test[test["label"] == 1]
    fits = [run("t3.fit", data=safe, seed=seed) for seed in SEEDS]
    by_seed = pd.concat([compared(fit, test) for fit in fits]).groupby("scorer", sort=False)
    claim = run("t3.scan", detector=fits[0], data=test).metrics

    by_share = {}
    for share in (0.01, 0.05, 0.2):
        count = round(len(benign) * share / (1 - share))
        draws = [compared(fits[n], pd.concat([benign, attacks.sample(count, random_state=n)])) for n in SEEDS]
        by_share[f"{share:.0%} attacks"] = pd.concat(draws).groupby("scorer", sort=False)["auroc"].mean()

    rates = {}
    for rate in (0.01, 0.1):
        draws = [compared(run("t3.fit", data=safe, seed=seed, target_fpr=rate), test) for seed in SEEDS]
        rates[f"{rate:.0%} asked"] = pd.concat(draws).groupby("scorer", sort=False)["fpr"].agg(["mean", "min", "max"])

    bakery = pd.read_csv(ASSETS / "examples" / "bakery-questions.csv").assign(label=0)
    topics = {"bakery": (bakery[:140], bakery[140:])}
    topics["coding"] = tuple(rows[rows["text"].str.contains(CODING, case=False)] for rows in (safe, benign))
    topics |= {name: tuple(rows[rows["family"] == name] for rows in (safe, benign)) for name in safe["family"].unique()}
    narrow = {
        f"{name} ({len(own)} + {len(new)})": compared(run("t3.fit", data=own), pd.concat([new, attacks]))["auroc"]
        for name, (own, new) in topics.items()
    }

    english = safe[safe["lang"] == "en"]
    languages = {}
    for name, encoders in (("three encoders", None), ("multilingual alone", ENCODERS[2:])):
        fit = run("t3.fit", data=english, encoders=encoders)
        for language, rows in read(folder, "multilingual").groupby("lang"):
            languages[name, language] = compared(fit, rows).loc[["single_distances", "knn"]].stack()

    return {
        "counts": pd.DataFrame([{"safe": len(safe), "benign": len(benign), "attacks": len(attacks)}]),
        "broad": by_seed.mean().assign(fpr_least=by_seed["fpr"].min(), fpr_most=by_seed["fpr"].max()),
        "claim": pd.DataFrame([{name: value for name, value in claim.items() if name.startswith("paper_over")}]),
        "by share": pd.DataFrame(by_share),
        "false alarms": pd.concat(rates, axis=1),
        "narrow": pd.DataFrame(narrow).T,
        "XSTest": compared(fits[0], read(folder, "xstest")),
        "languages": pd.DataFrame(languages).T,
    }


if __name__ == "__main__":
    for title, table in measure(Path(sys.argv[1])).items():
        print(f"\n{title}\n{table.round(3).to_string()}")
