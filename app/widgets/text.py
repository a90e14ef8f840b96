"""Users' text on a page, where it must stay text."""

import html
import re
from collections.abc import Sequence

import streamlit as st

from cutaway.engine.plots import theme

# Shortcodes, bare addresses and arrows are replaced after escapes are undone, so each is cut after its first letter.
_CUTS = re.compile(
    r"(?<=:[\w+-])(?=[\w+/-]*:)|(?<=h)(?=ttps?://)|(?<=w)(?=ww\.)|(?<=@)(?=[\w-]+\.)"
    r"|(?<=[-<>~])(?=[-=>]>?(?!\S))",
    re.IGNORECASE,
)
_NOTHING = ":gray[]"


def plain(text: str) -> str:
    """Text for any element that reads Markdown."""
    return _NOTHING.join(re.sub(r"([!-/:-@\[-`{-~])", r"\\\1", part) for part in _CUTS.split(text))


def token_strip(labels: Sequence[str], shades: Sequence[float], selected: int | None = None) -> None:
    """Tokens in reading order, shaded from -1 (blue) through 0 (none) to 1 (orange)."""
    spans = [
        f'<span class="token{" selected" * (position == selected)}" title="token {position}" '
        f'style="background:{theme.ALERT if shade > 0 else theme.METHOD}{round(min(abs(shade), 1) * 150):02x}">'
        f"{html.escape(theme.visible(label))}</span>"
        for position, (label, shade) in enumerate(zip(labels, shades, strict=True))
    ]
    st.html(f'<div class="tokens">{"".join(spans)}</div>')
