import pytest
import torch

from cutaway.engine import CutawayError
from cutaway.engine.models.loading import load_language_model
from cutaway.engine.training.tiny_models import (
    new_language_model,
    save_language_model,
    train_language_model,
    train_tokenizer,
)

TEXTS = ["one two three four five six"] * 8


@pytest.mark.parametrize(("family", "width"), [("llama", 12), ("gpt2", 16)])
def test_a_tiny_model_learns_its_text_and_loads_back(family, width, tmp_path):
    model = new_language_model(train_tokenizer(TEXTS), width, family=family, layers=1, device="cpu")
    losses = train_language_model(model, TEXTS, steps=60, batch=4, window=8, learning_rate=0.03)
    assert losses[0] > 4 and losses[-1] < 0.5
    save_language_model(model, tmp_path / "model")
    loaded = load_language_model(tmp_path / "model", "cpu")
    ids = torch.tensor([loaded.tokenizer("one two three").input_ids])
    assert torch.equal(loaded.network(ids).logits, model.network(ids).logits)
    assert loaded.tokenizer.decode(loaded.network(ids).logits[0, -1].argmax()) == " four"


def test_too_little_text_is_refused():
    with pytest.raises(CutawayError, match="Add text"):
        train_language_model(new_language_model(train_tokenizer(TEXTS), 3), ["one"])
