"""The choice of the two guards, which both sections offer."""

from collections.abc import Mapping
from copy import copy

from cutaway.app.widgets.panel import Panel
from cutaway.app.widgets.pickers import pick

GUARDS = {"graphshield": "GraphShield", "t3": "T3"}


def choose_guards(panels: Mapping[str, Panel]) -> None:
    """The choice is kept in each guard's panel."""
    for name, title in GUARDS.items():
        panel = panels[name]
        field = copy(panel.experiment.settings.model_fields["detector"])
        field.title = f"{title} guard"
        reference, value = panel.experiment.references()["detector"], panel.values["detector"]
        if (chosen := pick(reference, field, value, f"{panel.key}.detector.{value}")) != value:
            panel.fill(detector=chosen)
