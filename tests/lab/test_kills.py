"""A writer is killed at random moments. Every run in view must be whole."""

import random
import subprocess
import sys
import time

import pytest

from cutaway.engine import load, runs, sql
from cutaway.engine.lab.store.labels import Label

WRITER = """
import itertools, random
from cutaway.engine import label_run, run
from cutaway.engine.context import acting_for
from cutaway.engine.lab import empty_trash, methods, trash
from tests.lab import toy

methods()["toy"] = toy.METHOD
with acting_for("ann"):
    for turn in itertools.count():
        result = run("toy.quick", seed=random.getrandbits(31), data=[str(random.random())])
        label_run(result.id, name=result.id)
        if turn % 3 == 1:
            trash([result.id])
            empty_trash()
        print(result.id * (turn % 3 != 1), flush=True)
"""


@pytest.mark.parametrize("kills", [3, pytest.param(100, marks=pytest.mark.slow)])
def test_no_kill_leaves_a_broken_or_half_visible_run(kills, empty_home):
    moments, promised = random.Random(0), set()
    for _ in range(kills):
        with subprocess.Popen([sys.executable, "-c", WRITER], stdout=subprocess.PIPE, text=True) as writer:
            first = writer.stdout.readline()
            time.sleep(moments.uniform(0, 0.15))
            writer.kill()
            promised |= {first.strip(), *writer.stdout.read().split()}
    listed = runs()
    assert promised <= set(listed["id"]) and not listed["problem"].any()
    assert len(listed) + len(runs(shelf="trash")) == len(list((empty_home / "runs").iterdir()))
    for run_id in listed["id"]:
        result = load(run_id)
        assert result.arrays["transposed"].sum() == 15 and result.artifact().read_text() == "learnt"
        label = Label.model_validate_json((empty_home / "labels" / f"{run_id}.json").read_bytes())
        assert label.owner == "ann" and label.name in ({run_id} if run_id in promised else {run_id, ""})
    assert sql("SELECT sum(n) FROM parts").iloc[0, 0] == 6 * len(listed)
    print(f"{kills} kills, {len(listed)} whole runs, {len(list(empty_home.glob('staging/*')))} caught mid-write")
