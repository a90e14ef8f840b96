"""GLASS Flows: paths and futures, posteriors, steering, error against calls, training, and images."""

from functools import partial

from cutaway.app.state.opening import run_to_open
from cutaway.app.widgets.panel import Panel
from cutaway.app.widgets.results import heading, sections
from cutaway.engine.methods.glass.lab import figures
from cutaway.pages.glass import images, paths, points


def render() -> None:
    heading("glass")
    opening = run_to_open()
    has_images = bool(opening and figures.is_images(opening))
    point_panel = partial(Panel, suits=lambda _: not has_images)
    panels = {
        "Paths": point_panel("paths", "glass.sample", "glass-ring"),
        "Posterior": point_panel("posterior", "glass.posterior", "glass-posterior"),
        "Steer": point_panel("steer", "glass.steer", "glass-steer"),
        "Error by calls": point_panel("study", "glass.study", "glass-study"),
        "Train": point_panel("train", "glass.train", "glass-train"),
    }
    shows = {name: None if has_images else panel.experiment.name for name, panel in panels.items()}
    section = sections(shows | {"Images": opening.experiment if opening and has_images else None})
    if section == "Images":
        images.section()
    else:
        draw = {
            "Paths": paths.section,
            "Posterior": points.posterior_section,
            "Steer": points.steer_section,
            "Error by calls": points.study_section,
            "Train": points.train_section,
        }
        draw[section](panels[section], list(panels.values()))
