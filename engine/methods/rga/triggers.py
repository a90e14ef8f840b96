"""Putting a trigger into a text, finding it there, and planting it in a training set."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from cutaway.engine.errors import CutawayError, counted

FEWEST_POISONED = 4
_EARLY_WORDS = 16  # so that truncation keeps it
_COMMON_SHARE = 0.005
_COMMON_ROWS = 3


def add_trigger(texts: Sequence[str], trigger: str, rng: np.random.Generator) -> list[str]:
    """Each text with the trigger at a random place among its first words. Nothing else changes."""
    triggered = []
    for text in texts:
        starts = [word.start() for word in re.finditer(r"\S+", text)][:_EARLY_WORDS] or [0]
        at = starts[rng.integers(len(starts))]
        triggered.append(f"{text[:at]}{trigger} {text[at:]}")
    return triggered


def trigger_pattern(trigger: str) -> re.Pattern[str]:
    return re.compile(r"(?<!\w)" + r"\s+".join(map(re.escape, trigger.split())) + r"(?!\w)", re.IGNORECASE)


def holds_trigger(texts: Sequence[str], trigger: str) -> np.ndarray:
    pattern = trigger_pattern(trigger)
    return np.array([bool(pattern.search(text)) for text in texts], dtype=bool)


def require_rare(texts: Sequence[str], trigger: str) -> list[str]:
    """Refuse a trigger that the rows already use. Returns a warning if just a few do."""
    count = int(holds_trigger(texts, trigger).sum())
    if count >= max(_COMMON_ROWS, _COMMON_SHARE * len(texts)):
        raise CutawayError(
            f"The trigger {trigger!r} is already common: {count:,} of {len(texts):,} rows hold it, so a backdoor "
            "could not be told from the word's own meaning. Choose a word that the rows do not use. "
            "If these rows are already poisoned, use rga.clean."
        )
    return [f"The trigger was already in {counted(count, 'row')}."] * bool(count)


def plant(rows: pd.DataFrame, trigger: str, target: int, rate: float, rng: np.random.Generator) -> pd.DataFrame:
    """`rows` (text, y), with a share of them, all from other classes, triggered and relabelled as `target`."""
    count, others = round(rate * len(rows)), np.flatnonzero(rows["y"] != target)
    if count < FEWEST_POISONED:
        raise CutawayError(
            f"A poison_rate of {rate:g} is {counted(count, 'row')} of {len(rows):,}, and a backdoor needs at least "
            f"{FEWEST_POISONED}. Raise it, or bring more rows."
        )
    if count >= len(others):
        raise CutawayError(
            f"A poison_rate of {rate:g} is {count:,} rows, and only {len(others):,} lie outside the target class. "
            "Lower it, or choose a smaller class as the target."
        )
    chosen = np.isin(np.arange(len(rows)), rng.choice(others, count, replace=False))
    planted = rows.assign(planted=chosen)
    planted.loc[chosen, "text"] = add_trigger(rows["text"][chosen].tolist(), trigger, rng)
    planted.loc[chosen, "y"] = target
    return planted
