"""Loads a diffusers pipeline from a hub id or a folder: safetensors only, and no code from the model."""

import json
import math
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open

from cutaway.engine.errors import CutawayError, listing
from cutaway.engine.models import hub
from cutaway.engine.models.devices import choose_device, choose_dtype, describe_device
from cutaway.engine.models.memory import keep_warm
from cutaway.engine.models.quantised import import_bitsandbytes
from cutaway.engine.progress import SILENT, Progress
from cutaway.engine.references import IN_MEMORY

SUPPORTED = (
    "DDPMPipeline",
    "DDIMPipeline",
    "StableDiffusionPipeline",
    "StableDiffusionXLPipeline",
    "StableDiffusion3Pipeline",
    "FluxPipeline",
)
_INDEX = "model_index.json"
_WEIGHTS = ("diffusion_pytorch_model", "model")
# Whole names, which leave out the .fp16 and .non_ema copies and the single-file checkpoints beside them.
_WEIGHT_ENDINGS = (".safetensors", "-?????-of-?????.safetensors")
_FILES = ("*.json", "*.txt", "*.model", *(stem + ending for stem in _WEIGHTS for ending in _WEIGHT_ENDINGS))
_WORKING_MEMORY = 1.3


@dataclass(frozen=True)
class LoadedPipeline:
    pipeline: Any
    name: str
    revision: str | None = None

    @property
    def provenance(self) -> dict[str, Any]:
        return {
            "model": self.name,
            "revision": self.revision,
            "device": describe_device(self.pipeline.device),
            "dtype": str(self.pipeline.dtype).removeprefix("torch."),
        }


def load_pipeline(model: Any, device: str = "auto", dtype: str = "auto", progress: Progress = SILENT) -> LoadedPipeline:
    """`model` is a reference, or a loaded pipeline, which is used as it is."""
    if not isinstance(model, str):
        return LoadedPipeline(model, IN_MEMORY + require_supported(model))
    # The index alone first: an unsupported pipeline is refused before its weights are downloaded.
    parts = _parts(_read_index(hub.fetch(model, (_INDEX, "config.json"), _is_described, progress), model))
    files = ["*.json", "diffusion_pytorch_model.safetensors", *(f"{part}/{name}" for part in parts for name in _FILES)]
    folder = hub.fetch(model, files, partial(_is_complete, parts=parts), progress)
    if not _is_complete(folder, parts):
        raise CutawayError(
            f"{model} lacks safetensors weights for some part, and pickled ones are never read. "
            "Save it again with save_pretrained(folder), with no variant."
        )
    with quiet_loading(model):
        parameters = sum(_count_parameters(file) for each in _networks(folder, parts) for file in _weight_files(each))
    chosen = choose_device(device)
    number_format = choose_dtype(dtype, chosen, parameters)
    name, revision = hub.identity(model, folder)

    def load() -> LoadedPipeline:
        import diffusers

        progress.stage(f"Loading {model}: {parameters / 1e6:,.0f}M parameters on {chosen}")
        index = _read_index(folder, model)
        absent = {part: None for part, source in index.items() if source == [None, None]}
        with quiet_loading(model):
            given = absent | _transformers_parts(index, folder, chosen, number_format, model)
            pipeline = getattr(diffusers, index["_class_name"]).from_pretrained(
                folder, dtype=number_format, use_safetensors=True, local_files_only=True, **given
            )
            _require_weights(pipeline, model)
            pipeline.to(chosen)
        pipeline.set_progress_bar_config(disable=True)
        for part in pipeline.components.values():
            if isinstance(part, torch.nn.Module):
                part.eval().requires_grad_(False)
        return LoadedPipeline(pipeline, name, revision)

    size = int(parameters * number_format.itemsize * _WORKING_MEMORY)
    return keep_warm((name, revision, chosen, number_format), model, size, chosen, load)


def require_supported(pipeline: Any) -> str:
    """The supported class that a loaded pipeline is, or derives from."""
    for kind in type(pipeline).__mro__:
        if kind.__name__ in SUPPORTED:
            return kind.__name__
    raise CutawayError(_unsupported(f"A {type(pipeline).__name__}"))


def quiet_loading(reference: str) -> AbstractContextManager[None]:
    # Imported late: a run on 2-D points should not wait for either library.
    from diffusers.utils import logging as diffusers_logging

    from cutaway.engine.models.files import reading

    import_bitsandbytes()
    return reading(reference, diffusers_logging)


def _unsupported(subject: str) -> str:
    return f"{subject} is not supported. Choose one of these diffusers pipelines: {listing(SUPPORTED)}."


def _read_index(folder: Path, reference: str) -> dict[str, Any]:
    try:
        index = json.loads((folder / _INDEX).read_bytes())
        kind = index["_class_name"]
    except (OSError, ValueError, KeyError, TypeError):
        raise CutawayError(
            f"{reference} is not a diffusers pipeline: it has no readable {_INDEX}. "
            "Name the folder that save_pretrained wrote, or a model such as google/ddpm-cifar10-32."
        ) from None
    if kind not in SUPPORTED:
        raise CutawayError(_unsupported(f"{reference} is a {str(kind)[:80]}, which"))
    # The library imports whatever module the index names for a part.
    for part, source in index.items():
        if isinstance(source, list) and source[:1] not in (
            [None],
            ["diffusers"],
            ["transformers"],
            ["stable_diffusion"],
        ):
            raise CutawayError(
                f"{reference} needs code of its own for its {part[:40]}, which Cutaway never runs. "
                "If you trust it, load it in Python and pass the pipeline."
            )
    return index


def _transformers_parts(
    index: dict[str, Any], folder: Path, device: torch.device, dtype: torch.dtype, reference: str
) -> dict[str, Any]:
    """The text and image encoders. Left to diffusers, they would get noise for a missing weight, and hub kernels."""
    import transformers

    from cutaway.engine.models.files import read_weights

    sources = {part: source for part, source in index.items() if isinstance(source, list)}
    return {
        part: read_weights(getattr(transformers, source[1]), folder / part, device, dtype, reference)
        for part, source in sources.items()
        if source[0] == "transformers" and (folder / part / "config.json").is_file()
    }


def _require_weights(pipeline: Any, reference: str) -> None:
    """The library only logs a weight that the files lack, and leaves it without values."""
    for name, part in pipeline.components.items():
        weights = part.named_parameters() if isinstance(part, torch.nn.Module) else ()
        if missing := [weight for weight, values in weights if values.is_meta]:
            raise CutawayError(f"{reference} lacks the weights {listing(missing, 3)} of its {name}. Save it again.")


def _is_described(folder: Path) -> bool:
    return hub.has_any(folder, (_INDEX, "config.json"))


def _parts(index: dict[str, Any]) -> list[str]:
    """Those that the pipeline has. A repository may hold more, such as SDXL's exports for other runtimes."""
    return [part for part, source in index.items() if isinstance(source, list) and source[:1] != [None]]


def _networks(folder: Path, parts: list[str]) -> list[Path]:
    """The folders of the parts that have weights. The oldest pipelines keep theirs at the top."""
    return [folder / part for part in parts if (folder / part / "config.json").is_file()] or [folder]


def _weight_files(folder: Path) -> list[Path]:
    return [file for stem in _WEIGHTS for ending in _WEIGHT_ENDINGS for file in folder.glob(stem + ending)]


def _is_complete(folder: Path, parts: list[str]) -> bool:
    networks = _networks(folder, parts)
    shards = [
        network / name
        for network in networks
        for listed in network.glob("*.safetensors.index.json")
        for name in json.loads(listed.read_bytes())["weight_map"].values()
    ]
    return all(map(_weight_files, networks)) and all(shard.is_file() for shard in shards)


def _count_parameters(path: Path) -> int:
    with safe_open(path, framework="pt") as file:
        return sum(math.prod(file.get_slice(name).get_shape()) for name in file.keys())  # noqa: SIM118
