"""The consistency losses. Each takes states of shape (prompts, languages, width), with English first."""

import torch
from torch import Tensor, nn
from torch.nn.functional import cosine_similarity, normalize

from cutaway.engine.errors import CutawayError, suggest
from cutaway.engine.methods.mlc.lab.settings import FORMS


def singular_values(states: Tensor) -> Tensor:
    """(prompts, languages): of each prompt's unit vectors. Their squares sum to the number of languages."""
    return torch.linalg.svdvals(normalize(states.float(), dim=-1))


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


class ConsistencyLoss(nn.Module):
    """One of the three forms. `published` has a projection of its own, which trains with the model."""

    def __init__(
        self, form: str, width: int, *, temperature: float = 0.2, centre: bool = True, projected: int = 512
    ) -> None:
        super().__init__()
        if form not in FORMS:
            raise CutawayError(f"There is no form {form!r}. {suggest(form, FORMS)}")
        self.form, self.temperature, self.centre = form, temperature, centre
        self.projection = nn.Linear(width, projected) if form == "published" else nn.Identity()

    def forward(self, states: Tensor) -> Tensor:
        if self.form == "anchored":
            return anchored_loss(states, centre=self.centre)
        return singular_value_loss(self.projection(states.float()), self.temperature)


def _require_languages(states: Tensor) -> None:
    if states.ndim != 3 or states.shape[1] < 2:
        raise CutawayError(
            f"States of shape {tuple(states.shape)} cannot be compared. Pass (prompts, languages, width), "
            "with English and at least one other language."
        )
