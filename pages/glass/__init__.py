"""GLASS Flows: paths and futures, posteriors, steering, error against calls, training, and images."""

from cutaway.app.panel import Panel
from cutaway.app.results import heading, sections
from cutaway.pages.glass import images, paths, points


def render() -> None:
    heading("glass")
    panels = {
        "Paths": Panel("paths", "glass.sample", "glass-ring"),
        "Posterior": Panel("posterior", "glass.posterior", "glass-posterior"),
        "Steer": Panel("steer", "glass.steer", "glass-steer"),
        "Error by calls": Panel("study", "glass.study", "glass-study"),
        "Train": Panel("train", "glass.train", "glass-train"),
    }
    section = sections([*panels, "Images"])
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
