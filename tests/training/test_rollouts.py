"""Padded batches against one row at a time."""

import pytest
import torch
from scipy.stats import chisquare

from cutaway.engine.training.loop import seeded
from cutaway.engine.training.rollouts import answer_log_probs, sample_answers
from cutaway.engine.training.tiny_models import new_language_model, train_tokenizer

CONTEXTS = [[5, 9, 4, 30], [7], [8, 8]]


@pytest.fixture(params=["llama", "gpt2"])
def model(request):
    return new_language_model(train_tokenizer(["a"], 257), 32, family=request.param, device="cpu")


def alone(model, ids):
    with torch.no_grad():
        return model.network(torch.tensor([ids])).logits[0].log_softmax(-1)


def test_padding_changes_no_score_and_no_greedy_answer(model):
    answers = [[3], [4, 5, 6], [1, 2]]
    scores, greedy = answer_log_probs(model, CONTEXTS, answers), sample_answers(model, CONTEXTS, 4, temperature=0)
    for context, answer, score, drawn in zip(CONTEXTS, answers, scores, greedy, strict=True):
        expected = [float(alone(model, context + answer[:n])[-1, token]) for n, token in enumerate(answer)]
        assert score.tolist() == pytest.approx(expected + [0] * (3 - len(answer)), abs=1e-4)
        assert drawn == [int(alone(model, context + drawn[:n])[-1].argmax()) for n in range(len(drawn))]


def test_samples_follow_the_model_and_end_at_a_stop(model):
    with seeded(0):
        answers = sample_answers(model, [[7]] * 8000, 2)
    counts, law = (
        torch.tensor([row[0] for row in answers]).bincount(minlength=257),
        alone(model, [7])[-1].exp().double(),
    )
    assert chisquare(counts, law / law.sum() * 8000).pvalue > 0.001
    assert {len(row) for row in answers if row[0] == model.tokenizer.eos_token_id} == {1}
