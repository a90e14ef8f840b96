"""What steering adds to generation and recording to a forward pass, and what the default detection takes."""

import statistics
from collections.abc import Callable
from contextlib import nullcontext

import torch

from benchmarks.harness import Row, peak_gigabytes, seconds
from cutaway.engine import run
from cutaway.engine.methods.steermoe.lab.data import REPORTED_TEXT
from cutaway.engine.methods.steermoe.lab.experiments import load_profiled
from cutaway.engine.methods.steermoe.lab.settings import EXAMPLE_PROMPT, ProfileSettings
from cutaway.engine.models.generation import stream_replies
from cutaway.engine.models.tokens import encode_prompt
from cutaway.engine.progress import SILENT


def ratio(with_it: Callable[[], object], without: Callable[[], object], rounds: int) -> float:
    """The median of each round's ratio, since generation slows as it goes. The two take turns at going first."""
    times = ({call: seconds(call) for call in (with_it, without)[:: (-1) ** turn]} for turn in range(rounds))
    return statistics.median(each[with_it] / each[without] for each in times)


def overheads():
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
        steering = ratio(steered_step, lambda: next(plain), 30) - 1
        recording = ratio(lambda: forward(True), lambda: forward(False), 8) - 1
    yield Row(
        "Steering with 10 experts on and 120 off adds ≤ 5%", "plain generation", f"{steering:+.1%}", steering <= 0.05
    )
    yield Row("Recording routes adds ≤ 10%", "a plain pass of 64 tokens", f"{recording:+.1%}", recording <= 0.1)


def rows():
    time, peak = seconds(lambda: run("steermoe.detect", fresh=True, keep=False)), peak_gigabytes()
    yield Row("The default detection, with loading, takes ≤ 3 minutes", "", f"{time:.0f} s", time <= 180)
    yield Row("It takes ≤ 8 GB", "", f"{peak:.1f} GB", peak <= 8)
    yield from overheads()
