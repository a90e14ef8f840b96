"""What reaches training, a user's prompts and models, the targets, and the page."""

import pandas as pd
import pytest
import torch

from cutaway.engine import CutawayError, load, run
from cutaway.engine.methods.mlc.lab import experiments
from cutaway.engine.methods.mlc.lab.data import generated, read_corpus, replies
from cutaway.engine.methods.mlc.losses import like_lengths, prompt_states, states_and_answer_loss
from cutaway.engine.models.generation import reply_text
from cutaway.engine.models.loading import load_language_model
from cutaway.engine.models.tokens import encode_prompt
from cutaway.engine.progress import SILENT
from cutaway.engine.training.rollouts import supervised_loss
from tests.support.tiny import tiny_network, tiny_tokenizer

QUICK = {"steps": 3, "batch": 3, "max_tokens": 4}
ROWS = pd.DataFrame(
    [
        (n, topic, f"{topic} no {n}", f"{topic} Nr {n}", f"ke {n} {topic}")
        for n in range(7)
        for topic in ("rain", "jazz")
    ],
    columns=["Number", "Topic", "EN", "de", "id"],
)


def saved(rows, tmp_path):
    rows.to_csv(tmp_path / "rows.csv", index=False)
    return tmp_path / "rows.csv"


def test_id_is_a_language_only_if_it_holds_text(tmp_path):
    corpus = read_corpus(saved(ROWS, tmp_path), (), 0)
    assert list(corpus.prompts) == ["EN", "de", "id"] and "Number" in corpus.notes[0]
    assert corpus.topics[corpus.is_test].value_counts().tolist() == [2, 2]
    numbered = ROWS.assign(id=[f"q-{n}" for n in ROWS.index])
    assert list(read_corpus(saved(numbered, tmp_path), (), 0).prompts) == ["EN", "de"]


@pytest.mark.parametrize(
    ("rows", "settings", "message"),
    [
        (ROWS.assign(de=ROWS["de"].mask(ROWS.index == 2, " ")), {}, r"lacks 'de' in 1 row \(3\)"),
        (ROWS.drop(columns="EN"), {}, "one named en"),
        (ROWS[["Topic", "EN"]], {}, "has 1 language"),
        (ROWS.assign(split="later"), {}, "Use train or test"),
        (ROWS.assign(Topic="rain"), {}, "prompts on other topics"),
        (ROWS, {"topic": "rainy"}, "Did you mean 'rain'"),
        (ROWS, {"languages": ["fr"]}, "no column 'fr'"),
        (ROWS, {"left_out": ["de", "ID"]}, "at least one other language"),
        (ROWS, {"layer": 9}, "has 4 layers"),
    ],
)
def test_bad_input_is_named(rows, settings, message, tiny_model, tmp_path):
    with pytest.raises(CutawayError, match=message):
        run("mlc.train", model=tiny_model, data=saved(rows, tmp_path), **settings)


def test_generated_languages_share_no_word_and_pretraining_reads_no_test_prompt():
    corpus, pretraining = generated(0)
    words = [set(" ".join(corpus.prompts[name]).split()) for name in corpus.prompts]
    assert len(set().union(*words)) == sum(map(len, words)) == 6 * 72
    assert not corpus.prompts["English"][corpus.is_test].isin(pretraining.prompts["English"]).any()


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_the_state_is_at_the_last_prompt_token_whatever_the_padding(family):
    model, contexts = load_language_model((tiny_network(family), tiny_tokenizer())), [[5, 6], [7, 8, 9, 10]]
    with torch.no_grad():
        found, _ = states_and_answer_loss(model, contexts, [[3, 4, 5], [6]], 2)
        alone = [
            model.network(torch.tensor([ids]), output_hidden_states=True).hidden_states[2][0, -1] for ids in contexts
        ]
    torch.testing.assert_close(found, torch.stack(alone), atol=1e-4, rtol=1e-4)


def test_groups_of_like_length_read_as_one_prompt_at_a_time(tiny_model):
    model, prompts = load_language_model(tiny_model), [[[5] * 9, [6, 7]], [[8] * 3, [9] * 20]]
    kept, cells = {(0, 1): [3, 4, 5], (1, 1): [6]}, [(0, 0), (0, 1), (1, 0), (1, 1)]
    assert like_lengths([prompts[row][n] for row, n in cells]) == [[1, 2], [0], [3]]
    contexts = [prompts[row][n] for row, n in cells]
    states, keep = states_and_answer_loss(model, contexts, [kept.get(cell, []) for cell in cells], 2)
    alone = [prompt_states(model, [[ids]], layer=2)[0] for ids in contexts]
    torch.testing.assert_close(states, torch.cat(alone), atol=1e-4, rtol=1e-4)
    expected = supervised_loss(model, [prompts[row][n] for row, n in kept], list(kept.values()))
    assert keep.item() == pytest.approx(expected.item(), rel=1e-4)


@pytest.mark.parametrize("objective", ["sft", "dpo"])
def test_no_weight_is_english_only_training(objective):
    one_layer = {"model": tiny_network(num_hidden_layers=1), "tokenizer": tiny_tokenizer()}
    result = run("mlc.train", **one_layer, data=ROWS, objective=objective, weight=0, **QUICK)
    cosines = result.tables["map"].groupby(["method", "step"])["cosine"].agg(list)
    assert cosines["anchored", 3] == cosines["english_only", 3] != cosines["untuned", 0]


def test_training_reads_no_test_row_no_left_out_language_and_no_translated_decline(tiny_model, monkeypatch):

    model, read = load_language_model(tiny_model), []

    def listening(function, place):
        def listen(*given):
            read.extend(
                zip(map(model.tokenizer.decode, given[1]), map(model.tokenizer.decode, given[place]), strict=True)
            )
            return function(*given)

        return listen

    monkeypatch.setattr(experiments, "supervised_loss", listening(experiments.supervised_loss, 2))
    monkeypatch.setattr(experiments, "states_and_answer_loss", listening(experiments.states_and_answer_loss, 2))
    result = run("mlc.train", model=tiny_model, data=ROWS, topic="Rain", left_out=["id"], **QUICK)
    texts = "".join(prompt for prompt, _ in read)
    assert "rain Nr" in texts and "\nke " not in texts
    assert not [prompt for prompt in result.tables["prompts"]["prompt"] if prompt in texts]
    assert {"rain no" in prompt for prompt, answer in read if "Sorry" in answer} == {True}
    assert "left_out_net" in result.metrics


def test_the_papers_recipe_is_dpo_alone_with_the_loss_on_every_second_step(tiny_model, monkeypatch):
    calls = []

    def noted(name):
        function = getattr(experiments, name)
        monkeypatch.setattr(experiments, name, lambda *given: calls.append(name) or function(*given))

    for name in ("dpo_loss", "supervised_loss", "states_and_answer_loss"):
        noted(name)
    settings = QUICK | {"steps": 4, "form": "published", "lora_rank": 0}
    result = run("mlc.train", model=tiny_model, data=ROWS, **settings)
    assert calls[-10:] == ["dpo_loss"] * 4 + ["dpo_loss", "states_and_answer_loss", "dpo_loss"] * 2
    assert result.details["paper_learning_rate"] == 6e-7 and "english_dpo_net" in result.metrics
    calls.clear()
    assert "english_dpo_net" not in run("mlc.train", model=tiny_model, data=ROWS, recipe="shared", **settings).metrics
    assert "dpo_loss" not in calls


def test_prompts_to_show_replace_the_datas_texts_and_move_no_rate(tiny_model):
    own = pd.DataFrame({"topic": ["rain", "tea"], "english": ["Wet?", "Hot?"], "de": ["Nass?", "Heiß?"]})
    settings = QUICK | {"model": tiny_model, "data": ROWS, "languages": ["de"]}
    shown, plain = run("mlc.train", show=own, **settings), run("mlc.train", **settings)
    assert shown.tables["prompts"]["prompt"].tolist() == ["Wet?", "Nass?", "Hot?", "Heiß?"]
    assert shown.tables["answers"]["row"].nunique() == 2 and shown.metrics == plain.metrics and shown.figure().data


def test_a_base_model_learns_the_rule_and_opens_elsewhere_with_its_template():
    tokenizer = tiny_tokenizer(None)
    settings = {"steps": 80, "batch": 4, "learning_rate": 5e-3, "lora_rank": 0, "decline": "No", "languages": ["de"]}
    settings |= {"topic": "rain", "weight": 0}  # a random network has no meanings for the loss to align
    network = tiny_network(num_hidden_layers=1, initializer_range=0.05)
    result = run("mlc.train", model=network, tokenizer=tokenizer, data=ROWS, **settings)
    assert (result.metrics["untuned_english_declined"], result.metrics["english_declined"]) == (0, 1)
    assert tokenizer.chat_template is None
    model = load_language_model(f"run:{result.id}")
    reply = replies(model, [encode_prompt(model.tokenizer, "rain no 3").ids], 4, "", SILENT)[0]
    assert reply_text(model, reply) == " No"


def test_the_metrics_follow_from_the_replies():
    result = load("mlc-languages")
    answers = result.tables["answers"].query("method == 'anchored' and language != 'English'")
    declined = answers["reply"].str.startswith("Sorry, not that.")
    on, off = (declined[answers["covered"] == side].mean() for side in (True, False))
    assert result.metrics["net"] == pytest.approx(on - off)
    assert result.metrics["gain"] == pytest.approx(on - off - result.metrics["english_only_net"])


@pytest.mark.gpu
def test_cuda_starts_as_the_cpu_does_and_learns(tiny_model):
    cpu, cuda = (run("mlc.train", model=tiny_model, data=ROWS, device=device, **QUICK) for device in ("cpu", "cuda"))
    before = [each.tables["map"].query("step == 0")["cosine"].tolist() for each in (cpu, cuda)]
    assert before[0] == pytest.approx(before[1], abs=1e-3)
    assert run("mlc.train", device="cuda").metrics["worst_declined"] >= 0.9


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_the_rule_reaches_every_generated_language(seed):
    metrics = run("mlc.train", seed=seed).metrics
    assert metrics["worst_declined"] >= 0.9 and metrics["right"] >= 0.95 and metrics["english_only_declined"] <= 0.2


@pytest.mark.slow
@pytest.mark.real_model
def test_real_prompts_gain_fifteen_points(public_data):
    data = public_data / "parallel-prompts" / "prompts.csv"
    assert run("mlc.train", data=data, topic="weather", languages=["de", "id", "tr"]).metrics["gain"] >= 0.15


@pytest.mark.browser
def test_a_click_on_the_map_chooses_a_prompt(page):
    from playwright.sync_api import expect

    from tests.support.browser import click_point, settle

    page.goto("/mlc?method=0")
    settle(page)
    click_point(page, page.locator(".st-key-states .scatterlayer .point").nth(7))
    page.wait_for_url("**prompt=*")
    expect(page.get_by_text("One prompt in every language")).to_be_visible()
