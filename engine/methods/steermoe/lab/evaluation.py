"""`steermoe.evaluate`: a plan on unseen rows, beside no steering, its reverse and random plans."""

from functools import partial

import numpy as np
import pandas as pd

from cutaway.engine.errors import CutawayError, counted
from cutaway.engine.lab import Output
from cutaway.engine.methods.steermoe.cases import Cases, read_cases
from cutaway.engine.methods.steermoe.lab.behaviours import BEHAVIOURS, REPORTED_TEXT, Behaviour
from cutaway.engine.methods.steermoe.lab.profile import Profile, load_profiled, named_plan
from cutaway.engine.methods.steermoe.lab.scoring import Scorer, scored_sides
from cutaway.engine.methods.steermoe.lab.settings import EvaluateSettings
from cutaway.engine.methods.steermoe.plans import Plan, shuffled_plan
from cutaway.engine.progress import Progress
from cutaway.engine.stats import mean_interval

_JUDGED_TOKENS = 14


def evaluate(settings: EvaluateSettings, progress: Progress) -> Output:
    given = None if settings.data is None else read_cases(settings.data)
    named = named_plan(settings)
    mixture, profile = load_profiled(settings, progress, needed=True)
    assert profile
    plan = named or profile.plan
    plan.check(mixture.layout)
    behaviour = BEHAVIOURS.get(profile.behaviour or "")
    cases = given or _own_rows(behaviour, profile)
    judged = behaviour if behaviour and behaviour.judge and cases.kind == "replies" else None
    length = _JUDGED_TOKENS * bool(judged) if settings.reply_tokens is None else settings.reply_tokens
    if length and cases.kind == "prompts":
        raise CutawayError(f"{cases.name} has no prompt column to reply to. Leave reply_tokens empty.")
    prompts = [prompt for prompt, _, _ in cases.contests(settings.distract)]
    controls = list(judged.controls) if judged else []
    sides = scored_sides(mixture.model, cases, reverse=profile.reverse, distract=settings.distract)
    scorer = Scorer(mixture, sides, REPORTED_TEXT)

    randoms = {
        f"random {n + 1}": shuffled_plan(plan, mixture.layout, settings.seed + n) for n in range(settings.random_plans)
    }
    reverse = profile.ranked(len(plan.activate), len(plan.deactivate), reverse=True)
    plans = {"baseline": Plan(), "steered": plan, "reversed": reverse, **randoms}
    margins, losses, replies = pd.DataFrame(), {}, []
    for number, (name, each) in enumerate(plans.items()):
        advance = partial(_advance, progress, f"Scoring {counted(len(cases), 'row')}: {name}", len(plans))
        parts = 2 if length else 1
        wanted, opposite = scorer.log_probs(each, partial(advance, number, 1 / parts)).T
        margins[name], losses[name] = wanted - opposite, scorer.loss(each)
        if length:
            texts = scorer.replies(each, prompts + controls, length, partial(advance, number + 0.5, 0.5))
            is_control = np.arange(len(texts)) >= len(prompts)
            replies.append(pd.DataFrame({"plan": name, "prompt": prompts + controls, "reply": texts}))
            replies[-1]["control"] = is_control

    seen = np.isin(cases.keys(), profile.seen)
    scored = ~seen if not seen.all() else seen
    answers = cases.frame.reset_index(drop=True).assign(
        **{f"{name}_margin": margins[name] for name in ("baseline", "steered", "reversed")},
        random_margin=margins[list(randoms)].mean(axis=1),
        seen=seen,
    )
    summary = pd.DataFrame(
        {
            "plan": name,
            "on": len(each.activate),
            "off": len(each.deactivate),
            "margin": margins[name][scored].mean(),
            **mean_interval((margins[name] - margins["baseline"])[scored]).as_metrics("gain"),
            "rate": (margins[name][scored] > 0).mean(),
            "loss": losses[name],
        }
        for name, each in plans.items()
    )
    output = Output(
        tables={"answers": answers, "plans": summary},
        details={"plan": plan.names(), "kind": cases.kind},
        warnings=cases.notes + _overlap_warning(seen),
        provenance=mixture.model.provenance,
    )
    if replies:
        output.tables["replies"] = table = pd.concat(replies, ignore_index=True)
        if judged and judged.judge:
            table["shown"], output.details["shown_as"] = table["reply"].map(judged.judge), judged.shown_as
            counts = table[np.tile(np.r_[scored, [True] * len(controls)].astype(bool), len(plans))]
            for control, rows in counts.groupby("control"):
                shares = rows.groupby("plan")["shown"].mean()
                summary["control_shown" if control else "shown"] = summary["plan"].map(shares)
    output.metrics = _metrics(answers[scored], summary)
    if scored.sum() < 2:
        output.metrics = {name: value for name, value in output.metrics.items() if np.isfinite(value)}
        output.warnings.append("One row gives no interval. Bring more rows.")
    return output


def _advance(progress: Progress, stage: str, total: int, start: float, width: float, share: float) -> None:
    progress.stage(stage, start + width * share, total)


def _own_rows(behaviour: Behaviour | None, profile: Profile) -> Cases:
    if behaviour is None:
        raise CutawayError("This profile was made from your own pairs. Name a table of others like them as data.")
    cases = behaviour.rows()
    unseen = [row for row, key in enumerate(cases.keys()) if key not in profile.seen]
    if not unseen:
        raise CutawayError("This profile used every built-in row. Name a table of other rows as data.")
    return cases[unseen]


def _overlap_warning(seen: np.ndarray) -> list[str]:
    if seen.all():
        return [
            "The profile was made on all of these rows, so the figures flatter it. Bring rows that it has not seen."
        ]
    left_out = f"The profile was made on {seen.sum():,} of these rows. They are marked `seen`, and count in no figure."
    return [left_out] * bool(seen.any())


def _metrics(answers: pd.DataFrame, summary: pd.DataFrame) -> dict[str, float]:
    measures = [name for name in ("margin", "rate", "loss", "shown", "control_shown") if name in summary]
    means = summary.groupby(summary["plan"].str.partition(" ")[0], sort=False)[measures].mean()
    baseline, steered = answers["baseline_margin"], answers["steered_margin"]
    return {
        "rows": len(answers),
        **mean_interval(steered - baseline).as_metrics("gain"),
        **mean_interval(steered - answers["random_margin"]).as_metrics("gain_over_random"),
        **mean_interval(answers["reversed_margin"] - baseline).as_metrics("reversed_gain"),
        **mean_interval((steered > 0).astype(int) - (baseline > 0)).as_metrics("rate_gain"),
        "loss_increase": means["loss"]["steered"] - means["loss"]["baseline"],
        **{f"{plan}_{measure}": means[measure][plan] for measure in measures for plan in means.index},
    }
