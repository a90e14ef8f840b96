"""Traits and features as standardised numbers."""

import pandas as pd

from cutaway.engine.errors import listing
from cutaway.engine.inputs.schemas.numbers import to_numbers

SMALLEST_GROUP = 5  # smaller ones are neither fitted nor shown: they say little, and point at individuals
MOST_TERMS = 200
_MOST_LEVELS = 30

# Answers that have an order, by how each begins: the PluriHarms questionnaire's, then two common scales.
_LADDERS = (
    ("18-24", "25-34", "35-44", "45-54", "55-64", "65"),
    ("very liberal", "somewhat liberal", "moderate", "somewhat conservative", "very conservative"),
    ("some high", "high school", "some college", "associate", "bachelor", "graduate"),
    ("not at all important", "not too important", "somewhat important", "very important"),
    ("never", "less than once", "at least once a week", "at least once a day", "over 2 hours"),
    ("not a problem", "rarely", "sometimes", "often", "very often"),
    ("less than $20", "$20,000", "$35,000", "$50,000", "$75,000", "over $100"),
    ("never", "rarely", "sometimes", "often", "always"),
    ("strongly disagree", "disagree", "neutral", "agree", "strongly agree"),
)


def coded(frame: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    """A column of z-scores per term. Numbers and ordered answers give one term each; other answers give an
    indicator per level, or one for two levels. A missing value takes the mean.
    """
    terms: dict[str, pd.Series] = {}
    unused = []
    for name in frame:
        found = {term: values for term, values in _terms(frame[name]).items() if values.nunique() > 1}
        terms |= found
        unused += [name] * (not found)
    if unused:
        notes.append(f"Not fitted, as constant or with no group of {SMALLEST_GROUP}: {listing(unused)}.")
    if len(terms) > MOST_TERMS:
        notes.append(f"Only the first {MOST_TERMS} of {len(terms):,} terms were fitted.")
    table = pd.DataFrame(terms, frame.index, dtype=float).iloc[:, :MOST_TERMS]
    return ((table - table.mean()) / table.std(ddof=0)).fillna(0)


def groups(column: pd.Series) -> pd.Series:
    """A label per rater, to split a histogram by: the answer, or which side of the median. Empty in a small group."""
    numbers = _as_numbers(column)
    labels = _tidy(column)
    if numbers is not None and numbers.nunique() > 5:
        middle = numbers.median()
        labels = (numbers > middle).map({True: f"above {middle:.3g}", False: f"up to {middle:.3g}"})
        labels = labels.where(numbers.notna(), "")
    return labels.where(labels.map(labels.value_counts()) >= SMALLEST_GROUP, "")


def _terms(column: pd.Series) -> dict[str, pd.Series]:
    name = str(column.name)
    if (numbers := _as_numbers(column)) is not None:
        return {name: numbers}
    answers = _tidy(column)
    words = answers.str.casefold()
    for ladder in _LADDERS:
        steps = {word: n for word in words.unique() for n, start in enumerate(ladder) if word.startswith(start)}
        if len(steps) > 2 and words.isin(list(steps)).sum() >= 0.9 * (words != "").sum():
            return {name: words.map(steps)}
    counts = words[words != ""].value_counts()
    levels = counts.index[counts >= SMALLEST_GROUP][:_MOST_LEVELS]
    if len(levels) == 2 or (len(levels) == 1 and counts.iloc[1:].sum() < SMALLEST_GROUP):
        levels = levels[1:]
    levels = levels[::-1]  # where a model must drop one, it drops the last
    return {f"{name}: {answers[words == level].iloc[0]}": (words == level).where(words != "") for level in levels}


def _as_numbers(column: pd.Series) -> pd.Series | None:
    numbers, other_text = (each.iloc[:, 0] for each in to_numbers(column.to_frame(), f"Column {column.name!r}"))
    numbers = numbers.where(numbers.abs() < 1e100)
    return numbers if numbers.count() > 4 * other_text.sum() else None


def _tidy(column: pd.Series) -> pd.Series:
    return column.astype("str").fillna("").str.normalize("NFKC").str.replace("’", "'").str.strip()
