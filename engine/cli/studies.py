"""`cutaway sweep`, `cutaway scorecard` and `cutaway worker`."""

import argparse
import json
from functools import partial
from pathlib import Path
from typing import Any

from cutaway.engine.cli.flags import Parser, parse_run_flags, run_parser
from cutaway.engine.cli.printing import print_notes, print_table
from cutaway.engine.errors import CutawayError, counted
from cutaway.engine.lab import (
    RECORDED_SCORECARD,
    Experiment,
    Result,
    ScorecardSettings,
    find_sweepable,
    forecast,
    in_words,
    lend_workers,
    load,
    read_values,
    require_unused,
    save_to,
    scorecard,
    sweep,
    tally,
)

_CLUSTER = ("workers", "threads", "scheduler")
_MOST_LINES = 60


def add_commands(commands: Any) -> None:
    sweeping = commands.add_parser("sweep", help="Run a grid of settings and seeds. See `sweep NAME --help`.")
    sweeping.add_argument("experiment", metavar="NAME", help="One of `cutaway list`.")
    sweeping.add_argument("flags", nargs=argparse.REMAINDER, help="--grid seed=0,1,2 …, and the fixed settings.")
    sweeping.set_defaults(command=_sweep)

    about = "Test the papers' claims. Started again, it goes on where it stopped."
    fields = ScorecardSettings.model_fields
    scoring = commands.add_parser("scorecard", help=about, description=about)
    scoring.add_argument("methods", nargs="*", metavar="METHOD", help="Default: all.")
    scoring.add_argument("--recorded", action="store_true", help="Run nothing, and show the scorecard that ships.")
    for name, shown in (("model", "MODEL"), ("data", "FOLDER"), ("seeds", "N")):
        scoring.add_argument(f"--{name}", metavar=shown, help=fields[name].description)
    scoring.add_argument(
        "--set", nargs="+", action="extend", default=[], metavar="METHOD.SETTING=VALUE", help="Change one claim's test."
    )
    scoring.add_argument("--json", action="store_true", help="Print one JSON object on standard output.")
    scoring.add_argument("--fresh", action="store_true", help="Run again even what is stored.")
    _add_study_flags(scoring)
    scoring.set_defaults(command=_scorecard)

    about = "Lend this machine to a Dask scheduler, with a worker for each GPU or core."
    working = commands.add_parser("worker", help=about, description=about)
    working.add_argument("scheduler", metavar="ADDRESS")
    working.add_argument("--workers", type=int, metavar="N")
    working.add_argument("--threads", type=int, default=1, metavar="N", help="Of each worker. Default: 1.")
    working.set_defaults(command=_worker)


def _add_study_flags(parser: argparse.ArgumentParser) -> None:
    for name in _CLUSTER:
        info = ScorecardSettings.model_fields[name]
        shown = "ADDRESS" if name == "scheduler" else "N"
        parser.add_argument(f"--{name}", metavar=shown, default=info.default, help=info.description)
    parser.add_argument("--to", type=Path, metavar="FILE.html|FILE.zip|FOLDER", help="Also export the result.")
    parser.add_argument("--overwrite", action="store_true", help="Let the export replace files of the same names.")


def sweep_parser(experiment: Experiment) -> Parser:
    parser = run_parser(experiment, "sweep", without=_CLUSTER)
    parser.add_argument(
        "--grid", nargs="+", action="extend", default=[], metavar="SETTING=VALUES", help="As seed=0..4 or rho=0,0.5,1."
    )
    _add_study_flags(parser)
    return parser


def _sweep(options: argparse.Namespace) -> None:
    experiment = find_sweepable(options.experiment)
    settings, given = parse_run_flags(experiment, options.flags, sweep_parser(experiment))
    grid: dict[str, list[Any]] = {}
    for axis in given.grid:
        name, is_whole, text = axis.partition("=")
        if not is_whole:
            raise CutawayError(f"{axis[:60]!r} is no part of a grid. Write each as seed=0,1,2, without spaces.")
        name = name.strip().replace("-", "_")
        grid.setdefault(name, []).extend(read_values(experiment, name, text))
    settings |= {name: getattr(given, name) for name in _CLUSTER}
    _report(partial(sweep, experiment.name, grid, fresh=given.fresh, **settings), _print_sweep, "points", given)


def _scorecard(options: argparse.Namespace) -> None:
    changes: dict[str, dict[str, Any]] = {}
    for change in options.set:
        place, is_whole, text = change.partition("=")
        method, has_setting, name = place.partition(".")
        if not (is_whole and has_setting):
            raise CutawayError(f"{change[:60]!r} is not written as METHOD.SETTING=VALUE, such as rav.clusters=5.")
        try:
            value = json.loads(text)
        except (ValueError, RecursionError):
            value = text
        changes.setdefault(method, {})[name.replace("-", "_")] = value
    plan = {name: getattr(options, name) for name in ("model", "data", "seeds", "fresh", *_CLUSTER)}
    methods = [name.casefold() for word in options.methods for name in word.split(",")]
    if not options.recorded:
        _foretell(methods, options.seeds)
        _report(partial(scorecard, methods, changes=changes, **plan), _print_scorecard, "claims", options)
    elif methods or changes or options.model or options.data or options.seeds or options.fresh:
        raise CutawayError("--recorded shows what ships, and tests nothing. Leave it out, or the other settings.")
    else:
        _report(lambda progress: load(RECORDED_SCORECARD), _print_scorecard, "claims", options)


def _foretell(methods: list[str], seeds: Any) -> None:
    each = forecast(ScorecardSettings(seeds=seeds).seeds)
    if (seconds := sum(each.get(name, 0) for name in set(methods) or each)) >= 60:
        about = f"On their own examples these take about {counted(round(seconds / 60), 'minute')} of one fast core"
        print_notes([f"{about}, which the workers share. Finished runs are reused."])


def _report(start: Any, show: Any, table: str, options: argparse.Namespace) -> None:
    from cutaway.engine.cli.terminal import run_and_report

    target = options.to.expanduser() if options.to else None
    if target and not options.overwrite:
        require_unused(target)  # before hours of work, not after
    result = run_and_report(start, show, as_json=options.json, table=table)
    if target:
        save_to([result], target, overwrite=options.overwrite)
    if not options.json:
        print(f"Saved to {target}." if target else f"For a report: cutaway export {result.id} --to report.html")


def _print_sweep(result: Result) -> None:
    counts, summary = result.metrics, result.tables["summary"]
    states = ", ".join(f"{counts[name]:,} {name}" for name in ("done", "reused", "failed") if counts[name])
    print(f"Sweep {result.id} of {result.settings['experiment']}, {counted(int(counts['points']), 'point')}: {states}")
    shown = summary if len(summary) <= _MOST_LINES else summary[summary["metric"].isin(result.details["headline"])]
    cells = shown.head(_MOST_LINES).astype(object)
    print_table(list(cells), cells.where(cells.notna(), None).itertuples(index=False))
    if len(cells) < len(summary):
        print(f"{len(cells):,} of {len(summary):,} rows. The export holds them all.")


def _print_scorecard(result: Result) -> None:
    for row in result.tables["claims"].to_dict("records"):
        words = in_words(row) | {"Runs": row["runs"]}
        heading = [words.pop("Method"), words.pop("Verdict").upper()]
        print_table(heading, ([f"  {name}", text] for name, text in words.items() if text), cut=False)
        print()
    print(f"Scorecard {result.id}. {tally(result.metrics)} Intervals are 95%.")


def _worker(options: argparse.Namespace) -> None:
    if options.threads < 1 or not (options.workers is None or 1 <= options.workers <= 256):
        raise CutawayError("--workers takes 1 to 256, and --threads 1 or more.")

    def announce(count: int) -> None:
        print(f"Starting {counted(count, 'worker')} for {options.scheduler}. Ctrl-C stops them.", flush=True)

    lend_workers(options.scheduler, options.workers, options.threads, announce)
