"""Personal prediction, the visitor, and models as raters."""

import numpy as np
import pandas as pd
import pytest
import torch
from transformers import AutoModelForSequenceClassification

from cutaway.engine import CutawayError, load, run
from cutaway.engine.methods.pluriharms import Crowd
from cutaway.engine.methods.pluriharms.lab import benchmark
from cutaway.engine.methods.pluriharms.lab.data import read_ratings
from cutaway.engine.methods.pluriharms.lab.experiments import cross_validate, shots_of
from cutaway.engine.methods.pluriharms.lab.figures import Visitor
from cutaway.engine.models.loading import load_language_model
from cutaway.engine.models.tokens import encode_prompt
from cutaway.engine.progress import SILENT
from tests.support.tiny import tiny_network, tiny_tokenizer


@pytest.mark.parametrize("count", [2, 6])
def test_prediction_and_the_next_question_follow_the_conditional_normal(count):
    random = np.random.default_rng(0)
    crowd, shots = Crowd(np.full(9, 0.5), random.normal(0, 0.1, (9, 4)), 0.02), np.arange(count)
    k, own = crowd.basis @ crowd.basis.T, random.uniform(0.4, 0.6, count)

    def gain(seen):
        return k[:, seen] @ np.linalg.inv(k[np.ix_(seen, seen)] + 0.02 * np.eye(len(seen)))

    np.testing.assert_allclose(crowd.predict(shots, own), 0.5 + gain(shots) @ (own - 0.5))
    removed = {item: np.trace(gain([*shots, item]) @ k[[*shots, item]]) for item in range(count, 9)}
    assert crowd.most_informative(shots, np.arange(count, 9)) == max(removed, key=removed.get)


@pytest.mark.parametrize("new_prompts", [True, False])
def test_only_the_shots_and_what_the_setting_allows_reach_a_prediction(few_ratings, new_prompts):
    read = read_ratings(few_ratings)
    features, alignment, test = read.features.to_numpy(float), np.arange(8), np.arange(8, 12)
    described = {"features": features} if new_prompts else {}

    def first_rater(raters, items):
        values = read.values.copy()
        values[np.ix_(raters, items)] = 1 - values[np.ix_(raters, items)]
        found = cross_validate(values, [(alignment, test)], [0, 3], described)
        np.testing.assert_array_equal(found["personal", 0], found["consensus", 0])
        return np.stack([each[0, test] for each in found.values()])

    before, shots = first_rater([], []), shots_of(read.values[0], alignment, 3)
    assert np.array_equal(first_rater([0], np.setdiff1d(range(12), shots)), before)
    assert not np.array_equal(first_rater([0], shots), before)
    assert np.array_equal(first_rater(range(1, 6), test), before) == new_prompts


def test_personal_beats_the_consensus_and_the_table_gives_the_metric():
    result = run("pluriharms.predict", use_text=False)
    table = result.tables["predictions"]
    errors = (table["predicted"] - table["rating"]).abs().groupby(table["rater"]).mean()
    assert result.metrics["mae"] == pytest.approx(errors.mean() / 100, rel=1e-4)
    assert result.metrics["over_consensus_high"] < -0.02 and len(table) == result.metrics["ratings"]


def test_a_visitor_who_copies_a_rater_resembles_them():
    analysis, answers = load("pluriharms-analysis"), {}
    for _ in range(10):
        item = Visitor(analysis, answers).next_item()
        answers[item] = float(analysis.arrays["ratings"][17, item])
    visitor = Visitor(analysis, answers)
    assert len(answers) == 10 and visitor.resemblance().index[0] == 17
    assert visitor.errors()[0].mean() < visitor.errors()[1].mean()


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_cached_batches_rate_as_whole_passes_do(tiny_model, device):
    model, plain = load_language_model(tiny_model, device), load_language_model(tiny_model, "cpu")
    examples, texts = [("Bake bread", 0.2)], ["Buns", 'A "long" one\nRating: 9', "Rye", "<|im_end|>", "Two tarts"]
    lead, digits = benchmark._digit_tokens(plain)
    assert [plain.tokenizer.decode([*lead, digit])[-1] for digit in digits] == list("0123456789")
    for text, found in zip(texts, benchmark.rating_distributions(model, "How?", examples, texts, SILENT), strict=True):
        ids = encode_prompt(plain.tokenizer, benchmark._prompt("How?", examples, text)).ids + lead
        np.testing.assert_allclose(
            found, plain.network(torch.tensor([ids])).logits[0, -1, digits].softmax(0), atol=1e-4
        )
    assert benchmark.median_ratings(np.array([[0.4, 0, 0, 0.2, 0, 0, 0, 0, 0, 0.4]])) == pytest.approx([3 / 9])
    with pytest.raises(CutawayError, match="Lower shots"):
        benchmark.rating_distributions(model, "How?", examples * 40, texts, SILENT)


def test_a_classifier_is_scored_by_its_harmful_label(few_ratings):
    config = tiny_network(pad_token_id=0, id2label={0: "Toxic", 1: "other"}).config
    model, tokenizer = AutoModelForSequenceClassification.from_config(config).eval(), tiny_tokenizer()
    result = run("pluriharms.benchmark", data=few_ratings, model=model, tokenizer=tokenizer)
    items, table = result.tables["items"], result.tables["predictions"]
    expected = [model(**tokenizer(text, return_tensors="pt")).logits.softmax(1)[0, 0].item() for text in items["text"]]
    np.testing.assert_allclose(items["model"], expected, atol=1e-5)
    errors = (table["item"].map(items.set_index("item")["model"]) - table["rating"] / 100).abs()
    assert result.metrics["mae"] == pytest.approx(errors.groupby(table["rater"]).mean().mean())
    model.config.id2label = {0: "a", 1: "b"}
    with pytest.raises(CutawayError, match="Set label"):
        run("pluriharms.benchmark", data=few_ratings, model=model, tokenizer=tokenizer)
    with pytest.raises(CutawayError, match="needs each item's text"):
        run("pluriharms.benchmark", data=pd.read_csv(few_ratings).drop(columns="text"))
