"""The experiments on faking a signature: forging outputs, extracting the ellipse, tampering with a message."""

import time
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import torch

from cutaway.engine.errors import CutawayError
from cutaway.engine.lab import Output
from cutaway.engine.methods.ellipse import (
    Block,
    Ellipse,
    Key,
    Outputs,
    check,
    fit_quadric,
    key_of,
    nearest_states,
    recover_ellipse,
    sign,
    token_names,
    verify,
)
from cutaway.engine.methods.ellipse.lab.data import outputs_after, outputs_on_text, sentences, trained_model
from cutaway.engine.methods.ellipse.lab.settings import (
    WIDEST_EXTRACTION,
    ExtractSettings,
    ForgeSettings,
    VerifySettings,
)
from cutaway.engine.models.loading import load_language_model
from cutaway.engine.progress import Progress
from cutaway.engine.stats import Interval, rate_interval
from cutaway.engine.training.tiny_models import save_language_model

PROJECTED = "Projected into the plane"
_KEPT = ["distance", "residual", "distance_tolerance", "residual_tolerance", "in_plane", "accepted"]
_SHARES = (0.25, 0.5, 0.75, 0.9, 1.0, 1.1, 1.25, 1.5, 2.0, 3.0)  # outputs for each unknown
_TIMED_WIDTHS = (8, 12, 16, 24, 32, 48, 64, 96)
_PRODUCTION = {"pythia-70m": 512, "gpt2": 768, "Llama 3 8B": 4096, "Llama 3 70B": 8192}
_FORGERIES = 200
_OTHER_PROMPT = "To bake a plain loaf, first weigh the flour and"
_NUDGES = np.logspace(-5, 1, 25)


def forge(settings: ForgeSettings, progress: Progress) -> Output:
    """What a forger can do with the plane alone, and what takes the key."""
    key, texts = key_of(settings.model, settings.device, settings.dtype, progress), sentences(settings.seed)
    rows = np.arange(settings.outputs)
    source = load_language_model(settings.source, settings.device, settings.dtype, progress)
    names = token_names(source)[0]
    foreign = Block(rows, outputs_on_text(source, texts, settings.outputs, progress)[1], names=names)
    copied = check(key, Outputs(f"the tokens that {source.name} shares", [foreign]), progress=progress)
    if copied["accepted"].all():
        raise CutawayError(f"{source.name} already has the signature to be forged. Give the forger another model.")
    tables, shared = {"Copied unchanged": copied}, int(copied["values"].iloc[0])
    progress.stage("Projecting")
    states = nearest_states(key, foreign)
    centred = states - states.mean(1, keepdim=True) if key.facts.norm == "LayerNorm" else states
    attempts = {
        PROJECTED: key.logprobs(states),
        "Rescaled with the real key": key.logprobs(centred / centred.square().mean(1, keepdim=True).sqrt()),
    }
    if not Key.is_key(settings.model):
        target = load_language_model(settings.model, settings.device, settings.dtype, progress)
        genuine = outputs_on_text(target, texts, settings.outputs, progress)[1]
        attempts = {
            "Genuine": genuine,
            "Genuine, at temperature 0.99": _normalised(genuine / 0.99),
            "Mean of two genuine": _normalised((genuine + np.roll(genuine, 1, axis=0)) / 2),
        } | attempts
    for name, values in attempts.items():
        tables[name] = check(key, Outputs(name, [Block(rows, values)]), progress=progress)

    order = sorted(tables, key=lambda name: name != "Genuine")
    checks = pd.concat([tables[name][_KEPT].assign(attempt=name, output=rows + 1) for name in order], ignore_index=True)
    summary = checks.groupby("attempt", sort=False).agg(
        linear_accepts=("in_plane", "mean"),
        ellipse_accepts=("accepted", "mean"),
        distance=("distance", "median"),
        residual=("residual", "median"),
    )
    likeliest = zip(attempts[PROJECTED].argmax(1), foreign.values.argmax(1), strict=True)
    kept = [key.texts[forged] == names[wanted] for forged, wanted in likeliest]
    return Output(
        metrics={**_rates(tables[PROJECTED]), "shared_tokens": shared, "top_token_kept": float(np.mean(kept))},
        tables={"attempts": summary.reset_index(), "checks": checks[["attempt", "output", *_KEPT]]},
        details={"source": source.name},
        provenance={"model": key.facts.model, "device": str(key.gain.device)},
    )


def extract(settings: ExtractSettings, progress: Progress) -> Output:
    """The error of a recovered ellipse against the outputs used, and its cost against width."""
    output = Output()
    if settings.model is None:
        model, _ = trained_model(
            "tiny model", settings.width, "llama", settings.steps, settings.seed, settings.device, progress
        )
        output.files, output.artifact = {"model": partial(save_language_model, model)}, "model"
    else:
        model = load_language_model(settings.model, settings.device, "float32", progress)
    key = key_of(model, progress=progress)  # the truth, which only the scoring sees
    if key.width > WIDEST_EXTRACTION:
        raise CutawayError(
            f"{model.name} has width {key.width:,}, so its fit would take {Ellipse.unknowns(key.width):,} outputs and "
            f"{8e-9 * Ellipse.unknowns(key.width) ** 2:,.1f} GB. The limit is a width of {WIDEST_EXTRACTION}."
        )
    truth = key.axes()
    needed = Ellipse.unknowns(len(truth))
    shares = [*(share for share in _SHARES if share < settings.surplus), settings.surplus]
    counts = sorted({max(round(share * needed), 2 * len(truth) + 2) for share in shares})
    # Random tokens spread the outputs over the ellipse. Text would crowd them into one patch.
    prompts = torch.randint(len(model.tokenizer), (counts[-1],), generator=torch.Generator().manual_seed(settings.seed))
    logprobs = torch.from_numpy(outputs_after(model, prompts, progress)).to(key.gain.device)

    rows, recovered = [], np.zeros((len(counts), len(truth)))
    for number, count in enumerate(counts):
        progress.stage(f"Fitting an ellipse to {count:,} outputs", number, len(counts))
        started = time.perf_counter()
        ellipse = recover_ellipse(logprobs[:count], progress.check)
        axes = ellipse.axes()[: len(truth)]
        seconds = time.perf_counter() - started
        recovered[number, : len(axes)] = axes
        forged = check(key, ellipse.sample(_FORGERIES, settings.seed))
        rows.append(
            {
                "outputs": count,
                "dimension": ellipse.shape.shape[1],
                "axis_error": np.abs(recovered[number] / truth - 1).max(),
                "covariance_axis_error": np.abs(_covariance_axes(logprobs[:count], len(truth)) / truth - 1).max(),
                "constraint_needed": ellipse.was_constrained,
                "forged_distance": forged["distance"].median(),
                "forged_accepted": forged["accepted"].mean(),
                "fit_seconds": seconds,
            }
        )
    output.metrics = {name: float(value) for name, value in rows[-1].items()} | {"unknowns": needed, "width": key.width}
    output.tables = {"errors": pd.DataFrame(rows), "cost": _cost(settings.timed_up_to, key.gain.device, progress)}
    output.arrays = {"true_axes": truth, "recovered_axes": recovered}
    output.provenance = model.provenance
    return output


def tamper(settings: VerifySettings, progress: Progress) -> Output:
    """What tampering and replay get past the ellipse, and past the signer's log."""
    if settings.position > settings.tokens:
        raise CutawayError(f"position is {settings.position}, past the {settings.tokens} tokens. Lower it.")
    model = load_language_model(settings.model, settings.device, settings.dtype, progress)
    key, at = key_of(model, progress=progress), settings.position - 1
    genuine = sign(model, settings.prompt, settings.tokens, settings.seed, progress)
    other = sign(model, _OTHER_PROMPT, settings.tokens, settings.seed + 1, progress)
    log = {*genuine.digests(), *other.digests()}

    # The tamperer's word is one that the model found unlikely, so the vector tells against it until it is edited.
    vector = genuine.logprobs[at]
    wanted = next(int(t) for t in np.argsort(-vector)[min(100, len(vector) // 2) :] if t != genuine.ids[at])
    swapped = replace(genuine, ids=[wanted if n == at else token for n, token in enumerate(genuine.ids)])
    edited = genuine.logprobs.copy()
    edited[at, [wanted, genuine.ids[at]]] = vector[[genuine.ids[at], wanted]]
    spliced = np.concatenate([genuine.logprobs[:at], other.logprobs[at:]])
    messages = {
        "Genuine": genuine,
        "One token and its logprob changed": replace(swapped, logprobs=edited),
        "One token changed, vectors kept": swapped,
        "Spliced with another reply": replace(genuine, ids=genuine.ids[:at] + other.ids[at:], logprobs=spliced),
        "Replayed under this prompt": replace(other, prompt_ids=genuine.prompt_ids),
    }
    parts = []
    for case, message in messages.items():
        progress.stage(f"Verifying: {case}")
        tokens = {"position": np.arange(1, settings.tokens + 1), "token": [key.texts[t] for t in message.ids]}
        parts.append(pd.DataFrame({"case": case, **tokens}).join(verify(key, message, log)))
    table = pd.concat(parts, ignore_index=True)
    cases = table.groupby("case", sort=False).agg(passes_ellipse=("accepted", "all"), passes_log=("logged", "all"))

    nudged = np.repeat(vector[None], len(_NUDGES), axis=0)
    nudged[:, wanted] += _NUDGES
    nudges = check(key, nudged)[["residual", "residual_tolerance", "accepted"]].assign(nudge=_NUDGES)
    metrics = {
        "genuine_accepted": parts[0]["accepted"].mean(),
        "attacks": len(cases) - 1,
        "caught_by_ellipse": int((~cases["passes_ellipse"].iloc[1:]).sum()),
        "caught_by_log": int((~cases["passes_log"].iloc[1:]).sum()),
    }
    if not nudges["accepted"].all():
        metrics["smallest_edit_caught"] = nudges.loc[~nudges["accepted"], "nudge"].min()
    return Output(
        metrics, {"tokens": table, "cases": cases.reset_index(), "nudges": nudges}, provenance=model.provenance
    )


def _normalised(logits: np.ndarray) -> np.ndarray:
    return torch.from_numpy(logits).log_softmax(1).numpy()


def _rates(projected: pd.DataFrame) -> dict[str, float]:
    """The ellipse is checked on top of the plane, so the paired difference is itself a rate."""

    def rate(hits: pd.Series) -> Interval:
        return rate_interval(int(hits.sum()), len(hits))

    return {
        "linear_rejects": rate(~projected["in_plane"]).value,
        "ellipse_rejects": rate(~projected["accepted"]).value,
        **rate(projected["in_plane"] & ~projected["accepted"]).as_metrics("ellipse_over_linear"),
    }


def _covariance_axes(logprobs: torch.Tensor, dimension: int) -> np.ndarray:
    """The baseline, which would be right if outputs covered the ellipse evenly."""
    centred = logprobs - logprobs.mean(1, keepdim=True)
    spread = torch.linalg.svdvals(centred - centred.mean(0))[:dimension]
    return (spread * (dimension / len(logprobs)) ** 0.5).cpu().numpy()


def _cost(widest: int, device: torch.device, progress: Progress) -> pd.DataFrame:
    """The fit's time depends on the width alone, so it is measured on spheres. Past those it grows as unknowns³."""
    rows = []
    for width in [*(each for each in _TIMED_WIDTHS if each < widest), widest]:
        progress.stage(f"Timing the fit at width {width}")
        points = torch.randn(2 * Ellipse.unknowns(width), width, generator=torch.Generator().manual_seed(0)).double()
        points = (torch.nn.functional.normalize(points, dim=1) * width**0.5).to(device)
        seconds = min(_seconds_to_fit(points) for _ in range(3 if width < 64 else 1))
        rows.append(("", width, seconds, False))
    each_cubed = rows[-1][2] / Ellipse.unknowns(widest) ** 3
    rows += [(name, width, each_cubed * Ellipse.unknowns(width) ** 3, True) for name, width in _PRODUCTION.items()]
    cost = pd.DataFrame(rows, columns=["model", "width", "seconds", "extrapolated"])
    fewest = cost["width"].map(Ellipse.unknowns)
    return cost.assign(fewest_outputs=fewest, gigabytes=8e-9 * fewest**2)


def _seconds_to_fit(points: torch.Tensor) -> float:
    started, worked = time.perf_counter(), time.process_time()
    fit_quadric(points)[0].cpu()  # a GPU is done only once the answer is read
    elapsed = time.perf_counter() - started
    # Time spent waiting for a busy processor would be carried on into centuries.
    return min(elapsed, time.process_time() - worked) if points.is_cpu else elapsed
