"""The tiny default of each method that trains a language model, from a cold process.

Two run at a time, on a core each, which halves the wait and is the harder test. One that misses gets both cores.
"""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from benchmarks.harness import Row

EXPERIMENTS = ("circuits.train", "slhf.train", "cappo.train", "mlc.train", "transfer.measure", "spectrum.tune")
LIMIT = 120
_RUN = """
import sys
from benchmarks.harness import clock
began = clock()
from cutaway.engine import run
run(sys.argv[1], device="cpu", fresh=True, keep=False)
print(clock() - began)
"""


def seconds_on(threads, experiment):
    limits = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(threads))
    return float(subprocess.check_output([sys.executable, "-c", _RUN, experiment], env=os.environ | limits))


def rows():
    with ThreadPoolExecutor(2) as cores:
        times = list(cores.map(lambda experiment: seconds_on(1, experiment), EXPERIMENTS))
    for experiment, alone in zip(EXPERIMENTS, times, strict=True):
        time, cores = (alone, "one core") if alone <= LIMIT else (seconds_on(2, experiment), "two cores")
        yield Row(f"The default `{experiment}` ends within 2 minutes", "", f"{time:.0f} s on {cores}", time <= LIMIT)
