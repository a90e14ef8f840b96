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

from benchmarks.browser import CUTAWAY, chromium, serving
from benchmarks.sessions import session
from cutaway.engine import sql
from cutaway.engine.lab.store import RECORDED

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


def seconds(action, repeats: int = 5) -> float:
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        action()
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        fill(home := Path(folder))
        os.environ["CUTAWAY_HOME"] = folder

        def command(*words: str):
            return lambda: subprocess.run([CUTAWAY, *words], check=True, capture_output=True)

        def glob() -> None:
            columns = "{experiment: 'VARCHAR', metrics: 'MAP(VARCHAR, DOUBLE)'}"
            pairs = "experiment, unnest(map_keys(metrics)) AS metric, unnest(map_values(metrics)) AS value"
            source = f"read_json('{home}/runs/*/run.json', columns = {columns})"
            duckdb.sql(f"WITH metrics AS (SELECT {pairs} FROM {source}) {QUERY}").fetchall()

        read_all = seconds(lambda: [json.loads(path.read_bytes()) for path in home.glob("runs/*/run.json")])
        history = {
            "cutaway runs, with no index yet": seconds(command("runs"), 1),
            "cutaway runs": seconds(command("runs")),
        }
        assert sql("SELECT count(*) FROM runs").iloc[0, 0] == RUNS
        queries = {
            "sql(), and the SQL page": seconds(lambda: sql(QUERY)),
            "cutaway sql": seconds(command("sql", QUERY)),
        }
        with serving(home) as lab, chromium() as browser:

            def open_history() -> None:
                with session(lab) as tab:
                    tab.open("history")
                    assert any("10,000 runs" in text for text in tab.texts())

            history["the History page, sent"] = seconds(open_history)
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
            history["the History page, from a click to its table in Chromium"] = statistics.median(clicks)
        for peer, base, times in (
            ("json.loads of each run", read_all, history),
            ("DuckDB's glob", seconds(glob), queries),
        ):
            print(f"{peer}: {base:.2f} s")
            for name, value in times.items():
                print(f"  {name}: {value:.2f} s ({value / base:.1f} ×)")


if __name__ == "__main__":
    main()
