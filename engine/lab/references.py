"""Settings that point at things: paths, example names, `input:HASH`, `run:ID[/NAME]` and hub ids."""

import hashlib
import io
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from cutaway.engine.lab.demo import visitor_limits
from cutaway.engine.lab.errors import CutawayError
from cutaway.engine.lab.experiment import Reference
from cutaway.engine.lab.home import ASSETS, home
from cutaway.engine.lab.result import Result
from cutaway.engine.lab.store import load
from cutaway.engine.lab.uploads import find_input, save_input

IN_MEMORY = "in-memory:"
WITHHELD = "(withheld)"  # stands for each file in the settings of a private release
NO_PATHS = "This demo opens no paths on its server. Upload the file, or choose an example."
_HUB_ID = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*(@\w[\w./-]*)?", re.ASCII)
_copies: ContextVar[Mapping[str, Path] | None] = ContextVar("copies", default=None)


def locate(reference: str | os.PathLike[str]) -> Path:
    """The file or folder that a reference names."""
    text = os.fspath(reference)
    if not text.strip():
        raise CutawayError("No file was given. Name a file, or leave the setting out for its default.")
    if text.startswith("run:"):
        run_id, _, name = text.removeprefix("run:").partition("/")
        return load(run_id).artifact_path(name or None)
    if text.startswith("input:"):
        return find_input(text.removeprefix("input:"))
    if text == WITHHELD:
        raise CutawayError("A private release does not record its files. Name each of them again.")
    if text.startswith(IN_MEMORY):
        raise CutawayError(f"That run used an object from Python ({text}). Pass the object again.")
    if path := _example_file(text) or _existing(text):
        return path
    if visitor_limits():
        raise CutawayError(NO_PATHS)
    raise CutawayError(f"There is no file {text[:200]!r} (looked from {Path.cwd()}). Check the path.")


@contextmanager
def standing_in(copies: Mapping[str, Path]) -> Iterator[None]:
    """On a cluster's worker, let the caller's paths name the copies sent here. A copy's absolute name comes first."""
    token = _copies.set(copies)
    try:
        yield
    finally:
        _copies.reset(token)


def absolute_name(folder: Path) -> str:
    """What a model's folder is called in a result: its path on the machine that asked for the run."""
    names = (name for name, copy in (_copies.get() or {}).items() if copy.resolve() == folder.resolve())
    return next(names, str(folder.resolve()))


def own_path(reference: str) -> Path | None:
    """The user's file or folder that a reference names. Examples, hub ids and what is stored have none."""
    return None if not reference.strip() or is_example(reference) else _existing(reference)


def is_example(name: str) -> bool:
    return _example_file(name) is not None


def is_hub_id(reference: str) -> bool:
    return bool(_HUB_ID.fullmatch(reference)) and not _existing(reference)


def cached_snapshot(hub_id: str) -> Path | None:
    """The folder of a hub model (`name` or `name@revision`) in the local cache. Never uses the network."""
    from huggingface_hub.constants import HF_HUB_CACHE

    name, _, revision = hub_id.partition("@")
    repo = Path(HF_HUB_CACHE) / f"models--{name.replace('/', '--')}"
    pointer = repo / "refs" / (revision or "main")
    commit = pointer.read_text().strip() if pointer.is_file() else revision
    return repo / "snapshots" / commit if commit and (repo / "snapshots" / commit).is_dir() else None


def to_reference(value: Any, kind: Reference) -> Any:
    """Turn what a caller passed into text where it can be: data in memory is saved as an input."""
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Result):
        return f"run:{value.id}"
    if kind.many and isinstance(value, list | tuple):
        single = Reference(kind.kind, kind.examples)
        return [to_reference(item, single) for item in value]
    return _save_data(value) if kind.kind == "data" and not callable(value) else value


def describe(value: Any) -> Any:
    """A setting as JSON. An object that cannot be stored is named by its type."""
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list | tuple):
        return [describe(item) for item in value]
    if isinstance(value, dict):
        return {str(name): describe(item) for name, item in value.items()}
    return IN_MEMORY + getattr(value, "__name__", type(value).__name__)


def is_storable(value: Any) -> bool:
    if isinstance(value, dict):
        return is_storable(list(value.values()))
    if isinstance(value, list | tuple):
        return all(map(is_storable, value))
    return value is None or isinstance(value, str | int | float)


def fingerprint(value: Any, kind: Reference) -> str | None:
    """Something that changes when the referenced contents do. None if that cannot be known yet."""
    if isinstance(value, list):
        parts = [fingerprint(item, kind) for item in value]
        return None if None in parts else ",".join(map(str, parts))
    if not isinstance(value, str):
        return "" if value is None else None
    if kind.kind == "run":
        return load(value).created
    if kind.kind == "model" and is_hub_id(value):
        snapshot = cached_snapshot(value)
        return snapshot.name if snapshot else None
    if value in kind.examples and not _example_file(value):
        return value  # generated by the method, whose source is in the key
    path = locate(value)
    if path.is_dir():
        files = sorted(file for file in path.rglob("*") if file.is_file())
        listed = [(str(f.relative_to(path)), f.stat().st_size, f.stat().st_mtime_ns) for f in files]
        return hashlib.sha256(repr(listed).encode()).hexdigest()[:24]
    if not path.is_file():
        raise CutawayError(f"{value} is a pipe or a device. Save its contents to a file and name that.")
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:24]


def _existing(text: str) -> Path | None:
    try:
        path = (_copies.get() or {}).get(text) or Path(text).expanduser()
        return path if path.exists() and _is_in_reach(path) else None
    except (OSError, ValueError, RuntimeError, CutawayError):  # too long, a NUL, an unknown ~user, another's run
        return None


def _is_in_reach(path: Path) -> bool:
    """A demo's visitor reaches what ships, the allowed models, and the runs and inputs that are open to them."""
    limits = visitor_limits()
    if limits is None:
        return True
    path, store = path.resolve(), home().resolve()
    if any(path.is_relative_to(Path(each).expanduser().resolve()) for each in (str(ASSETS), *limits.models)):
        return True
    match path.relative_to(store).parts:
        case ("runs", run_id, "files", *_) | ("cache", "probes", run_id, "files", *_):
            return bool(load(run_id))
        case ("inputs", digest, _):
            return bool(find_input(digest))
    return False


def _example_file(name: str) -> Path | None:
    return next((file for file in (ASSETS / "examples").iterdir() if file.stem == name), None)


def _save_data(value: Any) -> str:
    import numpy as np
    import pandas as pd

    content = io.BytesIO()
    if hasattr(value, "tocsr"):
        from scipy.sparse import save_npz

        save_npz(content, value.tocsr())
        return save_input("sparse.npz", content.getvalue())
    if hasattr(value, "detach"):  # a torch tensor; NumPy has no bfloat16
        value = value.detach().cpu()
        value = (value.float() if "bfloat16" in str(value.dtype) else value).numpy()
    try:
        if isinstance(value, list | tuple | np.ndarray):
            first = next((item for item in value if item is not None), "")
            if isinstance(first, str):
                value = pd.DataFrame({"text": list(value)})
            elif not isinstance(first, dict):
                np.save(content, np.asarray(value), allow_pickle=False)
                return save_input("array.npy", content.getvalue())
        table = value.to_pandas() if hasattr(value, "to_pandas") else pd.DataFrame(value)
        if any(table.index.names):
            table = table.reset_index(allow_duplicates=True)
        table = table.rename(columns=str)
        # Parquet takes one type per column, and a column of prompts may hold a stray number.
        mixed = [name for name in table if table[name].dtype == object and _is_mixed(table[name])]
        table.astype(dict.fromkeys(mixed, "str")).to_parquet(content, index=False)
    except (ValueError, TypeError, AttributeError, NotImplementedError) as error:
        raise CutawayError(
            f"A {type(value).__name__} like this cannot be used as data ({error}). "
            "Pass a path, a DataFrame with distinct column names, a list of strings or an array."
        ) from error
    return save_input("table.parquet", content.getvalue())


def _is_mixed(column: Any) -> bool:
    kinds = {type(cell) for cell in column.dropna()}
    return len(kinds) > 1 and not kinds & {list, dict}
