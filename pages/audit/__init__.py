"""The sampling audit: leaks against samples, the split of a budget, and what a search does to the replies."""

from cutaway.app.widgets.panel import Panel
from cutaway.app.widgets.results import heading, sections
from cutaway.pages.audit import leaks, search


def render() -> None:
    heading("audit")
    sampled = Panel("audit", "audit.sample", "audit-leaks")
    searched = Panel("search", "audit.search", "audit-budget")
    section = sections({"Leaks": "audit.sample", "Budget": "audit.search", "Search": None})
    if section == "Leaks":
        leaks.section(sampled, searched)
    elif section == "Budget":
        search.budget_section(searched)
    else:
        search.steps_section(searched)
