"""The cost of checking, as a ratio to one float64 matrix product, and of extraction at width 64."""

import numpy as np
import torch

from benchmarks.harness import Row, clock, in_turns, seconds
from cutaway.engine.methods.ellipse import check, key_of, recover_ellipse
from cutaway.engine.methods.ellipse.geometry import Ellipse
from cutaway.engine.methods.ellipse.lab.data import outputs_after, trained_model
from cutaway.engine.methods.ellipse.lab.settings import BASE
from cutaway.engine.progress import SILENT


def checking(count=1000):
    key = key_of(BASE)
    factoring = seconds(key.plane)
    logprobs = key.logprobs(torch.nn.functional.normalize(torch.randn(count, key.width), dim=1) * key.width**0.5)
    left, right = torch.from_numpy(logprobs), key.unembedding.double()
    left = left.double() if right.is_cpu else left  # a GPU's product must fetch the vectors too
    ours, product = in_turns(lambda: check(key, logprobs), lambda: left.to(right) @ right, rounds=3)
    return Row(
        f"Checking {count:,} vectors with SmolLM2-135M's key takes ≤ 3 × the peer's time",
        "one float64 matrix product of that shape",
        f"{ours / product:.2f} × ({ours:.2f} s). Factoring the key, once: {factoring:.2f} s",
        ours <= 3 * product,
    )


def extraction(width=64):
    model, _ = trained_model("tiny model", width, "llama", 100, 0, "auto", SILENT)
    prompts = torch.randint(len(model.tokenizer), (2 * Ellipse.unknowns(width),), generator=torch.manual_seed(0))
    logprobs, began = torch.from_numpy(outputs_after(model, prompts)).to(model.device), clock()
    ellipse, fitting, key = recover_ellipse(logprobs), clock() - began, key_of(model)
    error = np.abs(ellipse.axes() / key.axes() - 1).max()
    passed = check(key, ellipse.sample(1000))["accepted"].mean()
    return Row(
        f"Extraction at width {width} takes < 10 s, with the axes within 1e-4",
        "",
        f"{fitting:.1f} s for {len(logprobs):,} outputs, within {error:.1e}; {passed:.0%} of its forgeries pass",
        bool(fitting < 10 and error < 1e-4),
    )


def rows():
    return [checking(), extraction()]
