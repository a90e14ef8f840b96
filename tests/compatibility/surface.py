"""What programs may rely on, as a line for each fact: names, arguments, settings, flags and addresses."""

import argparse
import inspect
from importlib import import_module

from cutaway.app.navigation import page_addresses
from cutaway.engine import experiments
from cutaway.engine.cli import main, studies
from cutaway.engine.cli.flags import run_parser
from cutaway.engine.lab.core.registry import methods
from cutaway.engine.lab.core.settings import choices_of
from cutaway.engine.lab.studies.settings import STUDIES

NEEDS = " needs "  # the one kind of line that may go, and may not come


def surface():
    lines = {f"page /{address}" for address in page_addresses()}
    for module in ["cutaway.engine", *(f"cutaway.engine.methods.{name}" for name in methods())]:
        for name in getattr(import_module(module), "__all__", ()):
            lines.update(about(f"{module}.{name}", getattr(import_module(module), name)))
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


def about(name, thing):
    yield name
    if inspect.isfunction(thing) or inspect.ismethod(thing):
        yield from _arguments(name, thing)
    elif inspect.isclass(thing):
        ours = [each for each in thing.__mro__ if each.__module__.startswith(thing.__module__.partition(".")[0])]
        if inspect.isfunction(thing.__init__):
            yield from _arguments(name, thing.__init__)
        for member in {member for each in ours for member in (*vars(each), *inspect.get_annotations(each))}:
            if not member.startswith("_") or member == "__call__":
                found = getattr(thing, member, None)
                yield from about(f"{name}.{member}", found if inspect.isroutine(found) else None)


def breaks(released, today):
    """What a program written against `released` would trip on."""
    gone = {line for line in released - today if NEEDS not in line}
    return sorted(gone | {line for line in today - released if NEEDS in line and line.split(NEEDS)[0] in released})


def _arguments(name, function):
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    for place, each in enumerate(parameters):
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            yield f"{name} takes any {'place' if each.kind is each.VAR_POSITIONAL else 'keyword'}"
            continue
        if each.kind is not each.KEYWORD_ONLY:
            yield f"{name} takes {each.name} in place {place}"
        if each.kind is not each.POSITIONAL_ONLY:
            yield f"{name} takes {each.name}="
        if each.default is each.empty:
            yield f"{name}{NEEDS}{each.name}"


def _flags(command, parser):
    yield command
    for action in parser._actions:
        yield from (f"{command} {flag}" for flag in action.option_strings if flag not in ("-h", "--help"))
        if isinstance(action, argparse._SubParsersAction):
            for name, inner in action.choices.items():
                yield from _flags(f"{command} {name}", inner)
