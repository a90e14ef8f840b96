"""MinPV's tour, captions and terms."""

from cutaway.engine.lab import Caption, Step, Tour
from cutaway.engine.methods.minpv.lab import figures

_BLEND = (
    "Press Play to slide the grey set into the green one. On the right, the upper chart shows how each path weighs the "
    "two sets over time, and the lower one how noisy that makes training. The thick line is the path on show. "
    "The others are fixed paths from the literature, such as the trigonometric, cosine and Föllmer ones."
)
ROWS = (
    "Each dot is a held-out row. A log-ratio above 0 means likelier in the first set. Nearer the dashed line is closer."
)

TOUR = Tour(
    steps=(
        Step(
            "Blend one set into the other",
            "minpv-moons",
            "How much likelier is a point among the two moons than in the round cloud? A network learns how fast the "
            "density changes as one set slides into the other. The sum of those small changes is the point's "
            "log-ratio. MinPV learns the path along which that training is least noisy.",
        ),
        Step(
            "A number for every row",
            "minpv-moons",
            lambda run: f"The mean log-ratio is how far the sets differ. {figures.finding(run)}",
            figure=figures.estimates,
            reading=ROWS,
        ),
        Step(
            "Does the learned path help?",
            "minpv-paths",
            lambda run: (
                f"This is a harder pair of sets, in {run.settings['dimensions']} dimensions. "
                f"{figures.path_finding(run)} "
                "“Two Gaussians” fits one to each set, which suits these Gaussian sets."
            ),
        ),
    ),
    invitation="Upload two tables with the same columns, and see which rows set them apart.",
    captions={
        "minpv.ratio": Caption(figures.finding, _BLEND),
        "minpv.information": Caption(figures.finding, _BLEND),
        "minpv.compare": Caption(
            figures.path_finding,
            "Each mark is one training run along one path, and lower is better. If less path variance meant less "
            "error, the marks would rise to the right. The level lines are baselines that use no path.",
        ),
    },
    terms={
        "log-ratio": "The logarithm of a row's density in the first set over its density in the second.",
        "path variance": "The noise in the network's training targets, summed along the path.",
        "fixed path": "A usual schedule for blending, such as linear or trigonometric, that is not fitted to the data.",
    },
)
