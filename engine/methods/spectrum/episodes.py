"""A task as tokens, and the loss on its outputs alone. Parts are encoded apart, alike in tuning and in scoring."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from random import Random

import torch
from torch import Tensor

from cutaway.engine.errors import CutawayError
from cutaway.engine.methods.spectrum.tasks import Pair, Task
from cutaway.engine.models.generation import require_fit, stop_tokens
from cutaway.engine.models.language_model import LanguageModel
from cutaway.engine.models.tokens import encode_turn, render_chat, template_around
from cutaway.engine.text import whole_characters

_SYSTEM = "Reply with one random output and nothing else."
_REQUEST = "Give one output."
_MARK = "\ue000"


@dataclass(frozen=True)
class Episode:
    ids: list[int]
    owners: list[int]  # for each token, the number of the output that it belongs to, from 1; 0 if it takes no loss


class Format:
    """Labelled lines for a base model, and turns for a model with a chat template."""

    def __init__(self, model: LanguageModel) -> None:
        self.model, self.is_chat = model, bool(model.tokenizer.chat_template)
        self._encode = cache(self._ids)
        if not self.is_chat:
            self._start, self.end = self._ids(template_around(model.tokenizer)[0], markup=True), self._ids("\n")
            if not self.end:
                raise CutawayError(f"{model.name} has no token for a line break, which ends an output. Choose another.")
            return
        turns = [{"role": role, "content": _MARK} for role in ("user", "assistant", "user")]
        parts = render_chat(model.tokenizer, turns).split(_MARK)
        if len(parts) != 4 or not parts[2]:
            raise CutawayError(f"The chat template of {model.name} does not keep turns apart. Choose another model.")
        between, self._reply = (self._ids(part, markup=True) for part in parts[2:])
        stops = stop_tokens(model)
        cut = next((n for n, token in enumerate(between) if token in stops), 0) + 1
        self.end, self._next_turn = between[:cut], between[cut:]

    def output(self, text: str) -> list[int]:
        """With its end marker, so that "1" does not take the mass of "10"."""
        return self._encode(text if self.is_chat else f" {text}") + self.end

    def opening(self, description: str, given: str) -> list[int]:
        """All that comes before the first output."""
        if self.is_chat:
            return encode_turn(self.model.tokenizer, _SYSTEM, f"{description}\n{given or _REQUEST}".strip())
        return self._start + (self._ids(f"Description: {description}\n") if description else []) + self.lead(given)

    def lead(self, given: str) -> list[int]:
        """What stands between one output's end and the next output."""
        if self.is_chat:
            return self._next_turn + self._encode(given or _REQUEST) + self._reply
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


def training_episode(form: Format, task: Task, random: Random, most_tokens: int, drop: float) -> Episode:
    pairs = task.draw(random, max(2, most_tokens // 3))
    is_dropped = random.random() < drop and len(pairs) > 1
    return form.episode("" if is_dropped else random.choice(task.descriptions), pairs, most_tokens)


def output_logits(model: LanguageModel, episodes: Sequence[Episode]) -> tuple[Tensor, Tensor]:
    """The logits that predict each output token, and those tokens, episode after episode."""
    width = max(len(episode.ids) for episode in episodes)
    require_fit(model, width, 0)
    rows = [[part + [0] * (width - len(part)) for part in (each.ids, each.owners)] for each in episodes]
    ids, owners = torch.tensor(rows).unbind(1)
    # Found on the CPU, since indexing by a mask would make a GPU wait.
    scored = tuple(places.to(model.device) for places in owners[:, 1:].nonzero(as_tuple=True))
    ids = ids.to(model.device)
    # The head is a large part of a small model, so it is shown these positions alone. Padding follows them all.
    head = model.network.get_output_embeddings()
    with head.register_forward_pre_hook(lambda _, given: (given[0][scored][None],)):
        logits = model.network(input_ids=ids[:, :-1], use_cache=False).logits[0]
    return logits.float(), ids[:, 1:][scored]


def output_loss(model: LanguageModel, episodes: Sequence[Episode]) -> Tensor:
    """Spectrum Tuning's loss: nats per token, over the outputs and their end markers."""
    return torch.nn.functional.cross_entropy(*output_logits(model, episodes))
