"""The terms that the lab explains, and its words as HTML with each term's meaning as a hover."""

import re
import tomllib
from collections.abc import Mapping
from functools import cache
from html import escape

from cutaway.engine.lab.core.experiment import Method
from cutaway.engine.lab.core.registry import built_in_methods
from cutaway.engine.lab.core.tour import tour_of
from cutaway.engine.paths import ASSETS

_PARTS = re.compile(r"(\*\*|“(?:\\.|[^”\\])*”|\\.)", re.DOTALL)


@cache
def common_terms() -> dict[str, str]:
    return tomllib.loads((ASSETS / "glossary.toml").read_text(encoding="utf-8"))


def terms_of(method: Method | None) -> dict[str, str]:
    tour = tour_of(method) if method else None
    return common_terms() | dict(tour.terms if tour else {})


def as_html(words: str, terms: Mapping[str, str]) -> str:
    """Everything is escaped. A term is explained where it first stands, but never inside a quotation."""
    left = {term.lower(): meaning for term, meaning in terms.items()}
    named = "|".join(map(re.escape, sorted(left, key=len, reverse=True))) or "(?!)"
    pattern = re.compile(rf"(?<![\w-])({named})(s?)(?![\w-])|[&<>\"']", re.IGNORECASE)

    def explained(found: re.Match[str]) -> str:
        if not (meaning := left.pop((found[1] or "").lower(), None)):
            return escape(found[0])
        return f'<dfn tabindex="0" data-meaning="{escape(meaning)}">{escape(found[0])}</dfn>'

    parts, is_bold = [], False
    for number, part in enumerate(_PARTS.split(words)):
        if part == "**":
            parts.append("<b>" if (is_bold := not is_bold) else "</b>")
        else:
            parts.append(escape(as_plain(part)) if number % 2 else pattern.sub(explained, part))
    return "".join(parts) + "</b>" * is_bold


def as_plain(words: str) -> str:
    return re.sub(r"\*\*|\\(.)", lambda found: found[1] or "", words, flags=re.DOTALL)


def all_terms() -> list[tuple[str, str, str]]:
    """Each term with its meaning and the method that it belongs to, if only one, in the order of the alphabet."""
    tours = {method.title: tour_of(method) for method in built_in_methods().values()}
    own = [(*entry, title) for title, tour in tours.items() if tour for entry in tour.terms.items()]
    return sorted([*((*entry, "") for entry in common_terms().items()), *own], key=lambda entry: entry[0].casefold())
