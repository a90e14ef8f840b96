"""The tiny models and the text that the demonstrations share."""

from functools import cache
from typing import Literal

import numpy as np

from cutaway.engine.inputs.formats.tables import read_table
from cutaway.engine.models.language_model import LanguageModel
from cutaway.engine.progress import Progress
from cutaway.engine.training.tiny_models import new_language_model, train_language_model, train_tokenizer

_VOCABULARY = 800


@cache
def _sentences() -> list[str]:
    return read_table("bakery-prompts").frame["text"].tolist()


def sentences(seed: int) -> list[str]:
    """The shipped, model-written bakery prompts, in an order that the seed sets."""
    return [_sentences()[n] for n in np.random.default_rng(seed).permutation(len(_sentences()))]


def trained_model(
    name: str, width: int, family: Literal["llama", "gpt2"], steps: int, seed: int, device: str, progress: Progress
) -> tuple[LanguageModel, np.ndarray]:
    """A one-layer model and its losses. All such models share one tokenizer."""
    tokenizer = train_tokenizer(_sentences(), _VOCABULARY)
    model = new_language_model(tokenizer, width, family=family, layers=1, seed=seed, device=device, name=name)
    rate = 0.12 / width**0.5
    losses = train_language_model(
        model, _sentences(), steps=steps, batch=32, window=16, learning_rate=rate, seed=seed, progress=progress
    )
    return model, losses
