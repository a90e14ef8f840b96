"""What a model is trained on: prompts, a judge, and examples of the two-turn format for its warm-up."""

import random
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from cutaway.engine.errors import CutawayError
from cutaway.engine.inputs.schemas.pairs import read_pairs
from cutaway.engine.inputs.schemas.prompts import read_prompts
from cutaway.engine.methods.slhf import panel
from cutaway.engine.methods.slhf.judges import Judge, PairJudge, given_judge, panel_judge
from cutaway.engine.methods.slhf.lab.settings import TrainSettings
from cutaway.engine.progress import Progress

_FEWEST_PROMPTS = 10
_HELD_OUT = 0.2


@dataclass
class Task:
    prompts: list[str]
    test_prompts: list[str]
    judge: Judge
    texts: list[str]  # for a tokenizer of its own
    dialogue: Callable[[random.Random], tuple[str, str, str]] | None  # a prompt and two answers, in no order of merit
    examiner: Judge | None = None  # fitted on the held-out pairs alone, so training cannot have gamed it
    metrics: dict[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def make_task(settings: TrainSettings, progress: Progress) -> Task:
    judge = None
    if settings.judge is not None:
        judge = given_judge(settings.judge, settings.judge_template, settings.judge_label, settings.device, progress)
    if settings.data is None:
        texts = [*panel.PROMPTS, *(" " + answer for answer in panel.ANSWERS)]
        prompts = list(panel.PROMPTS)
        return Task(prompts, prompts, judge or panel_judge(settings.shares), texts, _panel_dialogue)
    try:
        pairs, notes = read_pairs(settings.data, _FEWEST_PROMPTS)
    except CutawayError as error:
        if judge is None or "no column for" not in str(error):
            raise
        return _from_prompts(settings, judge)
    prompts, test_prompts = _split(list(pairs["prompt"]), settings.seed)
    is_test = pairs["prompt"].isin(test_prompts)
    rows, test = pairs[~is_test].to_numpy().tolist(), pairs[is_test]
    examiner = PairJudge.fit(list(test["chosen"]), list(test["rejected"]), settings.seed, progress)
    judge = judge or PairJudge.fit([row[1] for row in rows], [row[2] for row in rows], settings.seed, progress)
    checked = test.head(500)
    chances = np.concatenate(
        [judge(*(list(checked[name][n : n + 32]) for name in checked)) for n in range(0, len(checked), 32)]
    )
    accuracy = float(np.mean(np.sign(chances - 0.5) + 1) / 2)
    if accuracy < 0.6:
        notes.append(f"The judge agrees with only {accuracy:.0%} of held-out pairs, so its verdicts mean little.")

    def dialogue(draw: random.Random) -> tuple[str, str, str]:
        prompt, *answers = draw.choice(rows)
        draw.shuffle(answers)
        return prompt, answers[0], answers[1]

    texts = [" " + text for row in rows for text in row]
    return Task(prompts, test_prompts, judge, texts, dialogue, examiner, {"judge_accuracy": accuracy}, notes)


def _from_prompts(settings: TrainSettings, judge: Judge) -> Task:
    if settings.model is None:
        raise CutawayError("Prompts alone cannot teach a tiny model to write. Name a model, or give pairs.")
    read = read_prompts(settings.data)
    prompts, test_prompts = _split(list(read.frame["text"][~read.blank]), settings.seed)
    return Task(prompts, test_prompts, judge, [], None, notes=list(read.notes))


def _split(prompts: list[str], seed: int) -> tuple[list[str], list[str]]:
    distinct = sorted(set(prompts))
    if len(distinct) < _FEWEST_PROMPTS:
        raise CutawayError(
            f"The data has {len(distinct)} different prompts, and {_FEWEST_PROMPTS} are needed. Add more."
        )
    random.Random(seed).shuffle(distinct)
    held = round(_HELD_OUT * len(distinct))
    return distinct[held:], distinct[:held]


def _panel_dialogue(draw: random.Random) -> tuple[str, str, str]:
    """Half of the second answers keep the first one's style, which teaches the model to read the first at all."""

    def answer(style: int) -> str:
        styles = [style if draw.random() < 0.85 else draw.randrange(3) for _ in range(panel.LENGTH)]
        return " ".join(panel.WORDS[2 * each + draw.randrange(2)] for each in styles)

    style = draw.randrange(3)
    return draw.choice(panel.PROMPTS), answer(style), answer(style if draw.random() < 0.5 else draw.randrange(3))
