"""The base of every experiment's settings, the marks on their fields, and the fields that methods share."""

from collections.abc import Mapping
from dataclasses import dataclass
from types import NoneType, UnionType
from typing import TYPE_CHECKING, Annotated, Any, Generic, Literal, Self, TypeVar, Union, get_args, get_origin
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, field_validator
from pydantic.fields import FieldInfo

from cutaway.engine.context import ReadOptions
from cutaway.engine.errors import CutawayError, suggest
from cutaway.engine.text import whole_characters

T = TypeVar("T")
TABLE_SUFFIXES = ("csv", "tsv", "txt", "xlsx", "xls", "ods", "json", "jsonl", "ndjson", "parquet")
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


class Settings(BaseModel):
    """Every field has a default that works, bounds, a title and one line of help."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, protected_namespaces=(), defer_build=True
    )

    if not TYPE_CHECKING:  # a type checker keeps the signature that it derives from the fields

        def __init__(self, /, **values: Any) -> None:
            self._fill(values, type(self).__name__)

    @classmethod
    def parse(cls, values: Mapping[str, Any], name: str) -> Self:
        """As the constructor, with `name` for what the settings are called in an error."""
        settings = cls.__new__(cls)
        settings._fill(values, name)
        return settings

    def _fill(self, values: Mapping[str, Any], name: str) -> None:
        try:
            BaseModel.__init__(self, **values)
        except ValidationError as error:
            fields = type(self).model_fields
            raise CutawayError(" ".join(_explain(problem, fields, name) for problem in error.errors())) from None


class Learns(Generic[T]):
    """A second base for settings, which gives `run(settings).artifact()` its type: `Learns["Detector"]`."""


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
    schema: Any = None  # of a table: the `Schema` whose roles the user may override
    writes_text: bool = True  # of a model: it is a causal language model, so the page offers those that were tuned


@dataclass(frozen=True)
class LongText:
    """Marks a setting that the form draws as a text area."""


@dataclass(frozen=True)
class HostOnly:
    """Marks a setting that reaches outside the lab, such as a server's address. A demo keeps it at its default."""


def _address(given: str | None) -> str | None:
    if not given:
        return None
    try:
        url = urlsplit(given.strip())
        is_sound = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        is_sound = False
    if not is_sound or not given.isascii() or len(given.split()) > 1:
        raise ValueError("The server's address must look like http://HOST:PORT/v1")
    if url.username or url.password or url.query:
        raise ValueError("The address is stored with the run, so it may hold no key. Set CUTAWAY_SERVER_KEY")
    return given.strip()


Server = Annotated[str | None, HostOnly(), AfterValidator(_address)]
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


class TableSettings(Settings):
    """The base of any settings that name a table. Each of these is found from the file if it is left empty."""

    roles: tuple[str, ...] = Field(
        default=(), title="Columns' roles", description="As id=patient. id=none gives no column that role."
    )
    encoding: str | None = Field(default=None, title="Encoding", description="Of a text file, such as cp1250.")
    separator: Literal[",", ";", "|", "tab", "space", "none"] | None = Field(
        default=None, title="Separator", description="Between the cells of a row. none reads one column."
    )
    quoting: bool | None = Field(default=None, title="Quoting", description="Whether double quotes enclose a cell.")
    header: bool | None = Field(default=None, title="Header", description="Whether the first row names the columns.")
    decimal: Literal[".", ","] | None = Field(
        default=None, title="Decimal mark", description="The other of the two marks then parts thousands."
    )

    @field_validator("roles", mode="before")
    @classmethod
    def _as_pairs(cls, roles: Any) -> Any:
        if isinstance(roles, Mapping):
            return [f"{role}={column or 'none'}" for role, column in roles.items()]
        return [roles] if isinstance(roles, str) else roles

    @field_validator("roles")
    @classmethod
    def _are_known(cls, roles: tuple[str, ...]) -> tuple[str, ...]:
        references = filter(None, (marker(info, Reference) for info in cls.model_fields.values()))
        known = dict.fromkeys(role for each in references if each.schema for role in each.schema.roles)
        for role, is_pair, _ in (pair.partition("=") for pair in roles):
            if not is_pair or role not in known:
                raise ValueError(f"roles takes ROLE=COLUMN, and there is no role {role[:60]!r}. {suggest(role, known)}")
        return roles

    @field_validator("encoding")
    @classmethod
    def _is_of_text(cls, encoding: str | None) -> str | None:
        try:
            "".encode(encoding or "utf-8")
        except (LookupError, ValueError):
            raise ValueError(f"There is no encoding {str(encoding)[:60]!r}. Name one such as utf-8 or cp1252") from None
        return encoding or None


def options_for_reading(values: Mapping[str, Any]) -> ReadOptions:
    """From an experiment's settings. One named `ROLE_column` names the column of that role."""
    own = {name.removesuffix("_column"): value for name, value in values.items() if name.endswith("_column")}
    roles = {role: column for role, _, column in (pair.partition("=") for pair in values.get("roles") or ())}
    given: dict[str, Any] = {name: values.get(name) for name in TableSettings.model_fields}
    given["roles"] = roles | {role: column for role, column in own.items() if column}
    return ReadOptions(**given, own_settings=list(own))


class PromptColumns(TableSettings):
    text_column: str | None = Field(default=None, title="Text column", description="Found by its name if left empty.")
    label_column: str | None = Field(default=None, title="Label column", description="Found by its name if left empty.")
    id_column: str | None = Field(default=None, title="Id column", description="Found by its name if left empty.")
    flag_label: str | None = Field(
        default=None,
        coerce_numbers_to_str=True,
        title="Label to flag",
        description="Needed only if labels are not 1/0, yes/no or unsafe/safe.",
    )


class SplitSettings(Settings):
    workers: Workers = Field(
        default=None, description="Split the rows among this many processes. Empty to stay in this one."
    )
    scheduler: Scheduler = None

    @property
    def is_split(self) -> bool:
        return bool(self.workers or self.scheduler)


def some_text(text: str) -> str:
    """A validator for a setting that holds a user's text."""
    if not text.strip():
        raise ValueError("The text is empty. Type some")
    return whole_characters(text)


def _explain(problem: Any, fields: Mapping[str, FieldInfo], owner: str) -> str:
    reason = problem["msg"].removeprefix("Value error, ").rstrip(".")
    if not problem["loc"]:
        return f"{reason}."
    name = str(problem["loc"][0])
    if name not in fields:
        return f"{owner} has no setting {name!r}. {suggest(name, fields)}"
    if problem["type"] == "value_error":
        return f"{reason}."
    if problem["type"] == "string_pattern_mismatch":
        reason = f"choose {fields[name].description}".rstrip(".")
    return f"{name} cannot be {repr(problem['input'])[:60]}: {reason[0].lower()}{reason[1:]}."
