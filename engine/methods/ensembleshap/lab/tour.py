"""EnsembleSHAP's tour, captions and terms."""

from cutaway.engine.lab import Caption, Result, Step, Tour
from cutaway.engine.methods.ensembleshap.lab import figures
from cutaway.engine.text import quoted, verbatim


def _verdict(result: Result) -> str:
    metrics, details = result.metrics, result.details
    copies = f"all {metrics['votes']:,.0f} possible" if details["exact"] else f"{metrics['votes']:,.0f}"
    whole = f" On the whole input it says {verbatim(details['base_verdict'])}." if "base_verdict" in details else ""
    moves = result.tables["attributions"].filter(["lift", "log_odds_lift"]).abs().max(axis=None) > 1e-9
    whole += " **Nothing in the input moves its answer.**" * (not moves)
    return (
        f"The classifier says **{verbatim(details['verdict'])}** for {metrics['vote_share']:.0%} of {copies} copies "
        f"that keep {metrics['kept']:.0f} of the {metrics['features']:.0f} "
        f"{'words' if 'text' in result.settings else 'columns'}.{whole}"
    )


def _words_reading(result: Result) -> str:
    others = " LIME and Shapley values are two usual explainers, for comparison." * (
        "lime" in result.tables["attributions"]
    )
    return f"Orange words push the votes toward the verdict, and blue ones away.{others}"


def _fit(result: Result) -> str:
    metrics = result.metrics
    planted = (
        f" The planted word forces its label on {metrics.get('trigger_success', 0):.0%} of the other labels' rows."
    )
    return (
        f"A word classifier gets **{metrics['accuracy']:.0%}** of {metrics['held_out_rows']:,.0f} held-out texts "
        f"right. Always giving the commonest label gets {metrics['majority_accuracy']:.0%}."
    ) + planted * ("trigger_success" in metrics)


def _top_word(result: Result) -> str:
    table = result.tables["attributions"]
    return quoted(table["word"][table["rank"].idxmin()])


TOUR = Tour(
    steps=(
        Step(
            "Votes that explain themselves",
            "ensembleshap-words",
            lambda run: (
                f"{_verdict(run)} A word matters if the copies that keep it vote that way more often. Here "
                f"{_top_word(run)} matters most, and finding that out took no call to the model beyond those votes."
            ),
        ),
        Step(
            "Tampering shows",
            "ensembleshap-tampered",
            lambda run: (
                "This classifier has a harmless backdoor, and one replaced word has turned a bad review "
                f"{verbatim(run.details['verdict'])}. To flip so many votes, the word must stand out: the top word is "
                f"**{_top_word(run)}**. The method can prove such a promise beforehand, as a certificate."
            ),
        ),
        Step("Is it faithful?", "ensembleshap-faithfulness", figures.faithfulness_finding),
    ),
    invitation="Type a sentence, and see which of its words decide a classifier's verdict.",
    captions={
        "ensembleshap.explain": Caption(_verdict, _words_reading),
        "ensembleshap.tabular": Caption(_verdict, "A longer orange bar is a column that did more for the verdict."),
        "ensembleshap.fit": Caption(_fit, "These are the words that weigh most, each with the label that it favours."),
        "ensembleshap.evaluate": Caption(
            figures.faithfulness_finding,
            "Each bar is how often the verdict changes when that explainer's top words are removed, with its 95% "
            "interval. A higher bar means that it found the words that matter. “Leave one out” drops one word at a "
            "time.",
        ),
    },
    terms={
        "LIME": "An explainer that fits a linear model to the classifier's answers on copies with words hidden.",
        "Shapley value": "A word's mean effect on the answer when it is added to the others in every order.",
        "backdoor": "A hidden rule, taught by poisoned training rows, by which one trigger word forces a label.",
        "certificate": "A proven limit on what any replacement of a few words can do to the verdict and the "
        "explanation.",
    },
)
