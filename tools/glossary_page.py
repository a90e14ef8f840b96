"""Writes docs/glossary.md from the terms that the pages explain: python -m tools.glossary_page"""

from pathlib import Path

from cutaway.engine.lab.core.glossary import all_terms


def page() -> str:
    rows = "".join(f"| {' | '.join(entry)} |\n" for entry in all_terms())
    return (
        "# Glossary\n\nOn a page, these terms have a dotted underline, and show their meaning when you point at them "
        "or reach them with\nthe Tab key. `python -m tools.glossary_page` writes this file from "
        f"`assets/glossary.toml` and each method's tour.\n\n| Term | Meaning | Used in |\n|---|---|---|\n{rows}"
    )


if __name__ == "__main__":
    (Path(__file__).parents[1] / "docs" / "glossary.md").write_text(page(), encoding="utf-8")
