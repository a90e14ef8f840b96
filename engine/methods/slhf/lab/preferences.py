"""A square table of preferences, read as it is or counted from voters' rankings."""

import ast
import re
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd

from cutaway.engine.errors import CutawayError, counted, listing
from cutaway.engine.inputs.schema import PAIRS, plain_name
from cutaway.engine.inputs.schemas.chats import Nested
from cutaway.engine.inputs.table import Table, read_table
from cutaway.engine.methods.slhf.lab.settings import MOST_ACTIONS, PREFERENCES

_ROUNDING = 0.011  # two entries, each rounded to two places
_ORDINALS = "first second third fourth fifth sixth seventh eighth ninth tenth".split()  # noqa: SIM905
_PLACE = re.compile(
    rf"(?:rank|choice|place|preference|pref)_?(\d+)|(?:({'|'.join(_ORDINALS)})|(\d+)(?:st|nd|rd|th))(?:_\w+)?"
)
_FORMS = (
    "Give a square table with the same names across the top and down the first column, or a row per voter: "
    'a ranking column ("A > B > C"), columns first, second, …, or a column of ranks (1, 2, …) per option.'
)


@dataclass(frozen=True)
class Preferences:
    names: list[str]
    beats: np.ndarray
    counts: np.ndarray | None = None  # how often each pair was compared
    notes: tuple[str, ...] = ()


def read_preferences(source: str) -> Preferences:
    table = read_table(source, PREFERENCES)
    if table.has("winner", "loser") and set(map(plain_name, table.frame)) & set(PAIRS.roles["prompt"]):
        raise CutawayError(
            f"{table.name} holds pairs of answers to prompts, not votes on actions. Use Train (slhf.train)."
        )
    if not (down := _names_column(table.frame)):
        return _from_votes(table)
    names, beats = _square(table, down)
    return Preferences(names, _probabilities(names, beats, table.name), None, tuple(table.notes))


def read_counts(source: str, names: list[str]) -> np.ndarray:
    table = read_table(source, PREFERENCES)
    own, counts = _square(table, down, counts=True) if (down := _names_column(table.frame)) else ([], np.zeros(0))
    keys = [_key(name) for name in own]
    if sorted(keys) != sorted(map(_key, names)):
        raise CutawayError(f"{table.name} must be a square table of counts over the same actions: {listing(names)}.")
    order = [keys.index(_key(name)) for name in names]
    counts = np.nan_to_num(counts[np.ix_(order, order)], posinf=-1) * (1 - np.eye(len(names)))
    if (counts < 0).any() or not (counts + counts.T).any(axis=1).all():
        raise CutawayError(f"{table.name} has a negative count, or an action that was never compared. Correct it.")
    return counts + counts.T


def _key(name: object) -> str:
    return " ".join(str(name).casefold().split())


def _names_column(frame: pd.DataFrame) -> str | None:
    """In a square table, the column whose cells name the other columns. Stray names are reported later."""
    across = set(map(_key, frame.columns))
    shared = {
        name: len(across & set(map(_key, frame[name])) - {_key(name)}) for name in frame.select_dtypes(exclude="number")
    }
    best = max(shared, key=shared.__getitem__, default=None)
    return best if best and shared[best] >= 2 and 2 * shared[best] >= len(frame) else None


def _square(table: Table, down: str, *, counts: bool = False) -> tuple[list[str], np.ndarray]:
    frame = table.frame
    names = [str(name).strip() for name in frame[down]]
    named = set(map(_key, names))
    # A column of remarks is passed over. One of numbers may be a misspelt action.
    is_remark = {name: not frame[name].astype("str").str.fullmatch(r"[\d.,%\s]+").any() for name in frame}
    across = {_key(name): name for name in frame if name != down and (_key(name) in named or not is_remark[name])}
    keys = [_key(name) for name in names]
    if odd := sorted(set(keys) ^ set(across)) or [key for key in keys if keys.count(key) > 1]:
        raise CutawayError(
            f"In {table.name}, {listing(odd)} must be there once as a row and once as a column. Correct the names."
        )
    _require_few(names, table.name)
    table.roles |= {"actions": [down], "rivals": [across[key] for key in keys]}
    cells, (values, text) = frame[table.roles["rivals"]], table.numbers(table.roles["rivals"], counts=counts)
    if (bad := text.to_numpy() & ~np.eye(len(names), dtype=bool)).any():
        row, column = np.argwhere(bad)[0]
        raise CutawayError(
            f"{table.name} holds {cells.iat[row, column]!r} for {names[row]} against {names[column]}. Enter a number."
        )
    return names, values.to_numpy()


def _probabilities(names: list[str], beats: np.ndarray, name: str) -> np.ndarray:
    beats = np.where(np.isnan(beats), 1 - beats.T, beats)  # one triangle is enough
    np.fill_diagonal(beats, 0.5)
    problems = (
        (np.isnan(beats), "is empty both ways. Enter the chance, or 0.5 if it is not known"),
        ((beats < 0) | (beats > 1), "is {:g}. Enter a chance from 0 to 1, or a percentage with its % sign"),
        (np.abs(beats + beats.T - 1) > _ROUNDING, "is {:g}, and the reverse is {:g}. Make the two sum to 1"),
    )
    for wrong, message in problems:
        if wrong.any():
            row, column = np.argwhere(wrong)[0]
            found = message.format(beats[row, column], beats[column, row])
            raise CutawayError(f"In {name}, P({names[row]} beats {names[column]}) {found}.")
    return (beats + 1 - beats.T) / 2


def _from_votes(table: Table) -> Preferences:
    ranks, is_pairwise = _ranks(table)
    _require_few(list(ranks.columns), table.name)
    weights, places = np.ones(len(ranks)), ranks.to_numpy(float)
    if column := table.column("count"):
        weights = table.numbers([column], counts=True)[0].to_numpy()[:, 0]
        if bad := [*np.flatnonzero(~(np.isfinite(weights) & (weights >= 0))), *[0] * (not weights.any())]:
            raise CutawayError(f"Row {bad[0] + 1:,} of {table.name} has no number of voters under {column!r}.")
    has_voted = np.isfinite(places).any(axis=1)
    table.rows_used = int(has_voted.sum())
    notes = [*table.notes, *[f"{counted(round(weights.sum()), 'ballot')} were counted."] * bool(weights.sum() > 1.5)]
    places = places if is_pairwise else np.nan_to_num(places, nan=np.inf)
    wins = np.array([weights @ (places[:, [action]] < places) for action in range(places.shape[1])])
    if not is_pairwise:
        notes += ["Options that a voter left out were ranked last, together."] * bool(np.isinf(places).any())
        return Preferences(list(ranks), 0.5 + (wins - wins.T) / (2 * weights[has_voted].sum()), None, tuple(notes))
    met = (np.isfinite(places).T * weights) @ np.isfinite(places)
    notes += ["Each row compares two options. A pair that never met counts as even."]
    return Preferences(list(ranks), 0.5 + (wins - wins.T) / (2 * np.where(met, met, 1)), met, tuple(notes))


def _ranks(table: Table) -> tuple[pd.DataFrame, bool]:
    """A row per voter and a column per option, and whether each row is one comparison of two options."""
    table.columns("id")
    cells = table.frame[table.unused].astype("str").fillna("")
    places = {name: found for name in cells if (found := _PLACE.fullmatch(plain_name(name)))}
    written = [name for name in cells if cells[name].str.contains(">").any()]
    written = [name for name in table.columns("ranking") if cells[name].str.contains(r"[^\d\s.]").any()] or written
    if table.has("winner", "loser"):
        ballots = [[[a], [b]] for a, b in zip(table.text("winner"), table.text("loser"), strict=True)]
    elif len(written) > 1:
        raise table.ask("ranking", f"Several columns of {table.name} could be the ranking.", [[n] for n in written])
    elif written:
        table.use("ranking", written)
        ballots = [_ballot(cell) for cell in table.frame[written[0]].fillna("")]
    elif len(places) > 1:
        number = {name: int(m[1] or m[3] or _ORDINALS.index(m[2]) + 1) for name, m in places.items()}
        table.use("places", sorted(number, key=number.__getitem__))
        ballots = [[[cell] for cell in row] for row in cells[table.roles["places"]].to_numpy()]
    else:
        return _ranks_by_option(table), False
    spelling, rows = dict[str, str](), []
    for row, ballot in enumerate(ballots, 1):
        named = [
            (spelling.setdefault(_key(o), o.strip()), n) for n, tied in enumerate(ballot) for o in tied if o.strip()
        ]
        if len(dict(named)) < len(named):
            raise CutawayError(f"Ballot {row} of {table.name} ranks an option twice. Correct it.")
        rows.append(dict(named))
        _require_few(list(spelling), table.name, fewest=0)
    is_pairwise = "places" not in table.roles and len(spelling) > 2 and {len(row) for row in rows} - {0} == {2}
    return pd.DataFrame(rows, dtype=float), is_pairwise


def _ballot(cell: str) -> list[list[str]]:
    """Each place, with the options that share it."""
    if isinstance(cell, Nested) or re.fullmatch(r"\[.*\]", cell := str(cell).strip()):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError):
            return [list(map(str, each if isinstance(each, list) else [each])) for each in ast.literal_eval(cell)]
    return [place.split("=") for place in re.split(">" if ">" in cell else "[,;]", cell)]


def _ranks_by_option(table: Table) -> pd.DataFrame:
    table.use("ranking", ())
    count = None if "count" in table.chosen else table.column("count")
    table.columns("count")
    numbers, text = table.numbers([*table.unused, *filter(None, [count])])
    ranks = numbers[[name for name in table.unused if not text[name].all()]]  # a column of remarks is passed over
    given = ranks.to_numpy(float)[ranks.notna().to_numpy(bool)]
    if (
        ranks.empty
        or text[list(ranks)].to_numpy().any()
        or not len(given)
        or (given < 1).any()
        or (given * 2 % 1).any()
    ):
        raise CutawayError(f"{table.name} is neither a table of preferences nor rankings. {_FORMS}")
    if count and _is_strict(numbers[[*ranks, count]]):
        problem = f"Column {count!r} of {table.name} could be the number of voters or, with no count, an option."
        raise table.ask("count", problem, [[count], []])
    odd = [name for name in ranks if ranks[name].max() > ranks.shape[1] or _is_strict(ranks.drop(columns=name))]
    if odd and not _is_strict(ranks) and "id" not in table.chosen:
        problem = (
            f"Column {odd[0]!r} of {table.name} does not hold ranks. It could be the id or, with no id, an option."
        )
        raise table.ask("id", problem, [odd[:1], []])
    table.use("options", ranks)
    return ranks.rename(columns=str.strip)


def _is_strict(ranks: pd.DataFrame) -> bool:
    """Whether each row has the ranks 1, 2, … once each."""
    return ranks.shape[1] > 1 and bool((np.sort(ranks.to_numpy()) == np.arange(1, ranks.shape[1] + 1)).all())


def _require_few(names: list[str], name: str, fewest: int = 2) -> None:
    if len(names) > MOST_ACTIONS:
        raise CutawayError(f"{name} has more than {MOST_ACTIONS} actions, the limit. Keep the leading ones.")
    if len(names) < fewest:
        raise CutawayError(f"{name} has fewer than two actions to choose from. {_FORMS}")
