"""Folders of images, and zips of them."""

import io
import zipfile

import numpy as np
import pytest
from PIL import Image

from cutaway.engine import CutawayError
from cutaway.engine.inputs.formats import images
from cutaway.engine.inputs.formats.images import read_images


def encoded(image, kind="PNG", **options):
    content = io.BytesIO()
    image.save(content, kind, **options)
    return content.getvalue()


RED = encoded(Image.new("RGB", (4, 2), "red"))


def zipped(path, files):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return path


def test_a_zip_reads_as_its_folder_does(tmp_path):
    files = {"cats/b.PNG": RED, "cats/a.jpg": RED, "dogs/deep/é.png": RED, "notes.txt": b"x", "cats/.DS_Store": b"x"}
    for name, content in files.items():
        (tmp_path / "pets" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "pets" / name).write_bytes(content)
    mac = {f"pets/{name}": content for name, content in files.items()} | {"__MACOSX/pets/cats/._a.jpg": b"x"}
    windows = {name.replace("/", "\\"): content for name, content in files.items()}
    for source in (tmp_path / "pets", zipped(tmp_path / "mac.zip", mac), zipped(tmp_path / "windows.ZIP", windows)):
        read = read_images(source)
        assert read.names == ["cats/a.jpg", "cats/b.PNG", "dogs/deep/é.png"]
        assert [image.getpixel((0, 0)) for image in read] == [(255, 0, 0)] * 3
        assert len(read.notes) == 1 and "1 other file" in read.notes[0]


def test_depth_transparency_and_rotation_are_read_as_they_look(tmp_path):
    turned = Image.Exif()
    turned[0x0112] = 6
    files = {
        "a.png": encoded(Image.fromarray(np.full((2, 2), 128 * 257, np.uint16))),
        "b.png": encoded(Image.new("RGBA", (2, 2), (0, 0, 0, 0))),
        "c.jpg": encoded(Image.new("CMYK", (4, 2)), "JPEG", exif=turned),
    }
    deep, clear, photo = read_images(zipped(tmp_path / "x.zip", files))
    assert deep.getpixel((0, 0)) == (128, 128, 128) and clear.getpixel((0, 0)) == (255, 255, 255)
    assert (photo.mode, photo.size) == ("RGB", (2, 4))


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.png": RED, "b.png": b"not an image"}, r"b\.png in x\.zip cannot be read as an image"),
        ({"a.png": RED[:45]}, r"a\.png in x\.zip cannot be read"),
        ({"a.png": encoded(Image.new("RGB", (2, 2)), "EPS")}, "not one of PNG"),
        ({"../a.png": RED}, "outside itself"),
        ({"/a.png": RED}, "outside itself"),
        ({"a.txt": b"x"}, "holds no images"),
    ],
)
def test_a_bad_zip_is_refused(tmp_path, files, message):
    with pytest.raises(CutawayError, match=message):
        list(read_images(zipped(tmp_path / "x.zip", files)))


def test_limits_are_checked_before_decoding(tmp_path, monkeypatch):
    path = zipped(tmp_path / "x.zip", {"a.png": RED, "b.bmp": bytes(50_000)})
    monkeypatch.setattr(images, "MOST_PIXELS", 7)
    with pytest.raises(CutawayError, match="4 × 2 pixels"):
        read_images(path).check()
    monkeypatch.setattr(images, "MOST_BYTES", 10_000)
    with pytest.raises(CutawayError, match="unpacked"):
        read_images(path)
    path.write_bytes(path.read_bytes()[:60])
    with pytest.raises(CutawayError, match="damaged zip"):
        read_images(path)
