"""The one reader of images: one, a folder of them, or a zip of one, which is read in place and never unpacked."""

import os
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import IO

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from cutaway.engine.errors import CutawayError, counted, first_line, listing
from cutaway.engine.inputs.limits import MOST_BYTES, require_shape, require_size, require_small_zip
from cutaway.engine.references import locate

MOST_PIXELS = 64_000_000
_FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "GIF", "TIFF")  # Pillow hands some others to outside programs
_SUFFIXES = (".png", ".jpg", ".jpeg", ".jfif", ".webp", ".bmp", ".gif", ".tif", ".tiff")
_CLUTTER = ("__macosx", "thumbs.db", "desktop.ini")


@dataclass(frozen=True)
class Images:
    path: Path
    names: list[str]  # inside the folder, with forward slashes, sorted
    notes: list[str]
    _members: list[str]

    def __iter__(self) -> Iterator[Image.Image]:
        """Each as upright RGB, decoded when it is asked for."""
        with self._opener() as open_member:
            for name, member in zip(self.names, self._members, strict=True):
                with _decoding(f"{name[-120:]} in {self.path.name}"), open_member(member) as file:
                    image = _as_rgb(_opened(file))
                yield image

    def only(self, names: Sequence[str]) -> "Images":
        """These images, in this order."""
        members = dict(zip(self.names, self._members, strict=True))
        if absent := [name for name in names if name not in members]:
            raise CutawayError(f"{self.path.name} holds no {listing(absent, 4)}. Check the names.")
        return replace(self, names=list(names), _members=[members[name] for name in names])

    def check(self) -> None:
        """Read every header, so that a file that is no image is named before any costly work."""
        with self._opener() as open_member:
            for name, member in zip(self.names, self._members, strict=True):
                with _decoding(f"{name[-120:]} in {self.path.name}"), open_member(member) as file:
                    _opened(file)

    @contextmanager
    def _opener(self) -> Iterator[Callable[[str], IO[bytes]]]:
        if self.path.is_dir():
            yield lambda member: (self.path / member).open("rb")
        else:
            with zipfile.ZipFile(self.path) as archive:
                yield archive.open


def read_image(source: str | os.PathLike[str]) -> Image.Image:
    """One picture, as upright RGB."""
    path = locate(source)
    require_size(path.name, path.stat().st_size)
    with _decoding(path.name), path.open("rb") as file:
        return _as_rgb(_opened(file))


def is_image_folder(source: str | os.PathLike[str]) -> bool:
    """Whether `read_images` is the reader for this. Workbooks and .npz files are zips too, so the name decides."""
    path = locate(source)
    return path.is_dir() or path.suffix.lower() == ".zip"


def read_images(source: str | os.PathLike[str]) -> Images:
    """List the images at any depth. A folder that wraps all of them, as zipping adds, is left out of their names."""
    path = locate(source)
    members = _folder_members(path) if path.is_dir() else _zip_members(path)
    named = {PurePosixPath(member.replace("\\", "/")): member for member in members}
    named = {name: member for name, member in named.items() if not any(map(_is_clutter, name.parts))}
    images = sorted(name for name in named if name.suffix.lower() in _SUFFIXES)
    if not images:
        raise CutawayError(f"{path.name} holds no images. Give a folder, or a zip of one, with {', '.join(_FORMATS)}.")
    others = sorted(set(named) - set(images))
    notes = [f"{counted(len(others), 'other file')} in {path.name} left out: {listing(others, 4)}."] * bool(others)
    wrappers = len(os.path.commonprefix([name.parts[:-1] for name in images]))  # noqa: RUF071
    wrappers -= wrappers > 0 and all(len(name.parts) == wrappers + 1 for name in images)  # a lone class keeps its name
    return Images(path, ["/".join(name.parts[wrappers:]) for name in images], notes, [named[name] for name in images])


def _folder_members(folder: Path) -> list[str]:
    members = []
    for file in folder.rglob("*"):
        if file.is_symlink() and (file.is_dir() or not file.exists()):
            raise CutawayError(f"{file.relative_to(folder)} links to a folder, or to nothing. Copy its images in.")
        if file.is_file():
            locate(file)  # a link must not lead where the caller may not go
            require_size(file.name, file.stat().st_size)
            members.append(file.relative_to(folder).as_posix())
            require_shape(folder.name, len(members))
    return members


def _zip_members(path: Path) -> list[str]:
    require_size(path.name, path.stat().st_size, MOST_BYTES)
    try:
        require_small_zip(path, MOST_BYTES)
        with zipfile.ZipFile(path) as archive:
            parts = [part for part in archive.infolist() if not part.is_dir()]
    except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
        raise CutawayError(f"{path.name} is a damaged zip ({first_line(error)}). Zip the folder again.") from error
    require_shape(path.name, len(parts))
    for part in parts:
        name = PurePosixPath(part.filename.replace("\\", "/"))
        if name.is_absolute() or ".." in name.parts:
            raise CutawayError(f"{path.name} names {part.filename[:80]!r}, outside itself. Zip the folder again.")
        if part.flag_bits & 1:
            raise CutawayError(f"{path.name} needs a password. Zip the folder again without one.")
    return [part.filename for part in parts]


@contextmanager
def _decoding(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # each decoder has errors of its own
        unknown = isinstance(error, UnidentifiedImageError)
        reason = f"it is not one of {', '.join(_FORMATS)}" if unknown else first_line(error)
        raise CutawayError(f"{name} cannot be read as an image ({reason}). Save it again, or remove it.") from error


def _is_clutter(part: str) -> bool:
    return part.startswith(".") or part.casefold() in _CLUTTER


def _opened(file: IO[bytes]) -> Image.Image:
    image = Image.open(file, formats=_FORMATS)
    if image.width * image.height > MOST_PIXELS:
        raise ValueError(f"it has {image.width:,} × {image.height:,} pixels, and the limit is {MOST_PIXELS:,}")
    return image


def _as_rgb(image: Image.Image) -> Image.Image:
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):  # convert() would clip these at 255
        values = np.nan_to_num(np.asarray(image, float))
        top = 65_535 if image.mode.startswith("I;16") else max(values.max(), 1e-12)
        image = Image.fromarray((values.clip(0) * 255 / top).round().astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
