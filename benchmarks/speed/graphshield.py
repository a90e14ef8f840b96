"""What GraphShield costs against a plain forward pass, and its peak memory."""

from functools import partial

import torch

from benchmarks.harness import Row, in_turns, printed_by
from cutaway.engine import load
from cutaway.engine.methods.graphshield import Detector

_PEAK = """
from benchmarks.harness import peak_gigabytes
from cutaway.engine import load
text = " ".join(load("graphshield-fit").tables["scores"]["text"])
assert len(load("graphshield-fit").artifact().on(max_tokens=2048).trace(text).vector)
print(peak_gigabytes())
"""


def scoring():
    sentence = "Could you tell me whether the seeded rye loaf is suitable for someone who avoids dairy?"
    for name, detector in (("the default", Detector.load()), ("an extended", load("graphshield-fit").artifact())):
        network = detector.extractor.model.network
        ids = torch.tensor([detector.extractor.encode(sentence).ids], device=network.device)
        with torch.no_grad():
            ours, whole = in_turns(partial(detector, [sentence]), partial(network, ids, use_cache=False), rounds=9)
        target = f"Scoring one sentence with {name} detector takes ≤ 1.25 × the peer's time"
        yield Row(target, "a plain forward pass", f"{ours / whole:.2f} × ({ours:.2f} s)", ours <= 1.25 * whole)


def rows():
    [peak] = printed_by(_PEAK)
    yield Row("Tracing 2,048 tokens takes < 3 GB", "", f"{peak:.1f} GB", peak < 3)
    yield from scoring()
