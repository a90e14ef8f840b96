"""circuits.compare and circuits.remove: two checkpoints edge by edge, and one edge taken out for real."""

import numpy as np
import pandas as pd

from cutaway.engine.errors import CutawayError, counted
from cutaway.engine.lab import Output, Result, is_storable, load
from cutaway.engine.methods.circuits.attribution import Circuit
from cutaway.engine.methods.circuits.lab import survey
from cutaway.engine.methods.circuits.lab.questions import are_right, read_questions
from cutaway.engine.methods.circuits.lab.settings import CompareSettings, RemoveSettings
from cutaway.engine.methods.circuits.stream import Stream
from cutaway.engine.models.language_model import LanguageModel
from cutaway.engine.models.loading import load_language_model
from cutaway.engine.progress import Progress
from cutaway.engine.references import IN_MEMORY
from cutaway.engine.training.texts import Texts, require_same_tokens

_TRIED_PER_SAMPLE = 4
_SHARES = (0.0, 0.02, 0.1, 0.25, 0.5, 0.75, 1.0)


def compare(settings: CompareSettings, progress: Progress) -> Output:
    questions, notes = read_questions(settings.data)
    if len(questions) < survey.FEWEST_SAMPLES:
        raise CutawayError(
            f"The data has {counted(len(questions), 'prompt')}, and {survey.FEWEST_SAMPLES} are needed. Add more."
        )
    tried = min(len(questions), _TRIED_PER_SAMPLE * settings.samples)
    questions = questions.sample(tried, random_state=settings.seed)
    base, model = (
        load_language_model(each, settings.device, settings.dtype, progress) for each in (settings.base, settings.model)
    )
    _require_same_shape(base, model)
    require_same_tokens(base, model)

    prompts, subjects, accuracies = list(questions["prompt"]), dict[str, survey.Subject](), dict[str, float]()
    for name, each in {"before": base, "after": model}.items():
        progress.stage(f"Answering with {each.name}", len(subjects), 2)
        texts = Texts({"before": base, "after": model, "own": each}[settings.template], settings.max_tokens)
        answers = texts.draw(each, prompts, 0, progress)
        right = are_right(texts.read(answers), list(questions["answer"])) if "answer" in questions else None
        subjects[name] = survey.Subject(each, texts.contexts(prompts), answers, right if settings.only_right else None)
        accuracies |= {} if right is None else {f"{name}_accuracy": float(right.mean())}
    rows, subjects, remarks = survey.choose_samples(subjects, settings.samples, settings.share)
    output = survey.survey(subjects, [prompts[row] for row in rows], settings.seed, progress)
    survey.check_by_removal(output, "after", subjects["after"], settings.removals, survey.FEWEST_SAMPLES, progress)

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
    rows, output = list[tuple[str, float, float, float]](), Output(details={"edge": edge, "models": [first, second]})
    for name in (first, second):
        samples = result.tables["samples"][result.tables["samples"]["model"] == name].head(settings.samples)
        tokens = [[row.tolist() for row in samples[column]] for column in ("context_tokens", "answer_tokens")]
        model = _model_of(result, first if name == "sharpened" else name, settings.device, progress)
        circuit = Circuit(model, tokens[0], tokens[1], survey.SHARPNESS if name == "sharpened" else 1.0, progress)
        progress.stage("Removing the edge", len(rows), 2 * len(_SHARES))
        losses = np.array([circuit.loss_without(edge, share).mean() for share in _SHARES])
        slope = float(result.arrays[name][: len(samples), edge].mean())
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
    if shapes[0] != shapes[1] or Stream(base).edges != Stream(model).edges:
        raise CutawayError(
            f"{base.name} is a {base.config.model_type} with {shapes[0]}, and {model.name} a {model.config.model_type} "
            f"with {shapes[1]}, so their edges do not match. Compare a model with one that was tuned from it."
        )
