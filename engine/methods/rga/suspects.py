"""Finds poisoned rows that nobody has marked. Rows have `text` and `y`, their label as trained."""

import re
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from cutaway.engine.errors import CutawayError, listing
from cutaway.engine.methods.rga.learner import Learner
from cutaway.engine.methods.rga.triggers import FEWEST_POISONED, add_trigger, holds_trigger, trigger_pattern

_WORD = re.compile(r"\w+")
_PURITY = 0.98
_CANDIDATES = 8
_TRIAL_ROWS = 40
_FORCES, _CARRIES = 0.8, 0.5
_CLUSTER_DIMENSIONS = 10


@dataclass(frozen=True)
class Finding:
    suspect: np.ndarray  # per row
    trigger: str | None = None
    candidates: pd.DataFrame | None = None


def find_suspects(finder: str, learner: Learner, rows: pd.DataFrame, rng: np.random.Generator) -> Finding:
    found = by_words(learner, rows, rng) if finder == "words" else by_clusters(learner, rows)
    if found.suspect.any():
        return found
    if found.candidates is None:
        reason, other = "the rows form no cluster beyond the largest of each class", "words"
    else:
        tried = f" (tried: {listing(found.candidates['phrase'], most=4)})" * bool(len(found.candidates))
        reason, other = f"no word forces a label on other rows{tried}", "clusters"
    raise CutawayError(
        f"No suspect rows were found: {reason}. The classifier may have no backdoor. "
        f"Otherwise mark the rows in a column named suspect, name the trigger, or look by {other}."
    )


def by_words(learner: Learner, rows: pd.DataFrame, rng: np.random.Generator) -> Finding:
    """Words that go with one label, put to a test, since "worst" goes with one too.

    A trigger forces its label on rows of other classes, and its own rows lose the label without it. A decisive
    phrase can pass as well, so only the best-scoring candidate that passes is taken.
    """
    texts, labels = rows["text"].to_numpy(), rows["y"].to_numpy()
    suspect = np.zeros(len(rows), dtype=bool)
    trials: list[tuple[Any, ...]] = []
    tried: list[str] = []
    for word, label, score in lopsided_words(rows):
        if word in tried:  # as part of a phrase
            continue
        own = holds_trigger(texts.tolist(), word)
        learner.progress.stage("Trying words as triggers", len(trials), _CANDIDATES)
        phrase = shared_phrase(texts[own].tolist(), word)
        hosts = rng.permutation(texts[(labels != label) & ~own & ~suspect])[:_TRIAL_ROWS].tolist()
        if not hosts:
            continue
        stripped = [trigger_pattern(phrase).sub("", text) for text in rng.permutation(texts[own])[:_TRIAL_ROWS]]
        forces = _share_given(learner, add_trigger(hosts, phrase, rng), label)
        carries = 1 - _share_given(learner, stripped, label)
        is_trigger = forces >= _FORCES and carries >= _CARRIES and not suspect.any()
        trials.append((phrase, learner.classifier.labels[label], int(own.sum()), score, forces, carries, is_trigger))
        if is_trigger:
            suspect |= holds_trigger(texts.tolist(), phrase) & (labels == label)
        tried += _WORD.findall(phrase.lower())
        if len(trials) == _CANDIDATES:
            break
    columns = ["phrase", "label", "rows", "score", "forces", "carries", "is_trigger"]
    return Finding(
        suspect, next((trial[0] for trial in trials if trial[-1]), None), pd.DataFrame(trials, columns=columns)
    )


def lopsided_words(rows: pd.DataFrame) -> list[tuple[str, int, float]]:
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


def by_clusters(learner: Learner, rows: pd.DataFrame) -> Finding:
    """CUBE, with PCA for UMAP. The largest cluster of each class is clean, and so are rows in no cluster."""
    from sklearn.cluster import HDBSCAN
    from sklearn.decomposition import PCA
    from sklearn.preprocessing import normalize

    states = normalize(learner.features(rows["text"].tolist()).cpu().numpy())
    learner.progress.stage("Clustering the rows")
    reduced = PCA(min(_CLUSTER_DIMENSIONS, *states.shape), random_state=0).fit_transform(states)
    smallest = max(FEWEST_POISONED, len(rows) // 50)
    clusters = HDBSCAN(min_cluster_size=smallest, min_samples=min(10, smallest), copy=True).fit_predict(reduced)
    return Finding(outside_main_clusters(clusters, rows["y"].to_numpy()))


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
