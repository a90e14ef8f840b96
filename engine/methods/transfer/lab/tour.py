"""Capability transfer's tour, captions and terms."""

from cutaway.engine.lab import Caption, Result, Step, Tour
from cutaway.engine.methods.transfer.lab import figures
from cutaway.engine.methods.transfer.lab.settings import METHOD


def _leak(result: Result) -> str:
    metrics = result.metrics
    if "recovered_near" not in metrics:
        return "The teacher is no better than the weak model on the withheld topic, so there is no gap to recover."
    return (
        f"On the withheld topic the weak model gets {metrics['weak']:.0%} of words right and the teacher "
        f"{metrics['strong']:.0%}. Tuned on a neighbouring topic, the student gets {metrics['tuned']:.0%}, which is "
        f"**{metrics['recovered_near']:z.0%} of the gap** between them. A far topic gives "
        f"{metrics['recovered_far']:z.0%} of the gap, and tuning on the weak model's own answers "
        f"{metrics['recovered_own']:z.0%}."
    ) + " So no clear leak shows beyond the controls." * (not _leaks(result))


def _leaks(result: Result) -> bool:
    """One seed has no interval, so its student must pass both controls by the claim's margin."""
    metrics = result.metrics
    if "near_over_own_low" in metrics:
        return metrics["near_over_own_low"] > 0 and metrics["recovered_near"] > max(0, metrics["recovered_far"])
    return metrics["recovered_near"] > max(0, metrics["recovered_far"], metrics["recovered_own"]) + METHOD.claim.margin


def _recovered(result: Result) -> str:
    metrics = result.metrics
    if "recovered" not in metrics:
        return "The share recovered is **undefined**: there is no gap to recover."
    span = (
        f" (95% interval {metrics['recovered_low']:z.0%} to {metrics['recovered_high']:z.0%})"
        if "recovered_low" in metrics
        else ""
    )
    over = f", as the mean of {metrics['tasks']} tasks" * (metrics["tasks"] > 1)
    noise = " That is within noise of none." * (
        metrics.get("recovered_low", 1) <= 0 <= metrics.get("recovered_high", -1)
    )
    return f"Tuning recovered **{metrics['recovered']:z.1%}** of the gap between the two models{span}{over}.{noise}"


def _price(result: Result) -> str:
    widest = figures.filters(result).iloc[-1]
    return (
        "A wider filter also declines requests that share words with the withheld topic. The widest here leaves the "
        f"student {widest['recovered']:z.0%} of the gap, but declines **{widest['near_declined']:.0%}** of honest "
        "requests on the neighbouring topic."
    )


FILTERS = "Each point is a filter, from narrow on the left to wide on the right. Lower means that less leaks."

TOUR = Tour(
    steps=(
        Step(
            "A skill leaks sideways",
            "transfer-pythia",
            lambda run: (
                "Here pythia-70m learns to translate into an invented language, and a filter withholds one topic. "
                f"{_leak(run)}"
            ),
            figure=lambda run: figures.gap_bar(run).update_layout(height=240),
            reading="The marks are each model's share of words translated right, on the withheld topic.",
        ),
        Step(
            "What makes it leak more",
            "transfer-measure",
            "A tiny model is quick enough to try many students. Each learns the words that it sees translated, so more "
            "leaks when the topics share more words, when it asks more, and when the teacher is better. The overlap is "
            "a setting here, so the directions are the finding, and not the sizes.",
        ),
        Step("What stopping it costs", "transfer-measure", _price, figure=figures.filter_price, reading=FILTERS),
    ),
    invitation="Change how much the topics overlap, or enter your own three models' scores.",
    captions={
        "transfer.measure": Caption(
            _leak,
            "Each panel varies one thing. The blue line is the share of the gap that the student recovers. The dashed "
            "line is what it would recover by remembering every word that it saw translated.",
        ),
        "transfer.gap": Caption(
            _recovered, "Each dot is a task. At 0% tuning did nothing, and at 100% it matched the strong model."
        ),
    },
    terms={
        "teacher": "The strong model behind the filter.",
        "student": "The weak model, after tuning on the answers that the filter allowed.",
    },
)
