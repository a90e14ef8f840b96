"""The settings, experiments, claim and recorded runs of privacy on manifolds."""

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from cutaway.engine.inputs.schema import SAMPLES
from cutaway.engine.lab import (
    TABLE_SUFFIXES,
    Claim,
    Experiment,
    Match,
    Method,
    Recording,
    Reference,
    Seed,
    Settings,
    TableSettings,
)

if TYPE_CHECKING:
    from cutaway.engine.methods.dp import Guarantee

_HERE = "cutaway.engine.methods.dp.lab"
_SUFFIXES = ("npy", "npz", "safetensors", "mat", *TABLE_SUFFIXES)
EXAMPLES = ("synthetic", "digits")
GUARANTEE_SETTINGS = ("epsilon", "delta", "mu", "order")
CONFIDENCE = 0.999  # of the audit: a tight guarantee would fail up to one in twenty at the usual 95%
POINTS = replace(SAMPLES, most_columns=17_000)  # a flattened 128×128 matrix, and some columns of text
PUBLIC_POINT = replace(POINTS, may_lack=("id",))


def is_example(data: Any) -> bool:
    return isinstance(data, str) and data in EXAMPLES


_Data = Annotated[
    Any,
    Reference("data", examples=EXAMPLES, suffixes=_SUFFIXES, schema=POINTS),
    Field(title="Data", description="An n×d×d array of positive definite matrices, or a row per hyperbolic point."),
]
_Centre = Annotated[
    Any,
    Reference("data", suffixes=_SUFFIXES, schema=PUBLIC_POINT),
    Field(title="Public centre", description="One point, not taken from the data. Empty for the identity or origin."),
]
_Scale = Annotated[
    float, Field(ge=1e-30, le=1e30, title="Public scale", description="With no centre, it is the identity times this.")
]
_Coordinates = Annotated[
    Literal["poincare", "hyperboloid"],
    Field(title="Hyperbolic coordinates", description="In the unit ball, or on the hyperboloid with time first."),
]
_Triangle = Annotated[
    Literal["upper", "lower"] | None,
    Field(title="Triangle", description="Which half of a matrix a row holds, row by row. Empty to go by the columns."),
]
_Size = Annotated[
    int, Field(ge=2, le=16, title="Example's size", description="A matrix's side, or a hyperbolic space's dimension.")
]
_LedgerName = Annotated[
    str,
    Field(pattern=r"^[a-z0-9][a-z0-9_-]{0,39}$", title="Ledger", description="A name of a–z, 0–9, - and _."),
]
_Budget = Annotated[
    float | None,
    Field(gt=0, le=1e6, title="Budget (total ε)", description="The ledger keeps it, and refuses to pass it."),
]


class MechanismSettings(Settings):
    """The space, the public ball and the guarantee."""

    metric: Literal["log-euclidean", "affine-invariant", "log-cholesky", "hyperbolic"] = Field(
        default="log-euclidean",
        title="Distance between matrices",
        description="Three for positive definite matrices, and hyperbolic space.",
    )
    epsilon: float | None = Field(
        default=1.0,
        gt=0,
        le=1000,
        title="Privacy loss (ε)",
        description="Smaller is more private. Alone, it means Laplace.",
    )
    delta: float | None = Field(default=None, gt=0, lt=1, title="Failure chance (δ)", description="With ε: (ε, δ)-DP.")
    mu: float | None = Field(default=None, gt=0, le=100, title="Gaussian DP (μ)", description="In place of ε: μ-GDP.")
    order: float | None = Field(
        default=None, gt=1, le=1000, title="Rényi order (a)", description="With ε: (a, ε)-Rényi DP."
    )
    radius: float = Field(
        default=1.5,
        ge=1e-6,
        le=1000,
        title="Public radius (r)",
        description="Rows further from the centre are clipped to it.",
    )

    @model_validator(mode="before")
    @classmethod
    def _mu_replaces_epsilon(cls, values: dict[str, Any]) -> dict[str, Any]:
        return values if values.get("mu") is None else {"epsilon": None} | values

    @model_validator(mode="after")
    def _can_be_released(self) -> Self:
        from cutaway.engine.methods.dp import SPACES

        self.guarantee()
        SPACES[self.metric].require_radius(self.radius)
        return self

    def guarantee(self) -> "Guarantee":
        from cutaway.engine.methods.dp import Guarantee  # here, so that listing the experiments loads no SciPy

        return Guarantee(self.epsilon, self.delta, self.mu, self.order)


class MeanSettings(MechanismSettings, TableSettings):
    data: _Data = "synthetic"
    centre: _Centre = None
    scale: _Scale = 1.0
    footpoint: Annotated[Any, Reference("data", suffixes=_SUFFIXES, schema=PUBLIC_POINT)] = Field(
        default=None, title="Public footpoint", description="Where the noise is drawn. Empty for the centre."
    )
    coordinates: _Coordinates = "poincare"
    triangle: _Triangle = None
    rows_per_person: int = Field(
        default=1, ge=1, le=10**6, title="Rows per person", description="The most that one can have."
    )
    ledger: _LedgerName = "default"
    budget: _Budget = Field(default=None, description="The ledger keeps it, unless it has a lower one.")


class LedgerSettings(Settings):
    ledger: _LedgerName = "default"
    budget: _Budget = None
    lift_budget: bool = Field(
        default=False, title="Lift the budget", description="The ledger then counts, and never refuses."
    )
    examples: bool = Field(
        default=False, title="The examples' ledger", description="Releases of the built-in examples are counted apart."
    )


class ExploreSettings(MechanismSettings, TableSettings):
    data: _Data = "synthetic"
    centre: _Centre = None
    scale: _Scale = 1.0
    coordinates: _Coordinates = "poincare"
    triangle: _Triangle = None
    size: _Size = 2
    rows: int | None = Field(
        default=None,
        ge=2,
        le=20_000,
        title="Rows (n)",
        description="How many to use. Empty for all, or 100 synthetic ones.",
    )
    shift: tuple[Annotated[float, Field(ge=-5, le=5)], ...] = Field(
        default=(), max_length=2, title="Footpoint", description="Its first two coordinates, measured from the centre."
    )
    releases: int = Field(
        default=1000, ge=20, le=20_000, title="Releases", description="Drawn for each point of a curve."
    )
    chain_steps: int = Field(
        default=10_000,
        ge=0,
        le=100_000,
        title="Steps of the chain",
        description="The baseline's, for timing. 0 skips it.",
    )
    seed: Seed = 0


class AuditSettings(MechanismSettings):
    fault: Literal["none", "half-noise", "per-coordinate", "no-clipping", "floating-point"] = Field(
        default="none", title="Planted fault", description="A mistake for the audit to catch."
    )
    size: _Size = 2
    rows: int = Field(
        default=40, ge=2, le=20_000, title="Rows (n)", description="In each of the two neighbouring data sets."
    )
    releases: int = Field(default=100_000, ge=100, le=1_000_000, title="Releases", description="From each data set.")
    seed: Seed = 0


_UNSEEDED = {"same_seed": "A release has no seed: a known one would let anyone subtract the noise."}

METHOD = Method(
    name="dp",
    title="Private means",
    question="Can you publish an average of covariance matrices without exposing anyone?",
    group="Your data",
    icon="lock",
    paper="Exponential-Wrapped Mechanisms: Differential Privacy on Hadamard Manifolds Made Practical "
    "(Jiang, Chang, Ding, Kong and Jiang, ICLR 2026)",
    link="https://openreview.net/forum?id=ulCVfMOo30",
    summary="Differential privacy hides any one person by adding noise to a result. Covariance matrices live in a "
    "curved space, so this method draws the noise in a flat tangent space and maps it back to a valid matrix.",
    tour=f"{_HERE}.tour:TOUR",
    experiments=(
        Experiment(
            "dp.mean",
            "Release one differentially private Fréchet mean, and enter it in the ledger.",
            MeanSettings,
            f"{_HERE}.experiments:mean",
            f"{_HERE}.figures:private_value",
            tiny={},
            private=True,
            exempt=_UNSEEDED,
        ),
        Experiment(
            "dp.ledger",
            "Show the privacy budget spent, or set its limit.",
            LedgerSettings,
            f"{_HERE}.experiments:account",
            f"{_HERE}.figures:spending",
            tiny={},
            temporary=True,
            private=True,
            exempt={"same_seed": "It reads the ledger, which every release changes."},
        ),
        Experiment(
            "dp.explore",
            "Draw many seeded releases beside the true mean, and their error by budget. Not private.",
            ExploreSettings,
            f"{_HERE}.experiments:explore",
            f"{_HERE}.figures:scene",
            tiny={"releases": 20, "chain_steps": 10, "rows": 10},
        ),
        Experiment(
            "dp.audit",
            "Tell two neighbouring data sets apart by their releases, to bound the privacy loss from below.",
            AuditSettings,
            f"{_HERE}.experiments:audit",
            f"{_HERE}.figures:audit_curve",
            tiny={"releases": 400},
        ),
    ),
    claim=Claim(
        sentence="At the same Gaussian DP, the wrapped Gaussian has less error than the Riemannian Laplace mechanism.",
        published="Less error in nearly every setting, for 40 rows in 3 to 15 dimensions and μ from 0.1 to 2.",
        experiment="dp.explore",
        settings={"metric": "affine-invariant", "size": 5, "rows": 40, "mu": 1.0, "chain_steps": 0},
        metric="error_unclipped",
        baseline="error_riemannian",
        better="lower",
        difference="wrapped_over_riemannian",
        measure="Error of the wrapped Gaussian",
        against="Riemannian Laplace",
        match=Match(measure=True, baseline=True, recipe=True, data=True, size=True),
        checked="none published",
    ),
    recordings=(
        Recording("dp-ellipses", "dp.explore", {"metric": "affine-invariant", "rows": 40}),
        Recording("dp-disk", "dp.explore", {"metric": "hyperbolic", "rows": 40}),
        Recording("dp-digits", "dp.explore", {"metric": "affine-invariant", "data": "digits", "radius": 4.0}),
        Recording("dp-audit", "dp.audit", {"metric": "affine-invariant"}),
    ),
    cover="dp-ellipses",
)
