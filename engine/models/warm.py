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
from cutaway.engine.models.devices import Devices, free_memory, name_devices

T = TypeVar("T")
_warm: OrderedDict[Hashable, tuple[Any, Loaded, Devices]] = OrderedDict()
_loading = RLock()


def keep_warm(key: Hashable, name: str, size: int, device: torch.device | Devices, load: Callable[[], T]) -> T:
    """The model under `key`, loaded if need be. Older models make room; one that cannot fit is refused."""
    devices = _each(device)
    with _loading:
        if key not in _warm:
            while (rivals := _sharing(devices)) and (
                sum(rivals.values()) + size > sum(map(_budget, devices)) or size > sum(map(free_memory, devices))
            ):
                del _warm[next(iter(rivals))]
                gc.collect()
                _report()
            if size > (free := sum(map(free_memory, devices))):
                raise CutawayError(too_large(name, size, free, devices))
            _warm[key] = (load(), loaded(name, size, name_devices(devices)), devices)
            _report()
        _warm.move_to_end(key)
        return _warm[key][0]


def require_room(name: str, size: int, device: torch.device | Devices) -> None:
    """Refuse, before any download, a model that would not fit even with every other one dropped."""
    if size > (room := sum(map(room_on, _each(device)))):
        raise CutawayError(too_large(name, size, room, device))


def room_on(device: torch.device) -> int:
    """Its free bytes once every warm model is dropped. A spread model counts evenly on each of its cards."""
    shares = [(each, about.size // len(devices)) for _, about, devices in _warm.values() for each in devices]
    return free_memory(device) + sum(size for each, size in shares if _card(each) == _card(device))


def too_large(name: str, size: int, free: int, device: torch.device | Devices) -> str:
    return (
        f"{name} needs about {decimal(size)} of memory, and {name_devices(_each(device))} has {decimal(free)} free. "
        "Choose a smaller model, a 16-bit dtype or another device."
    )


def _each(device: torch.device | Devices) -> Devices:
    return device if isinstance(device, tuple) else (device,)


def _card(device: torch.device) -> int | None:
    """None for main memory, which MPS shares with the CPU."""
    return (device.index or 0) if device.type == "cuda" else None


def _sharing(devices: Devices) -> dict[Hashable, int]:
    """The size of each warm model that takes memory there, oldest first."""
    cards = set(map(_card, devices))
    return {key: about.size for key, (_, about, theirs) in _warm.items() if cards & set(map(_card, theirs))}


def _report() -> None:
    report([about for _, about, _ in _warm.values()])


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
