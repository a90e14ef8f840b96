"""Finds a model's folder. The local cache comes first, so a model on disk never needs the network."""

import json
from collections.abc import Callable, Sequence
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from huggingface_hub import HfApi, errors, hf_hub_download
from huggingface_hub.utils import tqdm
from rich.filesize import decimal

from cutaway.engine.context import require_model
from cutaway.engine.errors import CutawayError, first_line
from cutaway.engine.progress import Progress
from cutaway.engine.references import absolute_name, cached_snapshot, is_hub_id, locate, model_revision

CONFIG_FILES = ("config.json", "adapter_config.json")
TOKENIZER_FILES = ("tokenizer.json", "tokenizer.model", "vocab.json", "vocab.txt", "spiece.model")
MODEL_FILES = (
    *CONFIG_FILES,
    *TOKENIZER_FILES,
    "generation_config.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "merges.txt",
    "chat_template.*",
    "model*.safetensors*",
    "adapter_model.safetensors",
)


def fetch(reference: str, patterns: Sequence[str], is_complete: Callable[[Path], bool], progress: Progress) -> Path:
    """The folder that a reference names. A hub model's matching files are downloaded unless complete."""
    if not is_hub_id(reference):
        folder = locate(reference)
        if not folder.is_dir():
            raise CutawayError(f"{reference} is a file. Name the model's folder, which holds config.json.")
        return folder
    require_model(reference)
    folder_in_cache = cached_snapshot(reference)
    if folder_in_cache and is_complete(folder_in_cache):
        return folder_in_cache
    try:
        return _download(reference, patterns, progress)
    except CutawayError:
        raise
    except Exception as error:
        raise CutawayError(_explain(reference, error)) from error


def fetch_config(reference: str, progress: Progress) -> Path:
    return fetch(reference, CONFIG_FILES, lambda folder: has_any(folder, CONFIG_FILES), progress)


def fetch_model(reference: str, progress: Progress, *also: str) -> Path:
    """A model of text, or an adapter: its configuration, tokenizer and weights."""

    def is_complete(folder: Path) -> bool:
        return has_weights(folder) and has_any(folder, (*TOKENIZER_FILES, "adapter_config.json"))

    return fetch(reference, (*MODEL_FILES, *also), is_complete, progress)


def identity(reference: str, folder: Path) -> tuple[str, str | None]:
    """A name that finds a fetched model again from any folder, and its revision."""
    is_portable = is_hub_id(reference) or reference.startswith("run:")
    return reference if is_portable else absolute_name(folder), model_revision(reference)


def float32_size(folder: Path) -> int:
    """The most bytes that its weights can take once loaded as float32: the files may hold 16 bits."""
    return 2 * sum(file.stat().st_size for file in folder.glob("*.safetensors"))


def has_any(folder: Path, names: Sequence[str]) -> bool:
    return any((folder / name).is_file() for name in names)


def has_weights(folder: Path) -> bool:
    index = folder / "model.safetensors.index.json"
    if index.is_file():
        return all((folder / name).is_file() for name in json.loads(index.read_bytes())["weight_map"].values())
    return has_any(folder, ("model.safetensors", "adapter_model.safetensors"))


def _download(reference: str, patterns: Sequence[str], progress: Progress) -> Path:
    name, _, revision = reference.partition("@")
    progress.stage(f"Looking up {name}")
    listed = HfApi().model_info(name, revision=revision or None, files_metadata=True, timeout=15).siblings
    # Smallest first: once the weights are there, so is everything else.
    files = sorted(
        (file.size or 0, file.rfilename)
        for file in listed or []
        if any(fnmatch(file.rfilename, p) and file.rfilename.count("/") == p.count("/") for p in patterns)
    )
    total, finished = sum(size for size, _ in files), 0
    stage = f"Downloading {name} ({decimal(total)})"

    class Bar(tqdm):
        def __init__(self, *args: Any, **options: Any) -> None:
            super().__init__(*args, **{**options, "disable": True})

        def update(self, n: float | None = 1) -> None:
            self.n += n or 0
            progress.stage(stage, min(finished + self.n, total), total or None)

    for size, file in files:
        progress.stage(stage, finished, total or None)
        hf_hub_download(name, file, revision=revision or None, tqdm_class=Bar)
        finished += size
    if folder := cached_snapshot(reference):
        return folder
    raise CutawayError(f"{name} holds no files of the kind of model needed here. Choose another model.")


def _explain(reference: str, error: BaseException) -> str:
    cause: BaseException | None = error
    while cause is not None and not isinstance(cause, errors.HfHubHTTPError):
        cause = cause.__cause__
    if isinstance(cause, errors.GatedRepoError):
        return (
            f"{reference} is gated. Accept its terms at https://huggingface.co/{reference.partition('@')[0]}, "
            "then sign in with `hf auth login` or set HF_TOKEN."
        )
    if isinstance(error, errors.HFValidationError) or (cause and cause.response.status_code in (401, 403, 404)):
        return (
            f"There is no folder {reference!r}, and Hugging Face has no such model or will not show it. "
            "Check the spelling. For a private or gated model, sign in with `hf auth login` or set HF_TOKEN."
        )
    return (
        f"{reference} is not on this machine and could not be downloaded ({first_line(error)}). "
        "Connect to the network once (with HF_HUB_OFFLINE unset), or name a local folder."
    )
