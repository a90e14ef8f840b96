"""The model in an experiment, with its noise, rewards and pictures: points in a plane, vectors or images."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Generator, Tensor

from cutaway.engine.errors import CutawayError, first_line
from cutaway.engine.inputs.formats.images import read_image
from cutaway.engine.lab import Output, describe
from cutaway.engine.methods.glass import Denoiser, PipelineDenoiser, Reward, class_reward, colour_reward
from cutaway.engine.methods.glass.lab.data import Mixture, Plane, load_flow, plane_of, wide_mixture
from cutaway.engine.methods.glass.lab.settings import (
    EXAMPLES,
    MOST_IMAGES,
    MOST_POINTS,
    WIDE_MIXTURE,
    DenoiserSettings,
    ModelSettings,
    RewardSettings,
)
from cutaway.engine.models.devices import choose_device, describe_device
from cutaway.engine.models.diffusion import load_pipeline
from cutaway.engine.progress import Progress
from cutaway.engine.references import is_hub_id, locate

STRIP_COLUMNS = 12
_THUMBNAIL_SIDE = 128
_MOST_NUMBERS = 2**24  # in one batch of vectors
_NO_DATA = (*EXAMPLES, WIDE_MIXTURE, None)


@dataclass
class VectorSpace:
    """A denoiser on tensors of any shape. Its pictures show their first two coordinates."""

    denoise: Denoiser
    shape: tuple[int, ...]
    device: torch.device
    name: str
    clock: Sequence[float] = (0.0, 1.0)
    dtype: torch.dtype = torch.float32
    truth: Mixture | None = None

    @classmethod
    def of_function(cls, function: Any, settings: DenoiserSettings) -> "VectorSpace":
        """It may say its own `shape`, `clock` and `device`, as a `PipelineDenoiser` does."""
        if not (shape := settings.shape or getattr(function, "shape", None)):
            raise CutawayError("A function does not say what it samples. Give the shape of one sample: shape=(16,).")
        weight = next(function.parameters(), None) if isinstance(function, torch.nn.Module) else None
        own = getattr(function if weight is None else weight, "device", "cpu")
        device = torch.device(own) if settings.device == "auto" else choose_device(settings.device)
        dtype = torch.float64 if weight is not None and weight.dtype == torch.float64 else torch.float32
        space = cls(function, tuple(shape), device, describe(function), getattr(function, "clock", (0.0, 1.0)), dtype)
        try:
            with torch.no_grad():
                function(space.noise(2, Generator()), 0.5)
        except Exception as error:
            raise CutawayError(
                f"The denoiser failed on x of shape {(2, *shape)} and t = 0.5 ({first_line(error)}). It must take such "
                "a batch and a float, from 0 (noise) to 1 (data), and return its guess at the clean batch. Check shape."
            ) from error
        return space

    def noise(self, count: int, generator: Generator) -> Tensor:
        return torch.randn(count, *self.shape, generator=generator, dtype=self.dtype).to(self.device)

    def export(self, x: Tensor) -> np.ndarray:
        return x.cpu().numpy()

    def shown(self, x: Tensor) -> np.ndarray:
        flat = x.flatten(-len(self.shape))[..., :2]
        return self.export(torch.nn.functional.pad(flat, (0, 2 - flat.shape[-1])))

    def reward(self, settings: RewardSettings) -> tuple[Reward, dict[str, Any]]:
        if callable(settings.reward):
            return settings.reward, {"reward": "your function"}
        if self.truth is None or settings.reward != "auto" or settings.target or settings.region or settings.label:
            raise CutawayError(
                "Points and regions reward a table of 2-D points, and colours and classes reward images. "
                "For this model pass a function from Python, such as reward=lambda z: z[:, 0]."
            )
        return lambda z: z.sum(-1) / math.sqrt(z.shape[-1]), {"reward": "diagonal"}

    def output(self, **details: Any) -> Output:
        return Output(
            details={"space": "vectors", "axes": ["coordinate 1", "coordinate 2"], **details},
            provenance={"model": self.name, "device": describe_device(self.device)},
        )


class _Pixels:
    """A function on images from −1 to 1, with what `ImageSpace` asks of a `PipelineDenoiser`."""

    passes = 1

    def __init__(self, own: VectorSpace) -> None:
        self._denoise, self.noise, self.clock, self.device = own.denoise, own.noise, own.clock, own.device
        self.shape, self.size = own.shape, own.shape[1:]
        self.description = f"Your function works on {'×'.join(map(str, own.shape))} pixels, drawn from −1 to 1."

    def __call__(self, x: Tensor, t: float) -> Tensor:
        return self._denoise(x, t)

    def decode(self, z: Tensor) -> Tensor:
        return (z.float() / 2 + 0.5).clamp(0, 1)

    def encode(self, images: Tensor) -> Tensor:
        return 2 * images.to(self.device) - 1

    def scoring(self, reward: Reward) -> Reward:
        return lambda z: reward(self.decode(z))

    def pictures(self, z: Tensor) -> np.ndarray:
        return (self.decode(z) * 255).round().byte().permute(0, 2, 3, 1).cpu().numpy()


class ImageSpace:
    """An image model, with the rows of pictures that fill as it runs.

    A pipeline's samples and rewards are of decoded images. A function's are of the tensors that it returns.
    """

    def __init__(self, denoise: Any, provenance: dict[str, Any], progress: Progress) -> None:
        self.denoise, self._provenance, self._progress = denoise, provenance, progress
        self.clock, self.noise, self._is_function = denoise.clock, denoise.noise, isinstance(denoise, _Pixels)
        self.strip: dict[str, np.ndarray] = {}  # thumbnails, by row

    def export(self, z: Tensor) -> np.ndarray:
        return z.cpu().numpy() if self._is_function else self.denoise.pictures(z)

    def thumbnails(self, z: Tensor) -> np.ndarray:
        """Small RGB pictures of the first few."""
        whole = self.denoise.pictures(z[:STRIP_COLUMNS])
        pictures = [Image.fromarray(p[..., :3] if p.shape[-1] > 2 else p[..., 0]) for p in whole]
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
            return kind if self._is_function else self.denoise.scoring(kind), {"reward": "your function"}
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
            provenance=self._provenance,
        )


Space = Plane | VectorSpace | ImageSpace


def open_space(settings: DenoiserSettings, calls: int, progress: Progress) -> Space:
    """`calls`, for one sample, sets a flow pipeline's schedule."""
    model = settings.model
    is_function = callable(model) and not hasattr(model, "components")  # a pipeline can be called too
    is_points = model is None or _network_file(model)
    if (is_points or is_function) and settings.prompt:
        raise CutawayError("A prompt needs a text-to-image model. Name one as model, or leave the prompt out.")
    if settings.shape and not is_function:
        raise CutawayError("A shape goes with a model that is a Python function. Leave it empty.")
    if model is None and settings.data == WIDE_MIXTURE:
        truth = wide_mixture(device := choose_device(settings.device))
        return VectorSpace(truth, (16,), device, "16-D mixture, exact denoiser", truth=truth)
    if is_points:
        return open_plane(settings)
    if settings.data not in _NO_DATA:
        raise CutawayError("This model takes no 2-D points. Give data or model, and not both.")
    if isinstance(model, PipelineDenoiser):
        return ImageSpace(model, load_pipeline(model.pipeline).provenance, progress)
    if is_function:
        own = VectorSpace.of_function(model, settings)
        is_image = len(own.shape) == 3 and own.shape[0] in (1, 3) and min(own.shape[1:]) > 2
        return ImageSpace(_Pixels(own), own.output().provenance, progress) if is_image else own
    loaded = load_pipeline(model, settings.device, settings.dtype, progress)
    denoise = PipelineDenoiser(
        loaded.pipeline,
        settings.prompt,
        calls=calls,
        batch_size=settings.batch_size,
        negative_prompt=settings.negative_prompt,
        guidance_scale=settings.guidance_scale,
        height=settings.size,
        width=settings.size,
    )
    return ImageSpace(denoise, loaded.provenance, progress)


def open_plane(settings: ModelSettings) -> Plane:
    if settings.model is None:
        return plane_of(settings)
    if not (path := _network_file(settings.model)):
        raise CutawayError("This needs 2-D points, whose true law is known. Name a glass.train run, or no model.")
    plane = load_flow(path, choose_device(settings.device))
    given = settings.data if settings.data in _NO_DATA else locate(settings.data).name
    if given not in ("ring", WIDE_MIXTURE, None, plane.name):
        plane.notes.append(f"The data was not used: the network was trained on {plane.name}, and samples that.")
    return plane


def most_rows(space: Space) -> int:
    """In one batch."""
    if isinstance(space, VectorSpace):
        return min(MOST_POINTS, max(MOST_IMAGES, _MOST_NUMBERS // math.prod(space.shape)))
    return MOST_POINTS if isinstance(space, Plane) else MOST_IMAGES


def sample_count(space: Space, asked: int | None, usual: tuple[int, int, int], each: int = 1) -> int:
    """The samples asked for, or the `usual` for points, vectors and images. `each` is the particles behind one."""
    kind, most = (Plane, VectorSpace, ImageSpace).index(type(space)), most_rows(space)
    count = asked or max(1, min(usual[kind], most // each))
    if count * each > most:
        name = ("points", "vectors", "images")[kind]
        raise CutawayError(f"That is {count * each:,} {name} at once, and the limit is {most:,}. Ask for fewer.")
    return count


def _network_file(model: object) -> Path | None:
    return path if isinstance(model, str) and not is_hub_id(model) and (path := locate(model)).is_file() else None
