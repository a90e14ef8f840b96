"""`steermoe.inspect` and `steermoe.generate`: the routes of one prompt, and its reply with and without steering."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import asdict
from itertools import zip_longest

import numpy as np
import pandas as pd
import torch

from cutaway.engine.lab import Output
from cutaway.engine.methods.steermoe.lab.passes import Marked, span_routes
from cutaway.engine.methods.steermoe.lab.profile import Profile, load_profiled, named_plan
from cutaway.engine.methods.steermoe.lab.routers import Mixture, Recorder, Routes
from cutaway.engine.methods.steermoe.lab.scoring import require_fit
from cutaway.engine.methods.steermoe.lab.settings import GenerateSettings, InspectSettings
from cutaway.engine.methods.steermoe.plans import Plan
from cutaway.engine.models.generation import reply_text, stream_replies
from cutaway.engine.models.language_model import LanguageModel
from cutaway.engine.models.tokens import Prompt, encode_prompt
from cutaway.engine.progress import Progress


def inspect(settings: InspectSettings, progress: Progress) -> Output:
    mixture, profile = load_profiled(settings, progress, needed=False)
    prompt = _encode(mixture, settings.prompt)
    progress.stage("Routing the prompt")
    with mixture.in_use():
        [routes] = span_routes(mixture, [Marked(prompt.ids, 0)], lambda _: progress.check())
    return _describe(mixture, profile, prompt, [], routes)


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


def _encode(mixture: Mixture, text: str) -> Prompt:
    prompt = encode_prompt(mixture.model.tokenizer, text)
    require_fit(mixture.model, len(prompt.ids), "The prompt")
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
