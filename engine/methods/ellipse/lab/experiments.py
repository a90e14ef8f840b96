"""Identifying a user's outputs, replaying a server's, making a key, comparing known models, and a small ellipse."""

import json
import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch

from cutaway.engine.inputs.schema import TEXTS
from cutaway.engine.inputs.table import read_table
from cutaway.engine.lab import Output, describe
from cutaway.engine.methods.ellipse import (
    Block,
    Identification,
    Key,
    Outputs,
    check,
    collect_exchanges,
    identify,
    key_of,
    nearest_states,
    replay,
    token_names,
)
from cutaway.engine.methods.ellipse.lab import data
from cutaway.engine.methods.ellipse.lab.settings import (
    BASE,
    EXAMPLE,
    EXAMPLE_PROMPT,
    INSTRUCT,
    PROVES,
    PYTHIA,
    CompareSettings,
    IdentifySettings,
    InspectSettings,
    KeySettings,
    ReplaySettings,
)
from cutaway.engine.models.loading import load_language_model
from cutaway.engine.progress import Progress
from cutaway.engine.stats import rate_interval
from cutaway.engine.training.tiny_models import save_language_model


def identify_outputs(settings: IdentifySettings, progress: Progress) -> Output:
    if settings.logprobs == EXAMPLE:
        writers = {name: name for name in (BASE, PYTHIA, INSTRUCT)}
        outputs = data.write_in_turn(writers, EXAMPLE_PROMPT, 16, seed=1, device=settings.device, progress=progress)
    else:
        progress.stage("Reading the logprobs")
        outputs = data.read_outputs(settings.logprobs or "")
    return _identify(outputs, settings, settings.dtype, progress)[0]


def replay_exchanges(settings: ReplaySettings, progress: Progress) -> Output:
    output, model = Output(), load_language_model(settings.model, settings.device, settings.dtype, progress)
    if settings.server:
        table = read_table(settings.prompts, TEXTS)
        prompts = table.filled_rows(table.texts("text"))["text"].head(settings.requests).tolist()
        output.warnings += table.notes
        name = settings.server_model or model.name
        exchanges = collect_exchanges(settings.server, name, prompts, settings.tokens, settings.seed, progress)
        lines = "".join(json.dumps(each) + "\n" for each in exchanges)
        output.files["exchanges.jsonl"] = lambda path: path.write_text(lines, encoding="utf-8")
    else:
        exchanges = data.read_exchanges(settings.data)
    found = replay(model, exchanges, progress=progress)
    output.metrics = {
        **found.ratio.as_metrics("ratio"),
        "gap": found.tokens["gap"].mean(),
        "noise": found.tokens["noise"].mean(),
        "same_top": found.tokens["same_top"].mean(),
        "tokens": len(found.tokens),
        "exchanges": len(found.exchanges),
    }
    output.tables = {"tokens": found.tokens, "exchanges": found.exchanges, "listed": found.listed}
    output.details = {"verdict": found.verdict, "reason": found.reason, "status": f"{found.verdict}: {found.reason}"}
    output.warnings += found.warnings
    output.provenance = model.provenance
    return output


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


def compare(settings: CompareSettings, progress: Progress) -> Output:
    outputs = data.write_in_turn(
        _named(settings.candidates),
        settings.prompt,
        settings.tokens,
        seed=settings.seed,
        device=settings.device,
        dtype=settings.run_in,
        temperature=settings.temperature,
        progress=progress,
    )
    outputs.blocks = [part for block in outputs.blocks for part in block.as_saved(settings.stored_as, settings.top_k)]
    output, found = _identify(outputs, settings, "auto", progress)
    output.metrics |= _accuracy(found, np.array(outputs.columns["source"]))
    return output


def inspect(settings: InspectSettings, progress: Progress) -> Output:
    output, models, curves = Output(), {}, []
    for offset, role in enumerate(("model", "stranger")):
        if (given := getattr(settings, role)) is not None:
            models[role] = load_language_model(given, settings.device, progress=progress)
            continue
        family: Any = "llama" if settings.width == 3 else "gpt2"
        seed = 2 * settings.seed + offset
        models[role], losses = data.trained_model(
            f"tiny {role}", settings.width, family, settings.steps, seed, settings.device, progress
        )
        curves.append(pd.DataFrame({"source": role, "step": np.arange(1, len(losses) + 1), "loss": losses}))
        output.files[role] = partial(save_language_model, models[role])

    key, parts = key_of(models["model"], progress=progress), []
    lengths, directions = key.plane().axes(key.facts.norm == "LayerNorm")
    drawn = lengths[torch.arange(3).clamp(max=len(lengths) - 1)]
    for role, model in models.items():
        ids, logprobs = data.outputs_on_text(model, data.sentences(settings.seed), settings.outputs, progress)
        texts = token_names(model)[0]
        block = Block(np.arange(len(ids)), logprobs, names=texts)
        points = pd.DataFrame(_points(key, nearest_states(key, block), drawn, directions), columns=["x", "y", "z"])
        checked = check(key, Outputs(role, [block]), progress=progress)
        about = {"source": role, "after": [texts[token] for token in ids]}
        parts.append(points.assign(**about).join(checked[["radius", "distance", "residual", "accepted"]]))
        output.metrics[f"{role}_distance"] = checked["distance"].median()
        output.metrics[f"{role}_accepted"] = checked["accepted"].mean()

    output.tables = {"points": pd.concat(parts, ignore_index=True)} | ({"losses": pd.concat(curves)} if curves else {})
    output.arrays = {"axes": lengths.cpu().numpy(), "drawn_axes": drawn.cpu().numpy()}
    output.artifact = "model" if "model" in output.files else None
    output.details = {"norm": key.facts.norm, "width": key.width, "vocabulary": key.vocabulary}
    output.provenance = models["model"].provenance
    return output


def _named(candidates: Sequence[Any]) -> dict[str, Any]:
    """Text stays exactly as given. An object goes by the name that it was loaded from, or by its place."""
    found: dict[str, Any] = {}
    for place, candidate in enumerate(candidates, 1):
        inner = candidate[0] if isinstance(candidate, tuple | list) else candidate
        name = inner.facts.model if isinstance(inner, Key) else getattr(inner, "name_or_path", None)
        name = candidate if isinstance(candidate, str) else name or f"candidate {place}"
        is_taken = not isinstance(candidate, str) and (name in found or name in describe(candidates))
        found[f"{name} ({place})" if is_taken else name] = candidate
    return found


def _identify(
    outputs: Outputs, settings: IdentifySettings | CompareSettings, dtype: str, progress: Progress
) -> tuple[Output, Identification]:
    axes, provenance = [], {}

    def describe_key(name: str, key: Key) -> None:
        provenance["device"] = str(key.gain.device)
        if key.vocabulary >= key.fewest_values:
            axes.append(_axes_table(name, key))

    found = identify(
        _named(settings.candidates),
        outputs,
        temperature=settings.temperature,
        run_in=settings.run_in,
        device=settings.device,
        dtype=dtype,
        progress=progress,
        on_key=describe_key,
    )
    verdicts, checks = found.verdicts, found.checks
    given = pd.DataFrame({"output": np.arange(1, len(outputs) + 1), **outputs.columns})
    each = [pd.concat([given[["output"]].assign(candidate=name), table], axis=1) for name, table in checks.items()]
    output = Output(
        metrics={
            "outputs": len(verdicts),
            "named": int((verdicts["model"] != "none").sum()),
            "none": int((verdicts["model"] == "none").sum()),
            "uncertain": int(found.uncertain.sum()),
        },
        tables={
            "verdicts": pd.concat([given, verdicts], axis=1),
            "checks": pd.concat(each, ignore_index=True).drop(columns=["fits_16_bits", "freedom", "state_digest"]),
            "axes": pd.concat(axes, ignore_index=True),
        },
        details={"candidates": list(checks), "status": PROVES},
        warnings=found.warnings,
        provenance=provenance,
    )
    return output, found


def _axes_table(name: str, key: Key) -> pd.DataFrame:
    lengths = key.axes()
    return pd.DataFrame({"candidate": name, "axis": np.arange(1, len(lengths) + 1), "length": lengths})


def _accuracy(found: Identification, sources: np.ndarray) -> dict[str, float]:
    """The verdicts against the truth. An outsider is an output judged with its own model's key left out."""
    verdicts, checks = found.verdicts, found.checks
    distances = pd.DataFrame({name: table["distance"] for name, table in checks.items()})
    is_own = sources[:, None] == distances.columns.to_numpy()
    own, foreign = (pd.Series(distances.to_numpy()[cells]).dropna() for cells in (is_own, ~is_own))
    metrics = {
        **rate_interval(int((verdicts["model"] == sources).sum()), len(sources)).as_metrics("accuracy"),
        "named_wrongly": int(((verdicts["model"] != sources) & (verdicts["model"] != "none")).sum()),
        "least_distance_accuracy": float((distances.fillna(np.inf).idxmin(axis=1) == sources).mean()),
        "own_distance": own.median(),
    }
    if len(checks) > 1:
        left_out = pd.concat(found.without(name)[sources == name] for name in np.unique(sources))
        metrics["outsiders_named"] = int((left_out["model"] != "none").sum())
        metrics["outsiders_matched_firmly"] = int((left_out["status"] == "match").sum())
        metrics["foreign_distance"] = foreign.median()
    return metrics


def _points(key: Key, states: torch.Tensor, drawn: torch.Tensor, directions: torch.Tensor) -> np.ndarray:
    """Logits along the ellipse's own axes.

    Past three, the axes are dealt into three groups and each group is drawn by its length, with the sign of its
    first member. That keeps every point's radius, where a projection would put them all inside.
    """
    along = torch.nn.functional.pad(states @ directions.T, (0, max(0, 3 - len(directions))))
    folded = torch.stack([along[:, n::3].norm(dim=1) * along[:, n].sign() for n in range(3)], 1)
    return (folded * drawn / math.sqrt(key.width)).cpu().numpy()
