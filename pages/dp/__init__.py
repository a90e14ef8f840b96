"""Private means: three scenes to explore, an audit, and the one real release."""

from cutaway.app.state.opening import run_to_open
from cutaway.app.widgets.panel import Panel
from cutaway.app.widgets.results import heading, sections
from cutaway.engine.lab import Result
from cutaway.pages.dp import release, studies

_SCENES = {"Ellipses": "ellipses", "Poincaré disk": "disk", "Images": "digits"}


def render() -> None:
    heading("dp")
    opening = run_to_open()
    opened = {_scene_of(opening): "dp.explore"} if opening else {}
    scenes = {name: _scene_panel(name) for name in _SCENES}
    audit, mean = Panel("audit", "dp.audit", "dp-audit"), Panel("release", "dp.mean")
    section = sections(dict.fromkeys(scenes) | opened | {"Audit": "dp.audit", "Release": "dp.mean"})
    if section == "Audit":
        studies.audit_section(audit)
    elif section == "Release":
        release.section(mean, Panel("ledger", "dp.ledger"))
    else:
        studies.explore_section(scenes[section])


def _scene_panel(name: str) -> Panel:
    return Panel(_SCENES[name], "dp.explore", f"dp-{_SCENES[name]}", suits=lambda result: _scene_of(result) == name)


def _scene_of(result: Result) -> str:
    if result.settings.get("metric") == "hyperbolic":
        return "Poincaré disk"
    return "Images" if result.settings.get("data") == "digits" else "Ellipses"
