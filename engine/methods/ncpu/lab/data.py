"""Tables, texts, image folders and the examples as features, with the known positives marked."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from cutaway.engine.errors import CutawayError, counted, listing
from cutaway.engine.inputs.features import SENTENCE_GAPS, TableEncoder, as_words, prose_columns, typed_columns
from cutaway.engine.inputs.formats.images import Images, is_image_folder, read_images
from cutaway.engine.inputs.schema import plain_name
from cutaway.engine.inputs.schemas.samples import find_id
from cutaway.engine.inputs.table import NO_COLUMN, Table, read_table
from cutaway.engine.methods.ncpu.lab.settings import MOST_FEATURES, MOST_ROWS, ROWS

_YES = dict.fromkeys(("1", "true", "t", "yes", "y", "x", "wahr", "vrai", "positive", "positives", "pos", "p"), 1.0)
_NO = dict.fromkeys(("0", "-1", "false", "f", "no", "n", "falsch", "faux"), 0.0)
_BLANK = ("", "na", "n/a", "#n/a", "nan", "null", "none", "-", "?", "unlabeled", "unlabelled", "unknown", "u")
_KNOWN_WORDS = _YES | _NO | dict.fromkeys(_BLANK, 0.0) | dict.fromkeys(("labeled", "labelled", "known"), 1.0)
_TRUTH_WORDS = _YES | _NO | dict.fromkeys(_BLANK, np.nan) | dict.fromkeys(("negative", "negatives", "neg"), 0.0)


@dataclass
class Rows:
    name: str
    features: pd.DataFrame  # numbers, with NaN where one is missing; no columns if there are only texts or images
    labeled: np.ndarray  # True for a known positive
    truth: np.ndarray | None = None  # 1, 0, or NaN where it is not known
    table: Table | None = None  # the user's own columns, for the output
    encoder: TableEncoder | None = None
    texts: list[str] | None = None
    images: Images | None = None
    pictures: np.ndarray | None = None  # uint8 thumbnails of an example
    notes: list[str] = field(default_factory=list)
    about: str = ""  # what an example counts as positive

    def __str__(self) -> str:
        parts = [f"{self.features.shape[1]:,} columns of numbers"] * bool(self.features.shape[1])
        parts += ["text"] * (self.texts is not None) + ["images"] * (self.images is not None)
        return (
            f"{self.labeled.sum():,} known positives and {(~self.labeled).sum():,} unlabelled rows, with "
            f"{' and '.join(parts)}, {'without' if self.truth is None else 'and'} true labels."
        )


def read_rows(
    data: str | Sequence[str], *, ignore: Sequence[str] = (), reveal: int | None = None, seed: int = 0
) -> Rows:
    """Rows keep their order. Ids, the marks and the true labels never become features."""
    sources: list[Any] = list(data) if isinstance(data, list | tuple) else [data]
    if len(sources) not in (1, 2) or not all(sources):
        raise CutawayError("Give one table with a column named labeled, or two: the positives and the unlabelled rows.")
    if len(sources) == 1 and sources[0] in EXAMPLES:
        make, usual = EXAMPLES[sources[0]]
        rows, reveal = make(), reveal or usual
    elif len(sources) == 1 and is_image_folder(sources[0]):
        rows = _image_rows(sources[0], reveal)
    else:
        rows = _table_rows([read_table(source, ROWS) for source in sources], ignore, bool(reveal))
    if reveal:
        rows.labeled = _revealed(rows, reveal, seed)
    _require_both_sets(rows.labeled, rows.name)
    if rows.truth is not None:
        if wrong := int((rows.labeled & (rows.truth == 0)).sum()):
            rows.notes.append(f"The true labels call {counted(wrong, 'known positive')} negative.")
        rows.truth = np.where(rows.labeled & np.isnan(rows.truth), 1, rows.truth)
    return rows


def _require_both_sets(labeled: np.ndarray, name: str) -> None:
    if not labeled.any():
        raise CutawayError(f"{name} has no known positives. Mark the rows that you know to be positive with labeled=1.")
    if labeled.all():
        raise CutawayError(f"{name} has no unlabelled rows. Add the rows to search, with labeled=0.")


def _revealed(rows: Rows, count: int, seed: int) -> np.ndarray:
    positives = np.flatnonzero(rows.truth == 1) if rows.truth is not None else np.zeros(0, int)
    if count > len(positives):
        raise CutawayError(
            f"reveal is {count:,}, and the true labels of {rows.name} hold {counted(len(positives), 'positive')}. "
            "Lower it, name the labels with label_column, or leave it empty."
        )
    return np.isin(np.arange(len(rows.labeled)), np.random.default_rng(seed).choice(positives, count, replace=False))


def _image_rows(source: str, reveal: int | None) -> Rows:
    """The first folder says whether an image is known. A folder named positive or negative after it is the truth."""
    images = read_images(source)
    folders = [[plain_name(part) for part in name.split("/")[:-1]] or [""] for name in images.names]
    labeled = np.array([_KNOWN_WORDS.get(parts[0]) == 1 for parts in folders])
    truth = np.array([_TRUTH_WORDS.get(parts[-1], np.nan) for parts in folders])
    tops = sorted({name.partition("/")[0] for name in images.names if "/" in name})
    if not reveal and (labeled.all() or not labeled.any()):
        raise CutawayError(
            f"{images.path.name} has no {'unlabelled images' if labeled.any() else 'known positives'} "
            f"(its folders: {listing(tops) or 'none'}). "
            "Put the known positives in a folder named positive, and the rest in one named unlabelled."
        )
    _require_few(images.path.name, len(labeled))
    images.check()
    nothing, known_truth = pd.DataFrame(index=range(len(labeled))), truth if (truth == 0).any() else None
    return Rows(images.path.name, nothing, labeled, known_truth, images=images, notes=list(images.notes))


def _require_few(name: str, rows: int, features: int = 0) -> None:
    if rows > MOST_ROWS or features > MOST_FEATURES:
        raise CutawayError(f"NcPU takes {MOST_ROWS:,} rows and {MOST_FEATURES:,} columns. Give it part of {name}.")


def _table_rows(tables: list[Table], ignore: Sequence[str], reveals: bool) -> Rows:
    """Of two tables, the first holds the positives, unless their names say otherwise. The other decides the roles."""
    if len(tables) == 2 and _names_positives(tables[1].name) > _names_positives(tables[0].name):
        tables.reverse()
    main, name = tables[-1], " and ".join(table.name for table in tables)
    _require_few(name, sum(table.rows for table in tables))
    for role in ("labeled", "label"):
        found = [table.column(role) for table in tables]
        if not any(found) and main.chosen.get(role, NO_COLUMN) != NO_COLUMN:
            main.named(main.chosen[role] or "")
    if len(tables) == 1 and not main.column("labeled") and not reveals:
        raise CutawayError(
            f"{name} has no column named labeled (it has: {listing(main.frame.columns, most=12)}). Add one, with 1 "
            "for a known positive and 0 for the rest, name yours with labeled_column, or give the positives apart."
        )
    features = _take_roles(main, ignore)
    for other in tables[:-1]:
        _take_same_roles(other, main, features)
        main.notes.append(f"The rows of {other.name} are the known positives, and those of {main.name} are unlabelled.")
    typed = pd.concat([typed_columns(table, features) for table in tables], ignore_index=True)
    typed = typed.loc[:, typed.nunique() + typed.isna().any() * (typed.dtypes != "float64") > 1]
    whole = Table(pd.concat([table.frame for table in tables], ignore_index=True), name, roles=dict(main.roles))
    if texts := main.columns("text"):
        typed[texts] = whole.frame[texts]
    encoder = TableEncoder.fit(typed, texts, blank_is_category=True)
    if not encoder.columns:
        raise CutawayError(f"{name} has no column to learn from. Add numbers, categories or text that vary.")
    _require_few(name, len(typed), len(encoder.features))
    numbers = pd.DataFrame(encoder.transform(typed), columns=encoder.features)
    labeled = np.concatenate([_known(table, is_apart=table is not main) for table in tables])
    truths = [_truth(table) for table in tables]
    for table in tables:
        table.use("features", [*encoder.numbers, *encoder.categories])
    notes = [note for table in tables for note in table.notes]
    if len(many := typed.columns.difference(encoder.columns, sort=False)):
        notes.append(f"Left out, since they hold neither numbers nor a few categories: {listing(many)}.")
    if missing := int(numbers.isna().to_numpy().sum()):
        notes.append(f"{counted(missing, 'missing value')} took the column's mean.")
    truth = np.concatenate(truths) if any(table.column("label") for table in tables) else None
    whole.use("label", [name for table in tables for name in table.columns("label")])
    return Rows(
        name, numbers, labeled, truth, whole, encoder, encoder.text(typed).tolist() if texts else None, notes=notes
    )


def _names_positives(file: str) -> int:
    words = set(plain_name(file).split("_"))
    return bool(words & {"positive", "positives", "pos", "known"}) - bool(
        words & {"unlabeled", "unlabelled", "unknown"}
    )


def _take_roles(table: Table, ignore: Sequence[str]) -> list[str]:
    """Returns the columns that are left to be features."""
    table.use("ignored", map(table.named, ignore))
    is_named = "text" in table.chosen
    if table.columns("text") and not is_named:  # a column of numbers may be called input
        table.use("text", typed_columns(table, table.columns("text")).select_dtypes(exclude="number"))
    find_id(table)
    if not table.columns("text") and not is_named:
        if len(prose := prose_columns(table.frame[table.unused], SENTENCE_GAPS)) > 1:
            raise table.ask("text", f"Several columns of {table.name} hold sentences.", [*([p] for p in prose), prose])
        table.use("text", prose)
    features = table.unused
    del table.roles["ignored"]
    return features


def _take_same_roles(table: Table, main: Table, features: list[str]) -> None:
    """A column that only one of the tables had would give away which rows are known."""
    spelling = {plain_name(name): name for name in main.frame}
    names = {name: spelling.get(plain_name(name), name) for name in table.unused if name not in main.frame}
    table.frame = table.frame.rename(columns={old: new for old, new in names.items() if new not in table.frame})
    if lacking := [name for name in (*features, *main.columns("text")) if name not in table.frame]:
        raise CutawayError(f"{main.name} has {listing(lacking)}, and {table.name} does not. Add it, or set ignore.")
    for role in main.roles.keys() - {"labeled", "label"}:
        table.use(role, [name for name in main.roles[role] if name in table.frame])


def _known(table: Table, *, is_apart: bool) -> np.ndarray:
    marks = table.column("labeled")
    return _meanings(table.frame[marks], _KNOWN_WORDS, table.name) == 1 if marks else np.full(table.rows, is_apart)


def _truth(table: Table) -> np.ndarray:
    try:
        if labels := table.column("label"):
            return _meanings(table.frame[labels], _TRUTH_WORDS, table.name)
    except CutawayError as error:
        if "label" in table.chosen:
            raise
        table.notes.append(f"Column {labels!r} is used neither as a feature nor as true labels. {error}")
        table.use("label", [])
    return np.full(table.rows, np.nan)


def _meanings(column: pd.Series, words: Mapping[str, float], name: str) -> np.ndarray:
    cells = as_words(column).str.replace("−", "-")
    cells = cells.str.replace(r"^'?\+?(-?[01])([.,]0*)?(e[-+]?0+)?$", r"\1", regex=True)
    if len(unknown := np.flatnonzero(~cells.isin(list(words)))):
        raise CutawayError(
            f"Row {unknown[0] + 1:,} of {name} has {str(column.iloc[unknown[0]])[:40]!r} under {column.name!r}. "
            "Use 1, 0 or an empty cell."
        )
    return cells.map(words).to_numpy(float)


def digits() -> Rows:
    """1,797 handwritten digits (UCI; Alpaydin and Kaynak). The even ones are positive."""
    from sklearn.datasets import load_digits

    loaded = load_digits(as_frame=True)
    rows = _rows("digits", loaded.data, loaded.target % 2 == 0, "In this example, even digits are positive.")
    rows.pictures = (255 - loaded.images * 255 / 16).astype(np.uint8)
    return rows


def tumours() -> Rows:
    """569 breast tumours (UCI; Wolberg, Street and Mangasarian). The malignant ones are positive."""
    from sklearn.datasets import load_breast_cancer

    loaded = load_breast_cancer(as_frame=True)
    return _rows("tumours", loaded.data, loaded.target == 0, "In this example, malignant tumours are positive.")


def moons() -> Rows:
    from sklearn.datasets import make_moons

    points, moon = make_moons(1000, noise=0.1, random_state=0)
    return _rows("moons", pd.DataFrame(points, columns=["x", "y"]), moon == 0, "The upper moon is positive.")


def _rows(name: str, features: pd.DataFrame, positive: pd.Series, about: str) -> Rows:
    labeled, encoder = np.zeros(len(features), bool), TableEncoder(list(features))
    return Rows(name, features, labeled, np.asarray(positive, float), encoder=encoder, about=about)


# With the positives to reveal. A comparison trains on 70% of them: 100, 40 and 28.
EXAMPLES = {"digits": (digits, 143), "tumours": (tumours, 57), "moons": (moons, 40)}
