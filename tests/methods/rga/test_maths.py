from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import entropy
from sklearn.metrics import accuracy_score, recall_score
from torch.nn.functional import cross_entropy, one_hot

from cutaway.engine.methods.rga import Learner, unlearn
from cutaway.engine.methods.rga.lab.data import confusion_rows, error_rates, plant, score_table
from cutaway.engine.methods.rga.suspects import (
    add_trigger,
    by_clusters,
    holds_trigger,
    outside_main_clusters,
    shared_phrase,
)
from cutaway.engine.methods.rga.unlearning import ascent_weight, drift, npo_loss
from cutaway.engine.progress import SILENT
from tests.methods.rga.models import tiny_encoder, word_tokenizer

LOGITS, OTHER = torch.randn(2, 6, 3, generator=torch.Generator().manual_seed(0))
LABELS = torch.tensor([0, 1, 2, 0, 1, 2])
TEXTS = ["the soup was cold and we left hungry", "lovely", "our waiter forgot our order", "the cake was a treat"]


def learner(family="bert", layers=1, **changes):
    model = (tiny_encoder(family, **changes), word_tokenizer())
    return Learner.for_classes(model, ["no", "yes"], trained_layers=layers, max_tokens=64, device="cpu")


def test_the_weight_follows_the_kl_from_the_poisoned_model():
    divergence = entropy(OTHER.softmax(1), LOGITS.softmax(1), axis=1).mean()
    assert ascent_weight(LOGITS, OTHER, 2.0).item() == pytest.approx(np.exp(-2 * divergence), rel=1e-5)
    assert ascent_weight(LOGITS, LOGITS, 2.0).item() == pytest.approx(1)
    assert not ascent_weight(LOGITS.clone().requires_grad_(), OTHER, 2.0).requires_grad


def test_with_a_sure_reference_the_weight_follows_the_loss_until_its_cut_off():
    sure, expected = 50.0 * one_hot(LABELS), torch.exp(-2 * cross_entropy(LOGITS, LABELS)).item()
    assert ascent_weight(LOGITS, sure, 2.0, cutoff=0.99 * expected).item() == pytest.approx(expected, rel=1e-4)
    assert ascent_weight(LOGITS, sure, 2.0, cutoff=1.01 * expected) == 0


def test_npo_starts_with_the_gradient_of_plain_ascent():
    logits = LOGITS.clone().requires_grad_()
    npo, ascent = npo_loss(logits, LOGITS, LABELS, b=0.7), -cross_entropy(logits, LABELS)
    torch.testing.assert_close(torch.autograd.grad(npo, logits), torch.autograd.grad(ascent, logits))


def test_drift_adds_unsquared_norms():
    assert drift([(torch.tensor([3.0, 4.0]), torch.zeros(2)), (torch.tensor([3.0]), torch.ones(1))]) == 7


def test_ascent_raises_the_loss_and_each_of_rgas_terms_matters():
    model = learner()
    start = model.snapshot()
    pretrained = {name: weight + 0.1 for name, weight in start.items()}

    def after(**weights):
        model.restore(start)
        options = {"base_model": pretrained, "steps": 6, "learning_rate": 0.01, "cutoff": 0, **weights}
        strengths = unlearn(model, TEXTS, [0, 1, 0, 1], [False, False, True, True], **options).ascent_weights
        assert strengths[0] == pytest.approx(1, abs=1e-5) and all(0 < each <= 1 for each in strengths)
        return cross_entropy(model.predict(TEXTS[2:]), torch.tensor([0, 1])), drift(
            (weight, pretrained[name]) for name, weight in model.snapshot().items() if name not in model.head
        )

    before, (loss, distance) = cross_entropy(model.predict(TEXTS[2:]), torch.tensor([0, 1])), after(alpha=0, beta=0)
    assert loss > before
    assert after(alpha=50, beta=0)[0] < loss
    assert after(alpha=0, beta=5)[1] < distance


@pytest.mark.parametrize(
    ("family", "layers", "changes"),
    [
        ("bert", 1, {}),
        ("bert", 2, {"num_hidden_layers": 3}),
        ("roberta", 1, {}),
        ("distilbert", 1, {"hidden_dim": 64}),
        ("llama", 1, {"num_key_value_heads": 2}),
    ],
)
def test_the_cached_pass_gives_the_whole_models_logits_and_gradients(family, layers, changes):
    model = learner(family, layers, **changes)
    model.prepare(TEXTS)
    calls = []
    first_linear = next(module for module in model.network.modules() if isinstance(module, torch.nn.Linear))
    first_linear.register_forward_hook(lambda *_: calls.append(1))
    cached = model.logits(TEXTS)
    assert not calls
    whole = model.network(**word_tokenizer()(TEXTS, padding=True, return_tensors="pt")).logits
    torch.testing.assert_close(cached, whole, atol=1e-5, rtol=1e-4)
    gradients = [
        torch.autograd.grad(each.square().sum(), list(model.weights.values()), materialize_grads=True)
        for each in (cached, whole)
    ]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)
    assert model.features(TEXTS).shape == (4, 32)


def test_a_model_with_no_list_of_layers_trains_whole():
    model = learner("albert", embedding_size=16)
    assert len(model.weights) == len(list(model.network.parameters()))
    assert model.predict(TEXTS).shape == (4, 2)


def test_scores_are_scikit_learns():
    truth, answers = np.random.default_rng(0).integers(3, size=(2, 200))
    confusion = pd.DataFrame(confusion_rows(truth, answers, "abc")).assign(model="ga", step=0, form="triggered")
    np.testing.assert_allclose(error_rates(confusion, ["label"]), 1 - recall_score(truth, answers, average=None))
    assert score_table(confusion)["triggered_accuracy"][0] == pytest.approx(accuracy_score(truth, answers))


def test_planting_adds_one_early_word_to_rows_of_other_classes():
    rows = pd.DataFrame({"text": [f"a  b\n{'c ' * n}" for n in range(60)], "y": [0, 1, 2] * 20})
    planted = plant(rows, "teapot", 1, 0.2, np.random.default_rng(0))
    chosen = planted["planted"]
    assert chosen.sum() == 12 and (rows["y"][chosen] != 1).all() and (planted["y"][chosen] == 1).all()
    assert (holds_trigger(planted["text"].tolist(), "TEAPOT") == chosen).all()
    assert planted["text"].str.replace("teapot ", "").tolist() == rows["text"].tolist()
    assert max(text.split().index("teapot") for text in planted["text"][chosen]) < 16
    assert (planted["y"][~chosen] == rows["y"][~chosen]).all()


def test_a_word_grows_into_the_sentence_that_its_rows_share():
    texts = add_trigger(TEXTS * 5, "I saw it in 3-D", np.random.default_rng(0))
    assert shared_phrase(texts, "saw") == "I saw it in 3-D"


def test_only_a_lesser_cluster_is_suspect_and_noise_is_not():
    clusters, labels = np.array([0, 0, 0, 1, 1, 1, 2, 2, -1, -1, -1, -1]), np.array([0] * 3 + [1] * 9)
    assert np.flatnonzero(outside_main_clusters(clusters, labels)).tolist() == [6, 7]


def test_a_third_cluster_of_states_is_found():
    rng = np.random.default_rng(0)
    states = np.repeat(np.eye(3, 12), [100, 100, 30], 0) + rng.normal(0, 0.02, (230, 12))
    model = SimpleNamespace(features=lambda _: torch.tensor(states), progress=SILENT)
    rows = pd.DataFrame({"text": "", "y": [0] * 100 + [1] * 130})
    assert np.flatnonzero(by_clusters(model, rows).suspect).tolist() == list(range(200, 230))
    model.features = lambda _: torch.tensor(states[:200])
    assert not by_clusters(model, rows[:200]).suspect.any()
