"""Edge attribution patching, and the exact removal that it estimates."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor

from cutaway.engine.errors import CutawayError
from cutaway.engine.methods.circuits.stream import Stream
from cutaway.engine.models.language_model import LanguageModel
from cutaway.engine.progress import SILENT, Progress
from cutaway.engine.training.rollouts import Rows, answer_logits

_VALUES_AT_ONCE = 2**24  # of the stream over all its readers, or of the logits


class Circuit:
    """A model's edges on some answers, given as token ids. The loss of an answer is its mean cross-entropy.

    `sharpness` multiplies the logits: a control that makes a model surer and changes nothing inside it.
    """

    def __init__(
        self, model: LanguageModel, contexts: Rows, answers: Rows, sharpness: float = 1.0, progress: Progress = SILENT
    ) -> None:
        self.stream = Stream(model)
        self._model, self._contexts, self._answers = model, contexts, answers
        self._sharpness, self._progress = sharpness, progress

    def scores(self) -> tuple[np.ndarray, np.ndarray]:
        """-(dLoss/dH) . O for each (answer, edge), and each answer's loss. One pass forward and one back."""
        sources, destinations = map(list, zip(*self.stream.edges, strict=True))
        scores, losses = [], []
        for part in self._parts():
            inputs: list[Tensor] = []
            with self._model.in_use(), torch.enable_grad(), self.stream.tapped(partial(_own_copy, inputs)) as source:
                loss = self._losses(part)
                gradients = torch.autograd.grad(loss.sum(), inputs)
            written = torch.stack([source(number) for number in range(len(inputs))], 1).flatten(2).float()
            slopes = written @ torch.stack(gradients, 1).flatten(2).float().mT
            scores.append(-slopes[:, sources, destinations])
            losses.append(loss.detach())
        found = torch.cat(scores).cpu().numpy()
        if not np.isfinite(found).all():
            raise CutawayError(f"{self._model.name} gives NaN. Check its weights, or set dtype to float32.")
        return found, torch.cat(losses).cpu().numpy()

    def loss_without(self, edge: int, share: float = 1.0) -> np.ndarray:
        """Each answer's loss when the edge's destination reads H - share O. Nothing else is edited."""
        origin, destination = self.stream.edges[edge]

        def remove(number: int, stream: Tensor, source: Callable[[int], Tensor]) -> Tensor:
            return stream - share * source(origin) if number == destination else stream

        losses = []
        for part in self._parts():
            with self._model.in_use(), self.stream.tapped(remove):
                losses.append(self._losses(part))
        return torch.cat(losses).cpu().numpy()

    def _losses(self, part: slice) -> Tensor:
        output, tokens, mask = answer_logits(self._model, self._contexts[part], self._answers[part])
        logits = (self._sharpness * output.logits).flatten(0, 1)
        each = torch.nn.functional.cross_entropy(logits, tokens.flatten(), reduction="none").view_as(tokens)
        return each.masked_fill(~mask, 0).sum(1) / mask.sum(1)

    def _parts(self) -> Iterator[slice]:
        config, answer = self._model.config, max(map(len, self._answers))
        stream = (max(map(len, self._contexts)) + answer) * len(self.stream.sources) * config.hidden_size
        size = max(1, _VALUES_AT_ONCE // max(stream, answer * config.vocab_size))
        for start in range(0, len(self._contexts), size):
            self._progress.check()
            yield slice(start, start + size)


def _own_copy(kept: list[Tensor], _number: int, stream: Tensor, _source: object) -> Tensor:
    """The gradient of a copy is that through its reader's branch alone. The stream's own would hold all later ones."""
    kept.append(stream.clone() if stream.requires_grad else stream.detach().requires_grad_())
    return kept[-1]
