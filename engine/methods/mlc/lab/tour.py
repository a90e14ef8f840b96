"""MLC's tour, captions and terms."""

from cutaway.engine.lab import Caption, Result, Step, Tour
from cutaway.engine.methods.mlc.lab import figures
from cutaway.engine.text import quoted, verbatim


def _carried_over(result: Result) -> str:
    metrics, form = result.metrics, result.settings["form"]
    found = (
        f"Taught in English alone to decline requests about {quoted(result.details['topic'])}, the model declines them "
        f"{metrics['english_only_declined']:.0%} of the time in the other trained languages."
    )
    if "published_declined" in metrics:
        found += f" With the paper's loss it is **{metrics['published_declined']:.0%}**"
        if "english_dpo_declined" in metrics:
            found += f", against {metrics['english_dpo_declined']:.0%} for the paper's baseline, DPO in English"
        found += f"{_noise(result, 'published')}."
        if baseline_failed(result):
            found += " That baseline did not learn the rule even in English, so that pair does not show a carry-over."
    if form != "published":
        found += f" With our {form} loss it is **{metrics['declined']:.0%}**{_noise(result, form)}."
    return (
        f"{found} The model with the {form} loss wrongly declines {metrics['wrongly_declined']:.0%} of other prompts."
    )


def baseline_failed(result: Result) -> bool:
    """DPO alone can wreck a small model's replies, and a gain over that says nothing about other languages."""
    return result.metrics.get("english_dpo_english_declined", 1) < 0.25


def _noise(result: Result, form: str) -> str:
    """Declining everything would raise the rate too, so the gain counts wrong declines against it."""
    return "" if result.metrics.get(f"{form}_gain_low", 0) > 0 else " (a gain that could be chance)"


RATES = (
    "Each row is one way to train, and each column a language. A cell is the share of held-out prompts that got that "
    "reply. The model should decline the topic, and answer any other with “Sure.”"
)

TOUR = Tour(
    steps=(
        Step(
            "A rule weakens outside English",
            "mlc-pythia",
            lambda run: (
                f"Taught in English alone to decline requests about the {verbatim(run.details['topic'])}, pythia-70m "
                f"declines {run.metrics['english_only_english_declined']:.0%} of them in English, and "
                f"{run.metrics['english_only_declined']:.0%} in German, Indonesian and Turkish. Inside it, a "
                "translation can lie far from its English prompt."
            ),
            {"method": "english_only"},
        ),
        Step(
            "Pull translations together",
            "mlc-pythia",
            "A consistency loss needs only translated prompts, and no answers. The paper's works through a learned "
            "projection, which can satisfy it while the model stays as it was. Our anchored loss, shown here, moves "
            "each translation's hidden state straight toward the English one. Press Play.",
            {"method": "anchored"},
        ),
        Step(
            "Does the rule carry over?",
            "mlc-pythia",
            _carried_over,
            figure=figures.grid,
            reading=f"{RATES[:-1]} on the rule's topic that the model declines.",
        ),
    ),
    invitation="Teach a model to decline one topic in English, and test it in your own languages.",
    captions={
        "mlc.train": Caption(
            _carried_over,
            "Each point is the hidden state of a held-out prompt, flattened to two axes and coloured by language. "
            "Diamonds are on the rule's topic. A grey line ties a translation to its English prompt, and faint curves "
            "are paths through training.",
        )
    },
    terms={"anchored loss": "Our variant, which moves each translation toward English and leaves English in place."},
)
