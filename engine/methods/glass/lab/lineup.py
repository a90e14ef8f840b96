"""From settings to what a run needs: the model, the samplers to compare, and a count of their calls."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, get_args

import pandas as pd
from torch import Generator, Tensor

from cutaway.engine.errors import CutawayError
from cutaway.engine.lab import Output
from cutaway.engine.methods.glass.lab.network import load_flow
from cutaway.engine.methods.glass.lab.plane import Plane, plane_of
from cutaway.engine.methods.glass.lab.sampler import Counted, Sampler
from cutaway.engine.methods.glass.lab.settings import (
    EXAMPLES,
    MOST_IMAGES,
    MOST_POINTS,
    ModelSettings,
    SamplerName,
    SamplingSettings,
)
from cutaway.engine.methods.glass.lab.studio import Studio
from cutaway.engine.methods.glass.names import NAMES
from cutaway.engine.methods.glass.steps import Denoiser
from cutaway.engine.models.devices import choose_device
from cutaway.engine.progress import Progress
from cutaway.engine.references import is_hub_id, locate


def open_subject(settings: SamplingSettings, progress: Progress) -> Plane | Studio:
    if settings.model is None or _network_file(settings.model):
        if settings.prompt:
            raise CutawayError("A prompt needs a text-to-image model. Name one as model, or leave the prompt out.")
        return open_plane(settings)
    if settings.data not in (*EXAMPLES, None):
        raise CutawayError("An image model takes no 2-D points. Give data or model, and not both.")
    return Studio(settings, progress)


def open_plane(settings: ModelSettings) -> Plane:
    if settings.model is None:
        return plane_of(settings)
    if not (path := _network_file(settings.model)):
        raise CutawayError("This needs 2-D points, whose true law is known. Name a glass.train run, or no model.")
    plane = load_flow(path, choose_device(settings.device))
    given = settings.data if settings.data in (*EXAMPLES, None) else locate(settings.data).name
    if given not in ("ring", None, plane.name):
        plane.notes.append(f"The data was not used: the network was trained on {plane.name}, and samples that.")
    return plane


def samplers_of(settings: SamplingSettings, clock: Sequence[float]) -> dict[str, Sampler]:
    names = get_args(SamplerName) if settings.baselines else (settings.sampler,)
    shape = (settings.steps, settings.inner_steps)
    return {n: Sampler(n, *shape, "ddpm" if settings.ddpm_rho else settings.rho, settings.order, clock) for n in names}


def sample_count(subject: Plane | Studio, asked: int | None, points: int, images: int, each: int = 1) -> int:
    """The samples asked for, or the usual number of that kind. `each` is the particles behind one sample."""
    usual, most, kind = (
        (points, MOST_POINTS, "points") if isinstance(subject, Plane) else (images, MOST_IMAGES, "images")
    )
    count = asked or max(1, min(usual, most // each))
    if count * each > most:
        raise CutawayError(f"That is {count * each:,} {kind} at once, and the limit is {most:,}. Ask for fewer.")
    return count


def metered(
    denoise: Denoiser, name: str, calls: int, progress: Progress, after: Callable[[Tensor], object] | None = None
) -> Counted:
    """A denoiser that reports its way through `calls` calls on the whole batch."""

    def report(denoised: Tensor) -> None:
        progress.stage(f"Running {NAMES[name]}", counted.calls / len(denoised), calls)
        if after:
            after(denoised)

    counted = Counted(denoise, report)
    return counted


def own_generator(generator: Generator) -> Generator:
    """A stream for one sampler alone, so that its samples are the same with or without the baselines."""
    return Generator().manual_seed(generator.initial_seed() ^ 0x9E3779B9)


def with_comparison(output: Output, rows: list[dict[str, Any]], kept: str) -> Output:
    """A row per sampler becomes the table and the metrics: `error_sde`, say, and plain `error` for the one kept."""
    output.tables = {"comparison": pd.DataFrame(rows), **output.tables}
    for row in rows:
        measures = {name: value for name, value in row.items() if name != "sampler"}
        output.metrics |= {f"{name}_{row['sampler']}": value for name, value in measures.items()}
        if row["sampler"] == kept:
            output.metrics |= measures
    return output


def _network_file(model: object) -> Path | None:
    return path if isinstance(model, str) and not is_hub_id(model) and (path := locate(model)).is_file() else None
