"""Adds today's product to the record of what is released: python -m tests.compatibility.record

It only adds. A stored run that is in the record is never made again, since users hold runs like it.
"""

import json
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from cutaway.engine import __version__, experiments, export, label_run, load, run
from cutaway.engine.lab.store.runs import RECORDED
from cutaway.engine.lab.studies.settings import STUDIES
from cutaway.engine.paths import at_home
from tests.compatibility.surface import surface
from tests.docs.manual import PAGES, RELEASED, blocks

FOLDER = Path(__file__).parent
SURFACE, HOME, CONTENTS, BUNDLE = (FOLDER / name for name in ("surface.txt", "home", "contents.json", "bundle.zip"))
# This release writes these in another form than the last one did.
WITH_NEW_FORMATS = ("ellipse.key", "graphshield.fit", "scorecard", "steermoe.detect", "t3.fit")


def released():
    return set(SURFACE.read_text(encoding="utf-8").splitlines()) if SURFACE.exists() else set()


def contents(result):
    """Enough of every part to notice a part that is lost or misread."""
    tables = {
        name: [len(table), " ".join(table), _total(table.select_dtypes("number").astype(float).to_numpy())]
        for name, table in result.tables.items()
    }
    arrays = {name: [str(array.shape), _total(array)] for name, array in result.arrays.items()}
    about = {"experiment": result.experiment, "files": " ".join(result.files), "metrics": len(result.metrics)}
    return about | {"tables": tables, "arrays": arrays}


def _total(array):
    return f"{np.abs(np.nan_to_num(array.astype(float), posinf=0, neginf=0)).sum():.6g}"


def _sample_of(experiment):
    """A shipped run where there is one, since git then stores its files once."""
    shipped = [
        result for folder in sorted(RECORDED.iterdir()) if (result := load(folder.name)).experiment == experiment
    ]
    if not shipped or experiment == "graphshield.fit":  # whose shipped run holds a megabyte
        from tests.support.tiny import tiny_network, tiny_tokenizer

        takes_model = "model" in experiments()[experiment].references()
        few = {"sample": 48} if experiment == "graphshield.fit" else {}
        return run(
            experiment, keep=True, **few, **({"model": (tiny_network(), tiny_tokenizer())} if takes_model else {})
        )
    return min(shipped, key=lambda each: (not each.files, sum(file.stat().st_size for file in each.folder.rglob("*"))))


def _keep(result, name):
    folder = shutil.copytree(result.folder, HOME / "runs" / name)
    record = json.loads((folder / "run.json").read_bytes()) | {"id": name, "recorded": False}
    (folder / "run.json").write_text(json.dumps(record, indent=1) + "\n")


def _keep_a_users_own():
    """An input, a label, a ledger and a bundle."""
    with at_home(HOME):
        points = pd.DataFrame({"x": [(n % 7) / 7 for n in range(40)], "y": [(n % 5) / 5 for n in range(40)]})
        own = run("glass.sample", data=points, samples=50)
        label_run(own.id, name="Own points", note="Kept", pinned=True)
        export([own], BUNDLE)
        run("dp.mean", data=[[[1.0]], [[2.0]]], ledger="cohort", epsilon=0.5, keep=False)
    for folder in ("cache", "staging", "work"):
        shutil.rmtree(HOME / folder, ignore_errors=True)
    for lock in HOME.rglob("*.lock"):
        lock.unlink()


def record():
    SURFACE.write_text("".join(f"{line}\n" for line in sorted(released() | surface())), encoding="utf-8")
    if not (file := RELEASED / f"{__version__}.json").exists():
        shown = {page: {language: blocks(page, language) for language in ("bash", "python")} for page in PAGES}
        shown = {page: each for page, each in shown.items() if any(each.values())}
        file.write_text(json.dumps(shown, indent=1, ensure_ascii=False) + "\n", encoding="utf-8")
    if not BUNDLE.exists():
        _keep_a_users_own()
    with tempfile.TemporaryDirectory() as scratch, at_home(Path(scratch)):
        for experiment in experiments() | STUDIES:
            if not (HOME / "runs" / (name := "kept-" + experiment.replace(".", "-"))).exists():
                _keep(_sample_of(experiment), name)
        for experiment in WITH_NEW_FORMATS:
            if not (HOME / "runs" / (name := f"kept-{experiment}-{__version__}".replace(".", "-"))).exists():
                _keep(_sample_of(experiment), name)
    known = json.loads(CONTENTS.read_bytes()) if CONTENTS.exists() else {}
    with at_home(HOME):
        known = {folder.name: contents(load(folder.name)) for folder in sorted((HOME / "runs").iterdir())} | known
    CONTENTS.write_text("{\n" + ",\n".join(f'"{name}": {json.dumps(each)}' for name, each in known.items()) + "\n}\n")


if __name__ == "__main__":
    record()
