"""MinPV's settings, experiments, claim and recorded runs."""

from dataclasses import replace
from itertools import pairwise
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field, field_validator

from cutaway.engine.inputs.schema import SAMPLES
from cutaway.engine.lab import (
    TABLE_SUFFIXES,
    Claim,
    Device,
    Experiment,
    Learns,
    Match,
    Method,
    Recording,
    Reference,
    Seed,
    Settings,
    TableSettings,
)

if TYPE_CHECKING:
    from cutaway.engine.methods.minpv import MinPV


_HERE = "cutaway.engine.methods.minpv.lab"
_SUFFIXES = (*TABLE_SUFFIXES, "npy", "npz", "safetensors", "mat")
LAWS = ("moons", "ring", "cloud", "far-cloud", "paired", "unpaired")
JOINT_LAWS = ("gaussian-pairs", "warped-pairs", "additive-noise", "gamma-exponential")
OTHER_SAMPLES = replace(SAMPLES, may_lack=("id",))  # the denominator's rows need no ids
_SAMPLES = Reference("data", examples=LAWS, suffixes=_SUFFIXES, schema=SAMPLES)
_OTHERS = replace(_SAMPLES, schema=OTHER_SAMPLES)
_NUMERATOR = Field(
    title="First set (numerator)", description="A table or array with a row per sample. Each row gets a log-ratio."
)
_DENOMINATOR = Field(title="Second set (denominator)", description="The samples to compare with, in the same columns.")
_Dimensions = Annotated[
    int, Field(ge=2, le=320, multiple_of=2, title="Example's dimensions", description="Of the paired examples.")
]
_Nats = Annotated[
    float, Field(ge=0, le=100, title="Example's information", description="Of the paired examples, in nats.")
]


class TrainingSettings(Settings):
    """What the estimator takes too."""

    path: Literal["learned", "trigonometric", "linear", "vp", "cosine", "follmer", "drawn"] = Field(
        default="learned",
        title="Blending path",
        description="The learned path, a fixed one, or the one drawn through the knots.",
    )
    constraint: Literal["auto", "spherical", "affine"] = Field(
        default="auto",
        title="Constraint",
        description="α² + β² = 1, or α + β = 1. auto takes the one with less variance.",
    )
    components: int = Field(default=5, ge=1, le=8, title="Components (K)", description="Of the Kumaraswamy mixture.")
    knots: tuple[Annotated[float, Field(ge=0, le=1)], ...] = Field(
        default=(0.95, 0.85, 0.7, 0.5, 0.25),
        min_length=5,
        max_length=5,
        title="Knots of the drawn path",
        description="Five falling values of α, at t = 1/6 to 5/6.",
    )
    network: Literal["extended", "plain"] = Field(
        default="extended",
        title="Network",
        description="plain is a perceptron. extended adds a quadratic term and waves.",
    )
    width: int = Field(default=128, ge=8, le=1024, title="Width", description="Of the two hidden layers.")
    steps: int = Field(default=2000, ge=1, le=100_000, title="Training steps", description="For each fold.")
    folds: int = Field(
        default=3, ge=2, le=10, title="Folds", description="Each row is scored by a network that never saw it."
    )
    scaling: Literal["auto", "linear", "ranks"] = Field(
        default="auto",
        title="Scaling",
        description="ranks turns columns into normal scores. auto does so for heavy tails and for mutual information.",
    )
    noise: float = Field(
        default=0.004, ge=0, le=10, title="Bridge noise (γ²)", description="Added between the two ends."
    )
    blur: float = Field(
        default=0.002,
        ge=1e-5,
        le=1,
        title="Blur (ε)",
        description="Noise at the ends, as a share of the data's variance.",
    )
    seed: Seed = 0
    device: Device = "auto"

    @field_validator("knots")
    @classmethod
    def _falling(cls, knots: tuple[float, ...]) -> tuple[float, ...]:
        if any(later > earlier for earlier, later in pairwise(knots)):
            raise ValueError("α only falls, so give the knots from the largest to the smallest")
        return knots


class DataSettings(TrainingSettings, TableSettings):
    id_column: str | None = Field(default=None, title="Id column", description="Found by its name if empty.")
    drop_constant: bool = Field(default=False, title="Drop constant columns", description="Otherwise they are refused.")
    rows: int = Field(default=10_000, ge=50, le=100_000, title="Example's rows", description="In each generated set.")
    dimensions: _Dimensions = 40
    nats: _Nats = 10.0


class TwoSetSettings(DataSettings):
    numerator: Annotated[Any, _SAMPLES, _NUMERATOR] = "moons"
    denominator: Annotated[Any, _OTHERS, _DENOMINATOR] = "cloud"
    columns: tuple[str, ...] = Field(
        default=(), title="Columns", description="Names or wildcards. Empty for all numeric ones."
    )


class RatioSettings(TwoSetSettings, Learns["MinPV"]):
    pass


class InformationSettings(DataSettings, Learns["MinPV"]):
    data: Annotated[Any, Reference("data", examples=JOINT_LAWS, suffixes=_SUFFIXES, schema=SAMPLES)] = Field(
        default="gaussian-pairs", title="Samples", description="One table that holds both groups of columns."
    )
    x: tuple[str, ...] = Field(
        default=(), title="Columns of X", description="Names or wildcards. Empty for those not in Y."
    )
    y: tuple[str, ...] = Field(
        default=(),
        title="Columns of Y",
        description="Empty for those not in X. With neither, the columns are cut in half.",
    )


class CompareSettings(TwoSetSettings):
    numerator: Annotated[Any, _SAMPLES, _NUMERATOR] = "paired"
    denominator: Annotated[Any, _OTHERS, _DENOMINATOR] = "unpaired"
    repeats: int = Field(default=2, ge=1, le=20, title="Seeds", description="Each trains every path once, on one fold.")


_PAPER = {"network": "plain", "noise": 0.01, "blur": 0.005, "steps": 1500, "repeats": 5}
_TINY = {"steps": 8, "width": 8, "folds": 2, "rows": 80, "dimensions": 4, "nats": 1, "components": 1}

METHOD = Method(
    name="minpv",
    title="MinPV",
    question="How do two sets of samples differ, row by row?",
    group="Your data",
    icon="route",
    paper="MinPV: density ratios along a minimum-variance path (Chen, Li, Li, Lin, Yang, Paisley and Zeng, ICLR 2026)",
    link="https://arxiv.org/abs/2602.00834",
    code="https://github.com/Hoemr/OpenDRE",
    summary="MinPV estimates how much likelier each row is under one sample than under another. It blends the two "
    "samples along a path of minimum variance, and a network adds up the small changes in density along the "
    "way.",
    tour=f"{_HERE}.tour:TOUR",
    experiments=(
        Experiment(
            "minpv.ratio",
            "Estimate the log density ratio of each row, and the KL divergence, beside a classifier.",
            RatioSettings,
            f"{_HERE}.experiments:ratio",
            f"{_HERE}.figures:bridge",
            tiny=_TINY,
            lane="long",
            artifact="cutaway.engine.methods.minpv:MinPV.load",
        ),
        Experiment(
            "minpv.information",
            "Estimate the mutual information between two groups of columns.",
            InformationSettings,
            f"{_HERE}.experiments:information",
            f"{_HERE}.figures:bridge",
            tiny=_TINY | {"data": "@paired_table"},
            lane="long",
            artifact="cutaway.engine.methods.minpv:MinPV.load",
            rows="ratios",
        ),
        Experiment(
            "minpv.compare",
            "Train along the learned path and each fixed one, and set their errors against their variances.",
            CompareSettings,
            f"{_HERE}.experiments:compare",
            f"{_HERE}.figures:error_by_variance",
            tiny=_TINY,
            lane="long",
        ),
    ),
    claim=Claim(
        sentence="The learned path gives a smaller error than the best fixed path, the trigonometric one.",
        published="Squared error 1.02 against 4.18, for 40 nats of mutual information in 160 dimensions.",
        departure="The paper has 160 dimensions, and trains the path and the network together for 40,000 steps. This "
        "has 40, and fits the path first and then the network for 1,500.",
        experiment="minpv.compare",
        settings=_PAPER,
        metric="kl_error",
        baseline="kl_error_trigonometric",
        better="lower",
        difference="kl_error_change",
        measure="Squared error of the mutual information, learned path",
        against="Trigonometric path",
        seeds=1,
        match=Match(measure=True, baseline=True, data=True),
        checked="read",
    ),
    recordings=(
        Recording("minpv-moons", "minpv.ratio"),
        Recording("minpv-pairs", "minpv.information"),
        Recording("minpv-paths", "minpv.compare", _PAPER),
    ),
    cover="minpv-moons",
)
