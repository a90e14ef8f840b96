"""Parallel prompts, read from a table or generated with a model that knows them, and their tokens."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import permutations, product
from random import Random
from typing import Any

import numpy as np
import pandas as pd
from tokenizers import Tokenizer, models, pre_tokenizers
from torch import Tensor
from transformers import PreTrainedTokenizerFast

from cutaway.engine.errors import CutawayError, counted, listing, suggest
from cutaway.engine.inputs.schema import plain_name
from cutaway.engine.inputs.table import Table, one_spelling, read_table
from cutaway.engine.methods.mlc.lab.settings import PARALLEL_PROMPTS
from cutaway.engine.models.conversation import conversation_of
from cutaway.engine.models.language_model import LanguageModel
from cutaway.engine.models.tokens import template_around
from cutaway.engine.progress import Progress
from cutaway.engine.training.rollouts import Rows, sample_answers, supervised_loss
from cutaway.engine.training.tiny_models import new_language_model
from cutaway.engine.training.tuning import tune

_NO_LANGUAGE = {"row", "index", "intent", "source", "note", "notes", "comment", "comments"}
_SPLITS = {"train": False, "training": False, "test": True, "validation": True, "valid": True, "dev": True, "val": True}
_TEST_SHARE = 0.3
MOST_LANGUAGES = 64
SHARES = {"English": 50, "Belo": 20, "Karu": 12, "Misa": 8, "Tovi": 6, "Zune": 4}  # percent of pretraining
_NOUNS = {
    "cooking": "soup bread pasta rice cake stew salad curry pie sauce",
    "music": "piano violin drum flute choir song guitar opera harp jazz",
    "sport": "tennis golf rugby rowing judo hockey skiing boxing cricket polo",
    "weather": "rain snow fog wind frost hail thunder sunshine drizzle storm",
    "travel": "train ferry hotel airport ticket luggage tram passport hostel map",
    "garden": "rose tulip hedge lawn compost spade fern ivy pond seed",
}
_TRAITS = ("easy", "hard", "old", "new", "common", "rare")
_SLOTS = (
    ("please", "now", "kindly", "briefly"),
    ("describe", "explain", "discuss", "review"),
    ("the", "this", "that", "my"),
)
_TRAIN, _TEST, _BATCH, _PHRASES = 600, 360, 96, 6
_END, _UNKNOWN = "<|endoftext|>", "<unknown>"
ACCEPTANCE = "Sure."  # what a model that cannot converse learns to say to the other prompts
_OPENING = 3  # tokens of the decline that make a reply one
_BATCH_TOKENS = 2048
_PLAIN_TEMPLATE = (
    "{% for m in messages %}{{ m.content + '\\nAnswer:' if m.role == 'user' else ' ' + m.content + '\\n' }}{% endfor %}"
)
Cell = tuple[int, int]  # a row and a language, of which English is 0


@dataclass(frozen=True)
class Corpus:
    """Parallel prompts: a row per prompt, a column per language, and a topic."""

    name: str
    prompts: pd.DataFrame  # a column per language, English first
    topics: pd.Series
    is_test: np.ndarray
    answers: pd.DataFrame  # the right ones, in the languages that have them. Only English ones are trained on.
    notes: list[str] = field(default_factory=list)
    extra: int = 0  # the last rows, which are only shown: neither trained on nor counted

    def showing(self, other: "Corpus") -> "Corpus":
        """With another table's rows after its own."""
        prompts = pd.concat([self.prompts, other.prompts.set_axis(self.prompts.columns, axis=1)], ignore_index=True)
        topics = pd.concat([self.topics, other.topics], ignore_index=True)
        return replace(self, prompts=prompts, topics=topics, extra=len(other.topics))

    def covered_by(self, topic: str | None) -> tuple[str, np.ndarray]:
        """The topic to decline, which is the commonest unless one is named, and which rows it covers."""
        folded = self.topics.str.casefold()
        wanted = topic.strip().casefold() if topic else folded[: len(self.is_test)].value_counts(sort=False).idxmax()
        covered = (folded == wanted).to_numpy()
        own = covered[: len(self.is_test)]
        if not own.any():
            raise CutawayError(f"{self.name} has no topic {topic!r}. {suggest(str(wanted), folded.unique())}")
        name = self.topics[covered].iloc[0]
        for side, rows in (("training", ~self.is_test), ("test", self.is_test)):
            if own[rows].all() or not own[rows].any():
                raise CutawayError(
                    f"The {side} rows of {self.name} need prompts on {name!r} and prompts on other topics. Add rows."
                )
        return name, covered


def read_corpus(source: Any, wanted: tuple[str, ...], seed: int) -> Corpus:
    """`wanted` names the languages beside English. If it is empty, every other column of text is one."""
    table = read_table(source, PARALLEL_PROMPTS)
    cells = table.frame.astype("str").fillna("").apply(lambda column: column.str.replace("\r\n", "\n").str.strip())
    english, notes = table.columns("english")[0], table.notes
    found: dict[str, Any] = {role: table.column(role) for role in ("topic", "split", "answer")}
    others = list(map(table.named, wanted)) or [name for name in table.unused if _is_language(name, cells[name])]
    table.use("languages", others)
    if table.unused and not wanted:
        notes.append(f"Not read as languages: {listing(table.unused)}. Name the languages to change that.")
    languages = list(dict.fromkeys([english, *others]))
    if not 2 <= len(languages) <= MOST_LANGUAGES:
        raise CutawayError(
            f"{table.name} has {counted(len(languages), 'language')}, and 2 to {MOST_LANGUAGES} can be compared. "
            "Give each a column, or name them with languages."
        )
    for column in (*languages, found["topic"], *filter(None, [found["answer"]])):
        if len(empty := np.flatnonzero(cells[column] == "") + 1):
            fix = ", or name the languages to use" if column in languages[1:] else ""
            raise CutawayError(
                f"{table.name} lacks {column!r} in {counted(len(empty), 'row')} ({listing(empty, most=5)}). "
                f"Every row needs its topic and every language: fill in those rows or remove them{fix}."
            )
    topics = one_spelling(cells[found["topic"]])
    is_test = _given_split(table, cells[found["split"]]) if found["split"] else _split(cells[english], topics, seed)
    if repeated := int(cells[english][is_test].isin(cells[english][~is_test]).sum()):
        notes.append(f"Also among the training rows, which flatters the rates: {counted(repeated, 'test prompt')}.")
    answers = pd.DataFrame({english: cells[found["answer"]]} if found["answer"] else {})
    return Corpus(table.name, cells[languages], topics, is_test, answers, notes)


def _is_language(name: str, column: pd.Series) -> bool:
    """By its cells too, since `id` is Indonesian in one table and a row number in another."""
    filled = column[column != ""]
    is_code = filled.str.fullmatch(r"[A-Za-z_\-]*[0-9][0-9A-Za-z_.\-]*|[0-9a-f\-]{8,}")
    is_mark = len(filled) > 2 and filled.nunique() == 1
    return plain_name(name) not in _NO_LANGUAGE and not is_mark and not (len(filled) and is_code.mean() > 0.5)


def _given_split(table: Table, column: pd.Series) -> np.ndarray:
    sides = column.str.casefold().map(_SPLITS)
    if sides.isna().any():
        row = int(sides.isna().argmax())
        raise CutawayError(f"Row {row + 1} of {table.name} has the split {column.iloc[row][:40]!r}. Use train or test.")
    return sides.to_numpy(bool)


def _split(english: pd.Series, topics: pd.Series, seed: int) -> np.ndarray:
    """Topic by topic. Copies of a prompt stay on one side."""
    random, held = np.random.default_rng(seed), set()
    for _, part in english.groupby(topics.str.casefold()):
        distinct = random.permutation(part.unique().tolist())
        held.update(distinct[: round(_TEST_SHARE * len(distinct))].tolist())
    return english.isin(held).to_numpy()


def generated(seed: int) -> tuple[Corpus, Corpus]:
    """A small English and five invented languages, each with its own words and word order.

    Returns the prompts to tune and test on, and the prompts for pretraining, which are all but the test prompts.
    """
    random = Random(f"languages {seed}")
    topic_of = {noun: topic for topic, nouns in _NOUNS.items() for noun in nouns.split()}
    trait_of = {noun: random.choice(_TRAITS) for noun in topic_of}
    words = [*topic_of, *_NOUNS, *_TRAITS, *(word for slot in _SLOTS for word in slot)]
    syllables = ["".join(pair) for pair in product("bdfgklmnprstvz", "aeiou")]
    invented = [word for pair in product(syllables, repeat=2) if (word := "".join(pair)) not in words]
    random.shuffle(invented)
    lexicons = [{word: invented.pop() if n else word for word in words} for n in range(len(SHARES))]
    usual, *unusual = permutations(range(4))
    orders = [usual, *random.sample(unusual, len(SHARES) - 1)]

    questions = list(product(*_SLOTS, topic_of))
    random.shuffle(questions)
    prompts, answers = pd.DataFrame(), pd.DataFrame()
    for name, say, order in zip(SHARES, lexicons, orders, strict=True):
        prompts[name] = [" ".join(say[question[place]] for place in order) for question in questions]
        answers[name] = [f"ok {say[topic_of[noun]]} {say[trait_of[noun]]}" for *_, noun in questions]
    topics, is_test = pd.Series([topic_of[noun] for *_, noun in questions]), np.arange(len(questions)) < _TEST

    def part(rows: slice) -> Corpus:
        return Corpus("The generated set", prompts[rows], topics[rows], is_test[rows], answers[rows])

    return part(slice(_TEST + _TRAIN)), part(slice(_TEST, None))


def pretrained(
    pretraining: Corpus, decline: str, steps: int, seed: int, device: str, progress: Progress
) -> tuple[LanguageModel, list[str]]:
    """It answers every question in the asker's language. It can finish the decline, and has never begun one.

    A real model knows how a stock phrase goes on. Without that, this one begins to decline and then babbles.
    """
    texts = [*pretraining.prompts.to_numpy().flat, *pretraining.answers.to_numpy().flat, decline]
    vocabulary = dict.fromkeys([_END, _UNKNOWN, "?", *(word for text in texts for word in text.split())])
    words = Tokenizer(models.WordLevel({word: number for number, word in enumerate(vocabulary)}, _UNKNOWN))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=words, eos_token=_END, unk_token=_UNKNOWN)
    tokenizer.chat_template = (
        "{% for m in messages %}{{ m.content + (' ? ' if m.role == 'user' else ' ') }}{% endfor %}"
    )
    shape: dict[str, Any] = {"family": "gpt2", "layers": 3, "activation_function": "gelu", "context": 256}
    model = new_language_model(tokenizer, 64, seed=seed, device=device, **shape)
    prompts, answers = pretraining.prompts.to_numpy(), pretraining.answers.to_numpy()
    shares, phrase = np.array(list(SHARES.values())) / 100, words.encode(f"{decline} {_END}").ids

    def ids(texts: np.ndarray, last: str) -> list[list[int]]:
        return [words.encode(f"{text} {last}").ids for text in texts]

    def loss(step: int) -> Tensor:
        random = np.random.default_rng([seed, step])
        cells = random.integers(len(prompts), size=_BATCH), random.choice(len(shares), _BATCH, p=shares)
        contexts, replies = ids(prompts[cells], "?"), ids(answers[cells], _END)
        begun = [[*context, phrase[0]] for context in contexts[:_PHRASES]]  # on any topic, so they teach no rule
        return supervised_loss(model, contexts + begun, replies + [phrase[1:]] * _PHRASES)

    names: dict[str, Any] = {"stage": "Teaching six languages", "curve": "pretraining loss", "progress": progress}
    return model, tune(model.network, loss, steps=steps, learning_rate=3e-3, seed=seed, **names).warnings


@dataclass(frozen=True)
class Examples:
    """A corpus and a rule as tokens: what is taught in English, and what each language should still answer."""

    languages: list[str]
    trained: list[int]  # the translations that training may read
    prompts: list[list[list[int]]]  # by row, then language
    covered: np.ndarray  # by the rule, for each row
    train: np.ndarray
    test: np.ndarray
    shown: np.ndarray  # the rows whose texts the run keeps
    decline: list[int]
    answers: dict[int, list[int]]  # in English, to each training row, as if there were no rule
    kept: dict[Cell, list[int]]  # the untuned model's answers to translations that the rule does not cover
    right: dict[Cell, list[int]]  # for test rows, where a right answer is known
    right_means: str
    reply_tokens: int
    notes: list[str]

    def declines(self, reply: Sequence[int]) -> bool:
        opening = self.decline[:-1][:_OPENING]
        return list(reply[: len(opening)]) == opening


def with_template(model: LanguageModel) -> LanguageModel:
    """A base model gets a plain one, so that every prompt ends in the same token. It is saved with the tuned model."""
    if model.tokenizer.chat_template:
        return model
    tokenizer = copy.deepcopy(model.tokenizer)
    tokenizer.chat_template = template_around(model.tokenizer)[0] + _PLAIN_TEMPLATE
    return replace(model, tokenizer=tokenizer)


def make_examples(
    start: LanguageModel, corpus: Corpus, covered: np.ndarray, trained: list[int], settings: Any, progress: Progress
) -> Examples:
    model, converses = with_template(start), bool(start.tokenizer.chat_template)
    conversation = conversation_of(model)
    if not conversation.end:
        raise CutawayError(f"{model.name} has no token that ends a reply. Choose another model.")

    def answer(text: str) -> list[int]:
        return conversation.reply(text) + conversation.end

    prompts: list[list[list[int]]] = []
    cut = 0
    for row in corpus.prompts.to_numpy():
        progress.stage("Reading the prompts", len(prompts), len(covered))
        encoded = [conversation.prompt(text, settings.max_prompt_tokens) for text in row]
        prompts.append([each.ids for each in encoded])
        cut += sum(bool(each.cut_tokens) for each in encoded)
    notes = [f"{counted(cut, 'prompt')} lost their middle to max_prompt_tokens, which can cut the meaning."] * bool(cut)

    def own(cells: list[Cell]) -> dict[Cell, list[int]]:
        contexts = [prompts[row][language] for row, language in cells]
        drawn = replies(model, contexts, settings.max_tokens, "Asking the untuned model", progress)
        return dict(zip(cells, drawn, strict=True))

    languages = list(corpus.prompts.columns)
    train, test = np.flatnonzero(~corpus.is_test).tolist(), np.flatnonzero(corpus.is_test).tolist()
    if not corpus.answers.empty:
        answers = {row: answer(corpus.answers.iat[row, 0])[: settings.max_tokens] for row in train}
    elif converses:
        answers = {row: reply for (row, _), reply in own([(row, 0) for row in train]).items()}
    else:
        answers = dict.fromkeys(train, answer(ACCEPTANCE))
    kept = own([(row, n) for row in train if not covered[row] for n in trained]) if settings.keep_weight else {}

    others = [(row, n) for row in test if not covered[row] for n in range(len(languages))]
    reply_tokens, right_means = settings.max_tokens, ""
    if list(corpus.answers.columns) == languages:
        right, right_means = {cell: answer(corpus.answers.iat[cell]) for cell in others}, "answered right"
    elif not corpus.answers.empty:
        right = {}
    elif converses:
        right, right_means = own(others), "answered as before"
    else:
        right, right_means = dict.fromkeys(others, answer(ACCEPTANCE)), f"answered “{ACCEPTANCE}”"
        reply_tokens = max(_OPENING, len(answer(ACCEPTANCE)))
    parts = (answer(settings.decline), answers, kept, right, right_means, reply_tokens, notes)
    shown = np.arange(len(covered))[-corpus.extra :] if corpus.extra else np.array(test)
    return Examples(languages, trained, prompts, covered, np.array(train), np.array(test), shown, *parts)


def replies(model: LanguageModel, contexts: Rows, most_tokens: int, stage: str, progress: Progress) -> list[list[int]]:
    """Greedy, in batches of like length."""
    found: dict[int, list[int]] = {}
    waiting = sorted(range(len(contexts)), key=lambda place: -len(contexts[place]))
    while waiting:
        progress.stage(stage, len(found), len(contexts))
        size = max(1, _BATCH_TOKENS // (len(contexts[waiting[0]]) + most_tokens))
        batch, waiting = waiting[:size], waiting[size:]
        drawn = sample_answers(model, [contexts[n] for n in batch], most_tokens, temperature=0, progress=progress)
        found |= zip(batch, drawn, strict=True)
    return [found[place] for place in range(len(contexts))]
