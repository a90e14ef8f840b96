"""GraphShield: trace a prompt, fit a detector, scan a log."""

from cutaway.app.widgets.panel import Panel
from cutaway.app.widgets.results import heading, sections
from cutaway.pages.graphshield import datasets, trace


def render() -> None:
    heading("graphshield")
    prompt = Panel("prompt", "graphshield.inspect", "graphshield-attack")
    fit = Panel("fit", "graphshield.fit", "graphshield-fit")
    scan = Panel("scan", "graphshield.scan", "graphshield-scan")
    section = sections(
        {"Trace": "graphshield.inspect", "Compare": None, "Fit": "graphshield.fit", "Scan": "graphshield.scan"}
    )
    if section == "Trace":
        trace.one_prompt(prompt)
    elif section == "Compare":
        trace.two_prompts(prompt, Panel("other", "graphshield.inspect", "graphshield-benign"))
    elif section == "Fit":
        datasets.fit_section(fit, prompt, scan)
    else:
        datasets.scan_section(scan, prompt)
