"""Fits models into memory: kept loaded under a budget, and spread over several GPUs if one is too small."""

import gc
import os
from collections import OrderedDict
from collections.abc import Callable, Hashable
from threading import RLock
from typing import Any, TypeVar

import torch
from rich.filesize import decimal

from cutaway.engine.context import Loaded, current_owner, memory_request, model_listeners, visitor_limits
from cutaway.engine.errors import CutawayError
from cutaway.engine.models.devices import Devices, free_memory, name_devices

T = TypeVar("T")
_warm: OrderedDict[Hashable, tuple[Any, Loaded, Devices]] = OrderedDict()
_loading = RLock()
WORKING_MEMORY = 1.2  # weights, plus a fifth for activations
_SLACK = 1.15  # over a card's even share, since blocks come whole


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
                if torch.cuda.is_initialized():
                    torch.cuda.empty_cache()  # or no other process could use what was freed
                _report()
            if size > (free := _with_help(size, lambda: sum(map(free_memory, devices)))):
                raise CutawayError(too_large(name, size, free, devices))
            _warm[key] = (load(), Loaded(name, size, name_devices(devices), current_owner()), devices)
            _report()
        _warm.move_to_end(key)
        return _warm[key][0]


def require_room(name: str, size: int, device: torch.device | Devices) -> None:
    """Refuse, before any download, a model that would not fit even with every other one dropped."""
    if size > (room := _with_help(size, lambda: sum(map(room_on, _each(device))))):
        raise CutawayError(too_large(name, size, room, device))


def _with_help(size: int, room: Callable[[], int]) -> int:
    """The room that there is, after the app's other lane has been asked for what `size` lacks."""
    if (lacking := size - room()) > 0 and (ask := memory_request.get()):
        ask(lacking)
    return room()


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
    for listener in model_listeners:
        listener([about for _, about, _ in _warm.values()])


def _budget(device: torch.device) -> float:
    import psutil

    if chosen := os.environ.get("CUTAWAY_MODEL_MEMORY_GB"):
        try:
            return float(chosen) * 1e9
        except ValueError:
            raise CutawayError(f"CUTAWAY_MODEL_MEMORY_GB is {chosen!r}. Set it to a number.") from None
    total = torch.cuda.mem_get_info(device)[1] if device.type == "cuda" else psutil.virtual_memory().total
    share = total / 3  # the app has two workers, and activations need room too
    limits = visitor_limits()
    return min(share, limits.job_memory_gb * 1e9 / 2) if limits and device.type == "cpu" else share


def devices_for(asked: str, chosen: torch.device, size: int) -> Devices:
    """All cards, if the model outgrows the first and the user named none."""
    count = torch.cuda.device_count()
    if asked not in ("auto", "cuda") or chosen.type != "cuda" or count < 2 or size <= room_on(chosen):
        return (chosen,)
    return tuple(torch.device("cuda", index) for index in range(count))


def device_map(outline: Any, dtype: torch.dtype, cards: Devices, name: str, weights: int) -> dict[str, int]:
    """A card for each part of `outline`, whose `weights` take that many bytes. No block is split or offloaded."""
    from accelerate import infer_auto_device_map

    whole_size = outline.num_parameters() * dtype.itemsize  # what accelerate counts, also for a quantised model
    free = {card.index: free_memory(card) * whole_size / weights for card in cards}
    even = _SLACK * whole_size / sum(free.values())
    # Even shares first: filled to the brim, the first card would have no room for the states that are read there.
    for share in (min(even, 1 / WORKING_MEMORY), 1 / WORKING_MEMORY):
        limits: Any = {index: int(share * size) for index, size in free.items()}
        whole = list(outline._no_split_modules or ())
        found: Any = infer_auto_device_map(outline, limits, no_split_module_classes=whole, dtype=dtype)
        if set(found.values()) <= set(free):
            return dict(found)
    raise CutawayError(
        f"The layers of {name} do not fit in what is free on {len(cards)} GPUs. "
        "Free some memory, or choose a smaller model or a 16-bit dtype."
    )
