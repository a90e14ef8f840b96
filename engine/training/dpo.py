"""Direct preference optimisation (Rafailov et al., 2023)."""

import torch
from torch import Tensor

from cutaway.engine.models.language_model import LanguageModel
from cutaway.engine.training.rollouts import Rows, answer_log_probs


def dpo_loss(
    model: LanguageModel, reference: LanguageModel, contexts: Rows, chosen: Rows, rejected: Rows, beta: float = 0.1
) -> Tensor:
    """The mean of -log sigmoid(beta (r(chosen) - r(rejected))), where r = log model - log reference."""
    both = [*contexts, *contexts], [*chosen, *rejected]
    with reference.in_use():
        before = answer_log_probs(reference, *both).sum(1)
    model.network.eval()  # dropout would make the model differ from its reference before any step
    good, bad = (answer_log_probs(model, *both).sum(1) - before).chunk(2)
    return -torch.nn.functional.logsigmoid(beta * (good - bad)).mean()
