"""PPO for a language model: a critic, generalised advantages and the clipped objective."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from cutaway.engine.models.hooks import hooked
from cutaway.engine.models.language_model import LanguageModel
from cutaway.engine.training.loop import Schedule
from cutaway.engine.training.rollouts import Rows, answer_logits
from cutaway.engine.training.tuning import Tuning, tune

_CLIP = 0.2
_LAMBDA = 0.95
_CRITIC_SHARE = 0.01  # Adam ignores it; it keeps the critic from using up the policy's gradient clip


@dataclass(frozen=True)
class Rollout:
    contexts: Rows
    answers: Rows
    rewards: Tensor


@dataclass(frozen=True)
class Update:
    """One pass over a rollout. `policy` and `reference` are log-probabilities, (answer tokens, vocabulary)."""

    surrogate: Tensor
    policy: Tensor
    reference: Tensor
    rewards: Tensor
    is_first: bool


def clipped_surrogate(log_probs: Tensor, sampled_with: Tensor, advantages: Tensor) -> Tensor:
    """min(rho A, clip(rho) A) for each token, where rho is its probability over the one that it was drawn with."""
    rho = (log_probs - sampled_with).exp()
    return torch.minimum(rho * advantages, rho.clamp(1 - _CLIP, 1 + _CLIP) * advantages)


def generalised_advantages(rewards: Tensor, values: Tensor, mask: Tensor, decay: float = _LAMBDA) -> Tensor:
    """A_t = sum_k decay^k (r + V' - V)_{t+k}, undiscounted. All are (answers, tokens), and V is 0 past the end."""
    values = values * mask
    errors = rewards * mask + nn.functional.pad(values[:, 1:], (0, 1)) - values
    for place in reversed(range(errors.shape[1] - 1)):
        errors[:, place] += decay * errors[:, place + 1]
    return errors


def train_ppo(
    model: LanguageModel,
    reference: LanguageModel,
    roll_out: Callable[[int], Rollout],
    *,
    batches: int,
    passes: int,
    kl_weight: float,
    learning_rate: float,
    schedule: Schedule = "constant",
    objective: Callable[[Update], Tensor] = lambda update: update.surrogate,
    state: dict[str, Any] | None = None,
    **options: Any,
) -> Tuning:
    """Raise `objective` on `roll_out(batch)`, `passes` steps for each. `options` go to `tune`.

    Each token pays `kl_weight` times its log-ratio to the reference, and the last one earns the reward. The critic is
    a linear head on the last hidden state, and sends no gradient into the model.
    """
    head, kept = model.network.get_output_embeddings(), {} if state is None else state
    width = head.weight.shape[1]
    critic = nn.Linear(width, 1, device=model.device)
    for weight in critic.parameters():
        nn.init.zeros_(weight)
    trained = [weight for weight in model.network.parameters() if weight.requires_grad]
    groups: Any = [{"params": trained, "lr": learning_rate}, {"params": list(critic.parameters()), "lr": 0.5 / width}]
    batch: dict[str, Any] = {}

    def loss(step: int) -> Tensor:
        model.network.eval()  # dropout would move rho from 1 before any update
        if is_first := step % passes == 0:
            batch["rollout"] = roll_out(step // passes)
        rollout, states = batch["rollout"], []
        with hooked([head], lambda _, inputs, __: states.append(inputs[0].detach())):
            output, tokens, mask = answer_logits(model, rollout.contexts, rollout.answers)
        with torch.autocast(model.device.type, enabled=False):  # advantages are small differences of values
            values = critic(nn.functional.layer_norm(states[0][:, -mask.shape[1] :].float(), [width]))[..., 0]
        places = mask.nonzero(as_tuple=True)  # found once, since each use of a mask as an index makes a GPU wait
        policy, drawn = output.logits[places].log_softmax(-1), tokens[places][:, None]
        log_probs = policy.gather(1, drawn)[:, 0]
        if is_first:
            with reference.in_use():
                before = answer_logits(reference, rollout.contexts, rollout.answers)[0].logits[places].log_softmax(-1)
                if "reward_units" not in kept:
                    kept["reward_units"] = _units(rollout.rewards)
                (centre, unit), paid = kept["reward_units"], torch.zeros_like(values)
                paid[places] = -kl_weight * (log_probs - before.gather(1, drawn)[:, 0])
                paid.scatter_add_(1, mask.sum(1, keepdim=True) - 1, rollout.rewards.to(values)[:, None] - centre)
                gains = generalised_advantages(paid / unit, values, mask)[places]
                batch.update(before=before, old=log_probs.detach(), returns=gains + values[places])
                batch["advantages"] = (gains - gains.mean()) / (gains.std() + 1e-6)
        surrogate = clipped_surrogate(log_probs, batch["old"], batch["advantages"]).mean()
        misfit = (values[places] - batch["returns"]).square().mean()
        return _CRITIC_SHARE * misfit - objective(Update(surrogate, policy, batch["before"], rollout.rewards, is_first))

    return tune(
        nn.ModuleList([model.network, critic]),
        loss,
        steps=batches * passes,
        stride=passes,
        state=kept,
        optimizer=torch.optim.AdamW(groups, weight_decay=0.0, fused=True),
        curve=None,
        schedule=schedule,
        **options,
    )


def _units(rewards: Tensor) -> list[float]:
    """The critic works in the first batch's centre and spread, so it learns as fast at any scale of reward."""
    is_constant = bool((rewards == rewards[0]).all())  # their deviation would be rounding error, not 0
    return [float(rewards.mean()), 1.0 if is_constant else float(rewards.std())]
