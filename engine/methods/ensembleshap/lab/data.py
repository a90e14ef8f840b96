"""The experiments' input: labelled texts and tables, the classifier that a setting names, and tampered texts."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from cutaway.engine.errors import CutawayError, listing
from cutaway.engine.inputs.schema import LABELLED_TEXTS
from cutaway.engine.inputs.schemas.samples import find_id
from cutaway.engine.inputs.table import Table, one_spelling, read_table
from cutaway.engine.lab import describe, find_experiment, load
from cutaway.engine.methods.ensembleshap import WORD, MaskedInput, TextModel, WordModel, kept_count
from cutaway.engine.methods.ensembleshap.lab.settings import FEATURES, FitSettings, ModelSettings, TabularSettings
from cutaway.engine.progress import Progress
from cutaway.engine.references import is_example, is_hub_id, locate

_MOST_CLASSES = 50
_POOL = 300
_TRAINING_COPIES = 4000
_MOST_TRAINING_ROWS = 50_000


def load_model(settings: ModelSettings, progress: Progress) -> TextModel:
    """A Hugging Face model, a guard or word classifier from a run or a file, or any function."""
    model = settings.model
    if isinstance(model, str) and not is_hub_id(model) and locate(model).is_file():
        model = _learnt(model)
        if hasattr(model, "on") and settings.device != "auto":
            model = model.on(device=settings.device)
    loaded = TextModel(model, **settings.model_dump(include={"mask_token", "device", "dtype"}), progress=progress)
    loaded.provenance = loaded.provenance or {"model": describe(settings.model)}
    return loaded


def _learnt(reference: str) -> Any:
    if is_example(reference):  # the default detector, which no run made
        return find_experiment("graphshield.fit").code("artifact")(reference)
    if not reference.startswith("run:"):
        return WordModel.load(reference)
    run_id, _, part = reference.partition("/")
    result = load(run_id)
    learnt = result.artifact(part or None)
    if not isinstance(learnt, WordModel) and not (callable(learnt) and hasattr(learnt, "threshold")):
        raise CutawayError(
            f"What {result.experiment} learnt is no classifier of texts. "
            "Name a run of ensembleshap.fit, graphshield.fit or t3.fit, or a Hugging Face sequence classifier."
        )
    return learnt


def read_labelled(settings: FitSettings) -> tuple[pd.DataFrame, list[str]]:
    table = read_table(settings.data, LABELLED_TEXTS)
    labels, texts = class_labels(table.text("label")), table.text("text")
    rows = pd.DataFrame({"text": texts.where(texts.str.strip() != "", ""), "label": labels})
    return table.filled_rows(rows), table.notes


def read_features(settings: TabularSettings) -> tuple[Table, pd.DataFrame, pd.Series | None]:
    """The table, its columns but for the label and the id, and its labels if it has any."""
    table = _wine() if settings.data == "wine" else read_table(settings.data, FEATURES)
    label, _ = table.column("label"), find_id(table)
    features = _typed(table, table.unused)
    table.use("features", features)
    if settings.row > len(features):
        raise CutawayError(f"{table.name} has {len(features):,} rows, so there is no row {settings.row:,}.")
    return table, features, class_labels(table.frame[label]) if label else None


def _wine() -> Table:
    from sklearn.datasets import load_wine

    wine = load_wine(as_frame=True)
    return Table(wine.data.assign(label=[f"cultivar {c + 1}" for c in wine.target]), "wine", [], FEATURES)


def _typed(table: Table, columns: list[str]) -> pd.DataFrame:
    """Numbers where a column holds nothing else, and text elsewhere."""
    if len(columns) < 2:
        raise CutawayError(f"{table.name} needs two or more columns beside its label and id. Check the file.")
    values, is_text = table.numbers(columns)
    values = values.replace([np.inf, -np.inf], np.nan)
    for name in values.columns[is_text.any()]:
        if is_text[name].mean() < 0.5:
            row = int(is_text[name].argmax())
            table.notes.append(f"Column {name!r} is read as categories: row {row + 1:,} holds no number.")
        values[name] = table.frame[name].astype("str").str.strip().replace("", None)
    return values


def trained_on_other_rows(
    features: pd.DataFrame, labels: pd.Series, row: int, settings: TabularSettings
) -> MaskedInput:
    """Boosted trees that learn on masked copies, in which a dropped cell is a missing value."""
    from sklearn.ensemble import HistGradientBoostingClassifier

    others = np.flatnonzero((labels != "") & (np.arange(len(labels)) != row))
    require_classes(labels.iloc[others])
    x = np.column_stack([c if c.dtype == float else pd.factorize(c, sort=True)[0] for _, c in features.items()])
    model = HistGradientBoostingClassifier(max_iter=40, early_stopping=False, random_state=settings.seed)
    # Made first, since it refuses too many columns.
    masked_row = MaskedInput.of_function(
        list(features), lambda kept: model.predict_proba(np.where(kept, x[row], np.nan))
    )

    d, random = x.shape[1], np.random.default_rng(settings.seed)
    rows = np.resize(random.permutation(others), np.clip(len(others), _TRAINING_COPIES, _MOST_TRAINING_ROWS))
    # Half the copies keep what the ensemble does. The rest keep any number, as the baselines' questions do.
    kept = np.where(
        random.random(len(rows)) < 0.5, kept_count(d, settings.drop_rate), random.integers(1, d + 1, len(rows))
    )
    masks = random.permuted(np.arange(d) < kept[:, None], axis=1)
    masked = np.where(masks, x[rows], np.nan)
    masked[:, np.isnan(masked).all(0)] = 0  # the trees refuse a column with no value at all
    model.fit(masked, labels.iloc[rows].to_numpy(object))
    masked_row.classes.names = model.classes_.tolist()
    return masked_row


def class_labels(cells: pd.Series) -> pd.Series:
    """Labels of any kind as text, with "" for none. Case, spacing and a trailing ".0" make no new class."""
    words = cells.astype("str").fillna("").str.strip().str.replace(r"^(-?\d+)[.,]0+$", r"\1", regex=True)
    return one_spelling(words)


def require_classes(labels: pd.Series) -> None:
    names = labels.unique()
    if not 2 <= len(names) <= min(_MOST_CLASSES, len(labels) // 2):
        raise CutawayError(
            f"The {len(labels):,} labelled rows have {len(names):,} distinct labels ({listing(names, most=4)}). "
            f"A classifier needs 2 to {_MOST_CLASSES} classes, with several rows each. Check label_column."
        )


def insert(text: str, word: str, random: np.random.Generator) -> tuple[str, list[int]]:
    """The text with a word put in at random, and its position, against which an explanation can be marked."""
    starts = [found.start() for found in WORD.finditer(text)] + [len(text)]
    position = int(random.integers(len(starts)))
    before, after = text[: starts[position]].rstrip(), text[starts[position] :]
    return f"{before} {word} {after}".strip(), [position]


def common_words(texts: Sequence[str]) -> list[str]:
    counts = Counter(word for text in texts for word in WORD.findall(text) if word.isalpha())
    return [word for word, _ in counts.most_common(_POOL)]


def substitutions(
    text: str, replacements: Sequence[str], random: np.random.Generator
) -> Iterator[tuple[str, list[int]]]:
    """The text with one more word replaced each time. Positions are random, so they suit no explainer."""
    words, changed = WORD.findall(text), []
    for position, replacement in zip(random.permutation(len(words)), replacements, strict=False):
        if words[position] != replacement:
            words[position] = replacement
            changed.append(int(position))
            yield " ".join(words), list(changed)
