"""A grid as people type it, and whether an experiment can take it."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import ValidationError

from cutaway.engine.errors import CutawayError, suggest
from cutaway.engine.lab.core.experiment import Experiment
from cutaway.engine.lab.core.references import describe
from cutaway.engine.lab.core.registry import experiments, find_experiment, is_study
from cutaway.engine.lab.core.settings import choices_of, is_optional
from cutaway.engine.lab.studies.settings import MOST_POINTS
from cutaway.engine.text import as_text


def sweepable() -> list[str]:
    return [name for name, each in experiments().items() if not each.private]


def find_sweepable(name: str) -> Experiment:
    experiment = find_experiment(name)
    if experiment.private:
        raise CutawayError(f"Each run of {name} spends privacy, so it is never swept. Sweep a seeded study instead.")
    if is_study(name):
        raise CutawayError(f"A {name} cannot be swept. Name one of `cutaway list`.")
    return experiment


def require_settings(experiment: Experiment, names: Sequence[str]) -> None:
    fields = experiment.settings.model_fields
    if unknown := [name for name in names if name not in fields]:
        raise CutawayError(f"{experiment.name} has no setting {unknown[0][:60]!r}. {suggest(unknown[0], fields)}")


def count_points(experiment: Experiment, grid: Mapping[str, Sequence[Any]], fixed: Mapping[str, Any]) -> int:
    require_settings(experiment, [*grid, *fixed])
    if not grid:
        raise CutawayError("The grid is empty. Give a setting some values, such as seed=0,1,2.")
    if empty := [name for name, values in grid.items() if not len(values)]:
        raise CutawayError(f"The grid gives {empty[0]} no values. Give it some, or leave it out.")
    if both := [name for name in grid if name in fixed]:
        raise CutawayError(f"{both[0]} is both in the grid and fixed. Leave it out of one.")
    count = math.prod(map(len, grid.values()))
    if count > MOST_POINTS:
        raise CutawayError(f"The grid has {count:,} points, and the limit is {MOST_POINTS:,}. Sweep it in parts.")
    return count


def check_values(experiment: Experiment, grid: Mapping[str, Sequence[Any]], fixed: Mapping[str, Any]) -> None:
    """Refuse a value that its setting never takes. One that only some points cannot take fails at those points."""
    for name, values in {**grid, **{name: [value] for name, value in fixed.items()}}.items():
        for value in values:
            try:
                experiment.checked(name, value)
            except ValidationError as error:
                reason = error.errors()[0]["msg"].removeprefix("Value error, ").rstrip(".")
                raise CutawayError(f"{name} cannot be {as_text(value)[:60]}. {reason}. Change it.") from None


def read_values(experiment: Experiment, name: str, text: str) -> list[Any]:
    """`1,2,4`, `0..4` with both ends, or JSON for values that hold commas: `["a, b", [1, 2]]`."""
    require_settings(experiment, [name])
    if text.lstrip().startswith("["):
        try:
            return list(json.loads(text))
        except (ValueError, RecursionError):
            raise CutawayError(f"The values of {name} open like a JSON list, but are none. Close it.") from None
    info, values = experiment.settings.model_fields[name], list[Any]()
    choices = {str(choice): choice for choice in choices_of(info)}
    for word in filter(None, map(str.strip, text.split(","))):
        if ends := re.fullmatch(r"(-?\d{1,15})\.\.(-?\d{1,15})", word):
            span = range(int(ends[1]), int(ends[2]) + 1)
            if not 0 < len(span) <= MOST_POINTS:
                raise CutawayError(f"{name}={word} has {len(span):,} values. A grid takes 1 to {MOST_POINTS:,} points.")
            values += span
        elif word.casefold() in ("none", "null") and word not in choices and is_optional(info):
            values.append(None)
        else:
            values.append(as_taken(experiment, name, choices.get(word, word)))
    return values


def as_taken(experiment: Experiment, name: str, value: Any) -> Any:
    """As the experiment reads it, so that "0.5" from a command line is a number."""
    try:
        return describe(experiment.checked(name, value))
    except ValueError:
        return describe(value)


def write_values(values: Sequence[Any]) -> str:
    """The text that `read_values` takes back."""
    words = [str(value) for value in values]
    is_plain = all(re.fullmatch(r"(?!none$|null$|.*\.\.)[\w./:+-]+", word, re.IGNORECASE) for word in words)
    return ",".join(words) if is_plain else json.dumps(list(values), ensure_ascii=False)
