"""`ensembleshap.tabular`: the same ensemble over the columns of one row."""

from typing import Any

import numpy as np
import pandas as pd

from cutaway.engine.errors import CutawayError, listing
from cutaway.engine.inputs.schema import ID_NAMES
from cutaway.engine.inputs.schemas.numbers import to_numbers
from cutaway.engine.inputs.table import Table, read_table
from cutaway.engine.lab import Output, describe
from cutaway.engine.methods.ensembleshap.lab.explaining import report
from cutaway.engine.methods.ensembleshap.lab.settings import TabularSettings
from cutaway.engine.methods.ensembleshap.labelled import LABEL_NAMES, class_labels, require_classes
from cutaway.engine.methods.ensembleshap.subjects import Classes, Subject
from cutaway.engine.methods.ensembleshap.votes import kept_count
from cutaway.engine.progress import Progress

_TRAINING_COPIES = 4000
_MOST_TRAINING_ROWS = 50_000


def explain_row(settings: TabularSettings, progress: Progress) -> Output:
    table = _wine() if settings.data == "wine" else read_table(settings.data, [*LABEL_NAMES, *ID_NAMES])
    label, identifier = table.find(LABEL_NAMES, settings.label_column, "label_column"), table.find(ID_NAMES)
    features = _typed(table, [name for name in table.frame if name not in (label, identifier)])
    if settings.row > len(features):
        raise CutawayError(f"{table.name} has {len(features):,} rows, so there is no row {settings.row:,}.")
    row = settings.row - 1
    cells = features.iloc[row].map(lambda cell: "–" if pd.isna(cell) else f"{cell:g}" if _is_number(cell) else cell)
    names = [f"{name} = {cell}" for name, cell in cells.items()]

    if settings.model is not None:
        subject = _users_classifier(settings.model, features, row, names)
    elif label is None:
        raise CutawayError(
            f"{table.name} has no label column to train a classifier on (it has: {listing(table.frame, most=20)}). "
            "Name it with label_column, or pass a fitted model from Python."
        )
    else:
        progress.stage("Training a classifier on masked copies of the other rows")
        subject = _trained_classifier(features, class_labels(table.frame[label]), row, names, settings)
    output = report(subject, settings, progress)
    output.tables["attributions"] = pd.DataFrame(output.tables["attributions"]).assign(column=features.columns)
    if label:
        output.details["label"] = class_labels(table.frame[label]).iloc[row]
    output.warnings = table.notes + output.warnings
    output.provenance = {"model": describe(settings.model) or "gradient-boosted trees"}
    return output


def _is_number(cell: Any) -> bool:
    return isinstance(cell, float | np.floating)


def _wine() -> Table:
    from sklearn.datasets import load_wine

    wine = load_wine(as_frame=True)
    return Table(wine.data.assign(label=[f"cultivar {c + 1}" for c in wine.target]), "wine", [])


def _typed(table: Table, columns: list[str]) -> pd.DataFrame:
    """Numbers where a column holds nothing else, and text elsewhere."""
    if len(columns) < 2:
        raise CutawayError(f"{table.name} needs two or more columns beside its label and id. Check the file.")
    values, is_text = to_numbers(table.frame[columns], table.name)
    values = values.replace([np.inf, -np.inf], np.nan)
    for name in values.columns[is_text.any()]:
        if is_text[name].mean() < 0.5:
            row = int(is_text[name].argmax())
            table.notes.append(f"Column {name!r} is read as categories: row {row + 1:,} holds no number.")
        values[name] = table.frame[name].astype("str").str.strip().replace("", None)
    return values


def _users_classifier(model: Any, features: pd.DataFrame, row: int, names: list[str]) -> Subject:
    """It never saw a masked row, so a dropped cell takes its column's median or commonest value."""
    answer = getattr(model, "predict_proba", None) or getattr(model, "predict", None) or model
    if not callable(answer):
        raise CutawayError(
            "This model is no classifier of rows. Leave it out to train one, or pass a fitted estimator "
            "or a function from Python."
        )
    usual = {
        name: column.median() if column.dtype == float else next(iter(column.mode()), None)
        for name, column in features.items()
    }
    classes = Classes([str(name) for name in getattr(model, "classes_", [])])
    wants_array = hasattr(model, "n_features_in_") and not hasattr(model, "feature_names_in_")

    def classify(masks: np.ndarray) -> np.ndarray:
        rows = pd.DataFrame(
            {name: np.where(masks[:, i], features[name].iloc[row], usual[name]) for i, name in enumerate(features)}
        )
        return classes.probabilities(answer(rows.to_numpy() if wants_array else rows), len(rows))

    return Subject(names, classify, classes)


def _trained_classifier(
    features: pd.DataFrame, labels: pd.Series, row: int, names: list[str], settings: TabularSettings
) -> Subject:
    from sklearn.ensemble import HistGradientBoostingClassifier

    others = np.flatnonzero((labels != "") & (np.arange(len(labels)) != row))
    require_classes(labels.iloc[others])
    x = np.column_stack([c if c.dtype == float else pd.factorize(c, sort=True)[0] for _, c in features.items()])
    classes = Classes(sorted(set(labels.iloc[others])))
    model = HistGradientBoostingClassifier(max_iter=40, early_stopping=False, random_state=settings.seed)
    subject = Subject(names, lambda masks: model.predict_proba(np.where(masks, x[row], np.nan)), classes)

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
    classes.names = model.classes_.tolist()
    return subject
