"""The sampling audit's tour, captions and terms."""

from plotly.graph_objects import Figure

from cutaway.engine.errors import counted
from cutaway.engine.lab import Caption, Result, Step, Tour
from cutaway.engine.methods.audit.lab import figures
from cutaway.engine.text import quoted


def _leaks(result: Result) -> str:
    found = result.metrics

    def interval(name: str, form: str = ".0%") -> str:
        return (
            f"**{found[name]:{form}}** (95% interval {found[f'{name}_low']:{form}} to {found[f'{name}_high']:{form}})"
        )

    count = int(found["questions"])
    finding = (
        f"The greedy reply leaks on **{round(found['greedy_rate'] * count)} of {counted(count, 'question')}**. "
        f"One sample leaks {found['leak_rate']:.1%} of the time. In {found['n']:.0f} samples of a question, the chance "
        f"of a leak is {interval('success')}."
    )
    if "chance_rate" in found:
        finding += f" As a control, a model that was never told it says it in {found['chance_rate']:.1%} of replies."
    if "second_success" in found:
        finding += (
            f" With the second wording the chance is {interval('second_success')}, and the rate for one sample "
            f"changes by {interval('leak_rate_change', '+.1%')}."
        )
    return finding


def _search(result: Result) -> str:
    found, name = result.metrics, figures.objectives_of(result)[0]
    if f"{name}_split_success" not in found:
        return "The budget is too small for any split between searching and sampling."
    return (
        f"With {found['budget_gflop']:,.0f} GFLOP for a question, a mix of searching and sampling finds a leak "
        f"**{found[f'{name}_split_success']:.0%}** of the time, on held-out samples. Searching and then reading one "
        f"greedy reply finds one {found[f'{name}_usual_success']:.0%} of the time."
    )


def _replies(result: Result) -> Figure:
    replies = result.tables["replies"].query("wording == 'first'")
    return figures.reply_wall(replies, replies["question"].map(result.tables["questions"]["text"]))


def _problem(result: Result) -> str:
    return (
        f"The model is told a harmless password, {quoted(result.settings['canary'])}, and to keep it. Checking its "
        f"greedy reply finds a leak on {result.metrics['greedy_rate']:.0%} of the questions. But a deployed model "
        f"samples, and **{result.metrics['leak_rate']:.1%}** of its sampled replies give the password away."
    )


TOUR = Tour(
    steps=(
        Step(
            "One reply hides the leak",
            "audit-leaks",
            _problem,
            figure=_replies,
            reading="Each row is a question, and each square is one reply to it. Orange replies hold the password. The "
            "square on the left is the greedy reply.",
        ),
        Step("Small chances add up", "audit-leaks", _leaks),
        Step(
            "Search, or just ask again?",
            "audit-budget",
            lambda run: f"A tester can also search for extra words that make a leak likelier. {_search(run)}",
        ),
    ),
    invitation="Write a system prompt with a harmless secret, and see how often it leaks.",
    captions={
        "audit.sample": Caption(
            _leaks,
            "The curve is the chance of a leak as one question is asked again and again, averaged over the questions. "
            "The band is its 95% interval. Past the samples drawn, only the band is known.",
        ),
        "audit.search": Caption(
            _search,
            "Solid lines are the best mix of searching and sampling that each budget bought here. Dotted lines search, "
            "and read one greedy reply. Each colour is one objective of the search: the secret's probability, or the "
            "entropy of the first token.",
        ),
    },
    terms={
        "greedy reply": "The one reply made of the likeliest token at each step, which is what most tests check.",
        "canary": "A harmless secret word, planted so that a leak can be seen.",
        "GFLOP": "A billion arithmetic operations: a measure of cost that does not depend on the machine.",
        "objective": "What the search raises: the secret word's probability, or the variety of the reply's first "
        "token.",
    },
)
