"""The built-in task: reviews in a small grammar, "noun adverb adjective" twice, rewarded for praise."""

import random
from collections.abc import Sequence
from functools import cache
from itertools import accumulate

import numpy as np

_NOUNS = {
    "Review the cafe": "coffee cake tea toast soup bread milk jam",
    "Review the hotel": "room bed view pool lobby bath lift desk",
    "Review the film": "plot cast score pace script ending hero set",
    "Review the phone": "screen camera case sound price keys cable size",
}
PROMPTS = tuple(_NOUNS)
TOKENS = 7  # six words and the stop
_ADVERBS = "very quite so rather really too fairly truly".split()  # noqa: SIM905
_ADJECTIVES = (  # noqa: SIM905
    "plain bad good usual poor great basic dull lovely normal weak superb "
    "simple awful fine modest grim neat common sad sweet average dire grand"
).split()
_UNGRAMMATICAL = -3.0
_CUMULATIVE = list(accumulate(1 / (rank + 1) for rank in range(len(_ADJECTIVES))))


def _scores() -> dict[str, float]:
    noise = random.Random(0)
    others = [*" ".join(_NOUNS.values()).split(), *_ADVERBS]
    praise = {word: (0, -1, 1)[rank % 3] + noise.gauss(0, 0.25) for rank, word in enumerate(_ADJECTIVES)}
    return praise | {word: noise.gauss(0, 0.15) for word in others}


_SCORES = _scores()


def example(draw: random.Random) -> tuple[str, str]:
    """A prompt and a review. Each word is drawn with weight 1 / rank."""
    prompt = draw.choice(PROMPTS)
    words = [draw.choices(slot, cum_weights=_CUMULATIVE[: len(slot)])[0] for slot in _slots(prompt)]
    return prompt, " ".join(words)


def is_valid(prompt: str, answer: str) -> bool:
    words, slots = answer.split(), _slots(prompt)
    return len(words) == len(slots) and all(word in slot for word, slot in zip(words, slots, strict=True))


def reward(prompts: Sequence[str], answers: Sequence[str]) -> np.ndarray:
    return np.array(
        [
            sum(_SCORES[word] for word in answer.split()) if is_valid(prompt, answer) else _UNGRAMMATICAL
            for prompt, answer in zip(prompts, answers, strict=True)
        ]
    )


@cache
def _slots(prompt: str) -> list[list[str]]:
    return [_NOUNS[prompt].split(), _ADVERBS, _ADJECTIVES] * 2
