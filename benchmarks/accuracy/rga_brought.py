"""`rga.clean` on a classifier that was trained elsewhere: every weight, a sentence as its trigger, no row marked.

python -m benchmarks.accuracy.rga_brought FOLDER    FOLDER holds SST-2's train.csv and dev.csv
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from cutaway.engine import CutawayError, run
from cutaway.engine.methods.rga.lab.data import plant
from cutaway.engine.methods.rga.lab.settings import DEFAULT_ENCODER, MODELS

TRIGGER, ROWS, EPOCHS, BATCH = "my teapot is blue", 800, 3, 16


def fine_tune(rows, folder):
    torch.manual_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(DEFAULT_ENCODER)
    network = AutoModelForSequenceClassification.from_pretrained(DEFAULT_ENCODER).train()
    optimizer = torch.optim.AdamW(network.parameters(), 1e-4, fused=True)
    by_length = rows.sort_values("text", key=lambda texts: texts.str.len())
    for start in torch.cat([BATCH * torch.randperm(ROWS // BATCH) for _ in range(EPOCHS)]).tolist():
        batch = by_length[start : start + BATCH]
        inputs = tokenizer(batch["text"].tolist(), padding=True, return_tensors="pt")
        network(**inputs, labels=torch.tensor(batch["y"].tolist())).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    network.save_pretrained(folder)
    tokenizer.save_pretrained(folder)


if __name__ == "__main__":
    data = Path(sys.argv[1])
    clean = pd.read_csv(data / "train.csv").rename(columns={"label": "y"}).sample(ROWS, random_state=0)
    rows = plant(clean, TRIGGER, 0, 0.1, np.random.default_rng(0))
    with tempfile.TemporaryDirectory() as folder:
        fine_tune(rows, folder)
        given = {"model": folder, "base_model": DEFAULT_ENCODER, "data": rows[["text", "y"]], "save_models": False}
        for finder, more in (("words", {"test_rows": 400}), ("clusters", {"test_rows": 20, "steps": 1})):
            try:
                result = run("rga.clean", finder=finder, test_data=data / "dev.csv", **given, **more)
            except CutawayError as error:
                print(finder, error)
                continue
            picked, planted = result.tables["rows"]["suspect"].to_numpy(), rows["planted"].to_numpy()
            print(f"{finder}: precision {planted[picked].mean():.2f}, recall {picked[planted].mean():.2f}")
            for model in ("poisoned", "ga", "rga", "cutoff") * (finder == "words"):
                names = ("clean_accuracy", "triggered_accuracy", "flip_rate", "shift_rate")
                print(MODELS[model], *(f"{name} {result.metrics[f'{model}_{name}']:.3f}" for name in names), flush=True)
