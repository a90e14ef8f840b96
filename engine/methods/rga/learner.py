"""A classifier whose last layers learn. The frozen layers run once for each text, and their output is kept."""

import copy
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModel, AutoModelForSequenceClassification, PreTrainedModel

from cutaway.engine.errors import CutawayError, listing
from cutaway.engine.methods.rga.suspects import class_numbers, labelled_rows
from cutaway.engine.models import hub
from cutaway.engine.models.batching import Batcher, token_bytes
from cutaway.engine.models.classifier import TextClassifier, load_classifier
from cutaway.engine.models.devices import choose_device, free_memory
from cutaway.engine.models.embedding import DEFAULT_ENCODER
from cutaway.engine.models.files import name_of, outline, read_config, read_tokenizer, read_weights, reading, unpack
from cutaway.engine.models.hooks import hooked
from cutaway.engine.models.memory import require_room
from cutaway.engine.progress import SILENT, Progress
from cutaway.engine.training.loop import batches, seeded, train

Weights = Mapping[str, Tensor]
_BATCH = 32
_HEAD_SPEED = 5  # a new head has further to go
_BERT_LAYERS = ("BertLayer", "RobertaLayer", "XLMRobertaLayer", "ElectraLayer")


class Learner:
    """A classifier whose head and last `layers` learn, or with 0 every weight. `unlearn` repairs one in place.

    Dropout stays off, so that the model agrees with itself and RGA's weight starts at 1.
    """

    def __init__(self, classifier: TextClassifier, layers: int, max_tokens: int, progress: Progress) -> None:
        if layers < 0 or max_tokens < 1:
            raise CutawayError(
                f"trained_layers must be 0 or more, and max_tokens above 0. Found {layers}, {max_tokens}."
            )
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

    @classmethod
    def of_classifier(
        cls,
        model: Any,
        *,
        trained_layers: int = 1,
        max_tokens: int = 128,
        device: str = "auto",
        progress: Progress = SILENT,
    ) -> Self:
        """On a private copy of a sequence classifier: an id, a folder, a pipeline or a (model, tokenizer) pair."""
        classifier = load_classifier(model, device, "float32", progress)
        config = classifier.network.config
        is_multi_label = config.problem_type == "multi_label_classification" and config.num_labels > 1
        if is_multi_label or config.problem_type == "regression":
            raise CutawayError(f"{classifier.name} does not choose one class for a text, which the repair needs.")
        return cls(classifier.trainable_copy(), trained_layers, max_tokens, progress)

    @classmethod
    def for_classes(
        cls,
        model: Any,
        classes: Sequence[str],
        *,
        trained_layers: int = 1,
        max_tokens: int = 128,
        seed: int = 0,
        device: str = "auto",
        progress: Progress = SILENT,
    ) -> Self:
        """A copy to `fit`. A classifier of these classes keeps its head, and any other model gets a new one."""
        with seeded(seed):
            if _classifies(_config_of(model, progress), classes):
                return cls.of_classifier(
                    model, trained_layers=trained_layers, max_tokens=max_tokens, device=device, progress=progress
                )
            return cls(_with_new_head(model, classes, device, progress), trained_layers, max_tokens, progress)

    def fit(
        self,
        texts: Iterable[str],
        labels: Iterable[int | str],
        *,
        epochs: int = 4,
        learning_rate: float | None = None,
        seed: int = 0,
        stage: str = "Training",
    ) -> None:
        """Ordinary training. The default rate is 0.0005, or 0.00005 for a whole model."""
        rows, numbers = labelled_rows(texts, labels, self.classifier.labels)
        self.prepare(rows.tolist())
        targets, order = torch.tensor(numbers, device=self.classifier.device), batches(len(rows), _BATCH, seed)
        rate = learning_rate or (5e-4 if self.frozen else 5e-5)
        groups = [
            {"params": [w for name, w in self.weights.items() if (name in self.head) == in_head], "lr": rate * speed}
            for in_head, speed in ((False, 1), (True, _HEAD_SPEED))
        ]

        def loss(_step: int) -> Tensor:
            batch = next(order)
            return cross_entropy(self.logits(rows[batch.numpy()].tolist()), targets[batch])

        train(
            nn.ParameterList(self.weights.values()),
            loss,
            steps=epochs * math.ceil(len(rows) / _BATCH),
            optimizer=torch.optim.AdamW(groups, weight_decay=0.0, fused=True),
            progress=self.progress,
            stage=stage,
            curve=stage,
        )

    def pretrained_weights(self, base_model: Any) -> dict[str, Tensor]:
        """The weights of the model that the classifier was trained from, under the names that they have here."""
        device = self.classifier.device
        with seeded(0):
            encoder, _, name, _ = _encoder(base_model, str(device), self.progress)
        own, theirs = dict(self.network.base_model.named_parameters()), encoder.state_dict()
        shared = [key for key in own if not key.startswith("pooler.") and "word_embeddings" not in key]
        if odd := [key for key in shared if key not in theirs or theirs[key].shape != own[key].shape]:
            raise CutawayError(
                f"{self.classifier.name} was not trained from {name}: their weights differ in name or shape "
                f"({listing(odd, most=2)}). Name the model that it was trained from as base_model, or leave that empty."
            )
        return {f"{self.network.base_model_prefix}.{key}": theirs[key].to(device) for key in shared}

    def prepare(self, texts: Sequence[str]) -> None:
        """Encode the texts, and run the frozen layers on them if their output fits in memory."""
        new = [text for text in dict.fromkeys(texts) if text not in self._ids]
        self._ids |= dict(zip(new, self.classifier.encode(new, self._max_tokens), strict=True))
        new.sort(key=lambda text: len(self._ids[text]))
        if self._caching is None and new:
            ends = [new[0], new[-1]]
            self._caching = self._shortcut_is_exact(ends)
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
            raise _StopPass

        try:
            with hooked([self._blocks[self.frozen - 1]], keep):
                self.classifier.logits([self._ids[text] for text in texts])
        except _StopPass:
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


class _StopPass(Exception):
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
    projected = torch.einsum("bhd,hdw->bhw", query, attention.key.weight.unflatten(0, heads))
    scores = projected @ states.mT / math.sqrt(query.shape[-1])  # the keys' bias shifts all scores alike
    padding = torch.arange(states.shape[1], device=states.device) >= lengths[:, None, None]
    mixture = scores.masked_fill(padding, -math.inf).softmax(-1) @ states
    values = torch.einsum("bhw,hdw->bhd", mixture, attention.value.weight.unflatten(0, heads))
    return layer.feed_forward_chunk(layer.attention.output(values.flatten(1) + attention.value.bias, first))[:, None]


def _config_of(model: Any, progress: Progress) -> Any:
    if not isinstance(model, str | Path):
        network, _ = unpack(model)
        if not isinstance(network, PreTrainedModel):
            raise CutawayError(f"A {type(network).__name__} is not a transformers model. Pass one, or its name.")
        config = copy.deepcopy(network.config)
        config.architectures = [type(network).__name__]
        return config
    return read_config(str(model), progress)


def _classifies(config: Any, classes: Sequence[str]) -> bool:
    if not any(name.endswith("ForSequenceClassification") for name in config.architectures or []):
        return False
    labels = [str(label) for _, label in sorted(config.id2label.items())]
    return set(class_numbers(classes, labels).values()) == set(range(len(labels)))


def _encoder(model: Any, device: str, progress: Progress) -> tuple[Any, Any, str, str | None]:
    """(The network without any head, its tokenizer, its name, its revision)."""
    config = _config_of(model, progress)
    if not isinstance(model, str | Path):
        network, tokenizer = unpack(model)
        return network.base_model, tokenizer, name_of(network), None
    reference, chosen = str(model), choose_device(device)
    with reading(reference):
        size = 4 * outline(AutoModel, config).num_parameters()
    require_room(reference, 3 * size, chosen)  # the encoder, the classifier and room to train
    folder = hub.fetch_model(reference, progress)
    progress.stage(f"Loading {reference}")
    with reading(reference):
        network = read_weights(AutoModel, folder, chosen, torch.float32, reference, unused="pooler.")
        return network, read_tokenizer(folder), *hub.identity(reference, folder)


def _with_new_head(model: Any, classes: Sequence[str], device: str, progress: Progress) -> TextClassifier:
    encoder, tokenizer, name, revision = _encoder(model, device, progress)
    if tokenizer is None:
        raise CutawayError("A loaded encoder needs its tokenizer. Pass tokenizer=… as well.")
    config = copy.deepcopy(encoder.config)
    config.id2label = dict(enumerate(classes))
    config.label2id = {label: place for place, label in enumerate(classes)}
    config.problem_type = None
    if getattr(config, "pad_token_id", None) is None:
        config.pad_token_id = tokenizer.eos_token_id
    if type(config) not in AutoModelForSequenceClassification._model_mapping or config.is_encoder_decoder:
        raise CutawayError(f"{name} cannot become a text classifier. Choose an encoder such as {DEFAULT_ENCODER}.")
    network = AutoModelForSequenceClassification.from_config(config, dtype=torch.float32)
    network.base_model.load_state_dict(encoder.state_dict(), strict=False)  # only one of them may have a pooler
    return TextClassifier(network.to(encoder.device).eval(), tokenizer, name, revision)
