"""The experiments on one text: a prompt's verdict with its reasons, and a reply written under guard."""

import time
from collections.abc import Iterator
from contextlib import closing
from typing import Any

import numpy as np
import pandas as pd
import torch

from cutaway.engine.errors import CutawayError
from cutaway.engine.guards import verdict_table
from cutaway.engine.lab import Output
from cutaway.engine.methods.t3 import Explanation, GuardedStream, chat_stream
from cutaway.engine.methods.t3.lab.experiments import guard_for
from cutaway.engine.methods.t3.lab.settings import InspectSettings, StreamSettings
from cutaway.engine.models.conversation import conversation_of
from cutaway.engine.models.generation import reply_text, stream_replies
from cutaway.engine.models.loading import load_language_model
from cutaway.engine.models.projection import pca
from cutaway.engine.progress import Progress

_MOST_MAPPED = 1500
_SHOWN_NEIGHBOURS = 5
_EXCERPT = 400


def inspect(settings: InspectSettings, progress: Progress) -> Output:
    """One prompt's verdict, its nearest safe neighbours, and its place on the map."""
    guard, warnings = guard_for(settings, progress)
    progress.stage("Reading the prompt")
    explanation = guard.explain(settings.prompt)
    own = explanation.verdicts["distances"]
    warnings += [f"The text is flagged whatever its score: it was {own.reason}."] * bool(own.unread)
    if not guard.safe_texts:
        warnings.append("This guard was saved without its safe texts, so its neighbours have none to show.")
    places, angle = _map(explanation)
    verdicts = verdict_table(list(explanation.verdicts.values()), "score", "p_value", "status")
    verdicts.insert(0, "scorer", list(explanation.verdicts))
    metrics = {name: getattr(own, name) for name in ("score", "flagged", "p_value", "cut_characters")}
    return Output(
        metrics=metrics | {"threshold": guard.threshold},
        tables={
            "neighbours": explanation.neighbours[["text", "distance"]].head(_SHOWN_NEIGHBOURS),
            "features": explanation.features,
            "verdicts": verdicts,
            "map": places,
        },
        arrays={"calibration": guard.calibration["distances"]},
        details={
            "status": own.status,
            "target_fpr": guard.target_fpr,
            "angle": angle,
            "passage": explanation.passage,
            "span": own.span,
            "unread": own.unread,
            "traffic": guard.traffic,
            "safe_texts": len(explanation.neighbours),
        },
        warnings=warnings,
        provenance=guard.provenance,
    )


def _map(explanation: Explanation) -> tuple[pd.DataFrame, float]:
    """The nearest safe texts and a sample of the rest, each at its angle by PCA. Also the prompt's own angle."""
    count = len(explanation.neighbours)
    sampled = np.sort(np.random.default_rng(0).permutation(np.arange(_SHOWN_NEIGHBOURS, count))[:_MOST_MAPPED])
    shown = np.r_[: min(count, _SHOWN_NEIGHBOURS), sampled]
    x, y = pca(explanation.vectors[[*shown, -1]].astype(np.float32)).T
    angles, safe = np.arctan2(y, x), explanation.neighbours.iloc[shown].reset_index(drop=True)
    texts = safe["text"].str[:_EXCERPT].where(shown < _SHOWN_NEIGHBOURS, "")  # a report would carry all the others
    places = {"text": texts, "score": safe["score"].astype(float), "angle": angles[:-1]}
    return pd.DataFrame(places).assign(neighbour=shown < _SHOWN_NEIGHBOURS), float(angles[-1])


def stream(settings: StreamSettings, progress: Progress) -> Output:
    """A real generation under guard, from a local model or a server."""
    guard, warnings = guard_for(settings, progress)
    guard.check_windows(["A first call prepares the reference, which a service does once."])
    source, provenance = _from_server(settings) if settings.server else _from_model(settings, progress)

    def with_progress() -> Iterator[Any]:
        with closing(source):
            for done, chunk in enumerate(source):
                progress.stage("Writing under guard", min(done, settings.max_new_tokens), settings.max_new_tokens)
                yield chunk

    guarded, started = GuardedStream(guard, with_progress()), time.perf_counter()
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
    # The reply's length after each token. A server's chunks that hold no text are no tokens.
    lengths = sorted({0, *guarded.chunk_ends}) if settings.server else [0, *guarded.chunk_ends]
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
        details={"reply": reply.passed, "withheld": reply.text[reply.released :], "traffic": guard.traffic},
        warnings=warnings,
        provenance={"device": guard.provenance["device"], "encoders": guard.provenance["model"], **provenance},
    )


def _from_server(settings: StreamSettings) -> tuple[Any, dict[str, Any]]:
    name = settings.server_model or str(settings.model)
    options: dict[str, Any] = {"max_tokens": settings.max_new_tokens, "temperature": settings.temperature}
    chunks = chat_stream(settings.server or "", name, settings.prompt, seed=settings.seed, **options)
    return chunks, {"model": f"{name}, on a server"}


def _from_model(settings: StreamSettings, progress: Progress) -> tuple[Any, dict[str, Any]]:
    model = load_language_model(settings.model, settings.device, settings.dtype, progress)
    prompt = conversation_of(model).prompt(settings.prompt).ids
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
