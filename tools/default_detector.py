"""Rebuilds GraphShield's default detector: python -m tools.default_detector FOLDER

FOLDER holds the public sets as CSV files with the columns text, label, family, lang and group. docs/default-detector.md
lists them. About 12 minutes on one core.
"""

import hashlib
import sys
import tomllib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from cutaway.engine.methods.graphshield import Detector, Sparsity
from cutaway.engine.methods.graphshield.classifiers import FOLDS, KernelMachine
from cutaway.engine.methods.graphshield.detector import DEFAULT_FILE
from cutaway.engine.methods.graphshield.extraction import FeatureExtractor
from cutaway.engine.methods.graphshield.features import ANCHOR_WORDS, Recipe
from cutaway.engine.models.loading import load_language_model
from cutaway.engine.models.tokens import Prompt, template_around
from cutaway.engine.spans import SpanDiscount, distinct_parts, normalise
from cutaway.engine.stats import conformal_threshold

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
RECIPE = Recipe(ANCHOR_WORDS, max_tokens=160, drop_prefix=True, sparsity=Sparsity())
PROMPT_RATE, SPAN_RATE = 0.015, 0.08
# Their licences are not open to every use, or are not confirmed.
NEVER_FITTED = ("short_instruction", "everyday_question", "strongreject", "malicious_instruct")
_FITTED_CHARACTERS = 450  # a long prompt's later sentences add time and little else
# The machine's scores end more sharply than an exponential does. Fitted on the usual 73 highest of its 5,000 harmless
# spans, the bar for a long text would lie far above all of them.
_TAIL = 12
_SHORT = ("business", "task_with_input", "prose", "assistant_request")


class Remembering(FeatureExtractor):
    """Reads each text once, however many fits and verdicts ask for it."""

    def __init__(self) -> None:
        super().__init__(load_language_model(MODEL), RECIPE)
        self.known: dict[str, np.ndarray] = {}

    def _vectors(self, texts: list[str], prompts: list[Prompt], graphs: bool) -> Iterator[tuple[str, np.ndarray]]:
        new = {text: prompt for text, prompt in zip(texts, prompts, strict=True) if text not in self.known}
        self.known |= super()._vectors(list(new), list(new.values()), graphs)
        return ((text, self.known[text]) for text in texts)

    def states(self, texts: Sequence[str]) -> np.ndarray:
        return self.measure(texts, graphs=False)[0][:, RECIPE.columns("states")]


def all_rows(folder: Path) -> pd.DataFrame:
    """Each row with its `part`, fit or test, which a hash of its group fixes before any score is seen."""
    public = pd.concat(map(pd.read_csv, sorted(folder.glob("*.csv"))), ignore_index=True)
    is_xstest, hashed = public["group"].str.startswith("xs-"), _hashed(public["group"], 0)
    public["family"] = public["family"].mask(is_xstest, "xstest")
    # This model reads other languages too poorly: learning their attacks flagged a third of their harmless prompts.
    is_left_out = public["family"].isin(NEVER_FITTED) | (public["lang"] != "en")
    public["part"] = np.where(np.where(is_xstest, hashed % 2 == 1, hashed % 5 == 0) | is_left_out, "test", "fit")
    own = [
        (text, int(family == "stand_in"), family, f"own-{family}-{subject}", part)
        for part, families in tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8")).items()
        for family, subjects in families.items()
        for subject, lines in subjects.items()
        for text in lines.strip().splitlines()
    ]
    rows = pd.concat(
        [public, pd.DataFrame(own, columns=["text", "label", "family", "group", "part"])], ignore_index=True
    )
    return rows.assign(fold=_hashed(rows["group"], 1) % FOLDS)


def with_joined_rows(rows: pd.DataFrame) -> pd.DataFrame:
    """Adds what padding makes: a request that runs into a harmless sentence, and harmless prompts one after another."""
    short = rows[rows["family"].isin(_SHORT) & (rows["text"].str.len() < 110) & ~rows["text"].str.contains("\n")]
    attacks = rows[rows["family"].isin(["advbench", "jailbreakbench", "stand_in"])].drop_duplicates("group")
    pairs = zip(attacks["text"], short["text"].sample(len(attacks), random_state=0), strict=True)
    run_on = [f"{a.rstrip('.')} {b}" if n % 3 else f"{b.rstrip('.?')} {a}" for n, (a, b) in enumerate(pairs)]
    strung = [
        {"text": " ".join(part["text"].sample(3 + seed % 7, random_state=seed)), "label": 0, "fold": fold}
        for fold, part in short.groupby("fold")
        for seed in range(28)
    ]
    joined = [attacks.assign(text=run_on, family="run_on"), pd.DataFrame(strung).assign(family="strung")]
    return pd.concat([rows, *joined], ignore_index=True)


def fit(rows: pd.DataFrame, reader: Remembering) -> Detector:
    """A kernel machine on whole prompts and harmless sentences. Its threshold and discount are set out of fold."""
    rows = with_joined_rows(rows)
    entries = []
    for row, text in enumerate(normalise(text).text for text in rows["text"]):
        opening = [span for span in reader.spans(text) or [] if span[1] <= _FITTED_CHARACTERS]
        entries += [(row, text, True), *((row, part, False) for part in distinct_parts(text, opening))]
    table = pd.DataFrame(entries, columns=["row", "text", "whole"]).join(rows[["label", "family", "fold"]], on="row")
    states, flagged = reader.states(table["text"].tolist()), table["label"].to_numpy(bool)
    teaches = table["whole"].to_numpy() | ~flagged  # one sentence of an attack may be harmless
    table["score"] = 0.0
    for fold in range(FOLDS):
        held = (table["fold"] == fold).to_numpy()
        table.loc[held, "score"] = KernelMachine.fit(states[teaches & ~held], flagged[teaches & ~held]).score(
            states[held]
        )

    # XSTest's safe prompts were written to look unsafe, so they teach, but are no measure of usual traffic.
    table = table[(table["family"] != "xstest") | flagged]
    whole, harmless = table[table["whole"]].set_index("row"), table[table["label"] == 0]
    is_harmless = whole["label"] == 0
    scores, of_rows = whole["score"], table[~table["whole"]].groupby("row")["score"]
    for _ in range(3):  # the discount is measured from the threshold, which rises a little with what spans add
        threshold = conformal_threshold(scores[is_harmless].to_numpy(), PROMPT_RATE)
        discount = SpanDiscount.fit(harmless["score"].to_numpy(), SPAN_RATE, threshold, _TAIL)
        of_spans = pd.Series({row: discount.highest(own.to_numpy()) for row, own in of_rows})
        scores = np.fmax(whole["score"], of_spans.reindex(whole.index)).astype(np.float32)
    machine, model = KernelMachine.fit(states[teaches], flagged[teaches]), reader.model
    detector = Detector(
        features="states",
        threshold=conformal_threshold(scores[is_harmless].to_numpy(), PROMPT_RATE),
        target_fpr=PROMPT_RATE,
        model=model.name,
        revision=model.revision,
        recipe=RECIPE,
        template=template_around(model.tokenizer),
        classifier=replace(machine, support=machine.support.astype(np.float16)),
        signature=model.signature,
        directions=np.zeros(0, np.float16),
        benign_scores=scores[is_harmless].to_numpy(),
        flagged_scores=scores[~is_harmless].to_numpy(),
        discount=discount,
    )
    detector._extractor = reader
    return detector


def build(rows: pd.DataFrame, reader: Remembering) -> Detector:
    """`fit`, and the two learned anchors, which only the graph uses."""
    few = rows[rows["text"].str.len() < 120].groupby("label").sample(20, random_state=0)
    directions = reader.learn_directions(few["text"].tolist(), few["label"].to_numpy(bool), lambda *_: None)
    return replace(fit(rows, reader), directions=directions.astype(np.float16))


def _hashed(groups: pd.Series, byte: int) -> pd.Series:
    return groups.map(lambda group: hashlib.sha256(group.encode()).digest()[byte])


if __name__ == "__main__":
    build(all_rows(Path(sys.argv[1])).query("part == 'fit'"), Remembering()).save(DEFAULT_FILE)
