"""Opens a local cluster, or reaches someone's scheduler."""

import asyncio
import logging
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import dask
from distributed import Client, LocalCluster, Security
from distributed.comm import connect

from cutaway.engine.errors import CutawayError, first_line
from cutaway.engine.lab.cluster.crew import Crew

ANSWER_SECONDS = 10
_QUIET = {"distributed.worker.profile.enabled": False, "distributed.admin.large-graph-warning-threshold": "1 TB"}


@contextmanager
def connected(scheduler: str | None, workers: int, threads: int) -> Iterator[tuple[Client, Crew | None]]:
    """With no `scheduler`, one on loopback and a crew of `workers` for it."""
    with ExitStack() as stack:
        stack.enter_context(dask.config.set(_QUIET))
        log = logging.getLogger("distributed")  # what goes wrong is reported with the errand that it cost
        stack.callback(log.setLevel, log.level)
        log.setLevel(logging.CRITICAL)
        crew = None
        if not scheduler:
            local = LocalCluster(
                n_workers=0,
                host="127.0.0.1",
                dashboard_address="127.0.0.1:0",
                scheduler_kwargs={"dashboard": False, "jupyter": False},
                silence_logs=logging.CRITICAL,
            )
            scheduler = stack.enter_context(local).scheduler_address
            crew = stack.enter_context(Crew(str(scheduler), workers, threads))
        client = _reach(str(scheduler))
        stack.callback(client.close)
        yield client, crew


def _reach(scheduler: str) -> Client:
    try:
        with ThreadPoolExecutor(1) as thread:  # a notebook's own thread already runs an event loop
            thread.submit(asyncio.run, asyncio.wait_for(_greet(scheduler.strip()), ANSWER_SECONDS)).result()
        return Client(scheduler.strip(), timeout=ANSWER_SECONDS, set_as_default=False)
    except Exception as error:
        raise CutawayError(
            f"No Dask scheduler answers at {scheduler[:200]!r} ({first_line(error)}). Start one with `dask scheduler` "
            "and give its address as tcp://HOST:PORT, or leave scheduler out to use this machine."
        ) from error


async def _greet(scheduler: str) -> None:
    """Dask's client would wait for ever on a port that is open and silent."""
    (await connect(scheduler, ANSWER_SECONDS, **Security().get_connection_args("client"))).abort()
