"""NcPU's tour, captions and terms."""

from cutaway.engine.lab import Caption, Result, Step, Tour
from cutaway.engine.methods.ncpu.lab import figures
from cutaway.engine.text import verbatim


def _beside_baselines(result: Result) -> str:
    metrics = result.metrics
    return (
        f"On held-out rows NcPU's accuracy is **{metrics['accuracy']:.1%}**. The usual method, nnPU, has "
        f"{metrics['accuracy_nnpu']:.1%} although it is told the true prior, and training with every true label has "
        f"{metrics['accuracy_supervised']:.1%}. This is one split, so a point either way is chance. Here NcPU "
        "also shares labels among near neighbours, which is our addition."
    )


BARS = (
    "Each bar is one way to train the same network, scored on held-out rows. Longer is better. uPU and nnPU are the "
    "usual methods, and the pair loss is the part of NcPU that pulls like rows together."
)

TOUR = Tour(
    steps=(
        Step(
            "A few positives, and no negatives",
            "ncpu-digits",
            lambda run: (
                f"Only {run.metrics['known_positives']:,.0f} of these {run.metrics['rows']:,.0f} rows have a label, "
                "and all of those are positive. The colours here are the truth, which NcPU never sees. "
                f"{verbatim(run.details['about'])}"
            ),
            {"colour": "truth"},
        ),
        Step(
            "Guess, group, and guess again",
            "ncpu-digits",
            lambda run: (
                "NcPU gives each row a pseudo-label, pulls rows with the same one together, and guesses again "
                f"from the groups that form. Press Play to watch. {figures.finding(run)}"
            ),
        ),
        Step("Beside other methods", "ncpu-digits", _beside_baselines, figure=figures.method_bars, reading=BARS),
    ),
    invitation="Upload a table with a few known positives, and rank the rest.",
    captions={
        "ncpu.fit": Caption(
            figures.finding,
            "Each dot is an unlabelled row in the learnt embedding, flattened to two axes: orange is positive and blue "
            "is negative. Green rings are the known positives. Press Play to watch training.",
        )
    },
    terms={
        "pseudo-label": "The method's own current guess at a row's label, which it trains on.",
        "prior": "The share of positives among the unlabelled rows.",
        "nnPU": "Non-negative positive-unlabelled learning: the usual method, which must be told the prior.",
        "uPU": "Unbiased positive-unlabelled learning: an older form of nnPU, which overfits more.",
    },
)
