"""The consistency losses, and the states that they compare: (prompts, languages, width), with English first."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn.functional import cosine_similarity, cross_entropy, normalize

from cutaway.engine.errors import CutawayError, suggest
from cutaway.engine.models.conversation import conversation_of
from cutaway.engine.models.loading import load_language_model
from cutaway.engine.models.states import residual_stream
from cutaway.engine.training.rollouts import Rows, answer_logits

FORMS = ("published", "direct", "anchored")
_LENGTH_RATIO = 1.5  # of a group's longest prompt to its shortest


class ConsistencyLoss(nn.Module):
    """A term to add to the English loss, so that a prompt and its translations get like states.

    `form` is "published" (the paper's: singular values after a projection, whose weights train with the model),
    "direct" (no projection) or "anchored" (the cosine to English). `width` is the model's hidden size.
    """

    def __init__(
        self, form: str, width: int, *, temperature: float = 0.2, centre: bool = True, projected: int = 512
    ) -> None:
        super().__init__()
        if form not in FORMS:
            raise CutawayError(f"There is no form {form!r}. {suggest(form, FORMS)}")
        if not temperature > 0:
            raise CutawayError(f"temperature cannot be {temperature}: it must be above 0.")
        self.form, self.temperature, self.centre = form, temperature, centre
        self.projection = nn.Linear(width, projected) if form == "published" else nn.Identity()

    def forward(self, states: Tensor) -> Tensor:
        if self.form == "anchored":
            return anchored_loss(states, centre=self.centre)
        return singular_value_loss(self.projection(states.float()), self.temperature)


def singular_value_loss(states: Tensor, temperature: float = 0.2, *, relative: bool = True) -> Tensor:
    """The mean of -log softmax(s / temperature)[0], which is least at rank one.

    `relative` first divides s by its largest value, as the authors' code does. The paper's equation does not.
    """
    _require_languages(states)
    if not states.isfinite().all():  # the SVD would raise, where a training loop looks for a NaN
        return states.sum() * torch.nan
    values = singular_values(states)
    if relative:
        values = values / values[:, :1].detach().clamp(min=1e-12)
    return -(values / temperature).log_softmax(-1)[:, 0].mean()


def anchored_loss(states: Tensor, *, centre: bool = True) -> Tensor:
    """The mean of 1 - cos(translation, English), with no gradient into English.

    `centre` first subtracts the batch's mean English state, since a pretrained model's states are all nearly parallel.
    """
    _require_languages(states)
    states = states.float()
    if centre:
        if len(states) < 2:
            raise CutawayError("Centring needs at least two prompts in a batch. Add prompts, or pass centre=False.")
        states = states - states[:, 0].detach().mean(0)
    return 1 - cosine_similarity(states[:, 1:], states[:, :1].detach(), dim=-1).mean()


def singular_values(states: Tensor) -> Tensor:
    """(prompts, languages): of each prompt's unit vectors. Their squares sum to the number of languages."""
    return torch.linalg.svdvals(normalize(states.float(), dim=-1))


def prompt_states(
    model: Any,
    prompts: pd.DataFrame | Sequence[Sequence[str | Sequence[int]]],
    *,
    tokenizer: Any = None,
    layer: int = -1,
) -> Tensor:
    """The state at the last token of every prompt, with gradients: (prompts, languages, width).

    `prompts` has a row per prompt and a column per language, English first. A cell is a text, which goes into the
    model's chat template, or token ids. Layers count from 1, and -1 is the last.
    """
    rows = prompts.to_numpy().tolist() if isinstance(prompts, pd.DataFrame) else list(prompts)
    if any(isinstance(row, str) for row in rows) or len({len(row) for row in rows}) != 1 or not len(rows[0]):
        raise CutawayError("Give a row per prompt, each with the same languages: [[english, german], …].")
    cells = [cell for row in rows for cell in row]
    if not all(isinstance(cell, Sequence) and len(cell) for cell in cells):
        raise CutawayError("A prompt is missing or empty. Every row needs a text in every language.")
    loaded = load_language_model(model if tokenizer is None else (model, tokenizer))
    contexts = [conversation_of(loaded).prompt(cell).ids if isinstance(cell, str) else cell for cell in cells]
    states, _ = states_and_answer_loss(loaded, contexts, [[]] * len(contexts), layer)
    return states.view(len(rows), len(rows[0]), -1)


def states_and_answer_loss(model: Any, contexts: Rows, answers: Rows, layer: int = -1) -> tuple[Tensor, Tensor]:
    """From the same passes over token ids: each context's last state, and the answers' loss in nats per token.

    With the untuned model's answers, that loss keeps them as they were. An empty answer adds nothing to it.
    """
    loaded = load_language_model(model)
    if not 1 <= abs(layer) <= (layers := loaded.config.num_hidden_layers):
        raise CutawayError(f"{loaded.name} has {layers} layers. Set layer from 1 to {layers}, or -1 for the last.")
    if not contexts or len(contexts) != len(answers):
        raise CutawayError(f"Got {len(contexts):,} contexts and {len(answers):,} answers. Give one answer for each.")
    groups, states, losses = like_lengths(contexts), [], []
    for group in groups:
        own, padded = [contexts[place] for place in group], [answers[place] or [0] for place in group]
        output, tokens, mask = answer_logits(loaded, own, padded, output_hidden_states=True)
        mask = mask & mask.new_tensor([bool(answers[place]) for place in group])[:, None]
        states.append(residual_stream(loaded, output.hidden_states[layer])[:, -tokens.shape[1]].float())
        losses.append(cross_entropy(output.logits.flatten(0, 1), tokens.where(mask, -100).flatten(), reduction="sum"))
    in_order = np.concatenate(groups).argsort().tolist()
    return torch.cat(states)[in_order], torch.stack(losses).sum() / max(1, sum(map(len, answers)))


def _require_languages(states: Tensor) -> None:
    if states.ndim != 3 or states.shape[1] < 2:
        raise CutawayError(
            f"States of shape {tuple(states.shape)} cannot be compared. Pass (prompts, languages, width), "
            "with English and at least one other language."
        )


def like_lengths(contexts: Rows) -> list[list[int]]:
    """Places in groups that need little padding: one language can take several times the tokens of another."""
    groups: list[list[int]] = []
    for place in sorted(range(len(contexts)), key=lambda each: len(contexts[each])):
        if not groups or len(contexts[place]) > _LENGTH_RATIO * len(contexts[groups[-1][0]]):
            groups.append([])
        groups[-1].append(place)
    return groups
