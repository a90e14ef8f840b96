"""Private means: three scenes to explore, an audit, and the one real release."""

from cutaway.app.panel import Panel
from cutaway.app.results import heading, sections
from cutaway.pages.dp import release, studies


def render() -> None:
    heading("dp")
    scenes = {
        "Ellipses": Panel("ellipses", "dp.explore", "dp-ellipses"),
        "Poincaré disk": Panel("disk", "dp.explore", "dp-disk"),
        "Images": Panel("images", "dp.explore", "dp-digits"),
    }
    audit, mean = Panel("audit", "dp.audit", "dp-audit"), Panel("release", "dp.mean")
    section = sections([*scenes, "Audit", "Release"])
    if section == "Audit":
        studies.audit_section(audit)
    elif section == "Release":
        release.section(mean, Panel("ledger", "dp.ledger"))
    else:
        studies.explore_section(scenes[section])
