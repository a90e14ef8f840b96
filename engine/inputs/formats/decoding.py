"""Bytes to text, in the encodings that editors and spreadsheets save."""

import codecs
import re

from cutaway.engine.errors import CutawayError

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_LEGACY = ["cp1252", "cp1250", "cp1251", "cp1253", "cp1254", "cp1256", "cp932", "gb18030", "big5", "cp949"]
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x19]")


def decode(content: bytes, name: str, notes: list[str]) -> str:
    """The file's text. An encoding that had to be guessed is named in `notes`."""
    encoding = "utf-8-sig" if content.startswith(codecs.BOM_UTF8) else wide_encoding(content)
    try:
        text = content.decode(encoding or "utf-8")
    except UnicodeDecodeError as error:
        if encoding or _mostly_utf8(content):
            line = content.count(b"\n", 0, error.start) + 1
            raise CutawayError(
                f"{name} mixes encodings or is cut short, near line {line:,}. Save it again as UTF-8."
            ) from None
        encoding = _guess(content)
        text = content.decode(encoding, errors="replace")
        notes.append(f"{name} is not UTF-8, and was read as {encoding}. If letters look wrong, save it as UTF-8.")
    if len(_CONTROL.findall(text[:4096])) > max(2, len(text[:4096]) // 50):
        raise CutawayError(f"{name} is not a text file. Save it as CSV, Excel, JSON Lines or Parquet.")
    return text.lstrip("\ufeff").rstrip("\x00\x1a")


def wide_encoding(content: bytes) -> str | None:
    """UTF-16 or UTF-32, by its byte-order mark. Without one, every other byte of Latin text in UTF-16 is zero."""
    if marked := next((code for mark, code in _MARKS if content.startswith(mark)), None):
        return marked
    even, odd = content[0:2000:2].count(0), content[1:2000:2].count(0)
    if max(even, odd) > len(content[:2000]) / 8 and min(even, odd) < max(even, odd) / 4:
        return "utf-16-le" if odd > even else "utf-16-be"
    return None


def _mostly_utf8(content: bytes) -> bool:
    text = content.decode(errors="replace")
    broken = text.count("\ufffd")
    return len(text) - len(text.encode("ascii", errors="ignore")) - broken >= broken


def _guess(content: bytes) -> str:
    # Western text has lone accents among ASCII letters, which statistical detectors often mistake.
    runs = re.findall(rb"[\x80-\xff]+", content[:1_000_000])
    if sum(len(run) for run in runs) < 1.5 * len(runs) and not re.search(rb"[\x81\x8d\x8f\x90\x9d]", content):
        return "cp1252"
    from charset_normalizer import from_bytes

    best = from_bytes(content, cp_isolation=_LEGACY).best()
    return best.encoding if best else "cp1252"
