"""MLC in a caller's own training loop, with no store."""

import pandas as pd
import pytest
import torch

from cutaway.engine.errors import CutawayError
from cutaway.engine.methods.mlc import ConsistencyLoss, prompt_states
from tests.support.tiny import tiny_network, tiny_tokenizer

pytestmark = pytest.mark.usefixtures("no_store")
PROMPTS = pd.DataFrame({"en": ["Is it cold?", "Play jazz"], "de": ["Ist es draußen sehr kalt?", "Spiel Jazz"]})


@pytest.fixture
def model():
    return tiny_network(num_hidden_layers=2)


def test_each_state_is_that_of_its_prompt_alone(model):
    tokenizer = tiny_tokenizer()
    states = prompt_states(model, PROMPTS, tokenizer=tokenizer, layer=1)
    for row, language in ((0, 1), (1, 0)):
        turn = [{"role": "user", "content": PROMPTS.iat[row, language]}]
        ids = tokenizer.apply_chat_template(turn, add_generation_prompt=True, return_tensors="pt")["input_ids"]
        alone = model(ids, output_hidden_states=True).hidden_states[1][0, -1]
        torch.testing.assert_close(states[row, language], alone, atol=1e-4, rtol=1e-4)


def test_training_on_the_loss_draws_translations_to_english(model):
    pair, consistency = (model, tiny_tokenizer()), ConsistencyLoss("anchored", 32, centre=False)
    optimizer, losses = torch.optim.Adam(model.parameters(), 3e-3), []
    for _ in range(10):
        losses.append(consistency(prompt_states(pair, PROMPTS)))
        optimizer.zero_grad()
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < losses[0] / 2


@pytest.mark.parametrize(
    ("prompts", "layer", "message"),
    [
        (["Is it cold?", "Ist es kalt?"], -1, "a row per prompt"),
        ([["a", "b"], ["c"]], -1, "the same languages"),
        (PROMPTS.assign(de=["Kalt?", None]), -1, "missing or empty"),
        (PROMPTS, 3, "has 2 layers"),
    ],
)
def test_bad_input_is_refused(model, prompts, layer, message):
    with pytest.raises(CutawayError, match=message):
        prompt_states(model, prompts, tokenizer=tiny_tokenizer(), layer=layer)
