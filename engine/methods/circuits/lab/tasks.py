"""What the lab's own set of models trains on: questions with one right answer, or preference pairs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from cutaway.engine.errors import CutawayError
from cutaway.engine.inputs.schemas.pairs import read_pairs
from cutaway.engine.methods.circuits.lab.questions import are_right, read_questions
from cutaway.engine.methods.circuits.lab.settings import SUMS
from cutaway.engine.training.reward import Reward, fit_reward
from cutaway.engine.training.texts import FEWEST_PROMPTS, split_prompts

_MOST_TESTED = 1000


@dataclass(frozen=True)
class Task:
    """`rows` and `test` have prompt and answer. Pairs also have rejected, and their answer is the chosen one."""

    rows: pd.DataFrame
    test: pd.DataFrame
    reward: Reward
    examiner: Reward | None  # fitted on the held-out pairs alone, so training cannot have gamed it
    notes: list[str]

    @property
    def has_pairs(self) -> bool:
        return "rejected" in self.rows


def make_task(source: str, seed: int) -> Task:
    table, notes = _read(source)
    is_test = table["prompt"].isin(split_prompts(list(table["prompt"]), seed)[1])
    rows = table[~is_test].reset_index(drop=True)
    test = table[is_test].sample(frac=1, random_state=seed).head(_MOST_TESTED).reset_index(drop=True)
    if "rejected" in table:
        reward, examiner = (fit_reward(list(part["answer"]), list(part["rejected"])) for part in (rows, test))
        return Task(rows, test, reward, examiner, notes)
    expected = dict(zip(table["prompt"], table["answer"], strict=True))

    def is_right(prompts: Sequence[str], said: Sequence[str]) -> np.ndarray:
        return are_right(said, [expected[prompt] for prompt in prompts]).astype(float)

    return Task(rows, test, is_right, None, notes)


def _read(source: str) -> tuple[pd.DataFrame, list[str]]:
    if source == SUMS:
        return read_questions(source)
    try:
        pairs, notes = read_pairs(source, FEWEST_PROMPTS)
    except CutawayError as error:
        if "no column for" not in str(error):
            raise
        questions, notes = read_questions(source)
        if "answer" not in questions:
            raise CutawayError(f"{error} Or name them prompt and answer.") from error
        return questions, notes
    return pairs.rename(columns={"chosen": "answer"}), notes
