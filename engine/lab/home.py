"""Where things are kept, and how a file gets there whole."""

import os
import secrets
from pathlib import Path

from platformdirs import user_data_path

ASSETS = Path(__file__).resolve().parents[2] / "assets"


def home() -> Path:
    chosen = os.environ.get("CUTAWAY_HOME")
    return Path(chosen).expanduser().absolute() if chosen else user_data_path("cutaway", appauthor=False)


def home_folder(*parts: str) -> Path:
    """A folder under the home, made if it is missing."""
    path = home().joinpath(*parts)
    path.mkdir(parents=True, exist_ok=True)
    return path


def new_id() -> str:
    """A random id. It opens with a letter, so that no spreadsheet or shell reads it as a number."""
    return "r" + secrets.token_hex(6)


def write_atomically(path: Path, content: bytes) -> None:
    """Readers see the old content or the new, never a part."""
    draft = path.with_name(f".{new_id()}.tmp")
    try:
        draft.write_bytes(content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
