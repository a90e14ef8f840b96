"""What a comparison of samplers needs: the model, the samplers, a count of their calls, and the measures."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, get_args

import numpy as np
import pandas as pd
import torch
from PIL import Image, ImageOps
from torch import Generator, Tensor

from cutaway.engine.errors import CutawayError
from cutaway.engine.inputs.formats.images import read_image
from cutaway.engine.lab import Output
from cutaway.engine.methods.glass import Denoiser, PipelineDenoiser, Reward, Sampler, class_reward, colour_reward
from cutaway.engine.methods.glass.lab.data import Mixture, Plane, load_flow, plane_of
from cutaway.engine.methods.glass.lab.settings import (
    EXAMPLES,
    MOST_IMAGES,
    MOST_POINTS,
    NAMES,
    ModelSettings,
    RewardSettings,
    SamplerName,
    SamplingSettings,
)
from cutaway.engine.models.devices import choose_device
from cutaway.engine.models.diffusion import load_pipeline
from cutaway.engine.progress import Progress
from cutaway.engine.references import is_hub_id, locate

STRIP_COLUMNS = 12
_THUMBNAIL_SIDE = 128
_DIRECTIONS = np.stack([wave(np.arange(32) * np.pi / 32) for wave in (np.cos, np.sin)], 1).astype(np.float32)
_EXACT_PER_SAMPLE = 4


class ImageSpace:
    """An image model in an experiment: its denoiser, its rewards, and the rows of pictures that fill as it runs."""

    def __init__(self, settings: SamplingSettings, progress: Progress) -> None:
        self._loaded = load_pipeline(settings.model, settings.device, settings.dtype, progress)
        self._progress = progress
        self.denoise = PipelineDenoiser(
            self._loaded.pipeline,
            settings.prompt,
            calls=settings.steps * settings.inner_steps,
            batch_size=settings.batch_size,
            negative_prompt=settings.negative_prompt,
            guidance_scale=settings.guidance_scale,
            height=settings.size,
            width=settings.size,
        )
        self.clock, self.noise, self.export = self.denoise.clock, self.denoise.noise, self.denoise.pictures
        self.strip: dict[str, np.ndarray] = {}  # thumbnails, by row

    def thumbnails(self, z: Tensor) -> np.ndarray:
        """Small RGB pictures of the first few."""
        pictures = [
            Image.fromarray(p[..., :3] if p.shape[-1] > 2 else p[..., 0]) for p in self.export(z[:STRIP_COLUMNS])
        ]
        for picture in pictures:
            picture.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
        return np.stack([np.asarray(picture.convert("RGB")) for picture in pictures])

    def preview(self, row: str, thumbnails: Callable[[], np.ndarray]) -> None:
        """Show the strip with one row still in the making. It is decoded only if it is shown."""

        def partial() -> Output:
            self.strip[row] = thumbnails()
            return self.output()

        self._progress.preview(partial)

    def previewer(self, row: str) -> Callable[[Tensor], None]:
        """Shows each batch of guesses in that row."""
        return lambda denoised: self.preview(row, lambda: self.thumbnails(denoised))

    def reward(self, settings: RewardSettings) -> tuple[Reward, dict[str, Any]]:
        kind = settings.reward
        if callable(kind):
            return self.denoise.scoring(kind), {"reward": "your function"}
        if kind in ("point", "region") or (kind == "auto" and (settings.region or settings.target)):
            raise CutawayError(
                "Point and region rewards are for 2-D points. With an image model choose colour or class."
            )
        if kind == "colour" or (kind == "auto" and not settings.label):
            return self.denoise.scoring(colour_reward(settings.colour)), {"reward": "colour"}
        if not settings.label:
            raise CutawayError("The class reward needs a label. Name one of the classifier's, such as sports car.")
        reward = class_reward(settings.label, settings.classifier or None, str(self.denoise.device), self._progress)
        return self.denoise.scoring(reward), {"reward": "class"}

    @torch.no_grad()
    def read(self, source: str) -> Tensor:
        """A picture, cropped to the model's shape, as one of its clean states."""
        fitted = ImageOps.fit(
            read_image(source).convert("L" if self.denoise.shape[0] == 1 else "RGB"), self.denoise.size[::-1]
        )
        return self.denoise.encode(torch.tensor(np.atleast_3d(np.asarray(fitted))).permute(2, 0, 1)[None] / 255)

    def output(self, **details: Any) -> Output:
        return Output(
            metrics={"network_passes_per_call": self.denoise.passes},
            arrays={f"strip_{row}": pictures for row, pictures in self.strip.items()},
            details={"space": "images", "rows": list(self.strip), "pipeline": self.denoise.description, **details},
            provenance=self._loaded.provenance,
        )


class Counted:
    """A denoiser that counts the states it is given, and hands each answer to `after`."""

    def __init__(self, denoise: Denoiser, after: Callable[[Tensor], object] | None = None) -> None:
        self._denoise, self._after = denoise, after
        self.calls = 0

    def __call__(self, x: Tensor, t: float) -> Tensor:
        denoised = self._denoise(x, t)
        self.calls += len(x)
        if self._after:
            self._after(denoised)
        return denoised


def open_space(settings: SamplingSettings, progress: Progress) -> Plane | ImageSpace:
    if settings.model is None or _network_file(settings.model):
        if settings.prompt:
            raise CutawayError("A prompt needs a text-to-image model. Name one as model, or leave the prompt out.")
        return open_plane(settings)
    if settings.data not in (*EXAMPLES, None):
        raise CutawayError("An image model takes no 2-D points. Give data or model, and not both.")
    return ImageSpace(settings, progress)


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


def sample_count(space: Plane | ImageSpace, asked: int | None, points: int, images: int, each: int = 1) -> int:
    """The samples asked for, or the usual number of that kind. `each` is the particles behind one sample."""
    usual, most, kind = (points, MOST_POINTS, "points") if isinstance(space, Plane) else (images, MOST_IMAGES, "images")
    count = asked or max(1, min(usual, most // each))
    if count * each > most:
        raise CutawayError(f"That is {count * each:,} {kind} at once, and the limit is {most:,}. Ask for fewer.")
    return count


def with_progress(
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


class SlicedWasserstein:
    """The sliced Wasserstein-1 distance of `count` points from a 2-D law: its mean over 32 directions.

    The law stands as four times as many exact draws. `floor` is the distance of a perfect sampler.
    """

    def __init__(self, law: Mixture, count: int, generator: Generator) -> None:
        self._exact = _sorted_projections(law.sample(count * _EXACT_PER_SAMPLE, generator))
        self.floor = self.error(law.sample(count, generator))

    def error(self, samples: Tensor) -> float:
        own = _sorted_projections(samples)
        return float(np.abs(self._exact.reshape(*own.shape, -1) - own[..., None]).mean())


def diversity(particles: Tensor) -> Tensor:
    """For each search, the root mean square gap between two of its particles, per coordinate."""
    return (2 * particles.flatten(2).var(1).mean(-1)).sqrt()


def spread(draws: Tensor, originals: Tensor, mean: Tensor) -> float:
    """How far posterior draws lie from their mean, over how far the true originals do. Exact draws give 1."""
    return float((draws - mean).square().mean() / (originals - mean).square().mean())


def detail(draws: Tensor, originals: Tensor) -> float:
    """The images' Laplacian energy over the originals'. Blur gives less than 1, and leftover noise more."""

    def energy(x: Tensor) -> Tensor:
        return (torch.diff(x, 2, -1)[..., 1:-1, :] + torch.diff(x, 2, -2)[..., 1:-1]).square().mean()

    return float(energy(draws) / energy(originals))


def _sorted_projections(points: Tensor) -> np.ndarray:
    return np.sort(_DIRECTIONS @ points.cpu().numpy().T)
