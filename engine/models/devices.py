"""Chooses a device and a number format, and says how much memory is free."""

from contextlib import suppress
from pathlib import Path

import torch

from cutaway.engine.errors import CutawayError, counted

# Up to here float32 is cheap, and it gives the same numbers on every device and in every batch.
_SMALL_MODEL_PARAMETERS = 700_000_000

Devices = tuple[torch.device, ...]  # several only for a model spread over GPUs


def choose_device(name: str = "auto") -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    device = torch.device(name)
    count = {"cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available())}
    if (device.index or 0) >= count.get(device.type, 1):
        raise CutawayError(
            f"This machine has no device {name!r} that torch {torch.__version__} can use. "
            "Set device to auto, or see `cutaway doctor`."
        )
    return device


def choose_dtype(name: str, device: torch.device, parameters: int) -> torch.dtype:
    if name != "auto":
        return getattr(torch, name)
    if parameters <= _SMALL_MODEL_PARAMETERS:
        return torch.float32
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    if device.type == "cpu" and not _cpu_has_bfloat16() and 6 * parameters < free_memory(device):
        return torch.float32  # emulated bfloat16 is several times slower
    return torch.bfloat16


def widest_float(device: torch.device) -> torch.dtype:
    return torch.float32 if device.type == "mps" else torch.float64


def free_memory(device: torch.device) -> int:
    """Bytes that a new model could take."""
    if device.type == "cuda":
        reusable = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + reusable
    import psutil  # here, since a model that the caller loaded on a card needs none

    free = psutil.virtual_memory().available
    if limit := container_limit():
        free = min(free, limit - psutil.Process().memory_info().rss)
    return free


def container_limit(root: Path = Path("/")) -> int | None:
    """The least memory limit of this process's control group and of those above it, in cgroup v2 or v1."""
    listing, limits = root / "proc/self/cgroup", []
    for line in listing.read_text().splitlines() if listing.is_file() else ():
        _, controllers, group = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            name = "memory.limit_in_bytes" if controllers else "memory.max"
            own = Path(group.lstrip("/"))
            for file in (root / "sys/fs/cgroup" / controllers / each / name for each in (own, *own.parents)):
                with suppress(OSError, ValueError):  # it is not mounted here, or says "max"
                    limits.append(int(file.read_text()))
    return min(limits, default=None)


def devices_of(network: torch.nn.Module) -> Devices:
    """Where its weights are, in the order of its layers."""
    return tuple(dict.fromkeys(weight.device for weight in network.parameters() if not weight.is_meta))


def name_devices(devices: Devices) -> str:
    return " + ".join(map(str, devices))


def describe_device(device: torch.device) -> str:
    if device.type == "cuda":
        return f"{device} ({torch.cuda.get_device_name(device)})"
    return f"cpu ({counted(torch.get_num_threads(), 'thread')})" if device.type == "cpu" else str(device)


def _cpu_has_bfloat16() -> bool:
    able = torch.cpu.get_capabilities()
    return any(able.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))
