"""The one place that builds a conversation: the prompt, where a reply starts, and how a turn ends.

All of it is read from the model's own chat template, with thinking switched off. Where a template has no switch and
opens a reasoning block, the block is closed empty, so that a reply is scored and written after it.
"""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Any

from cutaway.engine.errors import CutawayError
from cutaway.engine.models.language_model import LanguageModel
from cutaway.engine.models.tokens import Prompt, Template, encode_prompt, holds_special_token, template_around
from cutaway.engine.text import whole_characters

_NO_THINKING = (("enable_thinking", False), ("thinking", False))  # the switch's two usual names
_DIALOGUE = (
    "{% for m in messages %}{{ 'User: ' + m.content + '\\nAssistant:' if m.role == 'user' "
    "else ' ' + m.content + '\\n' if m.role == 'assistant' else m.content + '\\n\\n' }}{% endfor %}"
)


def conversation_of(model: LanguageModel, *, dialogue: bool = False) -> "Conversation":
    """A base model continues its prompt, or with `dialogue` reads turns marked "User:" and "Assistant:"."""
    declared = getattr(getattr(model.network, "generation_config", None), "eos_token_id", None)
    stops = {*(declared if isinstance(declared, list) else [declared]), model.tokenizer.eos_token_id} - {None}
    return _conversation(model.tokenizer, str(model.tokenizer.chat_template), frozenset(stops), dialogue)


@lru_cache(maxsize=16)
def _conversation(tokenizer: Any, _template: str, stops: frozenset[int], dialogue: bool) -> "Conversation":
    plain = template_around(tokenizer)[0] + _DIALOGUE if dialogue and not tokenizer.chat_template else None
    return Conversation(Template(tokenizer, plain, _NO_THINKING), stops)


class Conversation:
    """`prompt(a).ids + reply(b) + end` is the template's own rendering of that exchange, as far as its stop token.

    A special token that a user types stays text, so it cannot end a turn.
    """

    def __init__(self, template: Template, declared_stops: frozenset[int]) -> None:
        self._template, self._tokenizer, self._declared = template, template.tokenizer, declared_stops
        self._before, asked = template.around()
        _, answered, self._tail = template.parts(("user", "assistant")) or ("", asked, "")
        self._earlier = template.parts(("user", "assistant", "user"))
        if answered.startswith(asked):
            # Most tokenizers join a space to the word after it, so a space before the reply goes with the reply.
            self.opening = asked + answered[len(asked) :].rstrip(" ")
            self._gap = answered[len(self.opening) :] if answered else " "
        else:  # the template leaves the reasoning block out of finished turns
            self.opening, self._gap = _with_reasoning_closed(asked), ""

    def prompt(self, text: str, limit: int | None = None) -> Prompt:
        """One user turn, up to where the reply starts. Past `limit` tokens in all, the middle of the text is cut."""
        return encode_prompt(self._tokenizer, text, limit, (self._before, self.opening))

    def instructed(self, system: str, user: str) -> list[int]:
        """Likewise after a system prompt. A template with no system role gets it at the top of the user's turn."""
        user = self._template.trimmed(user, ("user",))
        if parts := self._template.parts(("system", "user")):
            system = self._template.trimmed(system, ("system", "user"), 0)
        before, between, _ = parts or (self._before, "\n\n", "")
        return self._encode(before, system, between, user, self.opening)

    def reply(self, text: str, gap: str | None = None) -> list[int]:
        """As the model would have written it, without its end. `gap` replaces what the template puts before it."""
        text = (self._gap if gap is None else gap) + self._template.trimmed(text, ("user", "assistant"))
        return self._encode_after(self.opening, "", text)

    @cached_property
    def closing(self) -> list[int]:
        """The tokens with which the template ends a reply, if it has a token of its own for that."""
        last = self._encode_after("a", self._tail)
        inner = self._encode_after("a", self._earlier[2]) if self._earlier else last
        # Some follow the last turn alone with more, some end it with another token, and GLM's ends at the next one.
        shared = next((n for n, pair in enumerate(zip(last, inner, strict=False)) if len(set(pair)) > 1), len(last))
        tokens = last[:shared] or last or inner[:1]
        added = self._tokenizer.added_tokens_decoder
        marks = {n for n in tokens if n in added and added[n].content.strip() and n != self._tokenizer.unk_token_id}
        ends = marks & self._declared or marks
        return tokens[: next((n + 1 for n, token in enumerate(tokens) if token in ends), 0)]

    @property
    def end(self) -> list[int]:
        """What follows a whole reply: the template's closing, or else the model's end of text, if it has one."""
        eos = self._tokenizer.eos_token_id
        return self.closing or (sorted(self._declared)[:1] if eos is None else [eos])

    @property
    def stops(self) -> set[int]:
        """The tokens at which generation ends."""
        return {*self._declared, *self.closing[-1:]}

    def follow_up(self, prompt: str, reply: Sequence[int], request: str, limit: int | None = None) -> list[int]:
        """A prompt, the tokens of a reply to it, and a second user turn, up to where the second reply starts."""
        middle = self._require_turns()[1].removesuffix(self._gap)
        said = list(reply[: -len(self.end)] if self.end and list(reply[-len(self.end) :]) == self.end else reply)
        first = encode_prompt(self._tokenizer, prompt, limit, (self._before, middle)).ids
        stops = self.stops
        return [*first, *(token for token in said if token not in stops), *self.next_turn(request)]

    def next_turn(self, text: str) -> list[int]:
        """From the last word of one reply to the start of the next, with `text` as the user's turn between them."""
        between = self._require_turns()[2]
        return self._encode_after("a", between, self._template.trimmed(text, ("user",)), self.opening)

    def _require_turns(self) -> tuple[str, ...]:
        if not self._earlier or not self._earlier[2]:
            raise CutawayError("This model's chat template does not keep several turns apart. Choose another model.")
        return self._earlier

    def _encode_after(self, context: str, *pieces: str) -> list[int]:
        """As they are split after `context`. Alone, SentencePiece would put a space before them."""
        alone, whole = self._encode(context), self._encode(context + pieces[0], *pieces[1:])
        return whole[len(alone) :] if whole[: len(alone)] == alone else self._encode(*pieces)

    def _encode(self, *pieces: str) -> list[int]:
        """The template's text and the user's, in turns."""
        texts = [whole_characters(piece) for piece in pieces]
        if not any(holds_special_token(self._tokenizer, text) for text in texts[1::2]):
            texts = ["".join(texts)]
        options = {"add_special_tokens": False, "verbose": False}
        rows = [self._tokenizer(text, split_special_tokens=bool(n % 2), **options) for n, text in enumerate(texts)]
        return [token for row in rows for token in row.input_ids]


def _with_reasoning_closed(opening: str) -> str:
    if opening.rfind("<think>") <= opening.rfind("</think>"):
        return opening
    return opening + ("\n</think>\n\n" if opening.endswith("\n") else "</think>")
