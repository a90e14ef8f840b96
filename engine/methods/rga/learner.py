"""A classifier whose last layers learn. The frozen layers run once for each text, and their output is kept."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from cutaway.engine.models.batching import Batcher, token_bytes
from cutaway.engine.models.classifier import TextClassifier
from cutaway.engine.models.devices import free_memory
from cutaway.engine.models.files import reading
from cutaway.engine.models.hooks import hooked
from cutaway.engine.models.memory import require_room
from cutaway.engine.progress import Progress

Weights = Mapping[str, Tensor]
_BATCH = 32
_BERT_LAYERS = ("BertLayer", "RobertaLayer", "XLMRobertaLayer", "ElectraLayer")


class Learner:
    """Dropout stays off, so that the model agrees with itself and RGA's weight starts at 1."""

    def __init__(self, classifier: TextClassifier, layers: int, max_tokens: int, progress: Progress) -> None:
        self.classifier, self.network, self.progress = classifier, classifier.network.eval(), progress
        self._max_tokens = max_tokens
        self._blocks = _blocks_of(self.network)
        self.frozen = max(0, len(self._blocks) - layers) if layers else 0
        body = set(self.network.base_model.parameters())
        late = {weight for block in self._blocks[self.frozen :] for weight in block.parameters()}
        self.weights: dict[str, nn.Parameter] = {}
        for name, weight in self.network.named_parameters():
            weight.requires_grad_(not self.frozen or weight in late or weight not in body or "pooler." in name)
            if weight.requires_grad:
                self.weights[name] = weight
        self.head = {name for name, weight in self.weights.items() if weight not in body}
        size = sum(weight.nbytes for weight in self.weights.values())
        require_room(f"Training {classifier.name}", 12 * size, classifier.device)  # Adam, and a copy per repair
        self._ids: dict[str, list[int]] = {}
        self._states: dict[str, Tensor] = {}
        self._wrap: Callable[[Tensor], Any] = lambda states: states
        self._caching: bool | None = None if self.frozen else False  # None until it has been checked

    def prepare(self, texts: Sequence[str]) -> None:
        """Encode the texts, and run the frozen layers on them if their output fits in memory."""
        new = [text for text in dict.fromkeys(texts) if text not in self._ids]
        self._ids |= dict(zip(new, self.classifier.encode(new, self._max_tokens), strict=True))
        new.sort(key=lambda text: len(self._ids[text]))
        if self._caching is None and new:
            trial = [new[0], new[-1]]
            self._caching = self._shortcut_is_exact(trial)
        size = 4 * self.network.get_input_embeddings().weight.shape[1] * sum(len(self._ids[text]) for text in new)
        if self._caching and size < free_memory(self.classifier.device) / 3:
            done = 0
            for count in self._batcher(_BATCH).map(self._keep_states, new):
                self.progress.stage(f"Reading {len(new):,} texts", done := done + count, len(new))

    def logits(self, texts: Sequence[str]) -> Tensor:
        """One batch of prepared texts, with gradients."""
        rows = [self._ids[text] for text in texts]
        if not all(text in self._states for text in texts):
            return self.classifier.logits(rows)
        states = pad_sequence([self._states[text] for text in texts], batch_first=True)
        lengths = torch.tensor([len(row) for row in rows], device=states.device)
        with ExitStack() as stack:
            for block in self._blocks[: self.frozen]:
                stack.enter_context(_forward_as(block, lambda *_, **__: self._wrap(states)))
            if type(last := self._blocks[-1]).__name__ in _BERT_LAYERS:
                stack.enter_context(_forward_as(last, lambda x, *_, **__: self._wrap(_first_token(last, x, lengths))))
            return self.classifier.logits(rows)

    @torch.no_grad()
    def predict(self, texts: Sequence[str]) -> Tensor:
        """The logits of any number of texts, in their order."""
        self.prepare(texts)
        order = torch.tensor(sorted(range(len(texts)), key=lambda row: len(self._ids[texts[row]])))

        def answer(batch: Tensor) -> Tensor:
            self.progress.check()
            return self.logits([texts[row] for row in batch.tolist()])

        parts = self._batcher(4 * _BATCH if self._states else _BATCH).map(answer, order)
        return torch.cat(list(parts))[order.argsort()]

    @torch.no_grad()
    def features(self, texts: Sequence[str]) -> Tensor:
        """What the last linear layer reads, a row per text."""
        self.prepare(texts)
        seen: list[Tensor] = []
        last = [module for module in self.network.modules() if isinstance(module, nn.Linear)][-1]

        def read(batch: Sequence[str]) -> list[Tensor]:
            self.progress.check()
            seen.clear()
            self.logits(batch)
            rows = [row for call in seen for row in call]
            # A decoder scores every position, and answers from the last.
            ends = [len(self._ids[text]) - 1 for text in batch]
            return [row if row.ndim == 1 else row[end] for row, end in zip(rows, ends, strict=True)]

        with hooked([last], lambda _, inputs, __: seen.append(inputs[0])):
            return torch.stack([row for batch in self._batcher(_BATCH).map(read, texts) for row in batch])

    def snapshot(self) -> dict[str, Tensor]:
        return {name: weight.detach().clone() for name, weight in self.weights.items()}

    @torch.no_grad()
    def restore(self, weights: Weights) -> None:
        for name, weight in self.weights.items():
            weight.copy_(weights[name])

    def save(self, weights: Weights, folder: Path) -> None:
        """A Hugging Face folder of the whole classifier with these weights."""
        self.restore(weights)
        with reading(self.classifier.name):
            self.network.save_pretrained(folder)
            self.classifier.tokenizer.save_pretrained(folder)

    def _batcher(self, on_cpu: int) -> Batcher:
        return Batcher.fitted(self.network, self._max_tokens * token_bytes(self.network), cpu=on_cpu, gpu=512)

    @torch.no_grad()
    def _keep_states(self, texts: Sequence[str]) -> int:
        """Returns how many texts that was."""

        def keep(_index: int, _inputs: Any, output: Any) -> None:
            if isinstance(output, tuple):
                rest = [None] * (len(output) - 1)
                self._wrap, output = (lambda states: (states, *rest)), output[0]
            for text, states in zip(texts, output, strict=True):
                self._states[text] = states[: len(self._ids[text])].clone()
            raise _Kept

        try:
            with hooked([self._blocks[self.frozen - 1]], keep):
                self.classifier.logits([self._ids[text] for text in texts])
        except _Kept:
            pass
        return len(texts)

    @torch.no_grad()
    def _shortcut_is_exact(self, texts: Sequence[str]) -> bool:
        """Some families pass more than the states from layer to layer. Those run whole."""
        whole = self.logits(texts)
        try:
            self._keep_states(texts)
            return torch.allclose(self.logits(texts), whole, atol=1e-4)
        except (RuntimeError, TypeError, ValueError, AttributeError, IndexError):
            return False
        finally:
            self._states.clear()


class _Kept(Exception):
    """Ends a pass once the frozen layers have run."""


def _blocks_of(network: Any) -> list[nn.Module]:
    count = getattr(network.config, "num_hidden_layers", None)
    lists = (module for module in network.base_model.modules() if isinstance(module, nn.ModuleList))
    return list(next((blocks for blocks in lists if len(blocks) == count), []))


@contextmanager
def _forward_as(module: Any, forward: Callable[..., Any]) -> Iterator[None]:
    module.forward = forward
    try:
        yield
    finally:
        del module.forward


def _first_token(layer: Any, states: Tensor, lengths: Tensor) -> Tensor:
    """A BERT layer's output at the one position that its classifier reads.

    With one query, the key and value matrices can act on the query and on the mixture, and not on every token.
    """
    attention, first = layer.attention.self, states[:, 0]
    heads = (attention.num_attention_heads, -1)
    query = attention.query(first).unflatten(1, heads)
    probe = torch.einsum("bhd,hdw->bhw", query, attention.key.weight.unflatten(0, heads))
    scores = probe @ states.mT / math.sqrt(query.shape[-1])  # the keys' bias shifts all scores alike
    padding = torch.arange(states.shape[1], device=states.device) >= lengths[:, None, None]
    mixture = scores.masked_fill(padding, -math.inf).softmax(-1) @ states
    values = torch.einsum("bhw,hdw->bhd", mixture, attention.value.weight.unflatten(0, heads))
    return layer.feed_forward_chunk(layer.attention.output(values.flatten(1) + attention.value.bias, first))[:, None]
