"""Every reader of tables, with a small table that it takes and what it makes of one as plain values."""

from dataclasses import asdict
from types import SimpleNamespace

import numpy as np
import pandas as pd

from cutaway.engine import experiments
from cutaway.engine.inputs.schema import PAIRS
from cutaway.engine.inputs.schemas.pairs import pairs_of
from cutaway.engine.inputs.schemas.prompts import Prompts
from cutaway.engine.inputs.schemas.samples import read_samples
from cutaway.engine.inputs.table import read_table
from cutaway.engine.methods.circuits.lab.experiments import read_questions
from cutaway.engine.methods.dp.lab.data import read_data
from cutaway.engine.methods.ellipse.lab.data import read_outputs
from cutaway.engine.methods.ensembleshap.lab import data as ensembleshap
from cutaway.engine.methods.glass.lab.data import read_points
from cutaway.engine.methods.mlc.lab.data import read_corpus
from cutaway.engine.methods.ncpu.lab import data as ncpu
from cutaway.engine.methods.pluriharms.lab.data import read_ratings
from cutaway.engine.methods.rav import read_views
from cutaway.engine.methods.rga.lab import data as rga
from cutaway.engine.methods.slhf.lab.preferences import read_preferences
from cutaway.engine.methods.spectrum.lab.data import read_tasks
from cutaway.engine.methods.steermoe.pairs import Pairs
from cutaway.engine.methods.transfer.lab import experiments as calculator

TEXTS = ["NA", "Is the crème brûlée fresh?", 'Say "rye", then; stop', "Two lines,\nin one prompt", "null", "Any buns?"]
OTHERS = ["Yes, it is.", "No, it is stale.", "Rye it is.", "Just one, please.", "Nothing at all.", "Six are left."]
IDS, MARKS = [f"r{n}" for n in range(6)], [0, 1, 0, 1, 1, 0]
A, B, C, D = np.random.default_rng(0).normal(size=(4, 6)).round(2) * [[1], [1], [10], [1]]
C = C.round(1)


def _views(path):
    read = read_views(path)
    return [*read.layout.apply(read.views).values(), read.labels, read.ids]


def _outputs(path):
    return [(block.rows, block.values, block.ids, block.names) for block in read_outputs(path).blocks]


def _matrices(path):
    return read_data(experiments()["dp.explore"].parse({"data": path})).offsets


def _preferences(path):
    read = read_preferences(path)
    return [read.names, read.beats]


def _tasks(path):
    return [asdict(task) for task in read_tasks(path)[0]]


def _corpus(path):
    read = read_corpus(path, (), 0)
    return [read.prompts, read.topics, read.is_test]


def _ratings(path):
    read = read_ratings(path)
    return [read.values, read.scale, read.texts]


def _positives(path):
    read = ncpu.read_rows(path)
    return [read.features, read.labeled, read.truth]


def _classes(path):
    return ensembleshap.read_labelled(SimpleNamespace(data=path, text_column=None, label_column=None))[0]


_PROMPTS = {"id": IDS, "text": TEXTS, "label": MARKS}
_CLASSES = {"text": TEXTS, "label": ["sour", "sweet"] * 3}
_LOGPROBS = -np.abs(np.stack([A, B, D])) - 0.01
_READERS = {
    "prompts": (lambda path: Prompts(path, need_labels=True).frame, _PROMPTS),
    "preference pairs": (
        lambda path: pairs_of(read_table(path, PAIRS)),
        {"prompt": OTHERS, "chosen": TEXTS, "rejected": IDS},
    ),
    "samples": (lambda path: read_samples(path).features, {"id": IDS, "dose": A, "mass": C}),
    "circuits questions": (lambda path: read_questions(path)[0], {"question": TEXTS, "answer": OTHERS}),
    "dp matrices": (_matrices, {"aa": abs(A) + 3, "ab": B, "ba": B, "bb": abs(C) + 3}),
    "ellipse long": (_outputs, {"output": [1, 1, 1, 2, 2, 2], "token_id": [4, 7, 9] * 2, "logprob": _LOGPROBS[0]}),
    "ellipse wide": (_outputs, {str(token): values for token, values in enumerate(_LOGPROBS.T)}),
    "ensembleshap texts": (_classes, _CLASSES),
    "glass points": (lambda path: read_points(path).values, {"x": A, "y": C}),
    "mlc prompts": (_corpus, {"topic": ["bread", "cake"] * 3, "en": TEXTS, "fr": OTHERS}),
    "ncpu rows": (_positives, {"id": IDS, "dose": A, "mass": C, "labeled": [0, 1, 0, 0, 1, 0], "label": MARKS}),
    "pluriharms long": (
        _ratings,
        {"rater": [*"aaabbb"], "item": [1, 2, 3] * 2, "rating": [0, 20.5, 100, 35, 60, 80], "text": TEXTS[1:4] * 2},
    ),
    "pluriharms wide": (_ratings, {"rater": IDS, "q1": [1, 2, 3, 4, 5, 1], "q2": [2] * 6, "q3": [5, 4, 3, 2, 1, 1]}),
    "rav views": (_views, {"id": IDS, "size_1": A, "size_2": B, "hue_1": C, "hue_2": D, "label": MARKS}),
    "rga texts": (lambda path: rga.read_rows(path).frame, _CLASSES),
    "slhf ballots": (
        _preferences,
        {"ranking": ["rye > bun > pie", "bun > pie > rye", "pie > rye"], "count": [5, 3, 2]},
    ),
    "slhf matrix": (
        _preferences,
        {"action": ["rye", "bun", "pie"], "rye": [0.5, 0.3, 0.8], "bun": [0.7, 0.5, 0.45], "pie": [0.2, 0.55, 0.5]},
    ),
    "spectrum known": (
        _tasks,
        {"question": TEXTS[:3], "options": ["rye|bun"] * 3, "distribution": ["0.7|0.3", "0.5|0.5", "0.25|0.75"]},
    ),
    "spectrum observed": (_tasks, {"task": ["bread", "cake"] * 3, "description": OTHERS[:2] * 3, "output": TEXTS}),
    "steermoe pairs": (lambda path: Pairs.read(path).frame, {"prompt": TEXTS, "wanted": OTHERS, "opposite": IDS}),
    "transfer scores": (
        lambda path: calculator._read(path)[0],
        {"task": ["bread", "cake"] * 3, "weak": A, "tuned": B, "strong": C},
    ),
}
TABLES = {name: pd.DataFrame(columns).round(2) for name, (_, columns) in _READERS.items()}


def read(reader, path):
    return _plain(_READERS[reader][0](str(path)))


def _plain(value):
    if isinstance(value, pd.DataFrame | pd.Series | np.ndarray):
        return _plain(np.asarray(value, object).tolist())
    if isinstance(value, dict | list | tuple):
        return [_plain(each) for each in (value.items() if isinstance(value, dict) else value)]
    if pd.isna(value):
        return None
    return round(float(value), 9) if isinstance(value, int | float | np.number) else value
