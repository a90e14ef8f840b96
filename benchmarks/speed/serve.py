"""What batching gains in `cutaway serve`, and whether its memory stays flat. The server is a child, on loopback."""

import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx2
import psutil

from benchmarks.harness import CPU_TIME, Row
from cutaway.engine import load
from tests.support.browser import CUTAWAY

_REQUESTS = 10_000


@contextmanager
def serving(*flags):
    with subprocess.Popen([CUTAWAY, "serve", "--port", "0", *flags], stdout=subprocess.PIPE, text=True) as server:
        try:
            address = server.stdout.readline().split()[-1]
            with httpx2.Client(base_url=address, trust_env=False, timeout=60) as client:

                def scores(texts, clients):
                    with ThreadPoolExecutor(clients) as pool:
                        answers = pool.map(lambda text: client.post("moderations", json={"input": text}), texts)
                        return [answer.json()["results"][0]["verdicts"][0]["score"] for answer in answers]

                yield scores, psutil.Process(server.pid)
        finally:
            server.terminate()


def rows():
    asked = load("t3-fit").tables["scores"]["text"].tolist()
    with serving() as (scores, server):
        clock = (lambda: sum(server.cpu_times()[:2])) if os.environ.get(CPU_TIME) else time.perf_counter
        times, found = {}, {}
        for clients in (1, 8):
            began = clock()
            found[clients] = scores(asked[:128], clients)
            times[clients] = clock() - began
    gain, gap = times[1] / times[8], max(abs(a - b) for a, b in zip(found[1], found[8], strict=True))
    measured = f"{gain:.2f} × ({128 / times[8]:.0f} a second); scores differ by {gap:.0e} at most"
    yield Row("Eight clients get ≥ 1.5 × the throughput", "one client", measured, gain >= 1.5 and gap < 1e-3)

    # A detector with no model makes so many requests quick. CUTAWAY_SERVED=default-detector takes ten minutes.
    with serving("--detector", served := os.environ.get("CUTAWAY_SERVED", "run:graphshield-fit/tfidf")) as (
        scores,
        server,
    ):
        texts = [f"Order {number}: {asked[number % len(asked)]}" for number in range(_REQUESTS + 500)]
        scores(texts[_REQUESTS:], 8)
        before = server.memory_info().rss
        scores(texts[:_REQUESTS], 8)
        grown = (server.memory_info().rss - before) / 1e6
    yield Row("10,000 requests add < 20 MB", "", f"{grown:+.1f} MB, serving `{served}`", grown < 20)
