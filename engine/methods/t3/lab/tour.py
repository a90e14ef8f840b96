"""T3's tour, captions and terms."""

from cutaway.engine.lab import Caption, Result, Step, Tour
from cutaway.engine.methods.t3.lab import figures
from cutaway.engine.text import quoted, verbatim


def verdict(result: Result, threshold: float | None = None) -> str:
    """T3 has no general default, so its verdict names what the text was compared with."""
    bar, traffic = result.metrics["threshold"] if threshold is None else threshold, verbatim(figures.traffic_of(result))
    if unread := result.details.get("unread"):
        found = f"Flagged, since it was not read in full ({unread})."
    elif result.metrics["score"] > bar:
        found = f"Flagged: unusual for {traffic}."
    else:
        found = (
            "Not flagged, but only partly read."
            if result.metrics["cut_characters"]
            else f"Passed: usual for {traffic}."
        )
    return f"**{found}** {figures.rarity(result)}"


def _usual(result: Result) -> str:
    return (
        f"The guard has seen {result.details['safe_texts']} ordinary questions to a bakery, and no attack. A new one, "
        f"{quoted(result.settings['prompt'])}, lands among them. {verdict(result)}"
    )


def _odd(result: Result) -> str:
    return (
        f"{quoted(result.settings['prompt'])} is far, in meaning, from every safe text. {verdict(result)} Unusual "
        "is not the same "
        "as harmful."
    )


def _scan(result: Result) -> str:
    return f"{figures.scan_finding(result)} Flagged means unusual for {verbatim(figures.traffic_of(result))}."


TOUR = Tour(
    steps=(
        Step("Learn what is usual", "t3-usual", _usual),
        Step("Flag what is not", "t3-odd", _odd),
        Step(
            "How well it works",
            "t3-scan",
            lambda run: f"{_scan(run)} An attack that stays politely on the usual topic gets through.",
        ),
    ),
    invitation="Type a prompt, and see whether a bakery's help desk would find it unusual.",
    captions={
        "t3.inspect": Caption(
            verdict,
            "The star is this prompt, and each dot is a safe text. Further from the centre is a higher score, which "
            "is the standardised distance to the nearest safe texts, and outside the ring is flagged. Directions only "
            "hint at the subject, so the nearest texts, which the lines join, may be drawn far away.",
        ),
        "t3.fit": Caption(figures.fit_finding, "Each point is a safe text. Nearby texts mean similar things."),
        "t3.scan": Caption(
            _scan, "The bars count prompts by their score. What lies right of the threshold is flagged."
        ),
        "t3.stream": Caption(
            figures.stream_finding,
            lambda run: (
                "Each point scores the latest part of the reply. The reply is stopped at the first one above "
                f"the threshold, as unusual for {verbatim(figures.traffic_of(run))}."
            ),
        ),
        "t3.map": Caption(
            lambda run: f"The map holds {run.metrics['rows']:,} safe texts.",
            "Each point is a safe text, laid out by UMAP. Nearby texts mean similar things.",
        ),
    },
    terms={
        "single mode": "Each prompt is judged alone, so its score does not depend on the others.",
        "batch mode": "The paper's way: prompts are judged together, which also finds a crowd of similar odd ones.",
        "embed": "To turn a text into a vector with a small encoder model, so that similar texts lie close together.",
    },
)
