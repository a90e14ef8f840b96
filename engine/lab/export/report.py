"""One HTML file that shows some runs with no network, no lab and no Python."""

from collections.abc import Sequence
from html import escape
from typing import Any

from cutaway.engine.lab.core.result import Result
from cutaway.engine.lab.export import html
from cutaway.engine.lab.export.code import as_command, as_python
from cutaway.engine.lab.export.contents import REPORT_ROWS
from cutaway.engine.lab.store.comparison import compare_runs, texts_of


def report(results: Sequence[Result], *, all_columns: bool = False, **view: Any) -> bytes:
    """`view` says how the figures are drawn, as in `Result.figure`."""
    from plotly.offline import get_plotlyjs

    figures, is_several = html.Figures(are_files=False), len(results) > 1
    title = f"{len(results)} runs compared" if is_several else html.run_title(results[0])
    body = [f"<h1>{escape(title)}</h1>", _differences(results) if is_several else ""]
    for result in results:
        heading = f"<h2>{escape(html.run_title(result))}</h2>" * is_several
        body.append(
            f"<section>{heading}{html.run_story(result, figures, view)}{_details(result, all_columns)}</section>"
        )
    head = f"<style>{html.style()}</style><script>{get_plotlyjs()}</script><script>{html.script()}</script>"
    page = f'<main class="narrow">{"".join(body)}</main><footer>Made with Cutaway.</footer>'
    return html.document(title, f"{page}<script>{''.join(figures.scripts().values())}</script>", head, is_alone=True)


def _differences(results: Sequence[Result]) -> str:
    rows = [[line.kind, line.name, *texts_of(line)] for line in compare_runs(results) if line.differs]
    header = ["", "", *map(html.run_title, results)]
    return "<h2>What differs</h2>" + (html.table(header, rows) if rows else "<p>Nothing.</p>")


def _details(result: Result, all_columns: bool) -> str:
    parts = [
        *(f"<p class=small>{escape(line)}</p>" for line in result.describe_inputs()),
        "<div class=pair>",
        html.table(["metric", "value"], result.metrics.items()),
        html.table(["setting", "value"], result.settings.items()),
        "</div>",
    ]
    for name in result.tables:
        table = result.tables[name] if all_columns else result.without_carried(name)
        count = f"{min(len(table), REPORT_ROWS):,} of {len(table):,} rows"
        shown = html.table(table.columns, table.head(REPORT_ROWS).itertuples(index=False))
        parts.append(f"<details><summary>{escape(name)} ({count})</summary>{shown}</details>")
    code = f"<pre>{escape(as_python(result))}</pre><pre>{escape(as_command(result))}</pre>"
    versions = ", ".join(f"{name} {version}" for name, version in result.provenance.get("versions", {}).items())
    parts.append(f"<details><summary>Make it again</summary>{code}<p class=small>{escape(versions)}</p></details>")
    return "".join(parts)
