"""A chat request and its response, as the tokens that a reference model must read to repeat them."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import numpy as np

from cutaway.engine.errors import CutawayError, first_line
from cutaway.engine.methods.ellipse.key import AMBIGUOUS, UNKNOWN, Spellings, token_names
from cutaway.engine.methods.ellipse.outputs import MASKED
from cutaway.engine.methods.ellipse.responses import AS_ID, Step, as_documents, steps_of
from cutaway.engine.models.chat_api import chat_stream
from cutaway.engine.models.language_model import LanguageModel
from cutaway.engine.models.tokens import dated
from cutaway.engine.progress import SILENT, Progress
from cutaway.engine.text import whole_characters

_TEMPLATE_SWITCHES = ("enable_thinking", "thinking", "reasoning_effort")
# Settings that some servers apply before they take logprobs, each with the value at which it does nothing.
_RESHAPING = {"frequency_penalty": 0, "presence_penalty": 0, "repetition_penalty": 1, "logit_bias": {}}
_RESHAPING |= {"response_format": {"type": "text"}}
_UNLISTED_AT_THE_END = 3  # a stop token, or the start of a character


@dataclass(frozen=True)
class Reply:
    """One reply in the reference's tokens. `ids` and `logprobs` have an entry for each token written."""

    exchange: int  # counted from 1
    read: list[int]  # the prompt, then all of the reply but its last token
    tokens: list[str]
    ids: list[np.ndarray]  # of the tokens listed. Negative where the reference has no one token of that name.
    logprobs: list[np.ndarray]
    problems: list[str]  # reasons, other than the weights, why the server's numbers may differ
    is_reshaped: bool
    has_other_prompt: bool  # by the server's own count of its tokens


def collect_exchanges(
    server: str, name: str, prompts: Sequence[str], tokens: int = 64, seed: int = 0, progress: Progress = SILENT
) -> list[dict[str, Any]]:
    """Ask the model `name` on an OpenAI-compatible `server`, as http://HOST:PORT/v1, for replies with their top 20.

    The key in CUTAWAY_SERVER_KEY goes to that server alone.
    """
    exchanges = []
    for number, prompt in enumerate(prompts):
        progress.stage("Asking the server", number, len(prompts))
        options: dict[str, Any] = {"max_tokens": tokens, "temperature": 1, "seed": seed + number, "logprobs": True}
        options |= {"top_logprobs": 20, "stream_options": {"include_usage": True}}
        try:
            chunks = list(chat_stream(server, name, prompt, **options))
        except CutawayError:
            raise
        except Exception as error:
            raise CutawayError(
                f"The reply to prompt {number + 1} broke off ({first_line(error)}). Try again."
            ) from error
        request = {"model": name, "messages": [{"role": "user", "content": prompt}], "stream": True, **options}
        exchanges.append({"request": request, "response": chunks})
    return exchanges


class Reader:
    """Turns exchanges into the tokens of one model."""

    def __init__(self, model: LanguageModel) -> None:
        self._model, (self.texts, pieces) = model, token_names(model)
        self._spellings = Spellings(self.texts, pieces)

    def replies(self, exchange: Any, number: int) -> Iterator[Reply]:
        """One for each choice of the response, which is whole or a list of a stream's chunks."""
        if not isinstance(exchange, Mapping) or not {"request", "response"} <= exchange.keys():
            raise CutawayError(
                f'Exchange {number:,} must look like {{"request": …, "response": …}}. A reply can be repeated only '
                "with the request that it answered."
            )
        try:
            yield from self._replies(exchange["request"], as_documents(exchange["response"]), number)
        except (AttributeError, KeyError, OverflowError, RecursionError, TypeError, ValueError):
            raise CutawayError(
                f"Exchange {number:,} is not laid out as OpenAI's chat API has it. Save both parts unchanged."
            ) from None

    def _replies(self, request: Mapping[str, Any], chunks: list[Any], number: int) -> Iterator[Reply]:
        choices: dict[int, list[Any]] = {}
        for choice in (choice for chunk in chunks for choice in chunk.get("choices") or []):
            choices.setdefault(choice.get("index", 0), []).append(choice)
        usage: dict[str, Any] = next((chunk["usage"] for chunk in reversed(chunks) if chunk.get("usage")), {})
        prompt, shared = self._prompt(request, chunks[0].get("created") if chunks else None, number), []
        if has_other_prompt := int(usage.get("prompt_tokens") or 0) not in (0, len(prompt)):
            shared.append(
                "the server counted another number of tokens in the prompt than the reference's chat template gives. "
                "Another template or a hidden system prompt would cause a gap with the very same weights."
            )
        if reshaping := [name for name, plain in _RESHAPING.items() if request.get(name) not in (None, plain)]:
            shared.append(f"the request set {reshaping[0]}, which can change logprobs. Ask again without it.")

        for parts in choices.values():
            steps, problems = list(steps_of(parts)), list(shared)
            ids, written = self._ids(steps, parts)
            room = (self._model.context or 2**31) - len(prompt) + 1
            if (whole := self._followed(written)) < len(steps):
                problems.append(
                    "the reply was compared only up to a token that the response does not pin down, such as a part "
                    "of a character. Token ids avoid most of these."
                )
            elif len(choices) == 1 and int(usage.get("completion_tokens") or 0) > len(steps) + _UNLISTED_AT_THE_END:
                whole = 0
                problems.append("the reply was left out, since some of its tokens came without logprobs.")
            if whole > room:
                whole = max(room, 0)
                problems.append(
                    f"only what fits the {self._model.context:,} tokens that the reference reads was compared."
                )
            values = [np.array([value for _, value in step.listed], float) for step in steps[:whole]]
            if any(np.isnan(row).any() or row.max(initial=0) > 1e-3 for row in values):
                raise CutawayError(f"Exchange {number:,} has a logprob that is missing or above 0. Save it unchanged.")
            kept = [row > MASKED for row in values]
            yield Reply(
                number,
                prompt + written[: max(whole - 1, 0)],
                [
                    self.texts[n] if n >= 0 else whole_characters(s.token)
                    for n, s in zip(written, steps[:whole], strict=False)
                ],
                [row[mask] for row, mask in zip(ids, kept, strict=False)],
                [row[mask] for row, mask in zip(values, kept, strict=True)],
                problems,
                bool(reshaping),
                has_other_prompt,
            )

    def _prompt(self, request: Mapping[str, Any], created: Any, number: int) -> list[int]:
        tokenizer = self._model.tokenizer
        messages = [{**turn, "content": _text_of(turn.get("content"), number)} for turn in request["messages"]]
        if not tokenizer.chat_template:
            raise CutawayError(f"{self._model.name} has no chat template. Name the chat model that the server claims.")
        day = datetime.now(UTC)
        with suppress(OSError, OverflowError, TypeError, ValueError):
            day = datetime.fromtimestamp(created, UTC)
        given = {**request, **(request.get("chat_template_kwargs") or {})}
        options = {name: given[name] for name in (*_TEMPLATE_SWITCHES, "tools") if given.get(name) is not None}
        try:
            source = dated(tokenizer.get_chat_template(tools=options.get("tools")), day)
            text = tokenizer.apply_chat_template(
                messages, chat_template=source, tokenize=False, add_generation_prompt=True, **options
            )
        except Exception as error:
            raise CutawayError(
                f"The chat template of {self._model.name} refused exchange {number:,} ({first_line(error)}). Remove it."
            ) from error
        return tokenizer(whole_characters(text), add_special_tokens=False, verbose=False).input_ids

    def _ids(self, steps: list[Step], parts: list[Any]) -> tuple[list[np.ndarray], list[int]]:
        """Of the tokens listed at each step, and of the one written."""
        names = [name for step in steps for name in (step.name, *(name for name, _ in step.listed))]
        ids = self._spellings.find(names)
        for place, name in enumerate(names):
            if name.startswith(AS_ID):
                ids[place] = n if 0 <= (n := int(name.removeprefix(AS_ID))) < len(self.texts) else UNKNOWN
        rows = np.split(ids, np.cumsum([1 + len(step.listed) for step in steps]))[:-1]

        # A name that lost its space is told from its twin by the reply's own text.
        text = "".join((part.get("message") or part.get("delta") or {}).get("content") or "" for part in parts)
        written, at = [int(row[0]) for row in rows], 0
        for place, step in enumerate(steps):
            # Servers strip the space that opens a reply, and SentencePiece models nearly always write one.
            forms = [form for form in (step.token, f" {step.token}") if text.startswith(form, at)]
            if written[place] == AMBIGUOUS and step.token and forms:
                written[place] = self._spellings.exactly(forms[0] if place else f" {step.token}")
            piece = self.texts[written[place]] if written[place] >= 0 else step.token
            at += len(piece if place or text.startswith(piece) else piece.removeprefix(" "))
        return [row[1:] for row in rows], written

    def _followed(self, written: list[int]) -> int:
        """How many steps have a known past. llama.cpp reports only the last token of a character that takes several."""
        broken: list[int] = []
        for place, token in enumerate(written):
            if token < 0:
                return place - len(broken) + (not broken and token == UNKNOWN)
            if broken or "\ufffd" in self.texts[token]:
                broken.append(token)
                broken = broken if "\ufffd" in self._model.tokenizer.decode(broken) else []
        return len(written) - len(broken)


def _text_of(content: Any, number: int) -> str:
    if isinstance(content, list) and any(part["type"] != "text" for part in content):
        raise CutawayError(f"Exchange {number:,} holds an image or another part that is not text. Remove it.")
    return "\n".join([part["text"] for part in content] if isinstance(content, list) else [content or ""])
