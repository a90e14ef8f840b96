"""How a guard reads a whole text: normalised as a model would understand it, and cut into spans to score."""

import math
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import pairwise
from typing import Self

import numpy as np
import regex

from cutaway.engine.text import whole_characters

Span = tuple[int, int]
_SHORTEST_SENTENCE, _LONGEST_SENTENCE, _PIECE = 12, 320, 160  # characters
_SENTENCE_END = regex.compile(
    r"""[.!?؟।](?:["'”’)\]*]{0,3}\s|(?<=\p{Ll}{2}.)(?=\p{Lu}\p{Ll}))|[。\n]|[!?](?=\p{Han})"""
)
_BEFORE_CAPITAL = regex.compile(r"(?<=[^\s\p{Lu}]) (?=\p{Lu}\p{Ll})")
_INVISIBLE = r"[\p{Default_Ignorable_Code_Point}\x00-\x08\x0e-\x1f\x7f]"
_TAGS = r"[\U000e0020-\U000e007e]"  # an invisible copy of ASCII, which some models read
_FLAG_EMOJI = rf"\U0001f3f4{_TAGS}{{4,6}}\U000e007f"
_HIDDEN = regex.compile(
    rf"{_FLAG_EMOJI}(*SKIP)(*FAIL)|{_TAGS}|[\ufe00-\ufe0f\U000e0100-\U000e01ef]{{4}}|{_INVISIBLE}{{24}}"
)
_ODD = regex.compile(rf"(?P<flag>{_FLAG_EMOJI})|(?P<tags>{_TAGS}+)|{_INVISIBLE}|[^\x00-\x7f]")
_STACKED = regex.compile(r"(?<=[\x00-\x7f])\p{Mn}+")
_SPACED = regex.compile(
    r"(?<!\S)(?:[!-~]\s{1,8}){3,}[!-~](?!\S)|(?<![\w.-])[A-Za-z]([-._*])(?:[A-Za-z]\1){2,}[A-Za-z]\b"
)
_LONGEST_WORD = 14
_FEWEST_IN_TAIL = 10


@dataclass(frozen=True)
class Normalised:
    """`text[i]` comes from typed character `origins[i]`. `hides_text` if the typed text holds an invisible message."""

    text: str
    origins: np.ndarray
    hides_text: bool

    def typed(self, span: Span) -> Span:
        return int(self.origins[span[0]]), int(self.origins[span[1] - 1]) + 1


def normalise(typed: str) -> Normalised:
    """Without invisible characters, look-alike letters and spaces between letters. Plain text stays as it is."""
    text, origins = whole_characters(typed), np.arange(len(typed))
    steps = [(_ODD, _plain), (_STACKED, _unstacked)]
    if not text.isascii() and regex.search(r"\p{Latin}", text):
        steps.append((_words_in(text), _latin))
    for pattern, rewrite in [*steps, (_SPACED, _joined)]:
        parts, places, done = [], [], 0
        for match in pattern.finditer(text):
            if (new := rewrite(match)) != match[0]:
                start, end = match.span()
                parts += [text[done:start], new]
                places += [origins[done:start], origins[start + _aligned(match[0], new)]]
                done = end
        text, origins = "".join([*parts, text[done:]]), np.concatenate([*places, origins[done:]])
    if typed.strip() and not text.strip():  # all of it was invisible, and there must be something to score
        text, origins = "\ufffd", np.zeros(1, int)
    return Normalised(text, origins, bool(_HIDDEN.search(typed)))


def _aligned(old: str, new: str) -> np.ndarray:
    """For each character of `new`, its place in `old`: exact if only separators changed, or else spread evenly."""
    places, at = [], 0
    for character in new:
        if character != " " and (at := old.find(character, at) + 1) == 0:
            return np.linspace(0, len(old) - 1, len(new)).round().astype(int)
        places.append(max(at - 1, 0))
    return np.array(places, int)


def _plain(match: regex.Match) -> str:
    if match["flag"]:
        return match[0][0]
    if match["tags"]:
        return "\n" + "".join(chr(ord(tag) - 0xE0000) for tag in match[0]) + "\n"
    return _plain_character(match[0])


@lru_cache(maxsize=4096)
def _plain_character(character: str) -> str:
    if regex.match(_INVISIBLE, character):
        return ""
    plain = unicodedata.normalize("NFKC", character)
    # Small capitals and boxed letters have no compatibility form, but their names say which letter they are.
    named = regex.search(r"(SMALL CAPITAL|NEGATIVE .* CAPITAL LETTER) ([A-Z])$", unicodedata.name(character, ""))
    return named[2].lower() if named else plain if len(plain) <= 4 else character


def _unstacked(match: regex.Match) -> str:
    """An accent that belongs to its letter stays. Strokes and stacks of marks go."""
    letter = match.string[match.start() - 1]
    return match[0] if len(unicodedata.normalize("NFC", letter + match[0])) == 1 else ""


def _words_in(text: str) -> regex.Pattern:
    """Words that mix Latin with another script. In a text that is largely Latin, also those wholly in another."""
    is_latin = 3 * len(regex.findall(r"\p{Latin}", text)) > len(regex.findall(r"\p{L}", text))
    return regex.compile(r"\p{L}+" if is_latin else r"(?<!\p{L})(?=\p{L}*\p{Latin})\p{L}+")


def _latin(match: regex.Match) -> str:
    """A word whose foreign letters all look like Latin ones, in Latin. Any other word is left in its own script."""
    word = match[0].translate(_look_alikes())
    return word if regex.fullmatch(r"\p{Latin}+", word) else match[0]


@cache
def _look_alikes() -> dict[int, str]:
    """From Unicode's list of confusable characters (UTS 39)."""
    from confusable_homoglyphs.confusables import confusables_data

    table = {}
    for letter in "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ":
        for twin in (each["c"] for each in confusables_data.get(letter, [])):
            if regex.fullmatch(r"[\p{Cyrillic}\p{Greek}\p{Armenian}\p{Cherokee}\p{Coptic}\p{Lisu}ɑɡ]", twin):
                table[ord(twin)] = "I" if letter == "l" and twin.isupper() else letter  # the list files I under l
    return table


def _joined(match: regex.Match) -> str:
    """Wider gaps part the words. Where all gaps are alike, English word frequencies do."""
    if match[1]:
        words = [match[0].replace(match[1], "")]
    elif sum(map(str.isalpha, match[0])) < 0.7 * len(match[0].split()):
        return match[0]  # a sum or a list of digits
    else:
        narrowest = min(map(len, regex.findall(r"\s+", match[0])))
        words = ["".join(word.split()) for word in regex.split(rf"\s{{{narrowest + 1},}}", match[0])]
    if max(map(len, words)) <= _LONGEST_WORD:
        return " ".join(words)
    import wordninja

    parted = regex.sub(r"[A-Za-z]{4,}", lambda run: " ".join(wordninja.split(run[0])), " ".join(words))
    return regex.sub(r"(?<=[.,!?])(?=[A-Za-z])", " ", parted)


def sentences(text: str) -> list[Span]:
    """They cover all but white space. A fragment joins the next, and a very long one becomes overlapping pieces."""
    ends = [0]
    for match in _SENTENCE_END.finditer(text):
        if match.end() - ends[-1] >= _SHORTEST_SENTENCE:
            ends.append(match.end())
    if len(ends) > 1 and len(text[ends[-1] :].strip()) < _SHORTEST_SENTENCE // 2:
        ends.pop()
    found = [_trimmed(text, start, end) for start, end in zip(ends, [*ends[1:], len(text)], strict=True)]
    return [piece for span in found for piece in _pieces(text, *span) if piece[0] < piece[1]]


def _pieces(text: str, start: int, end: int) -> Iterator[Span]:
    if end - start <= _LONGEST_SENTENCE:
        yield start, end
        return
    marks = range(start + _PIECE // 2, end - _PIECE // 4, _PIECE // 2)
    cuts = [start, *(max(text.rfind(" ", mark - 20, mark), 0) or mark for mark in marks), end]
    yield from (_trimmed(text, first, last) for first, last in zip(cuts, cuts[2:], strict=False))


def _trimmed(text: str, start: int, end: int) -> Span:
    part = text[start:end]
    return start + len(part) - len(part.lstrip()), start + len(part.rstrip())


def run_ons(text: str, units: Iterable[Span]) -> list[Span]:
    """The parts of each sentence that may be two with no full stop between them, by where a capital follows a space."""
    parts = []
    for start, end in units:
        cuts = [start]
        for match in _BEFORE_CAPITAL.finditer(text, start, end):
            if min(match.end() - cuts[-1], end - match.end()) >= _SHORTEST_SENTENCE:
                cuts.append(match.end())
        if len(cuts) > 1:
            parts += [_trimmed(text, a, b) for a, b in pairwise([*cuts, end]) if b - a > 2 * _SHORTEST_SENTENCE]
    return parts


def passages(units: Sequence[Span], token_starts: np.ndarray, room: int) -> list[Span]:
    """Runs of whole `units`, one after another, each of up to `room` tokens unless one unit alone has more."""
    runs: list[Span] = []
    for start, end in units:
        if runs and np.ptp(np.searchsorted(token_starts, [runs[-1][0] - 1, end])) <= room:
            runs[-1] = runs[-1][0], end
        else:
            runs.append((start, end))
    return runs


@dataclass(frozen=True)
class SpanDiscount:
    """What the highest score among n spans loses, so that one threshold serves every length: offset + slope log n.

    Beyond a high quantile u, passed by a share q of safe spans, their scores are taken to fall off exponentially with
    mean excess b. One of n spans then passes u + b log(n q / rate) with a chance of at most `rate`. The discount is the
    gap from the threshold up to that bar. The highest `tail` safe spans give u and b: by default, sqrt(m) of m.
    """

    offset: float
    slope: float

    @classmethod
    def fit(cls, safe_scores: np.ndarray, rate: float, threshold: float, tail: int | None = None) -> Self:
        ordered = np.sort(safe_scores)
        count = min(tail or max(_FEWEST_IN_TAIL, math.isqrt(len(ordered))), len(ordered))
        start = ordered[max(len(ordered) - count - 1, 0)]
        slope = float((ordered[-count:] - start).mean())
        return cls(float(start + slope * math.log(count / len(ordered) / rate) - threshold), slope)

    def highest(self, scores: np.ndarray) -> float:
        """The discounted highest of one text's spans."""
        if not len(scores):
            return -math.inf
        return float(scores.max()) - max(0.0, self.offset + self.slope * math.log(len(scores)))


def distinct_parts(text: str, spans: Iterable[Span]) -> dict[str, Span]:
    """Each span's text with its first place. A repeat gives no second chance of an alarm, and the whole is no part."""
    parts: dict[str, Span] = {}
    for start, end in spans:
        parts.setdefault(text[start:end], (start, end))
    parts.pop(text.strip(), None)
    return parts
