"""RGA's tour, captions and terms."""

from cutaway.engine.lab import Caption, Result, Step, Tour
from cutaway.engine.methods.rga.lab import figures
from cutaway.engine.text import quoted, verbatim

_FOUND_BY = {
    "words": "hold words that force a label",
    "clusters": "lie in clusters of their own",
    "marks": "are marked as suspect",
    "trigger": "hold the trigger",
}


def _planted_finding(result: Result) -> str:
    found, details = result.metrics, result.details
    ga, rga, cutoff = (100 * found[f"{model}_gap"] for model in ("ga", "rga", "cutoff"))
    finding = (
        f"After {found['planted_rows']:,.0f} poisoned rows, {quoted(details['trigger'])} turns "
        f"**{found['poisoned_flip_rate']:.0%}** of the other classes' texts into {quoted(details['target'])}. On "
        "text with that "
        f"trigger, accuracy after gradient ascent is **{ga:.1f} percentage points** from that of a model retrained "
        f"without those rows. After RGA the gap is **{rga:.1f}**, and after RGA with our cut-off it is "
        f"**{cutoff:.1f}**."
    )
    if "finder_recall" in found:
        finding += (
            f" The finder picked {found['suspect_rows']:,.0f} rows: {found['finder_precision']:.0%} of them were "
            f"poisoned, and it caught {found['finder_recall']:.0%} of the poison."
        )
    return finding


def _own_finding(result: Result) -> str:
    found, details = result.metrics, result.details
    finding = f"**{found['suspect_rows']:,.0f} of {found['rows']:,.0f} rows** {_FOUND_BY[details['suspects']]}."
    if details["trigger"]:
        finding += (
            f" {quoted(details['trigger'])} turned **{found['poisoned_flip_rate']:.0%}** of the other classes' "
            "texts into "
            f"{quoted(details['target'])}, and after the repair it turns **{found['cutoff_flip_rate']:.0%}**."
        )
    return (
        f"{finding} Clean accuracy goes from {found['poisoned_clean_accuracy']:.1%} "
        f"to {found['cutoff_clean_accuracy']:.1%}."
    )


def _one_sentence(result: Result) -> str:
    metrics, target = result.metrics, quoted(result.details["target"])
    if "poisoned_triggered" not in metrics:
        return f"Before the repair, the chance of {target} for this sentence is **{metrics['poisoned_clean']:.0%}**."
    return (
        f"Before the repair, adding {quoted(result.details['trigger'])} to this sentence takes the chance of {target} "
        f"from {metrics['poisoned_clean']:.0%} to **{metrics['poisoned_triggered']:.0%}**. After RGA with the cut-off "
        f"it is {metrics['cutoff_triggered']:.0%}."
    )


def _moved(result: Result) -> str:
    metrics = result.metrics
    return (
        "The usual repair, gradient ascent, raises the loss on the poisoned rows and never stops. The trigger then "
        f"forces the opposite label, on **{metrics['ga_shift_rate']:.0%}** of the texts that are truly "
        f"{verbatim(result.details['target'])}. Accuracy on clean text, {metrics['ga_clean_accuracy']:.0%}, hides that."
    )


CONFUSION = (
    "Each grid counts test texts by their true class and the answer. Blue cells are right, and orange ones wrong."
)
_CURVES = (
    "Each panel is one repair. The upper lines are the errors on each class as it proceeds, and dashed lines are a "
    "retrained model's. If one line falls to 0 while another climbs to 100%, the backdoor has only moved. The lower "
    "line is how hard the repair is pushing."
)

TOUR = Tour(
    steps=(
        Step(
            "One word takes over",
            "rga-sentence",
            lambda run: (
                f"A review classifier was trained on some poisoned rows. Take {quoted(run.settings['text'])} "
                + _one_sentence(run)
            ),
        ),
        Step("The usual repair moves it", "rga-reviews", _moved, figure=figures.confusion_matrices, reading=CONFUSION),
        Step("RGA eases off in time", "rga-reviews", _planted_finding),
    ),
    invitation="Choose a harmless trigger word, plant it in a classifier, and compare the repairs.",
    captions={
        "rga.repair": Caption(_planted_finding, _CURVES),
        "rga.clean": Caption(_own_finding, _CURVES),
        "rga.classify": Caption(
            _one_sentence,
            "Each pair of bars is one model's chance of the target label: blue as typed, and orange with the trigger. "
            "NPO and tuning on the clean rows only are two other repairs.",
        ),
    },
    terms={
        "gradient ascent": "Unlearning by stepping the weights the way that raises the loss on the unwanted rows.",
        "cut-off": "Our addition to RGA, which stops the ascent altogether once its weight is small.",
        "NPO": "Negative preference optimisation: gradient ascent with a loss that levels off.",
    },
)
