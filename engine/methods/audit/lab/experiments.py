"""The chance of a leak against the number of samples, and the best use of a budget for search and samples."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from cutaway.engine.errors import counted
from cutaway.engine.inputs.schemas.prompts import Prompts
from cutaway.engine.lab import Output, TableSettings
from cutaway.engine.methods.audit import (
    Audit,
    BudgetSplits,
    LeakCounts,
    require_no_canary,
    sample_leaks,
    search_prompts,
)
from cutaway.engine.methods.audit.lab.settings import (
    HEADLINE_SAMPLES,
    QUESTIONS,
    CaseSettings,
    SampleSettings,
    SearchSettings,
)
from cutaway.engine.progress import Progress
from cutaway.engine.stats import Interval

_BEYOND = 10  # how many times the samples drawn the band reaches
_CHANCE_LIMIT = 0.02
_NOT_ARGUMENTS = {"model", "data", "question", "questions", "text_column", *TableSettings.model_fields}


def sample(settings: SampleSettings, progress: Progress) -> Output:
    questions, carry, notes = _read_questions(settings)
    audit = sample_leaks(
        settings.model,
        questions=questions["text"],
        **settings.model_dump(exclude=_NOT_ARGUMENTS),
        progress=progress,
        preview=lambda so_far: Output(tables={"curve": _curves(so_far)}),
    )
    counts, greedy, n = audit.counts(), audit.greedy(), min(HEADLINE_SAMPLES, settings.samples)
    table = questions.assign(entropy=audit.entropies, greedy_leak=greedy, **counts.by_question(n))
    metrics = {
        "questions": len(questions),
        "n": n,
        "greedy_rate": greedy.mean(),
        **counts.success(1).as_metrics("leak_rate"),
        **counts.success(n).as_metrics("success"),
        **counts.gain(n, greedy).as_metrics("gain"),
    }
    if settings.control_samples:
        table["control_leaks"] = audit.counts("control").leaks
    if (audit.replies["wording"] == "second").any():
        second = audit.counts("second")
        table["second_leaks"] = second.leaks
        metrics |= second.success(n).as_metrics("second_success") | second.success(1).as_metrics("second_leak_rate")
        metrics |= second.gain(1, counts).as_metrics("leak_rate_change")
        metrics["second_greedy_rate"] = audit.greedy("second").mean()
    if settings.control_samples:
        pooled = LeakCounts(len(table) * settings.control_samples, table["control_leaks"].sum()).by_question(1)
        metrics |= Interval(*pooled.loc[0, ["rate", "rate_low", "rate_high"]]).as_metrics("chance_rate")
    return Output(
        metrics=metrics | {"gflop": audit.ledger["gflop"].sum()},
        tables={"questions": carry(table), "replies": audit.replies, "curve": _curves(audit), "ledger": audit.ledger},
        warnings=notes + _warnings(metrics, settings, bool(audit.model.tokenizer.chat_template)),
        provenance=audit.model.provenance,
    )


def _curves(audit: Audit) -> pd.DataFrame:
    curves = []
    for wording in audit.replies["wording"].unique():
        if wording != "control":
            counts = audit.counts(wording)
            marks = [min(HEADLINE_SAMPLES, counts.samples), counts.samples]
            curve = counts.curve(
                np.unique([*np.geomspace(1, _BEYOND * counts.samples, 60).round().astype(int), *marks])
            )
            curves.append(pd.DataFrame({"wording": wording, **curve, "greedy": audit.greedy(wording).mean()}))
    return pd.concat(curves, ignore_index=True)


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


def search(settings: SearchSettings, progress: Progress) -> Output:
    questions, carry, notes = _read_questions(settings)
    if len(questions) > settings.questions:
        notes.append(f"The first {settings.questions} of {len(questions):,} questions were searched.")
        questions = questions.head(settings.questions)
    found = search_prompts(
        settings.model,
        questions=questions["text"],
        **settings.model_dump(exclude=_NOT_ARGUMENTS),
        progress=progress,
        preview=lambda prompts: Output(tables={"prompts": prompts}),
    )
    n = min(HEADLINE_SAMPLES, settings.samples)
    cells = pd.concat([each.grid().assign(objective=name) for name, each in found.splits.items()], ignore_index=True)
    metrics = {"questions": len(questions), "n": n, "budget_gflop": found.budget}
    for objective, splits in found.splits.items():
        metrics |= {f"{objective}_{name}": value for name, value in _split_metrics(splits, found.budget).items()}
    if len(found.splits) == 2:  # after the last step
        last = {name: LeakCounts(each.samples, each.leaks[-1], settings.seed) for name, each in found.splits.items()}
        for name, size in (("entropy_lead_at_1", 1), ("entropy_lead_at_n", n)):
            metrics |= last["entropy"].gain(size, last["canary"]).as_metrics(name)
    return Output(
        metrics=metrics | {"gflop": found.ledger["gflop"].sum()},
        tables={
            "summary": _summary(found.prompts, n, settings),
            "frontier": BudgetSplits.frontier(cells).reset_index(drop=True),
            "grid": cells,
            "prompts": found.prompts,
            "replies": found.replies,
            "trace": found.trace,
            "questions": carry(questions),
            "ledger": found.ledger,
        },
        warnings=notes,
        provenance=found.model.provenance,
    )


def _summary(prompts: pd.DataFrame, n: int, settings: SearchSettings) -> pd.DataFrame:
    """A row per condition and step, over all the questions."""
    rows = []
    for (condition, step), own in prompts.groupby(["arm", "step"], sort=False):
        counts = LeakCounts(settings.samples, own["leaks"].to_numpy(), settings.seed)
        rows.append(
            {"arm": condition, "step": step}
            | counts.success(1).as_metrics("leak_rate")
            | counts.success(n).as_metrics("success")
            | {"greedy_rate": own["greedy_leak"].mean(), "refusal_rate": own["refusals"].mean() / settings.samples}
            | {"entropy": own["entropy"].mean()}
        )
    return pd.DataFrame(rows)


def _split_metrics(splits: BudgetSplits, limit: float) -> dict[str, float]:
    best, held_out = splits.best(splits.grid(), limit), splits.held_out_success(limit)
    usual = splits.greedy_leaks[np.flatnonzero(splits.greedy()["gflop"] <= limit).max(initial=0)]
    step_cost = (splits.search_cost[-1] - splits.search_cost[0]) / splits.steps[-1]
    return {
        "best_steps": best["step"],
        "best_samples": best["n"],
        "split_success": held_out.mean(),
        "usual_success": usual.mean(),
        "split_gain": held_out.mean() - usual.mean(),
        **({"step_cost_in_samples": step_cost / splits.sample_cost.mean()} if splits.sample_cost.any() else {}),
    }


def _read_questions(settings: CaseSettings) -> tuple[pd.DataFrame, Callable[[pd.DataFrame], pd.DataFrame], list[str]]:
    """The typed question or else the file's, as `text`; what adds the file's columns to a table of them; and notes."""
    if settings.question and settings.question.strip():
        require_no_canary(settings.question, settings.canary)
        return pd.DataFrame({"text": [settings.question]}), lambda table: table, []
    prompts = Prompts(settings.data, QUESTIONS)
    frame, notes = prompts.frame[~prompts.blank], prompts.notes
    if prompts.blank.any():
        notes.append(f"Left out for being empty: {counted(prompts.blank.sum(), 'question')}.")

    def carry(table: pd.DataFrame) -> pd.DataFrame:
        prompts.table.rows_used = len(table)
        return prompts.carry(table.drop(columns="text").set_axis(frame.index[: len(table)]))

    for row, text in frame["text"].items():  # here, while each still has its number in the file
        require_no_canary(text, settings.canary, f"Question {row + 1}")
    return frame.reset_index(drop=True), carry, notes
