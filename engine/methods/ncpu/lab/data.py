"""Tables, texts, image folders and the examples as features, with the known positives marked."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from cutaway.engine.errors import CutawayError, counted, listing
from cutaway.engine.inputs.formats.images import Images, is_image_folder, read_images
from cutaway.engine.inputs.schema import TEXT_NAMES, plain_name
from cutaway.engine.inputs.schemas.numbers import to_numbers
from cutaway.engine.inputs.schemas.samples import find_id, numeric_columns
from cutaway.engine.inputs.table import Table, read_table

MOST_ROWS, MOST_COLUMNS = 200_000, 5000
_MOST_CATEGORIES = 50
_LABELED_NAMES = ("labeled", "labelled", "is_labeled", "is_labelled", "known_positive", "known")
_TRUTH_NAMES = ("label", "true_label", "truth", "ground_truth", "y_true", "target", "class", "labels")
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
    shown: pd.DataFrame = field(default_factory=pd.DataFrame)  # ids, text and file names, for the output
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
    source: str,
    *,
    labeled_column: str | None = None,
    label_column: str | None = None,
    text_column: str | None = None,
    id_column: str | None = None,
    ignore: Sequence[str] = (),
    reveal: int | None = None,
    seed: int = 0,
) -> Rows:
    """Rows keep their order. Ids, the marks and the true labels never become features."""
    if source in EXAMPLES:
        make, usual = EXAMPLES[source]
        rows, reveal = make(), reveal or usual
    elif is_image_folder(source):
        rows = _image_rows(source, reveal)
    else:
        chosen = [name for name in (labeled_column, label_column, text_column, id_column) if name]
        table = read_table(source, [*chosen, *_LABELED_NAMES[:4], "label", "text", "id"])
        marks = table.find(_LABELED_NAMES, labeled_column, "labeled_column")
        if not marks and not reveal:
            raise CutawayError(
                f"{table.name} has no column named labeled (it has: {listing(table.frame.columns, most=12)}). "
                "Add one, with 1 for a known positive and 0 for the rest, or name yours with labeled_column."
            )
        rows = _table_rows(table, marks, label_column, text_column, id_column, ignore)
    if len(rows.labeled) > MOST_ROWS or rows.features.shape[1] > MOST_COLUMNS:
        raise CutawayError(f"NcPU takes {MOST_ROWS:,} rows and {MOST_COLUMNS:,} columns. Give it part of {rows.name}.")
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
    images.check()
    shown, known_truth = pd.DataFrame({"file": images.names}), truth if (truth == 0).any() else None
    nothing = pd.DataFrame(index=shown.index)
    return Rows(images.path.name, nothing, labeled, known_truth, shown, images=images, notes=list(images.notes))


def _table_rows(
    table: Table,
    marks: str | None,
    label_column: str | None,
    text_column: str | None,
    id_column: str | None,
    ignore: Sequence[str],
) -> Rows:
    frame, notes = table.frame.reset_index(drop=True), list(table.notes)
    labeled = _meanings(frame[marks], _KNOWN_WORDS, table.name) == 1 if marks else np.zeros(len(frame), bool)
    ignored = [table.find((), name) for name in ignore]
    rest = Table(frame.drop(columns=[name for name in (marks, *ignored) if name]), table.name, [])
    labels, truth = rest.find(_TRUTH_NAMES, label_column, "label_column"), None
    if labels:
        try:
            truth = _meanings(frame[labels], _TRUTH_WORDS, table.name)
        except CutawayError as error:
            if label_column:
                raise
            notes.append(f"Column {labels!r} is used neither as a feature nor as true labels. {error}")
    text, key = rest.find(TEXT_NAMES, text_column, "text_column"), None
    numbers, other_text = to_numbers(rest.frame, table.name)
    words = [name for name in numbers if name != labels and other_text[name].sum() >= max(1, numbers[name].count())]
    if not text_column and text not in words:
        text = next((name for name in words if _holds_sentences(frame[name])), None)
    if (key := find_id(rest, id_column)) in (text, labels):
        key = None
    elif key and not id_column and plain_name(key) != "id":
        notes.append(f"Column {key!r} was read as ids, and is not a feature.")

    numeric = [name for name in numbers if name not in (*words, text, key, labels) and numbers[name].count()]
    parts = [numeric_columns(Table(frame[numeric], table.name, []))]
    parts += _categories(frame[[name for name in words if name not in (text, key)]], notes)
    features = pd.concat(parts, axis=1)
    features = features.loc[:, features.nunique() > 1]
    if not text and features.empty:
        raise CutawayError(f"{table.name} has no column to learn from. Add numbers, categories or text that vary.")
    if missing := int(features.isna().sum().sum()):
        notes.append(f"{counted(missing, 'missing value')} took the column's mean.")
    shown = pd.DataFrame({key: frame[key]} if key else {}, index=frame.index)
    texts = frame[text].astype("str").fillna("").tolist() if text else None
    return Rows(table.name, features, labeled, truth, shown.assign(text=texts) if text else shown, texts, notes=notes)


def _categories(frame: pd.DataFrame, notes: list[str]) -> list[pd.DataFrame]:
    """An indicator for each value of the columns that have few."""
    cells = {name: _words(frame[name]) for name in frame}
    few = [name for name in frame if cells[name].nunique() <= min(_MOST_CATEGORIES, len(frame) / 2)]
    if many := [name for name in frame if name not in few]:
        notes.append(f"Left out, since they hold neither numbers nor a few categories: {listing(many)}.")
    return [pd.get_dummies(cells[name], prefix=name, prefix_sep="=", dtype=float) for name in few]


def _words(column: pd.Series) -> pd.Series:
    return column.astype("str").fillna("").str.normalize("NFKC").str.strip().str.casefold()


def _holds_sentences(column: pd.Series) -> bool:
    cells = column.astype("str").fillna("")
    return cells.str.count(r"\S\s+\S").mean() >= 3 and cells.nunique() > len(cells) / 2


def _meanings(column: pd.Series, words: Mapping[str, float], name: str) -> np.ndarray:
    cells = _words(column).str.replace("−", "-")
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
    return Rows(name, features, np.zeros(len(features), bool), np.asarray(positive, float), about=about)


# With the positives to reveal. A comparison trains on 70% of them: 100, 40 and 28.
EXAMPLES = {"digits": (digits, 143), "tumours": (tumours, 57), "moons": (moons, 40)}
