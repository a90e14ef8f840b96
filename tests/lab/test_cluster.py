"""Sweeps on Dask. Every scheduler and worker here is on loopback."""

import json
import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pandas as pd
import psutil
import pytest
from distributed import Client, LocalCluster

from cutaway.engine import CutawayError, Progress, load, run, runs, sweep
from cutaway.engine.errors import Cancelled
from cutaway.engine.lab.store.inputs import save_input
from cutaway.engine.lab.studies import cluster as dispatch
from cutaway.engine.lab.studies import workers
from tests.support.browser import CUTAWAY

LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}


def cluster(size):
    return LocalCluster(
        n_workers=size,
        threads_per_worker=1,
        processes=False,
        protocol="tcp://",
        worker_dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        **LOOPBACK,
    )


@pytest.fixture(scope="module")
def scheduler():
    """With two workers in this process's threads."""
    with cluster(2) as running:
        yield running.scheduler_address


@contextmanager
def process(*words, **environment):
    with subprocess.Popen(words, env=os.environ | environment, stderr=subprocess.DEVNULL) as started:
        try:
            yield started
        finally:
            started.kill()


def dask(*words):
    return [sys.executable, "-m", "dask", *words, "--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0"]


def test_inputs_travel_out_and_runs_travel_back(scheduler, tmp_path, empty_home, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("model").mkdir(), Path("model/weights").write_text("tuned"), Path("data.txt").write_text("rows")
    fixed = {"model": "model", "base": run("toy.quick"), "act": "read"}
    sources = ["data.txt", save_input("up.txt", b"uploaded")]
    result = sweep("toy.quick", {"data": sources, "seed": range(2)}, scheduler=scheduler, **fixed)
    points = [load(name) for name in result.tables["points"]["run_id"]]
    assert [each.details["texts"] for each in points[1:3]] == [
        [text, "tuned", "learnt"] for text in ("rows", "uploaded")
    ]
    assert not any(Path(path).is_relative_to(tmp_path) for each in points for path in each.details["paths"])
    assert points[0].provenance["model"] == str(tmp_path / "model") and points[0].artifact().read_text() == "learnt"
    assert run("toy.quick", data="data.txt", seed=1, **fixed).id == points[1].id
    Path("data.txt").write_text("other rows")
    again = sweep("toy.quick", {"data": sources}, scheduler=scheduler, **fixed).tables["points"]
    assert (
        again["status"].tolist() == ["done", "reused"] and load(again["run_id"][0]).details["texts"][0] == "other rows"
    )


def test_points_on_a_model_that_only_the_workers_have_are_skipped_too(scheduler):
    counts = [sweep("toy.quick", {"seed": [0, 1]}, model="not/here", scheduler=scheduler).metrics for _ in range(2)]
    assert (counts[0]["done"], counts[1]["reused"]) == (2, 2)


def test_a_point_that_fails_on_a_worker_costs_no_other(scheduler):
    result = sweep("toy.quick", {"act": ["refuse", "draw", "crash while saving"]}, scheduler=scheduler)
    assert result.tables["points"]["problem"].str[:9].tolist() == ["Do it ano", "", "The run f"]


def test_a_cancel_frees_the_workers(scheduler):
    class Impatient(Progress):
        deadline = time.monotonic() + 2

        def check(self):
            if time.monotonic() > self.deadline:
                raise Cancelled

    with pytest.raises(Cancelled):
        sweep("toy.quick", {"seed": range(2)}, act="report", scheduler=scheduler, progress=Impatient())
    assert sweep("toy.quick", {"seed": range(2)}, scheduler=scheduler).metrics["done"] == 2


def test_workers_of_another_version_are_named_and_passed_over(scheduler, monkeypatch):
    ask = Client.run

    def with_old_ones(count):
        def answer(client, *arguments, **options):
            builds = ask(client, *arguments, **options)
            return builds | dict.fromkeys(list(builds)[:count], "0.0.1 (build old)")

        monkeypatch.setattr(Client, "run", answer)

    with_old_ones(1)
    result = sweep("toy.quick", {"seed": range(3)}, scheduler=scheduler)
    assert result.metrics["done"] == 3 and "was not used: its Cutaway is 0.0.1" in result.warnings[0]
    with_old_ones(2)
    with pytest.raises(CutawayError, match=r"No worker has this Cutaway.*0\.0\.1"):
        sweep("toy.quick", {"seed": [7]}, scheduler=scheduler)


def test_a_scheduler_that_does_not_answer_or_has_no_workers(monkeypatch):
    monkeypatch.setattr(dispatch, "ANSWER_SECONDS", 1)
    monkeypatch.setattr(dispatch, "PATIENCE_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        for address in (f"tcp://127.0.0.1:{silent.getsockname()[1]}", "what://"):
            with pytest.raises(CutawayError, match="No Dask scheduler answers"):
                sweep("toy.quick", {"seed": [0]}, scheduler=address)
    monkeypatch.setattr(dispatch, "ANSWER_SECONDS", 30)
    with cluster(0) as empty, pytest.raises(CutawayError, match="No worker joined"):
        sweep("toy.quick", {"seed": [0]}, scheduler=empty.scheduler_address)


def test_each_worker_gets_a_gpu_of_its_own(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2, 5,7")
    assert [each["CUDA_VISIBLE_DEVICES"] for each in workers.environments(workers.default_workers())] == ["2", "5", "7"]


@contextmanager
def real_cluster(tmp_path):
    """Dask's own commands. Yields the scheduler's process and address."""
    with ExitStack() as stack:
        card = tmp_path / "scheduler.json"
        head = stack.enter_context(
            process(*dask("scheduler", "--port", "0", "--scheduler-file", card, "--no-dashboard"))
        )
        while not (card.exists() and card.read_text().endswith("}")):
            assert head.poll() is None
            time.sleep(0.1)
        address = json.loads(card.read_text())["address"]
        words = dask("worker", address, "--no-nanny", "--nthreads", "1", "--preload", "tests.lab.toy")
        for _ in range(2):
            stack.enter_context(process(*words, CUTAWAY_HOME=str(tmp_path / "unused")))
        yield head, address


def test_with_a_worker_killed_every_point_is_stored_once(tmp_path):
    with real_cluster(tmp_path) as (_, address):
        mark = str(tmp_path / "killed")
        result = sweep("toy.quick", {"seed": range(8)}, act="die once", server=mark, scheduler=address)
    assert Path(mark).exists() and "its work was handed to another" in result.warnings[0]
    assert sorted(each["seed"] for each in runs(experiment="toy")["settings"]) == list(range(8))
    assert not (tmp_path / "unused").exists()


@pytest.mark.slow
def test_with_the_scheduler_killed_the_finished_points_are_kept(tmp_path):
    with real_cluster(tmp_path) as (head, address):

        class Saboteur(Progress):
            def stage(self, name, done=None, total=None):
                if done == 2:
                    threading.Timer(1, head.kill).start()

        result = sweep("toy.quick", {"act": ["a", "b", "hang"]}, scheduler=address, progress=Saboteur())
    assert result.tables["points"]["status"].tolist() == ["done", "done", "failed"]


@pytest.mark.slow
def test_a_point_that_kills_every_worker_fails_alone(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("from tests.lab.toy import dask_setup; dask_setup(None)")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(tmp_path), str(Path.cwd()), *sys.path]))
    result = sweep("toy.quick", {"act": ["die", "draw"]}, workers=2)
    assert result.tables["points"]["status"].tolist() == ["failed", "done"] and "stopped 3 times" in result.warnings[0]


@pytest.mark.slow
def test_the_worker_command_lends_a_machine():
    with cluster(0) as empty, process(CUTAWAY, "worker", empty.scheduler_address, "--workers", "1"):
        assert sweep("slhf.solve", {"seed": [0]}, scheduler=empty.scheduler_address).metrics["done"] == 1


def test_workers_that_cannot_start_are_reported_at_once(monkeypatch):
    monkeypatch.setattr(sys, "executable", "false")
    with pytest.raises(CutawayError, match="stop as they start"):
        sweep("toy.quick", {"seed": [0, 1]}, workers=2)


def test_local_workers_give_the_same_metrics_listen_on_loopback_and_end():
    me, before, addresses = psutil.Process(), set(psutil.Process().children(recursive=True)), set()
    started = set()

    class Watching(Progress):
        def stage(self, name, done=None, total=None):
            for each in {me, *me.children(recursive=True)} - before:
                addresses.update(c.laddr.ip for c in each.net_connections() if c.status == "LISTEN")
                started.update({each} - {me})

    grid = {"leader_temperature": [0.1, 0.5], "seed": [0, 1]}
    spread = sweep("slhf.solve", grid, workers=2, progress=Watching())
    here = sweep("slhf.solve", grid, workers=0, fresh=True)
    pd.testing.assert_frame_equal(spread.tables["summary"], here.tables["summary"], check_exact=True)
    assert addresses == {"127.0.0.1"}
    assert len(started) >= 3
    assert [each for each in psutil.wait_procs(started, timeout=2)[1] if each.status() != "zombie"] == []


@pytest.mark.parametrize("name", ["graphshield.scan", "t3.scan"])
def test_a_split_scan_gives_the_table_of_a_whole_one(name, scheduler, request, monkeypatch, home):
    from cutaway.engine import experiments

    monkeypatch.setenv("CUTAWAY_HOME", str(home))  # where the tiny detectors are stored
    method = sys.modules[experiments()[name].code("function").__module__]
    monkeypatch.setattr(method, "SHARE_ROWS", 7)
    tiny = {
        key: request.getfixturevalue(v[1:]) if str(v)[0] == "@" else v for key, v in experiments()[name].tiny.items()
    }
    whole, split = run(name, **tiny), run(name, scheduler=scheduler, **tiny)
    pd.testing.assert_frame_equal(split.tables["scores"], whole.tables["scores"], atol=1e-3)
    assert (
        split.metrics == pytest.approx(whole.metrics, abs=1e-3)
        and split.provenance["model"] == whole.provenance["model"]
    )
