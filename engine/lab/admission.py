"""Whether a demo takes a job at all, so that a visitor hears no before queueing."""

from typing import Any

from cutaway.engine.lab.demo import require_model, visitor_limits
from cutaway.engine.lab.errors import CutawayError
from cutaway.engine.lab.experiment import Experiment, HostOnly, Settings, marker
from cutaway.engine.lab.references import NO_PATHS, describe, is_example


def admit(experiment: Experiment, settings: Settings) -> None:
    limits, references = visitor_limits(), experiment.references()
    if limits is None:
        return
    for name, info in experiment.settings.model_fields.items():
        value, default = describe(getattr(settings, name)), describe(info.default)
        items: list[Any] = value if isinstance(value, list) else [value]
        if marker(info, HostOnly) and value != default:
            raise CutawayError(f"{info.title} reaches outside the lab, so a demo cannot set it. Leave it empty.")
        if value != default and len(str(value)) > limits.characters:
            raise CutawayError(f"{info.title} is too long: this demo takes {limits.characters:,} characters.")
        if reference := references.get(name):
            for item in items:
                if item is None or item in reference.examples or str(item).startswith(("run:", "input:")):
                    continue  # whose they are is checked where they are opened
                if reference.kind == "model":
                    require_model(str(item))
                elif not is_example(str(item)):
                    raise CutawayError(NO_PATHS)
