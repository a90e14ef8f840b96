"""The files that travel between the caller and a worker."""

import hashlib
import json
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from rich.filesize import decimal

from cutaway.engine.errors import CutawayError
from cutaway.engine.lab.access.sharing import lineage
from cutaway.engine.lab.core.references import fingerprint
from cutaway.engine.lab.core.settings import Reference
from cutaway.engine.lab.store.dependencies import references_in
from cutaway.engine.lab.store.inputs import find_input
from cutaway.engine.lab.store.runs import load, staging
from cutaway.engine.paths import folder_bytes, home
from cutaway.engine.references import own_path

MOST_BYTES = 4_000_000_000
Packed = dict[str, tuple[bytes, int]]  # path inside the folder -> content and time, which a fingerprint reads


@dataclass(frozen=True)
class Shipment:
    """A folder's files on their way to `place` under a worker's home."""

    place: str
    files: Packed

    def receive(self) -> None:
        if not (target := home() / self.place).exists():
            target.parent.mkdir(parents=True, exist_ok=True)
            with staging() as draft:
                unpack(self.files, draft)
                draft.rename(target)


def files_needed(references: Iterable[str]) -> tuple[dict[str, Path], dict[str, str]]:
    """What goes to each place under a worker's home, and the place of each of the caller's own paths.

    Hub models, examples and recorded runs are left out: a worker has or fetches its own.
    """
    sources: dict[str, Path] = {}
    names: dict[str, str] = {}
    waiting = list(references)
    for reference in waiting:
        if reference.startswith("input:"):
            saved = find_input(reference.removeprefix("input:"))
            sources[f"inputs/{saved.parent.name}"] = saved
        elif reference.startswith("run:"):
            for used in lineage([load(reference.partition("/")[0])])[0]:
                sources[f"runs/{used.id}"] = used.folder
                waiting += [name for name in _models_of(used.experiment, used.settings) if name not in waiting]
        elif path := own_path(reference):
            identity = f"{path.resolve()} {fingerprint(reference, Reference('data'))}"
            place = f"copies/{hashlib.sha256(identity.encode(errors='replace')).hexdigest()[:24]}"
            sources[place] = path
            names |= dict.fromkeys([str(path.resolve()), reference], place if path.is_dir() else f"{place}/{path.name}")
            waiting += [base for base in _adapters_base(path) if base not in waiting]
    for source in sources.values():
        if (size := folder_bytes(source) if source.is_dir() else source.stat().st_size) > MOST_BYTES:
            raise CutawayError(
                f"{source} holds {decimal(size)}, and at most {decimal(MOST_BYTES)} is sent to a worker. "
                "Name a model by its Hugging Face id, so that each worker fetches it, or use local workers."
            )
    return sources, names


def pack(source: Path) -> Packed:
    root, files = (source, sorted(source.rglob("*"))) if source.is_dir() else (source.parent, [source])
    return {f.relative_to(root).as_posix(): (f.read_bytes(), f.stat().st_mtime_ns) for f in files if f.is_file()}


def unpack(packed: Packed, folder: Path) -> None:
    for name, (content, modified) in packed.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
        os.utime(folder / name, ns=(modified, modified))


def _models_of(experiment: str, settings: dict[str, object]) -> list[str]:
    """What a run learnt needs its model again, but not its data."""
    return [name for name in references_in(experiment, settings, "model") if not name.startswith("run:")]


def _adapters_base(folder: Path) -> list[str]:
    with suppress(OSError, ValueError, LookupError, TypeError):
        return [str(json.loads((folder / "adapter_config.json").read_bytes())["base_model_name_or_path"])]
    return []
