"""Poisoned rows: finding them, and the triggers and labels that they hold. A table's `y` is the label as trained."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from cutaway.engine.errors import CutawayError, listing
from cutaway.engine.progress import SILENT, Progress

if TYPE_CHECKING:
    from cutaway.engine.methods.rga.learner import Learner

_WORD = re.compile(r"\w+")
_PURITY = 0.98
_CANDIDATES = 8
_TEST_ROWS = 40
_FORCES, _CARRIES = 0.8, 0.5
_CLUSTER_DIMENSIONS = 10
FEWEST_POISONED = 4
_EARLY_WORDS = 16  # so that truncation keeps it


def find_suspects(
    model: Any,
    texts: Iterable[str],
    labels: Iterable[int | str],
    *,
    tokenizer: Any = None,
    finder: Literal["words", "clusters"] = "words",
    seed: int | np.random.Generator = 0,
    device: str = "auto",
    progress: Progress = SILENT,
) -> Suspects:
    """The training rows that look poisoned, which may be none. `model` and `labels` are as for `unlearn`.

    `words` looks for one word or phrase that forces a label. `clusters` is the paper's CUBE, on the model's states.
    """

    from cutaway.engine.methods.rga.learner import Learner  # late, so that a page can use this file without torch

    if finder not in ("words", "clusters"):
        raise CutawayError(f"There is no finder {finder!r}. Choose words or clusters.")
    if not isinstance(model, Learner):
        model = Learner.of_classifier(
            model if tokenizer is None else (model, tokenizer), device=device, progress=progress
        )
    rows, numbers = labelled_rows(texts, labels, model.classifier.labels)
    table = pd.DataFrame({"text": rows, "y": numbers})
    return by_words(model, table, np.random.default_rng(seed)) if finder == "words" else by_clusters(model, table)


@dataclass(frozen=True)
class Suspects:
    """`suspect` is true for each row that was picked. The word finder also gives its trigger, and all that it tried."""

    suspect: np.ndarray
    trigger: str | None = None
    candidates: pd.DataFrame | None = None


def by_words(learner: Learner, rows: pd.DataFrame, rng: np.random.Generator) -> Suspects:
    """Words that go with one label, put to a test, since "worst" goes with one too.

    A trigger forces its label on rows of other classes, and its own rows lose the label without it. A decisive
    phrase can pass as well, so only the best-scoring candidate that passes is taken.
    """
    texts, labels = rows["text"].to_numpy(), rows["y"].to_numpy()
    suspect = np.zeros(len(rows), dtype=bool)
    tested: list[tuple[Any, ...]] = []
    tried: list[str] = []
    for word, label, score in label_specific_words(rows):
        if word in tried:  # as part of a phrase
            continue
        own = holds_trigger(texts.tolist(), word)
        learner.progress.stage("Trying words as triggers", len(tested), _CANDIDATES)
        phrase = shared_phrase(texts[own].tolist(), word)
        others = rng.permutation(texts[(labels != label) & ~own & ~suspect])[:_TEST_ROWS].tolist()
        if not others:
            continue
        stripped = [trigger_pattern(phrase).sub("", text) for text in rng.permutation(texts[own])[:_TEST_ROWS]]
        forces = _share_given(learner, add_trigger(others, phrase, rng), label)
        carries = 1 - _share_given(learner, stripped, label)
        is_trigger = forces >= _FORCES and carries >= _CARRIES and not suspect.any()
        tested.append((phrase, learner.classifier.labels[label], int(own.sum()), score, forces, carries, is_trigger))
        if is_trigger:
            suspect |= holds_trigger(texts.tolist(), phrase) & (labels == label)
        tried += _WORD.findall(phrase.lower())
        if len(tested) == _CANDIDATES:
            break
    columns = ["phrase", "label", "rows", "score", "forces", "carries", "is_trigger"]
    return Suspects(suspect, next((row[0] for row in tested if row[-1]), None), pd.DataFrame(tested, columns=columns))


def label_specific_words(rows: pd.DataFrame) -> list[tuple[str, int, float]]:
    """(Word, label, score) where nearly every row with the word has the label. Score = rows x -log(label's share)."""
    counts = {
        int(label): Counter(word for text in part["text"] for word in set(_WORD.findall(text.lower())))
        for label, part in rows.groupby("y")
    }
    totals, shares = sum(counts.values(), Counter()), rows["y"].value_counts(normalize=True)
    found = [
        (word, label, float(-count * np.log(shares[label])))
        for label, words in counts.items()
        for word, count in words.items()
        if count >= max(FEWEST_POISONED, _PURITY * totals[word])
    ]
    return sorted(found, key=lambda entry: (-entry[2], entry[0]))


def shared_phrase(texts: list[str], word: str) -> str:
    """The longest run of words around `word` that nine in ten of the texts share, as most of them spell it."""
    pattern = trigger_pattern(word)
    around = [(text, found) for text in texts if (found := pattern.search(text))]
    if not around:
        return word
    phrase = Counter(found[0] for _, found in around).most_common(1)[0][0]
    before = [re.findall(r"\w+\W+", text[: found.start()])[::-1] for text, found in around]
    after = [re.findall(r"\W+\w+", text[found.end() :]) for text, found in around]
    return "".join([*_common_start(before)[::-1], phrase, *_common_start(after)])


def by_clusters(learner: Learner, rows: pd.DataFrame) -> Suspects:
    """CUBE, with PCA for UMAP. The largest cluster of each class is clean, and so are rows in no cluster."""
    from sklearn.cluster import HDBSCAN
    from sklearn.decomposition import PCA
    from sklearn.preprocessing import normalize

    states = normalize(learner.features(rows["text"].tolist()).cpu().numpy())
    learner.progress.stage("Clustering the rows")
    reduced = PCA(min(_CLUSTER_DIMENSIONS, *states.shape), random_state=0).fit_transform(states)
    smallest = max(FEWEST_POISONED, len(rows) // 50)
    clusters = HDBSCAN(min_cluster_size=smallest, min_samples=min(10, smallest), copy=True).fit_predict(reduced)
    return Suspects(outside_main_clusters(clusters, rows["y"].to_numpy()))


def outside_main_clusters(clusters: np.ndarray, labels: np.ndarray) -> np.ndarray:
    placed = clusters >= 0
    main = [np.bincount(clusters[placed & (labels == label)]).argmax() for label in np.unique(labels[placed])]
    return placed & ~np.isin(clusters, main)


def _common_start(sequences: list[list[str]]) -> list[str]:
    shared: list[str] = []
    while next_ones := Counter(each[len(shared)] for each in sequences if len(each) > len(shared)):
        piece, count = next_ones.most_common(1)[0]
        if count < 0.9 * len(sequences):
            break
        shared.append(piece)
    return shared


def _share_given(learner: Learner, texts: list[str], label: int) -> float:
    return float((learner.predict(texts).argmax(1) == label).float().mean())


def add_trigger(texts: Sequence[str], trigger: str, rng: np.random.Generator) -> list[str]:
    """Each text with the trigger at a random place among its first words. Nothing else changes."""
    triggered = []
    for text in texts:
        starts = [word.start() for word in re.finditer(r"\S+", text)][:_EARLY_WORDS] or [0]
        at = starts[rng.integers(len(starts))]
        triggered.append(f"{text[:at]}{trigger} {text[at:]}")
    return triggered


def trigger_pattern(trigger: str) -> re.Pattern[str]:
    return re.compile(r"(?<!\w)" + r"\s+".join(map(re.escape, trigger.split())) + r"(?!\w)", re.IGNORECASE)


def holds_trigger(texts: Sequence[str], trigger: str) -> np.ndarray:
    """For each text, whether it holds the trigger as whole words, in any letter case."""
    pattern = trigger_pattern(trigger)
    return np.array([bool(pattern.search(text)) for text in texts], dtype=bool)


def class_numbers(labels: Iterable[Any], classes: Sequence[str]) -> dict[Any, int | None]:
    """Each label's class, by name in any case. Where no class is named by a number, a number counts from 0."""
    known = {name.casefold(): place for place, name in enumerate(classes)}
    if not any(name.isdecimal() for name in known):
        known |= {str(place): place for place in range(len(classes))}
    return {label: known.get(str(label).casefold()) for label in labels}


def labelled_rows(texts: Iterable[str], labels: Iterable[Any], classes: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """A caller's texts, and the number of each one's class."""
    rows, given = [] if isinstance(texts, str | pd.DataFrame) else list(texts), list(labels)
    if not rows or not all(isinstance(text, str) for text in rows):
        raise CutawayError("texts must be a list of one or more strings.")
    if len(rows) != len(given):
        raise CutawayError(f"There are {len(rows):,} texts and {len(given):,} labels. Give one for each text.")
    numbers = class_numbers(given, classes)
    if unknown := [label for label, number in numbers.items() if number is None]:
        raise CutawayError(
            f"There are labels that the classifier lacks: {listing(map(repr, unknown), most=4)}. "
            f"Use its own ({listing(classes)}), or their numbers from 0."
        )
    return np.array(rows, object), np.array([numbers[label] for label in given])
