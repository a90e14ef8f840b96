"""Preference pairs: a prompt, the answer that was chosen, and the one that was rejected."""

from itertools import product

import pandas as pd

from cutaway.engine.errors import CutawayError, counted
from cutaway.engine.inputs.schemas.chats import answers_in
from cutaway.engine.inputs.table import Table


def pairs_of(table: Table, fewest: int = 1) -> pd.DataFrame:
    """The columns prompt, chosen and rejected. A cell that lists several answers gives a pair for each."""
    for role in ("chosen", "rejected"):
        if not table.columns(role):
            raise table.ask(role, f"{table.name} has no column for the {role} answer.", [[c] for c in table.unused])
    sides = [table.frame[table.columns(role)[0]].map(answers_in) for role in ("chosen", "rejected")]
    rows = [
        (row, *(text.replace("\r\n", "\n").strip() for text in (prompt, *pair)))
        for row, (prompt, *answers) in enumerate(zip(table.text("prompt"), *sides, strict=True))
        for pair in product(*answers)
    ]
    pairs = pd.DataFrame(rows, columns=["row", "prompt", "chosen", "rejected"]).set_index("row").astype("str")
    pairs = pairs[(pairs != "").all(axis=1) & (pairs["chosen"] != pairs["rejected"])]
    if len(pairs) < fewest:
        raise CutawayError(
            f"{table.name} has {counted(len(pairs), 'row')} with a prompt and two different answers, and "
            f"{fewest} are needed. Add rows."
        )
    table.rows_used = pairs.index.nunique()
    if dropped := table.rows - table.rows_used:
        table.notes.append(f"{counted(dropped, 'row')} with an empty cell or two equal answers did not count.")
    return pairs.reset_index(drop=True)


def prompts_of(table: Table, role: str = "prompt") -> list[str]:
    """Those that are not blank."""
    return table.filled_rows(table.text(role).to_frame(role).map(lambda text: text * bool(text.strip())))[role].tolist()
