"""What a method says to a newcomer, declared once in its `lab/tour.py` for its page, the published site and notebooks.

All words are plain text, in which `**` marks bold. Pass a user's text through `quoted` or `verbatim`, of
`cutaway.engine.text`. A word that is in the glossary gets its meaning as a hover. Nothing here may need a model.
A page shows the same words with `finding`, `reading` and `say`, of `cutaway.app.widgets.results`.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from cutaway.engine.lab.core.experiment import Method
from cutaway.engine.lab.core.registry import find_experiment, is_study, method_of

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

    from cutaway.engine.lab.core.result import Result

Words = str | Callable[["Result"], str]  # a function wherever there is a number, so that it comes from the run


@dataclass(frozen=True)
class Caption:
    """What stands around an experiment's main figure: the finding above it, and how to read it below."""

    finding: Callable[[Result], str]
    reading: Words


@dataclass(frozen=True)
class Step:
    """A sentence or two beside one state of a picture.

    The picture is `figure(result, **view)`, or the main figure of the recorded run `run`. A step with a `figure` of its
    own says how to read it in `reading`. The others take their experiment's caption.
    """

    title: str
    run: str
    words: Words
    view: Mapping[str, Any] | Callable[[Result], Mapping[str, Any]] = field(default_factory=dict)
    figure: Callable[..., Figure] | None = None
    reading: Words = ""

    def draw(self, result: Result) -> Figure:
        view = self.view(result) if callable(self.view) else self.view
        return self.figure(result, **view) if self.figure else result.figure(**view)


@dataclass(frozen=True)
class Control:
    """A choice that redraws a main figure: `options` maps each label to a value of the view's keyword `name`."""

    label: str
    name: str
    options: Mapping[str, Any]
    readings: Mapping[str, Words] = field(default_factory=dict)  # for each option that the caption does not describe


@dataclass(frozen=True)
class Example:
    """A recorded run that the published site offers. Each combination of its controls is drawn ahead, so keep to 12."""

    title: str
    run: str
    controls: Sequence[Control] = ()


@dataclass(frozen=True)
class Tour:
    """`invitation` is one thing to try, which the home page and the last step show.

    `captions` has an entry for each experiment, by its name. `terms` adds the method's own to the glossary.
    """

    steps: Sequence[Step]
    invitation: str
    captions: Mapping[str, Caption]
    terms: Mapping[str, str] = field(default_factory=dict)
    examples: Sequence[Example] = ()


def tour_of(method: Method) -> Tour | None:
    return resolve_name(method.tour) if method.tour else None


def said(words: Words, result: Result) -> str:
    return words(result) if callable(words) else words


def caption_of(result: Result) -> tuple[str, str]:
    """A run's finding, and how to read its main figure. Both are empty if its method gives none."""
    tour = None if is_study(result.experiment) else tour_of(method_of(find_experiment(result.experiment)))
    caption = tour.captions.get(result.experiment) if tour else None
    return (caption.finding(result), said(caption.reading, result)) if caption else ("", "")
