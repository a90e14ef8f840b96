"""Prompts and answers as the tokens that a model trains on."""

import random
from collections.abc import Sequence

from cutaway.engine.errors import CutawayError, counted
from cutaway.engine.models.conversation import conversation_of
from cutaway.engine.models.generation import reply_text
from cutaway.engine.models.language_model import LanguageModel
from cutaway.engine.progress import SILENT, Progress
from cutaway.engine.training.rollouts import Rows, sample_answers

FEWEST_PROMPTS = 10
_HELD_OUT = 0.2
_MOST_PROMPT_TOKENS = 512
_LOGITS_AT_ONCE = 2**25


class Texts:
    """`gap` comes before an answer: by default the template's own, or a line break for a base model."""

    def __init__(self, model: LanguageModel, most_tokens: int, gap: str | None = None) -> None:
        self._model, self.most_tokens = model, most_tokens
        self._contexts: dict[str, list[int]] = {}
        self._cut = 0
        self._limit = min(_MOST_PROMPT_TOKENS, model.context - most_tokens) if model.context else _MOST_PROMPT_TOKENS
        if self._limit < 8:
            raise CutawayError(
                f"{model.name} reads {model.context:,} tokens, which leaves no room for a prompt. Lower max_tokens."
            )
        self._conversation = conversation_of(model)
        self._gap = "\n" if gap is None and not self._conversation.opening else gap

    @property
    def notes(self) -> list[str]:
        return [f"{counted(self._cut, 'prompt')} over {self._limit} tokens lost the middle."] * bool(self._cut)

    def contexts(self, prompts: Sequence[str]) -> list[list[int]]:
        for prompt in set(prompts) - self._contexts.keys():
            encoded = self._conversation.prompt(prompt, self._limit)
            self._contexts[prompt] = encoded.ids
            self._cut += bool(encoded.cut_tokens)
        return [self._contexts[prompt] for prompt in prompts]

    def answers(self, texts: Sequence[str]) -> list[list[int]]:
        """As the model would have written them, with the end of their turn if there is room."""
        end = self._conversation.end
        return [[*self._conversation.reply(text, self._gap), *end][: self.most_tokens] for text in texts]

    def read(self, answers: Rows) -> list[str]:
        return [reply_text(self._model, answer).strip() for answer in answers]

    def draw(
        self, model: LanguageModel, prompts: Sequence[str], temperature: float = 1.0, progress: Progress = SILENT
    ) -> list[list[int]]:
        """An answer to each prompt, however many there are."""
        return [
            answer
            for part in self.parts(len(prompts))
            for answer in sample_answers(
                model, self.contexts(prompts[part]), self.most_tokens, temperature=temperature, progress=progress
            )
        ]

    def parts(self, rows: int) -> list[slice]:
        """Batches whose logits fit in memory."""
        size = max(1, min(512, _LOGITS_AT_ONCE // (self.most_tokens * self._model.config.vocab_size)))
        return [slice(start, start + size) for start in range(0, rows, size)]


def split_prompts(prompts: Sequence[str], seed: int) -> tuple[list[str], list[str]]:
    """The distinct prompts: those to train on, and a fifth held out."""
    distinct = sorted(set(prompts))
    if len(distinct) < FEWEST_PROMPTS:
        raise CutawayError(
            f"The data has {counted(len(distinct), 'different prompt')}, and {FEWEST_PROMPTS} are needed. Add more."
        )
    random.Random(seed).shuffle(distinct)
    held = round(_HELD_OUT * len(distinct))
    return distinct[held:], distinct[:held]


def require_same_tokens(base: LanguageModel, model: LanguageModel) -> None:
    sizes = [each.config.vocab_size for each in (base, model)]
    if sizes[0] != sizes[1] or base.tokenizer.get_vocab() != model.tokenizer.get_vocab():
        raise CutawayError(
            f"{base.name} and {model.name} have different vocabularies ({sizes[0]:,} and {sizes[1]:,} tokens), so "
            "they cannot score the same answers. Compare a model with one that was tuned from it."
        )
