"""What an experiment returns (`Output`) and what its caller gets (`Result`, a view of a run's folder)."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from inspect import Signature, getdoc, signature
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast, overload

from cutaway.engine.errors import CutawayError, counted, first_line, listing, suggest
from cutaway.engine.lab.core.registry import find_experiment, is_known
from cutaway.engine.lab.store.records import Record, damage

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd
    from plotly.graph_objects import Figure

T = TypeVar("T")


@dataclass
class Output:
    """An experiment's findings, before they are stored."""

    metrics: dict[str, float] = field(default_factory=dict)
    tables: dict[str, pd.DataFrame | Iterable[pd.DataFrame]] = field(default_factory=dict)  # whole, or parts
    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    files: dict[str, Callable[[Path], object]] = field(default_factory=dict)  # file name -> its writer
    artifact: str | None = None  # the stem of the file that `run:ID` names
    details: dict[str, Any] = field(default_factory=dict)  # small JSON facts that are not numbers
    warnings: list[str] = field(default_factory=list)
    provenance: dict[str, Any] = field(default_factory=dict)
    reusable: bool = True  # False if the run read files that no setting names, whose changes its key would miss


class _Lazy(Mapping[str, T]):
    def __init__(self, names: Iterable[str], read: Callable[[str], T], run_id: str) -> None:
        self._names, self._read, self._run_id = list(names), read, run_id
        self._loaded: dict[str, T] = {}

    def __getitem__(self, name: str) -> T:
        if name not in self._names:
            raise KeyError(f"{name!r} is not one of: {listing(self._names, most=30)}")
        if name not in self._loaded:
            try:
                self._loaded[name] = self._read(name)
            except Exception as error:
                reason = "its file is missing" if isinstance(error, FileNotFoundError) else first_line(error)
                raise CutawayError(
                    f"Run {self._run_id} is damaged: {name!r} cannot be read ({reason}). Delete it, and run it again."
                ) from error
        return self._loaded[name]

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __repr__(self) -> str:
        return f"<{', '.join(self._names)}>"


class _ViewOptions:
    """Gives `result.figure` the signature and the docstring of its experiment's figure, for `help`."""

    def __init__(self, method: Callable[..., Figure]) -> None:
        self._method = method

    def __get__(self, result: Result | None, _owner: type) -> Callable[..., Figure]:
        if result is None:
            return self._method

        def figure(**view: Any) -> Figure:
            return self._method(result, **view)

        draw = find_experiment(result.experiment).code("figure")
        options = [
            each.replace(kind=each.KEYWORD_ONLY)
            for each in signature(draw).parameters.values()
            if each.default is not each.empty
        ]
        figure.__signature__ = Signature(options)  # type: ignore[attr-defined]
        figure.__doc__ = f"{self._method.__doc__}\n\n{getdoc(draw) or ''}"
        return figure


def _with_view_options(method: T) -> T:
    return cast(T, _ViewOptions(cast(Any, method)))


class Result(Generic[T]):
    """A stored run. Tables and arrays are read on first use."""

    def __init__(self, folder: Path, record: Record) -> None:
        self.folder = folder
        self.id = folder.name
        self.experiment = record.experiment
        self.created = record.created
        self.recorded = record.recorded
        dropped = find_experiment(self.experiment).dropped if is_known(self.experiment) else ()
        self.settings = {name: value for name, value in record.settings.items() if name not in dropped}
        self.metrics: dict[str, float] = record.metrics
        self.details = record.details
        self.warnings = record.warnings
        self.provenance = record.provenance
        self.tables: Mapping[str, pd.DataFrame] = _Lazy(record.tables, self._read_table, self.id)
        self.arrays: Mapping[str, np.ndarray] = _Lazy(record.arrays, self._read_array, self.id)
        self.files = {Path(name).stem: folder / "files" / name for name in record.files}
        self._record = record

    @_with_view_options
    def figure(self, **view: Any) -> Figure:
        """The main picture. `view` changes how it is drawn, and never runs a model."""
        draw = find_experiment(self.experiment).code("figure")
        try:
            return draw(self, **view)
        except (LookupError, ValueError, TypeError, AttributeError) as error:
            if view:  # the caller's mistake, most likely
                raise
            raise CutawayError(
                f"Run {self.id} cannot be drawn ({first_line(error)}). It is damaged, or from another version. "
                "Run it again."
            ) from error

    @overload
    def artifact(self) -> T: ...
    @overload
    def artifact(self, name: str | None) -> Any: ...
    def artifact(self, name: str | None = None) -> Any:
        """What the run learnt, ready to use: the main object, or the one named."""
        path = self.artifact_path(name)
        experiment = find_experiment(self.experiment)
        return experiment.code("artifact")(path) if experiment.artifact else path

    def artifact_path(self, name: str | None = None) -> Path:
        name = name or self._record.artifact
        if name is None:
            raise CutawayError(
                f"Run {self.id} ({self.experiment}) learnt nothing that another run can use. "
                "Name a run that fits or trains something."
            )
        if name not in self.files:
            raise CutawayError(f"Run {self.id} holds no {name!r}. {suggest(name, self.files)}")
        return self.files[name]

    def without_carried(self, table: str) -> pd.DataFrame:
        """A table without the user's own columns, which it carries but which the run did not make."""
        return self.tables[table].drop(columns=self.details.get("carried", {}).get(table, []), errors="ignore")

    def describe_inputs(self) -> list[str]:
        """A sentence for each table that the run read: its rows, and the part that each column played."""
        lines = []
        for table in self.details.get("inputs", ()):
            roles = [f"{role} from {listing(columns, 4)}" for role, columns in table["roles"].items()]
            unused = f" Not used: {listing(table['unused'])}." * bool(table["unused"])
            used = f"{table['rows_used']:,} of {counted(table['rows'], 'row')} used"
            lines.append(f"{table['file']}: {'; '.join([used, *roles])}.{unused}")
        return lines

    def damage(self) -> str:
        """Why the run cannot be read whole. Empty if it can."""
        return damage(self.folder, self._record)

    def require_whole(self) -> None:
        if problem := self.damage():
            raise CutawayError(problem)

    def _read_table(self, name: str) -> pd.DataFrame:
        import pandas as pd

        return pd.read_parquet(self.folder / "tables" / f"{name}.parquet")

    def _read_array(self, name: str) -> np.ndarray:
        from safetensors import safe_open

        with safe_open(self.folder / "arrays.safetensors", framework="np") as arrays:
            return arrays.get_tensor(name)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Result) and (self.folder, self.created) == (other.folder, other.created)

    def __hash__(self) -> int:
        return hash(self.folder)

    def _ipython_display_(self) -> None:
        from IPython.display import display

        from cutaway.engine.lab.export.notebook import outputs

        display(*outputs(self), raw=True)

    def _repr_html_(self) -> str:
        from cutaway.engine.lab.export.notebook import outputs

        return "".join(output["text/html"] for output in outputs(self))

    def __repr__(self) -> str:
        return f"<Result {self.id} of {self.experiment}: tables {self.tables!r}, arrays {self.arrays!r}>"
