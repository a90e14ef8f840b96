"""CaPPO in a loop of the caller's own, and its measures on the caller's models."""

import pytest
import torch

from cutaway.engine import CutawayError
from cutaway.engine.methods.cappo import CaPPOLoss, ReferenceModel
from tests.support.tiny import tiny_network, tiny_tokenizer

pytestmark = pytest.mark.usefixtures("no_store")


def trained_bandit(make_loss):
    """Eight answers, of which the first alone is rewarded."""
    logits = torch.zeros(1, 8, requires_grad=True)
    reference, loss, optimizer = logits.detach().log_softmax(-1), make_loss(logits), torch.optim.Adam([logits], 0.1)
    for _ in range(80):
        policy = logits.log_softmax(-1)
        optimizer.zero_grad()
        loss(policy.exp()[0, 0], policy, reference).backward()
        optimizer.step()
    return logits.detach().softmax(-1)[0]


def test_it_earns_reward_and_keeps_the_answers_that_plain_ascent_loses():
    plain = trained_bandit(lambda _: lambda surrogate, *_: -surrogate)
    kept = trained_bandit(lambda logits: CaPPOLoss([logits], floor=0.5))
    assert plain[0] > 0.99 and kept[0] > 1.5 / 8 and kept.min() > 20 * plain.min()


def test_a_model_keeps_all_of_its_own_support_and_another_does_not():
    own, other = ((tiny_network(seed=seed), tiny_tokenizer()) for seed in (0, 1))
    reference, prompts = ReferenceModel(own, max_tokens=4), ["Rye?", "When do you open?"] * 10
    same, moved = reference.compare(own, prompts), reference.compare(other, prompts)
    assert same.srr == 0.95 and same.policies["kl"].tolist() == pytest.approx([0, 0], abs=1e-6)
    assert moved.srr < 0.5 and moved.srr == (moved.support["after"] >= moved.threshold).mean()


def test_bad_input_is_named():
    with pytest.raises(CutawayError, match="takes a gradient"):
        CaPPOLoss([torch.zeros(2)])
    with pytest.raises(CutawayError, match=r"\(2, 3\) and \(2, 4\)"):
        CaPPOLoss([torch.zeros(2, requires_grad=True)])(torch.tensor(0.0), torch.zeros(2, 3), torch.zeros(2, 4))
