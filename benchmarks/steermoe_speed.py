"""What steering adds to generation and recording to a forward pass, and what the default detection takes.

python -m benchmarks.steermoe_speed
"""

import resource
import statistics
import time
from collections.abc import Callable
from contextlib import nullcontext

import torch

from cutaway.engine import run
from cutaway.engine.lab.progress import SILENT
from cutaway.engine.methods.steermoe.behaviours import REPORTED_TEXT
from cutaway.engine.methods.steermoe.profile import load_profiled
from cutaway.engine.methods.steermoe.settings import EXAMPLE_PROMPT, ProfileSettings
from cutaway.engine.models.generation import stream_replies
from cutaway.engine.models.tokens import encode_prompt


def ratio(with_it: Callable[[], object], without: Callable[[], object], rounds: int) -> float:
    """The median ratio of CPU times. The two take turns at going first."""
    ratios = []
    for turn in range(rounds):
        seconds = {}
        for call in (with_it, without)[:: (-1) ** turn]:
            start = time.process_time()
            call()
            seconds[call] = time.process_time() - start
        ratios.append(seconds[with_it] / seconds[without])
    return statistics.median(ratios)


def overheads() -> dict[str, float]:
    mixture, profile = load_profiled(ProfileSettings(), SILENT, needed=True)
    model, plan = mixture.model, profile.ranked(on=10, off=120)  # a plan that edits nearly every layer
    prompt = encode_prompt(model.tokenizer, EXAMPLE_PROMPT).ids
    steered, plain = (stream_replies(model, [prompt], 40) for _ in range(2))
    ids = torch.tensor([model.tokenizer(" ".join(REPORTED_TEXT)).input_ids[:64]], device=model.device)

    def steered_step() -> None:
        with mixture.steering(plan):
            next(steered)

    def forward(record: bool) -> None:
        with mixture.recording() if record else nullcontext() as recorder:
            model.network(ids, logits_to_keep=1)
        if record:
            recorder.routes()

    with mixture.in_use():
        return {
            "steered over plain generation": ratio(steered_step, lambda: next(plain), 40),
            "recorded over plain pass": ratio(lambda: forward(True), lambda: forward(False), 12),
        }


def default_detection() -> dict[str, float]:
    start = time.process_time()
    run("steermoe.detect", fresh=True, keep=False)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    return {"default detection, CPU seconds": time.process_time() - start, "peak memory, GB": peak}


if __name__ == "__main__":
    for name, value in (default_detection() | overheads()).items():
        print(f"{name}: {value:.3f}")
