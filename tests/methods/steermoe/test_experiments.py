"""The four experiments and the profile, as a user calls them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from transformers import AutoModelForCausalLM

from cutaway.engine import CutawayError, load, run
from cutaway.engine.lab import caption_of
from cutaway.engine.methods.steermoe import Plan, Profile
from cutaway.engine.methods.steermoe.lab.data import BEHAVIOURS
from cutaway.engine.methods.steermoe.lab.findings import dose_reading
from cutaway.engine.methods.steermoe.lab.outcomes import dose_curve
from cutaway.engine.methods.steermoe.pairs import Pairs
from cutaway.engine.methods.steermoe.scoring import counted_sides
from cutaway.engine.models.tokens import encode_prompt
from cutaway.engine.paths import at_home
from cutaway.engine.progress import Progress
from tests.methods.steermoe.fixtures import FAMILIES, tiny_mixture
from tests.support.tiny import tiny_tokenizer

QUICK = {"doses": 1, "random_plans": 0, "ranking": "risk_difference", "reply_tokens": 2}
BRIEF = {"random_plans": 0, "reply_tokens": 0}
DOCUMENTS = BEHAVIOURS["faithfulness"].rows()


def in_memory(mixture):
    return {"model": mixture.model.network, "tokenizer": mixture.model.tokenizer}


def test_a_planted_expert_is_ranked_first():
    mixture = tiny_mixture()
    [marked] = mixture.model.tokenizer("~").input_ids
    embeddings = mixture.model.network.get_input_embeddings().weight
    embeddings[:, 0], embeddings[marked, 0] = -30, 30
    mixture.routers[2].weight[:, 0] = 0
    mixture.routers[2].weight[6, 0] = 10
    pairs = pd.DataFrame({"prompt": ["a", "b", "c"], "wanted": "~~~", "opposite": ["rye bread", "a cake", "two buns"]})
    experts = run("steermoe.detect", data=pairs, **in_memory(mixture), **QUICK).tables["experts"]
    in_layer = experts[experts["layer"] == 2].set_index("expert")["risk_difference"]
    assert in_layer[6] == experts["risk_difference"].max() == 1


def test_each_layer_sums_to_zero_and_swapping_the_sides_negates_it(tiny_moe, few_pairs, tiny_profile):
    experts = load(tiny_profile).tables["experts"]
    sums = experts.groupby("layer")[["wanted_rate", "risk_difference"]].sum()
    np.testing.assert_allclose(sums, [[2, 0]] * 4, atol=1e-12)
    swapped = run("steermoe.detect", model=tiny_moe, data=few_pairs, reverse=True, **QUICK).tables["experts"]
    np.testing.assert_allclose(swapped[["risk_difference", "high"]], -experts[["risk_difference", "low"]])


def test_a_span_of_one_token_counts_the_token_asked_for(tiny_moe):
    pairs = pd.DataFrame({"prompt": ["a", "b"], "wanted": "~ rye %", "opposite": "~ oat ^"})
    first, last = (
        run("steermoe.detect", model=tiny_moe, data=pairs, span=span, span_tokens=1, **QUICK)
        for span in ("first", "last")
    )
    assert not first.arrays["scores"].any()
    assert set(last.tables["favourites"]["token"]) == {"%", "^"}


def test_with_documents_the_span_is_the_same_question_on_both_sides():
    mixture = tiny_mixture()
    model = mixture.model
    with_document, alone = counted_sides(mixture, DOCUMENTS[:1], reverse=False)
    assert with_document.ids[with_document.start :] == alone.ids[alone.start :]
    assert model.tokenizer.decode(alone.ids[alone.start :]) == " " + DOCUMENTS.frame["question"][0]
    assert "Document" not in model.tokenizer.decode(alone.ids)


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_is_detected_on_and_its_routes_are_the_models_own(family):
    mixture = tiny_mixture(family)
    detection = run("steermoe.detect", data=DOCUMENTS.frame[:3], **in_memory(mixture), **QUICK)
    routing = run("steermoe.inspect", profile=detection, prompt="Rye?", **in_memory(mixture)).tables["routing"]
    ids = torch.tensor([encode_prompt(mixture.model.tokenizer, "Rye?").ids])
    own = torch.stack(mixture.model.network.model(ids, output_router_logits=True).router_logits, 1).topk(2).indices
    assert routing["expert"].tolist() == own.flatten().tolist()
    assert sorted(set(routing["layer"])) == ([0, 2, 3] if family == "qwen3_moe" else [0, 1, 2, 3])


def test_margins_match_plain_passes_of_the_users_own_steered_model(tiny_moe, tiny_profile, more_pairs, tmp_path):
    result = run("steermoe.evaluate", profile=tiny_profile, data=more_pairs, strength=1, **BRIEF)
    row = result.tables["answers"].iloc[2]
    network, tokenizer = AutoModelForCausalLM.from_pretrained(tiny_moe), tiny_tokenizer()
    opening = encode_prompt(tokenizer, row["prompt"]).ids

    def log_prob(reply):
        ids = tokenizer(reply).input_ids
        loss = network(torch.tensor([opening + ids]), labels=torch.tensor([[-100] * len(opening) + ids])).loss
        return -loss.item() * len(ids)

    load(tiny_profile).artifact().save(tmp_path / "mine.safetensors")
    with Profile.load(tmp_path / "mine.safetensors").steer(network, strength=1):
        assert log_prob(row["wanted"]) - log_prob(row["opposite"]) == pytest.approx(row["steered_margin"], abs=1e-3)
    assert log_prob(row["wanted"]) - log_prob(row["opposite"]) == pytest.approx(row["baseline_margin"], abs=1e-3)
    assert abs(row["steered_margin"] - row["baseline_margin"]) > 0.01


def test_rows_that_made_the_profile_count_in_no_figure(tiny_profile):
    rows = Pairs.read("french-questions").frame[7:12]
    result = run("steermoe.evaluate", profile=tiny_profile, data=rows, strength=1, **BRIEF)
    answers = result.tables["answers"]
    assert answers["seen"].tolist() == [True, True, False, False, False]
    assert result.metrics["steered_margin"] == pytest.approx(answers["steered_margin"][2:].mean())
    assert "made on 2 of these rows" in result.warnings[0]


@pytest.mark.slow
@pytest.mark.parametrize("name", BEHAVIOURS)
def test_a_built_in_behaviour_is_evaluated_on_rows_of_its_own(name):
    mixture, behaviour = tiny_mixture(), BEHAVIOURS[name]
    rows = len(behaviour.rows())
    detection = run("steermoe.detect", behaviour=name, pairs=rows - 4, validation_rows=2, **in_memory(mixture), **QUICK)
    result = run("steermoe.evaluate", profile=detection, random_plans=1, reply_tokens=2, **in_memory(mixture))
    assert result.metrics["rows"] == 2 and not result.tables["answers"]["seen"].any()
    assert len(result.tables["replies"]) == 4 * (2 + len(behaviour.controls))
    assert ("steered_control_shown" in result.metrics) == (name == "caution")


def test_both_replies_stream_and_equal_those_of_transformers(tiny_moe, tiny_profile):
    heard = []

    class Listener(Progress):
        def text(self, name, text):
            heard.append((name, text))

    off = [(layer, expert) for layer in range(4) for expert in range(4)]
    settings = {"profile": tiny_profile, "prompt": "Rye?", "max_new_tokens": 6}
    result = run("steermoe.generate", deactivate=off, progress=Listener(), fresh=True, **settings)
    network, tokenizer = AutoModelForCausalLM.from_pretrained(tiny_moe), tiny_tokenizer()
    ids = torch.tensor([encode_prompt(tokenizer, "Rye?").ids])

    def reply():
        return tokenizer.decode(network.generate(ids, max_new_tokens=6)[0, ids.shape[1] :], skip_special_tokens=True)

    with Profile.load(tiny_profile).steer(network, Plan(deactivate=off)):
        steered = reply()
    assert result.tables["replies"]["reply"].tolist() == [reply(), steered] != [steered, steered]
    assert [name for name, _ in heard[:4]] == ["Unsteered", "Steered"] * 2 and heard[-1][1] == steered
    assert "".join(result.tables["tokens"].query("part == 'reply'")["token"]) == steered
    assert result.tables["routing"]["expert"].min() == 4 and result.metrics["rerouted_tokens"]

    cleared = run("steermoe.generate", deactivate=[], temperature=1, **settings).metrics
    assert cleared["replies_differ"] == cleared["rerouted_tokens"] == 0


def test_a_plan_is_saved_as_plain_json_and_steers_again(tiny_profile):
    settings = {"profile": tiny_profile, "prompt": "Rye?", "max_new_tokens": 2}
    first = run("steermoe.generate", activate=["1:3"], deactivate=["0:2"], **settings)
    assert json.loads(first.artifact_path().read_text()) == {"activate": [[1, 3]], "deactivate": [[0, 2]]}
    again = run("steermoe.generate", plan=first.artifact_path(), **settings)
    pd.testing.assert_frame_equal(again.tables["routing"], first.tables["routing"])


def test_a_profile_with_no_plan_steers_nothing_and_says_why(tiny_moe):
    detection = run("steermoe.detect", model=tiny_moe, data=DOCUMENTS.frame[:3], **QUICK)
    assert caption_of(detection)[0].startswith("**No plan was chosen**") and len(detection.tables["replies"]) == 2
    result = run("steermoe.generate", profile=detection, max_new_tokens=1)
    assert not result.metrics["rerouted_tokens"] and "No plan was chosen" in result.warnings[0]
    with pytest.warns(match="steers nothing"), detection.artifact().steer(tiny_mixture().model.network):
        pass


def test_words_to_look_for_judge_the_replies_and_stay_with_the_profile(tiny_moe, few_pairs, more_pairs):
    detection = run("steermoe.detect", model=tiny_moe, data=few_pairs, judge="pattern", look_for="[a-m]", **QUICK)
    result = run("steermoe.evaluate", profile=detection, data=more_pairs, strength=1, random_plans=0, reply_tokens=2)
    for replies in (detection.tables["replies"], result.tables["replies"]):
        assert replies["shown"].tolist() == replies["reply"].str.contains("[a-mA-M]").tolist()
    assert result.metrics["steered_shown"] == result.tables["replies"].query("plan == 'steered'")["shown"].mean()


def test_a_mixture_saved_to_output_its_router_logits_writes_replies(more_pairs):
    mixture = tiny_mixture()
    mixture.model.network.config.output_router_logits = True
    detection = run("steermoe.detect", data=more_pairs, **in_memory(mixture), **QUICK)
    assert len(detection.tables["replies"]) == 4


@pytest.mark.parametrize("kind", ["detect", "evaluate", "generate", "inspect"])
def test_a_released_run_has_a_finding(kind, tmp_path):
    stored = Path("runs", f"kept-steermoe-{kind}")
    shutil.copytree(Path(__file__).parents[2] / "compatibility" / "home" / stored, tmp_path / stored)
    with at_home(tmp_path):
        result = load(f"kept-steermoe-{kind}")
        assert all(words.endswith((".", "**")) for words in caption_of(result))
        assert kind != "detect" or (dose_curve(result).data and dose_reading(result))


def test_a_profile_refuses_another_model_but_any_model_can_be_inspected(tiny_moe, tiny_profile):
    other = tiny_mixture(seed=1)
    with (
        pytest.raises(CutawayError, match="profile was made on"),
        Profile.load(tiny_profile).steer(other.model.network),
    ):
        pass
    for experiment in ("generate", "inspect"):
        with pytest.raises(CutawayError, match="profile was made on"):
            run(f"steermoe.{experiment}", profile=tiny_profile, **in_memory(other))
    assert "lean" not in run("steermoe.inspect", model=tiny_moe).tables["tokens"]
    assert run("steermoe.generate", model=tiny_moe, deactivate=["0:1"], max_new_tokens=1).metrics["deactivated"] == 1
    with pytest.raises(CutawayError, match="profile was made on ibm-granite"):
        run("steermoe.generate", model=tiny_moe)


def test_ranking_by_effect_switches_off_the_experts_that_lower_the_margin_most(tiny_moe, few_pairs):
    result = run("steermoe.detect", model=tiny_moe, data=few_pairs, most_off=3, **QUICK | {"ranking": "effect"})
    lowest = result.tables["experts"].set_index(["layer", "expert"])["effect"].nsmallest(3).index
    assert set(result.artifact().at(1).deactivate) == set(lowest)


@pytest.mark.parametrize("experiment", ["detect", "inspect", "generate", "evaluate"])
def test_a_dense_model_is_told_of_one_with_experts(tiny_model, experiment):
    for model in (tiny_model, AutoModelForCausalLM.from_pretrained(tiny_model)):
        with pytest.raises(CutawayError, match=r"has no experts.*ibm-granite/granite"):
            run(f"steermoe.{experiment}", model=model)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"deactivate": ["9:0"]}, "no expert 9:0"),
        ({"deactivate": [f"1:{n}" for n in range(7)]}, "at most 6 in a layer"),
        ({"activate": ["twelve"]}, "layer:expert"),
        ({"strength": 0.5, "deactivate": ["0:1"]}, "only one of them"),
        ({"plan": "french-questions"}, "is not a plan"),
        ({"prompt": " "}, "prompt is empty"),
        ({"prompt": "rye " * 400}, "the limit is 256"),
        ({"profile": "french-questions"}, "not a SteerMoE profile"),
    ],
)
def test_bad_settings_get_a_message(tiny_profile, settings, message):
    with pytest.raises(CutawayError, match=message):
        run("steermoe.generate", **{"profile": tiny_profile} | settings)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("prompt,wanted,opposite\nHi,Yes,No\nBye,Yes,\n", "1 unpaired row: 'opposite' is empty in data row 2"),
        ("prompt,wanted\nHi,Yes\n", "no column 'opposite'"),
        ("context,question,context_answer\nA,B,C\n", "no column 'memory_answer'"),
        ("wanted,opposite\nYes,Yes\n", "are the same"),
    ],
)
def test_rows_that_are_not_pairs_are_refused(tmp_path, content, message):
    (tmp_path / "pairs.csv").write_text(content)
    with pytest.raises(CutawayError, match=message):
        run("steermoe.detect", data=tmp_path / "pairs.csv")


def test_a_spreadsheets_export_reads_as_the_clean_file(few_pairs, tmp_path):
    clean = Pairs.read(few_pairs).frame
    saved = "My pairs\n\n" + clean.set_axis([" Question", "CHOSEN", "Rejected"], axis=1).to_csv(sep=";", index=False)
    (tmp_path / "saved.csv").write_text(saved, encoding="utf-16")
    pd.testing.assert_frame_equal(Pairs.read(str(tmp_path / "saved.csv")).frame, clean)


def test_one_pair_of_prompts_works_with_a_warning(tiny_moe):
    pair = pd.DataFrame({"wanted": ["1, 2, 3"], "opposite": ["one, two, three"]})
    result = run("steermoe.detect", model=tiny_moe, data=pair, **QUICK)
    assert result.artifact().at(1).deactivate and not result.metrics["plan_found"]
    assert any("also detected" in warning for warning in result.warnings)


@pytest.mark.slow
@pytest.mark.real_model
def test_the_shipped_profile_gets_an_english_reply_from_the_real_model():
    result = run("steermoe.generate", prompt="Quel est le plus long fleuve du monde ?", max_new_tokens=12)
    assert [BEHAVIOURS["language"].judge("", reply) for reply in result.tables["replies"]["reply"]] == [False, True]
