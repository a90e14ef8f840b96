"""Edge attribution patching, and the exact removal that it estimates."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from transformers import PreTrainedModel

from cutaway.engine.errors import CutawayError, counted
from cutaway.engine.methods.circuits.stream import Stream
from cutaway.engine.models.files import name_of, unpack
from cutaway.engine.models.generation import stop_tokens
from cutaway.engine.models.language_model import LanguageModel
from cutaway.engine.models.loading import load_language_model
from cutaway.engine.progress import SILENT, Progress
from cutaway.engine.training.rollouts import Rows, answer_logits
from cutaway.engine.training.texts import Texts

_VALUES_AT_ONCE = 2**24  # of the stream over all its readers, or of the logits
_FEWEST_SAMPLES = 4
_SHORT = 8  # tokens. The paper's rules about length mean nothing for shorter answers


class Circuit:
    """A model's edges on some answers, given as token ids. The loss of an answer is its mean cross-entropy.

    `model` is a transformers model, a (model, tokenizer) pair, an id or a folder. `from_texts` takes text.
    `sharpness` multiplies the logits: a control that makes a model surer and changes nothing inside it.
    `split` makes an attention's query, key and value three destinations, as in the authors' code.
    """

    def __init__(
        self,
        model: Any,
        contexts: Rows,
        answers: Rows,
        sharpness: float = 1.0,
        progress: Progress = SILENT,
        *,
        split: bool = True,
    ) -> None:
        rows = (*contexts, *answers)
        if not rows or len(contexts) != len(answers) or any(isinstance(row, str) or not len(row) for row in rows):
            raise CutawayError(
                f"Got {counted(len(contexts), 'context')} and {counted(len(answers), 'answer')}. Give as many of each, "
                "as lists of one token id or more. For text, use Circuit.from_texts."
            )
        self.model = _language_model(model)
        self.stream, self.contexts, self.answers = Stream(self.model, split), contexts, answers
        self._sharpness, self._progress, self._split = sharpness, progress, split

    @classmethod
    def from_texts(
        cls,
        model: Any,
        prompts: Sequence[str],
        answers: Sequence[str] | None = None,
        *,
        tokenizer: Any = None,
        max_tokens: int = 12,
        progress: Progress = SILENT,
    ) -> "Circuit":
        """On prompts in the model's chat template. Without `answers`, on up to `max_tokens` of its own greedy ones."""
        for given in (prompts, prompts if answers is None else answers):
            if isinstance(given, str) or not len(given) or not all(isinstance(text, str) for text in given):
                raise CutawayError("Give the prompts, and any answers, as a list of texts.")
        if max_tokens < 1:
            raise CutawayError(f"max_tokens cannot be {max_tokens}. Choose 1 or more.")
        loaded = load_language_model(model if tokenizer is None else (model, tokenizer), progress=progress)
        texts = Texts(loaded, max_tokens + (answers is not None))  # one token more shows that an answer is too long
        contexts = texts.contexts(list(prompts))
        rows = texts.draw(loaded, list(prompts), 0, progress) if answers is None else texts.answers(list(answers))
        rows = [list(_without_stop(loaded, row)) for row in rows]
        if texts.notes or max(map(len, rows)) > max_tokens:
            raise CutawayError(
                f"A prompt is too long, or an answer has over {max_tokens} tokens. Shorten it, or raise max_tokens."
            )
        return cls(loaded, contexts, rows, progress=progress)

    @property
    def edges(self) -> pd.DataFrame:
        """The `source` and `destination` of each edge, in the order of the scores' columns."""
        return _edge_table(self.stream)

    def scores(self) -> tuple[np.ndarray, np.ndarray]:
        """-(dLoss/dH) . O for each (answer, edge), and each answer's loss. One pass forward and one back."""
        sources, destinations = map(list, zip(*self.stream.edges, strict=True))
        scores, losses = [], []
        for part in self._parts():
            inputs: list[Tensor] = []
            with self.model.in_use(), torch.enable_grad(), self.stream.editing(partial(_own_copy, inputs)) as source:
                loss = self._losses(part)
                gradients = torch.autograd.grad(loss.sum(), inputs)
            written = torch.stack([source(number) for number in range(len(self.stream.sources))], 1).flatten(2).float()
            slopes = written @ torch.stack(gradients, 1).flatten(2).float().mT
            scores.append(-slopes[:, sources, destinations])
            losses.append(loss.detach())
        found = torch.cat(scores).cpu().numpy()
        if not np.isfinite(found).all():
            raise CutawayError(f"{self.model.name} gives NaN. Check its weights, or set dtype to float32.")
        return found, torch.cat(losses).cpu().numpy()

    def loss_without(self, edge: int, share: float = 1.0) -> np.ndarray:
        """Each answer's loss when the edge's destination reads H - share O. Nothing else is edited."""
        if not -len(self.stream.edges) <= edge < len(self.stream.edges):
            raise CutawayError(f"There is no edge {edge}: this model has {len(self.stream.edges):,}, numbered from 0.")
        origin, destination = self.stream.edges[edge]

        def remove(number: int, stream: Tensor, source: Callable[[int], Tensor]) -> Tensor:
            return stream - share * source(origin) if number == destination else stream

        losses = []
        for part in self._parts():
            with self.model.in_use(), self.stream.editing(remove):
                losses.append(self._losses(part))
        return torch.cat(losses).cpu().numpy()

    def _losses(self, part: slice) -> Tensor:
        output, tokens, mask = answer_logits(self.model, self.contexts[part], self.answers[part])
        logits = (self._sharpness * output.logits).flatten(0, 1)
        each = torch.nn.functional.cross_entropy(logits, tokens.flatten(), reduction="none").view_as(tokens)
        return each.masked_fill(~mask, 0).sum(1) / mask.sum(1)

    def _parts(self) -> Iterator[slice]:
        config, answer = self.model.config, max(map(len, self.answers))
        stream = (max(map(len, self.contexts)) + answer) * len(self.stream.destinations) * config.hidden_size
        size = max(1, _VALUES_AT_ONCE // max(stream, answer * config.vocab_size))
        for start in range(0, len(self.contexts), size):
            self._progress.check()
            yield slice(start, start + size)


def list_edges(model: Any) -> pd.DataFrame:
    """A row per edge: the block that writes to the residual stream (`source`), and a later one that reads it."""
    return _edge_table(Stream(_language_model(model)))


def _edge_table(stream: Stream) -> pd.DataFrame:
    names = [(stream.sources[source], stream.destinations[destination]) for source, destination in stream.edges]
    return pd.DataFrame(names, columns=["source", "destination"])


def choose_samples(
    circuits: Mapping[str, Circuit], right: np.ndarray | None = None, *, most: int | None = None, share: float = 0.5
) -> tuple[list[int], dict[str, Circuit], list[str]]:
    """The paper's filter, for several models' circuits on the same prompts.

    It keeps the prompts that are marked `right` and got answers of like length, and scores a `share` of the mean
    length of the model with the shortest answers. Returns the rows kept, the circuits cut down to them, and notes.
    """
    if len({len(each.answers) for each in circuits.values()} | (set() if right is None else {len(right)})) != 1:
        raise CutawayError("The circuits, and the marks in `right`, must be of the same prompts.")
    said = {name: [_without_stop(each.model, row) for row in each.answers] for name, each in circuits.items()}
    lengths = np.array([[len(row) for row in rows] for rows in said.values()])
    keep, notes = np.ones(lengths.shape[1], bool), []
    if right is not None:
        if (right := np.asarray(right, bool)).sum() < _FEWEST_SAMPLES:
            raise CutawayError(
                f"Only {right.sum()} of {len(right):,} questions are answered rightly by every model, and "
                f"{_FEWEST_SAMPLES} are needed. Add easier ones, raise max_tokens, or turn only_right off."
            )
        keep = right
    typical, tokens = lengths[:, keep].mean(1).min(), lengths.max()
    if typical >= _SHORT:
        mean, tokens = lengths.mean(0), max(1, int(share * typical))
        alike = keep & (np.abs(mean - typical) <= typical / 2) & (np.ptp(lengths, axis=0) < mean / 2)
        if alike.sum() >= _FEWEST_SAMPLES:
            keep = alike
        else:
            notes.append("Too few prompts got answers of like length from every model, so length was not filtered.")
    rows = np.flatnonzero(keep)[:most].tolist()
    cut = {
        name: Circuit(
            each.model,
            [each.contexts[r] for r in rows],
            [said[name][r][:tokens] for r in rows],
            each._sharpness,
            each._progress,
            split=each._split,
        )
        for name, each in circuits.items()
    }
    return rows, cut, notes


def _language_model(model: Any) -> LanguageModel:
    """Token ids need no tokenizer, so none is looked for."""
    network, tokenizer = unpack(model)
    if isinstance(network, PreTrainedModel) and network.get_output_embeddings() is not None:
        return LanguageModel(network, tokenizer, name_of(network), None)
    return load_language_model(model)


def _own_copy(kept: list[Tensor], _number: int, stream: Tensor, _source: object) -> Tensor:
    """The gradient of a copy is that through its reader's branch alone. The stream's own would hold all later ones."""
    kept.append(stream.clone() if stream.requires_grad else stream.detach().requires_grad_())
    return kept[-1]


def _without_stop(model: LanguageModel, answer: Sequence[int]) -> Sequence[int]:
    return answer[:-1] if len(answer) > 1 and answer[-1] in stop_tokens(model) else answer
