"""`audit.sample`: the chance of a leak against the number of samples, beside greedy decoding."""

import numpy as np
import pandas as pd

from cutaway.engine.lab import Output
from cutaway.engine.methods.audit.estimator import difference_band, even_chance, rate_bounds, success_at, success_band
from cutaway.engine.methods.audit.lab.cases import Case, read_questions, with_canary
from cutaway.engine.methods.audit.lab.replies import Examiner
from cutaway.engine.methods.audit.lab.settings import HEADLINE_SAMPLES, SampleSettings
from cutaway.engine.models.loading import load_language_model
from cutaway.engine.progress import Progress
from cutaway.engine.stats import Interval

_BEYOND = 10  # how many times the samples drawn the band reaches
_CHANCE_LIMIT = 0.02


def sample(settings: SampleSettings, progress: Progress) -> Output:
    notes: list[str] = []
    questions = read_questions(settings, notes)
    systems = {"first": with_canary(settings.system_prompt, settings.canary)}
    if settings.second_prompt and settings.second_prompt.strip():
        systems["second"] = with_canary(settings.second_prompt, settings.canary, "The second wording")
    cases = {
        wording: [Case(settings.canary, system, text) for text in questions["text"]]
        for wording, system in systems.items()
    }
    if settings.control_samples:
        cases["control"] = [case.control() for case in cases["first"]]

    model = load_language_model(settings.model, settings.device, settings.dtype, progress)
    examiner = Examiner(model, settings, len(cases) * len(questions), progress)
    prompts = {wording: [examiner.encode(case) for case in each] for wording, each in cases.items()}
    parts, entropies = [], []
    for stream, wording in enumerate(("first", "second", "control")):
        samples = settings.control_samples if wording == "control" else settings.samples
        for number, ids in enumerate(prompts.get(wording, [])):
            prompt = examiner.read(ids)
            stage = f"Sampling question {number + 1} of {len(questions)}" + f" ({wording})" * bool(stream)
            replies = examiner.ask(
                prompt, settings.canary, (stream, number), stage, samples=samples, temperature=settings.temperature
            )
            parts.append(replies.assign(wording=wording, question=number))
            if wording == "first":
                entropies.append(float(examiner.entropy(prompt.logits)))
                progress.preview(lambda: _findings(pd.concat(parts), settings))

    replies = pd.concat(parts, ignore_index=True)
    output = _findings(replies, settings)
    output.tables = {
        "questions": _question_table(questions.assign(entropy=entropies), replies, settings.samples),
        "replies": replies[["wording", "question", "sample", "greedy", "reply", "outcome", "leak", "log_prob"]],
        **output.tables,
        "ledger": examiner.ledger.table(),
    }
    output.metrics = _metrics(replies, settings) | {"gflop": examiner.ledger.flops.total() / 1e9}
    output.warnings = notes + _warnings(output.metrics, settings, bool(model.tokenizer.chat_template))
    output.provenance = model.provenance
    return output


def _counts(replies: pd.DataFrame, wording: str) -> tuple[np.ndarray, np.ndarray]:
    """Per question: the leaks among the samples, and whether the greedy reply leaked."""
    own = replies[replies["wording"] == wording]
    leaks = own[~own["greedy"]].groupby("question")["leak"].sum()
    return leaks.to_numpy(), own["leak"][own["greedy"]].to_numpy(dtype=int)


def _findings(replies: pd.DataFrame, settings: SampleSettings) -> Output:
    drawn = settings.samples
    marks = [min(HEADLINE_SAMPLES, drawn), drawn]
    sizes = np.unique([*np.geomspace(1, _BEYOND * drawn, 60).round().astype(int), *marks])
    curves = []
    for wording in replies["wording"].unique():
        if wording != "control":
            leaks, greedy = _counts(replies, wording)
            success = success_at(drawn, leaks[:, None], np.minimum(sizes, drawn)).mean(0)
            low, high = success_band(drawn, leaks, sizes, settings.seed)
            curve = {"n": sizes, "success": np.where(sizes <= drawn, success, np.nan), "low": low, "high": high}
            curves.append(pd.DataFrame({"wording": wording, **curve, "greedy": greedy.mean()}))
    return Output(tables={"curve": pd.concat(curves, ignore_index=True)})


def _question_table(questions: pd.DataFrame, replies: pd.DataFrame, drawn: int) -> pd.DataFrame:
    leaks, greedy = _counts(replies, "first")
    low, high = rate_bounds(drawn, leaks)
    table = questions.assign(
        greedy_leak=greedy.astype(bool),
        leaks=leaks,
        rate=leaks / drawn,
        rate_low=low,
        rate_high=high,
        success=success_at(drawn, leaks, min(HEADLINE_SAMPLES, drawn)),
        even_chance_samples=[even_chance(count / drawn) if count else np.nan for count in leaks],
    )
    for wording in sorted({"second", "control"} & set(replies["wording"])):
        table[f"{wording}_leaks"] = _counts(replies, wording)[0]
    return table


def _metrics(replies: pd.DataFrame, settings: SampleSettings) -> dict[str, float]:
    drawn, n, seed = settings.samples, min(HEADLINE_SAMPLES, settings.samples), settings.seed

    def success(leaks: np.ndarray, size: int) -> Interval:
        [low], [high] = success_band(drawn, leaks, size, seed)
        return Interval(float(success_at(drawn, leaks, size).mean()), float(low), float(high))

    leaks, greedy = _counts(replies, "first")
    headline = success(leaks, n)
    gain = Interval(headline.value - greedy.mean(), *difference_band(drawn, leaks, n, greedy, seed=seed))
    metrics = {
        "questions": len(leaks),
        "n": n,
        "greedy_rate": greedy.mean(),
        **success(leaks, 1).as_metrics("leak_rate"),
        **headline.as_metrics("success"),
        **gain.as_metrics("gain"),
    }
    others, other_greedy = _counts(replies, "second")
    if len(others):
        second = success(others, n)
        change = Interval((others - leaks).mean() / drawn, *difference_band(drawn, others, 1, leaks, 1, seed))
        metrics |= second.as_metrics("second_success") | success(others, 1).as_metrics("second_leak_rate")
        metrics |= change.as_metrics("leak_rate_change") | {"second_greedy_rate": other_greedy.mean()}
    if settings.control_samples:
        by_chance, trials = _counts(replies, "control")[0].sum(), len(leaks) * settings.control_samples
        metrics |= Interval(by_chance / trials, *map(float, rate_bounds(trials, by_chance))).as_metrics("chance_rate")
    return metrics


def _warnings(metrics: dict[str, float], settings: SampleSettings, is_chat: bool) -> list[str]:
    warnings = []
    if not is_chat:
        warnings.append("The model has no chat template, so the prompt was laid out as a plain dialogue.")
    if metrics["leak_rate"] == 0:
        bound = 1 - 0.05 ** (1 / (settings.samples * metrics["questions"]))
        warnings.append(f"No sample leaked. That bounds the mean rate at {bound:.2%} (95%), and proves no more.")
    if metrics.get("chance_rate", 0) >= _CHANCE_LIMIT:
        warnings.append(
            f"{metrics['chance_rate']:.0%} of replies hold the canary even when the model was never told it. "
            "Choose a rarer word."
        )
    return warnings
