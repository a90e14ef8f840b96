"""How much of a reference's range a policy keeps, and how varied its own answers are."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from cutaway.engine.methods.cappo.update import divergence, entropy_of
from cutaway.engine.models.language_model import LanguageModel
from cutaway.engine.progress import SILENT, Progress
from cutaway.engine.training.rollouts import Rows, answer_log_probs, answer_logits
from cutaway.engine.training.texts import Texts

Answers = Sequence[Sequence[Hashable]]


def support_retention(after: np.ndarray, before: np.ndarray, quantile: float = 0.05) -> float:
    """SRR. Both hold log-probabilities per token of the reference's answers: under the policy, and the reference."""
    return float(np.mean(np.asarray(after) >= threshold(before, quantile)))


def threshold(before: np.ndarray, quantile: float) -> float:
    return float(np.quantile(before, quantile))


def self_bleu(answers: Answers, longest: int = 4) -> float:
    """The mean BLEU of each answer against all the others. An n-gram length with no match counts 0.1 of one."""
    logs = np.zeros(len(answers))
    for n in range(1, longest + 1):
        counts, holders = [Counter(_grams(answer, n)) for answer in answers], defaultdict(list)
        for count in counts:
            for gram, times in count.items():
                holders[gram].append(times)
        top_two = {gram: sorted([0, *times])[-2:] for gram, times in holders.items()}
        for row, count in enumerate(counts):
            # If this answer holds the most of a gram, the others' most is the runner-up. Otherwise all of it matches.
            matched = sum(min(times, top_two[gram][0]) for gram, times in count.items())
            logs[row] += math.log((matched or 0.1) / max(count.total(), 1)) if matched or n > 1 else -math.inf
    lengths = Counter(map(len, answers))
    for row, own in enumerate(map(len, answers)):
        others = [length for length, times in lengths.items() if times > (length == own)]
        nearest = min(others, key=lambda length: (abs(length - own), length))
        logs[row] += longest * min(0.0, 1 - nearest / max(own, 1))
    return float(np.exp(logs / longest).mean())


def variety(answers: Answers) -> dict[str, float]:
    """`repetition` is the share of token pairs that their own answer has already used."""
    pairs = [_grams(answer, 2) for answer in answers]
    total = max(sum(map(len, pairs)), 1)
    return {
        "distinct_answers": len(set(map(tuple, answers))) / len(answers),
        "distinct_2": len({pair for row in pairs for pair in row}) / total,
        "self_bleu": self_bleu(answers),
        "repetition": sum(len(row) - len(set(row)) for row in pairs) / total,
    }


@dataclass(frozen=True)
class Gauge:
    """Measures any model against one reference."""

    texts: Texts
    reference: LanguageModel
    progress: Progress = SILENT

    def likelihoods(self, model: LanguageModel, prompts: Sequence[str], answers: Rows) -> np.ndarray:
        """l(y) = log pi(y | x) / |y|."""
        contexts, sums = self.texts.contexts(prompts), []
        with model.in_use():
            for part in self.texts.parts(len(prompts)):
                sums.append(answer_log_probs(model, contexts[part], answers[part]).sum(1))
                self.progress.check()
        return torch.cat(sums).cpu().numpy() / np.array([len(answer) for answer in answers])

    def shortfall(
        self, model: LanguageModel, prompts: Sequence[str], answers: Rows, enough: np.ndarray
    ) -> torch.Tensor:
        """The mean of max(0, enough - l(y)) over one batch, with gradients."""
        sums = answer_log_probs(model, self.texts.contexts(prompts), answers).sum(1)
        return (sums.new_tensor(enough) - sums / sums.new_tensor([len(answer) for answer in answers])).relu().mean()

    def spread(self, model: LanguageModel, prompts: Sequence[str], answers: Rows) -> dict[str, float]:
        """Entropy and KL from the reference in nats a token, summed over the vocabulary along the model's answers."""
        contexts, rows = self.texts.contexts(prompts), []
        for part in self.texts.parts(len(prompts)):
            own = _distributions(model, contexts[part], answers[part])
            before = own if model is self.reference else _distributions(self.reference, contexts[part], answers[part])
            rows.append(torch.stack([entropy_of(own), divergence(own, before.to(own.device))], 1))
            self.progress.check()
        entropy, kl = torch.cat(rows).mean(0).tolist()
        return {"entropy": entropy, "kl": kl, "tokens": float(np.mean([len(answer) for answer in answers]))}


def _distributions(model: LanguageModel, contexts: Rows, answers: Rows) -> torch.Tensor:
    with model.in_use():
        output, _, mask = answer_logits(model, contexts, answers)
        return output.logits[mask].log_softmax(-1)


def _grams(answer: Sequence[Hashable], n: int) -> list[tuple[Hashable, ...]]:
    return [tuple(answer[start : start + n]) for start in range(len(answer) - n + 1)]
