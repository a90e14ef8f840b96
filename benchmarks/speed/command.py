"""How soon the command answers from a cold process, beside a Python that does nothing."""

import subprocess
import sys
from functools import partial

from benchmarks.harness import Row, in_turns
from tests.support.browser import CUTAWAY


def rows():
    def call(*words):
        return partial(subprocess.run, words, check=True, capture_output=True)

    stored, in_python = ("run", "glass.sample"), "from cutaway.engine import run; run('glass.sample').metrics"
    call(CUTAWAY, *stored)()
    works = {
        "`cutaway --help` answers in ≤ 1 s": (call(CUTAWAY, "--help"), 1),
        "`cutaway list` answers in ≤ 0.5 s": (call(CUTAWAY, "list"), 0.5),
        "`cutaway run` gives a stored run back in ≤ 1.5 s": (call(CUTAWAY, *stored), 1.5),
        "`run()` in a new Python gives it back in ≤ 1.5 s": (call(sys.executable, "-c", in_python), 1.5),
    }
    bare, *times = in_turns(call(sys.executable, "-c", "pass"), *(work for work, _ in works.values()))
    for (target, (_, limit)), taken in zip(works.items(), times, strict=True):
        yield Row(target, "starting Python", f"{taken:.2f} s, {taken / bare:.0f} ×", taken <= limit)
