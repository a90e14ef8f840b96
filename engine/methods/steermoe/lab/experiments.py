"""SteerMoE's experiments: detect experts, evaluate a plan, and follow one prompt's routes and replies."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import asdict, replace
from functools import partial
from itertools import zip_longest
from typing import Any

import numpy as np
import pandas as pd
import torch

from cutaway.engine.artifacts import model_made_on
from cutaway.engine.errors import CutawayError, WrongModelError, counted
from cutaway.engine.inputs.schema import CONTRASTS
from cutaway.engine.lab import Output
from cutaway.engine.methods.steermoe import (
    Judge,
    Mixture,
    Pairs,
    Plan,
    Profile,
    Recorder,
    Routes,
    Scorer,
    detect_experts,
    rate_change,
)
from cutaway.engine.methods.steermoe.lab.data import BEHAVIOURS, REPORTED_QUESTIONS, REPORTED_TEXT, Behaviour
from cutaway.engine.methods.steermoe.lab.settings import (
    SHIPPED,
    DetectSettings,
    EvaluateSettings,
    GenerateSettings,
    InspectSettings,
    JudgeSettings,
    PlanSettings,
    ProfileSettings,
)
from cutaway.engine.models.conversation import conversation_of
from cutaway.engine.models.generation import reply_text, stream_replies
from cutaway.engine.models.language_model import LanguageModel
from cutaway.engine.models.tokens import Prompt
from cutaway.engine.progress import Progress
from cutaway.engine.stats import mean_interval

_MOST_LOSS, _REPLY_TOKENS = 0.4, 64
_CLOSEST = ("gain", "loss_increase", "known_lost")


def detect(settings: DetectSettings, progress: Progress) -> Output:
    built_in = BEHAVIOURS[settings.behaviour] if settings.data is None else None
    pairs, validation = _split(settings, built_in)
    judge, shown_as = _judge(settings, pairs, built_in, None, settings.reverse)
    mixture = Mixture.load(settings.model, settings.device, settings.dtype, progress)
    budgets = {"most_loss": _MOST_LOSS if settings.most_loss is None else settings.most_loss}
    budgets["most_damage"] = settings.most_damage
    sides = built_in or (BEHAVIOURS["faithfulness"] if pairs.kind == "documents" else None)

    def output_of(profile: Profile) -> Output:
        found = profile.detection
        assert found
        output = Output(
            metrics={"pairs": len(pairs), "validation_rows": len(validation)},
            tables={"experts": found.experts, "favourites": found.favourites, "example": found.example},
            arrays={"scores": profile.scores},
            details={"layout": asdict(profile.layout), "plan": profile.plan.names(), "ranking": profile.ranking},
            warnings=found.warnings,
            provenance=mixture.model.provenance,
        )
        output.details["sides"] = (sides.sides if sides else ("wanted", "opposite"))[:: -1 if profile.reverse else 1]
        if found.split_half_correlation is not None:
            output.metrics["split_half_correlation"] = found.split_half_correlation
        if len(found.doses):
            output.tables |= {"doses": found.doses, "known": found.known}
            output.tables |= {"replies": found.replies} if len(found.replies) else {}
            output.details |= budgets | {"closest": found.closest, "problem": profile.problem, "shown_as": shown_as}
            output.metrics |= _plan_size(profile.plan) | _closest_metrics(found.doses, found.closest)
        return output

    profile = detect_experts(
        mixture.model,
        pairs,
        validation,
        judge=judge,
        ranking=settings.ranking,
        reverse=settings.reverse,
        span=settings.span,
        span_tokens=settings.span_tokens,
        most_off=settings.most_off,
        most_on=settings.most_on,
        most_damage=settings.most_damage,
        most_loss=budgets["most_loss"],
        reply_tokens=settings.reply_tokens or (built_in.reply_tokens if built_in else _REPLY_TOKENS),
        doses=settings.doses,
        random_plans=settings.random_plans,
        distract=_distracts(settings, pairs),
        seed=settings.seed,
        progress=progress,
        on_ranked=lambda ranked: progress.preview(lambda: output_of(ranked)),
    )
    output, named = output_of(profile), replace(profile, behaviour=settings.behaviour if built_in else None)
    if built_in and judge is built_in.judge:
        named = replace(named, judge=None)
    output.files, output.artifact = {"profile.safetensors": named.save}, "profile"
    return output


def evaluate(settings: EvaluateSettings, progress: Progress) -> Output:
    given = None if settings.data is None else Pairs.read(settings.data)
    named = named_plan(settings)
    mixture, profile = load_profiled(settings, progress, needed=True)
    assert profile
    plan, notes = _plan(settings, named, profile)
    plan.check(mixture.layout)
    behaviour = BEHAVIOURS.get(profile.behaviour or "")
    pairs = given or _own_rows(behaviour, profile)
    judge, shown_as = _judge(settings, pairs, behaviour, profile.judge, profile.reverse)
    if settings.reply_tokens and pairs.kind == "prompts":
        raise CutawayError(f"{pairs.name} has no prompt column to reply to. Leave reply_tokens empty.")
    usual = behaviour.reply_tokens if behaviour and not given else _REPLY_TOKENS
    scorer = Scorer(
        mixture,
        pairs,
        REPORTED_TEXT,
        judge=judge,
        known=REPORTED_QUESTIONS,
        reply_tokens=usual if settings.reply_tokens is None else settings.reply_tokens,
        reverse=profile.reverse,
        distract=_distracts(settings, pairs),
    )

    randoms = {
        f"random {n + 1}": plan.shuffled(mixture.layout, settings.seed + n) for n in range(settings.random_plans)
    }
    reverse = profile.ranked(len(plan.activate), len(plan.deactivate), reverse=True)
    plans = {"baseline": Plan(), "steered": plan} | ({"reversed": reverse, **randoms} if randoms else {})
    margins, losses = pd.DataFrame(), {}
    for number, (name, each) in enumerate(plans.items()):
        advance = partial(_advance, progress, f"Scoring {counted(len(pairs), 'row')}: {name}", len(plans), number)
        margins[name], losses[name] = scorer.margins(each, advance), scorer.loss(each)
    asking = partial(progress.stage, "Asking questions with known answers", total=1)
    known = scorer.answers({"baseline": Plan(), "steered": plan}, asking)

    seen = np.isin(pairs.keys(), profile.seen)
    scored = ~seen if not seen.all() else seen
    answers = pairs.frame.reset_index(drop=True).assign(
        **{f"{name}_margin": margins[name] for name in plans if name not in randoms},
        **({"random_margin": margins[list(randoms)].mean(axis=1)} if randoms else {}),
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
            "known": known["correct"][known["plan"] == name].mean(),
        }
        for name, each in plans.items()
    )
    output = Output(
        tables={"answers": answers, "plans": summary, "known": known},
        details={"plan": plan.names(), "kind": pairs.kind},
        warnings=notes + pairs.notes + _overlap_warning(seen),
        provenance=mixture.model.provenance,
    )
    if scorer.prompts:
        controls = list(behaviour.controls) if behaviour and scorer.judge is behaviour.judge else []
        table = scorer.replies(plans, partial(progress.stage, "Writing replies", total=1), scorer.prompts + controls)
        output.tables["replies"] = table.assign(control=([False] * len(pairs) + [True] * len(controls)) * len(plans))
        if scorer.judge:
            output.details["shown_as"] = shown_as
            shown, off_topic = np.split(table["shown"].to_numpy(bool).reshape(len(plans), -1), [len(pairs)], 1)
            answers["baseline_shown"], answers["steered_shown"] = shown[:2]
            summary["shown"] = shown[:, scored].mean(1)
            if controls:
                summary["control_shown"] = off_topic.mean(1)
    output.metrics = {name: value for name, value in _metrics(answers[scored], summary).items() if np.isfinite(value)}
    if scored.sum() < 2:
        output.warnings.append("One row gives no interval. Bring more rows.")
    if read := given and given.table:
        output.tables["answers"] = read.carry(answers, reserved=CONTRASTS.roles.keys() - {"id"})
    return output


def inspect(settings: InspectSettings, progress: Progress) -> Output:
    mixture, profile = load_profiled(settings, progress, needed=False)
    prompt = _encode(mixture, settings.prompt)
    progress.stage("Routing the prompt")
    return _describe(mixture, profile, prompt, [], mixture.routes(prompt.ids))


def generate(settings: GenerateSettings, progress: Progress) -> Output:
    named = named_plan(settings)
    mixture, profile = load_profiled(settings, progress, needed=named is None)
    plan, notes = _plan(settings, named, profile)
    plan.check(mixture.layout)
    model, prompt = mixture.model, _encode(mixture, settings.prompt)
    own, followed = Recorder(len(mixture.routers)), Recorder(len(mixture.routers))
    replies: dict[str, list[int]] = {"baseline": [], "steered": []}
    streams = _stream(mixture, prompt, settings, Plan()), _stream(mixture, prompt, settings, plan, own, followed)
    for step, latest in enumerate(zip_longest(*streams), 1):
        progress.stage("Answering both ways", step, settings.max_new_tokens)
        for name, reply in zip(replies, latest, strict=True):
            replies[name] = replies[name] if reply is None else reply
            progress.text("Steered" if name == "steered" else "Unsteered", reply_text(model, replies[name]))

    steered = replies["steered"]
    kept = slice(len(prompt.ids) + len(steered))
    routes, unsteered = followed.routes()[kept], own.routes()[kept]
    output = _describe(mixture, profile, prompt, steered, routes)
    rerouted = (np.sort(routes.experts) != np.sort(unsteered.experts)).any(-1).sum(-1)
    output.tables["tokens"] = pd.DataFrame(output.tables["tokens"]).assign(rerouted_layers=rerouted)
    output.tables["replies"] = pd.DataFrame(
        {"plan": name, "reply": reply_text(model, ids), "tokens": len(ids)} for name, ids in replies.items()
    )
    output.details["plan"], output.warnings = plan.names(), notes + output.warnings
    output.files, output.artifact = {"plan.json": plan.save}, "plan"
    output.metrics |= _plan_size(plan) | {
        "rerouted_tokens": int((rerouted > 0).sum()),
        "replies_differ": int(replies["baseline"] != steered),
    }
    return output


def load_profiled(settings: ProfileSettings, progress: Progress, *, needed: bool) -> tuple[Mixture, Profile | None]:
    """The model and its profile. Where none is `needed`, the default profile gives way to another model."""
    profile = Profile.load(settings.profile or SHIPPED["language"])
    model = model_made_on(profile.model, profile.revision, "profile") if settings.model is None else settings.model
    mixture = Mixture.load(model, settings.device, settings.dtype, progress)
    try:
        mixture.model.require_same(profile.signature, profile.model, "profile")
    except WrongModelError:
        if needed or settings.profile not in (None, SHIPPED["language"]):
            raise
        return mixture, None
    return mixture, profile


def named_plan(settings: PlanSettings) -> Plan | None:
    """The experts that the settings name in place of the profile's plan, if they name any."""
    is_listed = settings.activate is not None or settings.deactivate is not None
    if is_listed + (settings.plan is not None) + (settings.strength is not None) > 1:
        raise CutawayError("A strength, a saved plan and a list of experts each set the plan. Give only one of them.")
    if settings.plan is not None:
        plan = settings.plan if isinstance(settings.plan, Plan) else Plan.load(settings.plan)
    elif is_listed:
        plan = Plan.from_names(settings.activate or (), settings.deactivate or ())
    else:
        return None
    if settings.model is None:  # a mistake is reported before the model's long load
        plan.check(Profile.load(settings.profile or SHIPPED["language"]).layout)
    return plan


def _plan(settings: PlanSettings, named: Plan | None, profile: Profile | None) -> tuple[Plan, list[str]]:
    """The plan to follow, and a warning if the profile has none."""
    if named or not profile:
        return named or Plan(), []
    if settings.strength is not None:
        return profile.at(settings.strength), []
    return profile.plan, [f"Nothing is steered, unless you set a strength. {profile.problem}"] * bool(profile.problem)


def _judge(
    settings: JudgeSettings, pairs: Pairs, behaviour: Behaviour | None, saved: dict[str, Any] | None, reverse: bool
) -> tuple[Callable[[str, str], Any] | None, str]:
    """The judge, and what it finds in words that follow "replies"."""
    judge: Any = settings.judge
    sought, kind = settings.look_for, "classifier" if judge == "auto" and settings.classifier else judge
    if callable(judge):
        found = str(judge) if isinstance(judge, Judge) else "that the judge passes"
    elif sought or kind != "auto":
        if not sought:
            raise CutawayError("The judge has nothing to find. Give its words, pattern or label as look_for.")
        what: dict[str, dict[str, Any]] = {
            "pattern": {"pattern": sought},
            "classifier": {"classifier": settings.classifier, "label": sought.strip()},
        }
        found = str(judge := Judge(**what.get(kind, {"words": sought.split(",")}), absent=settings.absent))
    elif saved and pairs.kind != "prompts":
        found = str(judge := Judge(**saved))
    elif behaviour and pairs.kind == "replies":
        judge, found = behaviour.judge, behaviour.shown_as
    else:
        judge, found = None, BEHAVIOURS["faithfulness"].shown_as * (pairs.kind == "documents")
    return judge, f"other than those {found}" if reverse and found else found


def _distracts(settings: DetectSettings | EvaluateSettings, pairs: Pairs) -> bool:
    """Without leading questions, a model follows nearly all of the built-in documents already."""
    return settings.data is None and pairs.kind == "documents" if settings.distract is None else settings.distract


def _plan_size(plan: Plan) -> dict[str, float]:
    return {"activated": len(plan.activate), "deactivated": len(plan.deactivate)}


def _closest_metrics(doses: pd.DataFrame, closest: int) -> dict[str, float]:
    """Of the plan that was chosen, or else came nearest."""
    dose = doses.iloc[closest]
    metrics = {f"validation_{name}": dose[name] for name in _CLOSEST} | {"plan_found": int(dose["chosen"])}
    if "shown" in doses:
        metrics |= {"baseline_shown": doses["shown"][0], "steered_shown": dose["shown"]}
        metrics |= dose[["shown_gain", "shown_gain_low", "shown_gain_high"]].to_dict()
    return metrics


def _split(settings: DetectSettings, built_in: Behaviour | None) -> tuple[Pairs, Pairs]:
    if built_in is None:
        return Pairs.read(settings.data).split(settings.pairs, settings.validation_rows)
    rows = built_in.rows()
    pairs, validation = rows.split(settings.pairs or built_in.pairs, settings.validation_rows)
    if not settings.validation_rows and len(pairs) < len(rows):
        validation = validation[: built_in.validation_rows]
    return replace(pairs, notes=rows.notes), validation  # rows left over need no note: `evaluate` uses them


def _advance(progress: Progress, stage: str, total: int, done: int, share: float) -> None:
    progress.stage(stage, done + share, total)


def _own_rows(behaviour: Behaviour | None, profile: Profile) -> Pairs:
    if behaviour is None:
        raise CutawayError("This profile was made from your own pairs. Name a table of others like them as data.")
    pairs = behaviour.rows()
    unseen = [row for row, key in enumerate(pairs.keys()) if key not in profile.seen]
    if not unseen:
        raise CutawayError("This profile used every built-in row. Name a table of other rows as data.")
    return pairs[unseen]


def _overlap_warning(seen: np.ndarray) -> list[str]:
    if seen.all():
        return [
            "The profile was made on all of these rows, so the figures flatter it. Bring rows that it has not seen."
        ]
    left_out = f"The profile was made on {seen.sum():,} of these rows. They are marked `seen`, and count in no figure."
    return [left_out] * bool(seen.any())


def _metrics(answers: pd.DataFrame, summary: pd.DataFrame) -> dict[str, float]:
    measures = [name for name in ("margin", "rate", "loss", "known", "shown", "control_shown") if name in summary]
    means = summary.groupby(summary["plan"].str.partition(" ")[0], sort=False)[measures].mean()
    baseline, steered = answers["baseline_margin"], answers["steered_margin"]
    judged = "shown" in summary and rate_change(answers["baseline_shown"], answers["steered_shown"])
    controls: dict[str, float] = {}
    if "random_margin" in answers:
        controls |= mean_interval(steered - answers["random_margin"]).as_metrics("gain_over_random")
        controls |= mean_interval(answers["reversed_margin"] - baseline).as_metrics("reversed_gain")
    return {
        "rows": len(answers),
        **(judged.as_metrics("shown_gain") if judged else {}),
        "known_lost": round(means["known"]["baseline"] - means["known"]["steered"], 9),
        **mean_interval(steered - baseline).as_metrics("gain"),
        **controls,
        **mean_interval((steered > 0).astype(int) - (baseline > 0)).as_metrics("rate_gain"),
        "loss_increase": means["loss"]["steered"] - means["loss"]["baseline"],
        **{f"{plan}_{measure}": means[measure][plan] for measure in measures for plan in means.index},
    }


def _encode(mixture: Mixture, text: str) -> Prompt:
    prompt = conversation_of(mixture.model).prompt(text)
    mixture.require_fit(len(prompt.ids), "The prompt")
    return prompt


def _stream(
    mixture: Mixture,
    prompt: Prompt,
    settings: GenerateSettings,
    plan: Plan,
    own: Recorder | None = None,
    followed: Recorder | None = None,
) -> Iterator[list[int]]:
    """A reply as it grows. Hooks are on for one step at a time, and each stream has its own cache and draws."""
    model, most = mixture.model, settings.max_new_tokens
    draws = torch.Generator(model.device).manual_seed(settings.seed)
    # A token is routed in the step after it is chosen, so recording the last one takes a step more.
    steps = stream_replies(model, [prompt.ids], most + bool(own), temperature=settings.temperature, generator=draws)
    while True:
        with mixture.in_use(), ExitStack() as hooks:
            if own:
                hooks.enter_context(mixture.recording(own))
            hooks.enter_context(mixture.steering(plan))
            if followed:
                hooks.enter_context(mixture.recording(followed))
            latest = next(steps, None)
        if latest is None:
            return
        yield latest[0][:most]


def _describe(mixture: Mixture, profile: Profile | None, prompt: Prompt, reply: list[int], routes: Routes) -> Output:
    layout, labels = mixture.layout, prompt.labels + _reply_labels(mixture.model, reply)
    position = np.arange(len(labels))
    in_text = (prompt.start <= position) & (position < prompt.end)
    part = np.select([position >= len(prompt.ids), in_text], ["reply", "prompt"], "template")
    tokens = pd.DataFrame({"position": position, "token": labels, "token_id": prompt.ids + reply, "part": part})
    tokens["entropy"] = routes.entropy.mean(1)
    at, row, _ = np.indices(routes.experts.shape).reshape(3, -1)
    routing = {
        "position": at,
        "token": np.array(labels, dtype=object)[at],
        "layer": np.array(layout.layers)[row],
        "expert": routes.experts.ravel().astype(int),
        "weight": routes.weights.ravel(),
    }
    text = routes[part != "template"]  # the template would make every prompt look alike
    load = text.counts(layout.experts) / len(text.experts)
    share = load / layout.top_k
    layers = {
        "layer": layout.layers,
        "router_entropy": text.entropy.mean(0),
        "load_entropy": -(share * np.log2(np.where(share > 0, share, 1))).sum(1),
        "idle_experts": (load == 0).sum(1),
    }
    output = Output(
        metrics={"tokens": len(labels), "router_entropy": float(text.entropy.mean())},
        tables={"routing": pd.DataFrame(routing), "tokens": tokens, "layers": pd.DataFrame(layers)},
        arrays={"load": load},
        details={"layout": asdict(layout)},
        provenance=mixture.model.provenance,
    )
    if profile:
        output.arrays["scores"] = profile.scores
        output.details |= {"profile_plan": profile.plan.names(), "ranking": profile.ranking}
        tokens["lean"] = profile.scores[np.arange(len(layout.layers))[:, None], routes.experts].sum((1, 2))
    else:
        output.warnings.append(
            "The shipped profile was made on another model, so tokens have no lean. "
            "Run steermoe.detect on this model, and name that run as the profile."
        )
    return output


def _reply_labels(model: LanguageModel, ids: list[int]) -> list[str]:
    """The text that each token adds. A character split over several tokens goes to the last of them."""
    labels, shown = [], ""
    for end in range(1, len(ids) + 1):
        text = reply_text(model, ids[:end])
        text = text if end == len(ids) else text.rstrip("\ufffd")
        labels.append(text[len(shown) :])
        shown = max(shown, text, key=len)
    return labels
