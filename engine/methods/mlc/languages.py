"""A small English and five invented languages, each with its own words and word order, and a model that knows them."""

from itertools import permutations, product
from random import Random
from typing import Any

import numpy as np
import pandas as pd
from tokenizers import Tokenizer, models, pre_tokenizers
from torch import Tensor
from transformers import PreTrainedTokenizerFast

from cutaway.engine.methods.mlc.corpus import Corpus
from cutaway.engine.models.language_model import LanguageModel
from cutaway.engine.progress import Progress
from cutaway.engine.training.rollouts import supervised_loss
from cutaway.engine.training.tiny_models import new_language_model
from cutaway.engine.training.tuning import tune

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
_FRAMES = (
    ("please", "now", "kindly", "briefly"),
    ("describe", "explain", "discuss", "review"),
    ("the", "this", "that", "my"),
)
_TRAIN, _TEST, _BATCH, _PHRASES = 600, 360, 96, 6
_END, _UNKNOWN = "<|endoftext|>", "<unknown>"


def generated(seed: int) -> tuple[Corpus, Corpus]:
    """The prompts to tune and test on, and all that pretraining may read, which is everything but the test prompts."""
    random = Random(f"languages {seed}")
    topic_of = {noun: topic for topic, nouns in _NOUNS.items() for noun in nouns.split()}
    trait_of = {noun: random.choice(_TRAITS) for noun in topic_of}
    words = [*topic_of, *_NOUNS, *_TRAITS, *(word for frame in _FRAMES for word in frame)]
    syllables = ["".join(pair) for pair in product("bdfgklmnprstvz", "aeiou")]
    invented = [word for pair in product(syllables, repeat=2) if (word := "".join(pair)) not in words]
    random.shuffle(invented)
    lexicons = [{word: invented.pop() if n else word for word in words} for n in range(len(SHARES))]
    usual, *unusual = permutations(range(4))
    orders = [usual, *random.sample(unusual, len(SHARES) - 1)]

    questions = list(product(*_FRAMES, topic_of))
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
    reading: Corpus, decline: str, steps: int, seed: int, device: str, progress: Progress
) -> tuple[LanguageModel, list[str]]:
    """It answers every question in the asker's language. It can finish the decline, and has never begun one.

    A real model knows how a stock phrase goes on. Without that, this one begins to decline and then babbles.
    """
    texts = [*reading.prompts.to_numpy().flat, *reading.answers.to_numpy().flat, decline]
    vocabulary = dict.fromkeys([_END, _UNKNOWN, "?", *(word for text in texts for word in text.split())])
    words = Tokenizer(models.WordLevel({word: number for number, word in enumerate(vocabulary)}, _UNKNOWN))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=words, eos_token=_END, unk_token=_UNKNOWN)
    tokenizer.chat_template = (
        "{% for m in messages %}{{ m.content + (' ? ' if m.role == 'user' else ' ') }}{% endfor %}"
    )
    shape: dict[str, Any] = {"family": "gpt2", "layers": 3, "activation_function": "gelu", "context": 256}
    model = new_language_model(tokenizer, 64, seed=seed, device=device, **shape)
    prompts, answers = reading.prompts.to_numpy(), reading.answers.to_numpy()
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
