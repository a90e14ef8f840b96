"""One worker process of a crew: `python -m cutaway.engine.lab.cluster.node SCHEDULER FOLDER`."""

import asyncio
import logging
import os
import sys
from threading import Thread

import dask
from distributed import Worker
from distributed.comm import get_local_address_for, parse_address


async def serve(scheduler: str, folder: str) -> None:
    options = {"nthreads": 1, "memory_limit": 0, "death_timeout": 60, "dashboard_address": "127.0.0.1:0"}
    _, host = parse_address(get_local_address_for(scheduler))  # with none, Dask listens on every interface
    async with Worker(scheduler, host=host, local_directory=folder, **options) as worker:  # type: ignore[arg-type]
        await worker.finished()


def _exit_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


if __name__ == "__main__":
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    Thread(target=_exit_with_parent, daemon=True).start()
    with dask.config.set({"distributed.worker.profile.enabled": False, "distributed.diagnostics.nvml": False}):
        asyncio.run(serve(*sys.argv[1:]))
    os._exit(0)  # an errand may still be running
