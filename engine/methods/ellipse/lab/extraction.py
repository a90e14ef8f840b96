"""ellipse.extract: the error of a recovered ellipse against the outputs used, and its cost against width."""

import time
from functools import partial

import numpy as np
import pandas as pd
import torch

from cutaway.engine.errors import CutawayError
from cutaway.engine.lab import Output
from cutaway.engine.methods.ellipse.checking import check
from cutaway.engine.methods.ellipse.demonstration import trained_model
from cutaway.engine.methods.ellipse.head import key_of
from cutaway.engine.methods.ellipse.lab.fitting import fit_quadric, recover_ellipse, unknowns
from cutaway.engine.methods.ellipse.lab.settings import WIDEST_EXTRACTION, ExtractSettings
from cutaway.engine.methods.ellipse.writing import outputs_after
from cutaway.engine.models.loading import load_language_model
from cutaway.engine.progress import Progress
from cutaway.engine.training.tiny_models import save_language_model

_SHARES = (0.25, 0.5, 0.75, 0.9, 1.0, 1.1, 1.25, 1.5, 2.0, 3.0)  # outputs for each unknown
_TIMED_WIDTHS = (8, 12, 16, 24, 32, 48, 64, 96)
_PRODUCTION = {"pythia-70m": 512, "gpt2": 768, "Llama 3 8B": 4096, "Llama 3 70B": 8192}
_FORGERIES = 200


def extract(settings: ExtractSettings, progress: Progress) -> Output:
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
            f"{model.name} has width {key.width:,}, so its fit would take {unknowns(key.width):,} outputs and "
            f"{8e-9 * unknowns(key.width) ** 2:,.1f} GB. The limit is a width of {WIDEST_EXTRACTION}."
        )
    truth = key.axes()
    needed = unknowns(len(truth))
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
        points = torch.randn(2 * unknowns(width), width, generator=torch.Generator().manual_seed(0)).double()
        points = (torch.nn.functional.normalize(points, dim=1) * width**0.5).to(device)
        seconds = min(_seconds_to_fit(points) for _ in range(3 if width < 64 else 1))
        rows.append(("", width, seconds, False))
    each_cubed = rows[-1][2] / unknowns(widest) ** 3
    rows += [(name, width, each_cubed * unknowns(width) ** 3, True) for name, width in _PRODUCTION.items()]
    cost = pd.DataFrame(rows, columns=["model", "width", "seconds", "extrapolated"])
    fewest = cost["width"].map(unknowns)
    return cost.assign(fewest_outputs=fewest, gigabytes=8e-9 * fewest**2)


def _seconds_to_fit(points: torch.Tensor) -> float:
    started, worked = time.perf_counter(), time.process_time()
    fit_quadric(points)[0].cpu()  # a GPU is done only once the answer is read
    elapsed = time.perf_counter() - started
    # Time spent waiting for a busy processor would be carried on into centuries.
    return min(elapsed, time.process_time() - worked) if points.is_cpu else elapsed
