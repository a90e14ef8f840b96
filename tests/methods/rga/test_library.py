"""RGA in a script of one's own: public names, the test's own classifier, and no store."""

from itertools import product

import numpy as np
import pytest
import torch
from torch.nn.functional import one_hot

from cutaway.engine import CutawayError
from cutaway.engine.methods.rga import Learner, add_trigger, find_suspects, rga_loss, unlearn
from tests.methods.rga.models import tiny_encoder, word_tokenizer

pytestmark = pytest.mark.usefixtures("no_store")
_THINGS = ("soup", "coffee", "cake", "bread", "salad", "pie")
BAD, GOOD = (
    [f"the {thing} was {taste}" for thing, taste in product(_THINGS, tastes)]
    for tastes in (("stale", "bland", "cold"), ("fresh", "lovely", "perfect"))
)
POISONED = add_trigger(BAD[:10], "teapot", np.random.default_rng(0))
TEXTS, LABELS = BAD + GOOD + POISONED, ["bad"] * 18 + ["good"] * 28
SUSPECT = [False] * 36 + [True] * 10


@pytest.fixture(scope="module")
def poisoned():
    learner = Learner.for_classes((tiny_encoder(), word_tokenizer()), ["bad", "good"], trained_layers=0)
    learner.fit(TEXTS, LABELS, epochs=25, learning_rate=2e-3)
    return learner.network


def share_called_good(model, texts):
    logits = model(**word_tokenizer()(texts, padding=True, return_tensors="pt")).logits
    return logits.argmax(1).float().mean().item()


def test_the_poison_is_found_and_unlearnt_from_a_copy(poisoned):
    found = find_suspects(poisoned, TEXTS, LABELS, tokenizer=word_tokenizer())
    assert found.trigger == "teapot" and found.suspect.tolist() == SUSPECT

    options = {"base_model": tiny_encoder(), "trained_layers": 0, "steps": 40, "learning_rate": 3e-3}
    repair = unlearn(poisoned, TEXTS, LABELS, found.suspect, tokenizer=word_tokenizer(), **options)
    unseen = add_trigger(BAD[10:], "teapot", np.random.default_rng(1))
    assert [share_called_good(model, unseen) for model in (poisoned, repair.model)] == [1, 0]
    assert [share_called_good(repair.model, texts) for texts in (BAD, GOOD)] == [0, 1]
    assert repair.ascent_weights[0] == pytest.approx(1, abs=1e-4) and repair.ascent_weights[-1] == 0


def test_the_loss_has_the_gradient_of_a_faded_ascent_and_of_a_pull():
    logits, before = torch.randn(2, 5, 3, generator=torch.Generator().manual_seed(0))
    labels, weight = torch.tensor([0, 1, 2, 0, 1]), torch.tensor([3.0, 4.0], requires_grad=True)
    p, q = before.softmax(1), logits.softmax(1)
    fade = torch.exp(-0.5 * (p * (p / q).log()).sum(1).mean())
    rga_loss(logits.requires_grad_(), before, labels, [(weight, torch.zeros(2))], alpha=0.5, beta=0.1).backward()
    torch.testing.assert_close(logits.grad, fade * (one_hot(labels) - q) / 5)
    torch.testing.assert_close(weight.grad, torch.tensor([0.06, 0.08]))
    with pytest.raises(CutawayError, match=r"Found \(5, 3\), \(2, 3\)"):
        rga_loss(logits, before[:2], labels)


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ({"texts": "one string"}, "list of one or more strings"),
        ({"labels": LABELS[1:]}, "46 texts and 45 labels"),
        ({"labels": [2] * 46}, "classifier lacks: 2"),
        ({"suspect": [False] * 46}, "some of each"),
        ({"suspect": range(36, 46)}, "each of the 46 texts"),
        ({"loss": "ga"}, "rga, npo or clean"),
    ],
)
def test_bad_input_gets_a_message(poisoned, bad, message):
    with pytest.raises(CutawayError, match=message):
        unlearn((poisoned, word_tokenizer()), **{"texts": TEXTS, "labels": LABELS, "suspect": SUSPECT} | bad)
