"""What a run learnt, as one safetensors file: its arrays, and a JSON header with its kind and version."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from cutaway.engine.errors import CutawayError, first_line
from cutaway.engine.references import IN_MEMORY, cached_snapshot, is_hub_id, locate


@dataclass(frozen=True)
class ArtifactFormat:
    kind: str  # as the file names itself
    version: int
    title: str  # as a message names it
    made_by: str

    def save(self, path: str | os.PathLike[str], facts: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> None:
        header = json.dumps({"kind": self.kind, "version": self.version, **facts}, default=lambda value: value.item())
        try:
            ordered = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
            save_file(ordered, Path(path).expanduser(), metadata={"cutaway": header})
        except SafetensorError as error:
            raise CutawayError(f"{path} cannot be written ({first_line(error)}). Check its folder.") from error

    @contextmanager
    def opened(self, source: str | os.PathLike[str]) -> Iterator[tuple[dict[str, Any], dict[str, np.ndarray]]]:
        """The facts and the arrays. Any fault in the block means a wrong or damaged file, and is reported as that."""
        path = locate(source)
        try:
            with safe_open(path, framework="np") as file:
                facts = json.loads(file.metadata()["cutaway"])
                if (kind := facts.pop("kind")) != self.kind:
                    raise ValueError(f"it is a {kind}")
                if facts.pop("version") > self.version:
                    raise CutawayError(f"{source} was made by a newer Cutaway. Upgrade to use it.")
                arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            yield facts, arrays
        except CutawayError:
            raise
        except Exception as error:
            raise CutawayError(
                f"{source} is not a {self.title} ({first_line(error)}). "
                f"Name a {self.made_by} run as run:ID, or a file exported from one."
            ) from error


def model_made_on(model: str, revision: str | None, what: str) -> str:
    """The reference that loads the model on which `what` was made, even if the hub's copy has moved on."""
    if model.startswith(IN_MEMORY):
        raise CutawayError(f"This {what} was made on a model in memory. Pass that model and its tokenizer.")
    latest = cached_snapshot(model) if revision and is_hub_id(model) else None
    return f"{model.partition('@')[0]}@{revision}" if latest and latest.name != revision else model
