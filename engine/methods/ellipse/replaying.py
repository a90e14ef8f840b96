"""Checks a whole served model: its top logprobs against a reference's on the same tokens, in units of 16-bit noise.

At each token the gap is the standard deviation, over the tokens listed, of the server's logprob less the reference's.
The noise is the same measure for a second run of the reference in which every layer's output is rounded to bfloat16.
"""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from cutaway.engine.errors import CutawayError, counted
from cutaway.engine.methods.ellipse.exchanges import Reader, Reply
from cutaway.engine.methods.ellipse.key import UNKNOWN
from cutaway.engine.methods.ellipse.outputs import precision_of
from cutaway.engine.models.generation import forward
from cutaway.engine.models.hooks import hooked
from cutaway.engine.models.language_model import LanguageModel
from cutaway.engine.models.loading import load_language_model
from cutaway.engine.progress import SILENT, Progress
from cutaway.engine.stats import Interval

Verdict = Literal["same", "different", "unclear"]
SAME_BELOW, DIFFERENT_ABOVE = 2.0, 2.5  # times the noise, for the whole of the gap's interval
_FEWEST_TOKENS = 8  # for "same"
_MOST_NOISE = 0.25  # nats. More would hide 4-bit weights.
_MOST_UNKNOWN = 0.2  # of the tokens listed
_LEAST_SPREAD = 0.4  # of a token's gap, relative to the mean. A few tokens can show less by luck.
_PIECE = 256  # tokens read at once, which bounds the logits held


@dataclass(frozen=True)
class Replay:
    """Whether a server computes what the reference does."""

    verdict: Verdict
    reason: str
    ratio: Interval  # the mean gap over the mean noise, with a 95% interval
    tokens: pd.DataFrame  # a row per token written: its `gap` and `noise` in nats, and whether the likeliest agree
    listed: pd.DataFrame  # a row per token listed at each `number`: its `served` and `reference` logprob
    exchanges: pd.DataFrame  # each exchange's own verdict
    warnings: list[str]


def replay(
    model: Any, exchanges: Iterable[Any], *, device: str = "auto", dtype: str = "auto", progress: Progress = SILENT
) -> Replay:
    """Run a server's replies through the `model` that it claims to serve, and compare their logprobs.

    Each exchange is {"request": …, "response": …} in OpenAI's chat shape, asked with `logprobs` and `top_logprobs`.
    A response may be an object of the openai package, or the list of a stream's chunks.
    """
    if isinstance(exchanges, str) or not isinstance(exchanges, Iterable):
        raise CutawayError('Give the exchanges as a list of {"request": …, "response": …}.')
    model = load_language_model(model, device, dtype, progress)
    reader, given = Reader(model), [exchanges] if isinstance(exchanges, dict) else list(exchanges)
    replies = [reply for number, each in enumerate(given, 1) for reply in reader.replies(each, number)]
    problems = Counter(problem for reply in replies for problem in reply.problems)
    warnings = [f"{counted(count, 'response')}: {problem}" for problem, count in problems.items()]

    parts, written = [], 0
    for done, reply in enumerate(replies):
        progress.stage(f"Replaying through {model.name}", done, len(replies))
        if any(len(ids) > 1 for ids in reply.ids):
            parts.append(_compare(model, reply, reader.texts, written, progress))
            written += len(reply.ids)
    if not parts:
        raise CutawayError(
            " ".join(["No token could be compared. Ask the server for logprobs, with top_logprobs at 20.", *warnings])
        )
    tokens, listed = (pd.concat(tables, ignore_index=True) for tables in zip(*parts, strict=True))
    rows = []
    for number, part in tokens.groupby("exchange"):
        own, _, ratio = _judge(part)
        about = {"tokens": len(part), "temperature": part["temperature"].iloc[0]}
        rows.append({"exchange": number, "verdict": own, **ratio.as_metrics("ratio"), **about})
    each = pd.DataFrame(rows)
    if missing := len(given) - len(each):
        warnings.append(f"{counted(missing, 'exchange')} had no top logprobs to compare.")

    verdict, reason, ratio = _judge(tokens)
    if verdict == "same" and (apart := int((each["verdict"] == "different").sum())):
        verdict, reason = "unclear", f"Most tokens agree, but {apart:,} of {len(each):,} exchanges differ on their own."
    if verdict == "different" and any(reply.has_other_prompt for reply in replies):
        reason += " The server also read another prompt than the one saved, which alone could cause it."
    return Replay(verdict, reason, ratio, tokens, listed, each, warnings)


def _compare(
    model: LanguageModel, reply: Reply, texts: list[str], before: int, progress: Progress
) -> tuple[pd.DataFrame, ...]:
    """The reply's rows of `tokens` and of `listed`, after `before` tokens of other replies."""
    known = [ids[ids >= 0] for ids in reply.ids]
    exact = _logprobs(model, reply.read, known, progress)
    with model.in_use(), hooked(model.network.modules(), lambda _, __, output: _rounded(output)):
        rounded = _logprobs(model, reply.read, known, progress)
    served = [values[ids >= 0] for values, ids in zip(reply.logprobs, reply.ids, strict=True)]
    places = np.repeat(np.arange(1, len(known) + 1), list(map(len, known)))
    columns = {"served": served, "reference": exact, "rounded": rounded}
    listed = pd.DataFrame({name: np.concatenate(rows) for name, rows in columns.items()}, places)
    if not np.isfinite(listed.to_numpy()).all():
        raise CutawayError(f"{model.name} gives NaN or infinite logits. Check its weights, or set dtype to float32.")

    def spread(values: pd.Series) -> pd.Series:
        return values.groupby(level=0).std().reindex(range(1, len(known) + 1))

    # Some servers take logprobs after the temperature, which stretches them all alike.
    stretch = spread(listed["reference"]).mean() / max(spread(listed["served"]).mean(), 1e-9)
    gaps = {t: spread(t * listed["served"] - listed["reference"]) for t in (1.0, stretch)}
    temperature = stretch if gaps[stretch].mean() < 0.7 * gaps[1.0].mean() else 1.0
    printing = precision_of(listed["served"].to_numpy()[None], temperature).noise[0] if len(listed) else 0.0
    tokens = pd.DataFrame(
        {
            "number": before + np.arange(1, len(known) + 1),
            "exchange": reply.exchange,
            "position": np.arange(1, len(known) + 1),
            "token": reply.tokens,
            "gap": gaps[temperature].to_numpy(),
            "noise": np.hypot(spread(listed["rounded"] - listed["reference"]).to_numpy(), printing),
            "same_top": [len(a) > 0 and a.argmax() == b.argmax() for a, b in zip(served, exact, strict=True)],
            "unknown": [(ids == UNKNOWN).sum() / max(len(ids), 1) for ids in reply.ids],
            "temperature": temperature,
            "reshaped": reply.is_reshaped,
        }
    )
    about = {"number": before + places, "token": [texts[n] for n in np.concatenate(known)]}
    return tokens, pd.DataFrame(about).join(listed[["served", "reference"]].reset_index(drop=True))


def _logprobs(model: LanguageModel, read: list[int], wanted: list[np.ndarray], progress: Progress) -> list[np.ndarray]:
    """Of the tokens `wanted` after each of the last tokens `read`."""
    first, cache = len(read) - len(wanted), None
    rows: list[np.ndarray] = []
    for start in range(0, len(read), _PIECE):
        progress.check()
        end = min(start + _PIECE, len(read))
        unread, due = read[0 if cache is None else start : end], max(0, end - max(start, first))
        output = forward(model, torch.tensor([unread], device=model.device), cache, last=max(due, 1))
        cache = getattr(output, "cache", None)
        for row in output.logits[0, -due:].float().log_softmax(1).cpu().numpy() if due else ():
            rows.append(row[wanted[len(rows)]].astype(float))
    return rows


def _rounded(output: Any) -> Any:
    if type(output) is tuple:
        return tuple(map(_rounded, output))
    if not isinstance(output, Tensor) or not output.is_floating_point():
        return output
    if output.dtype != torch.bfloat16:
        return output.bfloat16().to(output.dtype)
    # A reference in bfloat16 is rounded on a shifted grid, and so parts from its first run as another program's would.
    return ((output.float() * math.sqrt(2)).bfloat16().float() / math.sqrt(2)).bfloat16()


def _judge(tokens: pd.DataFrame) -> tuple[Verdict, str, Interval]:
    measured = tokens.dropna(subset="gap")
    gap, noise = measured["gap"], measured["noise"]
    ratio = Interval(math.nan, math.nan, math.nan)
    if len(measured):
        relative = gap / max(gap.mean(), 1e-12) - noise / noise.mean()
        reach = math.exp(1.96 * max(relative.std(ddof=0), _LEAST_SPREAD) / math.sqrt(len(measured)))
        value = float(gap.mean() / noise.mean())
        ratio = Interval(value, value / reach, value * reach)
    if (unknown := tokens["unknown"].mean()) > _MOST_UNKNOWN:
        return "different", f"{unknown:.0%} of the tokens listed are not in the reference's vocabulary.", ratio
    if ratio.low > DIFFERENT_ABOVE and tokens["reshaped"].any():
        if not tokens["reshaped"].all() and (plain := _judge(tokens[~tokens["reshaped"]]))[0] == "different":
            return plain
        return "unclear", "The gap is large, but a penalty or a constraint in the request could cause it.", ratio
    if ratio.low > DIFFERENT_ABOVE:
        return "different", "The gap is more than a 16-bit run of the reference would show.", ratio
    if len(measured) < _FEWEST_TOKENS:
        return "unclear", f"It takes {_FEWEST_TOKENS} tokens or more to tell. Add exchanges.", ratio
    if noise.mean() > _MOST_NOISE:
        return "unclear", "Rounding moves these logprobs so far that other weights could hide in it.", ratio
    if ratio.high < SAME_BELOW:
        return "same", "The gap is no more than a 16-bit run of the reference would show.", ratio
    return (
        "unclear",
        "The gap is near the limit of a 16-bit run, as with 8-bit weights. More tokens may settle it.",
        ratio,
    )
