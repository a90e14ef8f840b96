"""A method that needs no model, for testing the lab alone."""

import os
import random
import signal
import time
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
from pydantic import Field

from cutaway.engine.context import Loaded, memory_request, model_listeners
from cutaway.engine.errors import CutawayError
from cutaway.engine.lab.core import registry as catalog
from cutaway.engine.lab.core.experiment import Claim, Experiment, Method
from cutaway.engine.lab.core.result import Output
from cutaway.engine.lab.core.settings import HostOnly, Reference, Seed, Settings
from cutaway.engine.lab.jobs import worker
from cutaway.engine.references import absolute_name, locate


class ToySettings(Settings):
    data: Annotated[Any, Reference("data")] = None
    model: Annotated[Any, Reference("model")] = None
    base: Annotated[Any, Reference("artifact")] = None
    server: Annotated[str | None, HostOnly(), Field(title="Server")] = None
    act: Annotated[str, Field(title="Act")] = "draw"
    gain: float = 1.0
    seed: Seed = 0


def toy(settings, progress):
    value = random.Random(settings.seed).gauss(0, 1)
    output = Output(
        metrics={"value": value, "gained": value * 1.1 + settings.gain, "process": os.getpid(), "ratio": np.nan},
        tables={"parts": (pd.DataFrame({"n": [n, n]}) for n in range(3))},
        arrays={"transposed": np.arange(6).reshape(2, 3).T},
        files={"note.txt": lambda path: path.write_text("learnt")},
        artifact="note",
    )
    if settings.act == "report":
        progress.curve("loss", 0, 2.0)
        progress.text("reply", "so far")
        progress.preview(lambda: Output(metrics={"value": 7}))
        while True:
            progress.stage("Working", 1, 4)
            time.sleep(0.01)
    if settings.act == "read":
        paths = [locate(each) for each in (settings.data, settings.model, settings.base) if each]
        output.details["paths"] = [str(path) for path in paths]
        output.details["texts"] = [(path / "weights" if path.is_dir() else path).read_text() for path in paths]
        output.provenance["model"] = settings.model and absolute_name(locate(settings.model))
    if settings.act == "die once" and settings.seed == 3 and not Path(settings.server).exists():
        Path(settings.server).touch()
        os.kill(os.getpid(), signal.SIGKILL)
    if settings.act == "hold a model":
        model_listeners[0]([Loaded("a model", 100, "cuda", "")])
        progress.stage("Working")
        while settings.server and not Path(settings.server).exists():
            time.sleep(0.01)
    if settings.act == "ask for memory":
        memory_request.get()(int(settings.gain))
    if settings.act == "hang":
        progress.stage("Working")
        time.sleep(120)
    if settings.act == "die":
        os.kill(os.getpid(), signal.SIGKILL)
    if settings.act == "refuse":
        raise CutawayError("Do it another way.")
    if settings.act == "fill the disk":
        output.files["more.bin"] = lambda _: Path("/dev/full").write_bytes(b"x")
    if settings.act == "grow":
        held = b"x" * 600_000_000
        time.sleep(len(held))
    if settings.act == "crash while saving":
        output.files["bad.txt"] = lambda _: 1 / 0
    return output


def figure(result):
    from plotly import graph_objects as go

    return go.Figure(go.Bar(x=[result.settings["act"]], y=[result.metrics["value"]]))


METHOD = Method(
    *("toy", "Toy", "", "", "", ""),
    experiments=(
        Experiment("toy.quick", "", ToySettings, f"{__name__}:toy", f"{__name__}:figure", {}),
        Experiment("toy.long", "", ToySettings, f"{__name__}:toy", "", {}, lane="long"),
    ),
    claim=Claim("", "", "toy.quick", metric="gained", baseline="value", margin=0.5, seeds=5, any_model=True),
    recordings=(),
    cover="",
)


def work(*arguments):
    """The worker's own entry, in a process that has not seen the fixture."""
    catalog.methods()["toy"] = METHOD
    return worker.work(*arguments)


def dask_setup(_):
    """For `dask worker --preload tests.lab.toy`."""
    catalog.methods()["toy"] = METHOD
