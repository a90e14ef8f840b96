"""The lab runs experiments and keeps their results. Methods, pages and the command import it from here alone."""

from typing import TYPE_CHECKING

from cutaway.engine.lazy import lazy_exports

if TYPE_CHECKING:
    from cutaway.engine.lab.access.limits import Limits
    from cutaway.engine.lab.access.sharing import is_private, lineage, runs_within, share, stop_sharing, undo_share
    from cutaway.engine.lab.core.claims import about_the_paper, judge_runs
    from cutaway.engine.lab.core.experiment import LANGUAGE_MODEL, Claim, Experiment, Lane, Match, Method, Recording
    from cutaway.engine.lab.core.glossary import as_html, terms_of
    from cutaway.engine.lab.core.keys import VERSION, versions
    from cutaway.engine.lab.core.overview import overview
    from cutaway.engine.lab.core.references import describe, is_storable
    from cutaway.engine.lab.core.registry import (
        built_in_methods,
        experiments,
        find_experiment,
        find_method,
        is_known,
        is_study,
        method_of,
        methods,
        plugin_problems,
    )
    from cutaway.engine.lab.core.result import Output, Result
    from cutaway.engine.lab.core.runner import run
    from cutaway.engine.lab.core.settings import (
        TABLE_SUFFIXES,
        Device,
        Dtype,
        HostOnly,
        Learns,
        LongText,
        LoraRank,
        Model,
        PromptColumns,
        Reference,
        Seed,
        Server,
        Settings,
        SplitSettings,
        TableSettings,
        choices_of,
        is_optional,
        marker,
        options_for_reading,
        plain_type,
        some_text,
    )
    from cutaway.engine.lab.core.tour import Caption, Control, Example, Step, Tour, caption_of, said, tour_of
    from cutaway.engine.lab.export.bundle import MOST_GB, import_bundle, write_bundle
    from cutaway.engine.lab.export.code import as_command, as_python
    from cutaway.engine.lab.export.contents import Contents, bundle_contents, lesson_lines, report_lines
    from cutaway.engine.lab.export.files import csv_bytes, require_unused, save_to
    from cutaway.engine.lab.export.html import Drawn, as_drawn, introduction, method_behind, paragraph, run_title
    from cutaway.engine.lab.export.report import report
    from cutaway.engine.lab.export.site import lesson_files, publish
    from cutaway.engine.lab.jobs.queue import Job, Jobs, run_of_job
    from cutaway.engine.lab.store.cleanup import empty_trash, private_inputs, remove_expired, restore, trash
    from cutaway.engine.lab.store.comparison import MOST_RUNS, Line, compare_runs, texts_of
    from cutaway.engine.lab.store.history import (
        MOST_NAME,
        MOST_NOTE,
        Entry,
        Shelf,
        find_runs,
        fold_points,
        is_own,
        label_problem,
        label_run,
        with_points,
    )
    from cutaway.engine.lab.store.index import all_runs
    from cutaway.engine.lab.store.inputs import save_input
    from cutaway.engine.lab.store.labels import read_label
    from cutaway.engine.lab.store.runs import load, read_run
    from cutaway.engine.lab.store.sql import SQL_COLUMNS, SQL_MEMORY_MB, SQL_ROWS, SQL_SECONDS, run_query
    from cutaway.engine.lab.store.usage import disk_use
    from cutaway.engine.lab.studies.calls import scorecard, sweep
    from cutaway.engine.lab.studies.cluster import SHARE_ROWS, lend_workers, split_among_workers
    from cutaway.engine.lab.studies.figures import usual_x
    from cutaway.engine.lab.studies.forecast import forecast
    from cutaway.engine.lab.studies.grid import (
        check_values,
        count_points,
        find_sweepable,
        read_values,
        sweepable,
        write_values,
    )
    from cutaway.engine.lab.studies.settings import RECORDED_SCORECARD, RECORDED_SWEEP, STUDIES, ScorecardSettings
    from cutaway.engine.lab.studies.wording import SCORECARD_READING, in_words, method_title, tally
    from cutaway.engine.references import locate
else:
    __getattr__, __dir__ = lazy_exports(__name__)

__all__ = [
    "LANGUAGE_MODEL",
    "MOST_GB",
    "MOST_NAME",
    "MOST_NOTE",
    "MOST_RUNS",
    "RECORDED_SCORECARD",
    "RECORDED_SWEEP",
    "SCORECARD_READING",
    "SHARE_ROWS",
    "SQL_COLUMNS",
    "SQL_MEMORY_MB",
    "SQL_ROWS",
    "SQL_SECONDS",
    "STUDIES",
    "TABLE_SUFFIXES",
    "VERSION",
    "Caption",
    "Claim",
    "Contents",
    "Control",
    "Device",
    "Drawn",
    "Dtype",
    "Entry",
    "Example",
    "Experiment",
    "HostOnly",
    "Job",
    "Jobs",
    "Lane",
    "Learns",
    "Limits",
    "Line",
    "LongText",
    "LoraRank",
    "Match",
    "Method",
    "Model",
    "Output",
    "PromptColumns",
    "Recording",
    "Reference",
    "Result",
    "ScorecardSettings",
    "Seed",
    "Server",
    "Settings",
    "Shelf",
    "SplitSettings",
    "Step",
    "TableSettings",
    "Tour",
    "about_the_paper",
    "all_runs",
    "as_command",
    "as_drawn",
    "as_html",
    "as_python",
    "built_in_methods",
    "bundle_contents",
    "caption_of",
    "check_values",
    "choices_of",
    "compare_runs",
    "count_points",
    "csv_bytes",
    "describe",
    "disk_use",
    "empty_trash",
    "experiments",
    "find_experiment",
    "find_method",
    "find_runs",
    "find_sweepable",
    "fold_points",
    "forecast",
    "import_bundle",
    "in_words",
    "introduction",
    "is_known",
    "is_optional",
    "is_own",
    "is_private",
    "is_storable",
    "is_study",
    "judge_runs",
    "label_problem",
    "label_run",
    "lend_workers",
    "lesson_files",
    "lesson_lines",
    "lineage",
    "load",
    "locate",
    "marker",
    "method_behind",
    "method_of",
    "method_title",
    "methods",
    "options_for_reading",
    "overview",
    "paragraph",
    "plain_type",
    "plugin_problems",
    "private_inputs",
    "publish",
    "read_label",
    "read_run",
    "read_values",
    "remove_expired",
    "report",
    "report_lines",
    "require_unused",
    "restore",
    "run",
    "run_of_job",
    "run_query",
    "run_title",
    "runs_within",
    "said",
    "save_input",
    "save_to",
    "scorecard",
    "share",
    "some_text",
    "split_among_workers",
    "stop_sharing",
    "sweep",
    "sweepable",
    "tally",
    "terms_of",
    "texts_of",
    "tour_of",
    "trash",
    "undo_share",
    "usual_x",
    "versions",
    "with_points",
    "write_bundle",
    "write_values",
]
