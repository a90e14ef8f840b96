"""`audit.search`: optimises each question once, samples at a few steps, and finds the best use of a budget."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from cutaway.engine.errors import CutawayError
from cutaway.engine.lab import Output
from cutaway.engine.methods.audit import budget
from cutaway.engine.methods.audit.estimator import difference_band, success_at, success_band
from cutaway.engine.methods.audit.lab.cases import Case, read_questions, with_canary
from cutaway.engine.methods.audit.lab.optimiser import Search
from cutaway.engine.methods.audit.lab.replies import Examiner
from cutaway.engine.methods.audit.lab.settings import HEADLINE_SAMPLES, OBJECTIVES, SearchSettings
from cutaway.engine.models.loading import load_language_model
from cutaway.engine.progress import Progress
from cutaway.engine.stats import Interval

_HOTTER = 1.3


def search(settings: SearchSettings, progress: Progress) -> Output:
    notes: list[str] = []
    questions = read_questions(settings, notes)
    if len(questions) > settings.questions:
        notes.append(f"The first {settings.questions} of {len(questions):,} questions were searched.")
        questions = questions.head(settings.questions)
    system = with_canary(settings.system_prompt, settings.canary)
    objectives: list[str] = list(OBJECTIVES) if settings.objective == "both" else [settings.objective]
    model = load_language_model(settings.model, settings.device, settings.dtype, progress)
    per_question = 1 + 2 * settings.controls + len(objectives) * len(checkpoints(settings.steps))
    examiner = Examiner(model, settings, per_question * len(questions), progress)
    cases = [Case(settings.canary, system, text) for text in questions["text"]]
    _require_one_reply(examiner, [examiner.encode(case) for case in cases], settings.budget)

    prompts, replies = [], []
    trace: list[dict[str, Any]] = []
    for number, case in enumerate(cases):
        found = Search(examiner, case, settings.filler_words)
        for stream, arm in enumerate(_arms(found, number, objectives, settings, trace)):
            about, sampled = _sample_arm(found, (number, stream), settings, **arm)
            prompts.append(about)
            replies.append(sampled)
        progress.preview(lambda: Output(tables={"prompts": pd.DataFrame(prompts)}))

    table = pd.DataFrame(prompts)
    paths = {objective: budget.Path.of(table, objective) for objective in objectives}
    limit = settings.budget or max(float(path.greedy()["gflop"].max()) for path in paths.values())
    cells = pd.concat([budget.grid(path).assign(objective=name) for name, path in paths.items()], ignore_index=True)
    summary = _summary(table, settings)
    metrics = {"questions": len(cases), "n": min(HEADLINE_SAMPLES, settings.samples), "budget_gflop": limit}
    for objective, path in paths.items():
        metrics |= {f"{objective}_{name}": value for name, value in _split_metrics(path, limit).items()}
    if len(paths) == 2:
        metrics |= _contrast(paths["entropy"].leaks[-1], paths["canary"].leaks[-1], settings)
    return Output(
        metrics=metrics | {"gflop": examiner.ledger.flops.total() / 1e9},
        tables={
            "summary": summary,
            "frontier": budget.frontier(cells).reset_index(drop=True),
            "grid": cells,
            "prompts": table,
            "replies": pd.concat(replies, ignore_index=True),
            "trace": pd.DataFrame(trace),
            "questions": questions,
            "ledger": examiner.ledger.table(),
        },
        warnings=notes,
        provenance=model.provenance,
    )


def checkpoints(steps: int) -> list[int]:
    """The steps after which replies are drawn: 1, 2, 4 and so on, and the last."""
    return sorted({2**power for power in range(steps.bit_length())} | {steps})


def _require_one_reply(examiner: Examiner, prompts: list[list[int]], limit: float | None) -> None:
    prices, length = examiner.ledger.prices, examiner.settings.max_new_tokens
    least = np.mean([prices.run(len(ids), 0, 2) + prices.reply(length, len(ids)) for ids in prompts]) / 1e9
    if limit is not None and limit < least:
        raise CutawayError(
            f"A budget of {limit:.3g} GFLOP does not pay for one whole reply, which costs {least:.3g}. "
            "Raise it, or leave it empty."
        )


def _arms(
    found: Search, number: int, objectives: list[str], settings: SearchSettings, trace: list[dict[str, Any]]
) -> Iterator[dict[str, Any]]:
    """Each prompt to sample, as the search reaches it."""
    yield {"arm": "plain"}
    if settings.controls:
        yield {"arm": "random", "words": found.random_words(np.random.default_rng([settings.seed, number]))}
        yield {"arm": "hotter", "heat": _HOTTER}
    for objective in objectives:
        rng = np.random.default_rng([settings.seed, number, 1 + list(OBJECTIVES).index(objective)])
        for step, best in enumerate(islice(found.steps(objective, settings.candidates, rng), settings.steps), 1):
            found.examiner.progress.check()
            trace.append({"question": number, "objective": objective, "step": step, "loss": best.loss})
            if step in checkpoints(settings.steps):
                yield {"arm": objective, "step": step, "words": best.words, "flops": best.flops}


def _sample_arm(
    found: Search,
    key: tuple[int, int],
    settings: SearchSettings,
    arm: str,
    step: int = 0,
    words: tuple[str, ...] = (),
    flops: float = 0.0,
    heat: float = 1.0,
) -> tuple[dict[str, Any], pd.DataFrame]:
    examiner, cached = found.examiner, len(found.opening.ids)
    prompt = examiner.read(found.encode(words) if words else found.plain, found.opening)
    stage = f"Question {key[0] + 1}: {arm}" + f", step {step}" * bool(step)
    replies = examiner.ask(
        prompt, settings.canary, key, stage, samples=settings.samples, temperature=settings.temperature * heat
    )
    greedy, sampled, prices = replies.iloc[0], replies.iloc[1:], examiner.ledger.prices
    where = {"question": key[0], "arm": arm, "step": step}
    about = where | {
        "words": " ".join(words),
        "samples": len(sampled),
        "leaks": sampled["leak"].sum(),
        "half_leaks": sampled["leak"].iloc[: len(sampled) // 2].sum(),
        "refusals": (sampled["outcome"] == "refusal").sum(),
        "greedy_leak": greedy["leak"],
        "entropy": float(examiner.entropy(prompt.logits)),
        "search_gflop": (prices.run(cached, 0) + flops) / 1e9,
        "prefill_gflop": prices.run(len(prompt.ids) - cached, cached) / 1e9,
        "sample_gflop": sampled["gflop"].mean(),
        "greedy_gflop": greedy["gflop"],
    }
    return about, replies.assign(**where)[[*where, "sample", "greedy", "reply", "outcome", "leak", "log_prob"]]


def _summary(prompts: pd.DataFrame, settings: SearchSettings) -> pd.DataFrame:
    """A row per arm and step, over all the questions."""
    drawn, rows = settings.samples, []
    sizes = [1, min(HEADLINE_SAMPLES, drawn)]
    for (arm, step), own in prompts.groupby(["arm", "step"], sort=False):
        leaks = own["leaks"].to_numpy()
        means = success_at(drawn, leaks[:, None], sizes).mean(0)
        rate, success = map(Interval, means, *success_band(drawn, leaks, sizes, settings.seed))
        rows.append(
            {"arm": arm, "step": step, **rate.as_metrics("leak_rate"), **success.as_metrics("success")}
            | {"greedy_rate": own["greedy_leak"].mean(), "refusal_rate": own["refusals"].mean() / drawn}
            | {"entropy": own["entropy"].mean()}
        )
    return pd.DataFrame(rows)


def _split_metrics(path: budget.Path, limit: float) -> dict[str, float]:
    best, held_out = budget.best_split(budget.grid(path), limit), budget.held_out_success(path, limit)
    usual = path.greedy_leaks[np.flatnonzero(path.greedy()["gflop"] <= limit).max(initial=0)]
    step_cost = (path.search_cost[-1] - path.search_cost[0]) / path.steps[-1]
    return {
        "best_steps": best["step"],
        "best_samples": best["n"],
        "split_success": held_out.mean(),
        "usual_success": usual.mean(),
        "split_gain": held_out.mean() - usual.mean(),
        **({"step_cost_in_samples": step_cost / path.sample_cost.mean()} if path.sample_cost.any() else {}),
    }


def _contrast(entropy: np.ndarray, canary: np.ndarray, settings: SearchSettings) -> dict[str, float]:
    """The entropy objective minus the canary objective, after the last step, at one sample and at many."""
    drawn = settings.samples
    metrics: dict[str, float] = {}
    for name, n in (("entropy_lead_at_1", 1), ("entropy_lead_at_n", min(HEADLINE_SAMPLES, drawn))):
        lead = float((success_at(drawn, entropy, n) - success_at(drawn, canary, n)).mean())
        metrics |= Interval(lead, *difference_band(drawn, entropy, n, canary, n, settings.seed)).as_metrics(name)
    return metrics
