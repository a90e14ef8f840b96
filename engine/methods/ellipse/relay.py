"""One text that several models write in turn, with the output behind each token."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from cutaway.engine.methods.ellipse.head import token_names
from cutaway.engine.methods.ellipse.outputs import Block, Outputs
from cutaway.engine.methods.ellipse.writing import write
from cutaway.engine.models.loading import load_language_model
from cutaway.engine.progress import SILENT, Progress


def relay(
    writers: Mapping[str, Any],
    prompt: str,
    tokens: int,
    *,
    seed: int,
    device: str = "auto",
    dtype: str = "auto",
    temperature: float = 1.0,
    progress: Progress = SILENT,
) -> Outputs:
    """Columns go by the tokens' text, so that a key with another vocabulary can check the ones that it shares."""
    outputs = Outputs("the models' outputs", [], {"token": [], "source": []})
    for turn, (name, writer) in enumerate(writers.items()):
        model = load_language_model(writer, device, dtype, progress)
        written = write(model, prompt, tokens, seed + turn, temperature, progress)
        texts = token_names(model)[0]
        outputs.blocks.append(Block(turn * tokens + np.arange(tokens), written.logprobs, names=texts))
        outputs.columns["token"] += [texts[token] for token in written.ids]
        outputs.columns["source"] += [name] * tokens
        prompt += "".join(outputs.columns["token"][-tokens:])
        progress.text("The text so far", prompt)
    return outputs
