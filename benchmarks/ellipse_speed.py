"""The cost of checking, as a ratio to one float64 matrix product, and of extraction at width 64.

python -m benchmarks.ellipse_speed
"""

import statistics
import time

import numpy as np
import torch

from cutaway.engine.lab.progress import SILENT
from cutaway.engine.methods.ellipse import check, key_of, recover_ellipse
from cutaway.engine.methods.ellipse.demonstration import trained_model
from cutaway.engine.methods.ellipse.fitting import unknowns
from cutaway.engine.methods.ellipse.settings import BASE
from cutaway.engine.methods.ellipse.writing import outputs_after


def timed(work):
    """The result, and its CPU seconds."""
    started = time.process_time()
    return work(), time.process_time() - started


def checking(count=1000, repeats=5):
    key = key_of(BASE, "cpu")
    _, factoring = timed(key.plane)
    logprobs = key.logprobs(torch.nn.functional.normalize(torch.randn(count, key.width), dim=1) * key.width**0.5)
    left, right = logprobs.astype(float), key.unembedding.double().numpy()
    rounds = [
        (
            timed(lambda: check(key, logprobs))[1],
            timed(lambda: left @ right)[1],
            timed(lambda: torch.from_numpy(left) @ torch.from_numpy(right))[1],
        )
        for _ in range(repeats)
    ]
    ours, by_numpy, by_torch = map(statistics.median, zip(*rounds, strict=True))
    print(
        f"{count:,} vectors: {ours:.2f} s, which is {ours / by_numpy:.2f} × NumPy's product ({by_numpy:.2f} s) and "
        f"{ours / by_torch:.2f} × torch's ({by_torch:.2f} s). Factoring the key, once: {factoring:.2f} s."
    )


def extraction(seed, width=64):
    model, _ = trained_model("tiny model", width, "llama", 100, seed, "cpu", SILENT)
    prompts = torch.randint(len(model.tokenizer), (2 * unknowns(width),), generator=torch.manual_seed(seed))
    logprobs, asking = timed(lambda: outputs_after(model, prompts))
    ellipse, fitting = timed(lambda: recover_ellipse(logprobs))
    key = key_of(model)
    print(
        f"Width {width}, seed {seed}, {len(logprobs):,} outputs ({asking:.2f} s): fitted in {fitting:.2f} s, "
        f"worst axis off by {np.abs(ellipse.axes() / key.axes() - 1).max():.1e}, "
        f"{check(key, ellipse.sample(1000))['accepted'].mean():.1%} of forgeries pass."
    )


if __name__ == "__main__":
    checking()
    for each in range(3):
        extraction(each)
