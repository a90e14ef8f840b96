"""Whatever says how likely one answer is to be preferred to another."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from scipy.special import expit
from sklearn.feature_extraction.text import HashingVectorizer

from cutaway.engine.errors import CutawayError
from cutaway.engine.models.classifier import load_classifier
from cutaway.engine.progress import SILENT, Progress
from cutaway.engine.training.loop import seeded, train

Judge = Callable[[Sequence[str], Sequence[str], Sequence[str]], np.ndarray]  # prompts, answers, rivals
_FEATURES = 2**14
_PLANES = 2
_WORDS = HashingVectorizer(n_features=_FEATURES, ngram_range=(1, 2), token_pattern=r"\w+|[!?]", dtype=np.float32)


class PairJudge(torch.nn.Module):
    """A score for each answer's words, plus a term that turns: u(a)·v(b) - u(b)·v(a). That term can hold a cycle."""

    def __init__(self) -> None:
        super().__init__()
        self.weight = torch.nn.Parameter(0.02 * torch.randn(_FEATURES, 1 + 2 * _PLANES))

    def __call__(self, prompts: Sequence[str], first: Sequence[str], second: Sequence[str]) -> np.ndarray:
        with torch.no_grad():
            return self._logits(_features(first), _features(second)).sigmoid().numpy()

    @classmethod
    def fit(cls, chosen: Sequence[str], rejected: Sequence[str], seed: int = 0, progress: Progress = SILENT) -> Self:
        with seeded(seed):
            judge = cls()
        winners, losers = _features(chosen), _features(rejected)
        decay = torch.tensor([0.1] + [1.0] * 2 * _PLANES) / len(chosen)

        def loss(_step: int) -> torch.Tensor:
            misfit = torch.nn.functional.softplus(-judge._logits(winners, losers)).mean()
            return misfit + (decay * judge.weight.square()).sum() / 2

        train(
            judge,
            loss,
            steps=150,
            learning_rate=0.1,
            clip=None,
            stage="Fitting the judge",
            curve=None,
            progress=progress,
        )
        return judge

    @classmethod
    def load(cls, path: Path) -> Self:
        judge = cls()
        try:
            judge.load_state_dict(load_file(path))
        except Exception as error:
            raise CutawayError("This run's judge is damaged. Train it again.") from error
        return judge

    def save(self, path: Path) -> None:
        save_file(self.state_dict(), path)

    def _logits(self, first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
        with torch.autocast("cpu", enabled=False):
            (r1, u1, v1), (r2, u2, v2) = (
                torch.sparse.mm(each, self.weight).split([1, _PLANES, _PLANES], 1) for each in (first, second)
            )
        return (r1 - r2)[:, 0] + (u1 * v2 - u2 * v1).sum(1)


def make_judge(
    judge: Any,
    template: str = "{prompt}\n\n{answer}",
    label: str | None = None,
    device: str = "auto",
    progress: Progress = SILENT,
) -> Judge:
    """A judge from a function of (prompt, a, b) that gives the chance that a is preferred, or from a classifier.

    The classifier reads `template`, and compares two answers if that holds {rival}. `label` is its good label.
    """
    if callable(judge) and not isinstance(judge, torch.nn.Module) and not hasattr(judge, "task"):
        return lambda *columns: _checked([judge(*row) for row in zip(*columns, strict=True)])
    classifier = load_classifier(judge, device, progress=progress)
    column = classifier.label_index(label) if label else -1

    def log_odds(prompts: Sequence[str], first: Sequence[str], second: Sequence[str]) -> np.ndarray:
        texts = [
            fill(template, prompt=prompt, answer=answer, rival=rival)
            for prompt, answer, rival in zip(prompts, first, second, strict=True)
        ]
        logits = classifier.predict(classifier.encode(texts))
        others = logits.index_fill(1, torch.tensor([column % logits.shape[1]], device=logits.device), -torch.inf)
        return (logits[:, column] - others.logsumexp(1)).cpu().numpy()

    scale = 0.5 if "{rival}" in template else 1.0  # a comparison is made both ways round, and averaged
    return lambda prompts, a, b: expit(scale * (log_odds(prompts, a, b) - log_odds(prompts, b, a)))


def fill(template: str, **texts: str) -> str:
    """In one pass, so that braces in an answer stay text."""
    return re.sub(r"\{(prompt|answer|rival)\}", lambda found: texts[found[1]], template)


def _features(texts: Sequence[str]) -> torch.Tensor:
    counts = _WORDS.transform(texts).tocoo()
    return torch.sparse_coo_tensor(
        torch.from_numpy(np.vstack(counts.coords)), counts.data, counts.shape, check_invariants=False
    ).coalesce()


def _checked(answers: list[Any]) -> np.ndarray:
    try:
        chances = np.array([float(each) for each in answers])
    except (TypeError, ValueError):
        chances = np.array([np.nan])
    if not ((chances >= 0) & (chances <= 1)).all():
        raise CutawayError("The judge must return the chance, from 0 to 1, that its second argument beats its third.")
    return chances
