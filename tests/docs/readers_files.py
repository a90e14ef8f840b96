"""Small stand-ins for the files and models that the manual's commands name as the reader's own."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from scipy.io import savemat

from cutaway.engine import load
from cutaway.engine.methods.ellipse import key_of
from cutaway.engine.paths import ASSETS
from tests.methods.rav.fixtures import blobs


def copy_of(name):
    def write(path, fixture):
        source = Path(fixture(name))
        (shutil.copytree if source.is_dir() else shutil.copy)(source, path)

    return write


def example(name):
    return lambda path, _: shutil.copy(ASSETS / "examples" / name, path)


def table(make):
    def write(path, fixture):
        rows = pd.DataFrame(make(fixture))
        rows.to_json(path, orient="records", lines=True) if path.suffix == ".jsonl" else rows.to_csv(path, index=False)

    return write


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def numbers(columns, rows=120, seed=0, shift=0):
    return table(lambda _: pd.DataFrame(normal(rows, len(columns), seed=seed) + shift, columns=list(columns)))


def view(number):
    rows = pd.DataFrame(blobs()[0][number]).add_prefix(f"view{number}_")
    return table(lambda _: rows.assign(id=[f"s{n}" for n in rows.index]))


def images(folder, names, brightness=0):
    folder.mkdir(parents=True)
    for seed, name in enumerate(names):
        pixels = np.random.default_rng(seed).integers(0, 100, (16, 16, 3)) + brightness
        Image.fromarray(pixels.astype("uint8")).save(folder / f"{name}.png")


def photos(path, _):
    images(path / "positive", range(20), 100)
    images(path / "unlabelled", range(20, 70))


def zipped_photos(path, _):
    images(Path("unzipped"), [f"s{n}" for n in range(90)])
    shutil.make_archive(path.stem, "zip", "unzipped")


def long_ratings(fixture):
    from cutaway.engine.methods.pluriharms.lab.data import simulated_panel

    return simulated_panel().frame.head(8 * 60)


def published_ratings(path, fixture):
    shutil.copytree(fixture("public_data") / "pluriharms", path)


def exported_key(path, fixture):
    path.parent.mkdir()
    key_of(fixture("tiny_model")).save(path)


def sentiment_classifier(path, _):
    """A random one gives every text the same label, so that no attack could flip it."""
    from transformers import pipeline

    pipeline("text-classification", "distilbert/distilbert-base-uncased-finetuned-sst-2-english").save_pretrained(path)


def response(path, fixture):
    top = [
        {"token": f"token_id:{n}", "logprob": float(each)}
        for n, each in enumerate(np.load(fixture("tiny_logprobs"))[0])
    ]
    path.write_text(json.dumps({"choices": [{"logprobs": {"content": [top[0] | {"top_logprobs": top[:64]}]}}]}))


def labelled_reviews(_):
    return pd.read_csv(ASSETS / "examples" / "cafe-reviews.csv")


def parallel_prompts(_):
    return pd.read_csv(ASSETS / "examples" / "assistant-requests.csv").rename(columns={"it": "nl"})


def safety_classifier(path, fixture):
    copy_of("tiny_classifier")(path, fixture)
    labels = {"id2label": dict(enumerate(["safe", "unsafe", "unsure"])), "label2id": None}
    (path / "config.json").write_text(json.dumps(json.loads((path / "config.json").read_text()) | labels))


def preference_pairs(_):
    return [
        {"prompt": f"Order {n}?", "chosen": f"Gladly, thank you, {n}.", "rejected": f"No, go away, {n}."}
        for n in range(40)
    ]


def survey(_):
    return [{"question": f"Loaf {n}?", "options": "rye|wheat", "distribution": "0.3|0.7"} for n in range(8)]


# By a file's name, or by its page and its name where pages mean different files by it.
FILES = {
    "a.npy": lambda path, _: np.save(path, normal(120, 3)),
    "b.npy": lambda path, _: np.save(path, normal(120, 3, seed=1) + 1),
    "ballots.csv": example("lunch-ballots.csv"),
    "base": copy_of("tiny_stranger"),
    "cat.png": lambda path, _: Image.new("RGB", (32, 32), "orange").save(path),
    "clinic.csv": view(1),
    "cohort.csv": numbers(["gene_a", "gene_b", "outcome"]),
    "covariances.npy": lambda path, _: np.save(path, [np.cov(normal(3, 20, seed=n)) for n in range(30)]),
    "customers.csv": copy_of("positives_table"),
    "exchanges.jsonl": copy_of("tiny_exchanges"),
    "genes.csv": view(0),
    "keys/key.safetensors": exported_key,
    "known-good.jsonl": table(lambda _: pd.read_csv(ASSETS / "examples" / "bakery-questions.csv")),
    "labelled.csv": copy_of("few_prompts"),
    "last-year.csv": numbers("abc", seed=1, shift=1),
    "loans.csv": copy_of("few_measurements"),
    "month.jsonl": table(lambda fixture: pd.read_csv(fixture("few_prompts"))),
    "my-adapter": copy_of("tiny_stranger"),
    "my-base": copy_of("tiny_model"),
    "my-classifier": copy_of("tiny_classifier"),
    "my-data": lambda path, fixture: (path.mkdir(), shutil.copy(fixture("wide_table"), path / "rav.csv")),
    "my-guard": safety_classifier,
    "my-model": copy_of("tiny_model"),
    "my-moe": copy_of("tiny_moe"),
    "notes.csv": view(2),
    "other-pairs.csv": copy_of("more_pairs"),
    "pairs.csv": table(preference_pairs),
    "people.csv": table(lambda fixture: long_ratings(fixture)[["rater", "age"]].drop_duplicates()),
    "photos": photos,
    "photos.zip": zipped_photos,
    "PluriHarms-release/data": published_ratings,
    "points.csv": numbers("xy"),
    "positives.csv": numbers("abc", 30, shift=2),
    "prompts.csv": example("short-instructions.csv"),
    "questions.csv": table(lambda _: {"prompt": [f"Is loaf {n} rye?" for n in range(8)]}),
    "ratings.csv": table(lambda fixture: long_ratings(fixture)[["rater", "item", "rating", "text"]]),
    "replies.csv": example("bakery-replies.csv"),
    "response.json": response,
    "reviews.csv": table(labelled_reviews),
    "saved.npy": copy_of("tiny_logprobs"),
    "scores.csv": table(lambda _: {"weak": [0.2, 0.3, 0.25], "tuned": [0.45, 0.5, 0.55], "strong": [0.85, 0.8, 0.9]}),
    "survey.csv": table(survey),
    "this-year.csv": numbers("abc"),
    "today.jsonl": table(lambda fixture: pd.read_csv(fixture("few_prompts"))[["text"]]),
    "train.csv": copy_of("marked_reviews"),
    "tuned": copy_of("tiny_model"),
    "unlabelled.csv": numbers("abc", seed=1),
    "views.mat": lambda path, _: savemat(path, dict(zip("abc", blobs(200, clusters=10)[0], strict=True))),
    ("cappo", "prompts.csv"): table(preference_pairs),
    ("ensembleshap", "my-classifier"): sentiment_classifier,
    ("mlc", "prompts.csv"): table(parallel_prompts),
    ("ncpu", "reviews.csv"): table(
        lambda _: pd.DataFrame(normal(600, 3), columns=list("abc")).eval("label = 1 * (a > 0)")
    ),
    ("pluriharms", "prompts.csv"): table(
        lambda fixture: long_ratings(fixture)[["item", "cheekiness"]].drop_duplicates()
    ),
    ("rga", "my-classifier"): lambda path, fixture: shutil.copytree(
        load(fixture("tiny_repair")).files["poisoned"], path
    ),
    ("rga", "reviews.csv"): copy_of("few_reviews"),
    ("steermoe", "pairs.csv"): copy_of("few_pairs"),
}


def write_files(page, words, fixture):
    """Into the working folder, for each word that names one."""
    for path in map(Path, words):
        if (write := FILES.get((page, str(path))) or FILES.get(str(path))) and not path.exists():
            write(path, fixture)
