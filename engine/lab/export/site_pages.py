"""The lab's pages as static HTML, from the same recorded runs, tours and words as the app."""

import json
from collections.abc import Sequence
from html import escape
from itertools import product
from typing import cast

from cutaway.engine.lab.core.experiment import Method
from cutaway.engine.lab.core.glossary import all_terms
from cutaway.engine.lab.core.overview import overview
from cutaway.engine.lab.core.registry import built_in_methods, find_experiment
from cutaway.engine.lab.core.result import Result
from cutaway.engine.lab.core.tour import Example, Tour, caption_of, said, tour_of
from cutaway.engine.lab.export import html
from cutaway.engine.lab.export.code import as_command
from cutaway.engine.lab.export.html import FILES, Figures, paragraph
from cutaway.engine.lab.store.runs import load
from cutaway.engine.lab.studies.settings import RECORDED_SCORECARD, STUDIES
from cutaway.engine.lab.studies.wording import SCORECARD_READING, in_words, tally

_FOOTER = (
    "<footer>Every figure here comes from a recorded run. To use your own model or data, install Cutaway and run the "
    "command that stands beside a figure.</footer>"
)


def lab_pages(figures: Figures) -> dict[str, tuple[str, str]]:
    """Each page's title and body, by its file's stem."""
    scorecard = load(RECORDED_SCORECARD)
    pages = {name: (each.title, _method(each, scorecard, figures)) for name, each in built_in_methods().items()}
    pages["index"] = "Cutaway", _home(scorecard)
    pages["scorecard"] = "Scorecard", _scorecard(scorecard, figures)
    pages["glossary"] = "Glossary", "<h1>Glossary</h1>" + html.table(["Term", "Meaning", "Used in"], all_terms())
    return {name: (title, f"{_navigation()}<main>{body}</main>{_FOOTER}") for name, (title, body) in pages.items()}


def _navigation() -> str:
    menus = [
        f'<details name="menu"><summary>{escape(group)}</summary><div>'
        + "".join(_link(each, each.title) for each in built_in_methods().values() if each.group == group)
        + "</div></details>"
        for group in overview().groups
    ]
    home = f'<a href="index.html"><img src="{FILES}/icon.svg" alt="" width="28" height="28"> Cutaway</a>'
    return (
        f'<nav>{home}<a href="scorecard.html">Scorecard</a>{"".join(menus)}<a href="glossary.html">Glossary</a></nav>'
    )


def _link(method: Method, label: str, scene: str = "") -> str:
    return f'<a href="{method.name}.html{scene}">{escape(label)}</a>'


def _home(scorecard: Result) -> str:
    def cards(listed: list[Method], *, with_tour: bool) -> str:
        shown = [
            f'<article><img src="{FILES}/{each.name}.png" alt="A {escape(each.title)} result" width="640" height="320">'
            f"<h3>{escape(each.question)}</h3>"
            + paragraph(_tour(each).invitation if with_tour else each.summary, each, "reading")
            + f"<p>{_link(each, f'Open {each.title}')} "
            f"{_link(each, 'Take the tour', '#step-1') * with_tour}</p></article>"
            for each in listed
            if each.name in built_in_methods()
        ]
        return f'<div class="cards{" flagships" * with_tour}">{"".join(shown)}</div>' * bool(shown)

    words = overview()
    others = {question: cards(listed, with_tour=False) for question, listed in words.others().items()}
    return (
        f'<h1 class="name">Cutaway</h1><h2 class="question">{escape(words.tagline)}</h2>'
        f"{paragraph(words.introduction, None)}{cards(words.flagships, with_tour=True)}"
        + "".join(f"<h2>{escape(question)}</h2>{shown}" for question, shown in others.items() if shown)
        + f"<h2>{escape(STUDIES['scorecard'].summary)}</h2>"
        + paragraph(f"**{tally(scorecard.metrics)}** {words.scorecard}", None)
        + '<p><a href="scorecard.html">Open the scorecard</a></p>'
    )


def _scorecard(scorecard: Result, figures: Figures) -> str:
    return (
        f"<h1>{escape(STUDIES['scorecard'].summary)}</h1>"
        + paragraph(f"**{tally(scorecard.metrics)}** {overview().scorecard}", None)
        + figures.shown(scorecard.figure(), "scorecard", paragraph(SCORECARD_READING, None, "reading"))
        + "".join(_claim(each, scorecard, _link(each, each.title)) for each in built_in_methods().values())
    )


def _claim(method: Method, scorecard: Result, heading: str) -> str:
    [row] = scorecard.tables["claims"].query("method == @method.name").to_dict("records")
    words = in_words(row)
    verdict = f'<span class="badge" data-verdict="{escape(words.pop("Verdict"))}">{escape(row["verdict"])}</span>'
    lines = "".join(
        f"<dt>{escape(name)}</dt><dd>{escape(text)}</dd>" for name, text in words.items() if text and name != "Method"
    )
    links = [f'<a href="{escape(url)}" rel="noopener">{label}</a>' for label, url in method.links().items()]
    return f'<section class="card"><h2>{heading} {verdict}</h2><dl>{lines}</dl><p>{" · ".join(links)}</p></section>'


def _method(method: Method, scorecard: Result, figures: Figures) -> str:
    tour = _tour(method)
    examples = tour.examples or _first_of_each_experiment(method)
    scenes = [_example(method, examples, number, figures) for number in range(len(examples))]
    scenes += [_step(method, tour, number, figures) for number in range(len(tour.steps))]
    return (
        f'<header><h1>{escape(method.question)}</h1><a class="button" href="#step-1">Take the tour</a></header>'
        f"{html.introduction(method)}{''.join(scenes)}"
        + _claim(method, scorecard, "The paper's claim")
        + html.how_it_works(method)
    )


def _first_of_each_experiment(method: Method) -> list[Example]:
    firsts: dict[str, Example] = {}
    for each in sorted(method.recordings, key=lambda each: each.id != method.cover):
        firsts.setdefault(each.experiment, Example(find_experiment(each.experiment).summary, each.id))
    return list(firsts.values())


def _example(method: Method, examples: Sequence[Example], number: int, figures: Figures) -> str:
    example, result = examples[number], load(examples[number].run)
    (finding, usual), views, picture = caption_of(result), [], ""
    for place, labels in enumerate(product(*(control.options for control in example.controls)), 1):
        chosen = list(zip(example.controls, labels, strict=True))
        own = [control.readings[label] for control, label in chosen if label in control.readings]
        reading = paragraph(said(own[0], result) if own else usual, method, "reading")
        figure = result.figure(**{control.name: control.options[label] for control, label in chosen})
        name = f"{method.name}-example-{number + 1}-{place}"
        picture = picture or figures.shown(figure, name, reading)
        views.append((figures.add(figure, name, reading)[0], reading))
    side = [
        f'<a class="choice" href="#example-{n + 1}"{" aria-current=true" * (n == number)}>{escape(each.title)}</a>'
        for n, each in enumerate(examples)
    ]
    side += [
        f"<label>{escape(control.label)}<select>"
        + "".join(f"<option>{escape(label)}</option>" for label in control.options)
        + "</select></label>"
        for control in example.controls
    ]
    return _scene(
        f'data-scene="example-{number + 1}" data-views="{escape(json.dumps(views))}"',
        "".join(side) + _command(result),
        paragraph(finding, method) + picture + html.origin(result) + html.warnings(result),
    )


def _step(method: Method, tour: Tour, number: int, figures: Figures) -> str:
    step, is_last = tour.steps[number], number + 1 == len(tour.steps)
    result = load(step.run)
    reading = paragraph(said(step.reading, result) or caption_of(result)[1], method, "reading")
    side = [
        f'<p class="small">Step {number + 1} of {len(tour.steps)}</p><p class="buttons">',
        f'<a class="button" href="#step-{number}">Back</a>' * (number > 0),
        f'<a class="button primary" href="#step-{number + 2}">Next</a>' * (not is_last),
        "</p>",
        paragraph(f"**{step.title}**", None, "step-title"),
        paragraph(said(step.words, result), method),
        (paragraph(f"**Try your own.** {tour.invitation}", method) + _command(load(method.cover))) * is_last,
        '<a href="#example-1">Leave the tour</a>',
    ]
    picture = figures.shown(step.draw(result), f"{method.name}-step-{number + 1}", reading)
    return _scene(f'data-scene="step-{number + 1}"', "".join(side), picture + html.origin(result))


def _scene(attributes: str, side: str, main: str) -> str:
    return f'<section {attributes} hidden><div class="card">{side}</div><div>{main}</div></section>'


def _command(result: Result) -> str:
    return f'<p class="small">To run this yourself:</p><pre>{escape(as_command(result))}</pre>'


def _tour(method: Method) -> Tour:
    return cast(Tour, tour_of(method))
