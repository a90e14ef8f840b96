"""Users' text made safe to encode, and values as short text."""

import re
from typing import Any


def whole_characters(text: str) -> str:
    """Half a character, as JSON can spell and broken logs hold, cannot be encoded. It becomes U+FFFD."""
    return re.sub("[\ud800-\udfff]", "\ufffd", text)


def as_text(value: Any) -> str:
    if value is None:
        return "–"
    if isinstance(value, list):
        return ", ".join(map(as_text, value))
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def verbatim(text: object) -> str:
    """A user's text for a finding or a tour, where `**` would otherwise mark bold."""
    return re.sub(r"([\\*“”])", r"\\\1", str(text))


def quoted(text: object, most: int = 200) -> str:
    whole = str(text)
    return f"“{verbatim(whole[:most])}{'…' * (len(whole) > most)}”"
