"""Answers to a batch of different contexts: drawn from a model, or scored by it with gradients."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor

from cutaway.engine.models.batching import Batcher
from cutaway.engine.models.generation import call_network, require_fit, stop_tokens
from cutaway.engine.models.language_model import LanguageModel
from cutaway.engine.progress import SILENT, Progress

Rows = Sequence[Sequence[int]]


def sample_answers(
    model: LanguageModel, contexts: Rows, most_tokens: int, *, temperature: float = 1.0, progress: Progress = SILENT
) -> list[list[int]]:
    """An answer to each context, with its stop token if it drew one. Temperature 0 is greedy.

    It draws on torch's global generator. A model whose weights have become NaN draws evenly, so that it is the loss
    that reports the divergence.
    """
    require_fit(model, max(map(len, contexts)), most_tokens)
    batches = Batcher(len(contexts)).map(
        lambda part: _sample(model, part, most_tokens, temperature, progress), contexts
    )
    return [answer for batch in batches for answer in batch]


def _sample(
    model: LanguageModel, contexts: Rows, most_tokens: int, temperature: float, progress: Progress
) -> list[list[int]]:
    ids, mask = _padded(contexts, model.device, left=True)
    stops = torch.tensor(sorted(stop_tokens(model)), dtype=torch.long, device=model.device)
    ended, drawn, past = torch.zeros(len(ids), dtype=torch.bool, device=model.device), [], None
    with model.in_use():
        for _ in range(most_tokens):
            output = _call(model, ids, mask, 1, cache=past, use_cache=True)
            token = _draw(output.logits[:, -1].float().nan_to_num(0, 0), temperature)
            drawn.append(token.masked_fill(ended, -1))
            ended = ended | torch.isin(token, stops)
            progress.check()
            if ended.all():
                break
            ids, past, mask = token[:, None], output.cache, torch.cat([mask, torch.ones_like(mask[:, :1])], 1)
    return [[token for token in row if token >= 0] for row in torch.stack(drawn, 1).tolist()]


def answer_logits(model: LanguageModel, contexts: Rows, answers: Rows, **options: Any) -> tuple[Any, Tensor, Tensor]:
    """The model's output, the answers' tokens and their mask. `output.logits[row, n]` predicts token n of an answer.

    Contexts are padded on the left, so the head runs on the answers' positions alone. `options` go to the network.
    """
    left, left_mask = _padded(contexts, model.device, left=True)
    tokens, mask = _padded(answers, model.device, left=False)
    require_fit(model, left.shape[1], tokens.shape[1])
    ids, seen = torch.cat([left, tokens[:, :-1]], 1), torch.cat([left_mask, mask[:, :-1]], 1)
    output = _call(model, ids, seen, tokens.shape[1], use_cache=False, **options)
    output.logits = output.logits[:, -tokens.shape[1] :].float()
    return output, tokens, mask.bool()


def answer_log_probs(model: LanguageModel, contexts: Rows, answers: Rows) -> Tensor:
    """(rows, longest answer), with 0 past an answer's end."""
    if torch.is_grad_enabled():  # every part's activations would be kept, so smaller ones would save nothing
        return _log_probs(model, contexts, answers)
    width = max(map(len, answers))

    def score(rows: range) -> Tensor:
        found = _log_probs(model, [contexts[row] for row in rows], [answers[row] for row in rows])
        return torch.nn.functional.pad(found, (0, width - found.shape[1]))

    return torch.cat(list(Batcher(len(contexts)).map(score, range(len(contexts)))))


def _log_probs(model: LanguageModel, contexts: Rows, answers: Rows) -> Tensor:
    output, tokens, mask = answer_logits(model, contexts, answers)
    losses = torch.nn.functional.cross_entropy(output.logits.flatten(0, 1), tokens.flatten(), reduction="none")
    return -losses.view_as(tokens).masked_fill(~mask, 0)


def supervised_loss(model: LanguageModel, contexts: Rows, answers: Rows) -> Tensor:
    """Nats per answer token. The contexts are not trained on."""
    return -answer_log_probs(model, contexts, answers).sum() / sum(map(len, answers))


def _call(model: LanguageModel, ids: Tensor, mask: Tensor, last: int, **options: Any) -> Any:
    """The head gets its last positions in one block. Given a slice, torch reads a frozen head's weights once a row."""
    head = model.network.get_output_embeddings()
    with head.register_forward_pre_hook(_in_one_block) if head is not None else nullcontext():
        return call_network(model, ids, mask, last, **options)


def _in_one_block(_head: torch.nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    # contiguous() would keep the strides of a slice one position long.
    return tuple(each.clone(memory_format=torch.contiguous_format) for each in inputs)


def _draw(logits: Tensor, temperature: float) -> Tensor:
    if temperature == 0:
        return logits.argmax(-1)
    # One random number a row: multinomial takes one for each word of the vocabulary.
    cumulative = (logits / temperature).softmax(-1).cumsum(-1)
    level = torch.rand(len(logits), 1).to(logits.device) * cumulative[:, -1:]
    return torch.searchsorted(cumulative, level, right=True)[:, 0].clamp(max=logits.shape[1] - 1)


def _padded(rows: Rows, device: torch.device, *, left: bool) -> tuple[Tensor, Tensor]:
    width = max(map(len, rows))
    gaps = [[-1] * (width - len(row)) for row in rows]
    ids = torch.tensor([[*gap, *row] if left else [*row, *gap] for gap, row in zip(gaps, rows, strict=True)])
    return ids.clamp(min=0).to(device), (ids >= 0).long().to(device)
