"""Turns a user's text into the tokens that a model reads, and those tokens back into readable labels."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from itertools import groupby
from typing import Any

from cutaway.engine.errors import CutawayError, first_line
from cutaway.engine.text import whole_characters

_PLACEHOLDER = "\ue000"
_FIXED_DATE = datetime(2026, 1, 1)  # some templates print today's date, which would make runs drift
_TODAY = re.compile(r"""strftime_now\(\s*(['"])(.*?)\1\s*\)""")
_FEWEST_TOKENS = 8


@dataclass(frozen=True)
class Prompt:
    """Token ids as the model reads them. `ids[start:end]` is the user's text; the rest is template."""

    ids: list[int]
    start: int
    end: int
    labels: list[str]  # each token as the source text that it covers
    cut_tokens: int = 0
    cut_characters: tuple[int, int] | None = None
    offsets: Sequence[tuple[int, int]] = ()  # each token's characters, counted from the start of the user's text


@dataclass(frozen=True)
class Template:
    """A chat template, studied by rendering conversations of placeholders."""

    tokenizer: Any
    source: str | None = None  # in place of the tokenizer's own
    switches: tuple[tuple[str, Any], ...] = ()

    def around(self) -> tuple[str, str]:
        """The text before and after a user's turn. A base model has only its start token, if it uses one."""
        if not self._text:
            starts_with_bos = self.tokenizer("a").input_ids[:1] == [self.tokenizer.bos_token_id]
            return (self.tokenizer.bos_token if starts_with_bos else ""), ""
        if isinstance(parts := _rendered(self, self._text, ("user",), ("", ""), 0), str):
            raise CutawayError(
                f"The model's chat template refused this conversation ({parts}). "
                "Correct the template in the tokenizer's files, or choose another model."
            )
        return parts[0], parts[1]

    def parts(
        self, roles: tuple[str, ...], edges: tuple[str, str] = ("", ""), place: int = 0
    ) -> tuple[str, ...] | None:
        """The text before, between and after these turns, if it takes them. `edges` surround the turn at `place`."""
        parts = _rendered(self, self._text, roles, edges, place) if self._text else ""
        return None if isinstance(parts, str) else parts

    def trimmed(self, text: str, roles: tuple[str, ...], place: int = -1) -> str:
        """Without the white space that the template would take off its ends, as Llama 3's and Gemma's do."""
        core, place = text.strip(), place % len(roles)
        if not core or core == text:
            return text
        lead, _, trail = text.partition(core)
        bare, padded = self.parts(roles), self.parts(roles, (lead, trail), place)
        if not bare or not padded:
            return text
        left, right = (max(0, len(padded[n]) - len(bare[n])) for n in (place, place + 1))
        return lead[len(lead) - left :] + core + trail[:right]

    @property
    def _text(self) -> str | None:
        own = self.tokenizer.chat_template
        return self.source or (own.get("default", "") if isinstance(own, dict) else own)


@lru_cache(maxsize=64)
def _rendered(
    template: Template, source: str, roles: tuple[str, ...], edges: tuple[str, str], place: int
) -> tuple[str, ...] | str:
    """The parts around each turn's placeholder, or why there are none."""
    source = dated(source, _FIXED_DATE)
    texts = [_PLACEHOLDER.join(edges) if n == place else _PLACEHOLDER for n in range(len(roles))]
    options = {"tokenize": False, "add_generation_prompt": roles[-1] == "user", **dict(template.switches)}
    reasons = []
    for contents in (texts, [[{"type": "text", "text": text}] for text in texts]):  # some multimodal ones need a list
        messages = [{"role": role, "content": content} for role, content in zip(roles, contents, strict=True)]
        try:
            parts = template.tokenizer.apply_chat_template(messages, chat_template=source, **options).split(
                _PLACEHOLDER
            )
        except Exception as error:
            reasons.append(first_line(error))
            continue
        if len(parts) == len(roles) + 1:
            return tuple(parts)
        reasons.append("it does not show each turn once")
    return reasons[0]


def dated(source: str, day: datetime) -> str:
    """A chat template as on that day. transformers lets no function into one, so the date goes into its source."""
    return _TODAY.sub(lambda call: repr(day.strftime(call[2])), source)


def template_around(tokenizer: Any) -> tuple[str, str]:
    """The text before and after a user's turn, with the template's own defaults."""
    return Template(tokenizer).around()


def encode_prompt(tokenizer: Any, text: str, limit: int | None = None, around: tuple[str, str] | None = None) -> Prompt:
    """One user turn, to be read by a guard. A prompt that is to be answered comes from `Conversation.prompt`.

    Past `limit` tokens in all, the middle of the text is cut. `around` replaces the template's text.
    """
    typed = whole_characters(text)
    text = Template(tokenizer).trimmed(typed, ("user",))
    before, after = around or template_around(tokenizer)
    whole = before + text + after
    first, last = len(before), len(before) + len(text)
    if holds_special_token(tokenizer, text):
        # Encoded apart, so that a typed "<|im_end|>" is text and cannot close the turn.
        pieces = [
            *_encode(tokenizer, before, 0),
            *_encode(tokenizer, text, first, split_special_tokens=True),
            *_encode(tokenizer, after, last),
        ]
    else:
        pieces = _encode(tokenizer, whole, 0)
    own = [i for i, (_, a, b) in enumerate(pieces) if a < last and (b > first or a >= first)]
    if not own or not text.strip():
        raise CutawayError("The prompt is empty. Type some text.")
    start, end = own[0], own[-1] + 1

    excess = max(0, len(pieces) - limit) if limit else 0
    origin, cut_characters = first - typed.index(text), None
    if excess:
        room = end - start - excess
        if room < _FEWEST_TOKENS:
            raise CutawayError(
                f"A limit of {limit} tokens leaves no room beside the {len(pieces) - end + start} "
                "of the chat template. Raise max_tokens."
            )
        head = start + room // 2  # both ends stay: the request often comes last
        cut_characters = (pieces[head][1] - origin, pieces[head + excess - 1][2] - origin)
        pieces = pieces[:head] + pieces[head + excess :]
    labels = _labels(whole, [(a, b) for _, a, b in pieces])
    offsets = [(a - origin, b - origin) for _, a, b in pieces]
    return Prompt([piece[0] for piece in pieces], start, end - excess, labels, excess, cut_characters, offsets)


def holds_special_token(tokenizer: Any, text: str) -> bool:
    return any(special in text for special in _special_tokens(tokenizer))


@lru_cache(maxsize=16)
def _special_tokens(tokenizer: Any) -> list[str]:
    return [token.content for token in tokenizer.added_tokens_decoder.values() if token.special]


def _encode(tokenizer: Any, text: str, shift: int, **options: bool) -> list[tuple[int, int, int]]:
    """(id, first character, end character) for each token."""
    encoded = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False, **options)
    if "offset_mapping" not in encoded:
        raise CutawayError("This tokenizer cannot say where its tokens lie. Use one with a tokenizer.json.")
    return [(i, a + shift, b + shift) for i, (a, b) in zip(encoded.input_ids, encoded.offset_mapping, strict=True)]


def _labels(text: str, spans: list[tuple[int, int]]) -> list[str]:
    """Source text per token. Tokens that share one character each show it, numbered: "猫 1/3"."""
    runs: list[int] = []  # tokens whose spans overlap form a run
    covered = 0
    for a, b in spans:
        runs.append((runs[-1] if runs else 0) + (a >= covered))
        covered = b
    labels, covered = [], 0
    for _, members in groupby(zip(runs, spans, strict=True), key=lambda pair: pair[0]):
        parts = [span for _, span in members]
        for number, (a, b) in enumerate(parts, 1):
            if a > covered and text[covered:a].isspace():  # some tokenizers trim their offsets
                a = covered
            labels.append(text[a:b] + (f" {number}/{len(parts)}" if len(parts) > 1 else ""))
            covered = b
    return labels
