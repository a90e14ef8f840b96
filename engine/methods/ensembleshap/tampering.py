"""Changes to a text whose positions are known, so that an explanation can be marked against them."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from cutaway.engine.methods.ensembleshap.subjects import WORD

_POOL = 300


def insert(text: str, word: str, random: np.random.Generator) -> tuple[str, list[int]]:
    """The text with a word put in at random, and its position."""
    starts = [found.start() for found in WORD.finditer(text)] + [len(text)]
    position = int(random.integers(len(starts)))
    before, after = text[: starts[position]].rstrip(), text[starts[position] :]
    return f"{before} {word} {after}".strip(), [position]


def common_words(texts: Sequence[str]) -> list[str]:
    counts = Counter(word for text in texts for word in WORD.findall(text) if word.isalpha())
    return [word for word, _ in counts.most_common(_POOL)]


def substitutions(
    text: str, replacements: Sequence[str], random: np.random.Generator
) -> Iterator[tuple[str, list[int]]]:
    """The text with one more word replaced each time. Positions are random, so they suit no explainer."""
    words, changed = WORD.findall(text), []
    for position, replacement in zip(random.permutation(len(words)), replacements, strict=False):
        if words[position] != replacement:
            words[position] = replacement
            changed.append(int(position))
            yield " ".join(words), list(changed)
