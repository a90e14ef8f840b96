"""Circuits of a caller's own models on their prompts, with no store."""

import numpy as np
import pytest
import torch

from cutaway.engine.errors import CutawayError
from cutaway.engine.methods.circuits import Circuit, edge_statistics, ratio_intervals
from tests.support.tiny import tiny_network, tiny_tokenizer

pytestmark = pytest.mark.usefixtures("no_store")
PROMPTS = ["Is the rye fresh?", "When do you open?", "Two buns, please."]


@pytest.fixture(scope="module")
def model():
    return tiny_network(num_hidden_layers=2)


def test_the_strongest_edges_score_is_the_slope_of_its_removal(model):
    circuit = Circuit.from_texts(model, PROMPTS, tokenizer=tiny_tokenizer(), max_tokens=3)
    scores, _ = circuit.scores()
    edge = int(np.abs(scores).mean(0).argmax())
    slope = (circuit.loss_without(edge, 0.004) - circuit.loss_without(edge, -0.004)) / 0.008

    assert scores[:, edge] == pytest.approx(slope, rel=5e-3, abs=1e-3)
    assert len(circuit.edges) == scores.shape[1] and circuit.edges.iloc[-1].tolist() == ["MLP 1", "output"]
    assert edge_statistics(scores)["intensity"] == pytest.approx(np.abs(scores).mean())
    assert tuple(ratio_intervals(scores, 3 * scores)["intensity"]) == pytest.approx((3, 3, 3))
    assert all(weight.grad is None for weight in model.parameters())


def test_a_given_answers_loss_is_that_of_transformers(model):
    tokenizer = tiny_tokenizer()
    circuit = Circuit.from_texts(model, PROMPTS[:1], ["Yes"], tokenizer=tokenizer)
    [context], [answer] = circuit.contexts, circuit.answers
    expected = model(torch.tensor([context + answer]), labels=torch.tensor([[-100] * len(context) + answer])).loss

    assert tokenizer.decode(answer) == "Yes"
    assert Circuit(model, [context], [answer]).scores()[1][0] == pytest.approx(expected.item(), abs=1e-4)


def test_bad_input_is_refused(model):
    pair = (model, tiny_tokenizer())
    for message, call in {
        "2 contexts and 1 answer": lambda: Circuit(model, [[3], [4]], [[5]]),
        "use Circuit.from_texts": lambda: Circuit(model, ["Rye?"], ["Yes"]),
        "a list of texts": lambda: Circuit.from_texts(pair, "Rye?"),
        "over 2 tokens": lambda: Circuit.from_texts(pair, ["Rye?"], ["Yes, baked this morning"], max_tokens=2),
        "no edge 23": lambda: Circuit(model, [[3]], [[5]]).loss_without(23),
        "finite array": lambda: edge_statistics(np.ones(4)),
    }.items():
        with pytest.raises(CutawayError, match=message):
            call()
