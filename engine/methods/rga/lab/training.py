"""Training a classifier, and each way of repairing it. Rows have `text` and `y`."""

import math
from collections.abc import Callable

import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from cutaway.engine.methods.rga.lab.settings import REPAIRS, RepairingSettings
from cutaway.engine.methods.rga.learner import Learner, Weights
from cutaway.engine.methods.rga.losses import ascent_weight, drift, npo_loss
from cutaway.engine.progress import Progress
from cutaway.engine.training.loop import batches, train

_TRAINING_BATCH = 32
_HEAD_SPEED = 5  # a new head has further to go
_RATES = {"train": (5e-4, 5e-5), "repair": (2e-4, 2e-5)}  # for the last layers, and for a whole model


def fit(learner: Learner, rows: pd.DataFrame, settings: RepairingSettings, stage: str) -> None:
    texts, labels = rows["text"].to_numpy(), _labels(rows, learner)
    learner.prepare(texts.tolist())
    order = batches(len(rows), _TRAINING_BATCH, settings.seed)
    rate = settings.training_rate or _RATES["train"][not learner.frozen]
    groups = [
        {"params": [w for name, w in learner.weights.items() if (name in learner.head) == in_head], "lr": rate * speed}
        for in_head, speed in ((False, 1), (True, _HEAD_SPEED))
    ]

    def loss(_step: int) -> Tensor:
        batch = next(order)
        return cross_entropy(learner.logits(texts[batch.numpy()]), labels[batch])

    train(
        nn.ParameterList(learner.weights.values()),
        loss,
        steps=settings.epochs * math.ceil(len(rows) / _TRAINING_BATCH),
        optimizer=torch.optim.AdamW(groups, weight_decay=0.0, fused=True),
        progress=learner.progress,
        stage=stage,
        curve=stage,
    )


def unlearn(
    learner: Learner,
    method: str,
    clean: pd.DataFrame,
    suspect: pd.DataFrame,
    pretrained: Weights,
    settings: RepairingSettings,
    after_step: Callable[[int], object] | None = None,
) -> list[float]:
    """Repair the model as it stands. Returns the weight of the ascent at each step.

    Every method sees the same batches, so that they differ by their loss alone.
    """
    clean_texts, suspect_texts = clean["text"].to_numpy(), suspect["text"].to_numpy()
    clean_labels, false_labels = _labels(clean, learner), _labels(suspect, learner)
    learner.prepare(clean_texts.tolist())
    poisoned_logits = learner.predict(suspect_texts.tolist())
    clean_order, suspect_order = (batches(len(each), settings.batch_size, settings.seed) for each in (clean, suspect))
    anchored = [
        (w, pretrained[name]) for name, w in learner.weights.items() if name in pretrained.keys() - learner.head
    ]
    strengths = torch.zeros(settings.steps, device=clean_labels.device)

    def loss(step: int) -> Tensor:
        kept, dropped = next(clean_order), next(suspect_order)
        if method == "tuned":
            return cross_entropy(learner.logits(clean_texts[kept.numpy()]), clean_labels[kept])
        both = learner.logits([*clean_texts[kept.numpy()], *suspect_texts[dropped.numpy()]])
        total, logits = cross_entropy(both[: len(kept)], clean_labels[kept]), both[len(kept) :]
        before, labels = poisoned_logits[dropped], false_labels[dropped]
        if method == "npo":
            rise = cross_entropy(before, labels, reduction="none") - cross_entropy(logits, labels, reduction="none")
            strengths[step] = 2 * rise.detach().sigmoid().mean()  # the factor on GA's gradient
            return total + npo_loss(logits, before, labels)
        alpha, cutoff = settings.alpha * (method != "ga"), settings.cutoff * (method == "cutoff")
        strengths[step] = strength = ascent_weight(logits, before, alpha, cutoff)
        total = total - strength * cross_entropy(logits, labels)
        return total + settings.beta * drift(anchored) if method != "ga" and settings.beta and anchored else total

    train(
        nn.ParameterList(learner.weights.values()),
        loss,
        steps=settings.steps,
        learning_rate=settings.repair_rate or _RATES["repair"][not learner.frozen],
        progress=_Uncharted(learner.progress),
        stage=f"Repairing: {REPAIRS[method]}",
        after_step=after_step,
    )
    return strengths.tolist()


def _labels(rows: pd.DataFrame, learner: Learner) -> Tensor:
    return torch.tensor(rows["y"].tolist(), device=learner.classifier.device)


class _Uncharted(Progress):
    """The ascent's loss has no lower bound, and would flatten every other line of the live chart."""

    def __init__(self, progress: Progress) -> None:
        self.check, self.stage = progress.check, progress.stage  # type: ignore[method-assign]
