"""ellipse.compare: every model's outputs against every model's key, where the truth is known."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from cutaway.engine.lab import Output
from cutaway.engine.methods.ellipse.lab.identification import Checks, judge, keys_of, named
from cutaway.engine.methods.ellipse.lab.settings import CompareSettings
from cutaway.engine.methods.ellipse.outputs import Block, split
from cutaway.engine.methods.ellipse.precision import round_to
from cutaway.engine.methods.ellipse.relay import relay
from cutaway.engine.methods.ellipse.verdicts import NONE, decide
from cutaway.engine.progress import Progress
from cutaway.engine.stats import rate_interval


def compare(settings: CompareSettings, progress: Progress) -> Output:
    outputs = relay(
        named(settings.candidates),
        settings.prompt,
        settings.tokens,
        seed=settings.seed,
        device=settings.device,
        dtype=settings.run_in,
        temperature=settings.temperature,
        progress=progress,
    )
    outputs.blocks = [part for block in outputs.blocks for part in as_saved(block, settings.stored_as, settings.top_k)]
    keys = keys_of(settings.candidates, settings.device, "auto", progress)
    output, checks = judge(outputs, keys, settings.temperature, settings.run_in, progress)
    output.metrics |= score(checks, np.array(outputs.columns["source"]))
    return output


def as_saved(block: Block, form: str, top: int | None) -> Iterator[Block]:
    """What is left of some outputs in a file: rounded, and perhaps only the likeliest tokens."""
    values = round_to(block.values, form)
    if top is not None and top < values.shape[1]:
        unlikely = np.argpartition(-block.values, top, axis=1)[:, top:]
        np.put_along_axis(values, unlikely, -np.inf, axis=1)
    return split(block.rows, values, "the models' outputs", block.ids, block.names)


def score(checks: Checks, sources: np.ndarray) -> dict[str, float]:
    """The verdicts against the truth. An outsider is an output judged with its own model's key left out."""
    verdicts = decide(checks)
    distances = pd.DataFrame({name: table["distance"] for name, table in checks.items()})
    is_own = sources[:, None] == distances.columns.to_numpy()
    own, foreign = (pd.Series(distances.to_numpy()[cells]).dropna() for cells in (is_own, ~is_own))
    metrics = {
        **rate_interval(int((verdicts["model"] == sources).sum()), len(sources)).as_metrics("accuracy"),
        "named_wrongly": int(((verdicts["model"] != sources) & (verdicts["model"] != NONE)).sum()),
        "least_distance_accuracy": float((distances.fillna(np.inf).idxmin(axis=1) == sources).mean()),
        "own_distance": own.median(),
    }
    if len(checks) > 1:
        left_out = pd.concat(
            decide({other: table for other, table in checks.items() if other != name})[sources == name]
            for name in np.unique(sources)
        )
        metrics["outsiders_named"] = int((left_out["model"] != NONE).sum())
        metrics["outsiders_matched_firmly"] = int((left_out["status"] == "match").sum())
        metrics["foreign_distance"] = foreign.median()
    return metrics
