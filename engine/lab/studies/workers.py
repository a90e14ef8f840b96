"""Dask workers on this machine, one for each GPU where there are any. Dask's nannies replace those that die."""

import asyncio
import logging
import multiprocessing
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Thread
from typing import Any

import psutil

_BYTES_PER_WORKER = 4_000_000_000
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS")


def default_workers(threads: int = 1) -> int:
    from dask.system import CPU_COUNT  # unlike os.cpu_count, it knows a container's share

    room = psutil.virtual_memory().available // _BYTES_PER_WORKER
    return len(_gpus()) or max(1, min(CPU_COUNT // threads, room))


def environments(count: int) -> list[dict[str, str]]:
    cards = _gpus()
    return [{"CUDA_VISIBLE_DEVICES": cards[n % len(cards)]} if cards else {} for n in range(count)]


@contextmanager
def started_workers(scheduler: str, count: int, threads: int) -> Iterator[subprocess.Popen[bytes]]:
    """The process that holds the workers. It ends with the block, with this process, or with the scheduler.

    Started from this process itself, they would import the caller's script again, and a job could not start any.
    """
    with tempfile.TemporaryDirectory(prefix="cutaway-workers-", ignore_cleanup_errors=True) as folder:
        command = [sys.executable, "-P", "-m", __name__, scheduler, folder, str(count), str(threads)]
        # Its own session keeps Ctrl-C from it.
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, start_new_session=True
        ) as host:
            yield host


def _gpus() -> list[str]:
    """As CUDA_VISIBLE_DEVICES names them. It asks the driver, since importing torch takes seconds."""
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [name.strip() for name in visible.split(",") if name.strip() not in ("", "-1")]
    with suppress(OSError, subprocess.SubprocessError):
        query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
        return subprocess.run(query, capture_output=True, text=True, timeout=20, check=True).stdout.split()
    return []


async def _serve(scheduler: str, folder: str, count: str, threads: str) -> None:
    import dask
    from distributed import Nanny
    from distributed.comm import get_local_address_for, parse_address

    _, host = parse_address(get_local_address_for(scheduler))  # with none, Dask listens on every interface
    options: dict[str, Any] = {"nthreads": 1, "memory_limit": 0, "death_timeout": 60, "silence_logs": logging.CRITICAL}
    options |= {"dashboard_address": "127.0.0.1:0", "local_directory": folder, "host": host}
    dask.config.set({"distributed.nanny.pre-spawn-environ": dict.fromkeys(_THREAD_VARIABLES, threads)})
    dask.config.set({"distributed.worker.profile.enabled": False, "distributed.diagnostics.nvml": False})
    nannies = await asyncio.gather(*(Nanny(scheduler, env=each, **options) for each in environments(int(count))))
    await asyncio.gather(*(nanny.finished() for nanny in nannies))


def _exit_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    for worker in multiprocessing.active_children():
        worker.kill()
    os._exit(0)


if __name__ == "__main__":
    Thread(target=_exit_with_parent, daemon=True).start()
    asyncio.run(_serve(*sys.argv[1:]))
