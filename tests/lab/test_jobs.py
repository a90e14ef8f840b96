"""Real worker processes."""

import select
import socket
import time
from pathlib import Path

import psutil
import pytest

from cutaway.engine import CutawayError, load, runs
from cutaway.engine.context import acting_for
from cutaway.engine.lab import empty_trash, run_of_job, save_input
from cutaway.engine.lab.jobs.queue import Job, Jobs
from cutaway.engine.lab.jobs.worker import FileProgress
from cutaway.engine.lab.store.runs import read_run
from tests.lab import toy


@pytest.fixture
def jobs(toy_method):
    started = Jobs(toy.work)
    yield started
    started.close()


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def finish(jobs, experiment="toy.quick", **settings):
    job = jobs.submit(experiment, settings)
    until(lambda: not job.active)
    return job


def process_of(job):
    return load(job.run_id).metrics["process"]


def test_a_job_reports_and_a_cancel_keeps_its_worker(jobs):
    before = process_of(finish(jobs))
    job = jobs.submit("toy.quick", {"act": "report"})
    until(lambda: job.progress().get("share") == 0.25)
    state = job.progress()
    assert (state["curves"], state["texts"]) == ({"loss": [[0, 2]]}, {"reply": "so far"})
    assert read_run(job.folder / state["preview"]).metrics == {"value": 7}
    assert jobs.submit("toy.quick", {}).state == "done"  # stored, so it does not queue
    jobs.cancel(job.id)
    assert process_of(finish(jobs, seed=1)) == before and job.state == "cancelled"


def test_a_quick_job_passes_a_stuck_long_one_which_a_cancel_kills(jobs):
    stuck = jobs.submit("toy.long", {"act": "hang"})
    waiting = jobs.submit("toy.long", {})
    until(lambda: stuck.progress().get("stage") == "Working")
    assert finish(jobs).state == "done" and jobs.ahead_of(waiting) == 1
    jobs.cancel(stuck.id)
    until(lambda: not waiting.active)
    assert (stuck.state, waiting.state) == ("cancelled", "done")


def test_failures_give_a_reason_and_the_next_job_runs(jobs):
    assert finish(jobs, act="refuse").error == "Do it another way."
    assert "ZeroDivisionError" in finish(jobs, act="crash while saving").error
    assert "exit code -9" in finish(jobs, act="die").error
    before = finish(jobs)
    assert "No space left on device" in finish(jobs, act="fill the disk").error
    assert finish(jobs, seed=1).state == "done" and len(runs()) == 2 and not load(before.run_id).damage()


def submit_as(owner, jobs, slot=None, **settings):
    with acting_for(owner):
        return jobs.submit("toy.quick", settings, slot=slot)


def test_a_newer_temporary_run_cancels_only_its_owners_older_one(jobs):
    older = submit_as("a", jobs, "map", act="report")
    others = submit_as("b", jobs, "map", seed=1)
    newer = submit_as("a", jobs, "map", seed=2)
    until(lambda: not newer.active and not others.active)
    assert [job.state for job in (older, others, newer)] == ["cancelled", "done", "done"]


def test_owners_take_turns_and_cannot_touch_each_others_jobs(jobs, demo):
    demo(jobs_per_visitor=3, queue=6)
    first = submit_as("a", jobs, act="report")
    until(lambda: first.state == "running")
    a2, a3, b1, b2, c1 = (submit_as(owner, jobs, seed=seed) for seed, owner in enumerate("aabbc"))
    assert jobs.queue("quick") == [first, b1, c1, a2, b2, a3]
    for owner, message in (("a", "3 jobs at a time"), ("d", "queue is full")):
        with pytest.raises(CutawayError, match=message):
            submit_as(owner, jobs, seed=99)
    with acting_for("b"):
        jobs.cancel(first.id)
        assert jobs.get(first.id) is None and first.cancelled_at is None
    jobs.cancel(first.id)
    until(lambda: not jobs.queue("quick"))
    assert "".join(job.owner for job in reversed(jobs.finished())) == "abcaba"
    with acting_for("c"):
        assert runs()["id"].tolist() == [c1.run_id] and jobs.finished() == [c1]


@pytest.mark.parametrize(
    ("act", "limits", "reason"),
    [("hang", {"job_seconds": 0.5}, "limit of 0.5 s"), ("grow", {"job_memory_gb": 0.4}, "limit of 0.4 GB")],
)
def test_a_demo_stops_a_job_that_is_too_large(jobs, demo, act, limits, reason):
    demo(**limits)
    job = submit_as("a", jobs, act=act)
    until(lambda: not job.active)
    assert reason in job.error


def test_a_lane_tells_its_memory_and_gives_it_back(jobs):
    assert jobs.workers["quick"].memory() is None
    process = process_of(finish(jobs))
    resident, models = jobs.workers["quick"].memory()
    assert resident == pytest.approx(psutil.Process(process).memory_info().rss, rel=0.1) and models == []
    jobs.unload("quick")
    until(lambda: jobs.workers["quick"].memory() is None)
    assert process_of(finish(jobs, seed=1)) != process


def test_a_finished_job_is_found_again_by_its_owner_alone(jobs):
    with acting_for("ann"):
        job = finish(jobs)
        assert run_of_job(job.id).id == job.run_id
    with acting_for("bob"):
        assert run_of_job(job.id) is None and run_of_job(f"../keys/{job.id}") is None


def test_a_cancelled_sweep_keeps_its_finished_points_and_the_trash_spares_its_upload(jobs):
    plan = {"experiment": "toy.quick", "grid": {"act": ["draw", "report", "hang"]}, "workers": 0}
    job = jobs.submit("sweep", plan, slot="tab.run")
    waiting = jobs.submit("toy.long", {"data": (upload := save_input("a.csv", b"x"))})
    until(lambda: "preview" in job.progress())
    assert jobs.under_way("sweep", ".run") is job and job.title == "sweep of toy.quick"
    empty_trash()
    jobs.cancel(job.id)
    until(lambda: not waiting.active)
    assert job.state == "cancelled" and "1 of 3 points kept" in load(job.run_id).warnings[-1]
    assert load(waiting.run_id).settings["data"] == upload


def test_a_lane_gives_up_its_models_for_the_other_once_its_job_has_ended(jobs, tmp_path):
    holding = jobs.submit("toy.long", {"act": "hold a model", "server": str(tmp_path / "end")})
    until(lambda: holding.progress().get("stage") == "Working")
    assert finish(jobs, act="ask for memory", gain=101).state == "done"  # more than it could free
    asking = jobs.submit("toy.quick", {"act": "ask for memory", "gain": 100})
    until(lambda: asking.progress().get("stage", "").startswith("Waiting"))
    time.sleep(0.2)
    assert asking.active and holding.active
    (tmp_path / "end").touch()
    until(lambda: not asking.active)
    assert (holding.state, asking.state, jobs.workers["long"].memory()) == ("done", "done", None)


@pytest.mark.parametrize(("refusals", "shown"), [(3, "Second"), (100, "First")])
def test_progress_survives_a_file_that_windows_keeps_locked(empty_home, monkeypatch, refusals, shown):
    job = Job("toy.quick", {}, "quick", "", keep=True)
    job.folder.mkdir(parents=True)
    progress, replace, answers = FileProgress(job.folder, "toy.quick", {}), Path.replace, iter(range(refusals))

    def refuse(*_):
        raise PermissionError(13, "The file is in use by another process")

    progress.stage("First")
    monkeypatch.setattr(Path, "replace", lambda *paths: (replace if next(answers, None) is None else refuse)(*paths))
    progress.stage("Second")
    assert job.progress()["stage"] == shown and [file.name for file in job.folder.iterdir()] == ["progress.json"]
    monkeypatch.setattr(Path, "read_bytes", refuse)
    assert job.progress()["stage"] == shown


@pytest.mark.slow
def test_warming_up_asks_the_hub_for_nothing_and_stores_nothing(jobs, tmp_path, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as hub:
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{hub.getsockname()[1]}")
        monkeypatch.setenv("HF_HOME", str(tmp_path / "no-models"))
        jobs.warm_up("graphshield.inspect")
        until(jobs.workers["quick"].memory)
        assert finish(jobs).state == "done" and len(runs()) == 1
        assert select.select([hub], [], [], 0)[0] == []


@pytest.mark.slow
@pytest.mark.real_model
def test_warming_up_loads_a_model_that_is_on_the_disk(jobs):
    from cutaway.engine.methods.graphshield import Detector

    name = Detector.load().extractor.model.name
    jobs.warm_up("graphshield.inspect")
    until(lambda: name in str(jobs.workers["quick"].memory()))
    assert runs().empty
