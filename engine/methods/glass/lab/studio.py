"""An image model in an experiment: its denoiser, its rewards, and the film strip that fills as it runs."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Generator, Tensor

from cutaway.engine.errors import CutawayError
from cutaway.engine.inputs.formats.images import read_image
from cutaway.engine.lab import Output
from cutaway.engine.methods.glass.lab.settings import RewardSettings, SamplingSettings
from cutaway.engine.methods.glass.pipelines import PipelineDenoiser
from cutaway.engine.methods.glass.rewards import Reward, colour_reward
from cutaway.engine.models.diffusion import load_pipeline
from cutaway.engine.progress import Progress

STRIP_COLUMNS = 12
_THUMBNAIL_SIDE = 128


class Studio:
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
        self.clock = self.denoise.clock
        self.strip: dict[str, np.ndarray] = {}  # thumbnails, by row

    def noise(self, count: int, generator: Generator) -> Tensor:
        return self.denoise.noise(count, generator)

    def export(self, z: Tensor) -> np.ndarray:
        return self.denoise.pictures(z)

    def thumbnails(self, z: Tensor) -> np.ndarray:
        """Small RGB pictures of the first few."""
        pictures = [
            Image.fromarray(p[..., :3] if p.shape[-1] > 2 else p[..., 0]) for p in self.export(z[:STRIP_COLUMNS])
        ]
        for picture in pictures:
            picture.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
        return np.stack([np.asarray(picture.convert("RGB")) for picture in pictures])

    def preview(self, row: str, thumbnails: Callable[[], np.ndarray]) -> None:
        """Show the strip with one row still in the making. It is decoded only if someone is watching."""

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
        from cutaway.engine.methods.glass.classifier import USUAL_CLASSIFIER, class_reward

        classifier = settings.classifier or USUAL_CLASSIFIER
        reward = class_reward(settings.label, classifier, str(self.denoise.device), self._progress)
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
