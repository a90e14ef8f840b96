"""Tasks: a user's known distributions or observed outputs, the urns, and the built-in suite."""

import json
import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import combinations_with_replacement, cycle, islice, product, zip_longest
from random import Random
from typing import Any

import numpy as np
from scipy.special import gammaln

from cutaway.engine.errors import CutawayError, counted, listing
from cutaway.engine.inputs.table import one_spelling, read_table
from cutaway.engine.methods.spectrum import Item, Task
from cutaway.engine.methods.spectrum.lab.settings import TASKS

_ROUNDING = 0.02  # shares rounded to whole percents can miss 1 by this much
Ideal = Callable[[Sequence[str]], Sequence[float]]  # the best prediction from earlier outputs alone
_URN_COLOURS = ("red", "blue", "green", "yellow", "black", "white")
BALLS = 8
CONCENTRATION = 0.5  # of the Dirichlet law behind an urn's colours
Made = tuple[str, Mapping[Any, float] | list[Item]]
FAMILIES: dict[str, Callable[[Random], Made]] = {}
_COLOURS = ["red", "blue", "green", "yellow", "black", "white", "pink", "brown"]
_NAMES = ["Ann", "Ben", "Eva", "Max", "Tom", "Kim", "Joe", "Sam"]
_FRUITS = ["apple", "pear", "plum", "lemon", "mango", "peach", "cherry", "grape"]
_PETS = ["cat", "dog", "fish", "bird", "rabbit", "horse"]
_DRINKS = ["tea", "coffee", "milk", "juice", "water"]
_DAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"]
_MONTHS = ["January", "February", "March", "April", "May", "June", "July", "August", "September", "October"]
_WORDS = ["banana", "letter", "coffee", "pepper", "garden", "little", "cheese", "window", "bottle", "tomato"]
_SAYINGS = [
    "the cat saw the dog",
    "easy come easy go",
    "first come first served",
    "no pain no gain",
    "live and let live",
]


def read_tasks(source: Any) -> tuple[list[Task], list[str]]:
    table = read_table(source, TASKS)
    is_known = table.has("description", "options", "distribution")
    if not is_known and not (table.has("output") and (table.has("task") or table.has("description"))):
        raise CutawayError(
            f"{table.name} has the columns {listing(table.frame.columns)}. Give it question, options and "
            "distribution, or else task, description, input and output (input may be left out), or name them in roles."
        )
    roles = ["task", "description", "input", *(("options", "distribution", "group") if is_known else ("output",))]
    cells = table.texts(*roles).map(_one_line).reindex(columns=roles, fill_value="")
    if is_known:
        rows = enumerate(cells.to_dict("records"), 1)
        return [_known(row, f"Row {n} of {table.name}") for n, row in rows], table.notes
    name = one_spelling(cells["task" if table.column("task") else "description"])
    if (unnamed := (name == "") & (cells["output"] != "")).any():
        raise CutawayError(f"Row {unnamed.argmax() + 1} of {table.name} has an output and no task. Fill it in.")
    table.filled_rows(cells[["output"]])
    tasks = [
        Task.from_outputs(next(filter(None, part["description"]), str(family)), pairs, str(family))
        for family, part in cells.groupby(name, sort=False)
        if (pairs := [pair for pair in zip(part["input"], part["output"], strict=True) if pair[1]])
    ]
    if any(
        len({out for given, out in task.samples if given == task.items[0].input}) > Task.MOST_OPTIONS for task in tasks
    ):
        table.notes.append(
            f"Where an input has more than {Task.MOST_OPTIONS} different outputs, the commonest are measured."
        )
    return tasks, table.notes


def typed_task(description: str | None, outputs: str | None) -> Task:
    lines = [_one_line(line) for line in (outputs or "").splitlines() if line.strip()]
    if not (description or "").strip() or len(set(lines)) < 2:
        raise CutawayError("A task of your own needs a description and at least two different outputs, one a line.")
    return Task.from_outputs(_one_line(description or ""), lines, "your task")


def split(tasks: list[Task], share: float, count: int, seed: int, notes: list[str]) -> "Source":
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
    if not 2 <= len(options) <= Task.MOST_OPTIONS or len(set(options)) < len(options) or not all(options):
        raise CutawayError(
            f"{where} needs 2 to {Task.MOST_OPTIONS} options, all different and none empty. Correct them."
        )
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


def _one_line(text: str) -> str:
    """A line break ends an output, so none may stand inside one."""
    return " ".join(text.split())


@dataclass(frozen=True)
class Source:
    """Tasks to tune on, and two lists to measure on."""

    draw: Callable[[Random], Task]
    seen: list[Task]  # of the families that are tuned on
    held_out: list[Task]
    held_out_means: str
    observed: int = 0  # how many outputs there are to tune on, if they can run out
    notes: list[str] = field(default_factory=list)
    ideal: Ideal | None = None


def make_urn(random: Random) -> Task:
    balls = random.choices(_URN_COLOURS, [random.gammavariate(CONCENTRATION, 1) for _ in _URN_COLOURS], k=BALLS)
    item = Item.weighted({colour: balls.count(colour) for colour in _URN_COLOURS})
    return Task("urn", ("Draw from " + " ".join(balls),), (item,))


def bayes(drawn: Sequence[str]) -> list[float]:
    """The chance of each colour next, given the earlier draws alone: a sum over all 1,287 urns."""
    shares, prior = _every_urn()
    posterior = prior * (shares ** np.array([drawn.count(colour) for colour in _URN_COLOURS])).prod(1)
    return (posterior @ shares / posterior.sum()).tolist()


def urns(count: int, seed: int) -> Source:
    """The tiny model's tasks: urns of 8 balls in 6 colours, where the best possible prediction is known."""
    random = Random(f"measured {seed}")
    seen, fresh = ([make_urn(random) for _ in range(count)] for _ in range(2))
    return Source(make_urn, seen, fresh, "fresh urns, of the kind that tuning sees", ideal=bayes)


@cache
def _every_urn() -> tuple[np.ndarray, np.ndarray]:
    fillings = combinations_with_replacement(_URN_COLOURS, BALLS)
    counts = np.array([[balls.count(colour) for colour in _URN_COLOURS] for balls in fillings])
    return counts / BALLS, np.exp((gammaln(counts + CONCENTRATION) - gammaln(counts + 1)).sum(1))


def _family(make: Callable[[Random], Made]) -> Callable[[Random], Made]:
    FAMILIES[make.__name__.strip("_").replace("_", " ")] = make
    return make


def _counts(random: Random, names: list[str]) -> dict[str, int]:
    return {name: random.choice([1, 1, 2, 3, 5, 8, 9]) for name in random.sample(names, random.randint(2, 4))}


def _percents(random: Random, names: list[str]) -> dict[str, int]:
    cuts = [0, *sorted(random.sample(range(10, 100, 10), random.randint(1, 3))), 100]
    return {name: cuts[n + 1] - cuts[n] for n, name in enumerate(random.sample(names, len(cuts) - 1))}


def _listed(weights: Mapping[str, int], pattern: str) -> str:
    return ", ".join(pattern.format(name=name, n=n) for name, n in weights.items())


def _each(outcomes: Iterable[Any]) -> dict[Any, int]:
    return dict(Counter(outcomes))


def _rolls(sides: int) -> Iterable[tuple[int, ...]]:
    return product(range(1, sides + 1), repeat=2)


@_family
def _urn(random: Random) -> Made:
    balls = _counts(random, _COLOURS)
    return f"The colour of a ball drawn from {_listed(balls, '{n} {name}')}.", balls


@_family
def _coin(random: Random) -> Made:
    percent, (side, other) = random.randrange(10, 100, 10), random.sample(["heads", "tails"], 2)
    return f"Toss a coin that lands {side} {percent}% of the time, else {other}.", {side: percent, other: 100 - percent}


@_family
def _spinner(random: Random) -> Made:
    areas = _percents(random, ["north", "south", "east", "west"])
    return f"Where a spinner stops. Its areas: {_listed(areas, '{name} {n}%')}.", areas


@_family
def _fair_die(random: Random) -> Made:
    sides = random.choice([3, 4, 5, 6, 8, 10, 12])
    return f"Roll a fair die with {sides} sides.", _each(range(1, sides + 1))


@_family
def _loaded_die(random: Random) -> Made:
    face, percent = random.randint(1, 6), random.randrange(30, 100, 10)
    weights = {n: percent if n == face else (100 - percent) / 5 for n in range(1, 7)}
    return f"Roll a die that shows {face} in {percent}% of rolls. Its other faces are equal.", weights


@_family
def _higher_die(random: Random) -> Made:
    sides = random.randint(3, 8)
    return f"The higher of two dice with {sides} sides.", _each(map(max, _rolls(sides)))


@_family
def _sum_of_dice(random: Random) -> Made:
    sides = random.randint(2, 6)
    return f"The sum of two dice with {sides} sides.", _each(map(sum, _rolls(sides)))


@_family
def _binomial(random: Random) -> Made:
    n, p = random.randint(2, 6), random.choice([0.2, 0.3, 0.5, 0.7, 0.8])
    weights = {k: math.comb(n, k) * p**k * (1 - p) ** (n - k) for k in range(n + 1)}
    return f"The number of hits in {n} shots that each hit {p:.0%} of the time.", weights


@_family
def _poisson(random: Random) -> Made:
    mean = random.choice([0.5, 1, 1.5, 2, 3, 4])
    weights = {k: math.exp(-mean) * mean**k / math.factorial(k) for k in range(9)}
    weights[9] = 1 - sum(weights.values())
    return f"Calls in an hour: a Poisson count with mean {mean}, capped at 9.", weights


@_family
def _range(random: Random) -> Made:
    high = (low := random.randint(0, 30)) + random.randint(2, 8)
    return f"A random whole number from {low} to {high}.", _each(range(low, high + 1))


@_family
def _prime(random: Random) -> Made:
    limit = random.choice([6, 8, 10, 12, 15, 20, 25, 30])
    return f"A random prime below {limit}.", _each(n for n in range(2, limit) if all(n % d for d in range(2, n)))


@_family
def _divisor(random: Random) -> Made:
    number = random.choice([6, 8, 10, 12, 15, 16, 18, 20, 24])
    return f"A random divisor of {number}.", _each(d for d in range(1, number + 1) if number % d == 0)


@_family
def _multiple(random: Random) -> Made:
    step, count = random.choice([2, 3, 4, 5, 10]), random.randint(3, 7)
    return f"A random multiple of {step} from {step} to {step * count}.", _each(range(step, step * count + 1, step))


@_family
def _weekday(random: Random) -> Made:
    days = _DAYS[random.randint(0, 2) : random.randint(5, 7)]
    return f"A random day from {days[0]} to {days[-1]}.", _each(days)


@_family
def _month(random: Random) -> Made:
    months = _MONTHS[random.randint(0, 4) : random.randint(7, 10)]
    return f"A random month from {months[0]} to {months[-1]}.", _each(months)


@_family
def _raffle(random: Random) -> Made:
    tickets = _counts(random, _NAMES)
    return f"Who wins a raffle? Tickets: {_listed(tickets, '{name} has {n}')}.", tickets


@_family
def _poll(random: Random) -> Made:
    votes = _percents(random, _PETS)
    return f"A random person's favourite pet: {_listed(votes, '{n}% say {name}')}.", votes


@_family
def _card(random: Random) -> Made:
    hand = _counts(random, ["hearts", "spades", "clubs", "diamonds"])
    return f"A hand holds {_listed(hand, '{n} {name}')}. Name the suit of a random card.", hand


@_family
def _letter(random: Random) -> Made:
    word = random.choice(_WORDS)
    return f"A random letter of {' '.join(word)}.", _each(word)


@_family
def _basket(random: Random) -> Made:
    fruits = random.choices(random.sample(_FRUITS, 4), k=random.randint(4, 7))
    return f"Pick one at random: {', '.join(fruits)}.", _each(fruits)


@_family
def _word(random: Random) -> Made:
    saying = random.choice(_SAYINGS)
    return f'A random word of "{saying}".', _each(saying.split())


@_family
def _digit(random: Random) -> Made:
    digits = "".join(random.choices(random.sample("123456789", 4), k=6))
    return f"A random digit of {digits}.", _each(digits)


@_family
def _taste(random: Random) -> Made:
    name, (liked, *others), percent = random.choice(_NAMES), random.sample(_DRINKS, 4), random.randrange(10, 100, 10)
    offers = [random.sample([liked, other], 2) for other in others]
    items = [Item.weighted({d: percent if d == liked else 100 - percent for d in o}, " or ".join(o)) for o in offers]
    return f"Offered two drinks, {name} takes {liked} {percent}% of the time.", items


@_family
def _commuter(random: Random) -> Made:
    ways, skies = random.sample(["bus", "car", "bike", "train"], 2), random.sample(["rain", "sun"], 2)
    percents = random.sample(range(10, 100, 10), 2)
    items = [Item.weighted({ways[0]: p, ways[1]: 100 - p}, sky) for sky, p in zip(skies, percents, strict=True)]
    habit = f"{percents[0]}% of days in {skies[0]} and {percents[1]}% in {skies[1]}"
    return f"{random.choice(_NAMES)} goes by {ways[0]} on {habit}, else by {ways[1]}.", items


@_family
def _waiting(random: Random) -> Made:
    p = random.choice([0.3, 0.5, 0.6, 0.8])
    weights = {k: (1 - p) ** (k - 1) * (p if k < 6 else 1) for k in range(1, 7)}
    return f"Tries until a win, at most 6. Each wins {p:.0%} of the time.", weights


@_family
def _near(random: Random) -> Made:
    reach = random.randint(1, 2)
    items = [Item.weighted(_each(range(n - reach, n + reach + 1)), str(n)) for n in random.sample(range(2, 8), 4)]
    return f"A random whole number within {reach} of the input.", items


@_family
def _forecast(random: Random) -> Made:
    out_of = random.choice([4, 5, 10])
    days, weather = random.randint(1, out_of - 1), random.choice(["rains", "snows", "freezes"])
    return f"It {weather} on {days} days in {out_of}. Does it today, yes or no?", {"yes": days, "no": out_of - days}


def make_task(family: str, random: Random) -> Task:
    description, made = FAMILIES[family](random)
    if not isinstance(made, list):
        is_numeric = all(isinstance(option, int) for option in made)
        made = [Item.weighted(dict(sorted(made.items())) if is_numeric else made)]
    return Task(family, (description,), tuple(made))


def suite(count: int, seed: int) -> Source:
    """27 families of tasks, each with an exact distribution. Every third is held out of tuning."""
    held_out = tuple(FAMILIES)[2::3]
    seen = tuple(name for name in FAMILIES if name not in held_out)

    def tasks(families: tuple[str, ...]) -> list[Task]:
        random = Random(f"measured {seed}")
        return [make_task(family, random) for family in islice(cycle(families), count)]

    means = "tasks of families that tuning never sees"
    return Source(lambda random: make_task(random.choice(seen), random), tasks(seen), tasks(held_out), means)
