"""The entry point. A user's error exits 2 with one message."""

import argparse
import json
import sys
from functools import partial
from typing import Any

from cutaway.engine import lab
from cutaway.engine.cli.flags import Parser, parse_run_flags
from cutaway.engine.cli.printing import print_notes
from cutaway.engine.errors import CutawayError
from cutaway.engine.lab import VERSION, describe, experiments, find_experiment, is_study, plugin_problems
from cutaway.engine.paths import disk_errors


def main(words: list[str] | None = None) -> int:
    try:
        words = sys.argv[1:] if words is None else words
        options = _parser(words[0] if words else "").parse_args(words)
        with disk_errors():
            options.command(options)
    except CutawayError as error:
        print(f"cutaway: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("cutaway: stopped.", file=sys.stderr)
        return 130
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        sys.stderr.close()
    return 0


def _parser(command: str = "") -> Parser:
    """It may lack the commands that were not asked for, since importing them takes a fifth of a second."""
    parser = Parser(prog="cutaway", description="With no command, opens the lab in a browser.")
    parser.add_argument("--version", action="version", version=f"cutaway {VERSION}")
    commands = parser.add_subparsers(metavar="COMMAND")

    listing = commands.add_parser("list", help="List the experiments.")
    listing.add_argument("--json", action="store_true", help="With each one's settings.")
    listing.set_defaults(command=_list)

    running = commands.add_parser("run", help="Run an experiment. `run NAME --help` lists its settings.")
    running.add_argument("experiment", metavar="NAME", help="One of `cutaway list`.")
    running.add_argument("flags", nargs=argparse.REMAINDER, help="Its settings, --json and --fresh.")
    running.set_defaults(command=_run)

    again = commands.add_parser("again", help="Run a stored run's experiment again, with any flags changed.")
    again.add_argument("id", metavar="ID")
    again.add_argument("flags", nargs=argparse.REMAINDER, help="As for `run`.")
    again.set_defaults(command=_again)

    if command not in commands.choices:
        from cutaway.engine.cli import history, serving, studies

        serving.add_flags(parser)
        for module in (serving, studies, history):
            module.add_commands(commands)

    doctor = commands.add_parser("doctor", help="Show the device, versions, home folder and cached models.")
    doctor.add_argument("--model", help="Also estimate the memory that this model needs.")
    doctor.add_argument("--json", action="store_true")
    doctor.set_defaults(command=_doctor)
    return parser


def _list(options: argparse.Namespace) -> None:
    known = experiments()
    print_notes(plugin_problems())
    if not options.json:
        width = max(map(len, known))
        print("\n".join(f"{name:<{width}}  {each.summary}" for name, each in known.items()))
        return
    listed = [
        {
            "name": name,
            "summary": each.summary,
            "settings": {
                setting: {"default": describe(info.default), "help": info.description}
                for setting, info in each.settings.model_fields.items()
            },
        }
        for name, each in known.items()
    ]
    print(json.dumps(listed, indent=1))


def _run(options: argparse.Namespace) -> None:
    if is_study(options.experiment):
        raise CutawayError(
            f"A {options.experiment} has a command of its own. See `cutaway {options.experiment} --help`."
        )
    settings, given = parse_run_flags(find_experiment(options.experiment), options.flags)
    _run_and_print(options.experiment, settings, given)


def _again(options: argparse.Namespace) -> None:
    earlier = lab.load(options.id)
    experiment = find_experiment(earlier.experiment)
    changes, given = parse_run_flags(experiment, options.flags)
    given.fresh = True
    kept = {name: value for name, value in earlier.settings.items() if name in experiment.settings.model_fields}
    _run_and_print(experiment.name, kept | changes, given)


def _run_and_print(experiment: str, settings: dict[str, Any], given: argparse.Namespace) -> None:
    from cutaway.engine.cli.terminal import print_summary, run_and_report

    run_and_report(partial(lab.run, experiment, fresh=given.fresh, **settings), print_summary, as_json=given.json)


def _doctor(options: argparse.Namespace) -> None:
    from cutaway.engine.cli.doctor import examine, print_report

    try:
        report = examine(options.model)
    except OSError as error:
        raise CutawayError(
            f"{error.filename}: {error.strerror}. Set CUTAWAY_HOME to a folder you can write."
        ) from error
    if options.json:
        print(json.dumps(report, indent=1))
    else:
        print_report(report)
