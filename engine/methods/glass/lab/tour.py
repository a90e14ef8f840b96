"""GLASS's tour, captions and terms."""

import numpy as np

from cutaway.engine.errors import counted
from cutaway.engine.lab import Caption, Control, Example, Result, Step, Tour
from cutaway.engine.methods.glass.lab import figures, image_figures
from cutaway.engine.methods.glass.lab.settings import NAMES

_SDES = ("sde", "ancestral", "sde2")
_TASKS = {
    "posterior": "The task is to draw the clean samples that one noisy point could have come from.",
    "transition": "The task is one transition, from a noisy point halfway to the data, with DDPM's ρ for all.",
    "sample": "The task is to draw whole samples, from noise to data.",
    "value": "The task is to estimate the value of 20 noisy states from posterior draws.",
}


def study_finding(result: Result, task: str = "posterior") -> str:
    """The errors at the middle budget of those tried."""
    curves = result.tables["curves"]
    curves = curves[(curves["task"] == task) & (curves["model_calls"] > 0)]
    budgets = sorted(set(curves["model_calls"]))
    calls = budgets[len(budgets) // 2]
    errors = curves[curves["model_calls"] == calls].set_index("sampler")["error"]
    rival = errors.drop(["glass", "glass_euler"]).idxmin()
    return (
        f"At {counted(calls, 'model call')}, GLASS has an error of **{errors['glass']:.3f}**, or "
        f"{errors['glass_euler']:.3f} with the paper's first-order step. The best other sampler, the {_named(rival)}, "
        f"has {errors[rival]:.3f}."
    )


def study_reading(result: Result, task: str = "posterior") -> str:
    return (
        f"{_TASKS[task]} Lower is better. Bands: 95% over {result.settings['repeats']} seeds. "
        f"The line of exact draws is the floor that {result.settings['samples']:,} samples set."
    )


def _named(name: str) -> str:
    """As it stands inside a sentence."""
    return NAMES[name] if name in ("glass", "ode", "sde") else NAMES[name][0].lower() + NAMES[name][1:]


def _own(result: Result) -> str:
    name = result.settings["sampler"]
    return "the " * (name != "glass") + _named(name)


def _calls(result: Result) -> str:
    return counted(int(result.metrics["model_calls"]), "model call")


def _errors(result: Result) -> str:
    metrics = result.metrics
    others = {n: metrics[f"error_{n}"] for n in _SDES if f"error_{n}" in metrics and n != result.settings["sampler"]}
    rival = min(others, key=others.__getitem__, default=None)
    best = f"The best SDE has {others[rival]:.3f}, and" if rival else "By chance alone,"
    is_exact = result.details["space"] == "points"
    truth, floor = ("true distribution", "exact draws have") if is_exact else ("model's at 100 calls", "those have")
    return (
        f"At {_calls(result)} for each sample, those by {_own(result)} have an error of **{metrics['error']:.3f}** "
        "against the "
        f"{truth}. {best} {floor} {metrics['error_floor']:.3f}."
    )


def _sample_finding(result: Result) -> str:
    if figures.is_images(result):
        return f"Every sampler starts from the same noise, and spends **{_calls(result)}** on an image."
    return _errors(result)


def _backdrop(result: Result) -> str:
    return "The data is green." if "density" in result.arrays else "Only the first two coordinates are drawn."


def _sample_reading(result: Result) -> str:
    if figures.is_images(result):
        return (
            "Time runs from left to right. The top row follows one image from noise to picture. The rows below show "
            "each sampler's guess at the clean picture on the way, and then its finished images."
        )
    return (
        "Each thin line is one sample's path from noise, and ends at its dot. Every panel starts from the same noise, "
        f"and one path is bold. An ODE glides, an SDE takes many small random steps, and GLASS makes a few random "
        f"jumps. {_backdrop(result)} The error is the sliced Wasserstein distance, and lower is better."
    )


def _posterior_finding(result: Result) -> str:
    if not figures.is_images(result):
        return _errors(result)
    metrics = result.metrics
    others = [f"The {_named(n)} has {metrics[f'spread_{n}']:.2f}." for n in _SDES if f"spread_{n}" in metrics]
    return (
        f"At {_calls(result)}, draws by {_own(result)} have a spread of **{metrics['spread']:.2f}**, where exact ones "
        f"have 1. {' '.join(others)}"
    )


def _posterior_reading(result: Result) -> str:
    if figures.is_images(result):
        return (
            "Each sampler draws a clean image from the noisy one above it. A spread under 1 means blur, and one over 1 "
            "means leftover noise."
        )
    return (
        "Where could the noisy point (×) have come from? Each dot is one answer, drawn from the posterior. The diamond "
        f"is the mean, which is all that one model call gives. {_backdrop(result)}"
        + " Dashed rings hold 50% and 90% of the exact posterior."
        * ("exact" in result.arrays)
    )


def _difference(result: Result, metric: str, rival: str) -> str:
    value, low, high = (result.metrics[metric + end] for end in ("", "_low", "_high"))
    interval = f"95% interval {low:+.2f} to {high:+.2f}"
    if low <= 0 <= high:
        return f"cannot be told from {rival} ({value:+.2f}, {interval})"
    return f"is {abs(value):.2f} {'above' if value > 0 else 'below'} {rival} ({interval})"


def _steering_finding(result: Result) -> str:
    metrics, searches = result.metrics, len(result.tables["rewards"])
    opening = (
        f"At {_calls(result)} a search, steering with {_own(result)} reaches a reward of **{metrics['reward']:.2f}**"
    )
    if searches == 1:
        return f"{opening}. This is one search, which cannot rank the samplers."
    if "gain_low" not in metrics:
        return f"{opening}, as the mean of {searches:,} searches."
    rival = f"the best of {metrics.get('particles_best_of_n', result.settings['particles']):.0f} plain samples"
    gain = _difference(result, "gain", rival)
    return f"{opening}, as the mean of {searches:,} searches. That {gain}, which cost as many calls."


def _steering_reading(result: Result) -> str:
    if figures.is_images(result):
        return (
            "Each row holds the final particles of one search, best first. Steering earns reward at the cost of "
            "variety, since its particles share ancestors."
        )
    marks = {"point": " The reward peaks at the cross.", "region": " The reward peaks inside the outline."}
    return f"Each dot is the best sample of one search.{marks.get(result.details['reward'], '')} {_backdrop(result)}"


def _curve_finding(result: Result) -> str:
    metrics, curve = result.metrics, result.tables["curve"]
    last = curve[curve["budget"] == curve["budget"].max()].set_index("sampler")
    own = "glass" if "glass" in last.index else str(last["reward"].idxmax())
    words = f"At {last['budget'].iloc[0]:,} model calls a search, {NAMES[own]} reaches a reward of "
    words += f"**{last['reward'][own]:.2f}**."
    sde = max(last.index.intersection(_SDES), key=last["reward"].get, default=None)
    gains = [
        _difference(result, f"gain_over_{name}", title)
        for name, title in (("best_of_n", "best-of-N"), (sde, f"the best rival sampler, the {_named(sde or own)}"))
        if f"gain_over_{name}" in metrics
    ]
    return words + f" That {', and '.join(gains)}." * bool(gains)


def _curve_reading(result: Result) -> str:
    searches = result.tables["rewards"]["search"].max() + 1
    rewards = {"diagonal": "distance along one direction", "colour": "the lean toward the chosen colour"}
    known = rewards.get(result.details["reward"])
    return (
        f"Each point is the best reward of a search, as the mean of {searches:,}, with its 95% interval. "
        + f"The reward is {known}. " * bool(known)
        + "Each method divides its calls between particles and steps in the way that did best on other seeds. "
        + (
            "The right panel shows how likely the winning samples are under the data. Far below the dashed line, "
            "reward is won by leaving the data."
            if "log_density_exact" in result.metrics
            else "A sampler can also win reward by making poor samples, so look at them too."
        )
    )


def _futures_finding(result: Result) -> str:
    metrics, (start, end) = result.metrics, result.details["times"]
    return (
        f"From t = {start:.2f} to {end:.2f} in {_calls(result)}, GLASS's next states have an error of "
        f"**{metrics['error']:.3f}** against the exact transition. The Euler–Maruyama SDE has "
        f"{metrics['error_sde']:.3f}, and exact draws have {metrics['floor']:.3f}."
    )


def _training_finding(result: Result) -> str:
    return (
        f"After {result.settings['training_steps']:,} training steps, the network's samples have an error of "
        f"**{result.metrics['error']:.3f}**. The exact denoiser has {result.metrics['error_exact_denoiser']:.3f}."
    )


def _leaving_the_data(result: Result) -> str:
    last = result.tables["curve"].groupby("sampler").last()
    reward, density = last["reward"], last["log_density"]
    return (
        f"GLASS is not the best here. The second-order SDE earns **{reward['sde2']:.2f}** against its "
        f"{reward['glass']:.2f}, with samples about as likely as real ones (log density {density['sde2']:.1f}, against "
        f"{result.metrics['log_density_exact']:.1f}). The Euler–Maruyama SDE earns {reward['sde']:.2f}, but by leaving "
        f"the data ({density['sde']:.1f})."
    )


def _best_of_n(result: Result) -> str:
    last = result.tables["curve"].groupby("sampler").last()
    return (
        f"The plain rival is best-of-N: draw many samples and keep the best. On a mixture in 16 dimensions, at "
        f"{last['budget'].iloc[0]} model calls, it does best with {last['particles']['best_of_n']} samples and earns "
        f"{last['reward']['best_of_n']:.2f}. Steering with GLASS earns **{last['reward']['glass']:.2f}**."
    )


def _family(result: Result) -> str:
    family = result.tables["family"].query("sampler == 'glass' and search == 0")
    first, last = (family[family["transition"] == each]["reward"] for each in (1, family["transition"].max()))
    return (
        f"Random jumps make a search possible. Here the reward is redness, and {len(last)} particles of an image model "
        "move together. After each jump, the redder ones are copied and the others are dropped. Copies then part ways. "
        f"Their mean reward goes from {np.mean(first):.2f} to **{np.mean(last):.2f}**."
    )


TREE_READING = (
    "Each column is one transition, and each row a particle. A line joins a particle to its parent, and bold lines "
    "lead to the final ones. A dot is brighter for more reward, and larger for a higher chance of being copied. Any "
    "picture is the model's guess at the finished image. The effective number of particles, under each column, falls "
    "to 1 as one of them takes all of that chance."
)

TOUR = Tour(
    steps=(
        Step(
            "An ODE has one future",
            "glass-ring",
            "A flow or diffusion model carries noise to data. The fast way follows an ODE, and then the starting noise "
            "fixes the whole path. A search for a better sample has nothing to choose between along the way.",
            {"sampler": "ode", "alone": True},
        ),
        Step(
            "An SDE branches at every step",
            "glass-ring",
            lambda run: (
                f"An SDE adds fresh noise at each of its {run.metrics['model_calls']:.0f} steps, so one state can end "
                "in many places. Each step must be short in time to be accurate, and each costs a model call."
            ),
            {"sampler": "sde", "alone": True},
        ),
        Step(
            "GLASS jumps",
            "glass-ring",
            lambda run: f"GLASS makes {run.settings['steps']} large random jumps, called transitions. {_errors(run)}",
            {"sampler": "glass", "alone": True},
        ),
        Step(
            "Inside one jump",
            "glass-futures",
            lambda run: (
                "Each jump is itself a small ODE, which starts from fresh noise and calls the same model with no "
                f"training. Different noise gives a different next state. {_futures_finding(run)}"
            ),
        ),
        Step(
            "Steering toward a reward",
            "glass-image-steer",
            _family,
            {"sampler": "glass"},
            image_figures.family_tree,
            TREE_READING,
        ),
        Step("Is it better at the same cost?", "glass-curve", _best_of_n, {"lit": ("glass", "best_of_n")}),
        Step("Where it loses", "glass-curve", _leaving_the_data, {"lit": ("glass", "sde", "sde2")}),
    ),
    invitation="Draw a shape of your own, and watch each sampler carry noise onto it.",
    captions={
        "glass.sample": Caption(_sample_finding, _sample_reading),
        "glass.posterior": Caption(_posterior_finding, _posterior_reading),
        "glass.steer": Caption(_steering_finding, _steering_reading),
        "glass.curve": Caption(_curve_finding, _curve_reading),
        "glass.futures": Caption(
            _futures_finding,
            "Pink dots are the next states of the one at the cross. Dashed rings hold 50% and 90% of the exact "
            "transition that each sampler aims at. Blue lines are GLASS's inner ODE, from fresh noise (open circles) "
            "to a next state.",
        ),
        "glass.study": Caption(study_finding, study_reading),
        "glass.train": Caption(
            _training_finding, "The dots are the network's samples as it trains, and the data is green."
        ),
    },
    terms={
        "beta": "How strongly a search prefers high reward: a particle is copied in proportion to exp(beta × reward).",
        "ancestral SDE": "DDPM's own sampler: each step guesses the clean sample, then adds the right amount of noise.",
        "best-of-N": "Drawing N independent samples and keeping the one with the highest reward.",
        "denoiser": "The model, seen as a function from a noisy state and its time to the mean clean sample.",
        "Euler–Maruyama": "The simplest way to follow an SDE: a plain step, plus fresh noise.",
        "log density": "The logarithm of how likely a sample is under the true distribution.",
        "model call": "One pass of one sample through the model. It is the unit of cost here.",
        "ODE": "Ordinary differential equation. Following one from noise to data involves no further chance.",
        "particle": "One candidate sample in a search.",
        "posterior": "The distribution of the clean samples that could have led to one noisy state.",
        "reward": "Any score of a finished sample, where higher is better.",
        "SDE": "Stochastic differential equation: a path that gets fresh noise at every step.",
        "second-order SDE": "SDE-DPM-Solver++(2M), which corrects each step with the model's last answer, at no cost.",
        "sliced Wasserstein distance": "How far two sets of points must move to match, averaged over 32 directions.",
        "spread": "The draws' squared distance from the posterior's mean, over that of the true originals.",
        "steering": "A search that moves several particles together, copying those of high reward and dropping others.",
        "transition": "A random jump from a noisy state to a less noisy one.",
        "value": "The logarithm of the mean of exp(reward) over the samples that a noisy state can lead to.",
    },
    examples=(
        Example(
            "Paths from noise to data",
            "glass-ring",
            [Control("Sampler", "sampler", {NAMES[name]: name for name in figures.SAMPLERS})],
        ),
        Example("Reward against model calls", "glass-curve"),
        Example("The same on an image model", "glass-image-curve"),
        Example("From noise to picture", "glass-images"),
        Example("Clean images from noisy ones", "glass-image-posterior"),
    ),
)
