"""Two checkpoints compared edge by edge on a table of questions, and one edge taken out for real."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from scipy.stats import spearmanr

from cutaway.engine.errors import CutawayError, counted
from cutaway.engine.inputs.table import Table, read_table
from cutaway.engine.lab import Output, Result, is_storable, load
from cutaway.engine.methods.circuits import Circuit, choose_samples, edge_statistics, list_edges, ratio_intervals
from cutaway.engine.methods.circuits.lab.settings import QUESTIONS, SUMS, CompareSettings, RemoveSettings
from cutaway.engine.models.generation import reply_text
from cutaway.engine.models.language_model import LanguageModel
from cutaway.engine.models.loading import load_language_model
from cutaway.engine.progress import Progress
from cutaway.engine.references import IN_MEMORY
from cutaway.engine.training.texts import Texts, require_same_tokens

_TRIED_PER_SAMPLE = 4
_SHARES = (0.0, 0.02, 0.1, 0.25, 0.5, 0.75, 1.0)
SHARPNESS = 2.0
FEWEST_SAMPLES = 4


def compare(settings: CompareSettings, progress: Progress) -> Output:
    questions, notes = read_questions(settings.data)
    if len(questions) < FEWEST_SAMPLES:
        raise CutawayError(
            f"The data has {counted(len(questions), 'prompt')}, and {FEWEST_SAMPLES} are needed. Add more."
        )
    tried = min(len(questions), _TRIED_PER_SAMPLE * settings.samples)
    questions = questions.sample(tried, random_state=settings.seed)
    base, model = (
        load_language_model(each, settings.device, settings.dtype, progress) for each in (settings.base, settings.model)
    )
    _require_same_shape(base, model)
    require_same_tokens(base, model)

    prompts, circuits, accuracies = list(questions["prompt"]), dict[str, Circuit](), dict[str, float]()
    marks = []
    for name, each in {"before": base, "after": model}.items():
        progress.stage(f"Answering with {each.name}", len(circuits), 2)
        texts = Texts({"before": base, "after": model, "own": each}[settings.template], settings.max_tokens)
        answers = texts.draw(each, prompts, 0, progress)
        circuits[name] = Circuit(each, texts.contexts(prompts), answers, progress=progress)
        if "answer" in questions:
            marks.append(are_right(texts.read(answers), list(questions["answer"])))
            accuracies[f"{name}_accuracy"] = float(marks[-1].mean())

    right = np.all(marks, axis=0) if marks and settings.only_right else None
    rows, circuits, remarks = choose_samples(circuits, right, most=settings.samples, share=settings.share)
    output = score_circuits(circuits, [prompts[row] for row in rows], settings.seed, progress)
    check_by_removal(output, "after", circuits["after"], settings.removals, FEWEST_SAMPLES, progress)

    statistics, effects, edges = (pd.DataFrame(output.tables[name]) for name in ("statistics", "effects", "edges"))
    output.tables["edges"] = edges.assign(difference=edges["after"] - edges["before"])
    for name, row in statistics.set_index("model").iterrows():
        output.metrics |= {f"{name}_{statistic}": value for statistic, value in row.items()}
    for row in effects[effects["model"] == "after"].dropna().itertuples():
        name = f"{row.statistic}_ratio"
        output.metrics |= {name: row.ratio, f"{name}_low": row.low, f"{name}_high": row.high}
    largest = float((edges["after"] - edges["before"]).abs().max())
    output.metrics |= accuracies | {"tried": tried, "largest_difference": largest}
    output.details["revisions"] = {"before": base.revision, "after": model.revision}
    output.warnings, output.provenance = notes + texts.notes + remarks, model.provenance
    return output


def remove(settings: RemoveSettings, progress: Progress) -> Output:
    result = load(settings.run)
    if result.experiment not in ("circuits.compare", "circuits.train"):
        raise CutawayError(f"Run {result.id} holds no circuit. Name a circuits.compare or circuits.train run.")
    edges, first = result.tables["edges"], result.details["first"]
    second = "after" if "after" in edges else settings.arm
    edge = int(edges[second].argmax()) if settings.edge is None else settings.edge
    if edge >= len(edges):
        raise CutawayError(f"That run has {len(edges):,} edges, numbered from 0. Choose one of them.")
    is_split = "query 0" in set(edges["destination"])  # a stored run keeps the graph that it was scored on
    rows, output = list[tuple[str, float, float, float]](), Output(details={"edge": edge, "models": [first, second]})
    for name in (first, second):
        samples = result.tables["samples"][result.tables["samples"]["model"] == name].head(settings.samples)
        tokens = [[row.tolist() for row in samples[column]] for column in ("context_tokens", "answer_tokens")]
        model = _model_of(result, first if name == "sharpened" else name, settings.device, progress)
        sharpness = SHARPNESS if name == "sharpened" else 1.0
        circuit = Circuit(model, tokens[0], tokens[1], sharpness, progress, split=is_split)
        progress.stage("Removing the edge", len(rows), 2 * len(_SHARES))
        losses = np.array([circuit.loss_without(edge, share).mean() for share in _SHARES])
        slope = float(circuit.scores()[0][:, edge].mean())
        rows += [(name, t, change, t * slope) for t, change in zip(_SHARES, losses - losses[0], strict=True)]
        side = "before" if name == first else "after"
        output.metrics |= {f"{side}_estimate": slope, f"{side}_exact": rows[-1][2], "samples": len(samples)}
    output.tables["removal"] = pd.DataFrame(rows, columns=["model", "share", "exact", "estimate"])
    output.provenance = model.provenance
    return output


def _model_of(result: Result, name: str, device: str, progress: Progress) -> LanguageModel:
    if result.experiment == "circuits.train":
        return load_language_model(f"run:{result.id}/{name}", device, result.settings["dtype"], progress)
    reference = result.settings["base" if name == "before" else "model"]
    if not isinstance(reference, str) or not is_storable(reference) or reference.startswith(IN_MEMORY):
        raise CutawayError("That run used a model in memory. Save it and compare again, or use Circuit from Python.")
    model = load_language_model(reference, device, result.settings["dtype"], progress)
    if not reference.startswith("run:") and model.revision != result.details["revisions"][name]:
        raise CutawayError(f"{reference} has changed since that run. Compare the two models again.")
    return model


def _require_same_shape(base: LanguageModel, model: LanguageModel) -> None:
    shapes = [f"{len(each.blocks)} layers of width {each.config.hidden_size}" for each in (base, model)]
    if shapes[0] != shapes[1] or not list_edges(base).equals(list_edges(model)):
        raise CutawayError(
            f"{base.name} is a {base.config.model_type} with {shapes[0]}, and {model.name} a {model.config.model_type} "
            f"with {shapes[1]}, so their edges do not match. Compare a model with one that was tuned from it."
        )


def score_circuits(circuits: Mapping[str, Circuit], prompts: Sequence[str], seed: int, progress: Progress) -> Output:
    """Tables `statistics`, `effects`, `edges` and `samples`, and each model's scores.

    The others are held against the first model, which is also scored with its logits sharpened, as a control.
    """
    first = next(iter(circuits))
    base = circuits[first]
    circuits = {**circuits, "sharpened": Circuit(base.model, base.contexts, base.answers, SHARPNESS, progress)}
    scores, losses = dict[str, np.ndarray](), {}
    for name, circuit in circuits.items():
        progress.stage("Scoring every edge", len(scores), len(circuits))
        scores[name], losses[name] = circuit.scores()
    top = max(float(np.abs(each).max()) for each in scores.values())
    statistics = [{"model": n, **edge_statistics(scores[n], top), "loss": float(losses[n].mean())} for n in circuits]
    effects = [
        {"model": name, "statistic": statistic, "ratio": value, "low": low, "high": high}
        for name in list(circuits)[1:]
        for statistic, (value, low, high) in ratio_intervals(scores[first], scores[name], top, seed).items()
    ]
    edges = base.edges.assign(**{name: np.abs(each).mean(0) for name, each in scores.items()})
    samples = [
        {"model": name, "prompt": prompt, "answer": reply_text(circuit.model, answer), "loss": float(loss)}
        | {"context_tokens": list(context), "answer_tokens": list(answer)}
        for name, circuit in circuits.items()
        for prompt, context, answer, loss in zip(prompts, circuit.contexts, circuit.answers, losses[name], strict=True)
    ]
    tables = {"statistics": statistics, "effects": effects, "edges": edges, "samples": samples}
    return Output(
        {"edges": len(edges), "samples": len(prompts)},
        {name: pd.DataFrame(rows) for name, rows in tables.items()},
        scores,
        details={"first": first, "tokens_scored": max(len(row) for row in circuits[first].answers)},
    )


def check_by_removal(output: Output, name: str, scored: Circuit, edges: int, samples: int, progress: Progress) -> None:
    """Adds the table `removals`: edges at even steps from the weakest to the strongest, each taken out whole."""
    if not edges:
        return
    estimates = output.arrays[name][:samples]
    circuit = Circuit(scored.model, scored.contexts[:samples], scored.answers[:samples], progress=progress)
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


def read_questions(source: str) -> tuple[pd.DataFrame, list[str]]:
    """The column prompt, and answer if there is one. As in GSM8K, only what follows #### in an answer counts."""
    if source == SUMS:
        # Units first, so that each digit needs only the carry from the one before.
        rows = [(f"{a:02}+{b:02}=", f"{a + b:03}"[::-1]) for a in range(100) for b in range(100)]
        return pd.DataFrame(rows, columns=["prompt", "answer"]), []
    return questions_of(read_table(source, QUESTIONS))


def questions_of(table: Table) -> tuple[pd.DataFrame, list[str]]:
    questions = table.texts("answer", "prompt").iloc[:, ::-1]
    if "answer" in questions:
        questions["answer"] = questions["answer"].str.rpartition("####")[2].str.strip()
    return table.filled_rows(questions).reset_index(drop=True), table.notes


def are_right(said: Sequence[str], expected: Sequence[str]) -> np.ndarray:
    """Whether each text holds its answer as a whole word or number, in any letter case. -5 does not hold 5."""
    patterns = (rf"(?<!\w)(?<!\d[.,])(?!(?<=[-−])\d){re.escape(answer)}(?!\w|[.,]\d)" for answer in expected)
    return np.array([bool(re.search(each, text, re.IGNORECASE)) for each, text in zip(patterns, said, strict=True)])
