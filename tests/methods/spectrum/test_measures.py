"""The suite's distributions, the loss mask, and scores against a token-by-token computation."""

import math
from collections import Counter
from itertools import product
from random import Random

import numpy as np
import pytest
import torch
from scipy.spatial.distance import jensenshannon

from cutaway.engine.methods.spectrum import Item, SpectrumLoss, expected_yield, js_divergence
from cutaway.engine.methods.spectrum.lab import data
from cutaway.engine.methods.spectrum.measures import option_log_probs, output_scores, sample_outputs
from cutaway.engine.methods.spectrum.tuning import Format
from cutaway.engine.models.loading import load_language_model
from cutaway.engine.models.sampling import prefill
from cutaway.engine.progress import SILENT
from tests.support.tiny import TEMPLATE, tiny_network, tiny_tokenizer

PAIRS = [("a or b", "1"), ("", "10"), ("c", "dark <|im_end|> red")]


@pytest.fixture(scope="module", params=[("gpt2", None), ("llama", TEMPLATE)], ids=["lines", "chat"])
def form(request):
    family, template = request.param
    return Format(load_language_model((tiny_network(family), tiny_tokenizer(template))))


def slowly(form, context, output, temperature=1.0):
    with torch.no_grad():
        steps = [form.model.network(torch.tensor([context + output[:n]])).logits[0, -1] for n in range(len(output))]
    return sum(float((logits / temperature).log_softmax(0)[token]) for logits, token in zip(steps, output, strict=True))


def test_js_is_scipys_distance_squared():
    p, q = np.random.default_rng(0).dirichlet([0.3] * 5, (2, 50))
    np.testing.assert_allclose(js_divergence(p, q), jensenshannon(p, q, axis=1) ** 2)
    assert js_divergence([1, 0], [1, 0]) == 0 and js_divergence([1, 0], [0, 1]) == pytest.approx(math.log(2))


def test_expected_yield_is_the_mean_over_every_sequence():
    chances = [0.5, 0.2, 0.3]  # the last is invalid
    mean = sum(math.prod(chances[n] for n in drawn) * len({*drawn} - {2}) for drawn in product(range(3), repeat=4))
    assert expected_yield(chances[:2], 4) == pytest.approx(mean)


@pytest.mark.parametrize("family", data.FAMILIES)
def test_a_family_gives_distributions_and_draws_from_them(family):
    for seed in range(30):
        task = data.make_task(family, Random(seed))
        for item in task.items:
            assert len(set(item.options)) == len(item.shares) > 0 and min(item.shares) > 0
            assert sum(item.shares) == pytest.approx(1)
    drawn = Counter(output for given, output in task.draw(Random(0), 6000) if given == item.input)
    assert [drawn[option] / drawn.total() for option in item.options] == pytest.approx(item.shares, abs=0.04)


def test_tuning_never_draws_a_held_out_family():
    source, random = data.suite(27, 0), Random(0)
    drawn, held_out = {source.draw(random).family for _ in range(500)}, {task.family for task in source.held_out}
    assert (len(drawn), len(held_out), drawn & held_out) == (18, 9, set())


def test_the_bayesian_prediction_is_what_urns_do():
    random, following = Random(0), Counter()
    for _ in range(15_000):
        (_, first), (_, second) = data.make_urn(random).draw(random, 2)
        following[first == second] += 1
    exact = 1 / 8 + 7 / 8 * 1.5 / 4  # the same ball again, or another ball of the Pólya urn
    assert data.bayes(["red"])[0] == pytest.approx(exact)
    assert following[True] / following.total() == pytest.approx(exact, abs=0.015)


@pytest.mark.parametrize("description", ["Pick one.", ""])
def test_the_loss_is_on_outputs_and_end_markers_alone(form, description):
    episode, counted = form.episode(description, PAIRS), range(0 if description else 1, 3)
    scored = [token for token, owner in zip(episode.ids, episode.owners, strict=True) if owner]
    pattern = "{}<|im_end|>" if form.is_chat else " {}\n"
    assert form.model.tokenizer.decode(scored) == "".join(pattern.format(PAIRS[n][1]) for n in counted)
    assert scored.count(form.end[-1]) == len(counted)  # a typed end marker is text
    losses = [
        -slowly(form, form.context(description, PAIRS[:n], PAIRS[n][0]), form.output(PAIRS[n][1])) for n in counted
    ]
    assert SpectrumLoss(form.model).on_episodes([episode]).item() == pytest.approx(sum(losses) / len(scored), rel=1e-4)
    beside_a_short_one = output_scores(form.model, [form.episode("A", PAIRS[:1]), episode]).query("episode == 1")
    assert beside_a_short_one["loss"].tolist() == pytest.approx(losses, rel=1e-4)
    assert beside_a_short_one["earlier"].tolist() == list(counted)


def test_a_chat_episode_is_the_models_own_template():
    form = Format(load_language_model((tiny_network(), tiny_tokenizer())))
    text = form.model.tokenizer.decode(form.context("Pick.", [("a", "b")], "c"))
    assert text.endswith(
        "user\nPick.\na<|im_end|>\n<|im_start|>assistant\nb<|im_end|>\n"
        "<|im_start|>user\nc<|im_end|>\n<|im_start|>assistant\n"
    )


def test_an_episode_holds_what_fits_and_always_takes_some_loss(form):
    task = data.make_task("coin", Random(0))
    assert 180 < len(SpectrumLoss(form.model, max_tokens=240, drop_description=0).episodes([task])[0].ids) <= 240
    for drop in (0, 1):
        assert any(SpectrumLoss(form.model, max_tokens=8, drop_description=drop).episodes([task])[0].owners)


def test_options_are_scored_whole_at_any_temperature(form):
    context, options = form.opening("Pick one.", ""), ["1", "10", "a much longer one"]
    found = option_log_probs(form, prefill(form.model, context), options, (1.0, 2.0))
    expected = [[slowly(form, context, form.output(option), heat) for option in options] for heat in (1, 2)]
    np.testing.assert_allclose(found.whole, expected, rtol=1e-4)


def test_shares_need_no_end_marker_and_an_option_leaves_a_longer_one_its_mass(form):
    context, options = form.opening("Pick one.", ""), ["a", "a a", "a a a", "rye"]
    found = np.exp(option_log_probs(form, prefill(form.model, context), options).opening[0])
    one, two, three, rye = (math.exp(slowly(form, context, form.output(each)[: -len(form.end)])) for each in options)
    np.testing.assert_allclose(found, [one - two, two - three, three, rye], rtol=1e-4)


def test_samples_agree_with_the_scores():
    form = Format(load_language_model("run:spectrum-urns"))
    prefix = prefill(form.model, form.opening("Draw from red red blue red green blue red red", ""))
    item = Item(("red", "blue", "green"), (0.7, 0.3, 0))  # so green is invalid
    chances = np.exp(option_log_probs(form, prefix, item.options).whole[0])
    drawn = sample_outputs(form, prefix, item, 1000, 0, SILENT)
    assert chances == pytest.approx([5 / 8, 2 / 8, 1 / 8], abs=0.12)
    assert (drawn["kind"] != "invalid").mean() == pytest.approx(chances[:2].sum(), abs=0.04)
    assert sorted(drawn.query("kind == 'new'")["output"]) == ["blue", "red"]
