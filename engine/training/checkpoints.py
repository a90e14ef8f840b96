"""Everything that one stage of training needs to go on where it stopped, in one safetensors file."""

import json
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file

from cutaway.engine.paths import new_id


@dataclass
class Checkpoint:
    """`state` is the caller's own JSON, such as a history or a controller's values. It is restored in place.

    Saves come every `seconds` and at a cancel, and only after a multiple of `stride` steps.
    """

    path: Path
    state: dict[str, Any] = field(default_factory=dict)
    stride: int = 1
    seconds: float = 30.0
    resumed_at: int = 0
    _saved_at: float = field(default_factory=time.monotonic)
    _has_saved: bool = False

    def is_due(self, done: int, steps: int) -> bool:
        is_late = time.monotonic() - self._saved_at >= self.seconds
        return (is_late and done % self.stride == 0) or (done == steps and (is_late or self._has_saved))

    def save(self, losses: torch.Tensor, optimizer: torch.optim.Optimizer, scaler: torch.amp.GradScaler) -> None:
        tensors = {"losses": losses, "random.cpu": torch.get_rng_state()}
        if losses.is_cuda:
            tensors["random.cuda"] = torch.cuda.get_rng_state(losses.device)
        for number, weight in enumerate(_weights(optimizer)):
            tensors[f"weight.{number}"] = weight.detach()
            moments = optimizer.state.get(weight, {})
            tensors |= {f"optimizer.{number}.{n}": value for n, value in moments.items() if torch.is_tensor(value)}
        if not all(tensor.isfinite().all() for tensor in tensors.values()):
            return  # the last good one stays
        self.path.parent.mkdir(parents=True, exist_ok=True)
        draft = self.path.with_name(f".{new_id()}.tmp")
        try:
            notes = {"state": json.dumps(self.state), "scaler": json.dumps(scaler.state_dict())}
            save_file({name: tensor.cpu().contiguous() for name, tensor in tensors.items()}, draft, notes)
            draft.replace(self.path)
        finally:
            draft.unlink(missing_ok=True)
        self._saved_at, self._has_saved = time.monotonic(), True

    def restore(self, losses: torch.Tensor, optimizer: torch.optim.Optimizer, scaler: torch.amp.GradScaler) -> int:
        """Returns the steps already made: none if the file is missing, damaged or of other weights."""
        weights = _weights(optimizer)
        try:
            with safe_open(self.path, framework="pt") as file:
                saved, notes = {name: file.get_tensor(name) for name in file.keys()}, file.metadata()  # noqa: SIM118
            values = [saved[f"weight.{number}"] for number in range(len(weights))]
        except (OSError, SafetensorError, KeyError):
            return 0
        if [value.shape for value in values] != [w.shape for w in weights] or len(saved["losses"]) > len(losses):
            return 0
        with torch.no_grad():
            for weight, value in zip(weights, values, strict=True):
                weight.copy_(value)
        moments: dict[int, dict[str, torch.Tensor]] = {}
        for name, value in saved.items():
            if name.startswith("optimizer."):
                _, number, kind = name.split(".", 2)
                moments.setdefault(int(number), {})[kind] = value
        optimizer.load_state_dict(optimizer.state_dict() | {"state": moments})
        if scaling := json.loads(notes["scaler"]):
            scaler.load_state_dict(scaling)
        torch.set_rng_state(saved["random.cpu"])
        if losses.is_cuda and "random.cuda" in saved:
            torch.cuda.set_rng_state(saved["random.cuda"], losses.device)
        self.state.update(json.loads(notes["state"]))
        self.resumed_at, self._has_saved = len(saved["losses"]), True
        losses[: self.resumed_at] = saved["losses"]
        return self.resumed_at


def _weights(optimizer: torch.optim.Optimizer) -> list[torch.Tensor]:
    return [weight for group in optimizer.param_groups for weight in group["params"]]
