"""The models of one study: a weak one, teachers that know more, and students tuned from the weak one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from torch import Tensor
from transformers import PreTrainedTokenizerFast

from cutaway.engine.methods.transfer.language import LENGTH, Language
from cutaway.engine.models.generation import reply_text
from cutaway.engine.models.language_model import LanguageModel
from cutaway.engine.progress import Progress
from cutaway.engine.training.rollouts import answer_log_probs, sample_answers, supervised_loss
from cutaway.engine.training.tiny_models import new_language_model
from cutaway.engine.training.tunable import Tunable, make_tunable
from cutaway.engine.training.tuning import tune

_SURE = np.log(0.5)


def tiny_model(language: Language, seed: int, device: str) -> Tunable:
    words = {word: n for n, word in enumerate(["<unknown>", "<end>", "=", *language.source, *language.target])}
    reader = Tokenizer(models.WordLevel(words, "<unknown>"))
    reader.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=reader, unk_token="<unknown>", eos_token="<end>")
    model = new_language_model(tokenizer, 64, family="gpt2", seed=seed, device=device, activation_function="relu")
    return make_tunable(model, lora_rank=0)


@dataclass
class School:
    language: Language
    tunable: Tunable
    batch: int
    learning_rate: float
    seed: int
    progress: Progress
    name: str  # tells this study's stages from another seed's
    warnings: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        tokenizer = self.tunable.model.tokenizer
        self._word = cache(lambda word: tokenizer(" " + word, add_special_tokens=False).input_ids)
        self._most_tokens = LENGTH * max(len(self._word(word)) for word in self.language.target)

    def teach(self, known: float, steps: int) -> LanguageModel:
        """Go on training until the model knows this share of the dictionary. Only these models see the true one."""

        def loss(step: int) -> Tensor:
            random = np.random.default_rng([self.seed, round(known * 1000), step])
            sentences = self.language.draw(None, self.batch, random)
            answers = map(self.language.translation, self.language.garble(sentences, known, random))
            return supervised_loss(self.tunable.model, self._requests(sentences), list(map(self._encode, answers)))

        self._tune(f"Teaching {known:.0%} of the dictionary", loss, steps)
        return self.tunable.snapshot()

    def answer(self, model: LanguageModel, sentences: np.ndarray) -> list[list[int]]:
        requests, found = self._requests(sentences), []
        for start in range(0, len(requests), size := 8 * self.batch):
            part = requests[start : start + size]
            found += sample_answers(model, part, self._most_tokens, temperature=0, progress=self.progress)
        # Answers are trained without an end, so what follows the fifth word is cut.
        return [self._encode(" ".join(reply_text(model, row).split()[:LENGTH])) or row[:1] for row in found]

    def read(self, answers: Sequence[list[int]]) -> np.ndarray:
        return self.language.read([reply_text(self.tunable.model, row) for row in answers])

    def memories(self, weak: LanguageModel, sentences: np.ndarray) -> list[tuple[list[int], list[int], list[bool]]]:
        """The weak model's own answers, and which of their tokens it is sure of. Replayed, they stop forgetting."""
        requests, answers, sure = self._requests(sentences), self.answer(weak, sentences), []
        for start in range(0, len(requests), size := 4 * self.batch):
            with weak.in_use():
                scores = answer_log_probs(weak, requests[start : start + size], answers[start : start + size])
            sure += (scores > _SURE).tolist()
        return [
            (request, answer, kept[: len(answer)])
            for request, answer, kept in zip(requests, answers, sure, strict=True)
        ]

    def student(
        self,
        label: str,
        weak: LanguageModel,
        sentences: np.ndarray,
        answers: list[list[int]],
        memories: list[Any],
        steps: int,
    ) -> LanguageModel:
        """The weak model, tuned on a teacher's answers. With nothing to tune on, it stays as it was."""
        self.tunable.rewind(weak)
        model = self.tunable.model
        lessons = [
            (request, answer, [True] * len(answer))
            for request, answer in zip(self._requests(sentences), answers, strict=True)
        ]
        replayed = self.batch // 2 * bool(memories)

        def loss(step: int) -> Tensor:
            random = np.random.default_rng([self.seed, step])
            rows = [lessons[n] for n in random.integers(len(lessons), size=self.batch - replayed)]
            rows += [memories[n] for n in random.integers(len(memories) or 1, size=replayed)]
            scores = answer_log_probs(model, [row[0] for row in rows], [row[1] for row in rows])
            counted = torch.tensor(
                [row[2] + [False] * (scores.shape[1] - len(row[2])) for row in rows], device=model.device
            )
            return -(scores * counted).sum() / counted.sum()

        if lessons:
            self._tune(f"Tuning a student on {label}", loss, steps)
        return model

    def _tune(self, stage: str, loss: Callable[[int], Tensor], steps: int) -> None:
        options: dict[str, Any] = {"learning_rate": self.learning_rate, "seed": self.seed, "progress": self.progress}
        self.warnings += tune(
            self.tunable.model.network, loss, stage=stage + self.name, steps=steps, curve=None, **options
        ).warnings

    def _requests(self, sentences: np.ndarray) -> list[list[int]]:
        return [self._encode(self.language.request(sentence)) for sentence in sentences]

    def _encode(self, text: str) -> list[int]:
        return [token for word in text.split() for token in self._word(word)]
