"""Reads the samples and lines up their columns, or generates ones whose densities are known."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import logsumexp, xlogy

from cutaway.engine.errors import CutawayError, counted, listing
from cutaway.engine.inputs.schema import SAMPLES, plain_name
from cutaway.engine.inputs.schemas.samples import Samples, read_samples
from cutaway.engine.inputs.table import Table
from cutaway.engine.methods.minpv import Problem
from cutaway.engine.methods.minpv.lab.settings import (
    JOINT_LAWS,
    LAWS,
    OTHER_SAMPLES,
    InformationSettings,
    TwoSetSettings,
)

_MOST_UNCHOSEN = 600  # columns of a table, when no setting chooses among them; some may be ids or text
_NOISE_HALF_WIDTH = 0.1
_GAMMA_SHAPE = 1.8


@dataclass(frozen=True)
class Task:
    problem: Problem
    columns: list[str]
    complete: np.ndarray  # for each row of the numerator's file, whether it is in the problem
    table: Table  # the numerator's
    truth: np.ndarray | None  # the log-ratio of each row, where the samples were generated
    notes: list[str]


def ratio_task(settings: TwoSetSettings) -> Task:
    sources = (settings.numerator, settings.denominator)
    top, bottom = (_samples(source, side, settings) for side, source in enumerate(sources))
    tables, ids = [top.table, bottom.table], {plain_name(top.table.column("id") or "")}
    notes = list(dict.fromkeys(top.table.notes + bottom.table.notes))
    frames = [each.features[each.choose(settings.columns or ["*"])] for each in (top, bottom)]
    theirs = [name for name in frames[1] if name in frames[0] or plain_name(name) not in ids]
    theirs = _lined_up(list(frames[0]), theirs, top.table.name, bottom.table.name, notes)
    frames[1] = frames[1][theirs].set_axis(frames[0].columns, axis=1)
    (x1, x0), complete = _usable(frames, tables, settings.drop_constant, notes)
    top.table.use("features", x1)
    bottom.table.use("features", [name for name, ours in zip(theirs, frames[0], strict=True) if ours in x1])
    truth = None
    if all(source in LAWS for source in sources) and x1.shape[1] == top.features.shape[1] == bottom.features.shape[1]:
        p1, p0 = (law(source, settings.dimensions, settings.nats) for source in sources)
        truth = p1.log_density(top.features.to_numpy()) - p0.log_density(top.features.to_numpy())
    return Task(Problem.of_sets(x1, x0, settings.scaling), list(x1), complete, top.table, truth, notes)


def information_task(settings: InformationSettings) -> Task:
    truth = None
    if settings.data in JOINT_LAWS:
        random = np.random.default_rng(settings.seed)
        joint, truth = joint_sample(settings.data, settings.rows, settings.dimensions, settings.nats, random)
        samples = _generated(joint, settings.data)
    else:
        samples = read_samples(
            settings.data or "", replace(SAMPLES, most_columns=None if settings.x and settings.y else _MOST_UNCHOSEN)
        )
    notes = list(samples.table.notes)
    x, y = _groups(samples, settings)
    if settings.x or settings.y:
        truth = None
    elif truth is None:
        notes.append(f"X is {listing(x)}, and Y is {listing(y)}. Set x or y to choose others.")
    (frame,), complete = _usable([samples.features[x + y]], [samples.table], settings.drop_constant, notes)
    x, y = ([name for name in group if name in frame] for group in (x, y))
    samples.table.roles |= {"features": [], "x": x, "y": y}
    problem = Problem.of_joint(frame[x], frame[y], settings.scaling, settings.seed)
    return Task(problem, x + y, complete, samples.table, truth, notes)


def _samples(source: str | None, side: int, settings: TwoSetSettings) -> Samples:
    if source in LAWS:
        random = np.random.default_rng([settings.seed, side])
        return _generated(law(source, settings.dimensions, settings.nats).sample(settings.rows, random), source)
    schema = replace(OTHER_SAMPLES if side else SAMPLES, most_columns=None if settings.columns else _MOST_UNCHOSEN)
    return read_samples(source or "", schema)


def _generated(values: np.ndarray, name: str) -> Samples:
    half = values.shape[1] // 2
    columns = [f"{letter}{n + 1}" if half > 1 else letter for letter in "xy" for n in range(half)]
    return Samples(
        pd.DataFrame(values, columns=columns), Table(pd.DataFrame(), f"The example {name}", roles={"id": []})
    )


def _lined_up(top: list[str], bottom: list[str], first: str, second: str, notes: list[str]) -> list[str]:
    """The denominator's column for each of the numerator's: by name, or by position if they share no name."""
    ours, theirs = ({plain_name(name): name for name in names} for names in (top, bottom))
    if set(top) == set(bottom):
        return top
    if ours.keys() == theirs.keys() and len(ours) == len(top) == len(bottom):
        return [theirs[name] for name in ours]
    shares_names = bool(ours.keys() & theirs.keys())
    if len(top) == len(bottom) and not shares_names:
        notes.append("The two sets share no column name, so their columns were matched by position.")
        return bottom
    odd = [name for key, name in (ours | theirs).items() if (key in ours) != (key in theirs)]
    raise CutawayError(
        f"The two sets need the same columns, but the numerator ({first}) has {len(top)} and the denominator "
        f"({second}) has {len(bottom)}. {f'Only one has: {listing(odd)}. ' * shares_names}"
        "Make them match, or choose some with the columns setting."
    )


def _groups(samples: Samples, settings: InformationSettings) -> tuple[list[str], list[str]]:
    file = samples.table.name
    columns, x, y = list(samples.features), samples.choose(settings.x), samples.choose(settings.y)
    if both := [name for name in x if name in y]:
        raise CutawayError(f"X and Y both hold {listing(both)}. Put each column in one group.")
    if not x and not y:
        if len(columns) % 2 and len(columns) > 1:
            raise CutawayError(f"{file} has {len(columns)} numeric columns ({listing(columns)}). Set x or y.")
        x = columns[: len(columns) // 2]
    x, y = x or [name for name in columns if name not in y], y or [name for name in columns if name not in x]
    if not x or not y or x == y:
        raise CutawayError(f"X and Y each need a column of {file}, which has: {listing(columns)}.")
    return x, y


def _usable(
    frames: list[pd.DataFrame], tables: list[Table], drop_constant: bool, notes: list[str]
) -> tuple[list[pd.DataFrame], np.ndarray]:
    """The complete rows of each frame, checked, and which of the first frame's rows those are."""
    whole = [frame.dropna() for frame in frames]
    for table, frame, kept in zip(tables, frames, whole, strict=True):
        table.rows_used = len(kept)
        if gaps := len(frame) - len(kept):
            notes.append(f"Left out of {table.name}: {counted(gaps, 'row')} with a missing value.")
    if drop_constant and all(map(len, whole)):
        constant = whole[0].columns[np.any([Problem.is_constant(frame.to_numpy()) for frame in whole], 0)]
        notes += [f"Left out, as constant: {listing(constant)}."] * bool(len(constant))
        whole = [frame.drop(columns=constant) for frame in whole]
    for table, frame in zip(tables, whole, strict=True):
        Problem.checked(frame, table.name, list(frame))
    return whole, frames[0].notna().all(axis=1).to_numpy()


@dataclass(frozen=True)
class Mixture:
    """Equal round Gaussians in the plane."""

    centres: np.ndarray
    spread: float

    def sample(self, rows: int, random: np.random.Generator) -> np.ndarray:
        return random.choice(self.centres, rows) + self.spread * random.normal(size=(rows, 2))

    def log_density(self, x: np.ndarray) -> np.ndarray:
        squares = np.square(x[:, None] - self.centres).sum(2)
        return logsumexp(-squares / (2 * self.spread**2), 1) - np.log(2 * np.pi * self.spread**2 * len(self.centres))


@dataclass(frozen=True)
class Pairs:
    """Standard Gaussians, where column i of the first half goes with column i of the second, sharing `nats` in all."""

    dimensions: int
    nats: float

    @property
    def unexplained(self) -> float:
        """1 − ρ², from MI = −(d/4) log(1 − ρ²). Floats cannot hold a pair that is closer than the floor."""
        return float(np.exp(-min(4 * self.nats / self.dimensions, 50)))

    def sample(self, rows: int, random: np.random.Generator) -> np.ndarray:
        x, z = random.normal(size=(2, rows, self.dimensions // 2))
        return np.hstack([x, np.sqrt(1 - self.unexplained) * x + np.sqrt(self.unexplained) * z])

    def log_density(self, rows: np.ndarray) -> np.ndarray:
        (x, y), rest = np.hsplit(rows, 2), self.unexplained
        return -(x**2 + (y - np.sqrt(1 - rest) * x) ** 2 / rest + np.log(4 * np.pi**2 * rest)).sum(1) / 2


def law(name: str, dimensions: int, nats: float) -> Mixture | Pairs:
    if name in ("paired", "unpaired"):
        return Pairs(dimensions, nats * (name == "paired"))
    if name in ("cloud", "far-cloud"):
        return Mixture(np.zeros((1, 2)), 1.5) if name == "cloud" else Mixture(np.array([[4.0, 2.0]]), 1.0)
    angles = np.linspace(0, np.pi, 24) if name == "moons" else np.arange(8) * np.pi / 4
    arc = 2 * np.stack([np.cos(angles), np.sin(angles)], 1)
    return Mixture(np.concatenate([arc - [1, 0.5], [1, 0.5] - arc]) if name == "moons" else arc, 0.25)


def joint_sample(
    name: str, rows: int, dimensions: int, nats: float, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Rows of (x, y), and the true log p(x, y) / p(x) p(y) of each."""
    if name == "additive-noise":
        x, e = random.random(rows), _NOISE_HALF_WIDTH
        y = x + random.uniform(-e, e, rows)
        return np.stack([x, y], 1), -np.log(np.minimum(y + e, 1) - np.maximum(y - e, 0))
    if name == "gamma-exponential":
        x, k = random.gamma(_GAMMA_SHAPE, size=rows), _GAMMA_SHAPE
        y = random.exponential(1 / x)
        return np.stack([x, y], 1), np.log(x / k) - x * y + xlogy(k + 1, 1 + y)
    pairs = Pairs(dimensions, nats)
    joint = pairs.sample(rows, random)
    truth = pairs.log_density(joint) - Pairs(dimensions, 0).log_density(joint)
    return (np.sign(joint) * np.abs(joint) ** 1.5 if name == "warped-pairs" else joint), truth
