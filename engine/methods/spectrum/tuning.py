"""Spectrum Tuning: a task, its episodes as tokens, and the loss on their outputs alone."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from random import Random
from typing import Any, ClassVar

import torch
from torch import Tensor

from cutaway.engine.errors import CutawayError, InputError, listing
from cutaway.engine.models.conversation import conversation_of
from cutaway.engine.models.generation import require_fit
from cutaway.engine.models.language_model import LanguageModel
from cutaway.engine.models.loading import load_language_model
from cutaway.engine.models.tokens import template_around
from cutaway.engine.text import whole_characters

Pair = tuple[str, str]  # an input, which may be empty, and an output
_OTHER_OUTPUTS = 20  # of a task, offered beside an input's own
_SYSTEM = "Reply with one random output and nothing else."
_REQUEST = "Give one output."


@dataclass(frozen=True)
class Item:
    """The distribution of outputs for one input. An output is valid if its share is above 0."""

    options: tuple[str, ...]
    shares: tuple[float, ...]
    input: str = ""

    @classmethod
    def weighted(cls, weights: Mapping[Any, float], input: str = "") -> Item:
        total = sum(weights.values())
        if not (0 < total < math.inf and min(weights.values()) >= 0):
            raise InputError(
                f"The outputs have the weights {listing(weights.values())}. Give some above 0, and none below."
            )
        return cls(tuple(map(str, weights)), tuple(weight / total for weight in weights.values()), input)


@dataclass(frozen=True)
class Task:
    """A description, and outputs that are exchangeable draws from one source, perhaps after an input each."""

    MOST_OPTIONS: ClassVar[int] = 100  # of the observed outputs, the commonest are measured

    family: str  # what is held out as a whole
    descriptions: tuple[str, ...]  # the same words, with the options in different orders
    items: tuple[Item, ...]  # the first is the one whose distribution is measured
    samples: tuple[Pair, ...] = ()  # observed pairs, which are then drawn without replacement

    @classmethod
    def from_distribution(cls, description: str, weights: Mapping[Any, float]) -> Task:
        """From each output's probability or count."""
        return cls(description, (description,), (Item.weighted(weights),))

    @classmethod
    def from_outputs(cls, description: str, outputs: Sequence[str | Pair], family: str | None = None) -> Task:
        """From observed outputs, or (input, output) pairs. The target is what follows the commonest input."""
        if isinstance(outputs, str) or not len(outputs):
            raise InputError("A task needs a list of outputs, or of (input, output) pairs. Give at least one.")
        pairs = [each if isinstance(each, tuple) else ("", str(each)) for each in outputs]
        given = Counter(given for given, _ in pairs).most_common(1)[0][0]
        own = dict(Counter(output for each, output in pairs if each == given).most_common(cls.MOST_OPTIONS))
        others = [output for output, _ in Counter(output for _, output in pairs).most_common(_OTHER_OUTPUTS)]
        item = Item.weighted(dict.fromkeys(others, 0) | own, given)
        return cls(family or description, (description,), (item,), tuple(pairs))

    def draw(self, random: Random, count: int) -> list[Pair]:
        """(input, output) pairs."""
        if self.samples:
            return random.sample(self.samples, min(count, len(self.samples)))
        items = random.choices(self.items, k=count)
        return [(item.input, random.choices(item.options, item.shares)[0]) for item in items]


class SpectrumLoss:
    """Spectrum Tuning's loss on a causal model: cross-entropy on a task's outputs and their end markers alone.

        loss = SpectrumLoss(model, tokenizer)
        loss(tasks).backward()

    Each call draws a new episode from each task: its description, then as many outputs as fit in `max_tokens`. A share
    `drop_description` of them has no description, which teaches learning from examples.
    """

    def __init__(
        self, model: Any, tokenizer: Any = None, *, max_tokens: int = 56, drop_description: float = 0.2, seed: int = 0
    ) -> None:
        if max_tokens < 1 or not 0 <= drop_description <= 1:
            raise InputError("max_tokens must be 1 or more, and drop_description a share from 0 to 1. Correct them.")
        self._format, self._random, self._drop = Format.of(model, tokenizer), Random(seed), drop_description
        self._most_tokens = min(max_tokens, self._format.model.context or max_tokens)

    def __call__(self, tasks: Sequence[Task], random: Random | None = None) -> Tensor:
        """Nats per output token. `random` replaces its own generator, as in a run that must resume exactly."""
        return self.on_episodes(self.episodes(tasks, random))

    def episodes(self, tasks: Sequence[Task], random: Random | None = None) -> list[Episode]:
        """An episode for each task."""
        random, episodes = random or self._random, []
        for task in require_tasks(tasks):
            pairs = task.draw(random, max(2, self._most_tokens // 3))
            is_dropped = random.random() < self._drop and len(pairs) > 1
            description = "" if is_dropped else random.choice(task.descriptions)
            episodes.append(self._format.episode(description, pairs, self._most_tokens))
        return episodes

    def on_episodes(self, episodes: Sequence[Episode]) -> Tensor:
        return torch.nn.functional.cross_entropy(*output_logits(self._format.model, episodes))

    def batch(self, tasks: Sequence[Task]) -> dict[str, Tensor]:
        """New episodes as `input_ids`, `attention_mask` and `labels`, for a trainer that takes the loss itself."""
        episodes = self.episodes(tasks)
        ids, owners = _padded(episodes)
        mask = torch.arange(ids.shape[1]) < torch.tensor([len(each.ids) for each in episodes])[:, None]
        return {"input_ids": ids, "attention_mask": mask.long(), "labels": ids.masked_fill(owners == 0, -100)}


@dataclass(frozen=True)
class Episode:
    ids: list[int]
    owners: list[int]  # for each token, the number of the output that it belongs to, from 1; 0 if it takes no loss


class Format:
    """Labelled lines for a base model, and turns for a model with a chat template.

    Parts are encoded apart, alike in tuning and in scoring.
    """

    def __init__(self, model: LanguageModel) -> None:
        self.model, self.is_chat = model, bool(model.tokenizer.chat_template)
        self._encode = cache(self._ids)
        if not self.is_chat:
            self._start, self.end = self._ids(template_around(model.tokenizer)[0], markup=True), self._ids("\n")
            if not self.end:
                raise CutawayError(f"{model.name} has no token for a line break, which ends an output. Choose another.")
            return
        self._conversation = conversation_of(model)
        self._reply, self._next_turn = cache(self._conversation.reply), cache(self._conversation.next_turn)
        # Every output is scored as a last turn would be, so it keeps that turn's opening and end.
        self.end = self._conversation.closing or self._next_turn(_REQUEST)[:1]

    @classmethod
    def of(cls, model: Any, tokenizer: Any) -> Format:
        return cls(load_language_model(model if tokenizer is None else (model, tokenizer)))

    def output(self, text: str) -> list[int]:
        """With its end marker."""
        return (self._reply(text) if self.is_chat else self._encode(f" {text}")) + self.end

    def opening(self, description: str, given: str) -> list[int]:
        """All that comes before the first output."""
        if self.is_chat:
            return self._conversation.instructed(_SYSTEM, f"{description}\n{given or _REQUEST}".strip())
        return self._start + (self._ids(f"Description: {description}\n") if description else []) + self.lead(given)

    def lead(self, given: str) -> list[int]:
        """What stands between one output's end and the next output."""
        if self.is_chat:
            return self._next_turn(given or _REQUEST)[len(self.end) :]
        return self._encode(f"Input: {given}\nOutput:" if given else "Output:")

    def context(self, description: str, pairs: Sequence[Pair], given: str) -> list[int]:
        return self.episode(description, pairs).ids + self.lead(given) if pairs else self.opening(description, given)

    def episode(self, description: str, pairs: Sequence[Pair], most_tokens: int | None = None) -> Episode:
        """As many pairs as fit, and at least one that takes loss. With no description, the first output takes none."""
        ids: list[int] = []
        owners: list[int] = []
        for number, (given, text) in enumerate(pairs, 1):
            lead, output = self.lead(given) if ids else self.opening(description, given), self.output(text)
            if most_tokens and any(owners) and len(ids) + len(lead) + len(output) > most_tokens:
                break
            ids += lead + output
            owners += [0] * len(lead) + [number if description or number > 1 else 0] * len(output)
        return Episode(ids, owners)

    def _ids(self, text: str, *, markup: bool = False) -> list[int]:
        options = {"add_special_tokens": False, "split_special_tokens": not markup, "verbose": False}
        return self.model.tokenizer(whole_characters(text), **options).input_ids


def output_logits(model: LanguageModel, episodes: Sequence[Episode]) -> tuple[Tensor, Tensor]:
    """The logits that predict each output token, and those tokens, episode after episode."""
    ids, owners = _padded(episodes)
    require_fit(model, ids.shape[1], 0)
    # Found on the CPU, since indexing by a mask would make a GPU wait.
    scored = tuple(places.to(model.device) for places in owners[:, 1:].nonzero(as_tuple=True))
    ids = ids.to(model.device)
    # The head is a large part of a small model, so it is shown these positions alone. Padding follows them all.
    head = model.network.get_output_embeddings()
    with head.register_forward_pre_hook(lambda _, given: (given[0][scored][None],)):
        logits = model.network(input_ids=ids[:, :-1], use_cache=False).logits[0]
    return logits.float(), ids[:, 1:][scored]


def require_tasks(tasks: Sequence[Task]) -> Sequence[Task]:
    if not isinstance(tasks, Sequence) or not tasks or not all(isinstance(task, Task) for task in tasks):
        raise InputError(
            "Give a list of one or more tasks. Make each with Task.from_distribution or Task.from_outputs."
        )
    return tasks


def _padded(episodes: Sequence[Episode]) -> tuple[Tensor, ...]:
    width = max(len(episode.ids) for episode in episodes)
    rows = [[part + [0] * (width - len(part)) for part in (each.ids, each.owners)] for each in episodes]
    return torch.tensor(rows).unbind(1)
