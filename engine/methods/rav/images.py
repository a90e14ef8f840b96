"""Images as a view: a column that names a file for each row, how a folder becomes one, and their embedding.

A cell is a path, or `SOURCE::NAME` for an image in a folder or a zip. An empty cell is a missing image.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image, ImageOps

from cutaway.engine.errors import CutawayError, InputError, counted, listing
from cutaway.engine.inputs.formats.images import read_image, read_images
from cutaway.engine.progress import SILENT, Progress
from cutaway.engine.references import locate

DEFAULT_IMAGE_MODEL = "facebook/dinov2-small"
PIXELS = "pixels"  # in place of a model
_WITHIN = "::"
_PIXEL_SIDE, _THUMBNAIL_SIDE = 16, 48
_BATCH = 8
_PREPROCESSOR = "preprocessor_config.json"


def beside(cells: pd.Series, folder: Path) -> pd.Series:
    """Paths as a table in `folder` means them: from there, where such a file exists."""
    cells = cells.astype("str").fillna("").str.strip()
    return cells.map(lambda cell: path if cell and exists(path := str(folder / cell)) else cell)


def exists(cell: str) -> bool:
    with suppress(CutawayError):
        return bool(locate(cell.partition(_WITHIN)[0]))
    return False


def none_found(cells: pd.Series) -> InputError:
    return InputError(
        f"{cells.name!r} holds paths of images, such as {str(cells.dropna().max())[-60:]!r}, and none of them was "
        "found. Add their folder or zip to the data, or leave the column out."
    )


def folder_cells(source: str, notes: list[str]) -> pd.Series:
    """The cell of each image in a folder or a zip, by its name there."""
    found = read_images(source)
    notes += found.notes
    return pd.Series([f"{source}{_WITHIN}{name}" for name in found.names], found.names, "str")


def matched(images: pd.Series, keys: Sequence[str], name: str, notes: list[str]) -> pd.Series:
    """Of `folder_cells`, the one for each key: a file's name, with or without its folders and its ending."""
    by_key = defaultdict(set)
    for file in images.index:
        path = PurePosixPath(file)
        for key in (file, str(path.with_suffix("")), path.name, path.stem):
            by_key[key].add(file)
        if path.stem.isdecimal():
            by_key[int(path.stem)].add(file)  # a spreadsheet drops the zeros of 007

    def find(key: str) -> str:
        parts = key.replace("\\", "/").split("/")
        tried = [*("/".join(parts[start:]) for start in range(len(parts))), int(key) if key.isdecimal() else ""]
        files = next((by_key[each] for each in tried if each in by_key), {""})
        if len(files) > 1:
            raise InputError(f"In {name}, {listing(sorted(files), 3)} all match {key!r}. Keep one, or name it in full.")
        return next(iter(files))

    files = [find(key) if key else "" for key in keys]
    if not any(files):
        raise InputError(
            f"No image in {name} is named after a row: the first row is {keys[0]!r}, and the first image is "
            f"{images.index[0]!r}. Name each file by its row's id, or add a column of file names to the table."
        )
    if lacking := files.count(""):
        notes.append(f"{name} has no image for {counted(lacking, 'row')}; those rest on their other views.")
    if spare := sorted(set(images.index) - set(files)):
        notes.append(f"{counted(len(spare), 'image')} in {name} matched no row, and went unused: {listing(spare, 4)}.")
    return images.reindex(files).fillna("").reset_index(drop=True)


def embed_images(cells: Sequence[str], model: Any, device: str = "auto", progress: Progress = SILENT) -> np.ndarray:
    """A vector for each cell, and NaN for an empty one."""
    width, embed = (3 * _PIXEL_SIDE**2, _pixels) if model == PIXELS else _encoder(model, device, progress)
    vectors, opened = np.full((len(cells), width), np.nan, np.float32), _opened(cells)
    total, done = sum(map(bool, cells)), 0
    while batch := list(islice(opened, _BATCH)):
        progress.stage(f"Embedding {total:,} images", done, total)
        vectors[[row for row, _ in batch]] = embed([image for _, image in batch])
        done += len(batch)
    return vectors


def thumbnails(cells: Sequence[str]) -> np.ndarray:
    """(n, side, side, 3). An empty cell is white."""
    small = np.full((len(cells), _THUMBNAIL_SIDE, _THUMBNAIL_SIDE, 3), 255, np.uint8)
    for row, image in _opened(cells):
        small[row] = np.asarray(ImageOps.fit(image, small.shape[1:3]))
    return small


def _opened(cells: Sequence[str]) -> Iterator[tuple[int, Image.Image]]:
    """Each image with its row. A folder or a zip is opened once."""
    within: dict[str, list[tuple[int, str]]] = defaultdict(list)
    for row, cell in enumerate(cells):
        source, _, name = cell.partition(_WITHIN)
        if name:
            within[source].append((row, name))
        elif cell:
            yield row, read_image(cell)
    for source, wanted in within.items():
        rows, names = zip(*wanted, strict=True)
        yield from zip(rows, read_images(source).only(names), strict=True)


def _pixels(images: list[Image.Image]) -> np.ndarray:
    return np.stack([np.asarray(image.resize((_PIXEL_SIDE, _PIXEL_SIDE))).ravel() / 255 for image in images])


def _encoder(model: Any, device: str, progress: Progress) -> tuple[int, Any]:
    # Imported here, since a page reads the views without a model.
    import torch
    from transformers import AutoModel
    from transformers.models.auto.image_processing_auto import AutoImageProcessor

    from cutaway.engine.models import hub
    from cutaway.engine.models.devices import choose_device
    from cutaway.engine.models.files import read_weights, reading
    from cutaway.engine.models.memory import keep_warm

    def is_complete(folder: Path) -> bool:
        return hub.has_weights(folder) and (folder / _PREPROCESSOR).is_file()

    name, chosen = str(model or DEFAULT_IMAGE_MODEL), choose_device(device)
    folder = hub.fetch(name, ("config.json", _PREPROCESSOR, "model*.safetensors*"), is_complete, progress)
    if not is_complete(folder):
        raise CutawayError(
            f"{name} is not an encoder of images. Choose one such as {DEFAULT_IMAGE_MODEL}, or {PIXELS}."
        )

    def load() -> tuple[Any, Any]:
        progress.stage(f"Loading {name}")
        network = read_weights(AutoModel, folder, chosen, torch.float32, name, unused="pooler.")
        processor = AutoImageProcessor.from_pretrained(folder, local_files_only=True, trust_remote_code=False)
        return getattr(network, "vision_model", network).eval(), processor

    with reading(name):
        key = ("image encoder", *hub.identity(name, folder), chosen)
        network, processor = keep_warm(key, name, hub.float32_size(folder), chosen, load)

    @torch.no_grad()
    def embed(images: list[Image.Image]) -> np.ndarray:
        states = network(pixel_values=processor(images, return_tensors="pt").pixel_values.to(chosen))[0]
        return (states.mean((2, 3)) if states.ndim == 4 else states[:, 0]).cpu().numpy()  # a CNN's map, or [CLS]

    with reading(name):
        return embed([Image.new("RGB", (32, 32))]).shape[1], embed
