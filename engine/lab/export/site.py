"""Publishing with no server: the whole lab, or a lesson made of some runs, as a folder of static files."""

import os
import re
import shutil
from collections.abc import Callable, Sequence
from html import escape
from pathlib import Path

from cutaway.engine.errors import CutawayError, listing
from cutaway.engine.lab.core.registry import built_in_methods
from cutaway.engine.lab.core.result import Result
from cutaway.engine.lab.export import html
from cutaway.engine.lab.export.contents import lesson_lines
from cutaway.engine.lab.export.html import FILES, Figures
from cutaway.engine.lab.export.site_pages import lab_pages
from cutaway.engine.lab.store.runs import load
from cutaway.engine.paths import ASSETS


def publish(
    runs: Result | str | Sequence[Result | str] = (),
    *,
    to: str | os.PathLike[str],
    title: str | None = None,
    overwrite: bool = False,
    tell: Callable[[list[str]], object] = lambda lines: None,
) -> Path:
    """Write the lab as a static site or, given runs, a lesson of them. Returns its first page.

    `tell` is first given a list of what a lesson will hold. `overwrite` replaces what was published there before.
    """
    listed = [runs] if isinstance(runs, Result | str) else runs
    results = list(dict.fromkeys(load(each) if isinstance(each, str) else each for each in listed))
    if title is not None and not results:
        raise CutawayError("A title belongs to a lesson. Name the runs that it is to show.")
    files, folder = lesson_files(results, title) if results else _lab_files(), Path(to).expanduser()
    try:
        taken = [name for name in (FILES, *files) if name.endswith((FILES, ".html")) and (folder / name).exists()]
        if taken and not overwrite:
            raise CutawayError(
                f"{folder} already holds {listing(taken, 3)}. Choose another folder, or pass --overwrite."
            )
        if results:
            tell(lesson_lines(results))
        _remove_earlier(folder)
        (folder / FILES).mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            (folder / name).write_bytes(content)
    except OSError as error:
        raise CutawayError(f"Publishing to {folder} failed ({error.strerror}). Choose another place.") from error
    return folder / "index.html"


def _remove_earlier(folder: Path) -> None:
    """An earlier lesson's figures hold its text, and an earlier lab's pages would be left with dead links."""
    if (folder / FILES).is_dir():
        for page in folder.glob("*.html"):
            if f'src="{FILES}/site.js"'.encode() in page.read_bytes():
                page.unlink()
        shutil.rmtree(folder / FILES)


def lesson_files(results: Sequence[Result], title: str | None) -> dict[str, bytes]:
    figures, title = Figures(are_files=True), title or html.run_title(results[0])
    sections = [
        f"<section><h2>{escape(html.run_title(result))}</h2>{html.run_story(result, figures, {})}"
        + (html.how_it_works(method) if (method := html.method_behind(result)) else "")
        + "</section>"
        for result in results
    ]
    body = f'<main class="narrow"><h1>{escape(title)}</h1>{"".join(sections)}</main><footer>Made with Cutaway.</footer>'
    return _site({"index": (title, body)}, figures)


def _lab_files() -> dict[str, bytes]:
    figures = Figures(are_files=True)
    covers = {f"{FILES}/{name}.png": (ASSETS / "covers" / f"{name}.png").read_bytes() for name in built_in_methods()}
    return _site(lab_pages(figures), figures) | covers


def _site(pages: dict[str, tuple[str, str]], figures: Figures) -> dict[str, bytes]:
    def page(title: str, body: str, files: str) -> bytes:
        head = f'<link rel="icon" href="{files}icon.svg"><link rel="stylesheet" href="{files}site.css">'
        plotly = f'<script async src="{files}plotly.js"></script>' * ("data-figure" in body)
        return html.document(title, body, f'{head}{plotly}<script src="{files}site.js"></script>')

    shared = {"site.css": html.style(), "site.js": html.script(), "plotly.js": _plotly_script()}
    shared |= {"icon.svg": html.asset("icon.svg")} | {f"{name}.js": code for name, code in figures.scripts().items()}
    files = {f"{FILES}/{name}": text.encode() for name, text in shared.items()}
    for drawn, name in figures.names.items():
        files[f"{FILES}/{name}.html"] = page(
            name, f"<main>{html.box(name, drawn.height)}{figures.about[name]}</main>", ""
        )
    return files | {f"{name}.html": page(*content, f"{FILES}/") for name, content in pages.items()} | {".nojekyll": b""}


def _plotly_script() -> str:
    """With its outer function in brackets, a browser compiles that as it loads, and does not parse it twice."""
    from plotly.offline import get_plotlyjs

    return re.sub(r"(?s)(: this, )(\(\) => \{.*\})(\)\);\s*)$", r"\1(\2)\3", get_plotlyjs(), count=1)
