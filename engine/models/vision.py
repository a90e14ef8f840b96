"""Images as vectors, from a Hugging Face vision encoder."""

import inspect
import json
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps
from torch.nn.functional import normalize
from transformers import AutoModel

from cutaway.engine.errors import CutawayError, first_line
from cutaway.engine.models import hub
from cutaway.engine.models.batching import Batcher, is_out_of_memory
from cutaway.engine.models.devices import choose_device
from cutaway.engine.models.files import name_of, read_weights, reading
from cutaway.engine.models.memory import keep_warm
from cutaway.engine.progress import SILENT, Progress

DEFAULT_IMAGE_ENCODER = "facebook/dinov2-small"
_PREPARATION = "preprocessor_config.json"
_IMAGENET = {"image_mean": (0.485, 0.456, 0.406), "image_std": (0.229, 0.224, 0.225)}
_BYTES_PER_PIXEL = 500  # of a pass, for a base-sized transformer or a ResNet-50


@dataclass(eq=False)
class ImageEncoder:
    network: Any
    name: str
    preparation: dict[str, Any]  # as the model's own files state it

    @property
    def side(self) -> int:
        size = self.preparation.get("crop_size") or self.preparation.get("size") or 224
        return size if isinstance(size, int) else size.get("height") or size.get("shortest_edge") or 224

    def embed(
        self, images: Iterable[Image.Image], count: int, side: int | None = None, progress: Progress = SILENT
    ) -> np.ndarray:
        """A unit vector per RGB image, from its central square at `side` pixels."""
        side, device = side or self.side, self.network.device
        vectors: list[torch.Tensor] = []
        mean, spread = (torch.tensor(self.preparation.get(name, usual)) for name, usual in _IMAGENET.items())
        squares = (np.asarray(ImageOps.fit(image, (side, side))) for image in images)
        batcher = Batcher.fitted(self.network, _BYTES_PER_PIXEL * side**2, cpu=8, gpu=256)
        while batch := list(islice(squares, batcher.budget)):
            progress.stage(f"Embedding {count:,} images", sum(map(len, vectors)), count)
            pixels = ((torch.from_numpy(np.stack(batch)) / 255 - mean) / spread).permute(0, 3, 1, 2)
            vectors += batcher.map(lambda part: self._pooled(part.to(device, self.network.dtype)), pixels)
        return normalize(torch.cat(vectors).float(), dim=-1).cpu().numpy()

    def _pooled(self, pixels: torch.Tensor) -> torch.Tensor:
        """The mean over patches or positions, which every family has, unlike a trained pooler."""
        any_size = "interpolate_pos_encoding" in inspect.signature(self.network.forward).parameters
        try:
            with torch.no_grad():
                states = self.network(pixel_values=pixels, **{"interpolate_pos_encoding": True} if any_size else {})[0]
        except (ValueError, RuntimeError) as error:
            if is_out_of_memory(error):
                raise
            raise CutawayError(
                f"{self.name} cannot read images of {pixels.shape[-1]} pixels ({first_line(error)}). "
                f"Choose another size, or a model such as {DEFAULT_IMAGE_ENCODER}."
            ) from error
        return states.mean((2, 3)) if states.ndim == 4 else states.mean(1)


def load_image_encoder(model: Any, device: str = "auto", progress: Progress = SILENT) -> ImageEncoder:
    """`model` is a reference, or a loaded model, which is used as it is, with ImageNet's colour statistics."""
    if not isinstance(model, str | Path):
        name = name_of(model)
        return ImageEncoder(_vision_part(model, name), name, {})
    reference, chosen = str(model), choose_device(device)
    folder = hub.fetch(reference, ("config.json", _PREPARATION, "model*.safetensors*"), hub.has_weights, progress)

    def load() -> ImageEncoder:
        progress.stage(f"Loading {reference}")
        with reading(reference):
            network = read_weights(AutoModel, folder, chosen, torch.float32, reference, unused="pooler.")
            stated = json.loads((folder / _PREPARATION).read_bytes()) if (folder / _PREPARATION).is_file() else {}
        return ImageEncoder(_vision_part(network.eval(), reference), reference, stated)

    key = ("images", *hub.identity(reference, folder), chosen)
    return keep_warm(key, reference, hub.float32_size(folder), chosen, load)


def _vision_part(network: Any, name: str) -> Any:
    part = getattr(network, "vision_model", getattr(network, "base_model", None))
    if getattr(part, "main_input_name", None) != "pixel_values":
        raise CutawayError(f"{name} is not an encoder of images. Choose one such as {DEFAULT_IMAGE_ENCODER}.")
    return part
