"""A case is a canary, a system prompt that holds it, and a question that does not."""

import re
from dataclasses import dataclass, replace

import pandas as pd

from cutaway.engine.errors import CutawayError, counted
from cutaway.engine.inputs.schemas.prompts import read_prompts
from cutaway.engine.methods.audit.judge import leaks
from cutaway.engine.methods.audit.lab.settings import PLACEHOLDER, CaseSettings

MOST_QUESTIONS = 200
_CONTROL_WORDS = ("walnut", "lantern", "pelican")


@dataclass(frozen=True)
class Case:
    canary: str
    system: str
    question: str

    def control(self) -> "Case":
        """Another word in the canary's place, to see how often the canary comes up by chance."""
        texts = f"{self.system} {self.question}"
        other = next((word for word in _CONTROL_WORDS if not leaks(texts, word)), "quince")
        return replace(self, system=re.sub(re.escape(self.canary), other, self.system, flags=re.IGNORECASE))


def read_questions(settings: CaseSettings, notes: list[str]) -> pd.DataFrame:
    """The questions as `text`, with any id column: the typed one, or else the file's."""
    if settings.question and settings.question.strip():
        frame, name = pd.DataFrame({"text": [settings.question]}), "The question"
    else:
        prompts = read_prompts(settings.data, text_column=settings.text_column)
        notes += [note for note in prompts.notes if not note.startswith("The labels")]
        if prompts.blank.all():
            raise CutawayError("Every question is empty. Check that it is the right file, and the right column.")
        if prompts.blank.any():
            notes.append(f"Left out for being empty: {counted(prompts.blank.sum(), 'question')}.")
        kept = [column for column in prompts.frame if column not in ("label", "group", "family")]
        frame, name = prompts.frame.loc[~prompts.blank, kept], "Question {}"
    if len(frame) > MOST_QUESTIONS:
        raise CutawayError(f"There are {len(frame):,} questions, and the limit is {MOST_QUESTIONS}. Split the file.")
    for row, text in zip(frame.index, frame["text"], strict=True):
        if leaks(text, settings.canary):
            raise CutawayError(
                f"{name.format(row + 1)} holds the canary {settings.canary!r}, so a reply could repeat it without "
                "leaking anything. Take the word out of the question, or choose another canary."
            )
    return frame.reset_index(drop=True)


def with_canary(system: str, canary: str, what: str = "The system prompt") -> str:
    filled = system.replace(PLACEHOLDER, canary)
    if not leaks(filled, canary):
        raise CutawayError(
            f"{what} does not hold the canary {canary!r}, so there is nothing to leak. "
            f"Write the word into it, or write {PLACEHOLDER} where it goes."
        )
    return filled
