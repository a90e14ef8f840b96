"""What a method declares in its `settings.py`: settings, experiments, claim and recorded runs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from pkgutil import resolve_name
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo

from cutaway.engine.lab.errors import CutawayError, suggest

T = TypeVar("T")
Lane = Literal["quick", "long"]
LANGUAGE_MODEL = "cutaway.engine.models.loading:load_language_model"  # the `artifact` of a run that tunes one
TABLE_SUFFIXES = ("csv", "tsv", "txt", "xlsx", "xls", "ods", "json", "jsonl", "ndjson", "parquet")


class Settings(BaseModel):
    """Every field has a default that works, bounds, a title and one line of help."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, protected_namespaces=())


@dataclass(frozen=True)
class Reference:
    """Marks a setting that points at something: `Annotated[Any, Reference("data")]`.

    The runner saves what is in memory and hashes the contents; the form draws the right picker.
    An `artifact` is what a run learnt, and a `run` is a whole stored result.
    """

    kind: Literal["data", "model", "artifact", "run"]
    examples: tuple[str, ...] = ()  # files in assets/examples/ by stem, or names that the method generates
    suffixes: tuple[str, ...] = TABLE_SUFFIXES  # what the page's upload box takes
    many: bool = False  # a list is allowed
    made_by: str = ""  # the experiment whose runs the page offers


@dataclass(frozen=True)
class LongText:
    """Marks a setting that the form draws as a text area."""


@dataclass(frozen=True)
class HostOnly:
    """Marks a setting that reaches outside the lab, such as a server's address. A demo keeps it at its default."""


Seed = Annotated[int, Field(ge=0, lt=2**32, title="Seed", description="Fixes every random choice.")]
Device = Annotated[
    str,
    Field(
        pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$",
        title="Device",
        description="auto, cpu, mps, cuda or cuda:N. auto takes a GPU where there is one.",
    ),
]
Dtype = Annotated[
    Literal["auto", "float32", "bfloat16", "float16"],
    Field(title="Number format", description="auto is float32 for small models and 16 bits for large ones."),
]
LoraRank = Annotated[
    int, Field(ge=0, le=256, title="LoRA rank", description="The adapter's rank. 0 trains every weight instead.")
]
Workers = Annotated[
    int | None,
    HostOnly(),
    Field(ge=0, le=256, title="Workers", description="Processes to start here. 0 works in this one."),
]
Scheduler = Annotated[
    str | None,
    HostOnly(),
    Field(title="Scheduler", description="The address of a Dask scheduler of yours, such as tcp://head:8786."),
]
Model = Annotated[
    Any,
    Reference("model"),
    Field(title="Model", description="A Hugging Face id, a local folder, a PEFT adapter or run:ID."),
]


def marker(info: FieldInfo, kind: type[T]) -> T | None:
    """The field's annotation of this kind, if it has one."""
    return next((item for item in info.metadata if isinstance(item, kind)), None)


def is_optional(info: FieldInfo) -> bool:
    return info.default is None or NoneType in get_args(info.annotation)


def plain_type(info: FieldInfo) -> Any:
    """The field's type without its `| None`."""
    is_union = get_origin(info.annotation) in (Union, UnionType)
    return next(part for part in get_args(info.annotation) if part is not NoneType) if is_union else info.annotation


def choices_of(info: FieldInfo) -> tuple[Any, ...]:
    return get_args(plain_type(info)) if get_origin(plain_type(info)) is Literal else ()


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
    tiny: Mapping[str, Any]  # settings for the contract test, where "@name" stands for a fixture
    lane: Lane = "quick"
    artifact: str | None = None  # (path) -> the usable object
    probe: bool = False  # kept out of the history unless asked
    private: bool = False  # a private release: never reused, and its run holds no input, path, hash or timing
    rows: str | None = None  # the table that has a row for each row of `data`
    headline: tuple[str, ...] = ()  # the metrics that a sweep shows first, if not its claim's
    exempt: Mapping[str, str] = field(default_factory=dict)  # contract checks that do not apply, and why

    def code(self, part: Literal["function", "figure", "artifact"]) -> Callable[..., Any]:
        return resolve_name(getattr(self, part))

    def references(self) -> dict[str, Reference]:
        marked = {name: marker(info, Reference) for name, info in self.settings.model_fields.items()}
        return {name: reference for name, reference in marked.items() if reference}

    def parse(self, values: Mapping[str, Any]) -> Settings:
        """Validated settings, or one message that names each bad value."""
        try:
            return self.settings(**values)
        except ValidationError as error:
            raise CutawayError(" ".join(self._explain(problem) for problem in error.errors())) from None

    def checked(self, name: str, value: Any) -> Any:
        """One value as its setting takes it. Raises ValueError if it does not."""
        return _adapter(self.settings, name).validate_python(value)

    def _explain(self, problem: Any) -> str:
        reason = problem["msg"].removeprefix("Value error, ").rstrip(".")
        if not problem["loc"]:
            return f"{reason}."
        name = str(problem["loc"][0])
        fields = self.settings.model_fields
        if name not in fields:
            return f"{self.name} has no setting {name!r}. {suggest(name, fields)}"
        if problem["type"] == "value_error":
            return f"{reason}."
        if problem["type"] == "string_pattern_mismatch":
            reason = f"choose {fields[name].description}".rstrip(".")
        return f"{name} cannot be {repr(problem['input'])[:60]}: {reason[0].lower()}{reason[1:]}."


@dataclass(frozen=True)
class Claim:
    """A paper's claim as a paired difference, `metric` against `baseline`, past a margin fixed beforehand.

    With `difference` set, a run reports its own interval as the metrics `<difference>`, `<difference>_low` and
    `<difference>_high`. `seeds` is 1 where that run repeats itself, or has nothing random to repeat.
    """

    sentence: str
    published: str
    experiment: str
    metric: str
    baseline: str
    settings: Mapping[str, Any] = field(default_factory=dict)
    better: Literal["higher", "lower"] = "higher"
    margin: float = 0.0
    seeds: int = 3
    difference: str | None = None
    measure: str = ""  # `metric` in words
    against: str = ""  # `baseline` in words
    any_model: bool = False  # the test is fair on any causal language model
    public: Mapping[str, str | tuple[str, ...]] = field(default_factory=dict)  # setting -> its files in the public sets


@dataclass(frozen=True)
class Recording:
    """A real run that ships in `assets/recorded/<id>`. Ids open with the method's name."""

    id: str
    experiment: str
    settings: Mapping[str, Any] = field(default_factory=dict)
    with_files: bool = True  # False leaves out what the run saved, such as a model too large to ship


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
    recordings: tuple[Recording, ...]  # in the order that they must be made
    cover: str  # the recording whose figure stands for the method on the home page
