"""SLHF: solve a table of preferences, train a Leader and a Follower, and refine an answer."""

from cutaway.app.widgets.panel import Panel
from cutaway.app.widgets.results import heading, sections
from cutaway.pages.slhf import model, table


def render() -> None:
    heading("slhf")
    solve, train, refine = (Panel(name, f"slhf.{name}", f"slhf-{name}") for name in ("solve", "train", "refine"))
    section = sections({"Solve a table": "slhf.solve", "Train": "slhf.train", "Refine": "slhf.refine"})
    if section == "Train":
        model.train_section(train, refine)
    elif section == "Refine":
        model.refine_section(refine)
    else:
        table.section(solve)
