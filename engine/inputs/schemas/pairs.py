"""Preference pairs: a prompt, the answer that was chosen, and the one that was rejected."""

import os

import pandas as pd

from cutaway.engine.errors import CutawayError, counted, listing
from cutaway.engine.inputs.formats.tables import read_table

_NAMES = {
    "prompt": ("prompt", "instruction", "question", "query", "input", "text"),
    "chosen": ("chosen", "preferred", "winner", "better", "accepted", "chosen_response", "response_chosen"),
    "rejected": ("rejected", "dispreferred", "loser", "worse", "rejected_response", "response_rejected"),
}


def read_pairs(source: str | os.PathLike[str], fewest: int = 1) -> tuple[pd.DataFrame, list[str]]:
    """The columns prompt, chosen and rejected, and notes on what was left out."""
    table = read_table(source, [name for names in _NAMES.values() for name in names])
    found = {role: table.find(names) for role, names in _NAMES.items()}
    if missing := [role for role, column in found.items() if column is None]:
        raise CutawayError(
            f"{table.name} has no column for {listing(missing)}. It has {listing(table.frame.columns)}. "
            "Name its columns prompt, chosen and rejected."
        )
    cells = {role: table.frame[column].fillna("").astype("str") for role, column in found.items()}
    pairs = pd.DataFrame({role: text.str.replace("\r\n", "\n").str.strip() for role, text in cells.items()})
    usable = (pairs != "").all(axis=1) & (pairs["chosen"] != pairs["rejected"])
    if usable.sum() < fewest:
        raise CutawayError(
            f"{table.name} has {counted(int(usable.sum()), 'row')} with a prompt and two different answers, and "
            f"{fewest} are needed. Add rows. Answers must be plain text, not conversations."
        )
    dropped = int((~usable).sum())
    notes = [f"{counted(dropped, 'row')} with an empty cell or two equal answers did not count."] * bool(dropped)
    return pairs[usable].reset_index(drop=True), [*table.notes, *notes]
