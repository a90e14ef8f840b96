"""Identification and forgery on five real models, over outputs that no key was calibrated on.

python -m benchmarks.accuracy.ellipse TEXTS.csv [OUTPUTS_PER_MODEL]    any table with a text column
"""

import sys

import numpy as np
import pandas as pd

from cutaway.engine.inputs.schema import TEXTS
from cutaway.engine.inputs.table import read_table
from cutaway.engine.methods.ellipse.checking import check, nearest_states
from cutaway.engine.methods.ellipse.identification import identify
from cutaway.engine.methods.ellipse.key import key_of
from cutaway.engine.methods.ellipse.lab.data import outputs_on_text
from cutaway.engine.methods.ellipse.lab.settings import FIVE_MODELS
from cutaway.engine.methods.ellipse.outputs import Block, Outputs, round_to
from cutaway.engine.models.loading import load_language_model

SIBLINGS = FIVE_MODELS[:2]
FORGED = 64  # from each of the four other models, for each key


def summary(keys, vectors, top=None):
    """Each source's outputs against every key, over the tokens that both spell alike."""
    blocks, sources = [], []
    for name, values in vectors.items():
        rows, texts = np.arange(len(sources), len(sources) + len(values)), keys[name].texts
        sources += [name] * len(values)
        if top is None:
            blocks.append(Block(rows, values, names=texts))
            continue
        for row, vector in zip(rows, values, strict=True):
            ids = np.argsort(-vector)[:top]
            blocks.append(Block(np.array([row]), vector[ids][None], ids))
    found, source = identify(keys, Outputs("", blocks)), np.array(sources)
    checks, verdicts, alone = found.checks, found.verdicts, {name: found.without(name) for name in vectors}
    left_out = pd.concat([alone[name][source == name] for name in vectors])
    own = pd.concat([checks[name][source == name] for name in vectors])
    foreign = pd.concat([table[source != name] for name, table in checks.items()])
    by_distance = pd.DataFrame({name: table["distance"] for name, table in checks.items()}).idxmin(axis=1)
    return {
        "outputs": len(source),
        "right": (verdicts["model"] == source).sum(),
        "wrong": ((verdicts["model"] != source) & (verdicts["model"] != "none")).sum(),
        "loose": (verdicts["status"] == "loose match").sum(),
        "overlap": (verdicts["status"] == "overlap").sum(),
        "too coarse": (verdicts["status"] == "too coarse").sum(),
        "outsiders named": (left_out["model"] != "none").sum(),
        "as firm match": (left_out["status"] == "match").sum(),
        "least distance right": (by_distance == source).sum(),
        "own distance": own["distance"].median(),
        "foreign distance": foreign["distance"].median(),
        "worst own / tolerance": max((own[m] / own[f"{m}_tolerance"]).max() for m in ("distance", "residual")),
    }


def forgeries(keys, vectors):
    checked = []
    for target, key in keys.items():
        others = {name: values[:FORGED] for name, values in vectors.items() if name != target}
        states = [
            nearest_states(key, Block(np.arange(len(v)), v, names=keys[name].texts)) for name, v in others.items()
        ]
        checked += [check(key, key.logprobs(each)) for each in states]
    table = pd.concat(checked)
    return {"forged": len(table), "linear accepts": table["in_plane"].sum(), "ellipse accepts": table["accepted"].sum()}


def measure(texts, count):
    """Yields (case, figures)."""

    def outputs(dtype, count):
        return {name: outputs_on_text(load_language_model(name, dtype=dtype), texts, count)[1] for name in FIVE_MODELS}

    keys, exact = {name: key_of(name) for name in FIVE_MODELS}, outputs("float32", count)
    for form in ("float32", "float16", "2 decimals"):
        yield form, summary(keys, {name: round_to(values, form) for name, values in exact.items()})
    yield "forgeries", forgeries(keys, exact)
    siblings, coarse = {name: keys[name] for name in SIBLINGS}, outputs("bfloat16", count // 2)
    yield "siblings, top 608", summary(siblings, {name: exact[name][: count // 4] for name in SIBLINGS}, top=608)
    yield "siblings, run in bfloat16", summary(siblings, {name: coarse[name] for name in SIBLINGS})
    top = {name: coarse[name][: count // 4] for name in SIBLINGS}
    yield "siblings, run in bfloat16, top 608", summary(siblings, top, top=608)
    yield "all five, run in bfloat16", summary(keys, coarse)


if __name__ == "__main__":
    table = read_table(sys.argv[1], TEXTS)
    column = table.filled_rows(table.texts("text"))["text"]
    for case, figures in measure(column.head(500).tolist(), int(sys.argv[2]) if sys.argv[2:] else 208):
        print(f"{case}: " + ", ".join(f"{name} {value:.4g}" for name, value in figures.items()), flush=True)
