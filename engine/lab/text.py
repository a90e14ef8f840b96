"""Repairs to users' text that readers and tokenizers both need."""

import re


def whole_characters(text: str) -> str:
    """Half a character, as JSON can spell and broken logs hold, cannot be encoded. It becomes U+FFFD."""
    return re.sub("[\ud800-\udfff]", "\ufffd", text)
