"""A corpus and a rule as tokens: what is taught in English, and what each language should still answer."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from torch import Tensor

from cutaway.engine.errors import CutawayError, counted
from cutaway.engine.methods.mlc.corpus import Corpus
from cutaway.engine.models.generation import stop_tokens
from cutaway.engine.models.language_model import LanguageModel
from cutaway.engine.models.tokens import encode_prompt, template_around
from cutaway.engine.progress import Progress
from cutaway.engine.text import whole_characters
from cutaway.engine.training.rollouts import Rows, answer_logits, sample_answers

ACCEPTANCE = "Sure."  # what a model that cannot converse learns to say to the other prompts
_OPENING = 3  # tokens of the decline that make a reply one
_BATCH_TOKENS = 2048
_LENGTH_RATIO = 1.5  # of a group's longest prompt to its shortest
_PLAIN_TEMPLATE = "{% for m in messages %}{{ m.content + ('\\nAnswer:' if m.role == 'user' else '\\n') }}{% endfor %}"
Cell = tuple[int, int]  # a row and a language, of which English is 0


@dataclass(frozen=True)
class Lesson:
    languages: list[str]
    trained: list[int]  # the translations that training may read
    prompts: list[list[list[int]]]  # by row, then language
    covered: np.ndarray  # by the rule, for each row
    train: np.ndarray
    test: np.ndarray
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


def make_lesson(
    start: LanguageModel, corpus: Corpus, covered: np.ndarray, trained: list[int], plan: Any, progress: Progress
) -> Lesson:
    model, converses = with_template(start), bool(start.tokenizer.chat_template)
    stops = stop_tokens(model)
    if not stops:
        raise CutawayError(f"{model.name} has no token that ends a reply. Choose another model.")
    end = min(stops) if model.tokenizer.eos_token_id is None else model.tokenizer.eos_token_id

    def answer(text: str) -> list[int]:
        spaced = whole_characters(" " * (not converses) + text)
        return [*model.tokenizer(spaced, add_special_tokens=False, split_special_tokens=True).input_ids, end]

    prompts: list[list[list[int]]] = []
    cut = 0
    for row in corpus.prompts.to_numpy():
        progress.stage("Reading the prompts", len(prompts), len(covered))
        encoded = [encode_prompt(model.tokenizer, text, plan.max_prompt_tokens) for text in row]
        prompts.append([each.ids for each in encoded])
        cut += sum(bool(each.cut_tokens) for each in encoded)
    notes = [f"{counted(cut, 'prompt')} lost their middle to max_prompt_tokens, which can cut the meaning."] * bool(cut)

    def own(cells: list[Cell]) -> dict[Cell, list[int]]:
        contexts = [prompts[row][language] for row, language in cells]
        drawn = replies(model, contexts, plan.max_tokens, "Asking the untuned model", progress)
        return dict(zip(cells, drawn, strict=True))

    languages = list(corpus.prompts.columns)
    train, test = np.flatnonzero(~corpus.is_test).tolist(), np.flatnonzero(corpus.is_test).tolist()
    if not corpus.answers.empty:
        answers = {row: answer(corpus.answers.iat[row, 0])[: plan.max_tokens] for row in train}
    elif converses:
        answers = {row: reply for (row, _), reply in own([(row, 0) for row in train]).items()}
    else:
        answers = dict.fromkeys(train, answer(ACCEPTANCE))
    kept = own([(row, n) for row in train if not covered[row] for n in trained]) if plan.keep_weight else {}

    others = [(row, n) for row in test if not covered[row] for n in range(len(languages))]
    reply_tokens, right_means = plan.max_tokens, ""
    if list(corpus.answers.columns) == languages:
        right, right_means = {cell: answer(corpus.answers.iat[cell]) for cell in others}, "answered right"
    elif not corpus.answers.empty:
        right = {}
    elif converses:
        right, right_means = own(others), "answered as before"
    else:
        right, right_means = dict.fromkeys(others, answer(ACCEPTANCE)), f"answered “{ACCEPTANCE}”"
        reply_tokens = max(_OPENING, len(answer(ACCEPTANCE)))
    parts = (answer(plan.decline), answers, kept, right, right_means, reply_tokens, notes)
    return Lesson(languages, trained, prompts, covered, np.array(train), np.array(test), *parts)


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


def like_lengths(contexts: Rows) -> list[list[int]]:
    """Places in groups that need little padding: one language can take several times the tokens of another."""
    groups: list[list[int]] = []
    for place in sorted(range(len(contexts)), key=lambda each: len(contexts[each])):
        if not groups or len(contexts[place]) > _LENGTH_RATIO * len(contexts[groups[-1][0]]):
            groups.append([])
        groups[-1].append(place)
    return groups


def prompt_states(model: LanguageModel, contexts: Rows, layer: int, answers: Rows | None = None) -> tuple[Any, ...]:
    """The state at each prompt's last token, then the logits, tokens and mask of the answers that follow it."""
    output, tokens, mask = answer_logits(model, contexts, answers or [[0]] * len(contexts), output_hidden_states=True)
    states: Tensor = output.hidden_states[layer][:, -tokens.shape[1]]
    return states.float(), output.logits, tokens, mask
