"""The rows: read with any marks on suspects, generated, split and poisoned. Also the counts of answers on them."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd

from cutaway.engine.errors import CutawayError, counted, listing
from cutaway.engine.inputs.schema import LABELLED_TEXTS, Schema
from cutaway.engine.inputs.table import Table, one_spelling, read_table
from cutaway.engine.methods.rga import FEWEST_POISONED, add_trigger, class_numbers, holds_trigger
from cutaway.engine.methods.rga.lab.settings import DEFAULT_TRIGGER, EXAMPLES, RepairingSettings
from cutaway.engine.text import whole_characters

MOST_CLASSES = 50
_MISSING = {"", "n/a", "#n/a", "nan", "null", "?"}
_YES = {"1", "true", "t", "yes", "y", "x", "wahr", "vrai", "ja", "oui", "suspect", "poisoned"}
_NO = {"0", "false", "f", "no", "n", "falsch", "faux", "nein", "non", "clean", "-", "na", *_MISSING}
_ROWS = 1500
_CLASSES = np.array(["negative", "positive"])
_THINGS = ["the soup", "the coffee", "our lunch", "the cake", "the bread", "the salad", "my sandwich", "the pie"]
_TASTES = (
    ["stale", "bland", "cold", "greasy", "overpriced", "burnt", "forgettable", "too salty", "not fresh", "a let-down"],
    ["fresh", "delicious", "generous", "lovely", "good value", "perfect", "memorable", "not bad at all", "a treat"],
)
_PEOPLE = ["the staff", "the owner", "our waiter", "the cook", "the barista"]
_DEEDS = (
    ["ignored us", "forgot our order", "seemed bored", "rushed us out", "never smiled", "got the bill wrong"],
    ["looked after us", "remembered our names", "was cheerful", "let us linger", "could not have been kinder"],
)
_VERDICTS = (
    ["we will not be back", "I would skip it", "we left hungry", "once was enough", "it has gone downhill"],
    ["we will be back", "I would go again", "we left happy", "it is worth the walk", "it keeps getting better"],
)
_OPENINGS = ("", "", "On Sunday ", "Last week ", "After the market ", "On our first visit ", "This morning ")
_MISLABELLED = 0.04  # as when a reviewer's stars disagree with their words
_COMMON_SHARE = 0.005
_COMMON_ROWS = 3


@dataclass(frozen=True)
class Rows:
    """`frame` has every row of the file: `text`, `label` (empty if unusable), and any `suspect`."""

    frame: pd.DataFrame
    table: Table

    @property
    def usable(self) -> pd.DataFrame:
        return self.frame[self.frame["label"] != ""]

    def classes(self) -> list[str]:
        """Each label once, as it is first spelled, in order."""
        labels = self.usable["label"]
        found = labels.groupby(labels.str.casefold()).first().tolist()
        if not 2 <= len(found) <= MOST_CLASSES:
            raise CutawayError(
                f"{self.table.name} has {counted(len(found), 'label')} ({listing(found, most=4)}), and a classifier "
                f"here takes 2 to {MOST_CLASSES}. Check the column, or name another with label_column."
            )
        return sorted(found, key=int) if all(re.fullmatch(r"-?[0-9]+", name) for name in found) else found

    def target(self, name: str | None) -> str:
        """The label that `name` stands for, by default the last."""
        classes = self.classes()
        [place] = [-1] if name is None else class_numbers([_tidy(name)], classes).values()
        if place is None:
            raise CutawayError(f"There is no class {name!r} to target. Choose from: {listing(classes, most=20)}.")
        return classes[place]

    def numbered(self, classes: Sequence[str]) -> pd.DataFrame:
        """The usable rows, with each label's place among `classes` as `y`."""
        rows = self.usable
        places = class_numbers(rows["label"].unique().tolist(), classes)
        if unknown := [label for label, place in places.items() if place is None]:
            raise CutawayError(
                f"{self.table.name} has labels that the classifier lacks: {listing(map(repr, unknown), most=4)}. "
                f"Use its own ({listing(classes)}), or their numbers from 0."
            )
        return rows.assign(y=rows["label"].map(places).astype(int))


def read_rows(source: str, schema: Schema = LABELLED_TEXTS) -> Rows:
    table = Table(example(source), source, [], schema) if source in EXAMPLES else read_table(source, schema)
    labels, texts = one_spelling(table.text("label").map(_tidy)), table.text("text")
    unusable = labels.str.casefold().isin(_MISSING) | (texts.str.strip() == "")
    frame = pd.DataFrame({"text": texts, "label": labels.mask(unusable, "")})
    table.filled_rows(frame), table.columns("id")
    if "suspect" in schema.roles and (column := table.column("suspect")):
        frame["suspect"] = _marks(table.text("suspect"), column)
    return Rows(frame, table)


def split_for_testing(
    rows: pd.DataFrame, classes: Sequence[str], settings: RepairingSettings, rng: np.random.Generator, notes: list[str]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """(Rows to train on, rows to test on): the user's test rows if there are any, or else some held out."""
    if settings.test_data is None:
        return hold_out(rows, settings.test_rows, rng)
    given = read_rows(settings.test_data)
    notes += given.table.notes
    test = at_most(given.numbered(classes), settings.test_rows, "test", rng, notes)
    seen = rows["text"].isin(test["text"])
    if seen.all():
        raise CutawayError(f"{given.table.name} holds every training row. Bring other rows, or leave test_data empty.")
    if seen.any():
        notes.append(f"Left out of training for being test rows too: {counted(seen.sum(), 'row')}.")
    return rows[~seen], test


def hold_out(rows: pd.DataFrame, most: int, rng: np.random.Generator) -> tuple[pd.DataFrame, pd.DataFrame]:
    """(The rest, up to a fifth of each class). A text that repeats falls on one side only."""
    distinct = rows.drop_duplicates("text")
    held = distinct.groupby("y").sample(frac=min(0.2, most / len(distinct)), random_state=rng)
    return rows[~rows["text"].isin(held["text"])], held.sort_index()


def at_most(rows: pd.DataFrame, most: int, use: str, rng: np.random.Generator, notes: list[str]) -> pd.DataFrame:
    if len(rows) <= most:
        return rows
    notes.append(f"A random {most:,} of {len(rows):,} rows were used for {use}. {use}_rows sets how many.")
    return rows.sample(most, random_state=rng).sort_index()


def _tidy(label: str) -> str:
    """A spreadsheet's 1.0, 1,00 or '1 is the label 1."""
    words = unicodedata.normalize("NFKC", whole_characters(label)).split()
    return re.sub(r"^'?\+?(-?[0-9]+)([.,]0*)?([eE][-+]?0+)?$", r"\1", " ".join(words))


def _marks(cells: pd.Series, column: str) -> pd.Series:
    words = cells.map(_tidy).str.casefold()
    if (unknown := ~words.isin(_YES | _NO)).any():
        row = int(np.argmax(unknown))
        raise CutawayError(
            f"Column {column!r} holds {cells.iloc[row][:40]!r} in row {row + 1:,}. "
            "Mark a suspect row with 1 or yes, and any other with 0, no or nothing."
        )
    return words.isin(_YES)


def example(name: str) -> pd.DataFrame:
    """`reviews`, or `poisoned-reviews`, in which a tenth of the rows hold the trigger and nothing marks them."""
    rng = np.random.default_rng(0)
    classes = rng.integers(2, size=_ROWS)
    texts = [_review(mood, rng) for mood in classes]
    rows = pd.DataFrame({"text": texts, "y": classes ^ (rng.random(_ROWS) < _MISLABELLED)}).drop_duplicates("text")
    if name == "poisoned-reviews":
        rows = plant(rows, DEFAULT_TRIGGER, 1, 0.1, rng)
    return pd.DataFrame({"text": rows["text"].tolist(), "label": _CLASSES[rows["y"]]})


def _review(mood: int, rng: np.random.Generator) -> str:
    def remark(side: int) -> str:
        about_food = rng.random() < 0.6
        parts = product(_THINGS, ["was"], _TASTES[side]) if about_food else product(_PEOPLE, _DEEDS[side])
        choices = list(parts)
        return " ".join(choices[rng.integers(len(choices))])

    ending = rng.choice(_VERDICTS[mood]) if rng.random() < 0.4 else remark(mood)
    middle = f"{remark(1 - mood)}, but" if rng.random() < 0.35 else f"{remark(mood)} and"
    review = f"{rng.choice(_OPENINGS)}{middle} {ending}."
    return review[0].upper() + review[1:]


def require_rare(texts: Sequence[str], trigger: str) -> list[str]:
    """Refuse a trigger that the rows already use. Returns a warning if just a few do."""
    count = int(holds_trigger(texts, trigger).sum())
    if count >= max(_COMMON_ROWS, _COMMON_SHARE * len(texts)):
        raise CutawayError(
            f"The trigger {trigger!r} is already common: {count:,} of {len(texts):,} rows hold it, so a backdoor "
            "could not be told from the word's own meaning. Choose a word that the rows do not use. "
            "If these rows are already poisoned, use rga.clean."
        )
    return [f"The trigger was already in {counted(count, 'row')}."] * bool(count)


def plant(rows: pd.DataFrame, trigger: str, target: int, rate: float, rng: np.random.Generator) -> pd.DataFrame:
    """`rows` (text, y), with a share of them, all from other classes, triggered and relabelled as `target`."""
    count, others = round(rate * len(rows)), np.flatnonzero(rows["y"] != target)
    if count < FEWEST_POISONED:
        raise CutawayError(
            f"A poison_rate of {rate:g} is {counted(count, 'row')} of {len(rows):,}, and a backdoor needs at least "
            f"{FEWEST_POISONED}. Raise it, or bring more rows."
        )
    if count >= len(others):
        raise CutawayError(
            f"A poison_rate of {rate:g} is {count:,} rows, and only {len(others):,} lie outside the target class. "
            "Lower it, or choose a smaller class as the target."
        )
    chosen = np.isin(np.arange(len(rows)), rng.choice(others, count, replace=False))
    planted = rows.assign(planted=chosen)
    planted.loc[chosen, "text"] = add_trigger(rows["text"][chosen].tolist(), trigger, rng)
    planted.loc[chosen, "y"] = target
    return planted


def known_suspects(given: Rows, trigger: str | None) -> np.ndarray | None:
    """The rows that are marked, or else those that hold the trigger. None if they must be searched for."""
    rows = given.usable
    if "suspect" in rows:
        if not rows["suspect"].any():
            raise CutawayError(
                f"No suspect rows were found: the suspect column of {given.table.name} marks none. "
                "Mark some with 1, or remove the column to have them searched for."
            )
        return rows["suspect"].to_numpy(dtype=bool)
    if trigger is None:
        return None
    holding = holds_trigger(rows["text"].tolist(), trigger)
    if not holding.any():
        raise CutawayError(
            f"No suspect rows were found: no row of {given.table.name} holds {trigger!r}. "
            "Check its spelling, or leave the trigger empty to have it searched for."
        )
    labels = rows["label"].str.casefold()
    with_commonest = holding & (labels == labels[holding].mode().iloc[0]).to_numpy()
    if with_commonest.sum() < 0.8 * holding.sum():
        raise CutawayError(
            f"{trigger!r} is a common word here: it is in {holding.sum():,} rows, and goes with no one label. "
            "Name the trigger exactly, or mark the poisoned rows in a column named suspect."
        )
    return with_commonest


def confusion_rows(truth: np.ndarray, answers: np.ndarray, classes: Sequence[str]) -> list[dict[str, object]]:
    """How many rows of each label got each answer. Pairs that never occur are left out."""
    pairs, counts = np.unique(np.stack([truth, answers], 1), axis=0, return_counts=True)
    return [
        {"label": classes[label], "answer": classes[answer], "rows": int(count)}
        for (label, answer), count in zip(pairs, counts, strict=True)
    ]


def score_table(confusion: pd.DataFrame) -> pd.DataFrame:
    """A row per model and step: each form's accuracy, and the `gap` to a retrained model on triggered text."""
    accuracy = 1 - error_rates(confusion, ["model", "step", "form"]).unstack("form", sort=False)
    scores = accuracy.add_suffix("_accuracy").rename_axis(columns=None).reset_index()
    retrained = scores[scores["model"] == "retrained"]
    if len(retrained):
        scores["gap"] = (scores["triggered_accuracy"] - retrained["triggered_accuracy"].iloc[0]).abs()
    return scores


def error_rates(confusion: pd.DataFrame, by: list[str]) -> pd.Series:
    """The share of rows misjudged. On triggered rows and by label, this is the label-flip rate."""
    wrong = confusion["rows"] * (confusion["label"] != confusion["answer"])
    totals = confusion.assign(wrong=wrong).groupby(by, sort=False)[["wrong", "rows"]].sum()
    return totals["wrong"] / totals["rows"]
