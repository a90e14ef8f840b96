"""The DPO loss against its definition, one pair at a time."""

import math

import pytest
import torch

from cutaway.engine.training.dpo import dpo_loss
from cutaway.engine.training.tiny_models import new_language_model, train_tokenizer

CONTEXTS, CHOSEN, REJECTED = [[5, 9, 4], [7]], [[3], [4, 5, 6]], [[8, 2], [1]]


def log_prob(model, context, answer):
    with torch.no_grad():
        scores = model.network(torch.tensor([context + answer])).logits[0, len(context) - 1 :].log_softmax(-1)
    return sum(float(scores[place, token]) for place, token in enumerate(answer))


def test_the_loss_is_the_bradley_terry_one_of_the_log_ratios():
    model, reference = (new_language_model(train_tokenizer(["a"], 257), 16, seed=s, device="cpu") for s in (0, 1))
    ratios = [
        [log_prob(model, context, answer) - log_prob(reference, context, answer) for answer in answers]
        for context, *answers in zip(CONTEXTS, CHOSEN, REJECTED, strict=True)
    ]
    expected = sum(math.log1p(math.exp(-0.5 * (good - bad))) for good, bad in ratios) / 2

    loss = dpo_loss(model, reference, CONTEXTS, CHOSEN, REJECTED, beta=0.5)
    loss.backward()

    assert loss.item() == pytest.approx(expected, abs=1e-4)
    assert model.network.lm_head.weight.grad.any()
    assert reference.network.lm_head.weight.grad is None
    assert dpo_loss(model, model, CONTEXTS, CHOSEN, REJECTED).item() == pytest.approx(math.log(2))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_bfloat16_gives_the_cpus_float32_loss(device):
    def loss(device):
        models = (new_language_model(train_tokenizer(["a"], 257), 16, seed=s, device=device) for s in (0, 1))
        return dpo_loss(*models, CONTEXTS, CHOSEN, REJECTED, beta=0.5)

    with torch.autocast(device, torch.bfloat16):
        mixed = loss(device)
    assert mixed.dtype == torch.float32 and mixed.item() == pytest.approx(loss("cpu").item(), abs=0.05)
