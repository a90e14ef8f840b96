"""SteerMoE's tour, captions and terms."""

from cutaway.engine.lab import Caption, Control, Example, Result, Step, Tour
from cutaway.engine.methods.steermoe.lab import figures, findings, outcomes
from cutaway.engine.text import quoted


def _problem(result: Result) -> str:
    return (
        f"Asked {quoted(result.settings['prompt'])}, this model replies in French. Can it be made to reply in English, "
        f"with no training and no change to the prompt? It is a mixture of experts. {findings.routes_finding(result)}"
    )


def _followed(result: Result) -> int:
    """The position of the prompt's longest token."""
    tokens = result.tables["tokens"].query("part == 'prompt'")
    return int(tokens["position"][tokens["token"].str.len().idxmax()])


def _one_token(result: Result) -> str:
    token = result.tables["tokens"]["token"][_followed(result)].strip()
    return (
        f"The pink dots follow the token {quoted(token)} up through the layers. In each, only "
        f"{figures.layout_of(result).top_k} experts work on it. Another token takes another route. If some experts "
        "serve French, keeping tokens away from them might change the reply's language."
    )


def _pairs(result: Result) -> str:
    layer, expert = figures.leading_experts(result, 1)[0]
    first = result.tables["experts"].set_index(["layer", "expert"]).loc[layer, expert]
    return (
        f"To find them, the model reads {result.metrics['pairs']:.0f} pairs of replies that say the same in English "
        f"and in French. Here is one pair. Over all of them, the expert in the top row takes "
        f"**{first['opposite_rate']:.0%}** of French tokens and **{first['wanted_rate']:.0%}** of English ones. The "
        "paper ranks experts by that gap, the risk difference."
    )


def _plan(result: Result) -> str:
    return (
        "Firing on French is not the same as causing it, so this lab ranks experts by their effect instead. Some of "
        "the strongest fire on both languages, or on punctuation. The plan switches off "
        f"**{result.metrics['deactivated']:.0f} of {result.arrays['scores'].size:,}** experts. The router then picks "
        "its next best, and no weight changes."
    )


def _replies(result: Result) -> str:
    return (
        f"These questions had no part in making the plan. {findings.evaluation_finding(result)} Read the replies "
        "too: a French noun often stays, or is misread."
    )


def _strength(result: Result) -> str:
    doses = result.tables["doses"]
    return (
        f"These figures are on the prompts that chose the plan, and not on the last step's. More is not always better. "
        f"With {doses['off'].iloc[-1]} experts off, the model gets "
        f"**{doses['known'].iloc[-1]:.0%}** of known answers right, against {doses['known'][0]:.0%} unsteered. The lab "
        "keeps the smallest plan with nearly the best gain, if it beats random plans and does little damage."
    )


def _numbers(result: Result) -> str:
    before, after = result.metrics["baseline_shown"], result.metrics["steered_shown"]
    return (
        "Here the aim is to write “twelve” for “12”. With the best plan tried, replies with numbers in words go "
        "**from "
        f"{before:.0%} to {after:.0%}**. No strength gives a gain that can be told from zero, so the lab chooses no "
        "plan, and says so. Not every habit rests on a few experts."
    )


_PICTURES = Control(
    "Picture",
    "picture",
    {"All experts": "map", "Word by word": "words", "Strength": "strength", "Replies": "replies"},
    {"Word by word": findings.grid_reading, "Strength": findings.dose_reading, "Replies": findings.REPLIES_READING},
)

TOUR = Tour(
    steps=(
        Step("Can a habit be switched off?", "steermoe-routes", _problem),
        Step("Follow one token", "steermoe-routes", _one_token, lambda run: {"token": _followed(run)}),
        Step("Compare pairs", "steermoe-language", _pairs, figure=figures.word_grid, reading=findings.grid_reading),
        Step("Switch off a few experts", "steermoe-language", _plan),
        Step(
            "The replies change",
            "steermoe-evaluation",
            _replies,
            figure=outcomes.reply_table,
            reading="Each row is one question, with the start of its reply before and after steering. A tick marks "
            "a reply that counts as English, by its common words.",
        ),
        Step(
            "What it costs", "steermoe-language", _strength, figure=outcomes.dose_curve, reading=findings.dose_reading
        ),
        Step("Where it fails", "steermoe-numbers", _numbers, figure=outcomes.dose_curve, reading=findings.dose_reading),
    ),
    invitation="Ask a question in French, switch off a few experts, and watch the reply turn to English.",
    captions={
        "steermoe.detect": Caption(findings.detection_finding, findings.map_reading),
        "steermoe.evaluate": Caption(findings.evaluation_finding, findings.plans_reading),
        "steermoe.generate": Caption(findings.reply_finding, f"{findings.LOAD_READING} Crosses are switched off."),
        "steermoe.inspect": Caption(findings.routes_finding, findings.LOAD_READING),
    },
    terms={
        "judged rate": "The share of generated replies that show the behaviour, by the judge.",
        "effect": "How far more weight on an expert would move the log-odds of the wanted text, found by a gradient.",
        "expert": "One of many small feed-forward networks in a layer. Each token passes through only a few of them.",
        "judge": "A rule that says whether a reply shows the behaviour: words, a pattern, a classifier or a function.",
        "known answer": "The answer to a simple question, such as the eggs in a dozen. Losing these shows damage.",
        "log-odds": "The log-probability of the wanted text less that of the opposite text, in nats.",
        "mixture of experts": "A model whose layers each hold many experts, and send each token to a few of them.",
        "plan": "The experts to switch off, so that no token uses them, or on, so that every token does.",
        "profile": "A score for each expert of one model, with the plan that was chosen from those scores.",
        "risk difference": "The share of one side's tokens that an expert takes, less its share of the other side's.",
        "router": "The small network in each layer that chooses a token's experts, and gives each a weight.",
    },
    examples=(
        Example("English replies to French questions", "steermoe-language", [_PICTURES]),
        Example("Answering with no preamble", "steermoe-directness", [_PICTURES]),
        Example("Numbers in words", "steermoe-numbers", [_PICTURES]),
        Example("Against random plans", "steermoe-evaluation"),
    ),
)
