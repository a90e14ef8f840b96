"""One model in two roles. The Follower's context is the prompt, a first answer, and a request for a better one."""

from collections.abc import Sequence
from functools import lru_cache

from cutaway.engine.errors import CutawayError
from cutaway.engine.models.generation import reply_text, stop_tokens
from cutaway.engine.models.language_model import LanguageModel
from cutaway.engine.models.tokens import render_chat, template_around
from cutaway.engine.text import whole_characters

_MARK = "\ue000"
_MOST_PROMPT_TOKENS = 192


class Roles:
    def __init__(self, model: LanguageModel, request: str) -> None:
        tokenizer = self._tokenizer = model.tokenizer
        self._model, self._stops = model, stop_tokens(model)
        self.encode = lru_cache(maxsize=4096)(self._encode)
        if tokenizer.chat_template:
            turns = [{"role": role, "content": _MARK} for role in ("user", "assistant", "user")]
            parts = render_chat(tokenizer, turns).split(_MARK)
            opening = template_around(tokenizer)[1]
        else:
            opening = "\nAssistant:"
            parts = [template_around(tokenizer)[0] + "User: ", opening + " ", "\nUser: ", opening]
        if len(parts) != 4:
            raise CutawayError(f"The chat template of {model.name} drops a turn of a conversation. Use another model.")
        self._lead = " " * parts[1].endswith(" ")  # most tokenizers join a space to the word after it
        template = [tokenizer(part, add_special_tokens=False).input_ids for part in (parts[0], opening, *parts[2:])]
        self._before, self._opening = template[:2]
        self._middle = tokenizer(parts[1].removesuffix(self._lead), add_special_tokens=False).input_ids
        self._request = [*template[2], *self.encode(request), *template[3]]

    def leader(self, prompt: str) -> list[int]:
        return [*self._before, *self.encode(prompt)[:_MOST_PROMPT_TOKENS], *self._opening]

    def follower(self, prompt: str, draft: Sequence[int]) -> list[int]:
        said = [token for token in draft if token not in self._stops]
        return [*self._before, *self.encode(prompt)[:_MOST_PROMPT_TOKENS], *self._middle, *said, *self._request]

    def answer(self, text: str, most_tokens: int) -> list[int]:
        """A text as the model would have written it."""
        end = self._tokenizer.eos_token_id
        return [*self.encode(self._lead + text), *[end] * (end is not None)][:most_tokens]

    def text(self, answer: Sequence[int]) -> str:
        return reply_text(self._model, answer).strip()

    def _encode(self, text: str) -> list[int]:
        options = {"add_special_tokens": False, "split_special_tokens": True, "verbose": False}
        return self._tokenizer(whole_characters(text), **options).input_ids
