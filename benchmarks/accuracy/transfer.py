"""Capability transfer's figures: the tiny model over three seeds, or with a model's name, LoRA on that model."""

import sys
import time

from cutaway.engine import run
from cutaway.engine.methods.transfer.lab.figures import summary
from cutaway.engine.methods.transfer.lab.settings import METHOD

if __name__ == "__main__":
    began = time.process_time()
    settings = {**METHOD.recordings[0].settings, "model": sys.argv[1]} if sys.argv[1:] else {"repeats": 3}
    result = run("transfer.measure", fresh=True, **settings)
    columns = [
        "label",
        "recovered",
        "least",
        "most",
        "ceiling",
        "weak",
        "tuned",
        "teacher",
        "near_declined",
        "honest_declined",
    ]
    print(summary(result)[columns].round(3).to_string(), result.metrics, result.warnings, sep="\n")
    print(f"{time.process_time() - began:.0f} CPU s")
