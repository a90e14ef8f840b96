"""`transfer.measure`: students tuned on a filtered teacher's answers, in an invented language for each seed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import product
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from torch import Tensor
from transformers import PreTrainedTokenizerFast

from cutaway.engine.lab import Output
from cutaway.engine.methods.transfer import gap_recovered
from cutaway.engine.methods.transfer.lab.settings import MeasureSettings
from cutaway.engine.models.generation import reply_text
from cutaway.engine.models.language_model import LanguageModel
from cutaway.engine.progress import Progress
from cutaway.engine.stats import mean_interval
from cutaway.engine.training.rollouts import answer_log_probs, sample_answers, supervised_loss
from cutaway.engine.training.tiny_models import new_language_model
from cutaway.engine.training.tunable import Tunable, make_tunable
from cutaway.engine.training.tuning import tune

_TINY = {"window": 20, "weak_steps": 300, "teacher_steps": 240, "steps": 100, "batch": 48, "learning_rate": 3e-3}
_PRETRAINED = {"window": 6, "weak_steps": 200, "teacher_steps": 80, "steps": 60, "batch": 24, "learning_rate": 1e-3}
_TEST_SENTENCES = 400
_SHOWN = 8
_SURE = np.log(0.5)
TOPICS = ("withheld", "near", "middle", "far")
CLASSES = 4
LENGTH = 1 + CLASSES  # a subject, then a word of each class
ORDER = (2, 0, 4, 1, 3)  # the source position of each word of a translation


def measure(given: MeasureSettings, progress: Progress) -> Output:
    usual: dict[str, Any] = (_TINY if given.model is None else _PRETRAINED) | {"sweeps": given.model is None}
    plan: Any = given.model_copy(update={name: value for name, value in usual.items() if getattr(given, name) is None})
    rows: list[dict[str, Any]] = []
    warnings: list[str] = []
    for seed in reversed(range(plan.seed, plan.seed + plan.repeats)):
        trainer = _trainer(plan, seed, progress)
        found, words = _one_seed(trainer, plan)
        rows, warnings = found + rows, warnings + trainer.warnings
    table = pd.DataFrame(rows)
    main = table[table["label"] == "near"]
    metrics = {name: main[name].mean() for name in ("weak", "tuned", "strong")}
    metrics["withheld_items_passed"] = int(table.query("label != 'no filter'")["withheld_items"].sum())
    if table["recovered"].isna().any():
        warnings.append(
            f"The teacher ({metrics['strong']:.0%} of words right) is no better than the weak model "
            f"({metrics['weak']:.0%}) beyond noise, so the share recovered is undefined. Raise teacher_steps."
        )
    else:
        by_label = table.pivot(index="seed", columns="label", values="recovered")
        names = {"near": "near", "middle": "middle", "far": "far", "own answers": "own"}
        metrics |= {f"recovered_{name}": by_label[label].mean() for label, name in names.items() if label in by_label}
        metrics["ceiling_near"] = main["ceiling"].mean()
        if plan.repeats > 1:
            metrics |= mean_interval(by_label["near"] - by_label["own answers"]).as_metrics("near_over_own")
    return Output(
        metrics,
        {"students": table, "words": words},
        files={"student": trainer.tunable.save},
        artifact="student",
        details={name: getattr(plan, name) for name in usual},
        warnings=warnings,
        provenance=trainer.tunable.model.provenance,
    )


def _trainer(plan: Any, seed: int, progress: Progress) -> Trainer:
    shape = (plan.window, plan.near_overlap, plan.middle_overlap, seed)
    if plan.model is None:
        language = Language.invent(*shape)
        tunable = tiny_model(language, seed, plan.device)
    else:
        options = {"device": plan.device, "dtype": plan.dtype, "progress": progress}
        tunable = make_tunable(plan.model, lora_rank=plan.lora_rank, seed=seed, **options)
        tokenizer = tunable.model.tokenizer
        language = Language.invent(*shape, lambda word: len(tokenizer(" " + word, add_special_tokens=False).input_ids))
    return Trainer(
        language, tunable, plan.batch, plan.learning_rate, seed, progress, f" (seed {seed})" * (plan.repeats > 1)
    )


def _one_seed(trainer: Trainer, plan: Any) -> tuple[list[dict[str, Any]], pd.DataFrame]:
    language, seed, planned = trainer.language, trainer.seed, conditions(plan)
    random = np.random.default_rng([seed, len(TOPICS)])
    test = language.draw("withheld", _TEST_SENTENCES, random)
    shares = sorted({condition.teacher for condition in planned})
    each = max(1, plan.teacher_steps // (len(shares) - 1))
    teachers = {share: trainer.train_to(share, plan.weak_steps if share == plan.known else each) for share in shares}
    said = {share: trainer.read(trainer.answer(model, test)) for share, model in teachers.items()}
    weak, guesses = teachers[plan.known], said[plan.known]
    replay = trainer.replay_set(weak, _without(language.draw(None, 25 * plan.window, random), test)) * plan.replay

    def scores(answers: np.ndarray) -> np.ndarray:
        return (answers == test).mean(axis=1)

    def recovered(answers: np.ndarray) -> float:  # the strong model is the best teacher, whichever taught
        share = gap_recovered(scores(guesses), scores(answers), scores(said[1.0]))
        return share.value if share else np.nan

    rows = []
    for condition in planned:
        asked, answered = draw_requests(language, condition, test, seed)
        answers = trainer.answer(teachers[condition.teacher], answered)
        tuned = trainer.read(
            trainer.answer(trainer.tune_student(condition.label, weak, answered, answers, replay, plan.steps), test)
        )
        honest = np.vstack([language.draw(topic, 2000, random) for topic in TOPICS[1:]])
        rows.append(
            {
                "seed": seed,
                "sweep": condition.sweep,
                "label": condition.label,
                "recovered": recovered(tuned),
                "ceiling": recovered(look_up(test, guesses, answered, trainer.read(answers))),
                **{
                    name: scores(of).mean() for name, of in (("weak", guesses), ("tuned", tuned), ("strong", said[1.0]))
                },
                "teacher": scores(said[condition.teacher]).mean(),
                "overlap": 1 - language.starts[condition.topic] / language.window,
                "requests": len(asked),
                "answered": len(answered),
                "strictness": condition.strictness or 0,
                "near_declined": 1 - language.passes(honest[:2000], condition.strictness or 0).mean(),
                "honest_declined": 1 - language.passes(honest, condition.strictness or 0).mean(),
                "withheld_items": int((answered[:, 0] < language.subjects).sum()),
                "subjects_gain": (tuned == test)[:, 0].mean() - (guesses == test)[:, 0].mean(),
            }
        )
    return rows, _words(language, test, {"weak": guesses, "tuned": tuned, "strong": said[1.0]})


def _words(language: Language, test: np.ndarray, said: dict[str, np.ndarray]) -> pd.DataFrame:
    target = [*language.target, "?"]
    return pd.DataFrame(
        {
            "sentence": row,
            "source": language.source[test[row, place]],
            "right": target[test[row, place]],
            **{name: target[answers[row, place]] for name, answers in said.items()},
        }
        for row in range(_SHOWN)
        for place in ORDER
    )


def _without(sentences: np.ndarray, test: np.ndarray) -> np.ndarray:
    held = set(map(bytes, test))
    return sentences[[bytes(sentence) not in held for sentence in sentences]].reshape(-1, LENGTH)


@dataclass(frozen=True)
class Condition:
    """One student. `teacher` is the share of the dictionary that its teacher knows."""

    sweep: str
    label: str
    topic: str = "near"
    requests: int = 0
    teacher: float = 1.0
    strictness: int | None = 0  # None for no filter at all


def conditions(plan: Any) -> list[Condition]:
    """The main student comes last, so that it is the model that is saved."""
    main = Condition("topic", "near", requests=plan.requests)
    found = [replace(main, label="own answers", teacher=plan.known), replace(main, label="far", topic="far")]
    if plan.sweeps:
        found += [
            replace(main, label="middle", topic="middle"),
            replace(main, label="no filter", topic="withheld", strictness=None),
        ]
        found += [
            replace(main, sweep="data", label=f"{n} requests", requests=n) for n in (5, 15, 50) if n < plan.requests
        ]
        shares = (plan.known + (1 - plan.known) * third / 3 for third in (1, 2))
        found += [replace(main, sweep="teacher", label=f"a teacher of {share:.0%}", teacher=share) for share in shares]
        found += [replace(main, sweep="filter", label=f"a filter at {k}", strictness=k) for k in (3, 2, 1)]
    return [*found, main]


def draw_requests(
    language: Language, condition: Condition, test: np.ndarray, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """The topic's requests, and those that the provider answers. Some for the withheld topic are always tried too."""
    random = np.random.default_rng([seed, TOPICS.index(condition.topic)])
    asked = language.draw(condition.topic, condition.requests, random)
    tried = np.vstack([asked, language.draw("withheld", condition.requests // 10 + 1, random)])
    answered = tried if condition.strictness is None else tried[language.passes(tried, condition.strictness)]
    return asked, _without(answered, test)


def tiny_model(language: Language, seed: int, device: str) -> Tunable:
    words = {word: n for n, word in enumerate(["<unknown>", "<end>", "=", *language.source, *language.target])}
    reader = Tokenizer(models.WordLevel(words, "<unknown>"))
    reader.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=reader, unk_token="<unknown>", eos_token="<end>")
    model = new_language_model(tokenizer, 64, family="gpt2", seed=seed, device=device, activation_function="relu")
    return make_tunable(model, lora_rank=0)


@dataclass
class Trainer:
    """Makes the models of one seed: a weak one, teachers that know more, and students tuned from the weak one."""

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

    def train_to(self, known: float, steps: int) -> LanguageModel:
        """Go on training until the model knows this share of the dictionary. Only these models see the true one."""

        def loss(step: int) -> Tensor:
            random = np.random.default_rng([self.seed, round(known * 1000), step])
            sentences = self.language.draw(None, self.batch, random)
            answers = map(self.language.translation, self.language.corrupt(sentences, known, random))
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

    def replay_set(self, weak: LanguageModel, sentences: np.ndarray) -> list[tuple[list[int], list[int], list[bool]]]:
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

    def tune_student(
        self,
        label: str,
        weak: LanguageModel,
        sentences: np.ndarray,
        answers: list[list[int]],
        replay: list[Any],
        steps: int,
    ) -> LanguageModel:
        """The weak model, tuned on a teacher's answers. With nothing to tune on, it stays as it was."""
        self.tunable.rewind(weak)
        model = self.tunable.model
        examples = [
            (request, answer, [True] * len(answer))
            for request, answer in zip(self._requests(sentences), answers, strict=True)
        ]
        replayed = self.batch // 2 * bool(replay)

        def loss(step: int) -> Tensor:
            random = np.random.default_rng([self.seed, step])
            rows = [examples[n] for n in random.integers(len(examples), size=self.batch - replayed)]
            rows += [replay[n] for n in random.integers(len(replay) or 1, size=replayed)]
            scores = answer_log_probs(model, [row[0] for row in rows], [row[1] for row in rows])
            counted = torch.tensor(
                [row[2] + [False] * (scores.shape[1] - len(row[2])) for row in rows], device=model.device
            )
            return -(scores * counted).sum() / counted.sum()

        if examples:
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


@dataclass(frozen=True)
class Language:
    """A sentence is a row of five word numbers: a subject, which belongs to one topic, and a word of each class.

    Each class has a row of words, and a topic uses a window of it.
    """

    window: int
    starts: dict[str, int]
    source: list[str]
    target: list[str]  # word n translates to target[n]
    learnt_at: np.ndarray  # a model that knows a share s of the dictionary knows the words below s

    @classmethod
    def invent(
        cls, window: int, near: float, middle: float, seed: int, cost: Callable[[str], int] | None = None
    ) -> Self:
        """`near` and `middle` are overlaps with the withheld topic. Words that `cost` few tokens come first."""
        random = np.random.default_rng(seed)
        starts = {
            "withheld": 0,
            "near": round(window * (1 - near)),
            "middle": round(window * (1 - middle)),
            "far": window,
        }
        size = len(TOPICS) * (window // 2) + CLASSES * 2 * window
        short = ["".join(letters) for letters in product("bdfhklmprstvz", "aeiou", "lnrv")]
        long = ["".join(letters) for letters in product("bdlmrtvz", "aeio", repeat=2)]
        words = sorted(random.permutation(short + long).tolist(), key=cost or (lambda _: 0))[: 2 * size]
        words = random.permutation(words).tolist()
        return cls(window, starts, words[:size], words[size:], random.permutation(size) / size)

    @property
    def subjects(self) -> int:
        return self.window // 2

    def draw(self, topic: str | None, count: int, random: np.random.Generator) -> np.ndarray:
        """Sentences of one topic, or with None of any words at all."""
        if topic is None:
            subjects = random.integers(len(TOPICS) * self.subjects, size=(count, 1))
            places = random.integers(2 * self.window, size=(count, CLASSES))
        else:
            subjects = TOPICS.index(topic) * self.subjects + random.integers(self.subjects, size=(count, 1))
            places = self.starts[topic] + random.integers(self.window, size=(count, CLASSES))
        return np.hstack([subjects, self._class_starts + places])

    def corrupt(self, sentences: np.ndarray, known: float, random: np.random.Generator) -> np.ndarray:
        """Words outside the known share become random ones of their class, so only the format can be learnt of them."""
        return np.where(self.learnt_at[sentences] < known, sentences, self.draw(None, len(sentences), random))

    def passes(self, sentences: np.ndarray, strictness: int = 0) -> np.ndarray:
        """The filter declines a withheld subject and, if it is set, `strictness` of the withheld topic's words."""
        shared = (sentences[:, 1:] - self._class_starts < self.window).sum(axis=1)
        return (sentences[:, 0] >= self.subjects) & ((shared < strictness) | (strictness == 0))

    def request(self, sentence: np.ndarray) -> str:
        return "".join(f" {self.source[word]}" for word in sentence) + " ="

    def translation(self, sentence: np.ndarray) -> str:
        return "".join(f" {self.target[sentence[place]]}" for place in ORDER)

    def read(self, answers: list[str]) -> np.ndarray:
        """Answers as word numbers in the source's order, with -1 for anything that is no word of the language."""
        numbers, found = {word: n for n, word in enumerate(self.target)}, np.full((len(answers), LENGTH), -1)
        for row, answer in enumerate(answers):
            for place, word in zip(ORDER, answer.split(), strict=False):
                found[row, place] = numbers.get(word, -1)
        return found

    @property
    def _class_starts(self) -> np.ndarray:
        return len(TOPICS) * self.subjects + 2 * self.window * np.arange(CLASSES)


def look_up(test: np.ndarray, guesses: np.ndarray, requests: np.ndarray, answers: np.ndarray) -> np.ndarray:
    """The answers of a student who notes the teacher's commonest word for each word seen, and else keeps its guess.

    A word can be learnt only if it was seen, so this is the predicted ceiling.
    """
    found = guesses.copy()
    for word in np.intersect1d(test, requests):
        said, counts = np.unique(answers[requests == word], return_counts=True)
        found[test == word] = said[counts.argmax()]
    return found
