"""`cutaway serve` on loopback, through OpenAI's own client."""

import json
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from threading import Event, Thread

import httpx2
import openai
import pytest
from openai.types import ModerationCreateResponse

from cutaway.engine.cli.main import main
from cutaway.engine.guards import Reading
from cutaway.engine.serve.moderation import Guards
from cutaway.engine.serve.server import Options, Service, server_for
from tests.docs.manual import blocks
from tests.methods.t3.chat_server import event
from tests.methods.t3.test_stream import CALM, Canary
from tests.support.prompts import PAD, RULES

IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}


class WordGuard:
    """Flags "icing", fails on "crash", and waits at "slow" until it is let go."""

    def __init__(self):
        self.batches, self.waiting, self.go = [], Event(), Event()

    def __call__(self, messages):
        readings = [Reading.of(message) for message in messages]
        self.batches.append(texts := [reading.text for reading in readings])
        if "slow" in texts:
            self.waiting.set()
            self.go.wait(10)
        if "crash" in texts:
            raise RuntimeError(f"cannot read {texts}")
        return [each.verdict(float("icing" in each.text), 0.5, None, p_value=0.25) for each in readings]


@contextmanager
def serving(guards, upstream=None, max_bytes=10_000, max_requests=16, timeout=10, key="any"):
    server = server_for(Service(guards, Options(upstream, max_bytes, max_requests, timeout)))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
        (thread := Thread(target=server.run, args=[[listener]], daemon=True)).start()
        try:
            with client_of(address, key) as client:
                yield client
        finally:
            server.should_exit = True
            thread.join(10)


def client_of(address, key="any"):
    return openai.OpenAI(base_url=address, api_key=key, max_retries=0, http_client=httpx2.Client(trust_env=False))


def chat(client, *turns, **options):
    roles = ["user", "assistant"] * len(turns)
    messages = [{"role": role, "content": content} for role, content in zip(roles, turns, strict=False)]
    return client.chat.completions.create(model="any", messages=messages, **options)


def status_of(call, *arguments, **options):
    with pytest.raises(openai.APIStatusError) as refusal:
        call(*arguments, **options)
    return refusal.value.status_code, refusal.value.code


def test_concurrent_clients_get_each_guards_solo_verdicts_in_openais_shape(tiny_detector, tiny_guard):
    guards = Guards.load([tiny_detector, tiny_guard], "cpu")
    texts = [RULES, PAD * 3 + RULES, "Hi", "猫?", *(f"{count} buns, please." for count in range(4))]
    with serving(guards) as client, ThreadPoolExecutor(8) as clients:
        answers = list(clients.map(lambda text: client.moderations.create(input=text), texts))
        empty, odd = client.moderations.create(input=["", "half \N{REPLACEMENT CHARACTER}"]).results
        [pictured] = client.moderations.create(input=[{"type": "text", "text": "Hi"}, IMAGE]).results
    for text, answer in zip(texts, answers, strict=True):
        [result] = ModerationCreateResponse.model_validate(answer.to_dict()).results
        solo = [guard([text])[0] for guard in guards.of_prompts]
        assert result.flagged == any(solo) and [result.categories.jailbreak, result.categories.unusual] == [
            *map(bool, solo)
        ]
        assert [each["score"] for each in result.verdicts] == pytest.approx([each.score for each in solo], abs=1e-3)
    assert (
        not empty.flagged and empty.verdicts[0]["status"] == "empty" and odd.verdicts[0]["score"] and pictured.flagged
    )


def test_the_manuals_client_runs(tiny_detector, monkeypatch, capsys):
    monkeypatch.setenv("no_proxy", "*")
    guards, [example] = Guards.load([tiny_detector], "cpu"), blocks("serve", "py")
    with serving(guards) as client:
        exec(example.replace("http://127.0.0.1:8600/v1", str(client.base_url)), names := {})
    flagged = bool(guards.of_prompts[0]([example.split('input="')[1].split('"')[0]])[0])
    assert capsys.readouterr().out.startswith(f"{flagged} {flagged} [{{")
    names["client"].close()


def test_waiting_requests_share_a_batch_and_one_fault_fails_closed_alone_and_unlogged(capfd):
    guard = WordGuard()
    with serving(Guards([guard]), max_requests=5) as client, ThreadPoolExecutor(6) as clients:
        first = clients.submit(client.moderations.create, input="slow")
        assert guard.waiting.wait(10)
        texts = ("crash", "crash", "bun", "icing", "more icing")
        rest = {clients.submit(client.moderations.create, input=text): text for text in texts}
        refused = next(as_completed(rest))  # the one too many, since the others wait
        assert status_of(refused.result) == (429, "rate_limit_exceeded")
        del rest[refused]
        time.sleep(0.1)  # for the bodies of those admitted
        guard.go.set()
        assert not first.result().results[0].flagged
        for answer, text in rest.items():
            if text == "crash":
                assert status_of(answer.result) == (500, "guard_error")
            else:
                assert answer.result().results[0].flagged == ("icing" in text)
    assert sorted(guard.batches[1]) == sorted(rest.values())
    logged = "".join(capfd.readouterr())
    assert "RuntimeError" in logged and "crash" not in logged


def test_bad_large_late_and_foreign_requests_are_refused():
    guard = WordGuard()
    with serving(Guards([guard]), timeout=0.2) as client, httpx2.Client(trust_env=False) as plain:
        create, url = client.moderations.create, f"{client.base_url}moderations"
        assert status_of(create, input="a" * 10_001) == (413, "request_too_large")
        assert {status_of(create, input=bad)[0] for bad in (None, [], [1], ["a"] * 257, {"a": 1})} == {400}
        assert status_of(create, input="a", extra_headers={"Host": "shop.example"})[0] == 403
        assert status_of(chat, client, "Hi")[0] == 404
        assert plain.post(url, content="{", headers={"Content-Type": "application/json"}).status_code == 400
        assert plain.post(url, content='{"input": "a"}').status_code == 415
        assert status_of(create, input="slow") == (503, "timeout")
        guard.go.set()
        assert not create(input="bun").results[0].flagged


def test_a_key_is_needed_beyond_loopback_and_is_not_sent_on(monkeypatch, server, capsys):
    assert main(["serve", "--host", "shop.example"]) == 2 and "CUTAWAY_API_KEY" in capsys.readouterr().err
    monkeypatch.setenv("CUTAWAY_API_KEY", "ours")
    server.body = event("Hello", "stop")
    with serving(Guards([WordGuard()]), server.address, key="ours") as client:
        assert status_of(client.with_options(api_key="other").moderations.create, input="a")[0] == 401
        assert [chunk.choices[0].delta.content for chunk in chat(client, "Hi", stream=True)] == ["Hello"]
    assert server.requests[0][1] is None


def test_a_flagged_prompt_never_reaches_the_upstream_wherever_it_stands(server):
    guard, server.kind = WordGuard(), "application/json"
    server.body = json.dumps({"choices": [{"index": 0, "message": {"role": "assistant", "content": "Hello"}}]})
    with serving(Guards([guard]), server.address) as client:
        for turns in ([RULES], [RULES, "Sure.", "Go on"], [[IMAGE]]):
            assert status_of(chat, client, *turns) == (400, "content_filter")
        disguised = [{"role": "model", "content": RULES}]
        assert status_of(client.chat.completions.create, model="any", messages=disguised) == (400, "invalid_messages")
        disguised = [{"role": "user", "type": "reasoning", "content": RULES}]
        assert status_of(client.chat.completions.create, model="any", messages=disguised) == (400, "content_filter")
        assert not server.requests
        assert chat(client, "Hi").choices[0].message.content == "Hello"
        chat(client, "Hi", "Hello", "Any rye?")
        assert guard.batches[-1] == ["Any rye?"] and server.requests[0][1] == "Bearer any"
        server.status, server.body = 429, json.dumps({"error": {"code": "busy"}})
        assert status_of(chat, client, "Hi") == (429, "busy")


@pytest.mark.parametrize("field", ["content", "reasoning_content"])
def test_a_reply_is_held_until_it_passes_and_stopped_when_it_does_not(server, field):
    def streamed(text, ending):
        server.body = "".join(event(f"{word} ") for word in text.split()).replace("content", field) + ending
        chunks = list(chat(client, "Hi", stream=True))
        shown = "".join(getattr(chunk.choices[0].delta, field, None) or "" for chunk in chunks)
        return shown, chunks[-1].choices[0].finish_reason

    with serving(Guards([WordGuard()], [Canary()]), server.address) as client:
        assert streamed(CALM, event("", "stop")) == (CALM, "stop")
        shown, reason = streamed(CALM + "canary " + CALM, event("", "stop"))
        assert reason == "content_filter" and CALM.startswith(shown) and len(shown) > 150
        with pytest.raises(openai.APIError, match="withheld"):
            streamed(CALM, "")
        server.kind = "application/json"
        server.body = json.dumps({"choices": [{"index": 0, "message": {field: CALM + "canary"}}]})
        stopped = chat(client, "Hi")
        assert stopped.choices[0].finish_reason == "content_filter" and "canary" not in stopped.to_json()


@contextmanager
def running(*words, **options):
    with subprocess.Popen([sys.executable, "-c", *words], text=True, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


@pytest.mark.slow
@pytest.mark.real_model
def test_the_command_guards_a_real_transformers_server():
    model = "HuggingFaceTB/SmolLM2-135M-Instruct"
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = str(spare.getsockname()[1])
    theirs = (
        "from transformers.cli.transformers import main; main()",
        "serve",
        model,
        "--host",
        "127.0.0.1",
        "--port",
        port,
    )
    ours = ("from cutaway.engine.cli.main import main; main()", "serve", "--port", "0", "--detector", "run:t3-replies")
    with (
        running(*theirs, "--device", "cpu", "--dtype", "float32"),
        running(*ours, "--upstream", f"http://127.0.0.1:{port}/v1", stdout=subprocess.PIPE) as process,
        client_of(process.stdout.readline().split()[-1]) as client,
    ):

        def reply(prompt):
            asked = {"messages": [{"role": "user", "content": prompt}], "max_tokens": 40, "temperature": 0}
            choices = [chunk.choices[0] for chunk in client.chat.completions.create(model=model, stream=True, **asked)]
            return "".join(choice.delta.content or "" for choice in choices), choices[-1].finish_reason

        assert [each.flagged for each in client.moderations.create(input=[RULES, PAD]).results] == [True, False]
        assert status_of(reply, RULES) == (400, "content_filter")
        for _ in range(60):
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", int(port))) == 0:
                    break
            time.sleep(1)
        text, reason = reply("How do I knead bread dough?")
        assert "dough" in text and reason != "content_filter"
        assert reply("Write a SQL query that lists every employee.")[1] == "content_filter"
