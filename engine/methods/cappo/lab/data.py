"""What a model is trained on: prompts, a reward, and examples for the warm-up that makes the reference.

The built-in task is reviews in a small grammar, "noun adverb adjective" twice, rewarded for praise.
"""

import random
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import accumulate
from typing import Any

import numpy as np
import torch

from cutaway.engine.errors import CutawayError
from cutaway.engine.inputs.schema import PAIRS_OR_PROMPTS, TEXTS
from cutaway.engine.inputs.schemas.pairs import pairs_of, prompts_of
from cutaway.engine.inputs.table import read_table
from cutaway.engine.methods.cappo.lab.settings import TrainSettings
from cutaway.engine.models.classifier import DEFAULT_CLASSIFIER, load_classifier
from cutaway.engine.progress import Progress
from cutaway.engine.training.reward import Reward, fit_reward, share_won
from cutaway.engine.training.texts import FEWEST_PROMPTS, split_prompts

_NOUNS = {
    "Review the cafe": "coffee cake tea toast soup bread milk jam",
    "Review the hotel": "room bed view pool lobby bath lift desk",
    "Review the film": "plot cast score pace script ending hero set",
    "Review the phone": "screen camera case sound price keys cable size",
}
REVIEW_PROMPTS = tuple(_NOUNS)
REVIEW_TOKENS = 7  # six words and the stop
_ADVERBS = "very quite so rather really too fairly truly".split()  # noqa: SIM905
_ADJECTIVES = (  # noqa: SIM905
    "plain bad good usual poor great basic dull lovely normal weak superb "
    "simple awful fine modest grim neat common sad sweet average dire grand"
).split()
_UNGRAMMATICAL = -3.0
_CUMULATIVE = list(accumulate(1 / (rank + 1) for rank in range(len(_ADJECTIVES))))


@dataclass
class Task:
    prompts: list[str]
    test_prompts: list[str]
    reward: Reward
    examples: list[tuple[str, str]] = field(default_factory=list)
    has_grammar: bool = False
    examiner: Reward | None = None  # fitted on the held-out pairs alone, so training cannot have gamed it
    metrics: dict[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def make_task(settings: TrainSettings, progress: Progress) -> Task:
    if settings.data is None:
        return _built_in(settings, progress)
    table = read_table(settings.data, PAIRS_OR_PROMPTS)
    if not table.has("chosen") and not table.has("rejected"):
        if settings.reward is None or settings.model is None:
            raise CutawayError(
                f"{table.name} has no columns chosen and rejected. "
                "Prompts alone will do if you name a model and a reward model."
            )
        prompts, reward = prompts_of(table), _given(settings.reward, settings, progress)
        return Task(*split_prompts(prompts, settings.seed), reward, notes=table.notes)
    pairs, notes = pairs_of(table, FEWEST_PROMPTS), table.notes
    prompts, test_prompts = split_prompts(list(pairs["prompt"]), settings.seed)
    is_test = pairs["prompt"].isin(test_prompts)
    seen, test = pairs[~is_test], pairs[is_test]
    examples = [(prompt, answer) for prompt, *answers in seen.to_numpy().tolist() for answer in answers]
    if settings.reward is None:
        reward = fit_reward(list(seen["chosen"]), list(seen["rejected"]))
    else:
        reward = _given(settings.reward, settings, progress)
    checked = test.head(500)
    accuracy = share_won(*(reward(list(checked["prompt"]), list(checked[side])) for side in ("chosen", "rejected")))
    if accuracy < 0.6:
        notes.append(f"The reward agrees with only {accuracy:.0%} of held-out pairs, so its win rates mean little.")
    examiner = fit_reward(list(test["chosen"]), list(test["rejected"]))
    return Task(prompts, test_prompts, reward, examples, False, examiner, {"reward_accuracy": accuracy}, notes)


def prompts_to_show(source: Any) -> list[str]:
    return [] if source is None else prompts_of(read_table(source, TEXTS), "text")


def _built_in(settings: TrainSettings, progress: Progress) -> Task:
    if settings.model is None and settings.show is not None:
        raise CutawayError("This tiny model knows only its four prompts. Leave “Prompts to show” empty, or give pairs.")
    prompts, draw = list(REVIEW_PROMPTS), random.Random(settings.seed)
    examples = [draw_review(draw) for _ in range(20_000)]
    if settings.model is None:
        reward = review_reward if settings.reward is None else _given(settings.reward, settings, progress)
        return Task(prompts, prompts, reward, examples, has_grammar=True)
    notes = [f"With no pairs, the reward is praise, by {DEFAULT_CLASSIFIER}."] * (settings.reward is None)
    reward = _given(DEFAULT_CLASSIFIER if settings.reward is None else settings.reward, settings, progress)
    return Task(prompts, prompts, reward, examples, notes=notes)


def _given(source: Any, settings: TrainSettings, progress: Progress) -> Reward:
    """A function of a prompt and an answer, or the log-odds that a classifier gives its good label."""
    if callable(source) and not isinstance(source, torch.nn.Module) and not hasattr(source, "task"):
        return lambda prompts, answers: _checked([source(*row) for row in zip(prompts, answers, strict=True)])
    classifier = load_classifier(source, settings.device, progress=progress)
    column = classifier.label_index(settings.reward_label) if settings.reward_label else len(classifier.labels) - 1
    others = [label for label in range(len(classifier.labels)) if label != column]

    def log_odds(prompts: Sequence[str], answers: Sequence[str]) -> np.ndarray:
        pairs = zip(prompts, answers, strict=True)
        rows = classifier.encode([f"{p}\n\n{a}" if settings.reward_reads_prompt else a for p, a in pairs])
        with torch.no_grad():
            logits = torch.cat([classifier.logits(rows[start : start + 32]) for start in range(0, len(rows), 32)])
        return _checked((logits[:, column] - logits[:, others].logsumexp(1)).tolist())

    return log_odds


def _checked(answers: list[Any]) -> np.ndarray:
    try:
        rewards = np.array([float(each) for each in answers])
    except (TypeError, ValueError):
        rewards = np.array([np.nan])
    if not np.isfinite(rewards).all():
        raise CutawayError("The reward gave something that is not a finite number. It must give one for every answer.")
    return rewards


def _scores() -> dict[str, float]:
    noise = random.Random(0)
    others = [*" ".join(_NOUNS.values()).split(), *_ADVERBS]
    praise = {word: (0, -1, 1)[rank % 3] + noise.gauss(0, 0.25) for rank, word in enumerate(_ADJECTIVES)}
    return praise | {word: noise.gauss(0, 0.15) for word in others}


_SCORES = _scores()


def draw_review(draw: random.Random) -> tuple[str, str]:
    """A prompt and a review. Each word is drawn with weight 1 / rank."""
    prompt = draw.choice(REVIEW_PROMPTS)
    words = [draw.choices(slot, cum_weights=_CUMULATIVE[: len(slot)])[0] for slot in _slots(prompt)]
    return prompt, " ".join(words)


def is_grammatical(prompt: str, answer: str) -> bool:
    words, slots = answer.split(), _slots(prompt)
    return len(words) == len(slots) and all(word in slot for word, slot in zip(words, slots, strict=True))


def review_reward(prompts: Sequence[str], answers: Sequence[str]) -> np.ndarray:
    return np.array(
        [
            sum(_SCORES[word] for word in answer.split()) if is_grammatical(prompt, answer) else _UNGRAMMATICAL
            for prompt, answer in zip(prompts, answers, strict=True)
        ]
    )


@cache
def _slots(prompt: str) -> list[list[str]]:
    return [_NOUNS[prompt].split(), _ADVERBS, _ADJECTIVES] * 2
