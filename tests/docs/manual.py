"""The manual's pages, and the code blocks in them."""

import json
import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = {path.stem: path for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}
RELEASED = ROOT / "tests" / "compatibility" / "examples"


def text_of(page):
    return PAGES[page].read_text(encoding="utf-8")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text_of(page), re.MULTILINE | re.DOTALL)


def examples(language):
    """A name, the page and its blocks: for today's pages, and for each released page whose blocks were others."""
    manuals = {"": {page: blocks(page, language) for page in PAGES}}
    for file in sorted(RELEASED.iterdir()):
        manuals[f" of {file.stem}"] = {page: each[language] for page, each in json.loads(file.read_bytes()).items()}
    distinct = {}
    for release, pages in manuals.items():
        for page, found in pages.items():
            distinct.setdefault((page, *found), (page + release, page, found))
    return [each for each in distinct.values() if each[2]]


def prose_of(page):
    return re.sub(r"^```.*?^```", "", text_of(page), flags=re.MULTILINE | re.DOTALL)
