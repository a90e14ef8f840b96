"""The tour, captions and terms of ellipse signatures."""

from cutaway.engine.errors import counted
from cutaway.engine.lab import Caption, Control, Example, Result, Step, Tour
from cutaway.engine.methods.ellipse.lab import extraction_figures, figures, token_figures
from cutaway.engine.methods.ellipse.lab.settings import PROVES
from cutaway.engine.text import quoted, verbatim

SIGNATURES = (
    "Each column is one token's logprob vector, and each line is one model's ellipse. A line drops to a filled mark "
    "where the vector lies on that ellipse."
)
COST = (
    "The solid line is measured. The dotted one carries it on as the cube of the number of values to fit, and ignores "
    "memory, which runs out first. The cost is polynomial, so this is no cryptographic guarantee."
)
SCATTER = (
    "Each point is one logprob vector. The grey band holds those that lie in the model's plane, and the green box "
    "those that are on its ellipse too. Only the green box passes."
)
_FOLLOWED = 5  # the token that the tour follows


def _name(result: Result, model: str) -> str:
    return verbatim(figures.short_names(result.details["candidates"]).get(model, model))


def _small(value: float) -> str:
    return f"{value:.2g}" if not value < 1e-3 else f"{value:.0e}".replace("e-0", "e-").replace("-", "−")


def _inspected(result: Result) -> str:
    own, other = (_small(result.metrics[f"{role}_distance"]) for role in ("model", "stranger"))
    return (
        f"This model's logprob vectors lie at a distance of **{own}** from its ellipse, and another model's at "
        f"**{other}** (medians of {result.settings['outputs']:,} each)."
    )


def _compared(result: Result) -> str:
    metrics, models = result.metrics, len(result.details["candidates"])
    found = (
        f"{counted(models, 'model')} wrote this text in turn. From one token's logprobs alone, the right model is "
        f"named for **{metrics['accuracy'] * metrics['outputs']:,.0f} of {metrics['outputs']:,.0f}** tokens."
    )
    if (outsiders := metrics.get("outsiders_named")) is None:
        return found
    wrong = f"{outsiders:,.0f} of them go" if outsiders else "none of them goes"
    return f"{found} If the true writer is left off the list, {wrong} to another model by mistake."


def _identified(result: Result) -> str:
    verdicts = result.tables["verdicts"]
    usual = {"output_layer": "original", "temperature": 1}  # runs of format 1 have neither column
    columns = verdicts.assign(**{name: verdicts.get(name, value) for name, value in usual.items()})
    parts = []
    for (model, status, layer, temperature), count in columns.value_counts(["model", "status", *usual]).items():
        if model == "none":
            parts.append(f"**{count:,}** from no candidate ({status})")
            continue
        how = [status, *[f"output layer in {layer}"] * (layer != "original")]
        how += [f"temperature {temperature:.3g}"] * (temperature != 1)
        parts.append(f"**{count:,}** from {_name(result, model)} ({', '.join(how)})")
    return f"Of {counted(len(verdicts), 'logprob vector')}: {', '.join(parts)}."


def _replayed(result: Result) -> str:
    metrics, verdict = result.metrics, f"**{result.details['verdict'].capitalize()}.** {result.details['reason']}"
    if not metrics.get("ratio", -1) >= 0:
        return verdict
    return (
        f"{verdict} Over {counted(int(metrics['tokens']), 'token')}, the server's logprobs lie "
        f"{_small(metrics['gap'])} nats from the reference's, which is **{metrics['ratio']:.2g} times** the noise of a "
        f"16-bit run (95% interval {metrics['ratio_low']:.2g} to {metrics['ratio_high']:.2g})."
    )


def _forged(result: Result) -> str:
    metrics = result.metrics
    return (
        f"A forger moved {result.settings['outputs']:,} of another model's logprob vectors into this model's plane. "
        f"The ellipse rejects **{metrics['ellipse_rejects']:.1%}** of them, and the older check of the plane alone "
        f"**{metrics['linear_rejects']:.1%}**."
    )


def extracted(result: Result, outputs: int | None = None) -> str:
    errors = result.tables["errors"].set_index("outputs")
    fit = errors.loc[outputs or errors.index[-1]]
    return (
        f"An ellipse fitted to {fit.name:,} logprob vectors of a model of width {result.metrics['width']:.0f} has a "
        f"relative error of **{_small(fit['axis_error'])}** in its worst axis, against "
        f"{fit['covariance_axis_error']:.2g} from their covariance alone. **{fit['forged_accepted']:.0%}** of the "
        "vectors forged from it pass the real key."
    )


def _verified(result: Result) -> str:
    metrics = result.metrics
    return (
        f"The ellipse alone catches **{metrics['caught_by_ellipse']:.0f} of {metrics['attacks']:.0f}** altered "
        f"messages. A log of what the model wrote catches **{metrics['caught_by_log']:.0f}**."
    )


def _keyed(result: Result) -> str:
    return (
        f"This model ends in {result.details['norm']} and has width {result.metrics['width']:,.0f}, so a check needs "
        f"**{result.metrics['fewest_values']:,.0f}** logprobs or more for each token."
    )


def _shape(result: Result) -> str:
    return (
        "At each step, a language model gives a logprob for every token that could come next. Its last norm puts the "
        "hidden state on a sphere, and its output layer stretches that sphere into an ellipse, which holds all those "
        f"logprob vectors. **The ellipse is the model's signature.** This model has width {result.details['width']}, "
        f"so its ellipse can be drawn. {_inspected(result)}"
    )


def _one_token(result: Result) -> str:
    checks = result.tables["checks"].query(f"output == {_FOLLOWED}").sort_values("distance")
    token, (nearest, second) = result.tables["verdicts"]["token"][_FOLLOWED - 1], checks.head(2).itertuples()
    return (
        "A real model's ellipse has hundreds of axes, but the distance from it is still one number. The logprobs "
        f"behind the token {quoted(token.strip())} lie **{_small(nearest.distance)}** from the ellipse of "
        f"{_name(result, nearest.candidate)}, and {_small(second.distance)} from the next nearest. No prompt is needed."
    )


def _forgery(result: Result) -> str:
    return (
        f"{_forged(result)} Those are the orange points, and the grey ones are that model's vectors as they were. "
        "The yellow ones pass, but making them took the model's key."
    )


def _cost(result: Result) -> str:
    cost = result.tables["cost"].set_index("model").loc["Llama 3 8B"]
    return (
        "To pass, a forger who lacks the weights must fit the ellipse to the model's outputs. That is quick for a "
        f"tiny model. For Llama 3 8B it would take {cost['fewest_outputs']:,.0f} logprob vectors and, at the speed "
        f"measured here, **{extraction_figures.duration(cost['seconds'])}**."
    )


def _last_layer_only(result: Result) -> str:
    return (
        f"These logprobs came from a llama.cpp server that held the model in 4 bits. {_identified(result)} A rounded "
        "output layer is allowed a larger distance. **The "
        "ellipse cannot see that the other layers changed.** It also needs more logprobs than the model is wide: this "
        f"server gave {result.tables['verdicts']['values'].max():,} for each token, and hosted APIs give 20."
    )


def _replay(result: Result) -> str:
    return (
        "A replay checks every layer, from each token's top 20 logprobs alone. It runs the server's reply through "
        "your own copy of the "
        f"model, the reference. This is the same 4-bit server. {_replayed(result)}"
    )


TOUR = Tour(
    steps=(
        Step("Every model has an ellipse", "ellipse-inspect", _shape),
        Step("Follow one token", "ellipse-compare", _one_token, {"output": _FOLLOWED}),
        Step("Who wrote each token?", "ellipse-compare", _compared),
        Step("Can it be faked?", "ellipse-forge", _forgery),
        Step("What a forgery costs", "ellipse-extract", _cost, figure=extraction_figures.cost_curve, reading=COST),
        Step("Where it fails", "ellipse-served", _last_layer_only, figure=token_figures.signatures, reading=SIGNATURES),
        Step("Check the other layers", "ellipse-replay", _replay),
        Step(
            "An honest server",
            "ellipse-replay-honest",
            lambda run: (
                f"Here llama.cpp held the model in 16 bits, as claimed. {_replayed(run)} That is far below 1, "
                "since the "
                "yardstick is bfloat16, which rounds more coarsely than this server's float16."
            ),
        ),
    ),
    invitation="Give it a server's logprobs, and see whether they come from the model that it claims.",
    captions={
        "ellipse.identify": Caption(_identified, f"{SCATTER} {PROVES}"),
        "ellipse.replay": Caption(
            _replayed,
            "Each dot is one token that the server wrote. Its height is how far the server's top logprobs lie from the "
            "reference's there. Rounding to 16 bits explains gaps up to about the top of the grey area.",
        ),
        "ellipse.key": Caption(_keyed, "The line gives the length of each axis of the ellipse, longest first."),
        "ellipse.compare": Caption(_compared, f"{SIGNATURES} {PROVES}"),
        "ellipse.inspect": Caption(
            _inspected,
            "Each point is one logprob vector, drawn along the ellipse's own axes. Blue ones are the model's and lie "
            "on the surface. Orange ones are another model's. Drag to turn it.",
        ),
        "ellipse.forge": Caption(_forged, SCATTER),
        "ellipse.extract": Caption(
            extracted, "Lower is better. The fit snaps into place once the vectors outnumber its unknowns."
        ),
        "ellipse.verify": Caption(
            _verified, f"Each row is one version of the message. A cross marks a token that fails. {PROVES}"
        ),
    },
    terms={
        "distance": "How far a logprob vector lies off an ellipse, as a share of the radius in its direction.",
        "key": "A model's last norm and output layer, which fix its ellipse. It checks logprobs without the model.",
        "last norm": "The LayerNorm or RMSNorm that rescales the hidden state just before the output layer.",
        "output layer": "The matrix that turns a model's last hidden state into a logit for every token.",
        "plane": "The flat subspace that holds all of a model's logprob vectors. It has as many dimensions as the "
        "model is wide, and the ellipse lies within it.",
        "reference": "Your own copy of the model that a server claims to run.",
        "residual": "How far a logprob vector lies off a model's plane, in nats for each token.",
        "width": "The length of a model's hidden state.",
        "llama.cpp": "A popular open-source server for language models, which often stores weights in 4 or 8 bits.",
        "Q8_0": "llama.cpp's 8-bit type. Its 4-bit files usually keep the output layer in this, or in Q6_K.",
    },
    examples=(
        Example("Five models write in turn", "ellipse-compare"),
        Example("A 4-bit server, replayed", "ellipse-replay"),
        Example("An honest server, replayed", "ellipse-replay-honest"),
        Example("A small ellipse", "ellipse-inspect", [Control("Gaps", "gaps", {"Hidden": False, "Shown": True})]),
        Example("Forgeries", "ellipse-forge"),
    ),
)
