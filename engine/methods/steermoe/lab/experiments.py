"""SteerMoE's experiments: detect experts, evaluate a plan, and follow one prompt's routes and replies."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import asdict, replace
from functools import partial
from itertools import zip_longest

import numpy as np
import pandas as pd
import torch

from cutaway.engine.artifacts import model_made_on
from cutaway.engine.errors import CutawayError, WrongModelError, counted
from cutaway.engine.inputs.schema import CONTRASTS
from cutaway.engine.lab import Output
from cutaway.engine.methods.steermoe import Mixture, Pairs, Plan, Profile, Recorder, Routes, Scorer, detect_experts
from cutaway.engine.methods.steermoe.lab.data import BEHAVIOURS, REPORTED_TEXT, Behaviour
from cutaway.engine.methods.steermoe.lab.settings import (
    SHIPPED,
    DetectSettings,
    EvaluateSettings,
    GenerateSettings,
    InspectSettings,
    PlanSettings,
    ProfileSettings,
)
from cutaway.engine.models.conversation import conversation_of
from cutaway.engine.models.generation import reply_text, stream_replies
from cutaway.engine.models.language_model import LanguageModel
from cutaway.engine.models.tokens import Prompt
from cutaway.engine.progress import Progress
from cutaway.engine.stats import mean_interval

_MOST_LOSS = 0.4
_JUDGED_TOKENS = 14


def detect(settings: DetectSettings, progress: Progress) -> Output:
    built_in = BEHAVIOURS[settings.behaviour] if settings.data is None else None
    pairs, validation = _split(settings, built_in)
    mixture = Mixture.load(settings.model, settings.device, settings.dtype, progress)
    most_loss = (built_in.most_loss if built_in else _MOST_LOSS) if settings.most_loss is None else settings.most_loss

    def output_of(profile: Profile) -> Output:
        found = profile.detection
        assert found
        output = Output(
            metrics={"pairs": len(pairs), "validation_rows": len(validation)},
            tables={"experts": found.experts, "favourites": found.favourites},
            arrays={"scores": profile.scores},
            details={"layout": asdict(profile.layout), "plan": profile.plan.names(), "ranking": profile.ranking},
            warnings=found.warnings,
            provenance=mixture.model.provenance,
        )
        if found.split_half_correlation is not None:
            output.metrics["split_half_correlation"] = found.split_half_correlation
        if len(found.doses):
            chosen = found.doses[found.doses["chosen"]].iloc[0]
            output.tables["doses"], output.details["most_loss"] = found.doses, most_loss
            output.metrics |= {
                "activated": len(profile.plan.activate),
                "deactivated": len(profile.plan.deactivate),
                "validation_gain": chosen["gain"],
                "validation_loss_increase": chosen["loss_increase"],
            }
        return output

    profile = detect_experts(
        mixture.model,
        pairs,
        validation,
        ranking=settings.ranking,
        reverse=settings.reverse,
        span=settings.span,
        span_tokens=settings.span_tokens,
        most_off=built_in.most_off if built_in and settings.most_off is None else settings.most_off,
        most_on=settings.most_on,
        most_loss=most_loss,
        doses=settings.doses,
        random_plans=settings.random_plans,
        distract=settings.distract,
        seed=settings.seed,
        progress=progress,
        on_ranked=lambda ranked: progress.preview(lambda: output_of(ranked)),
    )
    output, named = output_of(profile), replace(profile, behaviour=settings.behaviour if built_in else None)
    output.files, output.artifact = {"profile.safetensors": named.save}, "profile"
    return output


def evaluate(settings: EvaluateSettings, progress: Progress) -> Output:
    given = None if settings.data is None else Pairs.read(settings.data)
    named = named_plan(settings)
    mixture, profile = load_profiled(settings, progress, needed=True)
    assert profile
    plan = named or profile.plan
    plan.check(mixture.layout)
    behaviour = BEHAVIOURS.get(profile.behaviour or "")
    pairs = given or _own_rows(behaviour, profile)
    judged = behaviour if behaviour and behaviour.judge and pairs.kind == "replies" else None
    length = _JUDGED_TOKENS * bool(judged) if settings.reply_tokens is None else settings.reply_tokens
    if length and pairs.kind == "prompts":
        raise CutawayError(f"{pairs.name} has no prompt column to reply to. Leave reply_tokens empty.")
    prompts = [prompt for prompt, _, _ in pairs.texts(settings.distract)]
    controls = list(judged.controls) if judged else []
    asked, is_control = prompts + controls, [False] * len(prompts) + [True] * len(controls)
    scorer = Scorer(mixture, pairs, REPORTED_TEXT, reverse=profile.reverse, distract=settings.distract)

    randoms = {
        f"random {n + 1}": plan.shuffled(mixture.layout, settings.seed + n) for n in range(settings.random_plans)
    }
    reverse = profile.ranked(len(plan.activate), len(plan.deactivate), reverse=True)
    plans = {"baseline": Plan(), "steered": plan, "reversed": reverse, **randoms}
    margins, losses, replies = pd.DataFrame(), {}, []
    for number, (name, each) in enumerate(plans.items()):
        advance = partial(_advance, progress, f"Scoring {counted(len(pairs), 'row')}: {name}", len(plans))
        parts = 2 if length else 1
        wanted, opposite = scorer.log_probs(each, partial(advance, number, 1 / parts)).T
        margins[name], losses[name] = wanted - opposite, scorer.loss(each)
        if length:
            texts = scorer.replies(each, asked, length, partial(advance, number + 0.5, 0.5))
            replies.append(pd.DataFrame({"plan": name, "prompt": asked, "reply": texts, "control": is_control}))

    seen = np.isin(pairs.keys(), profile.seen)
    scored = ~seen if not seen.all() else seen
    answers = pairs.frame.reset_index(drop=True).assign(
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
        details={"plan": plan.names(), "kind": pairs.kind},
        warnings=pairs.notes + _overlap_warning(seen),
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
    if table := given and given.table:
        output.tables["answers"] = table.carry(
            pd.DataFrame(output.tables["answers"]), reserved=CONTRASTS.roles.keys() - {"id"}
        )
    return output


def inspect(settings: InspectSettings, progress: Progress) -> Output:
    mixture, profile = load_profiled(settings, progress, needed=False)
    prompt = _encode(mixture, settings.prompt)
    progress.stage("Routing the prompt")
    return _describe(mixture, profile, prompt, [], mixture.routes(prompt.ids))


def generate(settings: GenerateSettings, progress: Progress) -> Output:
    named = named_plan(settings)
    mixture, profile = load_profiled(settings, progress, needed=named is None)
    plan = named or (profile.plan if profile else Plan())
    plan.check(mixture.layout)
    model, prompt = mixture.model, _encode(mixture, settings.prompt)
    own, followed = Recorder(len(mixture.routers)), Recorder(len(mixture.routers))
    replies: dict[str, list[int]] = {"baseline": [], "steered": []}
    streams = _stream(mixture, prompt, settings, Plan()), _stream(mixture, prompt, settings, plan, own, followed)
    for step, latest in enumerate(zip_longest(*streams), 1):
        progress.stage("Answering both ways", step, settings.max_new_tokens)
        for name, reply in zip(replies, latest, strict=True):
            replies[name] = replies[name] if reply is None else reply
            progress.text(name.capitalize(), reply_text(model, replies[name]))

    steered = replies["steered"]
    kept = slice(len(prompt.ids) + len(steered))
    routes, unsteered = followed.routes()[kept], own.routes()[kept]
    output = _describe(mixture, profile, prompt, steered, routes)
    rerouted = (np.sort(routes.experts) != np.sort(unsteered.experts)).any(-1).sum(-1)
    output.tables["tokens"] = pd.DataFrame(output.tables["tokens"]).assign(rerouted_layers=rerouted)
    output.tables["replies"] = pd.DataFrame(
        {"plan": name, "reply": reply_text(model, ids), "tokens": len(ids)} for name, ids in replies.items()
    )
    output.details["plan"] = plan.names()
    output.metrics |= {
        "activated": len(plan.activate),
        "deactivated": len(plan.deactivate),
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
    if settings.activate is None and settings.deactivate is None:
        return None
    plan = Plan.from_names(settings.activate or (), settings.deactivate or ())
    if settings.model is None:  # a mistake is reported before the model's long load
        plan.check(Profile.load(settings.profile or SHIPPED["language"]).layout)
    return plan


def _split(settings: DetectSettings, built_in: Behaviour | None) -> tuple[Pairs, Pairs]:
    if built_in is None:
        return Pairs.read(settings.data).split(settings.pairs, settings.validation_rows)
    rows = built_in.rows()
    pairs, validation = rows.split(settings.pairs or built_in.pairs, settings.validation_rows)
    if not settings.validation_rows and len(pairs) < len(rows):
        validation = validation[: built_in.validation_rows]
    return replace(pairs, notes=rows.notes), validation  # rows left over need no note: `evaluate` uses them


def _advance(progress: Progress, stage: str, total: int, start: float, width: float, share: float) -> None:
    progress.stage(stage, start + width * share, total)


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
