"""The built-in suite: 27 families of tasks, each with an exact distribution. Every third is held out of tuning."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from itertools import cycle, islice, product
from random import Random
from typing import Any

from cutaway.engine.methods.spectrum.tasks import Item, Source, Task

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


HELD_OUT = tuple(FAMILIES)[2::3]
SEEN = tuple(name for name in FAMILIES if name not in HELD_OUT)


def make_task(family: str, random: Random) -> Task:
    description, made = FAMILIES[family](random)
    if not isinstance(made, list):
        is_numeric = all(isinstance(option, int) for option in made)
        made = [Item.weighted(dict(sorted(made.items())) if is_numeric else made)]
    return Task(family, (description,), tuple(made))


def suite(count: int, seed: int) -> Source:
    def tasks(families: tuple[str, ...]) -> list[Task]:
        random = Random(f"measured {seed}")
        return [make_task(family, random) for family in islice(cycle(families), count)]

    means = "tasks of families that tuning never sees"
    return Source(lambda random: make_task(random.choice(SEEN), random), tasks(SEEN), tasks(HELD_OUT), means)
