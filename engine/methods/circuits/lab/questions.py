"""Questions with their answers: a user's table, or the built-in sums."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from cutaway.engine.errors import CutawayError, counted
from cutaway.engine.inputs.formats.tables import read_table
from cutaway.engine.inputs.schemas.prompts import TEXT_NAMES, find_text
from cutaway.engine.methods.circuits.lab.settings import SUMS

_ANSWER_NAMES = ("answer", "answers", "final_answer", "target", "solution", "expected")


def read_questions(source: str) -> tuple[pd.DataFrame, list[str]]:
    """The column prompt, and answer if there is one. As in GSM8K, only what follows #### in an answer counts."""
    if source == SUMS:
        # Units first, so that each digit needs only the carry from the one before.
        rows = [(f"{a:02}+{b:02}=", f"{a + b:03}"[::-1]) for a in range(100) for b in range(100)]
        return pd.DataFrame(rows, columns=["prompt", "answer"]), []
    table = read_table(source, [*TEXT_NAMES, *_ANSWER_NAMES])
    found = {"prompt": table.find(["problem"]) or find_text(table, None), "answer": table.find(_ANSWER_NAMES)}
    cells = {role: table.frame[name].astype("str").fillna("") for role, name in found.items() if name}
    questions = pd.DataFrame({role: text.str.replace("\r\n", "\n").str.strip() for role, text in cells.items()})
    if "answer" in questions:
        questions["answer"] = questions["answer"].str.rpartition("####")[2].str.strip()
    usable = (questions != "").all(axis=1)
    if not usable.any():
        raise CutawayError(f"Every row of {table.name} has an empty prompt or answer. Fill them in.")
    dropped = int((~usable).sum())
    notes = [f"{counted(dropped, 'row')} with an empty prompt or answer did not count."] * bool(dropped)
    return questions[usable].reset_index(drop=True), [*table.notes, *notes]


def are_right(said: Sequence[str], expected: Sequence[str]) -> np.ndarray:
    """Whether each text holds its answer as a whole word or number, in any letter case. -5 does not hold 5."""
    patterns = (rf"(?<!\w)(?<!\d[.,])(?!(?<=[-−])\d){re.escape(answer)}(?!\w|[.,]\d)" for answer in expected)
    return np.array([bool(re.search(each, text, re.IGNORECASE)) for each, text in zip(patterns, said, strict=True)])
