"""The history and SQL over 10,000 runs, beside reading every run.json, and DuckDB's own glob over them."""

import json
import os
import random
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import duckdb

from benchmarks.harness import Row, in_turns, without
from cutaway.engine import sql
from cutaway.engine.lab.store.runs import RECORDED
from tests.support.browser import CHROMIUM, CUTAWAY, chromium, serving

RUNS = 10_000
QUERY = "SELECT experiment, metric, avg(value), count(*) FROM metrics GROUP BY ALL"


def fill(home: Path) -> None:
    """The recorded runs' own run.json, with other numbers. One in ten has a label."""
    records, numbers = [json.loads(path.read_bytes()) for path in RECORDED.glob("*/run.json")], random.Random(0)
    (home / "labels").mkdir()
    for number in range(RUNS):
        record, name = records[number % len(records)], f"r{number:012x}"
        metrics = {metric: value * numbers.random() for metric, value in record["metrics"].items()}
        (home / "runs" / name).mkdir(parents=True)
        changes = {"id": name, "recorded": False, "metrics": metrics}
        (home / "runs" / name / "run.json").write_text(json.dumps(record | changes, indent=1))
        if number % 10 == 0:
            (home / "labels" / f"{name}.json").write_text(json.dumps({"name": f"Trial {number}"}))


def seconds(action, repeats: int = 3) -> float:
    return in_turns(action, rounds=repeats)[0]


def from_a_click(home: Path) -> float:
    """Until the History page's table is drawn."""
    with serving(home) as lab, chromium() as browser:
        page, clicks = browser.new_page(), []
        page.goto(f"{lab}/jobs")
        page.get_by_text("What is running?").wait_for()
        page.wait_for_timeout(2000)
        for name, shown in (("History", "10,000 runs"), ("Jobs", "What is running?")) * 5:
            page.get_by_text("Your runs", exact=True).click()
            link = page.locator(f'a[href$="/{name.lower()}"]:visible')
            link.hover()
            began = time.perf_counter()
            link.click()
            page.get_by_text(shown).wait_for()
            if name == "History":
                page.get_by_test_id("data-grid-canvas").wait_for()
                clicks.append(time.perf_counter() - began)
            page.wait_for_timeout(500)
    return statistics.median(clicks)


def rows():
    with tempfile.TemporaryDirectory() as folder:
        fill(home := Path(folder))
        os.environ["CUTAWAY_HOME"] = folder

        def command(*words: str):
            return lambda: subprocess.run([CUTAWAY, *words], check=True, capture_output=True)

        def glob() -> None:
            columns = "{experiment: 'VARCHAR', metrics: 'MAP(VARCHAR, DOUBLE)'}"
            pairs = "experiment, unnest(map_keys(metrics)) AS metric, unnest(map_values(metrics)) AS value"
            source = f"read_json('{home}/runs/*/run.json', columns = {columns})"
            duckdb.sql("SET enable_progress_bar = false")
            duckdb.sql(f"WITH metrics AS (SELECT {pairs} FROM {source}) {QUERY}").fetchall()

        def row(target: str, taken: float, peer: str, limit: float | None = 1) -> Row:
            return Row(target, peer, f"{taken:.2f} s, {taken / peers[peer]:.1f} ×", limit and taken <= limit)

        reading, globbing = "reading every `run.json`", "DuckDB's own glob over the files"
        peers = {
            reading: seconds(lambda: [json.loads(path.read_bytes()) for path in home.glob("runs/*/run.json")]),
            globbing: seconds(glob),
        }
        yield row(
            "With 10,000 runs, the first `cutaway runs`, which indexes", seconds(command("runs"), 1), reading, None
        )
        yield row("A later `cutaway runs` takes ≤ 1 s", seconds(command("runs")), reading)
        assert sql("SELECT count(*) FROM runs").iloc[0, 0] == RUNS
        yield row("A query over metrics by `sql()` or the page takes ≤ 1 s", seconds(lambda: sql(QUERY)), globbing)
        yield row("The same by `cutaway sql` takes ≤ 1 s", seconds(command("sql", QUERY)), globbing)
        target = "The History page, from a click to its table, takes ≤ 1 s"
        yield row(target, from_a_click(home), reading) if CHROMIUM else without(target, "Chromium")
