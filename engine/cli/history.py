"""The commands that work on stored runs."""

import argparse
import json
import sys
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import Any

from rich.filesize import decimal

from cutaway.engine.cli.printing import print_notes, print_table, printable
from cutaway.engine.errors import CutawayError, counted, listing, suggest
from cutaway.engine.lab import (
    MOST_GB,
    SQL_MEMORY_MB,
    SQL_ROWS,
    SQL_SECONDS,
    STUDIES,
    as_command,
    compare_runs,
    csv_bytes,
    disk_use,
    empty_trash,
    experiments,
    find_runs,
    import_bundle,
    is_known,
    label_problem,
    label_run,
    load,
    methods,
    read_label,
    restore,
    run_query,
    save_to,
    share,
    stop_sharing,
    texts_of,
    trash,
)

_KINDS = ("setting", "source", "metric")


def add_commands(commands: Any) -> None:
    def add(name: str, act: Callable[[argparse.Namespace], None], about: str, *, with_json: bool = False) -> Any:
        parser = commands.add_parser(name, help=about, description=about)
        parser.set_defaults(command=act)
        if with_json:
            parser.add_argument("--json", action="store_true", help="Print JSON.")
        return parser

    runs = add("runs", _runs, "List stored runs: pinned first, then newest.", with_json=True)
    runs.add_argument("search", nargs="*", help="Words from a run's id, model, name, note or settings.")
    runs.add_argument("--experiment", metavar="NAME", help="An experiment or a method.")
    runs.add_argument("--limit", type=int, metavar="N", help="Default: 50, or all with --json.")
    shelves = runs.add_mutually_exclusive_group()
    for shelf in ("pinned", "trash", "recorded"):
        shelves.add_argument(f"--{shelf}", dest="shelf", action="store_const", const=shelf, default="all")

    add("show", _show, "Show a run's settings, metrics and contents.", with_json=True).add_argument("id", metavar="ID")

    comparing = add("compare", _compare, "Show what differs between runs.", with_json=True)
    comparing.add_argument("ids", nargs="+", metavar="ID")
    comparing.add_argument("--all", action="store_true", help="Also what is the same.")

    query = add("sql", _sql, "Query runs, metrics, settings and result tables.", with_json=True)
    query.add_argument("query", help="One SELECT.")
    query.add_argument("--csv", action="store_true", help="Print CSV.")
    query.add_argument("--rows", type=int, default=SQL_ROWS, help="Default: %(default)s.")
    query.add_argument("--seconds", type=float, default=SQL_SECONDS, help="Default: %(default)s.")
    query.add_argument("--memory-mb", type=int, default=SQL_MEMORY_MB, help="Default: %(default)s.")

    label = add("label", _label, "Name a run, write a note on it, pin it or share it.")
    label.add_argument("id", metavar="ID")
    label.add_argument("--name")
    label.add_argument("--note")
    label.add_argument("--pin", action=argparse.BooleanOptionalAction)
    label.add_argument("--share", action=argparse.BooleanOptionalAction, help="With anyone who has its link.")

    add("delete", _delete, "Move runs to the trash.").add_argument("ids", nargs="+", metavar="ID")
    add("restore", _restore, "Take runs out of the trash.").add_argument("ids", nargs="+", metavar="ID")
    disk = add("disk", _disk, "Show disk use, and free some.", with_json=True)
    disk.add_argument("--empty-trash", action="store_true", help="For good. Also temporary runs and unused inputs.")

    exporting = add("export", _export, "Write a run to a folder, a bundle (.zip) or a report (.html).")
    exporting.add_argument("ids", nargs="+", metavar="ID")
    exporting.add_argument("--to", type=Path, required=True, metavar="FOLDER|FILE.zip|FILE.html")
    exporting.add_argument("--overwrite", action="store_true", help="Replace files of the same names.")
    exporting.add_argument("--all-columns", action="store_true", help="Keep your own columns in a report or a bundle.")
    exporting.add_argument("--fitting-data", action="store_true", help="Bundle the rows behind earlier runs too.")

    publishing = add("publish", _publish, "Write the lab, or a lesson of your runs, as a static site.")
    publishing.add_argument("ids", nargs="*", metavar="ID", help="The runs of a lesson. With none, the whole lab.")
    publishing.add_argument("--to", type=Path, required=True, metavar="FOLDER")
    publishing.add_argument("--title", help="The lesson's title.")
    publishing.add_argument("--overwrite", action="store_true", help="Replace what was published there before.")

    importing = add("import", _import, "Add a bundle's runs to the history.")
    importing.add_argument("file", type=Path, metavar="FILE.zip")
    importing.add_argument("--most-gb", type=float, default=MOST_GB, help="Unpacked. Default: %(default)s.")


def _runs(options: argparse.Namespace) -> None:
    if options.experiment and options.experiment not in (known := [*experiments(), *methods(), *STUDIES]):
        raise CutawayError(f"There is no experiment {options.experiment!r}. {suggest(options.experiment, known)}")
    if options.limit is not None and options.limit < 1:
        raise CutawayError("--limit must be 1 or more.")
    found = find_runs(" ".join(options.search), experiment=options.experiment, shelf=options.shelf)
    if options.json:
        print(json.dumps([each.as_dict() for each in found[: options.limit]]))
        return
    shown = found[: options.limit or 50]
    rows = [
        [run.id + " *" * label.pinned, _when(run.created), run.experiment, decimal(run.size), label.name]
        for run, label in ((each.run, each.label) for each in shown if not each.run.problem)
    ]
    problems = [each.problem for each in shown] + [each.run.problem for each in found[len(shown) :]]
    if rows:
        print_table(["id", "made", "experiment", "size", "name"], rows)
    print(f"{len(rows):,} of {counted(len(found), 'run')}, {decimal(sum(each.run.size for each in found))}.")
    print_notes(list(filter(None, problems))[:20])


def _show(options: argparse.Namespace) -> None:
    result = load(options.id)
    result.require_whole()
    label = read_label(result.id)
    about = {"id": result.id, "experiment": result.experiment, "created": result.created}
    about |= label.model_dump(include={"name", "note", "pinned"})
    contents = {"tables": list(result.tables), "arrays": list(result.arrays), "files": list(result.files)}
    if options.json:
        parts = {name: getattr(result, name) for name in ("settings", "metrics", "warnings", "provenance")}
        print(json.dumps(about | parts | contents))
        return
    print_table(["run", ""], [[name, value] for name, value in (about | contents).items() if value], cut=False)
    for title, values in (("setting", result.settings), ("metric", result.metrics)):
        print()
        print_table([title, ""], values.items(), cut=False)
    if is_known(result.experiment):
        print(f"\n{printable(as_command(result))}")
    print_notes([*result.warnings, *filter(None, [label_problem(result.id, label)])])


def _compare(options: argparse.Namespace) -> None:
    results = [load(run_id) for run_id in options.ids]
    ids, lines = [each.id for each in results], [line for line in compare_runs(results) if line.differs or options.all]
    if options.json:
        groups = {f"{kind}s": {each.name: each.values for each in lines if each.kind == kind} for kind in _KINDS}
        print(json.dumps({"ids": ids, **groups}))
    elif lines:
        is_pair = len(ids) == 2
        rows = [
            [line.kind, line.name, *texts_of(line), *["" if line.change is None else f"{line.change:+.4g}"] * is_pair]
            for line in lines
        ]
        print_table(["", "", *ids, *["change"] * is_pair], rows)
    else:
        print("These runs have the same settings, sources and metrics.")


def _sql(options: argparse.Namespace) -> None:
    answer = run_query(options.query, rows=options.rows, seconds=options.seconds, memory_mb=options.memory_mb)
    if options.json:
        print(json.dumps([dict(zip(answer.columns, row, strict=True)) for row in answer.rows]))
    elif options.csv:
        sys.stdout.buffer.write(csv_bytes(answer.frame()))
    else:
        print_table(answer.columns, ([f"{c:.10g}" if isinstance(c, float) else c for c in r] for r in answer.rows))
    print_notes(answer.notes)


def _label(options: argparse.Namespace) -> None:
    if all(each is None for each in (options.name, options.note, options.pin, options.share)):
        raise CutawayError("Say what to change: --name, --note, --pin, --no-pin, --share or --no-share.")
    label_run(options.id, name=options.name, note=options.note, pinned=options.pin)
    if options.share is not None:
        (share if options.share else stop_sharing)([load(options.id).id])


def _delete(options: argparse.Namespace) -> None:
    trash(options.ids)
    print(f"In the trash. Undo with: cutaway restore {' '.join(options.ids)}")


def _restore(options: argparse.Namespace) -> None:
    restore(options.ids)
    print(f"Restored {listing(options.ids)}.")


def _disk(options: argparse.Namespace) -> None:
    if options.empty_trash:
        removed, kept = empty_trash()
        used = f" Kept {listing(kept)}, which other runs use." * bool(kept)
        print_notes([f"Removed {counted(len(removed), 'run')}.{used}"])
    use = disk_use()
    if options.json:
        print(json.dumps(use))
    else:
        print_table(["", "size"], [[name, decimal(size)] for name, size in use.items()])


def _export(options: argparse.Namespace) -> None:
    written = save_to(
        [load(each) for each in options.ids],
        options.to.expanduser(),
        overwrite=options.overwrite,
        all_columns=options.all_columns,
        fitting_data=options.fitting_data,
        tell=_tell,
    )
    print("\n".join(map(str, written)))


def _publish(options: argparse.Namespace) -> None:
    from cutaway.engine.lab import publish

    print(publish(options.ids, to=options.to, title=options.title, overwrite=options.overwrite, tell=_tell))


def _tell(lines: list[str]) -> None:
    print_notes([f"It will hold: {' '.join(lines)}"])


def _import(options: argparse.Namespace) -> None:
    for result in import_bundle(options.file.expanduser(), most_gb=options.most_gb):
        print(f"{result.id}  {printable(result.experiment)}")


def _when(created: str) -> str:
    return f"{datetime.fromisoformat(created).astimezone():%Y-%m-%d %H:%M}"
