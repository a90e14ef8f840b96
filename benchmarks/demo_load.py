"""Thirty visitors on a demo while a long job runs, beside one visitor on an idle lab.

Each opens a stored run in a new session, on five methods' pages. Then all ask for the same model at once.
"""

import os
import random
import secrets
import shutil
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.sessions import session
from cutaway.engine import load
from cutaway.engine.lab.store.labels import Label, write_label
from tests.support.browser import serving

VISITORS = 30
SHOWN = {"graphshield-attack": "prompt", "steermoe-replies": "reply", "ellipse-inspect": "inspect"}
SHOWN |= {"glass-ring": "paths", "rav-digits": "run"}
PAUSE_SECONDS = (5, 15)


def stored_links(home: Path) -> list[str]:
    """A shared copy of each recorded run for each visitor, so that nobody gains from what another has opened."""
    links = []
    for number in range(VISITORS):
        name, key = list(SHOWN.items())[number % len(SHOWN)]
        shutil.copytree(load(name).folder, home / "runs" / f"r{number}")
        write_label(f"r{number}", Label(shared=True))
        links.append(f"{name.partition('-')[0]}?{key}=r{number}")
    return links


def measure(lab: str, links: list[str]) -> dict[str, object]:
    errors: list[str] = []

    def visit(link: str) -> tuple[float, float]:
        with session(lab) as tab:
            whole = tab.open(link)
            errors.extend(tab.errors)
            return tab.first_chart, whole

    def browse(number: int) -> list[tuple[float, float]]:
        habits = random.Random(number)
        time.sleep(habits.uniform(0, PAUSE_SECONDS[0] * 2))
        times = []
        for turn in range(5):
            time.sleep(habits.uniform(*PAUSE_SECONDS) if turn else 0)
            times.append(visit(links[(number + turn) % VISITORS]))
        return times

    def trace(seed: int) -> None:
        with session(lab) as tab:
            tab.open(link := f"graphshield?prompt.max_tokens={100 + seed}")
            tab.open(link, press="Trace")
            while "prompt" not in tab.address and not tab.errors:
                time.sleep(5)
                tab.open(link)
            errors.extend(tab.errors)

    for link in links[:5]:  # a page's modules load at its first visit
        visit(link)
    times = {"alone, on an idle lab": [visit(link) for link in links[5:15]]}
    lecturer = secrets.token_hex(16)
    with session(lab, lecturer) as jobs, ThreadPoolExecutor(VISITORS) as room:
        for tokens in range(200, 205):  # five in a row outlast the measurement
            with session(lab, lecturer) as tab:
                tab.open(link := f"graphshield?view=Fit&fit.max_tokens={tokens}")
                tab.open(link, press="Fit")
        time.sleep(15)
        times["30, each opening a run every 5 to 15 s"] = [
            t for each in room.map(browse, range(VISITORS)) for t in each
        ]
        times["30 in one instant, a run each"] = list(room.map(visit, links))
        times["30 in one instant, the same link"] = list(room.map(visit, [links[0]] * VISITORS))
        jobs.open("jobs")
        assert any("fit** :gray[for" in text for text in jobs.texts()), "The long job ended too soon."
        list(room.map(trace, range(VISITORS)))
        jobs.open("jobs")
        lanes = [text.replace("\\", "") for text in jobs.texts() if text.startswith("The worker holds")]
    return {"times": times, "errors": errors, "lanes": lanes}


def main() -> dict[str, object]:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["CUTAWAY_HOME"] = folder
        links = stored_links(Path(folder))
        with serving(Path(folder), "--demo", "--job-seconds", "1000") as lab:
            found = measure(lab, links)
    alone = np.median(found["times"]["alone, on an idle lab"], axis=0)[1]
    for name, times in found["times"].items():
        (_, median), (picture, whole) = np.percentile(times, [50, 95], axis=0)
        print(
            f"{name}: median {median:.2f} s ({median / alone:.1f} ×), 95th percentile {whole:.2f} s, "
            f"and {picture:.2f} s to the main picture (n = {len(times)})"
        )
    print(f"Errors: {found['errors']}", *found["lanes"], sep="\n")
    return found


if __name__ == "__main__":
    main()
