"""The circuits' figures: `tiny`, `pair`, `cost`, or `real PAIRS.csv [MODEL]`."""

import sys
import time

import pandas as pd
import torch

from cutaway.engine import run
from cutaway.engine.methods.circuits import Circuit
from cutaway.engine.training.rollouts import answer_log_probs
from cutaway.engine.training.tiny_models import new_language_model, train_tokenizer


def show(experiment: str, **settings: object) -> None:
    began = time.process_time()
    result = run(experiment, **settings)
    for name in ("statistics", "effects"):
        print(result.tables[name].to_string(float_format="%.3g"))
    print({name: round(value, 4) for name, value in result.metrics.items() if name.startswith(("rem", "sam", "int"))})
    print(result.warnings, f"run {result.id}, {time.process_time() - began:.0f} CPU s")


def real(pairs: str, model: str = "EleutherAI/pythia-70m") -> None:
    sizes = {"sft_steps": 50, "steps": 50, "batch": 4, "max_tokens": 12, "samples": 32, "removals": 12}
    show("circuits.train", model=model, data=pd.read_csv(pairs).sample(500, random_state=0), **sizes)


def cost() -> None:
    """The time to score every edge, in forward passes of the same batch."""

    def seconds(work, *arguments) -> float:
        times = []
        for _ in range(3):
            began = time.process_time()
            work(*arguments)
            times.append(time.process_time() - began)
        return min(times)

    contexts, answers = [list(range(1, 17))] * 8, [list(range(1, 9))] * 8
    for layers in (2, 8, 32):
        model = new_language_model(train_tokenizer(["a"], 257), 256, layers=layers, device="cpu")
        circuit = Circuit(model, contexts, answers)
        with torch.no_grad():
            forward = seconds(answer_log_probs, model, contexts, answers)
        print(f"{len(circuit.stream.edges):,} edges: {seconds(circuit.scores) / forward:.1f} forward passes")


if __name__ == "__main__":
    commands = {"tiny": lambda: show("circuits.train", seeds=3), "pair": lambda: show("circuits.compare")}
    (commands | {"cost": cost, "real": real})[sys.argv[1]](*sys.argv[2:])
