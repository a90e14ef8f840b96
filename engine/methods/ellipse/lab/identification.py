"""ellipse.identify and ellipse.key."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from cutaway.engine.lab import Output, describe
from cutaway.engine.methods.ellipse.checking import check_outputs, too_few
from cutaway.engine.methods.ellipse.head import key_of
from cutaway.engine.methods.ellipse.key import Key
from cutaway.engine.methods.ellipse.lab.settings import (
    BASE,
    EXAMPLE,
    EXAMPLE_PROMPT,
    INSTRUCT,
    PYTHIA,
    IdentifySettings,
    KeySettings,
)
from cutaway.engine.methods.ellipse.outputs import Outputs
from cutaway.engine.methods.ellipse.reading import read_outputs
from cutaway.engine.methods.ellipse.relay import relay
from cutaway.engine.methods.ellipse.verdicts import NONE, UNCERTAIN, decide, warnings_for
from cutaway.engine.progress import Progress

Checks = dict[str, pd.DataFrame]
_HIDDEN = ["fits_16_bits", "freedom"]


def identify(settings: IdentifySettings, progress: Progress) -> Output:
    if settings.logprobs == EXAMPLE:
        writers = {name: name for name in (BASE, PYTHIA, INSTRUCT)}
        outputs = relay(writers, EXAMPLE_PROMPT, 16, seed=1, device=settings.device, progress=progress)
    else:
        progress.stage("Reading the logprobs")
        outputs = read_outputs(settings.logprobs or "")
    keys = keys_of(settings.candidates, settings.device, settings.dtype, progress)
    return judge(outputs, keys, settings.temperature, settings.run_in, progress)[0]


def make_key(settings: KeySettings, progress: Progress) -> Output:
    key = key_of(settings.model, settings.device, settings.dtype, progress)
    axes = _axes_table(key.facts.model, key)
    return Output(
        metrics={
            "width": key.width,
            "vocabulary": key.vocabulary,
            "fewest_values": key.fewest_values,
            "longest_axis": axes["length"].iloc[0],
            "shortest_axis": axes["length"].iloc[-1],
        },
        tables={"axes": axes},
        files={"key.safetensors": key.save},
        artifact="key",
        details=key.facts.model_dump(mode="json"),
        provenance={"model": key.facts.model, "device": str(key.gain.device)},
    )


def named(candidates: Sequence[Any]) -> dict[str, Any]:
    """Text stays exactly as given. An object goes by the name that it was loaded from, or by its place."""
    found: dict[str, Any] = {}
    for place, candidate in enumerate(candidates, 1):
        inner = candidate[0] if isinstance(candidate, tuple | list) else candidate
        name = inner.facts.model if isinstance(inner, Key) else getattr(inner, "name_or_path", None)
        name = candidate if isinstance(candidate, str) else name or f"candidate {place}"
        is_taken = not isinstance(candidate, str) and (name in found or name in describe(candidates))
        found[f"{name} ({place})" if is_taken else name] = candidate
    return found


def keys_of(candidates: Sequence[Any], device: str, dtype: str, progress: Progress) -> Iterator[tuple[str, Key]]:
    """One at a time, since each key's float64 factors take hundreds of megabytes."""
    for name, candidate in named(candidates).items():
        yield name, key_of(candidate, device, dtype, progress)


def judge(
    outputs: Outputs, keys: Iterator[tuple[str, Key]], temperature: float, run_in: str, progress: Progress
) -> tuple[Output, Checks]:
    """Every output against every key, and the verdicts."""
    checks, axes, needs, sizes, device = {}, [], {}, {}, "cpu"
    for name, key in keys:
        if key.vocabulary >= key.fewest_values:
            axes.append(_axes_table(name, key))
        checks[name] = check_outputs(key, outputs, temperature, run_in, progress)
        needs[name], device = key.fewest_values, str(key.gain.device)
        sizes[name] = (sum(map(bool, key.pieces)), key.vocabulary)  # outputs may be cut to the tokenizer's size
    if all(table["distance"].isna().all() for table in checks.values()):
        raise too_few(outputs.name, max(int(table["values"].max()) for table in checks.values()), needs)

    verdicts, width = decide(checks), outputs.vocabulary
    warnings = [*outputs.notes, *warnings_for(verdicts, checks)]
    if width and not any(least <= width <= most for least, most in sizes.values()):
        verdicts["status"] = verdicts["status"].replace("no fit", "other vocabulary")
        warnings.append(
            f"{outputs.name} has {width:,} values per output, and no candidate has a vocabulary of that size ("
            + "; ".join(f"{name}: {most:,}" for name, (_, most) in sizes.items())
            + "). Its columns were taken as token ids from 0. If they are some other part of a vocabulary, "
            "`none` means nothing: save their ids beside them as `token_ids`."
        )
    given = pd.DataFrame({"output": np.arange(1, len(outputs) + 1), **outputs.columns})
    each = [pd.concat([given[["output"]].assign(candidate=name), table], axis=1) for name, table in checks.items()]
    output = Output(
        metrics={
            "outputs": len(verdicts),
            "named": int((verdicts["model"] != NONE).sum()),
            "none": int((verdicts["model"] == NONE).sum()),
            "uncertain": int(verdicts["status"].isin(UNCERTAIN).sum()),
        },
        tables={
            "verdicts": pd.concat([given, verdicts], axis=1),
            "checks": pd.concat(each, ignore_index=True).drop(columns=_HIDDEN),
            "axes": pd.concat(axes, ignore_index=True),
        },
        details={"candidates": list(checks)},
        warnings=warnings,
        provenance={"device": device},
    )
    return output, checks


def _axes_table(name: str, key: Key) -> pd.DataFrame:
    lengths = key.axes()
    return pd.DataFrame({"candidate": name, "axis": np.arange(1, len(lengths) + 1), "length": lengths})
