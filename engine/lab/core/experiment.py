"""What a method declares to the lab: its experiments, its claim and its recorded runs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from pkgutil import resolve_name
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import TypeAdapter

from cutaway.engine.lab.core.settings import Reference, Settings, marker

Lane = Literal["quick", "long"]
LANGUAGE_MODEL = "cutaway.engine.models.loading:load_language_model"  # the `artifact` of a run that tunes one


@cache
def _adapter(settings: type[Settings], name: str) -> TypeAdapter[Any]:
    info = settings.model_fields[name]
    annotated: Any = Annotated
    return TypeAdapter(annotated[info.annotation, info])


@dataclass(frozen=True)
class Experiment:
    """A typed function from settings to a result. Code is named by import string, to keep listing instant."""

    name: str
    summary: str
    settings: type[Settings]
    function: str  # (settings, progress) -> Output
    figure: str  # (result, **view) -> plotly Figure
    tiny: Mapping[str, Any] = field(
        default_factory=dict
    )  # settings for the contract test, where "@name" stands for a fixture
    lane: Lane = "quick"
    artifact: str | None = None  # (path) -> the usable object
    temporary: bool = False  # kept out of the history unless asked
    private: bool = False  # a private release: never reused, and its run holds no input, path, hash or timing
    rows: str | None = None  # the table that has a row for each row of `data`
    headline: tuple[str, ...] = ()  # the metrics that a sweep shows first, if not its claim's
    exempt: Mapping[str, str] = field(default_factory=dict)  # contract checks that do not apply, and why
    dropped: tuple[str, ...] = ()  # settings that a release had: a stored run opens without them, and so runs again

    def code(self, part: Literal["function", "figure", "artifact"]) -> Callable[..., Any]:
        return resolve_name(getattr(self, part))

    def references(self) -> dict[str, Reference]:
        marked = {name: marker(info, Reference) for name, info in self.settings.model_fields.items()}
        return {name: reference for name, reference in marked.items() if reference}

    def parse(self, values: Mapping[str, Any]) -> Settings:
        """Validated settings, or one message that names each bad value."""
        return self.settings.parse(values, self.name)

    def checked(self, name: str, value: Any) -> Any:
        """One value as its setting takes it. Raises ValueError if it does not."""
        return _adapter(self.settings, name).validate_python(value)


class Match(NamedTuple):
    """In which ways a claim's recorded test is the paper's own."""

    measure: bool = False
    baseline: bool = False
    recipe: bool = False
    data: bool = False  # of the paper's kind: real where the paper's is, though perhaps another set
    size: bool = False  # of the model, if there is one


@dataclass(frozen=True)
class Claim:
    """A paper's claim as a paired difference, `metric` against `baseline`, past a margin fixed beforehand.

    A run may report its own interval as the metrics `<difference>`, `<difference>_low` and `<difference>_high`.
    Without one, the interval is over the runs. `seeds` is 1 where one run repeats itself, or has nothing random to
    repeat.
    """

    sentence: str
    published: str
    experiment: str
    metric: str
    baseline: str
    settings: Mapping[str, Any] = field(default_factory=dict)
    better: Literal["higher", "lower"] = "higher"
    margin: float = 0.0
    seeds: int = 5
    difference: str | None = None
    requires: str | None = None  # a metric that must be above 0, or one side failed and the verdict is unclear
    measure: str = ""  # `metric` in words
    against: str = ""  # `baseline` in words
    departure: str = ""  # how the recorded test differs from the paper's
    any_model: bool = False  # the test is fair on any causal language model
    public: Mapping[str, str | tuple[str, ...]] = field(default_factory=dict)  # setting -> its files in the public sets
    match: Match = field(default_factory=Match)
    checked: Literal["run beside ours", "read", "not compared", "none published"] = "not compared"  # the authors' code


@dataclass(frozen=True)
class Recording:
    """A real run that ships in `assets/recorded/<id>`. Ids open with the method's name."""

    id: str
    experiment: str
    settings: Mapping[str, Any] = field(default_factory=dict)
    with_files: bool = True  # False leaves out what the run saved, such as a model too large to ship
    with_arrays: bool = True
    public: Mapping[str, str] = field(default_factory=dict)  # setting -> its file in the public sets, which is withheld


@dataclass(frozen=True)
class Method:
    """One paper's method. `name` is its engine folder, its page and its doc."""

    name: str
    title: str
    question: str
    group: str  # its heading in the navigation
    icon: str  # a Material Symbols name
    paper: str
    experiments: tuple[Experiment, ...]
    claim: Claim
    summary: str = ""  # what it does, in a sentence or two for someone who has not read the paper
    link: str = ""  # to the paper
    recordings: tuple[Recording, ...] = ()  # of a built-in method, in the order that they must be made
    cover: str = ""  # the recording whose figure stands for the method on the home page
    page: str | None = None  # a plug-in's own page, as the import string of a function that draws it
    tour: str | None = None  # the import string of its `Tour`
    code: str = ""  # a link to the authors' own

    def links(self) -> dict[str, str]:
        return {label: link for label, link in (("The paper", self.link), ("The authors' code", self.code)) if link}
