"""What the default detector costs on long text, against plain passes over the same tokens, and its peak memory."""

import torch

from benchmarks.harness import Row, peak_gigabytes, seconds
from cutaway.engine import load
from cutaway.engine.methods.graphshield import Detector

_WINDOW, _PEER_WINDOWS = 512, 3


def rows():
    detector = Detector.load()
    model, asked = detector.extractor.model, load("t3-fit").tables["scores"]["text"].tolist()
    # Numbered, since a repeated sentence is scored only once.
    text = " ".join(f"Question {number}: {asked[number % len(asked)]}" for number in range(3000))
    ids = model.tokenizer(text, verbose=False).input_ids
    detector(["A first call prepares it."])
    for tokens in (1000, 4000, 32_000):
        windows = torch.tensor(ids[: _WINDOW * _PEER_WINDOWS], device=model.device).view(-1, 1, _WINDOW)
        with torch.no_grad():  # every window costs the same, so a few stand for all
            peer = sum(seconds(lambda each=each: model.network(each, use_cache=False).logits.shape) for each in windows)
        ours = seconds(lambda tokens=tokens: detector([model.tokenizer.decode(ids[:tokens])]))
        ratio = ours / (peer * tokens / windows.numel())
        target = f"Scoring {tokens:,} tokens takes ≤ 2.5 × the peer's time"
        yield Row(target, "plain passes in windows of 512", f"{ratio:.2f} × ({ours:.1f} s)", ratio <= 2.5)
    yield Row("Scoring 32,000 tokens takes < 2 GB", "", f"{peak_gigabytes():.1f} GB", peak_gigabytes() < 2)
