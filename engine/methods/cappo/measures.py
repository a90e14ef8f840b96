"""How much of a reference's range a policy keeps, and how varied its own answers are."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

from cutaway.engine.errors import CutawayError
from cutaway.engine.methods.cappo.loss import divergence, entropy_of
from cutaway.engine.models.language_model import LanguageModel
from cutaway.engine.models.loading import load_language_model
from cutaway.engine.progress import SILENT, Progress
from cutaway.engine.training.loop import seeded
from cutaway.engine.training.rollouts import Rows, answer_log_probs, answer_logits
from cutaway.engine.training.texts import Texts, require_same_tokens

Answers = Sequence[Sequence[Hashable]]


def support_retention(after: np.ndarray, before: np.ndarray, quantile: float = 0.05) -> float:
    """SRR. Both hold log-probabilities per token of the reference's answers: under the policy, and the reference."""
    return float(np.mean(np.asarray(after) >= support_threshold(before, quantile)))


def support_threshold(before: np.ndarray, quantile: float = 0.05) -> float:
    """An answer is lost once its log-probability per token is under this quantile of the reference's own."""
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


class Comparison(NamedTuple):
    srr: float  # the share of the reference's answers that the tuned model keeps
    threshold: float  # in nats a token
    policies: pd.DataFrame  # entropy, KL and variety, before and after
    support: pd.DataFrame  # each of the reference's answers, with its likelihood under both


class ReferenceModel:
    """The model before tuning, against which any model with its vocabulary is measured.

    Models are names, folders or (model, tokenizer) pairs. Answers are lists of token ids, as `draw` gives them.
    """

    def __init__(self, model: Any, max_tokens: int = 16, progress: Progress = SILENT) -> None:
        self.model, self.progress = load_language_model(model, progress=progress), progress
        self.texts = Texts(self.model, max_tokens)

    def draw(self, prompts: Sequence[str], temperature: float = 1.0) -> list[list[int]]:
        """An answer of the reference to each prompt, from torch's global generator."""
        return self.texts.draw(self.model, prompts, temperature, self.progress)

    def compare(
        self, model: Any, prompts: Sequence[str], *, temperature: float = 1.0, quantile: float = 0.05, seed: int = 0
    ) -> Comparison:
        """What a tuned model keeps of the reference's answers. Each prompt is answered once, so repeat a short list."""
        if isinstance(prompts, str) or len(prompts) < 2:
            raise CutawayError("Comparing two models takes a list of at least two prompts. A prompt may be repeated.")
        model, drawn, rows = load_language_model(model, progress=self.progress), {}, list[dict[str, object]]()
        require_same_tokens(self.model, model)
        for name, each in {"before": self.model, "after": model}.items():
            self.progress.stage(f"Drawing answers from {each.name}", len(rows), 2)
            with seeded(seed):  # the same random numbers for both, so that equal models give equal figures
                drawn[name] = self.texts.draw(each, prompts, temperature, self.progress)
            rows.append({"policy": name, **self.entropy_and_kl(each, prompts, drawn[name]), **variety(drawn[name])})
        self.progress.stage("Scoring the first model's answers")
        before, after = (self.likelihoods(each, prompts, drawn["before"]) for each in (self.model, model))
        if not np.isfinite([before, after]).all():
            raise CutawayError("One of the models gives NaN. Check its weights, or set dtype to float32.")
        tau, policies = support_threshold(before, quantile), pd.DataFrame(rows)
        policies.insert(1, "srr", [support_retention(each, before, quantile) for each in (before, after)])
        support = pd.DataFrame({"prompt": prompts, "answer": self.texts.read(drawn["before"])})
        support = support.assign(
            before=before, after=after, kept=after >= tau, new_answer=self.texts.read(drawn["after"])
        )
        return Comparison(float(support["kept"].mean()), tau, policies, support)

    def likelihoods(self, model: Any, prompts: Sequence[str], answers: Rows) -> np.ndarray:
        """Each answer's log-probability per token, l(y) = log pi(y | x) / |y|."""
        model, contexts, sums = load_language_model(model), self.texts.contexts(prompts), []
        with model.in_use():
            for part in self.texts.parts(len(prompts)):
                sums.append(answer_log_probs(model, contexts[part], answers[part]).sum(1))
                self.progress.check()
        return torch.cat(sums).cpu().numpy() / np.array([len(answer) for answer in answers])

    def shortfall(self, model: Any, prompts: Sequence[str], answers: Rows, enough: np.ndarray) -> torch.Tensor:
        """The mean of max(0, enough - l(y)) over one batch, with gradients."""
        sums = answer_log_probs(load_language_model(model), self.texts.contexts(prompts), answers).sum(1)
        return (sums.new_tensor(enough) - sums / sums.new_tensor([len(answer) for answer in answers])).relu().mean()

    def entropy_and_kl(self, model: Any, prompts: Sequence[str], answers: Rows) -> dict[str, float]:
        """Entropy and KL from the reference in nats a token, summed over the vocabulary along the model's answers."""
        model, contexts, rows = load_language_model(model), self.texts.contexts(prompts), []
        for part in self.texts.parts(len(prompts)):
            own = _distributions(model, contexts[part], answers[part])
            before = own if model is self.model else _distributions(self.model, contexts[part], answers[part])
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
