"""Runs the Python of today's manual and of each release's. Small files and tiny models stand in for the reader's."""

import json
import shutil
from pathlib import Path

import pytest
import torch

from cutaway.engine.lab.core import runner
from tests.docs.manual import blocks, examples
from tests.methods.t3.chat_server import event

SLOW = {"glass", "minpv", "ncpu", "rav", "scorecard", "steermoe"}
WITH_PYTHON = [
    pytest.param(page, found, id=name, marks=[pytest.mark.slow] * (page in SLOW or name != page))
    for name, page, found in examples("python")
    if page != "new-method"  # test_new_method follows today's, and the changelog has the upgrade step for 0.1.0's
]
FILES = {"labelled.csv": "few_prompts", "pairs.csv": "few_pairs", "tuned": "tiny_model"}
HUB_IDS = {
    "audit": {"HuggingFaceTB/SmolLM2-135M-Instruct": "tiny_model"},
    "graphshield": {"HuggingFaceTB/SmolLM2-135M-Instruct": "tiny_model"},
    "t3": {"sentence-transformers/all-MiniLM-L6-v2": "tiny_encoder"},
}
MODELS = {
    "graphshield.fit": lambda fixture: {"model": fixture("tiny_model")},
    "t3.fit": lambda fixture: {"encoders": [fixture("tiny_encoder")]},
}


def loaded(folder):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(folder)
    inputs = tokenizer(["How do I proof dough?"], return_tensors="pt")
    return {"model": AutoModelForCausalLM.from_pretrained(folder), "tokenizer": tokenizer, "inputs": inputs}


def for_ellipse(fixture):
    import numpy as np

    lines = Path(fixture("tiny_exchanges")).read_text().splitlines()
    return {"logprobs": np.load(fixture("tiny_logprobs")), "exchanges": list(map(json.loads, lines))}


def for_glass(_):
    from tests.methods.glass.tiny_pipelines import build

    return {"pipeline": build("sd")[0]}


def for_rga(fixture):
    from cutaway.engine import load

    shutil.copy(fixture("marked_reviews"), "train.csv")
    shutil.copytree(load(fixture("tiny_repair")).files["poisoned"], "my-classifier")
    return {}


def for_t3(fixture):
    import pandas as pd

    pd.read_csv(fixture("safe_prompts")).to_json("known-good.jsonl", orient="records", lines=True)
    server = fixture("server")
    server.body = event("Let it rise.", "stop") + "data: [DONE]\n\n"
    return loaded(fixture("tiny_model")) | {"address": server.address, "name": "mock", "prompt": "Rye?"}


# The names that a page's examples take as given.
GIVEN = {
    "ellipse": for_ellipse,
    "glass": for_glass,
    "mlc": lambda _: {"english_loss": torch.tensor(1.0), "states": torch.randn(4, 3, 768)},
    "slhf": lambda fixture: loaded(fixture("tiny_model")),
    "steermoe": lambda fixture: loaded(fixture("tiny_moe")),
    "rga": for_rga,
    "t3": for_t3,
}


@pytest.mark.parametrize(("page", "found"), WITH_PYTHON)
def test_the_examples_run(page, found, request, tmp_path, monkeypatch):
    fixture, prepare = request.getfixturevalue, runner.prepare
    code = "\n".join(found)
    for name, stand_in in {"run:ID1": "tiny_detector", "run:ID2": "tiny_guard", **HUB_IDS.get(page, {})}.items():
        code = code.replace(name, fixture(stand_in)) if name in code else code
    if "Detector.load()" in code:  # the default detector runs on a real model
        code = code.replace("Detector.load()", f"Detector.load({fixture('tiny_detector')!r})")
    for name, stand_in in FILES.items():
        if name in code:
            source = Path(fixture(stand_in))
            (shutil.copytree if source.is_dir() else shutil.copy)(source, tmp_path / name)

    def on_a_tiny_model(experiment, values):
        return prepare(experiment, MODELS.get(experiment.name, lambda _: {})(fixture) | values)

    monkeypatch.setattr(runner, "prepare", on_a_tiny_model)
    monkeypatch.chdir(tmp_path)
    exec(compile(code, f"{page}.md", "exec"), GIVEN.get(page, lambda _: {})(fixture))


@pytest.mark.slow
@pytest.mark.real_model
@pytest.mark.parametrize(
    ("page", "printed"),
    [
        ("README", "extended"),
        ("graphshield", "False passed"),
        ("rav", "(569, 96)"),
        ("slhf", "[1. 0. 0.] [0.5 0.2 0.3]"),
        ("transfer", "value=0.416"),
        ("audit", "0.58"),
        ("dp", "[["),
    ],
)
def test_on_the_real_models_they_print_what_they_should(
    page, printed, few_prompts, tmp_path, monkeypatch, capsys, request
):
    monkeypatch.chdir(tmp_path)
    shutil.copy(few_prompts, "labelled.csv")
    for example in blocks(page, "python"):
        exec(example, GIVEN.get(page, lambda _: {})(request.getfixturevalue))
    assert printed in capsys.readouterr().out
