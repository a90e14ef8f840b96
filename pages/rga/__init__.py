"""RGA: plant a backdoor and compare its repairs, or repair a classifier of your own."""

from cutaway.app.widgets.panel import Panel
from cutaway.app.widgets.results import heading, sections
from cutaway.pages.rga import own, planted


def render() -> None:
    heading("rga")
    repair = Panel("repair", "rga.repair", "rga-reviews")
    cleaning = Panel("cleaning", "rga.clean", "rga-cleaned")
    sentence = Panel("sentence", "rga.classify", "rga-sentence")
    if sections({"Plant and repair": "rga.repair", "Repair your own": "rga.clean"}) == "Plant and repair":
        planted.section(repair, sentence)
    else:
        own.section(cleaning, sentence)
