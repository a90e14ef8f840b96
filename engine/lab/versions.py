"""Versions of the product and of the libraries that can change a result."""

import hashlib
import platform
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

VERSION = version("cutaway")
_LIBRARIES = ("torch", "transformers", "peft", "diffusers", "numpy", "pandas", "scikit-learn", "streamlit")


@cache
def versions() -> dict[str, str]:
    found = {"cutaway": VERSION, "python": platform.python_version()}
    for name in _LIBRARIES:
        try:
            found[name] = version(name)
        except PackageNotFoundError:
            continue
    return found


@cache
def build() -> str:
    """The version and a hash of the engine's source, which two machines must share to work on one study."""
    digest = hashlib.sha256()
    for file in sorted(Path(__file__).parents[1].rglob("*.py"), key=Path.as_posix):
        digest.update(file.read_bytes().replace(b"\r\n", b"\n"))
    return f"{VERSION} (build {digest.hexdigest()[:8]})"
