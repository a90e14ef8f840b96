"""Versions of the product and of the libraries that can change a result."""

import platform
from functools import cache
from importlib.metadata import PackageNotFoundError, version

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
