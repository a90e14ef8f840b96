"""Keeps loaded models in memory between runs, under a budget."""

import gc
import os
from collections import OrderedDict
from collections.abc import Callable, Hashable
from threading import RLock
from typing import Any, TypeVar

import psutil
import torch
from rich.filesize import decimal

from cutaway.engine.lab.demo import visitor_limits
from cutaway.engine.lab.errors import CutawayError
from cutaway.engine.lab.loaded import Loaded, loaded, report
from cutaway.engine.models.devices import free_memory

T = TypeVar("T")
_warm: OrderedDict[Hashable, tuple[Any, Loaded]] = OrderedDict()
_loading = RLock()


def keep_warm(key: Hashable, name: str, size: int, device: torch.device, load: Callable[[], T]) -> T:
    """The model under `key`, loaded if need be. Older models make room; one that cannot fit is refused."""
    with _loading:
        if key not in _warm:
            while _warm and (_held() + size > _budget(device) or size > free_memory(device)):
                _warm.popitem(last=False)
                gc.collect()
                _report()
            if size > (free := free_memory(device)):
                raise CutawayError(too_large(name, size, free, device))
            _warm[key] = (load(), loaded(name, size, device))
            _report()
        _warm.move_to_end(key)
        return _warm[key][0]


def require_room(name: str, size: int, device: torch.device) -> None:
    """Refuse, before any download, a model that would not fit even with every other one dropped."""
    if size > (room := free_memory(device) + _held()):
        raise CutawayError(too_large(name, size, room, device))


def too_large(name: str, size: int, free: int, device: torch.device) -> str:
    return (
        f"{name} needs about {decimal(size)} of memory, and {device} has {decimal(free)} free. "
        "Choose a smaller model, a 16-bit dtype or another device."
    )


def _held() -> int:
    return sum(about.size for _, about in _warm.values())


def _report() -> None:
    report([about for _, about in _warm.values()])


def _budget(device: torch.device) -> float:
    if chosen := os.environ.get("CUTAWAY_MODEL_MEMORY_GB"):
        try:
            return float(chosen) * 1e9
        except ValueError:
            raise CutawayError(f"CUTAWAY_MODEL_MEMORY_GB is {chosen!r}. Set it to a number.") from None
    total = torch.cuda.mem_get_info(device)[1] if device.type == "cuda" else psutil.virtual_memory().total
    share = total / 3  # the app has two workers, and activations need room too
    limits = visitor_limits()
    return min(share, limits.job_memory_gb * 1e9 / 2) if limits and device.type == "cpu" else share
