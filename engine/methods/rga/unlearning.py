"""Unlearning poisoned rows by gradient ascent that fades out in time.

GA:  CE(clean) - CE(poisoned)
NPO: CE(clean) + npo_loss
RGA: CE(clean) - ascent_weight * CE(poisoned) + beta * drift

`logits` are the current model's on a batch of poisoned rows, and `poisoned_logits` the unrepaired model's on them.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, kl_div, logsigmoid

from cutaway.engine.errors import CutawayError
from cutaway.engine.methods.rga.learner import Learner
from cutaway.engine.methods.rga.suspects import labelled_rows
from cutaway.engine.progress import SILENT, Progress
from cutaway.engine.training.loop import batches, train


def unlearn(
    model: Any,
    texts: Iterable[str],
    labels: Iterable[int | str],
    suspect: Iterable[bool],
    *,
    tokenizer: Any = None,
    base_model: Any = None,
    loss: Literal["rga", "npo", "clean"] = "rga",
    alpha: float = 2.0,
    beta: float = 0.05,
    cutoff: float = 0.05,
    steps: int = 250,
    batch_size: int = 16,
    learning_rate: float | None = None,
    trained_layers: int = 1,
    max_tokens: int = 128,
    seed: int = 0,
    device: str = "auto",
    progress: Progress = SILENT,
    stage: str = "Repairing",
    after_step: Callable[[int], object] | None = None,
) -> "Repair":
    """Remove what a classifier learnt from the training rows marked in `suspect`, and keep what the others taught it.

    `model` is a Hugging Face sequence classifier: an id, a folder, a pipeline or a loaded one. A copy is repaired, in
    its head and last `trained_layers` (0 for all). A `Learner` is repaired in place. `labels` are as trained, by class
    name or by number from 0. `base_model` is the pretrained model behind the classifier, or its weights by name.
    Without it there is no pull toward them.

    `alpha`, `beta` and `cutoff` are as for `rga_loss`, and with all three at 0 this is plain gradient ascent. The
    other losses are baselines: NPO, and the clean rows alone. All see the same batches, of `batch_size` clean rows and
    as many suspect ones. The default rate is 0.0002, or 0.00002 for a whole model.
    """
    if loss not in ("rga", "npo", "clean") or min(steps, batch_size) < 1 or min(alpha, beta, cutoff) < 0:
        raise CutawayError("loss is rga, npo or clean. steps and batch_size are above 0, and no weight is negative.")
    learner = (
        model
        if isinstance(model, Learner)
        else Learner.of_classifier(
            model if tokenizer is None else (model, tokenizer),
            trained_layers=trained_layers,
            max_tokens=max_tokens,
            device=device,
            progress=progress,
        )
    )
    rows, numbers = labelled_rows(texts, labels, learner.classifier.labels)
    marked = np.array(list(suspect))
    if len(marked) != len(rows) or set(marked.tolist()) != {False, True}:
        raise CutawayError(f"suspect needs True or False for each of the {len(rows):,} texts, with some of each.")
    (clean_texts, clean_labels), (suspect_texts, false_labels) = (
        (rows[side], torch.tensor(numbers[side], device=learner.classifier.device))
        for side in (marked == 0, marked == 1)
    )
    pretrained = {} if base_model is None else base_model
    pretrained = pretrained if isinstance(pretrained, Mapping) else learner.pretrained_weights(pretrained)
    pairs = [(w, pretrained[name]) for name, w in learner.weights.items() if name in pretrained.keys() - learner.head]

    learner.prepare(clean_texts.tolist())
    poisoned_logits = learner.predict(suspect_texts.tolist())
    clean_order, suspect_order = (batches(len(each), batch_size, seed) for each in (clean_texts, suspect_texts))
    weights = torch.zeros(steps, device=clean_labels.device)

    def step_loss(step: int) -> Tensor:
        kept, dropped = next(clean_order), next(suspect_order)
        if loss == "clean":
            return cross_entropy(learner.logits(clean_texts[kept.numpy()].tolist()), clean_labels[kept])
        both = learner.logits([*clean_texts[kept.numpy()], *suspect_texts[dropped.numpy()]])
        clean_loss, logits = cross_entropy(both[: len(kept)], clean_labels[kept]), both[len(kept) :]
        before, trained = poisoned_logits[dropped], false_labels[dropped]
        if loss == "npo":
            rise = cross_entropy(before, trained, reduction="none") - cross_entropy(logits, trained, reduction="none")
            weights[step] = 2 * rise.detach().sigmoid().mean()  # the factor on GA's gradient
            return clean_loss + npo_loss(logits, before, trained)
        weights[step] = ascent_weight(logits, before, alpha, cutoff)
        return clean_loss + rga_loss(logits, before, trained, pairs, alpha=alpha, beta=beta, cutoff=cutoff)

    train(
        nn.ParameterList(learner.weights.values()),
        step_loss,
        steps=steps,
        learning_rate=learning_rate or (2e-4 if learner.frozen else 2e-5),
        progress=learner.progress,
        stage=stage,
        curve=None,  # the ascent's loss has no lower bound, and would flatten every other line of a live chart
        after_step=after_step,
    )
    return Repair(learner.network, learner.classifier.tokenizer, weights.tolist())


@dataclass(frozen=True, repr=False)
class Repair:
    """The repaired transformers model, and the weight that the ascent had at each step."""

    model: Any
    tokenizer: Any
    ascent_weights: list[float]


def rga_loss(
    logits: Tensor,
    poisoned_logits: Tensor,
    labels: Tensor,
    pairs: Iterable[tuple[Tensor, Tensor]] = (),
    *,
    alpha: float = 2.0,
    beta: float = 0.05,
    cutoff: float = 0.05,
) -> Tensor:
    """-lambda CE(logits, labels) + beta R. In your own loop, add it to the loss on a batch of clean rows.

    Both logits are (rows, classes), and `labels` are the rows' poisoned ones. lambda is `ascent_weight`, which the
    paper does not cut off. `pairs` holds each trained weight with its pretrained value.
    """
    if logits.ndim != 2 or poisoned_logits.shape != logits.shape or labels.shape != logits.shape[:1]:
        shapes = ", ".join(str(tuple(each.shape)) for each in (logits, poisoned_logits, labels))
        raise CutawayError(f"Both logits must be (rows, classes), and labels (rows,). Found {shapes}.")
    ascent = -ascent_weight(logits, poisoned_logits, alpha, cutoff) * cross_entropy(logits, labels)
    return ascent + beta * drift(pulled) if beta and (pulled := list(pairs)) else ascent


def ascent_weight(logits: Tensor, poisoned_logits: Tensor, alpha: float, cutoff: float = 0.0) -> Tensor:
    """lambda = exp(-alpha KL(poisoned model || current model)), with no gradient. Under `cutoff` it is 0."""
    current, poisoned = logits.detach().log_softmax(-1), poisoned_logits.detach().log_softmax(-1)
    weight = torch.exp(-alpha * kl_div(current, poisoned, reduction="batchmean", log_target=True).clamp(min=0))
    return weight * (weight >= cutoff)


def npo_loss(logits: Tensor, poisoned_logits: Tensor, labels: Tensor, b: float = 1.0) -> Tensor:
    """-(2 / b) mean log sigmoid(b (l - l_poisoned)), where l is a row's cross-entropy under each model."""
    now, before = (cross_entropy(each, labels, reduction="none") for each in (logits, poisoned_logits))
    return -2 / b * logsigmoid(b * (now - before)).mean()


def drift(pairs: Iterable[tuple[Tensor, Tensor]]) -> Tensor:
    """R: the sum of each (weight, pretrained weight) pair's unsquared L2 distance."""
    return torch.stack([(weight - pretrained).norm() for weight, pretrained in pairs]).sum()
