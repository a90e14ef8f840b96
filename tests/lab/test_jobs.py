"""Real worker processes."""

import time

import pytest

from cutaway.engine import load
from cutaway.engine.lab.jobs import Jobs
from cutaway.engine.lab.store import read_run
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
    job = jobs.submit(experiment, settings, owner="a")
    until(lambda: not job.active)
    return job


def process_of(job):
    return load(job.run_id).metrics["process"]


def test_a_job_reports_and_a_cancel_keeps_its_worker(jobs):
    before = process_of(finish(jobs))
    job = jobs.submit("toy.quick", {"act": "report"}, owner="a")
    until(lambda: job.progress().get("share") == 0.25)
    state = job.progress()
    assert (state["curves"], state["texts"]) == ({"loss": [[0, 2]]}, {"reply": "so far"})
    assert read_run(job.folder / state["preview"]).metrics == {"value": 7}
    assert jobs.submit("toy.quick", {}, owner="b").state == "done"  # stored, so it does not queue
    jobs.cancel(job.id)
    assert process_of(finish(jobs, seed=1)) == before and job.state == "cancelled"


def test_a_quick_job_passes_a_stuck_long_one_which_a_cancel_kills(jobs):
    stuck = jobs.submit("toy.long", {"act": "hang"}, owner="a")
    waiting = jobs.submit("toy.long", {}, owner="a")
    until(lambda: stuck.progress().get("stage") == "Working")
    assert finish(jobs).state == "done" and jobs.ahead_of(waiting) == 1
    jobs.cancel(stuck.id)
    until(lambda: not waiting.active)
    assert (stuck.state, waiting.state) == ("cancelled", "done")


def test_failures_give_a_reason_and_the_next_job_runs(jobs):
    assert finish(jobs, act="refuse").error == "Do it another way."
    assert "ZeroDivisionError" in finish(jobs, act="crash while saving").error
    assert "exit code -9" in finish(jobs, act="die").error
    late = jobs.submit("toy.quick", {"act": "hang"}, owner="a", seconds_allowed=0.5)
    assert finish(jobs).state == "done" and "limit of 0.5 s" in late.error


def test_a_newer_probe_cancels_only_its_owners_older_one(jobs):
    older = jobs.submit("toy.quick", {"act": "report"}, owner="a", slot="map")
    others = jobs.submit("toy.quick", {"seed": 1}, owner="b", slot="map")
    newer = jobs.submit("toy.quick", {"seed": 2}, owner="a", slot="map")
    until(lambda: not newer.active)
    assert [job.state for job in (older, others, newer)] == ["cancelled", "done", "done"]
