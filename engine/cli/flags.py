"""An experiment's settings as command-line flags."""

import argparse
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any, NoReturn, get_args, get_origin

from pydantic.fields import FieldInfo

from cutaway.engine.errors import CutawayError, suggest
from cutaway.engine.lab import Experiment, Reference, choices_of, is_optional, marker, plain_type


class Parser(argparse.ArgumentParser):
    """Reports a usage error as every other user's error is reported."""

    def error(self, message: str) -> NoReturn:
        raise CutawayError(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")


def run_parser(experiment: Experiment, command: str = "run", without: Collection[str] = ()) -> Parser:
    parser = Parser(prog=f"cutaway {command} {experiment.name}", description=experiment.summary, allow_abbrev=False)
    parser.add_argument("--json", action="store_true", help="Print one JSON object on standard output.")
    parser.add_argument("--fresh", action="store_true", help="Run again even if the same run is stored.")
    group = parser.add_argument_group("settings")
    for name, info in experiment.settings.model_fields.items():
        if name in without:
            continue
        default = " ".join(map(str, info.default)) if isinstance(info.default, tuple | list) else info.default
        shown = "" if default in (None, "") else f" Default: {str(default)[:50]}"
        options: dict[str, Any] = {
            "default": argparse.SUPPRESS,
            "help": f"{info.description}{shown}".replace("%", "%%"),
        }
        if plain_type(info) is bool:
            group.add_argument(_flag(name), nargs="?", const=True, metavar="true|false", **options)
            group.add_argument(
                _flag(f"no_{name}"), dest=name, action="store_false", default=argparse.SUPPRESS, help=argparse.SUPPRESS
            )
            continue
        if _takes_list(info):
            options |= {"nargs": "+", "action": "extend"}
        group.add_argument(_flag(name), metavar="|".join(map(str, choices_of(info))) or None, **options)
    return parser


def parse_run_flags(
    experiment: Experiment, words: list[str], parser: Parser | None = None
) -> tuple[dict[str, Any], argparse.Namespace]:
    """The settings that were given, still as text for pydantic to check, and the command's own options."""
    fields = experiment.settings.model_fields
    # argparse drops a value of "--", even in --flag=--. No word of a command can hold a NUL.
    words = [re.sub(r"^(--[\w-]+=--)\Z", "\\1\0", word) for word in words]
    given, unknown = (parser or run_parser(experiment)).parse_known_args(words)
    if unknown:
        flag = unknown[0].partition("=")[0]
        advice = suggest(flag, map(_flag, fields)) if flag.startswith("-") else "Put quotes around text with spaces."
        raise CutawayError(f"{experiment.name} has no flag {flag}. {advice}")
    return {name: _value(info, getattr(given, name)) for name, info in fields.items() if name in given}, given


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _takes_list(info: FieldInfo) -> bool:
    reference = marker(info, Reference)
    return reference.many if reference else get_origin(plain_type(info)) in (list, tuple)


def _value(info: FieldInfo, given: Any) -> Any:
    if given in ("", [""]) and is_optional(info):
        return None
    if not isinstance(given, list):
        chosen = next((choice for choice in choices_of(info) if str(choice) == given), given)
        return "--" if chosen == "--\0" else chosen
    reference = marker(info, Reference)
    # "a,b" is a list too, unless it is a file's name or a phrase.
    is_phrase = not reference and str in get_args(plain_type(info)) and " " in given[0]
    if len(given) == 1 and not is_phrase and not (reference and Path(given[0]).exists()):
        given = given[0].split(",")
    given = [item.rstrip("\0") for item in given if item]
    return given[0] if reference and reference.kind == "data" and len(given) == 1 else given
