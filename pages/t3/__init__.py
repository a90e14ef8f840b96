"""T3: judge a prompt, fit a guard on safe text, scan a log, guard a stream."""

from cutaway.app.widgets.panel import Panel
from cutaway.app.widgets.results import heading, sections
from cutaway.pages.t3 import datasets, prompt, stream


def render() -> None:
    heading("t3")
    judged = Panel("prompt", "t3.inspect", "t3-odd")
    fit, scan = Panel("fit", "t3.fit", "t3-fit"), Panel("scan", "t3.scan", "t3-scan")
    reply = Panel("reply", "t3.stream", "t3-stream")
    section = sections(
        {"Prompt": "t3.inspect", "Compare": None, "Fit": "t3.fit", "Scan": "t3.scan", "Stream": "t3.stream"}
    )
    if section == "Prompt":
        prompt.one_prompt(judged)
    elif section == "Compare":
        prompt.two_prompts(judged, Panel("other", "t3.inspect", "t3-usual"))
    elif section == "Fit":
        datasets.fit_section(fit, judged, scan, reply)
    elif section == "Scan":
        datasets.scan_section(scan, judged)
    else:
        stream.section(reply)
