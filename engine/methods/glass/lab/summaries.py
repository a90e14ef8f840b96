"""The sentences and small tables that the page sets beside a result."""

import pandas as pd

from cutaway.engine.errors import counted
from cutaway.engine.lab import Result
from cutaway.engine.methods.glass.names import NAMES

_HEADINGS = {
    "sampler": "Sampler",
    "error": "Error (lower is better)",
    "value": "Value",
    "spread": "Spread (1 is exact)",
    "detail": "Detail (1 is exact)",
    "reward": "Best reward",
    "reward_margin": "± (95%)",
    "diversity": "Diversity",
    "ancestors": "Ancestors",
    "model_calls": "Calls per sample",
}


def comparison(result: Result) -> pd.DataFrame:
    table = result.tables["comparison"].copy()
    table["sampler"] = table["sampler"].map(NAMES)
    for column in table.select_dtypes("float"):
        table[column] = [float(f"{value:.3g}") for value in table[column]]
    return table.rename(columns=_HEADINGS)


def error_finding(result: Result, of_what: str) -> str:
    metrics = result.metrics
    return (
        f"At **{counted(int(metrics['model_calls']), 'call')}** each, {len(result.arrays['samples']):,} {of_what} by "
        f"{_own(result)} lie **{metrics['error']:.3f}** from the true law. "
        f"As many exact draws lie {metrics['error_floor']:.3f} from it."
    )


def value_finding(result: Result) -> str:
    metrics = result.metrics
    exact = f" The exact value is {metrics['value_exact']:.3g}." if "value_exact" in metrics else ""
    return (
        f"Value is log E[exp reward] over the draws, for the {result.details['reward'].removeprefix('your ')} reward."
        f"{exact} The cheap stand-in, the reward of the mean, gives {metrics['value_denoised']:.3g}."
    )


def spread_finding(result: Result) -> str:
    metrics = result.metrics
    others = [f"{NAMES[n]} {metrics[f'spread_{n}']:.2f}" for n in ("sde", "ancestral") if f"spread_{n}" in metrics]
    return (
        f"At **{counted(int(metrics['model_calls']), 'call')}**, {_own(result)} draws have a spread of "
        f"**{metrics['spread']:.2f}**, where exact ones have 1. " + f":gray[{' · '.join(others)}]" * bool(others)
    )


def steering_finding(result: Result) -> str:
    metrics, searches = result.metrics, len(result.tables["rewards"])
    against = f", against {metrics['reward_best_of_n']:.2f} for best-of-N" if "gain" in metrics else ""
    return (
        f"At **{counted(int(metrics['model_calls']), 'call')}** a search, steering by {_own(result)} earns "
        f"**{metrics['reward']:.2f}**{against} ({'one search' if searches == 1 else f'mean of {searches:,}'})."
    )


def study_finding(result: Result, task: str) -> str:
    """The errors at the middle budget of those tried."""
    curves = result.tables["curves"]
    curves = curves[(curves["task"] == task) & (curves["model_calls"] > 0)]
    budgets = sorted(set(curves["model_calls"]))
    rows = curves[curves["model_calls"] == budgets[len(budgets) // 2]].sort_values("error")
    best, *rest = (f"{NAMES[row.sampler]} {row.error:.3f}" for row in rows.itertuples())
    return f"Errors at {counted(rows['model_calls'].iloc[0], 'call')}: **{best}** · {' · '.join(rest)}"


def _own(result: Result) -> str:
    return NAMES[result.settings["sampler"]]
