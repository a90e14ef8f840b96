"""A square table of preferences, read as it is or counted from voters' rankings."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from cutaway.engine.errors import CutawayError, counted, listing
from cutaway.engine.inputs.formats.grids import plain_name
from cutaway.engine.inputs.formats.tables import Table, read_table
from cutaway.engine.inputs.schemas.numbers import to_numbers

MOST_ACTIONS = 300
_ROUNDING = 0.011  # two entries, each rounded to two places
_COUNTS = ("count", "votes", "voters", "weight", "share", "n")
_RANKINGS = ("ranking", "ballot", "order", "preference", "preferences")
_IDS = ("id", "voter", "voter_id", "rater", "rater_id", "respondent", "name", "timestamp")
_CORNERS = ("action", "option", "candidate")
_PLACE = re.compile(
    r"(rank|choice|place|preference|pref)_?\d+|(first|second|third|fourth|fifth|\d+(st|nd|rd|th))(_\w+)?"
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
    table = read_table(source, (*_COUNTS[:3], *_RANKINGS, *_CORNERS, "first", "second", "voter"))
    if not (down := _names_column(table.frame)):
        return _from_rankings(table)
    names, beats = _square(table, down)
    beats = _probabilities(names, beats, table.name)
    return Preferences(names, beats, None, tuple(table.notes))


def read_counts(source: str, names: list[str]) -> np.ndarray:
    table = read_table(source, _CORNERS)
    own, counts = _square(table, down) if (down := _names_column(table.frame)) else ([], np.zeros(0))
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


def _square(table: Table, down: str) -> tuple[list[str], np.ndarray]:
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
    cells = frame[[across[key] for key in keys]].astype("str").fillna("")
    percent = cells.apply(lambda column: column.str.strip().str.endswith("%")).to_numpy()
    values, text = to_numbers(
        cells.apply(lambda column: column.str.strip().str.rstrip("%").replace("–", "")), table.name
    )
    if (bad := text.to_numpy() & ~np.eye(len(names), dtype=bool)).any():
        row, column = np.argwhere(bad)[0]
        raise CutawayError(
            f"{table.name} holds {cells.iat[row, column]!r} for {names[row]} against {names[column]}. Enter a number."
        )
    return names, np.where(percent, values / 100, values)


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


def _from_rankings(table: Table) -> Preferences:
    frame, counted_in = table.frame, table.find(_COUNTS)
    if counted_in and {_key(cell) for cell in frame.iloc[-1]} & {"total", "sum", "grand total"}:
        frame = frame.iloc[:-1]
    weights = np.ones(len(frame))
    if counted_in:
        weights = to_numbers(frame[[counted_in]], table.name)[0].to_numpy()[:, 0]
        if not (np.isfinite(weights) & (weights >= 0)).all() or not weights.any():
            raise CutawayError(f"The column {counted_in!r} of {table.name} must hold numbers of voters. Correct it.")
    rest = frame[[name for name in frame if name != counted_in and plain_name(name) not in _IDS]]
    if rest.empty:
        raise CutawayError(f"{table.name} holds no rankings. {_FORMS}")
    ranks = _ranks(rest.astype("str").fillna(""), table)
    _require_few(list(ranks.columns), table.name)
    places = ranks.fillna(np.inf).to_numpy(float)  # what a voter left out comes last
    wins = np.array([weights @ (places[:, [action]] < places) for action in range(places.shape[1])])
    notes = [f"{counted(round(weights.sum()), 'ballot')} were counted."] * bool(weights.sum() > 1.5)
    notes += ["Options that a voter left out were ranked last, together."] * bool(np.isinf(places).any())
    beats = 0.5 + (wins - wins.T) / (2 * weights[np.isfinite(places).any(axis=1)].sum())
    return Preferences(list(ranks.columns), beats, None, (*table.notes, *notes))


def _ranks(cells: pd.DataFrame, table: Table) -> pd.DataFrame:
    """A row per voter and a column per option."""
    written = table.find(_RANKINGS) or next((name for name in cells if cells[name].str.contains(">").any()), None)
    if written:
        ballots = [[place.split("=") for place in re.split(">" if ">" in t else "[,;]", t)] for t in cells[written]]
    elif len(places := [name for name in cells if _PLACE.fullmatch(plain_name(name))]) > 1:
        ballots = [[[cell] for cell in row] for row in cells[places].to_numpy()]
    else:
        ranks, text = to_numbers(cells, table.name)
        given = ranks.to_numpy()[ranks.notna().to_numpy()]
        if text.to_numpy().any() or not len(given) or (given < 1).any() or (given * 2 % 1).any():
            raise CutawayError(f"{table.name} is neither a table of preferences nor rankings. {_FORMS}")
        return ranks.rename(columns=str.strip)
    spelling: dict[str, str] = {}
    rows = []
    for number, ballot in enumerate(ballots, 1):
        named = [
            (spelling.setdefault(_key(o), o.strip()), n) for n, tied in enumerate(ballot) for o in tied if o.strip()
        ]
        if len(dict(named)) < len(named):
            raise CutawayError(f"Ballot {number} of {table.name} ranks an option twice. Correct it.")
        rows.append(dict(named))
        _require_few(list(spelling), table.name, fewest=0)
    return pd.DataFrame(rows, dtype=float)


def _require_few(names: list[str], name: str, fewest: int = 2) -> None:
    if len(names) > MOST_ACTIONS:
        raise CutawayError(f"{name} has more than {MOST_ACTIONS} actions, the limit. Keep the leading ones.")
    if len(names) < fewest:
        raise CutawayError(f"{name} has fewer than two actions to choose from. {_FORMS}")
