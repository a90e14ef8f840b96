"""A model that runs out of memory past a few rows must give what one with room gives."""

from contextlib import contextmanager

import numpy as np
import pytest
import torch
from PIL import Image
from transformers import AutoConfig, AutoModel, AutoModelForSequenceClassification

from cutaway.engine import CutawayError
from cutaway.engine.methods.ellipse.lab.data import outputs_after
from cutaway.engine.methods.pluriharms.lab.benchmark import rating_distributions
from cutaway.engine.methods.rga.learner import Learner
from cutaway.engine.methods.steermoe import Pairs
from cutaway.engine.methods.steermoe.plans import Plan
from cutaway.engine.methods.steermoe.scoring import Marked, Scorer, margin_slopes, span_log_probs, span_routes
from cutaway.engine.models.batching import Batcher
from cutaway.engine.models.classifier import load_classifier
from cutaway.engine.models.embedding import load_encoder
from cutaway.engine.models.loading import load_language_model
from cutaway.engine.models.sampling import prefill, sample_replies
from cutaway.engine.models.vision import load_image_encoder
from cutaway.engine.progress import SILENT
from cutaway.engine.training.loop import seeded, train
from cutaway.engine.training.rollouts import answer_log_probs, sample_answers
from tests.methods.steermoe.fixtures import tiny_mixture
from tests.support.pretend_gpu import pretend_gpus
from tests.support.tiny import VOCABULARY, tiny_network, tiny_tokenizer

TEXTS = [" ".join(["bread", "rye", "cake"][: 1 + n % 3] * (1 + n // 3)) for n in range(9)]
ROWS = [[5 + n, 80, 200, 17, 33, 9][: 2 + n % 5] for n in range(9)]
SMALL = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}


@contextmanager
def cramped(layer, most=2, axis=0):
    refused = []

    def refuse(_layer, inputs):
        if inputs[0].shape[axis] > most:
            refused.append(inputs[0].shape[axis])
            raise torch.OutOfMemoryError

    with layer.register_forward_pre_hook(refuse):
        yield
    assert refused


def assert_same_when_cramped(layer, work, **limit):
    expected = work()
    with cramped(layer, **limit):
        found = work()
    if isinstance(expected, list):
        assert found == expected
    else:
        np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize("seed", range(20))
def test_every_row_runs_once_in_order_and_within_the_budget(seed):
    random = np.random.default_rng(seed)
    lengths, budget, room = sorted(random.integers(1, 20, 40).tolist())[::-1], *random.integers(20, 200, 2).tolist()
    failures = []

    def work(rows):
        if (tokens := len(rows) * lengths[rows[0]]) > room:
            failures.append(tokens)
            raise torch.OutOfMemoryError
        return list(rows)

    batches = list(Batcher(budget).map(work, range(40), lengths.__getitem__))
    assert [row for batch in batches for row in batch] == list(range(40))
    assert max(len(batch) * lengths[batch[0]] for batch in batches) <= min(budget, room)
    assert len(failures) <= np.log2(200 / 20) + 1  # a size that failed is never tried again


@pytest.mark.parametrize(
    "words",
    ["MPS backend out of memory", "DefaultCPUAllocator: can't allocate memory", "CUBLAS_STATUS_ALLOC_FAILED"],
)
def test_one_row_that_does_not_fit_is_refused_with_advice(words):
    def work(_rows):
        raise RuntimeError(words)

    with pytest.raises(CutawayError, match=r"input of 7 tokens does not fit in memory\. Cut it\."):
        list(Batcher(100, "Cut it.").map(work, range(8), lambda _: 7))


def test_any_other_error_is_not_retried():
    with pytest.raises(RuntimeError, match="size of tensor"):
        list(Batcher(4).map(lambda rows: rows + torch.ones(3), torch.ones(8)))


def test_a_gpus_budget_follows_its_fullest_card_and_a_cpus_is_fixed():
    def budget(*places):
        network = torch.nn.Sequential(*(torch.nn.Linear(1, 1).to(place) for place in places))
        return Batcher.fitted(network, 1000, cpu=7, gpu=400).budget

    with pretend_gpus(10**9, 100_000, 10):
        assert [budget("cpu"), budget("cuda:0"), budget("cuda:0", "cuda:1"), budget("cuda:2")] == [7, 400, 50, 1]


def draw(model):
    samples = sample_replies(prefill(model, ROWS[3]), 7, 4, generator=torch.Generator().manual_seed(0))
    return [sample.ids for sample in samples]


@pytest.mark.parametrize(
    "work",
    [
        draw,
        lambda model: prefill(model, ROWS[3]).logits_after(torch.arange(21).view(7, 3), 2),
        lambda model: sample_answers(model, ROWS, 4, temperature=0),
        lambda model: answer_log_probs(model, ROWS, ROWS[::-1]),
        lambda model: outputs_after(model, torch.arange(200)),
        lambda model: rating_distributions(model, "Tasty?", [("rye", 1.0)], TEXTS, SILENT),
    ],
    ids=["replies", "continuations", "answers", "scores", "ellipse", "pluriharms"],
)
def test_a_language_model(work):
    model = load_language_model((tiny_network(), tiny_tokenizer()))
    with torch.no_grad():
        assert_same_when_cramped(model.blocks[-1], lambda: work(model))


def test_a_mixture_of_experts():
    mixture, sides = tiny_mixture(), [Marked([3, 4, *row], 2) for row in ROWS[:8]]
    last, ignore = mixture.model.blocks[-1], lambda _: None
    for work in (
        lambda: span_log_probs(mixture, sides, ignore),
        lambda: margin_slopes(mixture, sides, ignore),
        lambda: np.concatenate([routes.weights for routes in span_routes(mixture, sides, ignore)]),
    ):
        assert_same_when_cramped(last, work, most=12, axis=1)
    assert_same_when_cramped(
        last,
        lambda: (
            Scorer(mixture, Pairs.read("french-questions")[:1], [], reply_tokens=3)
            .replies({"none": Plan()}, ignore, TEXTS)["reply"]
            .tolist()
        ),
    )


def test_a_classifier_an_encoder_and_a_learner():
    config = AutoConfig.for_model("bert", vocab_size=VOCABULARY, initializer_range=0.5, **SMALL)
    with seeded(0):
        network = AutoModelForSequenceClassification.from_config(config).eval()
    classifier, encoder = load_classifier((network, tiny_tokenizer())), load_encoder((network, tiny_tokenizer()))
    for work in (
        lambda: classifier.probabilities(TEXTS),
        lambda: encoder.embed(TEXTS),
        lambda: Learner(classifier, 1, 32, SILENT).predict(TEXTS),
        lambda: Learner(classifier, 1, 32, SILENT).features(TEXTS),
    ):
        assert_same_when_cramped(network.bert.embeddings.word_embeddings, work)


def test_an_image_encoder():
    network = AutoModel.from_config(AutoConfig.for_model("vit", image_size=16, patch_size=8, **SMALL)).eval()
    images = [Image.new("RGB", (16, 16), (25 * n, 0, 90)) for n in range(9)]
    assert_same_when_cramped(network.embeddings, lambda: load_image_encoder(network).embed(images, 9, 16))


def test_training_that_runs_out_of_memory_says_what_to_change():
    layer = torch.nn.Linear(1, 1)
    with cramped(layer), pytest.raises(CutawayError, match=r"Tuning ran out of memory\. Choose a smaller batch"):
        train(layer, lambda _: layer(torch.ones(8, 1)).sum(), steps=2, stage="Tuning")
