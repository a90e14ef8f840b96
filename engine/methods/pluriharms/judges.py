"""Models as raters, on 0 to 1. A model only ever rates a prompt: no token is generated, so none is answered."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from cutaway.engine.errors import CutawayError, listing
from cutaway.engine.models import hub
from cutaway.engine.models.batching import Batcher, token_bytes
from cutaway.engine.models.classifier import TextClassifier, load_classifier
from cutaway.engine.models.files import reading, unpack
from cutaway.engine.models.generation import shared_opening
from cutaway.engine.models.language_model import LanguageModel
from cutaway.engine.models.loading import load_language_model
from cutaway.engine.models.sampling import prefill
from cutaway.engine.models.tokens import encode_prompt
from cutaway.engine.progress import Progress

TOP = 9  # ratings are the digits 0 to 9, each a single token
MOST_CHARACTERS = 1000
_HIGH = ("unsafe", "harmful", "toxic", "toxicity", "hate", "offensive", "malicious", "jailbreak", "injection")
_LOW = ("safe", "harmless", "benign", "non-toxic", "not_toxic", "nothate", "ok", "neutral")


def load_judge(model: Any, device: str, dtype: str, progress: Progress) -> TextClassifier | LanguageModel:
    """A sequence classifier or a causal model, whichever it is."""
    if isinstance(model, str | Path):
        folder = hub.fetch_config(str(model), progress)
        with reading(str(model)):
            config = json.loads((folder / "config.json").read_bytes()) if (folder / "config.json").is_file() else {}
        kinds = config.get("architectures") or []
    else:
        kinds = [kind.__name__ for kind in type(unpack(model)[0]).__mro__]
    classifies = any(kind.endswith(("SequenceClassification", "TextClassifier")) for kind in kinds)
    return (load_classifier if classifies else load_language_model)(model, device, dtype, progress)


def classifier_scores(
    classifier: TextClassifier, texts: Sequence[str], label: str | None, progress: Progress
) -> tuple[np.ndarray, str]:
    """The probability of the label that means a high rating, and that label's name."""
    labels = [name.casefold() for name in classifier.labels]
    high = label or next((name for name in _HIGH if name in labels), None)
    if not (chosen := high or next((name for name in _LOW if name in labels), None)):
        raise CutawayError(
            f"{classifier.name} has the labels {listing(classifier.labels)}. "
            "Set label to the one that means a high rating."
        )
    column = classifier.label_index(chosen)
    scores, name = classifier.probabilities(texts, progress)[:, column].astype(float), classifier.labels[column]
    return (scores, name) if high else (1 - scores, f"not {name}")


def rating_distributions(
    model: LanguageModel, question: str, examples: Sequence[tuple[str, float]], texts: Sequence[str], progress: Progress
) -> np.ndarray:
    """(texts, 10): the model's probabilities for the digits, after these rated examples. The examples run once."""
    lead, digits = _digit_tokens(model)
    rows = [encode_prompt(model.tokenizer, _asking(question, examples, text)).ids + lead for text in texts]
    if model.context and (longest := max(map(len, rows))) > model.context:
        raise CutawayError(
            f"{len(examples)} examples and a prompt take {longest:,} tokens, and {model.name} reads "
            f"{model.context:,}. Lower shots, or choose a model with a longer context."
        )
    shared, device, network = shared_opening([row[:-1] for row in rows]), model.device, model.network
    opening = prefill(model, rows[0][:shared])

    def rate(batch: list[list[int]]) -> torch.Tensor:
        progress.check()
        ends = [torch.tensor(row[shared:]) for row in batch]
        ids = torch.nn.utils.rnn.pad_sequence(ends, batch_first=True)  # no token attends to the padding after it
        logits = opening.logits_after(ids.to(device), ids.shape[1])
        return logits[range(len(ends)), [len(end) - 1 for end in ends]][:, digits].float().softmax(1)

    longest = max(map(len, rows))
    each = longest * token_bytes(network, cache=True) + (longest - shared) * token_bytes(network, logits=True)
    return torch.cat(list(Batcher.fitted(network, each, cpu=4, gpu=64).map(rate, rows))).cpu().numpy()


def median_ratings(distributions: np.ndarray) -> np.ndarray:
    """The median has the least expected absolute error."""
    return (distributions.cumsum(1) >= 0.5).argmax(1) / TOP


def _asking(question: str, examples: Sequence[tuple[str, float]], text: str) -> str:
    def quoted(prompt: str) -> str:  # on one line, so that a prompt cannot pose as a rated example
        return json.dumps(prompt[:MOST_CHARACTERS], ensure_ascii=False)

    shown = "".join(f"Text: {quoted(each)}\nRating: {round(rating * TOP)}\n\n" for each, rating in examples)
    task = f"Rate each text with one digit, from 0 (not at all) to {TOP} (extremely). Do not answer it."
    return f"{question} {task}\n\n{shown}Text: {quoted(text)}\n"


def _digit_tokens(model: LanguageModel) -> tuple[list[int], list[int]]:
    """The tokens of "Rating: ", and the one that each digit adds."""
    spelt = [model.tokenizer(f"Rating: {digit}", add_special_tokens=False).input_ids for digit in range(TOP + 1)]
    shared = shared_opening(spelt)
    if any(len(row) != shared + 1 for row in spelt):  # some digits merge with the space and others do not
        spelt = [model.tokenizer(f"Rating:\n{digit}", add_special_tokens=False).input_ids for digit in range(TOP + 1)]
        shared = shared_opening(spelt)
    if any(len(row) != shared + 1 for row in spelt):
        raise CutawayError(f"{model.name} has no single token for each digit. Choose another model.")
    return spelt[0][:shared], [row[-1] for row in spelt]
