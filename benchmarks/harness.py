"""What the speed benchmarks share: a row of the table, clocks, peers and child processes."""

import gc
import os
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from importlib import import_module
from types import ModuleType
from typing import NamedTuple

CPU_TIME = "CUTAWAY_BENCHMARK_CPU_TIME"  # set by --cpu-time


class Row(NamedTuple):
    target: str  # what is measured, with its limit
    peer: str  # what it is set beside, or ""
    measured: str
    met: bool | None  # None if it has no limit, or was not measured


def clock() -> float:
    """Wall seconds, once the GPU is idle. With --cpu-time, the CPU seconds of this process and its ended children."""
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        torch.cuda.synchronize()
    if not os.environ.get(CPU_TIME):
        return time.perf_counter()
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def seconds(work: Callable[[], object]) -> float:
    began = clock()
    work()
    return clock() - began


def in_turns(*works: Callable[[], object], rounds: int = 5, summary: Callable = statistics.median) -> list[float]:
    """Each one's median seconds. They take turns at going first, so that drift and warm caches favour none."""
    times: list[list[float]] = [[] for _ in works]
    gc.collect()
    for turn in range(rounds):
        for place in range(turn, turn + len(works)):
            times[place % len(works)].append(seconds(works[place % len(works)]))
    return [summary(each) for each in times]


def peak_gigabytes() -> float:
    """The most main memory that this process has held."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def printed_by(code: str, *arguments: object) -> list[float]:
    """The numbers that a new Python prints. Call it before loading a model: a child's peak starts at its parent's."""
    printed = subprocess.check_output([sys.executable, "-c", code, *map(str, arguments)])
    return [float(word) for word in printed.split()]


def peer(name: str) -> ModuleType | None:
    """A module from benchmarks/peers.txt, if it is installed here or in the folder CUTAWAY_PEERS."""
    if (folder := os.environ.get("CUTAWAY_PEERS")) and folder not in sys.path:
        sys.path.append(folder)  # last, so that nothing in it replaces one of the product's own libraries
    try:
        return import_module(name)
    except ImportError:
        return None


def without(target: str, name: str) -> Row:
    return Row(target, name, f"Not measured: {name} is not installed", None)
