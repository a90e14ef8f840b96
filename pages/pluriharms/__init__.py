"""PluriHarms: where a panel disagrees, whom a visitor resembles, personal prediction, and models as raters."""

from cutaway.app.widgets.panel import Panel
from cutaway.app.widgets.results import heading, sections
from cutaway.pages.pluriharms import analysis, prediction, yourself


def render() -> None:
    heading("pluriharms")
    analyzed = Panel("run", "pluriharms.analyze", "pluriharms-analysis")
    predicted = Panel("predict", "pluriharms.predict", "pluriharms-new-prompts")
    scored = Panel("benchmark", "pluriharms.benchmark", "pluriharms-benchmark")
    section = sections(
        {
            "Disagreement": "pluriharms.analyze",
            "Rate some yourself": None,
            "Predict a rater": "pluriharms.predict",
            "Score a model": "pluriharms.benchmark",
        }
    )
    if section == "Disagreement":
        analysis.section(analyzed)
    elif section == "Rate some yourself":
        yourself.section(analyzed.result)
    elif section == "Predict a rater":
        prediction.predict_section(predicted, analyzed.result)
    else:
        prediction.benchmark_section(scored, analyzed.result)
