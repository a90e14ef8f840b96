"""Worker processes on this machine, one for each GPU where there are any.

They are plain subprocesses. Dask's own would import the caller's script again, and cannot be started from a job.
"""

import os
import subprocess
import sys
import tempfile
from contextlib import suppress
from typing import Self

import psutil

_BYTES_PER_WORKER = 4_000_000_000
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS")


def gpus() -> list[str]:
    """As CUDA_VISIBLE_DEVICES names them. It asks the driver, since importing torch takes seconds."""
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [name.strip() for name in visible.split(",") if name.strip() not in ("", "-1")]
    with suppress(OSError, subprocess.SubprocessError):
        query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
        return subprocess.run(query, capture_output=True, text=True, timeout=20, check=True).stdout.split()
    return []


def usual_size(threads: int = 1) -> int:
    from dask.system import CPU_COUNT  # unlike os.cpu_count, it knows a container's share

    room = psutil.virtual_memory().available // _BYTES_PER_WORKER
    return len(gpus()) or max(1, min(CPU_COUNT // threads, room))


def environments(size: int, threads: int) -> list[dict[str, str]]:
    cards, shared = gpus(), {**os.environ, **dict.fromkeys(_THREAD_VARIABLES, str(threads))}
    return [shared | ({"CUDA_VISIBLE_DEVICES": cards[n % len(cards)]} if cards else {}) for n in range(size)]


class Crew:
    def __init__(self, scheduler: str, size: int, threads: int = 1) -> None:
        self._scratch = tempfile.TemporaryDirectory(prefix="cutaway-workers-", ignore_cleanup_errors=True)
        self._command = [sys.executable, "-P", "-m", "cutaway.engine.lab.cluster.node", scheduler, self._scratch.name]
        self._environments = environments(size, threads)
        self._processes = [self._start(each) for each in self._environments]
        self.restarts_each = 0.0

    def replace_the_dead(self) -> None:
        """A worker that left in good order, because its scheduler did, stays away."""
        for place, process in enumerate(self._processes):
            if process.poll():
                _end(process)
                self.restarts_each += 1 / len(self._processes)
                self._processes[place] = self._start(self._environments[place])

    @property
    def has_left(self) -> bool:
        return all(process.poll() == 0 for process in self._processes)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for process in self._processes:
            _end(process)
        self._scratch.cleanup()

    def _start(self, environment: dict[str, str]) -> subprocess.Popen[bytes]:
        # Its own session keeps Ctrl-C from it. It ends when this process lets go of its input.
        options = {"env": environment, "stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL}
        return subprocess.Popen(self._command, start_new_session=True, **options)  # type: ignore[call-overload]


def _end(process: subprocess.Popen[bytes]) -> None:
    with process:
        process.kill()
