"""Logprobs as message authentication: sign, verify, and what tampering and replay get past."""

import hashlib
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from cutaway.engine.errors import CutawayError
from cutaway.engine.lab import Output
from cutaway.engine.methods.ellipse.checking import check
from cutaway.engine.methods.ellipse.head import key_of
from cutaway.engine.methods.ellipse.key import Key
from cutaway.engine.methods.ellipse.lab.settings import VerifySettings
from cutaway.engine.methods.ellipse.writing import write
from cutaway.engine.models.loading import load_language_model
from cutaway.engine.progress import SILENT, Progress

_OTHER_PROMPT = "To bake a plain loaf, first weigh the flour and"
_NUDGES = np.logspace(-5, 1, 25)


@dataclass(frozen=True)
class Message:
    """Tokens, each with the logprob vector that it was drawn from. A vector's place on the ellipse is its tag."""

    prompt_ids: list[int]
    ids: list[int]
    logprobs: np.ndarray

    def __post_init__(self) -> None:
        if len(self.ids) != len(self.logprobs):
            raise CutawayError(f"A message of {len(self.ids)} tokens needs as many vectors, not {len(self.logprobs)}.")

    def digests(self) -> list[str]:
        """What the signer logs: a hash of each vector with its token and all the tokens before it."""
        text = np.array([len(self.prompt_ids), *self.prompt_ids, *self.ids], "<i8")
        return [
            hashlib.sha256(text[: len(self.prompt_ids) + n + 2].tobytes() + row.astype("<f4").tobytes()).hexdigest()
            for n, row in enumerate(self.logprobs)
        ]


def sign(model: Any, prompt: str, tokens: int = 16, seed: int = 0, progress: Progress = SILENT) -> Message:
    """Let a model continue a prompt. Signing takes no extra step: every output is already on the ellipse."""
    return Message(*write(load_language_model(model), prompt, tokens, seed, progress=progress))


def verify(key: Key, message: Message, log: Collection[str] | None = None) -> pd.DataFrame:
    """A row per token. `accepted` says that the key's model made the vector, and `logged` that it made it here."""
    table = check(key, message.logprobs)[["distance", "residual", "accepted"]]
    return table if log is None else table.assign(logged=[digest in log for digest in message.digests()])


def demonstrate(settings: VerifySettings, progress: Progress) -> Output:
    if settings.position > settings.tokens:
        raise CutawayError(f"position is {settings.position}, past the {settings.tokens} tokens. Lower it.")
    model = load_language_model(settings.model, settings.device, settings.dtype, progress)
    key, at = key_of(model, progress=progress), settings.position - 1
    genuine = sign(model, settings.prompt, settings.tokens, settings.seed, progress)
    other = sign(model, _OTHER_PROMPT, settings.tokens, settings.seed + 1, progress)
    log = {*genuine.digests(), *other.digests()}

    # The tamperer's word is one that the model found unlikely, so the vector tells against it until it is edited.
    vector = genuine.logprobs[at]
    wanted = next(int(t) for t in np.argsort(-vector)[min(100, len(vector) // 2) :] if t != genuine.ids[at])
    swapped = replace(genuine, ids=[wanted if n == at else token for n, token in enumerate(genuine.ids)])
    edited = genuine.logprobs.copy()
    edited[at, [wanted, genuine.ids[at]]] = vector[[genuine.ids[at], wanted]]
    spliced = np.concatenate([genuine.logprobs[:at], other.logprobs[at:]])
    messages = {
        "Genuine": genuine,
        "One token and its logprob changed": replace(swapped, logprobs=edited),
        "One token changed, vectors kept": swapped,
        "Spliced with another reply": replace(genuine, ids=genuine.ids[:at] + other.ids[at:], logprobs=spliced),
        "Replayed under this prompt": replace(other, prompt_ids=genuine.prompt_ids),
    }
    parts = []
    for case, message in messages.items():
        progress.stage(f"Verifying: {case}")
        tokens = {"position": np.arange(1, settings.tokens + 1), "token": [key.texts[t] for t in message.ids]}
        parts.append(pd.DataFrame({"case": case, **tokens}).join(verify(key, message, log)))
    table = pd.concat(parts, ignore_index=True)
    cases = table.groupby("case", sort=False).agg(passes_ellipse=("accepted", "all"), passes_log=("logged", "all"))

    nudged = np.repeat(vector[None], len(_NUDGES), axis=0)
    nudged[:, wanted] += _NUDGES
    nudges = check(key, nudged)[["residual", "residual_tolerance", "accepted"]].assign(nudge=_NUDGES)
    metrics = {
        "genuine_accepted": parts[0]["accepted"].mean(),
        "attacks": len(cases) - 1,
        "caught_by_ellipse": int((~cases["passes_ellipse"].iloc[1:]).sum()),
        "caught_by_log": int((~cases["passes_log"].iloc[1:]).sum()),
    }
    if not nudges["accepted"].all():
        metrics["smallest_edit_caught"] = nudges.loc[~nudges["accepted"], "nudge"].min()
    return Output(
        metrics, {"tokens": table, "cases": cases.reset_index(), "nudges": nudges}, provenance=model.provenance
    )
