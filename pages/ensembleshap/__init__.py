"""EnsembleSHAP: explain a text or a row, tamper with a text, and measure faithfulness."""

from cutaway.app.widgets.panel import Panel
from cutaway.app.widgets.results import heading, sections
from cutaway.pages.ensembleshap import explanations, studies


def render() -> None:
    heading("ensembleshap")
    words = Panel("words", "ensembleshap.explain", "ensembleshap-words")
    clean = Panel("clean", "ensembleshap.explain", "ensembleshap-clean")
    study = Panel("study", "ensembleshap.evaluate", "ensembleshap-faithfulness")
    section = sections(
        {
            "Words": "ensembleshap.explain",
            "Tamper": None,
            "Table": "ensembleshap.tabular",
            "Faithfulness": "ensembleshap.evaluate",
            "Train": "ensembleshap.fit",
        }
    )
    if section == "Words":
        explanations.words_section(words)
    elif section == "Tamper":
        explanations.tamper_section(clean, Panel("edited", "ensembleshap.explain", "ensembleshap-tampered"))
    elif section == "Table":
        explanations.table_section(Panel("row", "ensembleshap.tabular", "ensembleshap-row"))
    elif section == "Faithfulness":
        studies.faithfulness_section(study)
    else:
        studies.train_section(Panel("fit", "ensembleshap.fit", "ensembleshap-fit"), [words, clean, study])
