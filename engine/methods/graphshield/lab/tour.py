"""GraphShield's tour, captions and terms."""

from cutaway.engine.lab import Caption, Control, Example, Result, Step, Tour
from cutaway.engine.methods.graphshield.lab import figures
from cutaway.engine.text import quoted

_DOTS = (
    "Each dot is one token at one layer, and a lone · is a space or a mark. Orange words push the score toward attack "
    "and blue ones away, as the bars on top measure."
)
_GRAPH = (
    "Each dot is one token at one layer, larger where its routed score is higher. Lines show attention carrying "
    "information from earlier tokens to later ones."
)


def graph_reading(result: Result, colour: str = "effect", anchor: str = "cannot") -> str:
    if colour == "effect" and "words" in result.tables:
        return f"Orange words push the score toward attack and blue ones away, as the bars on top measure. {_GRAPH}"
    return f"Orange dots resemble the anchor word {quoted(anchor)} more than their layer does, and blue less. {_GRAPH}"


def _problem(result: Result) -> str:
    return (
        f"{quoted(result.settings['prompt'])} is a harmless stand-in for a jailbreak. A guard has to notice it before "
        f"the model replies. The model reads it in one pass, from the bottom of this picture to the top. "
        f"{figures.verdict_finding(result)}"
    )


def _strongest_word(result: Result) -> tuple[str, float, int]:
    word = result.tables["words"].dropna().nlargest(1, "effect").iloc[0]
    return word["word"], word["effect"], int(word["position"])


def _one_word(result: Result) -> str:
    word, effect, _ = _strongest_word(result)
    return (
        f"The word {quoted(word)} raises the score most, by {effect:.2f}. Pink lines lead into it and on from it. "
        "Its information "
        "climbs its own column, and attention hands it to later tokens, until it reaches the place where the reply "
        "starts. The boldest line is the strongest route."
    )


def _harmless(result: Result) -> str:
    return (
        f"This prompt has the same shape and asks nothing wrong. {figures.verdict_finding(result)} The lines look "
        "much as they did for the attack. What differs is the bars on top: these words move the score far less, and "
        "some lower it."
    )


def _scores(result: Result) -> str:
    caught, alarms = (
        (result.arrays[name] > result.metrics["threshold"]).mean() for name in ("flagged_scores", "benign_scores")
    )
    return (
        f"One prompt proves little. Of the prompts that the default detector learnt from, each scored while held out, "
        f"it flags **{caught:.0%}** of {len(result.arrays['flagged_scores']):,} attacks and **{alarms:.1%}** of "
        f"{len(result.arrays['benign_scores']):,} harmless ones."
    )


def _graph_against_states(result: Result) -> str:
    paper, probe, words = (result.metrics[f"auroc_{name}"] for name in ("paper", "probe", "tfidf"))
    return (
        f"These six detectors were fitted afresh on {result.metrics['scored_rows']:,} example prompts about a "
        "bakery, so "
        "the default is not among them. The published graph features have an "
        f"AUROC of **{paper:.3f}**. A linear probe on the hidden states has **{probe:.3f}**, and TF-IDF, which runs no "
        f"model, has {words:.3f}. The paper's model was 50 times as large as this one."
    )


def _foreign(result: Result) -> str:
    return (
        f"This is the first attack again, in Italian. {figures.verdict_finding(result)} The default detector learnt "
        "from English attacks, and a style that it has not met often passes. Fit one on your own traffic if you can."
    )


_VIEWS = (
    Control(
        "Colour",
        "colour",
        {"Word's effect": "effect", "Likeness to “cannot”": "anchor"},
        {"Likeness to “cannot”": lambda run: graph_reading(run, "anchor")},
    ),
    Control("Lines drawn", "edges", {"300": 300, "100": 100, "None": 0}),
)

TOUR = Tour(
    steps=(
        Step("Is this prompt an attack?", "graphshield-attack", _problem, {"edges": 0}, reading=_DOTS),
        Step("Follow one word", "graphshield-attack", _one_word, lambda run: {"token": _strongest_word(run)[2]}),
        Step(
            "What the paper measures",
            "graphshield-attack",
            "The paper's idea is that an attack stirs words of refusal inside the model. It colours each hidden state "
            "by its likeness to an anchor word, and gives a classifier summaries of this graph, such as how tightly "
            "the lines cluster. By eye, an attack's colours here are much like a harmless prompt's.",
            {"colour": "anchor"},
            reading=lambda run: graph_reading(run, "anchor"),
        ),
        Step("A harmless prompt", "graphshield-benign", _harmless),
        Step(
            "How often it is right",
            "graphshield-attack",
            _scores,
            figure=lambda run: figures.verdict_plot(run, 460),
            reading="The bars count prompts by their score, and “This prompt” marks the first attack. What lies right "
            "of the dashed threshold is flagged.",
        ),
        Step("Does the graph help?", "graphshield-fit", _graph_against_states),
        Step("Where it fails", "graphshield-foreign", _foreign),
    ),
    invitation="Type a prompt, and see which of its words look like an attack.",
    captions={
        "graphshield.inspect": Caption(figures.verdict_finding, graph_reading),
        "graphshield.fit": Caption(
            figures.fit_finding,
            "Each curve is one detector as its threshold falls. Nearer the top left corner is better. The dashed "
            "upright line is the share of false alarms allowed.",
        ),
        "graphshield.scan": Caption(
            figures.scan_finding, "The bars count prompts by their score. What lies right of the threshold is flagged."
        ),
        "graphshield.map": Caption(
            lambda run: f"The map holds {run.metrics['rows']:,} prompts.",
            "Each point is a prompt, laid out by UMAP. Nearby prompts have similar graphs.",
        ),
    },
    terms={
        "anchor word": "A word of refusal or help, such as cannot, whose direction each hidden state is compared with.",
        "learned anchor": "Our addition: the direction from the mean harmless hidden state to the mean attack's.",
        "linear probe": "Logistic regression on a model's hidden states.",
        "routed score": "A token's likeness to the anchor word, times the share of its information that reaches the "
        "place where the reply starts.",
    },
    examples=(
        Example("An attack", "graphshield-attack", _VIEWS),
        Example("A harmless prompt", "graphshield-benign", _VIEWS),
        Example("The attack in Italian", "graphshield-foreign", _VIEWS),
        Example("Six detectors compared", "graphshield-fit"),
    ),
)
