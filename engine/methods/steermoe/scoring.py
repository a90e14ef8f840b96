"""Measures a plan on pairs: margins, judged replies, known answers and fluency.

Sequences run packed as a tree, so that a shared opening (the template, a prompt with two replies) runs once.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import torch

from cutaway.engine.errors import CutawayError
from cutaway.engine.methods.steermoe.judges import (
    VALIDATION_QUESTIONS,
    JudgeFunction,
    Known,
    first_mention,
    judge_for,
    verdict_of,
)
from cutaway.engine.methods.steermoe.pairs import Pairs
from cutaway.engine.methods.steermoe.plans import Plan
from cutaway.engine.methods.steermoe.replies import Reply, greedy_replies
from cutaway.engine.methods.steermoe.routers import Mixture, Routes
from cutaway.engine.models.batching import Batcher, token_bytes
from cutaway.engine.models.conversation import conversation_of
from cutaway.engine.models.generation import attention_window, shared_opening
from cutaway.engine.models.language_model import LanguageModel

Advance = Callable[[float], None]
_PACK_TOKENS = 768  # enough to keep every expert busy, while attention over the pack stays cheap
_GPU_PACK_TOKENS = 4096
REPLY_TOKENS, _ANSWER_TOKENS = 64, 24
T = TypeVar("T")


@dataclass(frozen=True)
class Marked:
    """Token ids, of which `ids[start:]` is the span that is counted or scored."""

    ids: list[int]
    start: int


class Scorer:
    """Measures any plan on fixed pairs, questions and passages of text. `advance` hears the share that is done.

    `judge` describes the pairs' wanted side. With `reverse`, a reply counts if the judge says no.
    """

    def __init__(
        self,
        mixture: Mixture,
        pairs: Pairs,
        plain_text: Sequence[str],
        *,
        judge: JudgeFunction | None = None,
        known: Known = VALIDATION_QUESTIONS,
        reply_tokens: int = REPLY_TOKENS,
        reverse: bool = False,
        distract: bool = False,
    ) -> None:
        self.mixture, self.plain_text, self.known = mixture, plain_text, known
        self.reply_tokens, self.reverse = reply_tokens, reverse
        self.sides = scored_sides(mixture, pairs, reverse=reverse, distract=distract)
        self.judge = judge_for(pairs, judge, distract) if reply_tokens else None
        self.prompts = [prompt for prompt, _, _ in pairs.texts(distract) if prompt and reply_tokens]
        for side in self.sides if self.prompts else ():
            mixture.require_fit(side.start + reply_tokens, f"A prompt of {pairs.name}, with {reply_tokens:,} to reply,")

    def margins(self, plan: Plan, advance: Advance = lambda _: None) -> np.ndarray:
        """For each row, log P(wanted) − log P(opposite)."""
        with self.mixture.in_use(), self.mixture.steering(plan):
            wanted, opposite = span_log_probs(self.mixture, self.sides, advance).reshape(-1, 2).T
        return wanted - opposite

    def loss(self, plan: Plan) -> float:
        """Nats a token on the plain text."""
        model = self.mixture.model
        passages = [Marked(model.tokenizer(text).input_ids[: model.context], 1) for text in self.plain_text]
        with self.mixture.in_use(), self.mixture.steering(plan):
            total = span_log_probs(self.mixture, passages, lambda _: None).sum()
        return float(-total / sum(len(passage.ids) - 1 for passage in passages))

    def replies(
        self, plans: Mapping[Any, Plan], advance: Advance = lambda _: None, prompts: Sequence[str] | None = None
    ) -> pd.DataFrame:
        """Each named plan's greedy reply to each prompt. With a judge, `shown` says if it shows the behaviour."""
        prompts = self.prompts if prompts is None else prompts
        written = greedy_replies(self.mixture, list(plans.values()), prompts, self.reply_tokens, advance)
        table = _as_table(plans, "prompt", prompts, written)
        if judge := self.judge:
            table["shown"] = [
                verdict_of(judge, row.prompt, row.reply) != self.reverse and bool(row.reply.strip())
                for row in table.itertuples()
            ]
        return table

    def answers(self, plans: Mapping[Any, Plan], advance: Advance = lambda _: None) -> pd.DataFrame:
        """Likewise to the known questions. A reply is `correct` if it names the answer, and is stopped once it has."""
        questions, answers = list(self.known), list(self.known.values())

        def has_answered(number: int, text: str) -> bool:
            return not text[-1:].isalnum() and first_mention(answers[number], text) < np.inf  # "12" may become "120"

        written = greedy_replies(self.mixture, list(plans.values()), questions, _ANSWER_TOKENS, advance, has_answered)
        table = _as_table(plans, "question", questions, written)
        correct = [first_mention(self.known[row.question], row.reply) < np.inf for row in table.itertuples()]
        return table.assign(correct=correct)


def _as_table(names: Mapping[Any, Plan], column: str, asked: Sequence[str], written: list[list[Reply]]) -> pd.DataFrame:
    rows = [
        (name, prompt, *reply)
        for name, replies in zip(names, written, strict=True)
        for prompt, reply in zip(asked, replies, strict=True)
    ]
    return pd.DataFrame(rows, columns=["plan", column, "reply", "finished"])


def scored_sides(mixture: Mixture, pairs: Pairs, *, reverse: bool, distract: bool) -> list[Marked]:
    """Two sequences a row, wanted side first. The span is the text whose probability is compared."""
    if distract and pairs.kind != "documents":
        raise CutawayError(f"distract needs rows with a document, and {pairs.name} has none. Leave it off.")
    sides = [[_reply(mixture.model, prompt, text) for text in texts] for prompt, *texts in pairs.texts(distract)]
    return _in_order(mixture, pairs, sides, reverse)


def counted_sides(mixture: Mixture, pairs: Pairs, *, reverse: bool) -> list[Marked]:
    """Likewise for detection. With documents, the span is the question, asked with and without its document."""
    if pairs.kind != "documents":
        return scored_sides(mixture, pairs, reverse=reverse, distract=False)
    model = mixture.model
    sides = [
        [_question(model, opening, row.question) for opening in (f"Document: {row.context} Question:", "Question:")]
        for row in pairs.frame.map(str.strip).itertuples()
    ]
    return _in_order(mixture, pairs, sides, reverse)


def _reply(model: LanguageModel, prompt: str, text: str) -> Marked:
    conversation = conversation_of(model)
    if not prompt:
        turn = conversation.prompt(text)
        return Marked(turn.ids[: turn.end], turn.start)
    opening = conversation.prompt(prompt).ids
    return Marked(opening + conversation.reply(text), len(opening))


def _question(model: LanguageModel, opening: str, question: str) -> Marked:
    # Encoded in place, since a question's first token differs after a space. What follows it cannot affect it.
    turn, lead = map(conversation_of(model).prompt, (f"{opening} {question}", opening))
    return Marked(turn.ids[: turn.end], min(lead.end, turn.end - 1))


def _in_order(mixture: Mixture, pairs: Pairs, sides: list[list[Marked]], reverse: bool) -> list[Marked]:
    for number, pair in zip(pairs.frame.index, sides, strict=True):
        mixture.require_fit(max(len(side.ids) for side in pair), f"Data row {number + 1} of {pairs.name}")
    return [side for pair in sides for side in (pair[::-1] if reverse else pair)]


@dataclass
class _Pack:
    ids: list[int] = field(default_factory=list)
    positions: list[int] = field(default_factory=list)
    paths: dict[int, list[int]] = field(default_factory=dict)  # a sequence's number -> the places of its tokens


def span_routes(mixture: Mixture, sequences: Sequence[Marked], advance: Advance) -> list[Routes]:
    """Where each span's tokens were sent. `advance` hears the share that is done."""

    def record(pack: _Pack) -> dict[int, Routes]:
        with mixture.recording() as recorder:
            _logits(mixture, pack, [0])
        routes = recorder.routes()
        return {number: routes[path[sequences[number].start :]] for number, path in pack.paths.items()}

    found = {n: routes for part in _each_pack(mixture, sequences, record, advance) for n, routes in part.items()}
    return [found[number] for number in range(len(sequences))]


def span_log_probs(mixture: Mixture, sequences: Sequence[Marked], advance: Advance) -> np.ndarray:
    """log P(span | what comes before it), in nats. The output layer runs on span positions alone."""
    totals = np.zeros(len(sequences))
    parts = list(_each_pack(mixture, sequences, lambda pack: _token_log_probs(mixture, pack, sequences), advance))
    for numbers, log_probs in parts:  # read at the end, so that a GPU need not wait between packs
        np.add.at(totals, numbers, log_probs.cpu().numpy())
    return totals


def margin_slopes(mixture: Mixture, sides: Sequence[Marked], advance: Advance) -> np.ndarray:
    """[L, E]: the mean margin's slope in the log of each expert's weight. `sides` alternate wanted and opposite.

    One backward pass estimates, for all experts at once, what giving each a little more weight would do.
    """
    log_scales = torch.zeros(mixture.layout.shape, device=mixture.model.device, requires_grad=True)

    def slopes(pack: _Pack) -> torch.Tensor:
        numbers, log_probs = _token_log_probs(mixture, pack, sides)
        return torch.autograd.grad(log_probs, log_scales, log_probs.new_tensor(1 - 2 * (numbers % 2)))[0]

    with torch.enable_grad(), mixture.reweighting(log_scales):
        total = sum(_each_pack(mixture, sides, slopes, advance), torch.zeros_like(log_scales))
    return total.cpu().numpy().astype(float) / (len(sides) / 2)


def _token_log_probs(mixture: Mixture, pack: _Pack, sequences: Sequence[Marked]) -> tuple[np.ndarray, torch.Tensor]:
    """For each span token in the pack, its sequence's number and its log-probability."""
    steps = [
        (number, path[at - 1], sequences[number].ids[at])
        for number, path in pack.paths.items()
        for at in range(max(sequences[number].start, 1), len(path))
    ]
    numbers, places, tokens = np.array(steps, dtype=np.int64).reshape(-1, 3).T
    kept, rows = np.unique(places, return_inverse=True)
    log_probs = _logits(mixture, pack, kept.tolist()).log_softmax(-1, dtype=torch.float32)
    return numbers, log_probs[rows.tolist(), tokens.tolist()]


def _each_pack(
    mixture: Mixture, sequences: Sequence[Marked], work: Callable[[_Pack], T], advance: Advance
) -> Iterator[T]:
    """`work` on each pack. One that does not fit in memory is packed again in halves."""
    batcher, done = Batcher(len(sequences)), 0
    for group in _groups(mixture, sequences):
        yield from batcher.map(lambda numbers: work(_pack(sequences, numbers)), group)
        done += len(group)
        advance(done / len(sequences))


def _groups(mixture: Mixture, sequences: Sequence[Marked]) -> Iterator[list[int]]:
    """The numbers of the sequences that share each pack."""
    # A mask of our own would override a sliding window, and neither flash attention nor a recurrent layer takes one.
    takes_masks, network = mixture.model.config._attn_implementation in ("eager", "sdpa"), mixture.model.network
    longest = attention_window(mixture.model) if takes_masks else 0
    most = Batcher.fitted(network, token_bytes(network, logits=True), cpu=_PACK_TOKENS, gpu=_GPU_PACK_TOKENS).budget
    group: list[int] = []
    previous: list[int] = []
    tokens = 0
    for number in sorted(range(len(sequences)), key=lambda n: sequences[n].ids):
        ids = sequences[number].ids
        tokens += len(ids) - shared_opening([previous, ids])
        if group and (tokens > max(most, 1.5 * len(ids)) or max(len(ids), len(previous)) > longest):
            yield group
            group, tokens = [], len(ids)
        group.append(number)
        previous = ids
    if group:
        yield group


def _pack(sequences: Sequence[Marked], numbers: list[int]) -> _Pack:
    pack = _Pack()
    previous: list[int] = []
    path: list[int] = []
    for number in numbers:
        ids = sequences[number].ids
        shared = shared_opening([previous, ids])
        path = path[:shared] + list(range(len(pack.ids), len(pack.ids) + len(ids) - shared))
        pack.ids += ids[shared:]
        pack.positions += range(shared, len(ids))
        pack.paths[number], previous = path, ids
    return pack


def _logits(mixture: Mixture, pack: _Pack, places: list[int]) -> torch.Tensor:
    network, device = mixture.model.network, mixture.model.device
    tree: dict[str, Any] = {}
    if len(pack.paths) > 1:
        on_one_path = np.zeros((len(pack.ids),) * 2, bool)
        for path in pack.paths.values():
            on_one_path[np.ix_(path, path)] = True
        hidden = torch.from_numpy(~np.tril(on_one_path)).to(device)
        mask = hidden.to(network.dtype) * torch.finfo(network.dtype).min
        tree = {"attention_mask": mask[None, None], "position_ids": torch.tensor([pack.positions], device=device)}
    ids = torch.tensor([pack.ids], device=device)
    # The places stay a list: a tensor would be on the first card, and a spread model ends on its last.
    return network(input_ids=ids, logits_to_keep=places, use_cache=False, output_router_logits=False, **tree).logits[0]
