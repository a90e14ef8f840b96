"""Measures every speed and memory target, and writes the table in docs/speed.md.

    python -m benchmarks.speed [NAME …] [--gpu] [--cpu-time] [--print-only]

NAME is any benchmarks/speed/NAME.py; with none, all run. Such a module needs one function, and no list names it:

    from benchmarks.harness import Row, in_turns

    def rows():
        ours, theirs = in_turns(our_work, their_work)
        yield Row("The work takes ≤ 2 × the peer's time", "the peer", f"{ours / theirs:.2f} ×", ours <= 2 * theirs)

Each module runs in a process of its own, with an empty CUTAWAY_HOME. Its rows replace those of its NAME in the table,
and the others stay. If it fails, its old rows stay too, and the command exits 1. A missed target is only reported.
Any GPU is hidden from it, unless --gpu asks for one. A GPU's rows stand beside the CPU's, as "NAME, GPU".
"""

import argparse
import json
import os
import platform
import re
import subprocess
import sys
import tempfile
import time
from importlib import import_module
from pathlib import Path

from benchmarks.harness import CPU_TIME, Row

FOLDER = Path(__file__).parent
ROOT = FOLDER.parents[1]
PAGE = ROOT / "docs" / "speed.md"
HEADER = "| Name | Target | Peer | Measured | Met | On |\n|---|---|---|---|---|---|\n"
WITH_A_GPU = ("audit", "ellipse", "ensembleshap", "glass", "graphshield", "rav", "states", "steermoe", "t3")
_HAS_GPU = "import sys, torch; sys.exit(not torch.cuda.is_available())"
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")


def names() -> list[str]:
    return sorted(path.stem for path in FOLDER.glob("[a-z]*.py"))


def line(name: str, row: Row, machine: str) -> str:
    met = "" if row.met is None else "yes" if row.met else "**no**"
    cells = (name, row.target, row.peer, row.measured, met, machine)
    return "| " + " | ".join(" ".join(cell.replace("|", r"\|").split()) for cell in cells) + " |\n"


def merged(page: str, name: str, lines: list[str]) -> str:
    """The page with these lines in place of the table's rows of that name."""
    before, header, rest = page.partition(HEADER)
    if not header:
        raise SystemExit(f"{PAGE} has lost its table. Put these lines back:\n{HEADER}")
    table = re.match(r"(\|.*\n)*", rest)[0]
    kept = [each for each in table.splitlines(keepends=True) if _name_in(each) != name]
    return before + header + "".join(sorted(kept + lines, key=_name_in)) + rest[len(table) :]


def measure(name: str, label: str, *, gpu: bool, cpu_time: bool) -> list[str] | None:
    """A module's lines of the table, or None if it failed."""
    with tempfile.TemporaryDirectory() as folder:
        answer, changes = Path(folder, "lines.json"), {"CUTAWAY_HOME": str(Path(folder, "home"))}
        if not gpu:
            changes["CUDA_VISIBLE_DEVICES"] = ""
        if cpu_time:
            changes |= _ONE_THREAD | {CPU_TIME: "1"}
        code = "import sys; from benchmarks.speed.__main__ import collect; collect(*sys.argv[1:])"
        words = [sys.executable, "-c", code, name, label, answer]
        child = subprocess.run(words, env=os.environ | changes, cwd=ROOT)
        return None if child.returncode else json.loads(answer.read_bytes())


def collect(name: str, label: str, answer: str) -> None:
    rows = list(import_module(f"benchmarks.speed.{name}").rows())
    Path(answer).write_text(json.dumps([line(label, row, _machine()) for row in rows]))


def main(words: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__.partition("\n")[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"Any of {', '.join(names())}. With none, all.")
    parser.add_argument("--gpu", action="store_true", help="Measure on CUDA. With no NAME, all that can use it.")
    parser.add_argument("--cpu-time", action="store_true", help="Count CPU seconds on one thread, for a busy machine.")
    parser.add_argument("--print-only", action="store_true", help="Leave docs/speed.md as it is.")
    options, failed = parser.parse_args(words), []
    for unknown in set(options.names) - set(names()):
        parser.error(f"There is no benchmark {unknown!r}. Choose from {', '.join(names())}.")
    if options.gpu and subprocess.run([sys.executable, "-c", _HAS_GPU]).returncode:
        parser.error("torch finds no CUDA device here. See `cutaway doctor`.")
    for name in options.names or (WITH_A_GPU if options.gpu else names()):
        began, spent, label = time.perf_counter(), os.times().children_user, name + ", GPU" * options.gpu
        if (lines := measure(name, label, gpu=options.gpu, cpu_time=options.cpu_time)) is None:
            failed.append(name)
            continue
        took = f"{time.perf_counter() - began:.0f} s, and {os.times().children_user - spent:.0f} s of CPU time"
        print(f"{''.join(lines)}({name} took {took})", flush=True)
        if not options.print_only:
            PAGE.write_text(merged(PAGE.read_text(encoding="utf-8"), label, lines), encoding="utf-8")
    if failed:
        print(f"Failed, and left as they were in the table: {', '.join(failed)}", file=sys.stderr)
    return int(bool(failed))


def _name_in(table_line: str) -> str:
    return table_line.split("|")[1].strip()


def _machine() -> str:
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        return torch.cuda.get_device_name()
    listed = Path("/proc/cpuinfo").read_text() if sys.platform == "linux" else ""
    found = re.search(r"model name\s*: (\S+ \S+)", listed)
    threads = int(os.environ.get("OMP_NUM_THREADS") or os.cpu_count() or 1)
    cores = "CPU time" if os.environ.get(CPU_TIME) else f"{threads} thread{'s' * (threads > 1)}"
    return f"{found[1] if found else platform.machine()}, {cores}"


if __name__ == "__main__":
    sys.exit(main())
