"""Settings that point at things: paths, example names, `input:HASH`, `run:ID[/NAME]` and hub ids."""

import hashlib
import json
import os
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import lru_cache, partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any
from urllib.parse import unquote

from cutaway.engine.context import set_within, visitor_limits
from cutaway.engine.errors import CutawayError, first_line
from cutaway.engine.paths import ASSETS, home

IN_MEMORY = "in-memory:"
WITHHELD = "(withheld)"  # stands for each file in the settings of a private release, or of an example on public data
NO_PATHS = "This demo opens no paths on its server. Upload the file, or choose an example."
_HUB_ID = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*(@\w[\w./-]*)?", re.ASCII)
_HUB_FILE = re.compile(
    r"hf://datasets/(?P<repository>[\w.-]+/[\w.-]+)(@(?P<revision>refs/(convert|pr)/\w+|[^/]+))?/(?P<file>.+)"
)
_MOST_HUB_BYTES = 2_000_000_000  # that of an array file, the largest that is read
_copies: ContextVar[Mapping[str, Path] | None] = ContextVar("copies", default=None)


def locate(reference: str | os.PathLike[str]) -> Path:
    """The file or folder that a reference names."""
    text = os.fspath(reference)
    if not text.strip():
        raise CutawayError("No file was given. Name a file, or leave the setting out for its default.")
    if text.startswith("run:"):
        run_id, _, name = text.removeprefix("run:").partition("/")
        return _from_store("runs:load", run_id).artifact_path(name or None)
    if text.startswith("input:"):
        return _from_store("inputs:find_input", text.removeprefix("input:"))
    if text.startswith("hf://"):
        return _hub_file(text)
    if text == WITHHELD:
        raise CutawayError("A private release, or an example on public data, does not record its files. Name them.")
    if text.startswith(IN_MEMORY):
        raise CutawayError(f"That run used an object from Python ({text}). Pass the object again.")
    if path := _example_file(text) or _existing(text):
        return path
    if visitor_limits():
        raise CutawayError(NO_PATHS)
    raise CutawayError(f"There is no file {text[:200]!r} (looked from {Path.cwd()}). Check the path.")


@contextmanager
def using_copies(copies: Mapping[str, Path]) -> Iterator[None]:
    """On a cluster's worker, let the caller's paths name the copies sent here. A copy's absolute name comes first."""
    with set_within(_copies, copies):
        yield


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
    return bool(_HUB_ID.fullmatch(reference)) and not _existing(reference) and not is_example(reference)


def cached_snapshot(hub_id: str) -> Path | None:
    """The folder of a hub model (`name` or `name@revision`) in the local cache. Never uses the network."""
    from huggingface_hub.constants import HF_HUB_CACHE

    name, _, revision = hub_id.partition("@")
    repo = Path(HF_HUB_CACHE) / f"models--{name.replace('/', '--')}"
    pointer = repo / "refs" / (revision or "main")
    commit = pointer.read_text().strip() if pointer.is_file() else revision
    return repo / "snapshots" / commit if commit and (repo / "snapshots" / commit).is_dir() else None


def content_digest(reference: str) -> str:
    """A hash of a file's bytes, or of the names, sizes and times of a folder's files."""
    path = locate(reference)
    if path.is_dir():
        files = sorted(file for file in path.rglob("*") if file.is_file())
        listed = [(str(f.relative_to(path)), f.stat().st_size, f.stat().st_mtime_ns) for f in files]
        return hashlib.sha256(repr(listed).encode()).hexdigest()[:24]
    if not path.is_file():
        raise CutawayError(f"{reference} is a pipe or a device. Save its contents to a file and name that.")
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:24]


def model_revision(reference: str) -> str | None:
    """A hub model's commit, which is None until it is downloaded, or a hash of a local model's folder."""
    if not is_hub_id(reference):
        return content_digest(reference)
    snapshot = cached_snapshot(reference)
    return snapshot.name if snapshot else None


def adapter_base(folder: Path) -> str | None:
    """The reference of the model that an adapter names as its base, or None if the folder holds no adapter."""
    if not (folder / "adapter_config.json").is_file():
        return None
    try:
        config = json.loads((folder / "adapter_config.json").read_bytes())
        base, revision = str(config["base_model_name_or_path"] or ""), config.get("revision")
    except (OSError, ValueError, KeyError, TypeError):
        base = revision = ""
    if not base or not (is_hub_id(base) or own_path(base)):
        raise CutawayError(
            f"The adapter in {folder} names the base model {base[:200]!r}, which is not here. "
            "Correct base_model_name_or_path in its adapter_config.json."
        )
    return f"{base}@{revision}" if revision and is_hub_id(base) and "@" not in base else base


def weights_revision(reference: str) -> str | None:
    """`model_revision`, and for an adapter that of its base too."""
    if (own := model_revision(reference)) is None:
        return None
    base = adapter_base((is_hub_id(reference) and cached_snapshot(reference)) or locate(reference))
    return (under := model_revision(base)) and f"{own}+{under}" if base else own


def _hub_file(reference: str) -> Path:
    if visitor_limits():
        raise CutawayError("This demo fetches no data from Hugging Face. Upload the file, or choose an example.")
    if not (parts := _HUB_FILE.fullmatch(reference)):
        raise CutawayError(f"{reference[:200]!r} is not written as hf://datasets/OWNER/NAME[@REVISION]/FILE.")
    return _download(reference, **parts.groupdict(), _minute=int(time.monotonic() / 60))


@lru_cache(maxsize=32)
def _download(reference: str, repository: str, revision: str | None, file: str, _minute: int) -> Path:
    """A run looks a reference up several times, so the hub is asked once a minute. Offline, the cache answers."""
    from huggingface_hub import errors, hf_hub_download

    fetch: Any = partial(
        hf_hub_download, repository, file, repo_type="dataset", revision=revision and unquote(revision)
    )
    try:
        with suppress(errors.DryRunError):
            if (size := fetch(dry_run=True).file_size) > _MOST_HUB_BYTES:
                raise CutawayError(f"{reference} holds {size / 1e6:,.0f} MB, past the limit. Choose a smaller file.")
        return Path(fetch())
    except CutawayError:
        raise
    except Exception as error:
        raise CutawayError(
            f"{reference} could not be fetched ({first_line(error)}). Check its name, its revision and the network. "
            "For a private or gated data set, sign in with `hf auth login`."
        ) from error


def _from_store(function: str, name: str) -> Any:
    """The lab is loaded only for a reference into its store, so that a library call on a path never loads it."""
    return resolve_name(f"cutaway.engine.lab.store.{function}")(name)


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
            return bool(_from_store("runs:load", run_id))
        case ("inputs", digest, _):
            return bool(_from_store("inputs:find_input", digest))
    return False


def _example_file(name: str) -> Path | None:
    return next((file for file in (ASSETS / "examples").iterdir() if file.stem == name), None)
