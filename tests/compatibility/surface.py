"""What the user docs let a program rely on: exported names, settings, commands, flags and addresses."""

import argparse
from importlib import import_module

from cutaway.app.navigation import page_addresses
from cutaway.engine import experiments
from cutaway.engine.cli import main, studies
from cutaway.engine.cli.flags import run_parser
from cutaway.engine.lab import STUDIES, choices_of, methods


def surface():
    lines = {f"page /{address}" for address in page_addresses()}
    for name in ["cutaway.engine", *(f"cutaway.engine.methods.{name}" for name in methods())]:
        module = import_module(name)
        lines.update(f"{name}.{each}" for each in module.__all__ if hasattr(module, each))
    for name, experiment in (experiments() | STUDIES).items():
        for setting, info in experiment.settings.model_fields.items():
            lines.update(f"setting {name} {setting}{end}" for end in ["", *(f"={each}" for each in choices_of(info))])
    any_experiment = experiments()["glass.sample"]
    every_setting = any_experiment.settings.model_fields
    lines.update(_flags("cutaway", main._parser()))
    lines.update(_flags("cutaway run NAME", run_parser(any_experiment, without=every_setting)))
    sweeping = {"--" + name.replace("_", "-") for name in every_setting}
    lines.update(
        line
        for line in _flags("cutaway sweep NAME", studies.sweep_parser(any_experiment))
        if line.split()[-1].replace("--no-", "--") not in sweeping
    )
    return lines


def _flags(command, parser):
    yield command
    for action in parser._actions:
        yield from (f"{command} {flag}" for flag in action.option_strings if flag not in ("-h", "--help"))
        if isinstance(action, argparse._SubParsersAction):
            for name, inner in action.choices.items():
                yield from _flags(f"{command} {name}", inner)
