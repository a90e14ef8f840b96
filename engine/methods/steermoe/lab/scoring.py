"""Turns cases into tokens, and measures a plan on them: margins, fluency and generated replies."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from cutaway.engine.errors import CutawayError
from cutaway.engine.methods.steermoe.cases import Cases
from cutaway.engine.methods.steermoe.lab.passes import Marked, span_log_probs
from cutaway.engine.methods.steermoe.lab.routers import Mixture
from cutaway.engine.methods.steermoe.plans import Plan
from cutaway.engine.models.batching import Batcher, token_bytes
from cutaway.engine.models.generation import reply_text, stream_replies
from cutaway.engine.models.language_model import LanguageModel
from cutaway.engine.models.tokens import encode_prompt, template_around

MOST_TOKENS = 4096
Advance = Callable[[float], None]


def scored_sides(model: LanguageModel, cases: Cases, *, reverse: bool, distract: bool) -> list[Marked]:
    """Two sequences a row, wanted side first. The span is the text whose probability is compared."""
    if distract and cases.kind != "documents":
        raise CutawayError(f"distract needs rows with a document, and {cases.name} has none. Leave it off.")
    contests = cases.contests(distract)
    sides = [[_reply(model, prompt, text) for text in texts] for prompt, *texts in contests]
    return _in_order(model, cases, sides, reverse)


def counted_sides(model: LanguageModel, cases: Cases, *, reverse: bool) -> list[Marked]:
    """Likewise for detection. With documents, the span is the question, asked with and without its document."""
    if cases.kind != "documents":
        return scored_sides(model, cases, reverse=reverse, distract=False)
    sides = [
        [_question(model, opening, row.question) for opening in (f"Document: {row.context} Question:", "Question:")]
        for row in cases.frame.map(str.strip).itertuples()
    ]
    return _in_order(model, cases, sides, reverse)


def require_fit(model: LanguageModel, tokens: int, what: str) -> None:
    if tokens > (limit := min(model.context or MOST_TOKENS, MOST_TOKENS)):
        raise CutawayError(f"{what} takes {tokens:,} tokens with its template, and the limit is {limit:,}. Shorten it.")


@dataclass(frozen=True)
class Scorer:
    """Measures any plan on fixed rows and a fixed plain text."""

    mixture: Mixture
    sides: list[Marked]
    plain_text: Sequence[str]

    def log_probs(self, plan: Plan, advance: Advance) -> np.ndarray:
        """[rows, 2]: of the wanted and the opposite text. A row's margin is their difference."""
        with self.mixture.in_use(), self.mixture.steering(plan):
            return span_log_probs(self.mixture, self.sides, advance).reshape(-1, 2)

    def loss(self, plan: Plan) -> float:
        """Nats a token on the plain text."""
        model = self.mixture.model
        passages = [Marked(model.tokenizer(text).input_ids[: model.context], 1) for text in self.plain_text]
        with self.mixture.in_use(), self.mixture.steering(plan):
            total = span_log_probs(self.mixture, passages, lambda _: None).sum()
        return float(-total / sum(len(passage.ids) - 1 for passage in passages))

    def replies(self, plan: Plan, prompts: Sequence[str], length: int, advance: Advance) -> list[str]:
        """Greedy, `length` tokens at most."""
        model = self.mixture.model
        encoded = [encode_prompt(model.tokenizer, prompt).ids for prompt in prompts]

        def answer(rows: range) -> list[str]:
            for step, batch in enumerate(stream_replies(model, encoded[rows.start : rows.stop], length)):
                advance((rows.start + len(batch) * step / length) / len(encoded))
            return [reply_text(model, reply) for reply in batch]

        each = (max(map(len, encoded), default=0) + length) * token_bytes(model.network, cache=True)
        batcher = Batcher.fitted(model.network, each, cpu=40, gpu=256)
        with self.mixture.in_use(), self.mixture.steering(plan):
            return [reply for batch in batcher.map(answer, range(len(encoded))) for reply in batch]


def _reply(model: LanguageModel, prompt: str, text: str) -> Marked:
    tokenizer = model.tokenizer
    if not prompt:
        turn = encode_prompt(tokenizer, text)
        return Marked(turn.ids[: turn.end], turn.start)
    opening = encode_prompt(tokenizer, prompt).ids
    spaced = text if template_around(tokenizer)[1] else f" {text}"  # a base model just goes on
    ids = tokenizer(spaced, add_special_tokens=False, split_special_tokens=True, verbose=False).input_ids
    return Marked(opening + ids, len(opening))


def _question(model: LanguageModel, opening: str, question: str) -> Marked:
    # Encoded in place, since a question's first token differs after a space. What follows it cannot affect it.
    turn = encode_prompt(model.tokenizer, f"{opening} {question}")
    return Marked(turn.ids[: turn.end], min(encode_prompt(model.tokenizer, opening).end, turn.end - 1))


def _in_order(model: LanguageModel, cases: Cases, sides: list[list[Marked]], reverse: bool) -> list[Marked]:
    for number, pair in zip(cases.frame.index, sides, strict=True):
        require_fit(model, max(len(side.ids) for side in pair), f"Data row {number + 1} of {cases.name}")
    return [side for pair in sides for side in (pair[::-1] if reverse else pair)]
