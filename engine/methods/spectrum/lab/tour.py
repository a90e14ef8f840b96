"""Spectrum Tuning's tour, captions and terms."""

from cutaway.engine.errors import counted
from cutaway.engine.lab import Caption, Result, Step, Tour
from cutaway.engine.methods.spectrum.lab import figures
from cutaway.engine.text import quoted


def _distances(result: Result) -> str:
    metrics, details = result.metrics, result.details
    count, own = int(result.tables["tasks"]["held_out"].sum()), "Spectrum-tuned " * (details["main"] == "tuned")
    others = [f"the {role} model's {metrics[f'{role}_js']:.3f}" for role in details["roles"] if role != details["main"]]
    return (
        f"Over {counted(count, 'held-out task')}, the {own}model's "
        f"JS divergence from the true shares is **{metrics['js']:.3f}**, against "
        f"{', '.join(others)}{' and ' * bool(others)}{metrics['uniform_js']:.3f} for a uniform guess. Lower is better."
    ) + "".join(
        f" Its difference from the {role} model is within noise."
        for role in details["roles"]
        if metrics.get(f"js_minus_{role}_low", 1) <= 0 <= metrics.get(f"js_minus_{role}_high", -1)
    )


def _favourite(result: Result) -> str:
    task = quoted(result.tables["tasks"].query("held_out")["description"].iloc[0])
    return (
        f"A tiny model shows the mechanism. Its task is {task}. Taught to give the best "
        "answer, as the instruct model here is, it piles its probability on one. Tuned on many true draws, it follows "
        "the shares."
    )


def _variety(result: Result) -> str:
    metrics = result.metrics
    return (
        "A higher temperature also adds variety, but soon gives invalid answers. At temperature 1 the tuned model "
        f"gives **{metrics['expected_yield']:.1f}** distinct valid answers to a task, against "
        f"{metrics['instruct_expected_yield']:.1f} for the instruct model."
    )


TEMPERATURES = "Each line is one model at temperatures from 0.5 to 5, and its large mark is 1. The top right is best."
_SHARES = Caption(
    _distances,
    "For one task, the outline is each answer's true share, and the bars are the share that each model gives it. A "
    "good model fills the outline.",
)

TOUR = Tour(
    steps=(
        Step(
            "Many right answers",
            "spectrum-smollm",
            lambda run: f"SmolLM2-135M is asked for random draws, before and after tuning. {_distances(run)}",
        ),
        Step("One favourite answer", "spectrum-urns", _favourite),
        Step(
            "Why not just raise the temperature?", "spectrum-urns", _variety, figure=figures.sweep, reading=TEMPERATURES
        ),
    ),
    invitation="Describe a task with many right answers, and see how a model shares them out.",
    captions={"spectrum.evaluate": _SHARES, "spectrum.tune": _SHARES},
    terms={
        "JS divergence": "Jensen-Shannon divergence: how far two distributions differ, from 0 (the same) to 0.693 "
        "nats.",
        "instruct model": "A model tuned to follow instructions, as chat models are.",
        "base model": "The pretrained model, before any tuning.",
    },
)
