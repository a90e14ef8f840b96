"""SLHF on the caller's own table, and in a training loop of the caller's own."""

import copy

import numpy as np
import pytest
import torch

from cutaway.engine import CutawayError
from cutaway.engine.methods.slhf import StackelbergGame, make_judge, nash, refine, stackelberg
from tests.support.tiny import tiny_network, tiny_tokenizer

pytestmark = pytest.mark.usefixtures("no_store")


def test_rock_paper_scissors():
    beats = [[0.5, 0, 1], [1, 0.5, 0], [0, 1, 0.5]]
    np.testing.assert_allclose(nash(beats), 1 / 3)
    assert stackelberg(beats).follower.argmax(axis=1).tolist() == [1, 2, 0]
    with pytest.raises(CutawayError, match="square"):
        nash(beats[:2])


def test_the_loss_teaches_a_model_what_the_judge_prefers():
    network, tokenizer = tiny_network(num_hidden_layers=1), tiny_tokenizer()
    judge = make_judge(lambda prompt, a, b: 0.5 + 0.5 * (("e" in a) - ("e" in b)))
    game = StackelbergGame((copy.deepcopy(network), tokenizer), judge, request="Again", max_tokens=1)
    optimizer = torch.optim.Adam(network.parameters(), 0.01)

    def liked():
        return np.mean(
            [
                "e" in text
                for text in refine((network, tokenizer), "Rye?", "No", rounds=30, request="Again", max_tokens=1)
            ]
        )

    with torch.random.fork_rng():
        torch.manual_seed(0)
        before = liked()
        for _ in range(25):
            loss, _ = game.loss((network, tokenizer), ["Rye?"] * 12)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        assert before < 0.5 and liked() > 0.7
