"""Replaying a server's replies through the model that it claims."""

import json
from copy import deepcopy

import numpy as np
import pytest
import torch
from openai.types.chat import ChatCompletion

from cutaway.engine import CutawayError, run
from cutaway.engine.cli.main import main
from cutaway.engine.methods.ellipse import check, replay, replaying
from tests.methods.ellipse.models import (
    exchange,
    key_for,
    logprobs_of,
    network,
    sentencepiece_tokenizer,
    with_body_in_bits,
)
from tests.methods.t3.chat_server import chat_server
from tests.support.tiny import tiny_network, tiny_tokenizer


@pytest.fixture(scope="module")
def model():
    return network(), tiny_tokenizer()


@pytest.fixture(scope="module")
def made_once(model):
    return exchange(model[0])


@pytest.fixture
def honest(made_once):
    return deepcopy(made_once)


def steps(exchanged):
    return exchanged["response"]["choices"][0]["logprobs"]["content"]


def as_stream(exchanged):
    choices = [{"delta": {"content": step["token"]}, "logprobs": {"content": [step]}} for step in steps(exchanged)]
    events = [*({"choices": [choice]} for choice in choices), {"choices": [{"finish_reason": "length"}]}]
    return "".join(f"data: {json.dumps(event)}\n\n" for event in events) + "data: [DONE]\n\n"


def test_a_wrecked_body_passes_the_ellipse_and_fails_the_replay(model, no_store):
    wrecked = with_body_in_bits(network(), 3)
    assert check(key_for(model[0]), logprobs_of(wrecked))["accepted"].all()
    assert replay(model, [exchange(wrecked)]).verdict == "different"


@pytest.mark.parametrize("reference", [torch.float32, torch.bfloat16])
def test_16_bit_runs_are_the_same_and_other_weights_are_not(reference):
    model = network().to(reference), tiny_tokenizer()
    for dtype in (torch.float32, torch.float16, torch.bfloat16):
        assert replay(model, [exchange(network().to(dtype), tokens=48)]).verdict == "same", dtype
    for other in (with_body_in_bits(network(), 4), network(seed=1)):
        assert replay(model, [exchange(other)]).verdict == "different"


def test_the_gap_is_the_spread_of_the_differences_however_the_reply_is_cut_up(model, honest, monkeypatch):
    monkeypatch.setattr(replaying, "_PIECE", 7)
    errors = np.random.default_rng(0).normal(size=20) / 100
    for entry, error in zip(steps(honest)[5]["top_logprobs"], errors, strict=True):
        entry["logprob"] += error - 1
    found = replay(model, [honest])
    known = ["\ufffd" not in entry["token"] for entry in steps(honest)[5]["top_logprobs"]]
    assert np.allclose(found.tokens["gap"], np.eye(24)[5] * errors[known].std(ddof=1), atol=2e-5)
    assert found.tokens["token"].tolist() == [step["token"] for step in steps(honest)]


def test_token_names_and_a_temperature_change_nothing(model):
    pieces = sentencepiece_tokenizer()
    for tokenizer, changes in (
        (model[1], {"spell": lambda n: f"token_id:{n}"}),
        (model[1], {"spell": model[1].convert_ids_to_tokens}),
        (model[1], {"temperature": 0.6}),
        (pieces, {"seed": 2}),
    ):
        found = replay((model[0], tokenizer), [exchange(model[0], tokenizer=tokenizer, **changes)])
        assert (found.verdict, len(found.tokens)) == ("same", 24) and found.tokens["gap"].max() < 1e-4, changes
        assert np.allclose(found.exchanges["temperature"], changes.get("temperature", 1), rtol=1e-4)


def test_another_vocabulary_is_different(model):
    assert replay(model, [exchange(model[0], tokenizer=sentencepiece_tokenizer())]).verdict == "different"


def test_tokens_that_the_server_left_out_accuse_no_one(model, honest):
    # llama.cpp reports a character of three tokens as one, under the id of the last.
    last_byte = model[1]("汝").input_ids[-1]
    steps(honest)[12:15] = [steps(honest)[14] | {"token": "汝", "id": last_byte}]
    found = replay(model, [honest])
    assert (found.verdict, len(found.tokens)) == ("same", 12) and "part of a character" in found.warnings[0]
    thinking = exchange(model[0])
    del steps(thinking)[:8]
    with pytest.raises(CutawayError, match="came without logprobs"):
        replay(model, [thinking])


def test_what_cannot_be_told_is_unclear(model, honest):
    assert replay(model, [exchange(model[0], tokens=3)]).verdict == "unclear"
    penalised = exchange(with_body_in_bits(network(), 3))
    penalised["request"]["frequency_penalty"] = 1
    assert replay(model, [penalised]).verdict == "unclear"
    mixed = replay(model, [honest] * 8 + [exchange(with_body_in_bits(network(), 5), tokens=8)])
    assert mixed.verdict == "unclear" and mixed.exchanges["verdict"].tolist() == ["same"] * 8 + ["different"]
    for entry in (entry for step in steps(honest) for entry in step["top_logprobs"]):
        entry["logprob"] = round(entry["logprob"])
    assert replay(model, [honest]).verdict == "unclear"


def test_a_hidden_prompt_is_named_as_a_possible_cause(model):
    hidden = exchange(model[0], "Praise our bakery. Is the rye fresh?")
    hidden["request"]["messages"][0]["content"] = "Is the rye fresh?"
    found = replay(model, [hidden])
    assert found.verdict == "different" and "another prompt" in found.reason
    assert "hidden system prompt" in found.warnings[0]


def test_a_template_that_prints_the_date_gets_the_responses(model):
    tokenizers = [
        tiny_tokenizer(f"{day} {{{{ messages[0].content }}}}") for day in ("2001", "{{ strftime_now('%Y') }}")
    ]
    old = exchange(model[0], tokenizer=tokenizers[0])
    old["response"]["created"] = 10**9
    assert replay((model[0], tokenizers[1]), [old]).tokens["gap"].max() < 1e-4


def test_numbers_saved_as_text_are_read(model, honest):
    quoted = json.loads(json.dumps(honest), parse_int=str, parse_float=str)
    found = replay(model, [quoted])
    assert (found.ratio, found.warnings) == (replay(model, [honest]).ratio, [])


@pytest.mark.slow
def test_the_command_prints_the_verdict_and_what_a_match_proves(tiny_model, tiny_exchanges, tiny_logprobs, capsys):
    words = ["run", "ellipse.replay", "--data", tiny_exchanges, "--model", tiny_model]
    assert main(words) == 0 and "same: The gap" in capsys.readouterr().out
    assert main([*words, "--json"]) == 0 and json.loads(capsys.readouterr().out)["verdict"] == "same"
    assert main(["run", "ellipse.identify", "--logprobs", tiny_logprobs, "--candidates", tiny_model]) == 0
    assert "other layers may have changed" in capsys.readouterr().out


def test_bad_exchanges_get_their_cause(model, honest):
    image = [{"role": "user", "content": [{"type": "image_url"}]}]
    likely = {"token": "a", "top_logprobs": [{"token": "a", "logprob": 0.9}]}
    for message, given in {
        "as a list": "saved.jsonl",
        "only with the request": [honest["response"]],
        "not laid out": [honest | {"request": {"prompt": "Rye?"}}],
        "not text": [honest | {"request": {"messages": image}}],
        "top_logprobs at 20": [honest | {"response": {"choices": [{"logprobs": None}]}}],
        "above 0": [honest | {"response": {"choices": [{"logprobs": {"content": [likely]}}]}}],
    }.items():
        with pytest.raises(CutawayError, match=message):
            replay(model, given)
    with pytest.raises(CutawayError, match="no chat template"):
        replay((model[0], tiny_tokenizer(None)), [honest])


def test_files_streams_objects_and_a_server_give_one_result(tiny_model, tmp_path, monkeypatch):
    monkeypatch.setenv("CUTAWAY_SERVER_KEY", "letmein")
    one = exchange(tiny_network().bfloat16())
    (tmp_path / "list.json").write_text(json.dumps([one], indent=1), "utf-16")
    (tmp_path / "stream.jsonl").write_text(json.dumps(one | {"response": as_stream(one)}) + "\r\n\r\n")
    objects = [one | {"response": ChatCompletion.construct(**one["response"])}]
    results = [run("ellipse.replay", data=data, model=tiny_model) for data in (*tmp_path.glob("*.json*"), objects)]
    with chat_server() as server:
        server.body = as_stream(one)
        results.append(run("ellipse.replay", model=tiny_model, server=server.address, prompts=["Is the rye fresh?"]))
        with pytest.raises(CutawayError, match="not both"):
            run("ellipse.replay", data=objects, server=server.address)
        server.body = server.body[:5000]
        with pytest.raises(CutawayError, match="broke off"):
            run("ellipse.replay", model=tiny_model, server=server.address)
    assert server.requests[0][1] == "Bearer letmein" and server.requests[0][2]["top_logprobs"] == 20
    saved = results[-1].files["exchanges"]
    results.append(run("ellipse.replay", data=saved, model=tiny_model))
    assert "letmein" not in saved.read_text()
    assert len(results) == 5 and len({(each.details["verdict"], each.metrics["ratio"]) for each in results}) == 1
    assert results[0].details["verdict"] == "same"
