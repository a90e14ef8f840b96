"""A user's tasks: rows of known distributions, rows of observed outputs, or a description and outputs typed in."""

import json
import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import islice, zip_longest
from random import Random
from typing import Any

import pandas as pd

from cutaway.engine.errors import CutawayError, counted, listing
from cutaway.engine.inputs.formats.grids import one_spelling
from cutaway.engine.inputs.formats.tables import Table, read_table
from cutaway.engine.methods.spectrum.tasks import Item, Pair, Source, Task

_NAMES = {
    "task": ("task", "task_id", "question_id", "family"),
    "description": ("description", "question", "prompt"),
    "group": ("group", "country", "population"),
    "options": ("options", "choices"),
    "distribution": ("distribution", "probabilities", "shares"),
    "input": ("input",),
    "output": ("output", "answer", "response"),
}
MOST_ROWS = 100_000
MOST_OPTIONS = 100
_ROUNDING = 0.02  # shares rounded to whole percents can miss 1 by this much
_OTHER_OUTPUTS = 20  # of a task, offered beside an input's own


def read_tasks(source: Any) -> tuple[list[Task], list[str]]:
    table = read_table(source, [name for names in _NAMES.values() for name in names])
    if len(table.frame) > MOST_ROWS:
        raise CutawayError(f"{table.name} has more than {MOST_ROWS:,} rows, the limit for tasks. Take a sample.")
    found = {role: table.find(names) for role, names in _NAMES.items()}
    cells = pd.DataFrame({role: _text(table, column) for role, column in found.items()})
    rows = cells.to_dict("records")
    if found["description"] and found["options"] and found["distribution"]:
        return [_known(row, f"Row {n} of {table.name}") for n, row in enumerate(rows, 1)], table.notes
    if not found["output"] or not (found["task"] or found["description"]):
        raise CutawayError(
            f"{table.name} has the columns {listing(table.frame.columns)}. Give it question, options and "
            "distribution, or else task, description, input and output (input may be left out)."
        )
    name = one_spelling(cells["task" if found["task"] else "description"])
    if (unnamed := (name == "") & (cells["output"] != "")).any():
        raise CutawayError(f"Row {unnamed.argmax() + 1} of {table.name} has an output and no task. Fill it in.")
    tasks = [
        observed_task(str(family), next(filter(None, part["description"]), str(family)), pairs)
        for family, part in cells.groupby(name, sort=False)
        if (pairs := [pair for pair in zip(part["input"], part["output"], strict=True) if pair[1]])
    ]
    if not tasks:
        raise CutawayError(f"{table.name} holds no outputs. Fill in its column {found['output']!r}.")
    empty = int((cells["output"] == "").sum())
    notes = [f"{counted(empty, 'row')} with no output did not count."] * bool(empty)
    if any(len({out for given, out in task.samples if given == task.items[0].input}) > MOST_OPTIONS for task in tasks):
        notes.append(f"Where an input has more than {MOST_OPTIONS} different outputs, the commonest are measured.")
    return tasks, table.notes + notes


def observed_task(family: str, description: str, pairs: Sequence[Pair]) -> Task:
    """Its target is how often each output follows the commonest input."""
    given = Counter(given for given, _ in pairs).most_common(1)[0][0]
    own = dict(Counter(output for each, output in pairs if each == given).most_common(MOST_OPTIONS))
    others = [output for output, _ in Counter(output for _, output in pairs).most_common(_OTHER_OUTPUTS)]
    return Task(family, (description,), (Item.weighted(dict.fromkeys(others, 0) | own, given),), tuple(pairs))


def typed_task(description: str | None, outputs: str | None) -> Task:
    lines = [_one_line(line) for line in (outputs or "").splitlines() if line.strip()]
    if not (description or "").strip() or len(set(lines)) < 2:
        raise CutawayError("A task of your own needs a description and at least two different outputs, one a line.")
    return observed_task("your task", _one_line(description or ""), [("", line) for line in lines])


def split(tasks: list[Task], share: float, count: int, seed: int, notes: list[str]) -> Source:
    """Whole families are held out: other groups' answers to a question would nearly give its answer away."""
    random, families = Random(f"split {seed}"), defaultdict(list)
    for task in tasks:
        families[task.family].append(task)
    groups = [random.sample(group, len(group)) for group in random.sample(list(families.values()), len(families))]
    cut = len(groups) if share == 1 else max(1, min(round(share * len(groups)), len(groups) - 1))

    def measured(part: list[list[Task]]) -> list[Task]:
        return list(islice((task for layer in zip_longest(*part) for task in layer if task), count))

    if (available := sum(map(len, groups[:cut]))) > count:
        notes = [*notes, f"{count:,} of {available:,} tasks were measured. Raise tasks for more."]
    return Source(
        lambda draw: draw.choice(draw.choice(groups[cut:])),
        measured(groups[cut:]),
        measured(groups[:cut]),
        "your tasks" if cut == len(groups) else "your tasks, held out of tuning",
        sum(len(task.samples) for group in groups[cut:] for task in group),
        notes,
    )


def _known(row: dict[Any, str], where: str) -> Task:
    options, shares = [_one_line(each) for each in _items(row["options"])], _shares(row["distribution"], where)
    if not row["description"]:
        raise CutawayError(f"{where} has no question. Fill it in.")
    if len(options) != len(shares):
        raise CutawayError(
            f"{where} has {counted(len(options), 'option')} and {counted(len(shares), 'share')}. Give one share for "
            "each option, both as JSON lists or with | between them."
        )
    if not 2 <= len(options) <= MOST_OPTIONS or len(set(options)) < len(options) or not all(options):
        raise CutawayError(f"{where} needs 2 to {MOST_OPTIONS} options, all different and none empty. Correct them.")
    if abs(sum(shares) - 1) > _ROUNDING + 1e-9:
        raise CutawayError(
            f"{where} has a distribution that sums to {sum(shares):.4g}, not to 1. Correct it, divide counts by their "
            "total, or write percentages with a % sign."
        )
    asked = row["description"] + (f" Asked in: {row['group']}." if row["group"] else "")
    descriptions = tuple(f"{asked} Options: {'; '.join(order)}." for order in (options, options[::-1]))
    item = Item.weighted(dict(zip(options, shares, strict=True)), row["input"])
    return Task(row["task"] or row["description"], descriptions, (item,))


def _shares(cell: str, where: str) -> list[float]:
    try:
        shares = [float(each.rstrip("% ").replace(",", ".")) / (100 if "%" in each else 1) for each in _items(cell)]
    except ValueError:
        shares = [math.nan]
    if not all(0 <= share < math.inf for share in shares):
        raise CutawayError(f"{where} has the distribution {cell[:60]!r}. Give numbers from 0 to 1, such as [0.7, 0.3].")
    return shares


def _items(cell: str) -> list[str]:
    """A JSON list, a list as Python prints it, or items with |, ; or a comma between them."""
    try:
        if isinstance(parsed := json.loads(cell), list):
            return [str(item) for item in parsed]
    except (ValueError, RecursionError):
        pass
    inner = cell[1:-1] if cell[:1] + cell[-1:] in ("[]", "()") else cell
    if inner[:1] in ("'", '"') and inner[-1:] in ("'", '"'):
        return [single or double for single, double in re.findall(r"'([^']*)'|\"([^\"]*)\"", inner)]
    separator = next((mark for mark in "|;," if mark in inner), None)
    return [item.strip() for item in inner.split(separator)]


def _text(table: Table, column: str | None) -> list[str]:
    if column is None:
        return [""] * len(table.frame)
    return [_one_line(cell) for cell in table.frame[column].astype("str").fillna("")]


def _one_line(text: str) -> str:
    """A line break ends an output, so none may stand inside one."""
    return " ".join(text.split())
