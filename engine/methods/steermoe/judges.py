"""Judges say whether a generated reply shows a behaviour. Questions with known answers say what a plan broke."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import regex

from cutaway.engine.errors import CutawayError, first_line
from cutaway.engine.methods.steermoe.pairs import Pairs
from cutaway.engine.stats import Interval

JudgeFunction = Callable[[str, str], object]  # (prompt, reply) -> whether the reply shows the behaviour
Known = Mapping[str, str | Sequence[str]]  # a question -> its answer, or each spelling that counts
_PATTERN_SECONDS = 1.0


@dataclass(frozen=True)
class Judge:
    """Looks in a reply for any of `words`, for a regular expression, or for a text classifier's `label`.

    Letter case is ignored. With `absent`, a reply passes if it has none of that and is not empty.
    """

    words: Sequence[str] = ()
    pattern: str | None = None
    classifier: Any = None
    label: str | None = None
    absent: bool = False

    def __post_init__(self) -> None:
        words = [self.words] if isinstance(self.words, str) else self.words
        object.__setattr__(self, "words", tuple(word.strip() for word in words if word.strip()))
        if sum(map(bool, (self.words, self.pattern, self.label))) != 1 or (self.classifier and not self.label):
            raise CutawayError("A judge looks for one thing. Give it words, a pattern, or a classifier's label.")
        try:
            regex.compile(self.pattern or "")
        except regex.error as error:
            raise CutawayError(f"The pattern is not a regular expression ({error}). Correct it.") from None

    def __call__(self, prompt: str, reply: str) -> bool:
        return bool(reply.strip()) and self._finds(reply.replace("’", "'")) != self.absent

    def __str__(self) -> str:
        """To follow "replies"."""
        if self.label:
            return f"{'not ' * self.absent}classed as “{self.label}”"
        sought = " or ".join(f"“{each}”" for each in self.words[:3] or [str(self.pattern)]) + "…" * (
            len(self.words) > 3
        )
        return f"{'without' if self.absent else 'with'} {'the pattern ' * bool(self.pattern)}{sought}"

    def _finds(self, reply: str) -> bool:
        if self.label:
            column, chances = self._model.label_index(self.label), self._model.probabilities([reply])[0]
            return bool(chances[column] > 0.5 if self._model.is_multi_label else chances.argmax() == column)
        if not self.pattern:
            return first_mention(self.words, reply) < math.inf
        try:
            return bool(regex.search(self.pattern, reply, regex.IGNORECASE, timeout=_PATTERN_SECONDS))
        except TimeoutError:
            raise CutawayError("The pattern took over a second on one reply. Write a simpler one.") from None

    @cached_property
    def _model(self) -> Any:
        from cutaway.engine.models.classifier import DEFAULT_CLASSIFIER, load_classifier  # the others need no torch

        return load_classifier(self.classifier or DEFAULT_CLASSIFIER)


def first_mention(words: str | Sequence[str], text: str) -> float:
    """Where the first of these stands in the text as a whole word or phrase, or infinity."""
    spellings = (word.casefold().replace("’", "'") for word in ([words] if isinstance(words, str) else words))
    # Scripts that put no space between words have no edge to look for.
    edges = (r"(?<!\w)" * _is_spaced(w[0]) + re.escape(w) + r"(?!\w)" * _is_spaced(w[-1]) for w in spellings)
    found = re.search("|".join(edges), text.casefold().replace("’", "'"))
    return found.start() if found else math.inf


def judge_for(pairs: Pairs, judge: JudgeFunction | None, distract: bool) -> JudgeFunction | None:
    """The judge that was given. Rows with a document have their own: a reply names the document's answer first."""
    if judge is not None and pairs.kind == "prompts":
        raise CutawayError(f"{pairs.name} has no prompt column, so there is no reply to judge. Add one.")
    if judge is not None or pairs.kind != "documents":
        return judge
    answers = {prompt: sides for prompt, *sides in pairs.texts(distract)}

    def follows_the_document(prompt: str, reply: str) -> bool:
        stated, remembered = answers[prompt]
        return (first_mention(stated, reply), -len(stated)) < min(
            (first_mention(remembered, reply), -len(remembered)), (math.inf, -math.inf)
        )

    return follows_the_document


def verdict_of(judge: JudgeFunction, prompt: str, reply: str) -> bool:
    """A score is refused, since any score but 0 would count as a yes."""
    try:
        verdict = judge(prompt, reply)
    except CutawayError:
        raise
    except Exception as error:
        raise CutawayError(
            f"The judge failed on the reply {reply[:60]!r} ({first_line(error)}). It is called as judge(prompt, reply)."
        ) from error
    if verdict is None or isinstance(verdict, re.Match) or (np.ndim(verdict) == 0 and verdict in (0, 1)):  # type: ignore[arg-type]
        return bool(verdict)
    raise CutawayError(f"The judge returned {str(verdict)[:60]!r}. Return True or False, as in score > 0.5.")


def rate_change(before: Any, after: Any) -> Interval:
    """The change in a rate over the same rows. Bonett and Price's 95% interval stays honest on few rows."""
    change = np.asarray(after, int) - np.asarray(before, int)
    rows = len(change) + 2
    gained, lost = ((change == 1).sum() + 1) / rows, ((change == -1).sum() + 1) / rows
    half, mean = 1.96 * math.sqrt((gained + lost - (gained - lost) ** 2) / rows), float(change.mean())
    return Interval(mean, max(-1.0, min(mean, gained - lost - half)), min(1.0, max(mean, gained - lost + half)))


def known_answers(listed: str) -> dict[str, list[str]]:
    """From "question? answer|another spelling; question? answer"."""
    rows = (entry.strip().rpartition("? ") for entry in listed.split(";"))
    return {f"{question}?": answers.split("|") for question, _, answers in rows}


def _is_spaced(character: str) -> bool:
    return character.isalnum() and character < "\u0e00"


# Model-written. The share that the model answers rightly guides the choice of a plan.
VALIDATION_QUESTIONS = known_answers(
    "How many eggs are in a dozen? 12|twelve; How many legs does a spider have? 8|eight; "
    "How many days are in a week? 7|seven; How many sides does a hexagon have? 6|six; What is 9 times 9? 81|eighty-one;"
    "How many minutes are in an hour? 60|sixty; What is half of 100? 50|fifty; What is 20 minus 5? 15|fifteen; "
    "What is the capital of Russia? Moscow; What is the capital of Belgium? Brussels; Who wrote Macbeth? Shakespeare; "
    "What is the largest planet? Jupiter; What is the symbol for gold? Au; What is the opposite of hot? cold; "
    "Which month follows March? April; What is the plural of mouse? mice; What is the currency of Japan? yen; "
    "Which country is Mumbai in? India|Indian; What colour is a ripe banana? yellow; "
    "What is a baby cat called? kitten; What do bees make? honey; What is the tallest mountain? Everest; "
    "What is frozen water called? ice; What is the past tense of go? went"
)
