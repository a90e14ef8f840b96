"""Makes the recorded runs and the home page's cover of a method, from real runs.

python -m tools.record METHOD [RECORDING …]    all of its recordings, or those named
python -m tools.record METHOD cover            the cover alone

A recording on public data reads it from the folder that CUTAWAY_DATA names.
"""

import io
import json
import os
import shutil
import sys
import tempfile
from inspect import signature
from pathlib import Path
from typing import Any

from PIL import Image

from cutaway.engine import Result, load, run
from cutaway.engine.lab.core.experiment import Method, Recording
from cutaway.engine.lab.core.registry import find_method
from cutaway.engine.lab.store.runs import RECORDED
from cutaway.engine.paths import ASSETS, home
from cutaway.engine.references import WITHHELD
from tests.support.browser import chromium


def record(recording: Recording) -> None:
    shutil.rmtree(home() / "cache" / "vectors", ignore_errors=True)  # or the run's seconds would leave out the model
    public = {name: Path(os.environ["CUTAWAY_DATA"], file) for name, file in recording.public.items()}
    result = run(recording.experiment, fresh=True, keep=False, **recording.settings, **public)
    changes: dict[str, Any] = {} if recording.with_arrays else {"arrays": []}
    if public:
        changes["settings"] = result.settings | dict.fromkeys(public, WITHHELD)
        changes["details"] = {name: value for name, value in result.details.items() if name != "inputs"}
    ship(result, recording.id, recording.with_files, **changes)


def ship(result: Result, name: str, with_files: bool = True, **changes: Any) -> None:
    folder = RECORDED / name
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(result.folder, folder)
    about = json.loads((folder / "run.json").read_text()) | {"id": name, "recorded": True, "key": None} | changes
    if not with_files:
        shutil.rmtree(folder / "files", ignore_errors=True)
        about |= {"files": [], "artifact": None}
    if not about["arrays"]:
        (folder / "arrays.safetensors").unlink(missing_ok=True)
    (folder / "run.json").write_text(json.dumps(about, indent=1) + "\n")
    size = sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
    print(f"{name}: {size / 1000:,.0f} kB")


def draw_cover(method: Method) -> None:
    """The figure with no text on a clear background, so that it suits both themes at any size."""
    draw = load(method.cover).figure
    figure = draw(bare=True) if "bare" in signature(draw).parameters else draw()
    figure.frames, figure.layout.sliders, figure.layout.updatemenus, figure.layout.annotations = ((), (), (), ())
    figure.update_layout(width=640, height=320, showlegend=False, title=None, margin=dict.fromkeys("lrtb", 6))
    figure.update_xaxes(visible=False).update_yaxes(visible=False).update_coloraxes(showscale=False)
    figure.update_scenes(xaxis_visible=False, yaxis_visible=False, zaxis_visible=False)
    for trace in figure.data:
        if "showscale" in trace:
            trace.showscale = False
        elif "marker" in trace and "showscale" in trace.marker:
            trace.marker.showscale = False
    with chromium() as browser, tempfile.NamedTemporaryFile(suffix=".html") as file:
        figure.write_html(file.name, config={"displayModeBar": False})
        page = browser.new_page()
        page.goto(f"file://{file.name}")
        page.wait_for_timeout(1500)
        picture = Image.open(io.BytesIO(page.locator(".js-plotly-plot").screenshot(omit_background=True)))
    picture.quantize(64).save(ASSETS / "covers" / f"{method.name}.png", optimize=True)


if __name__ == "__main__":
    chosen, names = find_method(sys.argv[1]), sys.argv[2:]
    for each in chosen.recordings:
        if not names or each.id in names:
            record(each)
    if not names or "cover" in names or chosen.cover in names:
        draw_cover(chosen)
