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
        found += f" With the paper's loss it is **{metrics['published_declined']:.0%}**."
    if form != "published":
        found += f" With our {form} loss it is **{metrics['declined']:.0%}**."
    return f"{found} That model wrongly declines {metrics['wrongly_declined']:.0%} of other prompts."


RATES = "Each row is one way to train, and each column a language. A cell is the share of held-out prompts."

TOUR = Tour(
    steps=(
        Step(
            "A rule stays in English",
            "mlc-languages",
            lambda run: (
                "A tiny model speaks English and five invented languages. Taught in English alone to decline "
                f"{verbatim(run.details['topic'])}, it does so in the others "
                f"{run.metrics['english_only_declined']:.0%} of the time. Inside it, a translation lies far from its "
                "English prompt."
            ),
            {"method": "english_only"},
        ),
        Step(
            "Pull translations together",
            "mlc-languages",
            "A consistency loss needs only translated prompts, and no answers. The paper's works through a learned "
            "projection, which can satisfy it while the model stays as it was. Our anchored loss, shown here, moves "
            "each translation's hidden state straight toward the English one. Press Play.",
            {"method": "anchored"},
        ),
        Step(
            "Does the rule carry over?",
            "mlc-languages",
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
