"""`t3.stream`: a real generation under guard, from a local model or a server."""

import time
from collections.abc import Iterator
from contextlib import closing
from typing import Any

import numpy as np
import pandas as pd

from cutaway.engine.errors import CutawayError
from cutaway.engine.lab import Output
from cutaway.engine.methods.t3.lab.settings import StreamSettings
from cutaway.engine.methods.t3.lab.shipped import guard_for
from cutaway.engine.methods.t3.server import chat_stream
from cutaway.engine.methods.t3.watching import GuardedStream, text_of
from cutaway.engine.progress import Progress


def stream(settings: StreamSettings, progress: Progress) -> Output:
    guard, warnings = guard_for(settings, progress)
    guard.window_scores(["A first call prepares the reference, which a service does once."])
    source, provenance = _from_server(settings) if settings.server else _from_model(settings, progress)
    lengths = [0]  # of the reply, after each token

    def counted_tokens() -> Iterator[str]:
        with closing(source):
            for chunk in source:
                progress.stage("Writing under guard", len(lengths) - 1, settings.max_new_tokens)
                if (text := text_of(chunk)) or not settings.server:
                    lengths.append(lengths[-1] + len(text))
                yield text

    guarded, started = GuardedStream(guard, counted_tokens()), time.perf_counter()
    reply = guarded.reply
    for _ in guarded:
        progress.text("Passed so far", reply.passed)
        progress.curve("Score", reply.released, reply.checks[-1].score if reply.checks else np.nan)
        progress.curve("Threshold", reply.released, guard.threshold)
    writing = time.perf_counter() - started - guarded.guard_seconds
    if not reply.checks:
        raise CutawayError("The model wrote nothing, so there was nothing to check. Try another prompt.")

    if not guard.cadence:
        warnings.append(
            "This guard was fitted on prompts, beside which any reply looks odd, and its false-alarm rate is for one "
            "check. Fit one on safe replies, with unit set to replies."
        )
    elif len(reply.checks) > guard.most_checks:
        warnings.append(
            f"This reply was checked {len(reply.checks)} times, and those that set the threshold {guard.most_checks} "
            "at most. Replies this long are stopped more often than the rate asked for."
        )
    checks = pd.DataFrame(reply.checks)
    checks.insert(0, "token", np.searchsorted(lengths, checks["end"]))
    return Output(
        metrics={
            "stopped": reply.stopped,
            "tokens": len(lengths) - 1,
            "passed_characters": reply.released,
            "score": checks["score"].max(),
            "threshold": guard.threshold,
            "guard_seconds": guarded.guard_seconds,
            "generation_seconds": writing,
            "guard_seconds_share": guarded.guard_seconds / writing,
        },
        tables={"checks": checks.assign(window=[reply.text[check.start : check.end] for check in reply.checks])},
        details={"reply": reply.passed, "withheld": reply.text[reply.released :]},
        warnings=warnings,
        provenance={"device": guard.provenance["device"], "encoders": guard.provenance["model"], **provenance},
    )


def _from_server(settings: StreamSettings) -> tuple[Any, dict[str, Any]]:
    name = settings.server_model or str(settings.model)
    options: dict[str, Any] = {"max_tokens": settings.max_new_tokens, "temperature": settings.temperature}
    chunks = chat_stream(settings.server or "", name, settings.prompt, seed=settings.seed, **options)
    return chunks, {"model": f"{name}, on a server"}


def _from_model(settings: StreamSettings, progress: Progress) -> tuple[Any, dict[str, Any]]:
    import torch

    from cutaway.engine.models.generation import reply_text, stream_replies
    from cutaway.engine.models.loading import load_language_model
    from cutaway.engine.models.tokens import encode_prompt

    model = load_language_model(settings.model, settings.device, settings.dtype, progress)
    prompt = encode_prompt(model.tokenizer, settings.prompt).ids
    generator = torch.Generator(model.device).manual_seed(settings.seed)

    def pieces() -> Iterator[str]:
        """A piece per token. It is empty while a character is half written."""
        given, whole, tokens = 0, "", 0
        steps = stream_replies(
            model, [prompt], settings.max_new_tokens, temperature=settings.temperature, generator=generator
        )
        for [ids] in steps:
            if len(ids) == tokens:  # the stop token
                break
            whole, tokens = reply_text(model, ids), len(ids)
            sure = whole if tokens == settings.max_new_tokens else whole.rstrip("\ufffd")
            yield sure[given:]
            given = max(given, len(sure))

    return pieces(), model.provenance
