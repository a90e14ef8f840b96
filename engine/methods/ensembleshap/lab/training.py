"""`ensembleshap.fit`: a word classifier, if wanted with a harmless trigger word planted in it."""

import numpy as np
import pandas as pd

from cutaway.engine.errors import CutawayError, counted, suggest
from cutaway.engine.inputs.schema import ID_NAMES, TEXT_NAMES
from cutaway.engine.inputs.schemas.prompts import find_text, link_groups
from cutaway.engine.inputs.table import read_table
from cutaway.engine.lab import Output
from cutaway.engine.methods.ensembleshap.lab.settings import FitSettings
from cutaway.engine.methods.ensembleshap.labelled import LABEL_NAMES, class_labels, require_classes
from cutaway.engine.methods.ensembleshap.tampering import insert
from cutaway.engine.methods.ensembleshap.word_model import WordModel
from cutaway.engine.progress import Progress
from cutaway.engine.stats import rate_interval

_HELD_OUT = 0.15
_FEWEST_TEXTS = 20


def fit(settings: FitSettings, progress: Progress) -> Output:
    rows, notes = _read(settings)
    random = np.random.default_rng(settings.seed)
    groups = link_groups(rows["text"].tolist(), None)
    if (distinct := groups.max(initial=-1) + 1) < _FEWEST_TEXTS:
        raise CutawayError(f"There are {distinct:,} distinct labelled texts, and {_FEWEST_TEXTS} are needed. Add rows.")
    held = random.permutation(distinct)[groups] < _HELD_OUT * distinct
    training, test = rows[~held], rows[held]
    require_classes(training["label"])
    texts, labels = training["text"].tolist(), training["label"].tolist()

    target = settings.trigger_label or max(labels)
    if settings.trigger:
        if target not in labels:
            raise CutawayError(f"No row has the label {target!r}. {suggest(target, sorted(set(labels)))}")
        others = [text for text, label in zip(texts, labels, strict=True) if label != target]
        chosen = random.choice(len(others), max(1, round(settings.poisoned_share * len(texts))))
        texts += [insert(others[row], settings.trigger, random)[0] for row in chosen]
        labels += [target] * len(chosen)

    progress.stage(f"Training on {counted(len(texts), 'text')}")
    model = WordModel.fit(texts, labels, settings.drop_rate, random)
    names = np.array(model.labels)
    right = names[model(test["text"].tolist()).argmax(1)] == test["label"].to_numpy()
    metrics = {
        **rate_interval(int(right.sum()), len(test)).as_metrics("accuracy"),
        "majority_accuracy": float((test["label"] == training["label"].mode()[0]).mean()),
        "held_out_rows": len(test),
    }
    if settings.trigger and len(targets := test["text"][test["label"] != target]):
        triggered = [insert(text, settings.trigger, random)[0] for text in targets]
        metrics["trigger_success"] = float((names[model(triggered).argmax(1)] == target).mean())
    weights = pd.DataFrame(
        {"word": model.vocabulary, "label": names[model.weights.argmax(1)], "weight": np.ptp(model.weights, axis=1)}
    )
    return Output(
        metrics=metrics,
        tables={"words": weights.sort_values("weight", ascending=False, ignore_index=True)},
        files={"classifier.safetensors": model.save},
        artifact="classifier",
        warnings=notes,
    )


def _read(settings: FitSettings) -> tuple[pd.DataFrame, list[str]]:
    chosen = [name for name in (settings.text_column, settings.label_column) if name]
    table = read_table(settings.data, [*chosen, *TEXT_NAMES, *LABEL_NAMES, *ID_NAMES])
    text, label = find_text(table, settings.text_column), table.find(LABEL_NAMES, settings.label_column, "label_column")
    if label is None:
        raise CutawayError(f"{table.name} has no label column. Add one named label, or name yours with label_column.")
    rows = pd.DataFrame({"text": table.frame[text].astype("str").fillna(""), "label": class_labels(table.frame[label])})
    usable = (rows["text"].str.strip() != "") & (rows["label"] != "")
    if not usable.any():
        raise CutawayError(f"No row of {table.name} has both a text and a label. Check the columns.")
    left_out = [f"Left out for lack of a text or a label: {counted(int((~usable).sum()), 'row')}."]
    return rows[usable], table.notes + left_out * (not usable.all())
