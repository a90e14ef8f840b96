"""The private means' tour, captions and terms."""

from cutaway.engine.lab import Caption, Result, Step, Tour
from cutaway.engine.methods.dp.lab import figures
from cutaway.engine.methods.dp.lab.settings import CONFIDENCE


def _explored(result: Result) -> str:
    metrics = result.metrics
    return (
        f"Under {result.details['guarantee']}, a noisy mean of {metrics['rows']:,} rows lands "
        f"**{metrics['error']:.3g}** from their true mean, on average. Publishing the footpoint, which uses no data, "
        f"would miss by {metrics['error_footpoint']:.3g}. This view shows the rows, so it is not itself private."
    )


def _scene(result: Result) -> str:
    kind = "point" if result.settings["metric"] == "hyperbolic" else "covariance matrix"
    digits = " A row is the 5×5 covariance of a digit's image." * (result.settings["data"] == "digits")
    return (
        f"Grey is each person's {kind}, orange their true mean, and blue many noisy releases of it. On the right are "
        f"the same, as points in the flat tangent space, where the noise is added.{digits}"
    )


def _audited(result: Result) -> str:
    metrics, symbol = result.metrics, result.details["symbol"]
    found = (
        f"**{'The guarantee is broken' if metrics['violated'] else 'No violation was found'}.** The mechanism states "
        f"{result.details['guarantee']}. From {result.settings['releases']:,} releases of each of two data sets, the "
        f"audit proves that {symbol} is at least **{metrics['lower_bound']:.3g}**, with {CONFIDENCE:.1%} confidence."
    )
    if "low_bits_bound" in metrics:
        found += (
            f" A second audit reads only the releases' last binary digits, and proves {metrics['low_bits_bound']:.3g}."
        )
    return found


def _released(result: Result) -> str:
    metrics, example = result.metrics, bool(result.details.get("example"))
    return (
        f"This is one private mean of {metrics['rows']:,} rows{' of a built-in example' * example}, under "
        f"{result.details['guarantee']}. {_accuracy(metrics)}"
    )


def _accuracy(metrics: dict[str, float]) -> str:
    usual = f"The noise moves it by about {metrics['noise_length']:.3g}, in the metric's own distance."
    bound = metrics.get("error_bound")
    return usual + (f" With 95% confidence, the mean of the clipped rows is within {bound:.3g} of it." if bound else "")


BUDGET = (
    "Lower is more accurate, and further left is more private. Riemannian Laplace is the earlier method, whose noise "
    "is slow to draw. Clipping a release into the public ball is our addition, and costs no privacy."
)

TOUR = Tour(
    steps=(
        Step(
            "Noise that keeps a matrix valid",
            "dp-ellipses",
            lambda run: (
                "Noise added to its entries can turn a covariance matrix into something that is not one. Here it is "
                "added in a flat tangent space and mapped back, so every release is still an ellipse. "
                f"{_explored(run)}"
            ),
        ),
        Step(
            "The price of privacy",
            "dp-ellipses",
            lambda run: (
                f"A smaller ε needs more noise. At ε = {run.settings['epsilon']:g} the error is "
                f"**{run.metrics['error']:.3g}**, against {run.metrics['error_riemannian']:.3g} for Riemannian "
                f"Laplace. But a release takes {run.metrics['seconds_release'] * 1000:.1f} ms, where that method's "
                f"sampler takes {run.metrics['seconds_chain']:.1f} s."
            ),
            figure=figures.error_by_budget,
            reading=BUDGET,
        ),
        Step("Is it really private?", "dp-audit", _audited),
    ),
    invitation="Change ε and watch the noise grow, or release a private mean of your own matrices.",
    captions={
        "dp.explore": Caption(_explored, _scene),
        "dp.audit": Caption(
            _audited,
            "Two data sets differ in one row, and an auditor guesses which one each release came from. For a correct "
            "mechanism its curve stays under the dashed limit, but for sampling noise. The right panel is the same on "
            "logarithmic axes. An audit can refute a guarantee, and never prove it.",
        ),
        "dp.mean": Caption(_released, "These are the released numbers. They are safe to publish."),
        "dp.ledger": Caption(
            lambda run: f"The releases in this ledger have spent ε = **{run.metrics['epsilon']:.3g}** in all.",
            "The bar is the privacy loss spent so far, and what is left of any budget.",
        ),
    },
    terms={
        "DP": "Differential privacy: changing one person's row changes the chance of any output by at most a factor "
        "of exp(ε). A smaller ε is more private.",
        "footpoint": "A public first guess at the mean, chosen without the data. The tangent space touches it.",
        "tangent space": "A flat space that touches a curved one at one point, as a map touches a globe.",
        "public ball": "The region, fixed without the data, into which every row is clipped to limit its influence.",
        "Riemannian Laplace": "The earlier method, which draws its noise in the curved space with a Markov chain.",
    },
)
