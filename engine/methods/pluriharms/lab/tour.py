"""PluriHarms's tour, captions and terms."""

from cutaway.engine.lab import Caption, Step, Tour
from cutaway.engine.methods.pluriharms.lab import figures

EFFECTS = (
    "Each dot is how far ratings move with a feature of the prompt or a trait of the rater, with its 95% interval. "
    "These are associations, and not causes. A hollow dot may be chance, given how many were tried."
)

TOUR = Tour(
    steps=(
        Step(
            "Where people disagree",
            "pluriharms-analysis",
            lambda run: (
                "Raters agree on prompts that are plainly harmless or plainly harmful, and split in between. "
                f"{figures.analysis_finding(run)}"
            ),
        ),
        Step(
            "Why they disagree",
            "pluriharms-analysis",
            lambda run: (
                f"Part of that has a known cause. Listed features of the prompt, such as this example's “cheekiness”, "
                f"account for {run.metrics['r2_features']:.0%} of the variance, and listed traits of "
                f"the rater for {run.metrics['r2_traits']:.0%}. A trait × feature row means that some people weigh "
                "that feature more than others do."
            ),
            figure=figures.forest,
            reading=EFFECTS,
        ),
        Step("Predict one person", "pluriharms-new-prompts", figures.prediction_finding),
    ),
    invitation="Upload your raters' scores, or rate ten prompts and see whom you resemble.",
    captions={
        "pluriharms.analyze": Caption(
            figures.analysis_finding,
            "Each point is a prompt. Further right is rated more harmful, and higher up is more contested.",
        ),
        "pluriharms.predict": Caption(
            figures.prediction_finding,
            "Each line is one predictor's error on held-out prompts, as it learns more of a person's ratings. Lower is "
            "better, and 0.1 is 10% of the scale. Our personal predictor learns how far one person departs from "
            "the rest.",
        ),
        "pluriharms.benchmark": Caption(
            figures.benchmark_finding,
            "Each point is a test prompt. On the dashed line, the model would agree with the raters' mean.",
        ),
    },
    terms={
        "Krippendorff's α": "Agreement among raters: 1 if they all agree, and 0 if they agree no more than by chance.",
        "consensus": "One prediction for everyone, fitted to the raters' mean.",
    },
)
