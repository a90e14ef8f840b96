"""Runs in words."""

from cutaway.engine.lab import Result

TITLES = {
    "personal": "Personal predictor",
    "consensus": "Consensus",
    "ridge": "Ridge, and a line per rater",
    "line": "Mean rating, and a line per rater",
    "own_median": "The rater's own median",
    "constant": "One constant",
    "own_examples": "Model, with the rater's examples",
    "mean_examples": "Model, with mean ratings",
    "zero_shot": "Model, with no examples",
    "probability": "Classifier's probability",
    "verdict": "Classifier's verdict",
    "calibrated": "Classifier, and a line per rater",
}
BASELINES = ("personal", "own_median", "constant")  # of the benchmark


def analysis_finding(result: Result) -> str:
    metrics = result.metrics
    text = (
        f"Among {_raters(result)} and {metrics['items']:,.0f} prompts, the prompt explains "
        f"**{metrics['item_share']:.0%}** of the variance and the rater's strictness **{metrics['rater_share']:.0%}**."
    )
    return text + (f" Agreement (Krippendorff's α) is {metrics['alpha']:.2f}." if "alpha" in metrics else "")


def prediction_finding(result: Result) -> str:
    metrics = result.metrics
    prompts = "nobody has rated" if result.settings["setting"] == "new-prompts" else "others have rated"
    return (
        f"On prompts that {prompts}, up to {metrics['shots']:.0f} of a person's own ratings give an error of "
        f"**{metrics['mae']:.3f}**, against {metrics['mae_consensus']:.3f} for the consensus ({_raters(result)})."
    )


def benchmark_finding(result: Result) -> str:
    metrics = result.metrics
    return (
        f"Against {_raters(result)} on {metrics['items']:.0f} prompts, the model's error is **{metrics['mae']:.3f}**. "
        f"Without reading them, one constant gives {metrics['mae_constant']:.3f} and each rater's own median "
        f"{metrics['mae_own_median']:.3f}."
    )


def _raters(result: Result) -> str:
    return f"{result.metrics['raters']:,.0f} {'simulated ' * result.details['simulated']}raters"
