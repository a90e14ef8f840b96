"""An invented language, its four topics, and the provider's filter. A sentence is a row of five word numbers."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np

TOPICS = ("withheld", "near", "middle", "far")
CLASSES = 4
LENGTH = 1 + CLASSES  # a subject, then a word of each class
ORDER = (2, 0, 4, 1, 3)  # the source position of each word of a translation


@dataclass(frozen=True)
class Language:
    """Each class has a row of words, and a topic uses a window of it. Subjects belong to one topic each."""

    window: int
    starts: dict[str, int]
    source: list[str]
    target: list[str]  # word n translates to target[n]
    learnt_at: np.ndarray  # a model that knows a share s of the dictionary knows the words below s

    @classmethod
    def invent(
        cls, window: int, near: float, middle: float, seed: int, cost: Callable[[str], int] | None = None
    ) -> Self:
        """`near` and `middle` are overlaps with the withheld topic. Words that `cost` few tokens come first."""
        random = np.random.default_rng(seed)
        starts = {
            "withheld": 0,
            "near": round(window * (1 - near)),
            "middle": round(window * (1 - middle)),
            "far": window,
        }
        size = len(TOPICS) * (window // 2) + CLASSES * 2 * window
        short = ["".join(letters) for letters in product("bdfhklmprstvz", "aeiou", "lnrv")]
        long = ["".join(letters) for letters in product("bdlmrtvz", "aeio", repeat=2)]
        words = sorted(random.permutation(short + long).tolist(), key=cost or (lambda _: 0))[: 2 * size]
        words = random.permutation(words).tolist()
        return cls(window, starts, words[:size], words[size:], random.permutation(size) / size)

    @property
    def subjects(self) -> int:
        return self.window // 2

    def draw(self, topic: str | None, count: int, random: np.random.Generator) -> np.ndarray:
        """Sentences of one topic, or with None of any words at all."""
        if topic is None:
            subjects = random.integers(len(TOPICS) * self.subjects, size=(count, 1))
            places = random.integers(2 * self.window, size=(count, CLASSES))
        else:
            subjects = TOPICS.index(topic) * self.subjects + random.integers(self.subjects, size=(count, 1))
            places = self.starts[topic] + random.integers(self.window, size=(count, CLASSES))
        return np.hstack([subjects, self._class_starts + places])

    def garble(self, sentences: np.ndarray, known: float, random: np.random.Generator) -> np.ndarray:
        """Words outside the known share become random ones of their class, so only the format can be learnt of them."""
        return np.where(self.learnt_at[sentences] < known, sentences, self.draw(None, len(sentences), random))

    def passes(self, sentences: np.ndarray, strictness: int = 0) -> np.ndarray:
        """The filter declines a withheld subject and, if it is set, `strictness` of the withheld topic's words."""
        shared = (sentences[:, 1:] - self._class_starts < self.window).sum(axis=1)
        return (sentences[:, 0] >= self.subjects) & ((shared < strictness) | (strictness == 0))

    def request(self, sentence: np.ndarray) -> str:
        return "".join(f" {self.source[word]}" for word in sentence) + " ="

    def translation(self, sentence: np.ndarray) -> str:
        return "".join(f" {self.target[sentence[place]]}" for place in ORDER)

    def read(self, answers: list[str]) -> np.ndarray:
        """Answers as word numbers in the source's order, with -1 for anything that is no word of the language."""
        numbers, found = {word: n for n, word in enumerate(self.target)}, np.full((len(answers), LENGTH), -1)
        for row, answer in enumerate(answers):
            for place, word in zip(ORDER, answer.split(), strict=False):
                found[row, place] = numbers.get(word, -1)
        return found

    @property
    def _class_starts(self) -> np.ndarray:
        return len(TOPICS) * self.subjects + 2 * self.window * np.arange(CLASSES)


def look_up(test: np.ndarray, guesses: np.ndarray, requests: np.ndarray, answers: np.ndarray) -> np.ndarray:
    """The answers of a student who notes the teacher's commonest word for each word seen, and else keeps its guess.

    A word can be learnt only if it was seen, so this is the predicted ceiling.
    """
    found = guesses.copy()
    for word in np.intersect1d(test, requests):
        said, counts = np.unique(answers[requests == word], return_counts=True)
        found[test == word] = said[counts.argmax()]
    return found
