"""Users' text on a page, where it must stay text."""

import html
import re
from collections.abc import Sequence

import streamlit as st

from cutaway.engine.plots import theme


def plain(text: str) -> str:
    """Text for any element that reads Markdown."""
    # Shortcodes such as :smile: are replaced after escapes are undone, so a joiner breaks them.
    unlinked = re.sub(r":(?=[\w+/-]+:)", ":\u2060", text)
    return re.sub(r"([!-/:-@\[-`{-~])", r"\\\1", unlinked)


def token_strip(labels: Sequence[str], shades: Sequence[float], selected: int | None = None) -> None:
    """Tokens in reading order, shaded from -1 (blue) through 0 (none) to 1 (orange)."""
    spans = [
        f'<span class="token{" selected" * (position == selected)}" title="token {position}" '
        f'style="background:{theme.ALERT if shade > 0 else theme.METHOD}{round(min(abs(shade), 1) * 150):02x}">'
        f"{html.escape(theme.visible(label))}</span>"
        for position, (label, shade) in enumerate(zip(labels, shades, strict=True))
    ]
    st.html(f'<div class="tokens">{"".join(spans)}</div>')
