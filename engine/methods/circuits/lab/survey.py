"""The circuits of several models on the same prompts. The first model is the one that the others are held against."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.stats import spearmanr

from cutaway.engine.errors import CutawayError
from cutaway.engine.lab import Output
from cutaway.engine.methods.circuits.attribution import Circuit
from cutaway.engine.methods.circuits.statistics import edge_statistics, ratio_intervals
from cutaway.engine.models.generation import reply_text, stop_tokens
from cutaway.engine.models.language_model import LanguageModel
from cutaway.engine.progress import Progress
from cutaway.engine.training.rollouts import Rows

SHARPNESS = 2.0
FEWEST_SAMPLES = 4
_SHORT = 8  # tokens. The paper's rules about length mean nothing for shorter answers


@dataclass(frozen=True)
class Subject:
    model: LanguageModel
    contexts: Rows
    answers: Rows  # its own, greedy
    is_right: np.ndarray | None = None
    sharpness: float = 1.0

    def circuit(self, progress: Progress, rows: slice = slice(None)) -> Circuit:
        return Circuit(self.model, self.contexts[rows], self.answers[rows], self.sharpness, progress)


def choose_samples(
    subjects: Mapping[str, Subject], most: int, share: float
) -> tuple[list[int], dict[str, Subject], list[str]]:
    """The paper's filter: the rows kept, the subjects cut down to the tokens that are scored, and notes."""
    said = {name: [_without_stop(each.model, row) for row in each.answers] for name, each in subjects.items()}
    lengths = np.array([[len(row) for row in rows] for rows in said.values()])
    keep, notes = np.ones(lengths.shape[1], bool), []
    if marks := [each.is_right for each in subjects.values() if each.is_right is not None]:
        if (right := np.all(marks, axis=0)).sum() < FEWEST_SAMPLES:
            raise CutawayError(
                f"Only {right.sum()} of {len(right):,} questions are answered rightly by every model, and "
                f"{FEWEST_SAMPLES} are needed. Add easier ones, raise max_tokens, or turn only_right off."
            )
        keep = right
    typical, tokens = lengths[:, keep].mean(), lengths.max()
    if typical >= _SHORT:
        mean, tokens = lengths.mean(0), max(1, round(share * typical))
        alike = keep & (np.abs(mean - typical) <= typical / 2) & (np.ptp(lengths, axis=0) < mean / 2)
        if alike.sum() >= FEWEST_SAMPLES:
            keep = alike
        else:
            notes.append("Too few prompts got answers of like length from every model, so length was not filtered.")
    rows = np.flatnonzero(keep)[:most].tolist()
    cut = {
        name: replace(each, contexts=[each.contexts[r] for r in rows], answers=[said[name][r][:tokens] for r in rows])
        for name, each in subjects.items()
    }
    return rows, cut, notes


def survey(subjects: Mapping[str, Subject], prompts: Sequence[str], seed: int, progress: Progress) -> Output:
    """Tables `statistics`, `effects`, `edges` and `samples`, and each model's scores. It adds the sharpened control."""
    first = next(iter(subjects))
    subjects = {**subjects, "sharpened": replace(subjects[first], sharpness=SHARPNESS)}
    scores, losses = dict[str, np.ndarray](), {}
    for name, subject in subjects.items():
        progress.stage("Scoring every edge", len(scores), len(subjects))
        circuit = subject.circuit(progress)
        scores[name], losses[name] = circuit.scores()
    top, stream = max(float(np.abs(each).max()) for each in scores.values()), circuit.stream
    statistics = [{"model": n, **edge_statistics(scores[n], top), "loss": float(losses[n].mean())} for n in subjects]
    effects = [
        {"model": name, "statistic": statistic, "ratio": value, "low": low, "high": high}
        for name in list(subjects)[1:]
        for statistic, (value, low, high) in ratio_intervals(scores[first], scores[name], top, seed).items()
    ]
    names = [(stream.sources[source], stream.destinations[destination]) for source, destination in stream.edges]
    edges = pd.DataFrame(names, columns=["source", "destination"])
    edges = edges.assign(**{name: np.abs(each).mean(0) for name, each in scores.items()})
    samples = [
        {"model": name, "prompt": prompt, "answer": reply_text(subject.model, answer), "loss": float(loss)}
        | {"context_tokens": list(context), "answer_tokens": list(answer)}
        for name, subject in subjects.items()
        for prompt, context, answer, loss in zip(prompts, subject.contexts, subject.answers, losses[name], strict=True)
    ]
    tables = {"statistics": statistics, "effects": effects, "edges": edges, "samples": samples}
    return Output(
        {"edges": len(edges), "samples": len(prompts)},
        {name: pd.DataFrame(rows) for name, rows in tables.items()},
        scores,
        details={"first": first, "tokens_scored": max(len(row) for row in subjects[first].answers)},
    )


def check_by_removal(output: Output, name: str, subject: Subject, edges: int, samples: int, progress: Progress) -> None:
    """Adds the table `removals`: edges at even steps from the weakest to the strongest, each taken out whole."""
    if not edges:
        return
    estimates, circuit = output.arrays[name][:samples], subject.circuit(progress, slice(samples))
    ranked = np.argsort(np.abs(estimates).mean(0))
    chosen = ranked[np.unique(np.linspace(len(ranked) - 1, 0, edges).round().astype(int))]
    whole, changes = circuit.loss_without(0, share=0), []
    for done, edge in enumerate(chosen):
        progress.stage("Removing edges one at a time", done, len(chosen))
        changes.append(circuit.loss_without(edge) - whole)
    estimated, exact = estimates[:, chosen], np.stack(changes, 1)
    table = pd.DataFrame({"edge": chosen, "estimate": np.abs(estimated).mean(0), "exact": np.abs(exact).mean(0)})
    output.tables["removals"] = table
    output.details |= {"removed_from": name, "removal_samples": len(estimates)}
    if table["exact"].nunique() > 2 and table["estimate"].nunique() > 2:
        output.metrics["removal_rank_correlation"] = spearmanr(table["estimate"], table["exact"]).statistic
        output.metrics["removal_correlation"] = np.corrcoef(estimated.ravel(), exact.ravel())[0, 1]


def _without_stop(model: LanguageModel, answer: Sequence[int]) -> Sequence[int]:
    return answer[:-1] if len(answer) > 1 and answer[-1] in stop_tokens(model) else answer
