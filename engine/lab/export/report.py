"""One HTML file that shows some runs with no network, no lab and no Python."""

from collections.abc import Iterable, Sequence
from html import escape
from typing import Any

from cutaway.engine.lab.core.registry import find_experiment, is_study, method_of
from cutaway.engine.lab.core.result import Result
from cutaway.engine.lab.export.code import as_command, as_python
from cutaway.engine.lab.export.contents import REPORT_ROWS
from cutaway.engine.lab.store.comparison import compare_runs, texts_of
from cutaway.engine.lab.store.labels import read_label
from cutaway.engine.lab.studies.wording import in_words
from cutaway.engine.paths import ASSETS
from cutaway.engine.text import as_text

_MOST_CHARACTERS = 600
_POLICY = (
    "default-src 'none'; script-src 'unsafe-inline' 'unsafe-eval'; style-src 'unsafe-inline'; "
    "img-src data: blob:; worker-src blob:"
)


def report(results: Sequence[Result], *, all_columns: bool = False, **view: Any) -> bytes:
    """`view` says how the figures are drawn, as in `Result.figure`."""
    from plotly.offline import get_plotlyjs

    title = run_title(results[0]) if len(results) == 1 else f"{len(results)} runs compared"
    body = [f"<h1>{escape(title)}</h1>", *([_differences(results)] if len(results) > 1 else [])]
    body += [_section(result, view, titled=len(results) > 1, all_columns=all_columns) for result in results]
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}"><title>{escape(title)}</title>'
        f"<style>{(ASSETS / 'report.css').read_text(encoding='utf-8')}</style><script>{get_plotlyjs()}</script>"
        f"<body>{''.join(body)}<footer>Made with Cutaway.</footer></body></html>"
    ).encode(errors="replace")


def run_title(result: Result) -> str:
    return read_label(result.id).name or f"{result.experiment} {result.id}"


def _differences(results: Sequence[Result]) -> str:
    rows = [[line.kind, line.name, *texts_of(line)] for line in compare_runs(results) if line.differs]
    return "<h2>What differs</h2>" + (_table(["", "", *map(run_title, results)], rows) if rows else "<p>Nothing.</p>")


def _section(result: Result, view: dict[str, Any], *, titled: bool, all_columns: bool) -> str:
    result.require_whole()
    experiment, about = find_experiment(result.experiment), result.provenance
    method = None if is_study(experiment.name) else method_of(experiment)
    question, paper = (method.question, method.paper) if method else (experiment.summary, "")
    origin = ["Recorded run" if result.recorded else "Run", result.id, result.created[:10], about.get("model")]
    options = {"displaylogo": False, "showSendToCloud": False, "toImageButtonOptions": {"format": "svg"}}
    parts = [
        f"<h2>{escape(run_title(result))}</h2>" * titled,
        f"<p class=question>{escape(question)}</p>",
        f"<p>{escape(method.summary)}</p>" if method else "",
        f"<p class=small>{escape(' · '.join(filter(None, origin)))}<br>{escape(paper)}</p>",
        f"<p class=note>{escape(note)}</p>" if (note := read_label(result.id).note) else "",
        result.figure(**view).to_html(config=options, full_html=False, include_plotlyjs=False, auto_play=False),
        _claims(result) if experiment.name == "scorecard" else "",
        *(f"<p class=small>{escape(line)}</p>" for line in result.describe_inputs()),
        *(f"<p class=warning>{escape(warning)}</p>" for warning in result.warnings),
        "<div class=pair>",
        _table(["metric", "value"], result.metrics.items()),
        _table(["setting", "value"], result.settings.items()),
        "</div>",
    ]
    for name in result.tables:
        table = result.tables[name] if all_columns else result.without_carried(name)
        count = f"{min(len(table), REPORT_ROWS):,} of {len(table):,} rows"
        shown = _table(table.columns, table.head(REPORT_ROWS).itertuples(index=False))
        parts.append(f"<details><summary>{escape(name)} ({count})</summary>{shown}</details>")
    code = f"<pre>{escape(as_python(result))}</pre><pre>{escape(as_command(result))}</pre>"
    versions = ", ".join(f"{name} {version}" for name, version in about.get("versions", {}).items())
    parts.append(f"<details><summary>Make it again</summary>{code}<p class=small>{escape(versions)}</p></details>")
    return f"<section>{''.join(parts)}</section>"


def _claims(scorecard: Result) -> str:
    rows = [in_words(row) for row in scorecard.tables["claims"].to_dict("records")]
    return _table(rows[0], (row.values() for row in rows)).replace("<table>", "<table class=prose>") if rows else ""


def _table(header: Iterable[object], rows: Iterable[Iterable[object]]) -> str:
    def line(tag: str, cells: Iterable[object]) -> str:
        texts = (as_text(cell) for cell in cells)
        cut = (text[:_MOST_CHARACTERS] + "…" * (len(text) > _MOST_CHARACTERS) for text in texts)
        return "<tr>" + "".join(f"<{tag}>{escape(text)}</{tag}>" for text in cut) + "</tr>"

    return f"<div class=scroll><table>{line('th', header)}{''.join(line('td', row) for row in rows)}</table></div>"
