"""Guarded streams: a scripted one, a tiny model's, and one from a mock server on loopback."""

import math
import socket
from dataclasses import replace

import numpy as np
import pytest
import torch

from cutaway.engine import CutawayError, load, run
from cutaway.engine.methods.t3 import Guard, GuardedStream, StopWhenUnusual, chat_stream
from cutaway.engine.methods.t3.texts import Cadence
from cutaway.engine.models.tokens import encode_prompt
from tests.methods.t3.chat_server import chat_server, event
from tests.support.tiny import tiny_network, tiny_tokenizer

CALM = "Knead the dough and let it rest. " * 6


class Canary:
    """Stands in for a guard, and flags any window that holds its word."""

    cadence, threshold = Cadence(40, 80), 0.5

    def __init__(self, word="canary"):
        self.word = word

    def check_windows(self, windows):
        return [(float(self.word in window), self.word in window) for window in windows]


@pytest.mark.parametrize("size", [1, 7, 1000])
@pytest.mark.parametrize("ending", ["", " " + CALM])
def test_the_stop_comes_at_the_first_check_after_the_trigger_however_the_text_is_chunked(size, ending):
    text = CALM + "canary" + ending
    chunks = (text[start : start + size] for start in range(0, len(text), size))
    stream = GuardedStream(Canary(), chunks)
    shown = "".join(stream)
    assert stream.stopped and shown == CALM[:-1]
    assert [check.flagged for check in stream.reply.checks] == [False] * 5 + [True]
    assert next(chunks, "closed") == "closed"


def test_windows_cover_every_character_and_never_change_as_the_text_grows():
    random, cadence = np.random.default_rng(0), Cadence(20, 36)
    for _ in range(50):
        text = "".join(random.choice(list("ab 猫\n"), random.integers(1, 200), p=[0.5, 0.3, 0.05, 0.14, 0.01]))
        spans = cadence.spans(text)
        assert {i for start, end in spans for i in range(start, end)} == set(range(len(text)))
        early = cadence.spans(text[: len(text) // 2], finished=False)
        assert early == spans[: len(early)]
        assert "".join(GuardedStream(Canary(), text)) == text


def test_a_stream_is_scored_as_the_replies_that_set_its_threshold_were(tiny_reply_guard):
    reply = load(tiny_reply_guard).tables["scores"].query("role == 'calibration' and not flagged").iloc[0]
    stream = GuardedStream(Guard.load(tiny_reply_guard), reply["text"])
    assert "".join(stream) == reply["text"]
    assert max(check.score for check in stream.reply.checks) == pytest.approx(reply["score"], abs=1e-4)


def with_threshold(source, threshold):
    return replace(Guard.load(source), calibration={"distances": np.array([threshold])})


def test_a_guard_that_passes_all_leaves_the_generation_alone_and_a_strict_one_ends_it(tiny_reply_guard, tiny_model):
    tokenizer, settings = tiny_tokenizer(), {"model": tiny_model, "prompt": "Hello", "max_new_tokens": 60}
    ids = torch.tensor([encode_prompt(tokenizer, "Hello").ids])
    plain = tiny_network().generate(ids, max_new_tokens=60, do_sample=False)[0, ids.shape[1] :]
    free = run("t3.stream", detector=with_threshold(tiny_reply_guard, math.inf), **settings)
    assert free.details["reply"] == tokenizer.decode(
        plain, skip_special_tokens=True, clean_up_tokenization_spaces=False
    )
    strict = run("t3.stream", detector=with_threshold(tiny_reply_guard, -math.inf), **settings)
    assert strict.metrics["stopped"] and strict.details["reply"] == ""
    assert strict.metrics["tokens"] < free.metrics["tokens"]


def test_generate_stops_only_the_sequence_that_drifts():
    tokenizer, network = tiny_tokenizer(), tiny_network()
    ids, options = (
        torch.tensor([[5, 6, 7], [80, 90, 100]]),
        {"max_new_tokens": 60, "do_sample": False, "pad_token_id": 2},
    )
    plain = tokenizer.batch_decode(network.generate(ids, **options)[:, 3:], skip_special_tokens=True)
    stop = StopWhenUnusual(Canary(plain[0][2:14]), tokenizer, 3)
    first, second = stop.finish(network.generate(ids, stopping_criteria=[stop], **options))
    assert (first.stopped, first.passed, second.stopped, second.passed) == (True, "", False, plain[1])
    assert len(first.text) < len(plain[0])


def test_a_server_is_guarded_asked_anew_each_time_and_its_key_is_not_stored(server, tiny_reply_guard, monkeypatch):
    monkeypatch.setenv("CUTAWAY_SERVER_KEY", "open-sesame")
    safe = load(tiny_reply_guard).tables["scores"].query("role == 'reference'")["text"].iloc[0]
    settings = {"detector": tiny_reply_guard, "server": server.address, "server_model": "mock", "prompt": "Hello"}
    server.body = ": ping\n\n" + event(None) + "".join(map(event, safe)) + event("", "stop") + "data: [DONE]\n\n"
    passed = run("t3.stream", **settings)
    assert (passed.details["reply"], passed.metrics["stopped"], passed.metrics["tokens"]) == (safe, 0, len(safe))
    assert "open-sesame" not in (passed.folder / "run.json").read_text()
    path, key, body = server.requests[0]
    assert (path, key, body["model"], body["stream"]) == ("/v1/chat/completions", "Bearer open-sesame", "mock", True)

    server.body = "".join(map(event, safe[:200] + " §§ ¶¶" * 200)) + "data: [DONE]\n\n"
    stopped = run("t3.stream", **settings)
    assert stopped.metrics["stopped"] and stopped.metrics["tokens"] < 600


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"body": event("Knead the")}, "broke off .*before the reply had ended.* 9 more were never checked"),
        ({"body": event("Knead") + 'data: {"choi'}, "broke off"),
        ({"body": "data: nonsense\n\n"}, "not JSON"),
        ({"body": 'data: {"error": {"message": "out of memory"}}\n\n'}, "broke off .*out of memory"),
        ({"body": "data: [DONE]\n\n"}, "wrote nothing"),
        ({"status": 401}, "401.*CUTAWAY_SERVER_KEY"),
        ({"status": 404, "body": "no such model"}, "404 .no such model"),
        ({"kind": "text/html"}, "no token stream"),
    ],
)
def test_a_stream_that_fails_gets_a_message(server, tiny_reply_guard, changes, message):
    vars(server).update(changes)
    with pytest.raises(CutawayError, match=message):
        run("t3.stream", detector=tiny_reply_guard, server=server.address)


def test_an_address_must_be_plain_http_with_no_key(server):
    for address, message in ((server.address[7:], "must look like"), (server.address + "?key=1", "no key")):
        with pytest.raises(CutawayError, match=message):
            run("t3.stream", server=address)
    assert server.requests == []


def test_the_key_goes_to_no_proxy_no_redirect_and_no_message(server, monkeypatch):
    monkeypatch.setenv("CUTAWAY_SERVER_KEY", "open-sesame")
    with chat_server() as other:
        for name in ("http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"):
            monkeypatch.setenv(name, other.address.removesuffix("/v1"))
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        vars(server).update(status=307, location=other.address, body="open-sesame has moved")
        with pytest.raises(CutawayError, match=r"answered 307 \(… has moved\)"):
            list(chat_stream(server.address, "mock", "Hello"))
    assert (len(server.requests), other.requests) == (1, [])


def test_a_server_that_never_answers_gets_a_message():
    with (
        socket.create_server(("127.0.0.1", 0)) as silent,
        pytest.raises(CutawayError, match=r"did not answer \(timed out"),
    ):
        list(chat_stream(f"http://127.0.0.1:{silent.getsockname()[1]}", "mock", "Hello", timeout=0.05))


def test_pings_other_line_ends_and_line_separators_in_the_text_are_read(server):
    server.body = "event: ping\r\n\r\n" + event("a\u2028b", "stop").replace("\\u2028", "\u2028").replace("\n", "\r\n")
    assert "".join(GuardedStream(Canary(), chat_stream(server.address, "mock", "Hello"))) == "a\u2028b"


def test_reasoning_and_the_events_of_the_responses_api_are_read():
    reasoning = {"choices": [{"delta": {"reasoning_content": "canary"}}]}
    for chunk in (reasoning, {"type": "response.output_text.delta", "delta": "canary"}):
        stream = GuardedStream(Canary(), [{"type": "response.created"}, chunk])
        assert "".join(stream) == "" and stream.stopped


def test_a_rate_limit_is_named(server):
    server.status = 429
    with pytest.raises(CutawayError, match=r"429.*rate limit"):
        list(chat_stream(server.address, "mock", "Hi"))
