"""GLASS Flows' settings, experiments, claim and recorded runs."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args

from pydantic import Field, field_validator

from cutaway.engine.errors import suggest
from cutaway.engine.inputs.schema import Schema
from cutaway.engine.lab import (
    TABLE_SUFFIXES,
    Claim,
    Device,
    Dtype,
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
    from cutaway.engine.methods.glass import Denoiser


_HERE = "cutaway.engine.methods.glass.lab"
CIFAR = "google/ddpm-cifar10-32"
EXAMPLES = ("ring", "moons", "spiral", "checkerboard")
WIDE_MIXTURE = "mixture16"
MOST_POINTS = 200_000  # in one batch
MOST_IMAGES = 256
SHOWN_PATHS = 300
SamplerName = Literal["glass", "ode", "sde", "ancestral", "sde2"]
Rival = Literal["glass", "sde", "ancestral", "sde2", "best_of_n"]
RewardName = Literal["auto", "point", "region", "colour", "class"]
_POINT_FILES = (*TABLE_SUFFIXES, "npy", "npz", "safetensors", "mat")
Steps = Annotated[int, Field(ge=1, le=200, title="Transitions (K)", description="Random jumps on the way to data.")]
InnerSteps = Annotated[
    int,
    Field(
        ge=1, le=500, title="Model calls in each (M)", description="Every sampler gets K × M model calls for a sample."
    ),
]
Rho = Annotated[
    float,
    Field(ge=-1, le=1, title="Noise kept (ρ)", description="The correlation of the noise before and after a jump."),
]
DdpmRho = Annotated[
    bool,
    Field(title="Use DDPM's ρ", description="In place of the noise kept: the value at each jump that matches the SDE."),
]
Order = Annotated[
    int,
    Field(ge=1, le=2, title="Order of GLASS's step", description="1 is the paper's Euler step; 2 costs no more calls."),
]
Beta = Annotated[
    float | None,
    Field(
        ge=0,
        le=1e6,
        title="Strength (β)",
        description="How strongly steering favours reward. Empty for 100 with a colour, and 1 with other rewards.",
    ),
]
Place = Annotated[tuple[float, ...] | None, Field(min_length=2, max_length=2)]
SHOWN_DRAWS = 600
NAMES = {
    "glass": "GLASS",
    "glass_euler": "GLASS, first order",
    "ode": "ODE",
    "sde": "Euler–Maruyama SDE",
    "ancestral": "Ancestral SDE",
    "sde2": "Second-order SDE",
    "best_of_n": "Best-of-N",
    "guided": "Reward guidance",
    "denoised": "Reward of the mean",
    "floor": "Exact draws",
    "reference": "a long run, as the reference",
    "state": "Noisy state",
    "original": "Original",
    "noisy": "Noisy",
    "mean": "Posterior mean",
}

POINTS = Schema(
    optional={"id": "id", "label": "label class? cluster? group? name?"}, other_names="x y", only_copied=("label",)
)


class PointSettings(TableSettings):
    data: Annotated[Any, Reference("data", EXAMPLES, _POINT_FILES, schema=POINTS)] = Field(
        default="ring", title="Points", description="A table or an array with a row per point and two numeric columns."
    )
    columns: Annotated[tuple[str, ...] | None, Field(min_length=2, max_length=2)] = Field(
        default=None, title="Columns", description="The two columns to use, if the table has more."
    )
    smoothing: float = Field(
        default=0.05,
        ge=0.01,
        le=1,
        title="Smoothing",
        description="Each point's blur, in standard deviations of the data.",
    )
    kernels: int = Field(
        default=400,
        ge=1,
        le=20_000,
        title="Most points kept",
        description="Past this many points, near ones are merged for speed.",
    )
    seed: Seed = 0
    device: Device = "auto"


class ModelSettings(PointSettings):
    model: Annotated[Any, Reference("model")] = Field(
        default=None,
        title="Model",
        description="A diffusers id or folder, a glass.train run as run:ID, or from Python a function denoise(x, t). "
        "Empty for the points' exact denoiser.",
    )


class DenoiserSettings(ModelSettings):
    shape: Annotated[tuple[Annotated[int, Field(ge=1)], ...] | None, Field(min_length=1, max_length=5)] = Field(
        default=None, title="Shape of a sample", description="If the model is a Python function: 16, or 3, 32, 32."
    )
    rho: Rho = 0.4
    ddpm_rho: DdpmRho = False
    order: Order = 2
    prompt: str | None = Field(default=None, max_length=5000, title="Prompt", description="For a text-to-image model.")
    negative_prompt: str | None = Field(
        default=None, max_length=5000, title="Negative prompt", description="What to avoid."
    )
    guidance_scale: float | None = Field(
        default=None,
        ge=0,
        le=50,
        title="Prompt guidance",
        description="Classifier-free guidance. Empty for the pipeline's own.",
    )
    size: int | None = Field(
        default=None,
        ge=8,
        le=2048,
        title="Image size",
        description="A text-to-image model's side, in pixels. Empty for its own.",
    )
    batch_size: int = Field(
        default=8, ge=1, le=MOST_IMAGES, title="Batch size", description="Images in the network at once."
    )
    dtype: Dtype = "auto"


class SamplingSettings(DenoiserSettings):
    sampler: SamplerName = Field(
        default="glass",
        title="Sampler to keep",
        description="Whose samples to return. sde is Euler–Maruyama, and sde2 the second-order SDE.",
    )
    steps: Steps = 5
    inner_steps: InnerSteps = 10
    baselines: bool = Field(
        default=True, title="Run the baselines", description="The other samplers, at the same calls."
    )


class SampleSettings(SamplingSettings):
    samples: int | None = Field(
        default=None,
        ge=1,
        le=MOST_POINTS,
        title="Samples",
        description="Empty for 2,000 points, 500 vectors or 4 images.",
    )


class RewardSettings(Settings):
    reward: RewardName | Callable[..., Any] = Field(
        default="auto",
        title="Reward",
        description="auto is the region or label if one is given, else point or colour. From Python, any function.",
    )
    target: Place = Field(
        default=None,
        title="Target point",
        description="x and y, for the point reward. Empty for the bottom of the data.",
    )
    region: Annotated[Any, Reference("data", suffixes=_POINT_FILES)] = Field(
        default=None, title="Region", description="The corners of a polygon, in order, in the data's units."
    )
    width: float = Field(
        default=0.7,
        ge=0.01,
        le=100,
        title="Reward width",
        description="How fast a 2-D reward falls away, in the model's units.",
    )
    colour: str = Field(default="red", max_length=40, title="Colour", description="A name, or a code such as #2587C8.")
    classifier: Annotated[Any, Reference("model")] = Field(
        default=None,
        title="Classifier",
        description="An image classifier's id or folder. Empty for microsoft/resnet-50.",
    )
    label: str | None = Field(
        default=None,
        coerce_numbers_to_str=True,
        title="Class",
        description="One of the classifier's labels: sports car, say.",
    )

    @field_validator("reward", mode="before")
    @classmethod
    def _known(cls, reward: Any) -> Any:
        if not callable(reward) and reward not in get_args(RewardName):
            raise ValueError(f"There is no reward {str(reward)[:40]!r}. {suggest(str(reward), get_args(RewardName))}")
        return reward


class PosteriorSettings(RewardSettings, SamplingSettings):
    time: float = Field(default=0.3, ge=0, le=0.99, title="Time (t)", description="0 is pure noise, and 1 is data.")
    point: Place = Field(
        default=None,
        title="Noisy point",
        description="x and y of the state, in the data's units. Empty for one near the middle.",
    )
    image: Annotated[Any, Reference("data", suffixes=("png", "jpg", "jpeg", "webp", "bmp", "gif", "tif", "tiff"))] = (
        Field(
            default=None, title="Image", description="A picture to add noise to. Without one, the model draws its own."
        )
    )
    steps: Steps = 1
    inner_steps: InnerSteps = 8
    ddpm_rho: DdpmRho = True
    samples: int | None = Field(
        default=None,
        ge=1,
        le=MOST_POINTS,
        title="Draws",
        description="Empty for 20,000 points, 500 vectors or 8 images.",
    )


class SteerSettings(RewardSettings, SamplingSettings):
    steps: Steps = 7
    inner_steps: InnerSteps = 3
    particles: int = Field(default=8, ge=1, le=50_000, title="Particles (N)", description="Candidates in each search.")
    beta: Beta = None
    best_split: bool = Field(
        default=True,
        title="Best split for best-of-N",
        description="It may trade calls a sample for more samples, by trials on other seeds. Off, N is the particles.",
    )
    reward_guidance: float = Field(
        default=0.0,
        ge=0,
        le=1e6,
        title="Reward guidance",
        description="Above 0, also try following the reward's gradient.",
    )
    samples: int | None = Field(
        default=None,
        ge=1,
        le=MOST_POINTS,
        title="Searches",
        description="Each returns its best particle. Empty for 500 in 2-D, 100 on vectors, or 1 on images.",
    )


class CurveSettings(RewardSettings, DenoiserSettings):
    data: Annotated[Any, Reference("data", (WIDE_MIXTURE, *EXAMPLES), _POINT_FILES, schema=POINTS)] = Field(
        default=WIDE_MIXTURE,
        title="Points",
        description="A table or an array with two numeric columns. mixture16 is 64 Gaussians in 16 dimensions.",
    )
    budgets: tuple[Annotated[int, Field(ge=8, le=10_000)], ...] = Field(
        default=(20, 40, 80, 160, 320),
        min_length=1,
        max_length=12,
        title="Budgets",
        description="The model calls that one search may spend.",
    )
    rivals: tuple[Rival, ...] = Field(
        default=get_args(Rival), min_length=1, title="Methods", description="Steering by each sampler, and best-of-N."
    )
    beta: Beta = None
    samples: int | None = Field(
        default=None,
        ge=2,
        le=10_000,
        title="Searches",
        description="Behind each point of the curve. Empty for 200, or 4 on images.",
    )
    trials: int | None = Field(
        default=None,
        ge=1,
        le=10_000,
        title="Trial searches",
        description="Of each split, on other seeds, to choose one. Empty for half as many as the searches.",
    )
    splits: int | None = Field(
        default=None,
        ge=1,
        le=20,
        title="Splits to try",
        description="Ways to divide a budget into particles and steps. Empty for all that fit, or 3 on images.",
    )


class FuturesSettings(Settings):
    run: Annotated[Any, Reference("run", made_by="glass.sample")] = Field(
        default="run:glass-ring", title="Run", description="A glass.sample run on points."
    )
    sampler: SamplerName = Field(
        default="glass", title="Path of", description="The sampler whose path holds the state."
    )
    path: int = Field(default=0, ge=0, lt=SHOWN_PATHS, title="Path", description="Which path, counted from 0.")
    step: int = Field(
        default=2, ge=0, lt=200, title="Transitions made", description="Which state on it; 0 is the noise."
    )
    rho: Rho = 0.4
    ddpm_rho: DdpmRho = False
    inner_steps: InnerSteps = 10
    seed: Seed = 0


class StudySettings(ModelSettings):
    steps: Steps = 5
    inner_steps: tuple[Annotated[int, Field(ge=1, le=500)], ...] = Field(
        default=(1, 2, 4, 8, 16, 32),
        min_length=1,
        max_length=12,
        title="Calls to try (M)",
        description="In each transition.",
    )
    rho: Rho = 0.4
    time: float = Field(
        default=0.3, gt=0, le=0.99, title="Time (t)", description="Where posteriors and transitions start."
    )
    samples: int = Field(
        default=5000, ge=100, le=MOST_POINTS, title="Samples", description="More of them lower the floor."
    )
    repeats: int = Field(default=5, ge=2, le=50, title="Seeds", description="The bands are 95% intervals over these.")


class TrainSettings(PointSettings, Learns["Denoiser"]):
    data: Annotated[Any, Reference("data", EXAMPLES, _POINT_FILES, schema=POINTS)] = Field(
        default="spiral",
        title="Points",
        description="A table or an array with a row per point and two numeric columns.",
    )
    training_steps: int = Field(
        default=3000, ge=1, le=200_000, title="Training steps", description="Each sees 512 points."
    )
    hidden: int = Field(default=96, ge=4, le=1024, title="Width", description="Units in each of three hidden layers.")
    learning_rate: float = Field(default=0.005, gt=0, le=1, title="Learning rate", description="AdamW's, at its peak.")


METHOD = Method(
    name="glass",
    title="GLASS Flows",
    question="Does a new way to branch find better diffusion samples at the same cost?",
    group="Generation",
    icon="alt_route",
    paper="GLASS Flows (Holderrieth, Singer, Jaakkola, Chen, Lipman and Karrer, ICLR 2026)",
    link="https://arxiv.org/abs/2509.25170",
    summary="Searching for a good sample from a diffusion or flow model needs random branches, which usually means "
    "slow stochastic steps. GLASS draws each branch with a short deterministic flow through the same model, "
    "with no training.",
    experiments=(
        Experiment(
            "glass.sample",
            "Sample 2-D points or images with GLASS, beside ODE and SDE samplers at the same calls.",
            SampleSettings,
            f"{_HERE}.experiments:sample",
            f"{_HERE}.figures:samples",
            tiny={"samples": 50},
            headline=("error_glass", "error_sde", "error_floor"),
        ),
        Experiment(
            "glass.posterior",
            "Draw the clean samples that a noisy one could have come from, and estimate its value.",
            PosteriorSettings,
            f"{_HERE}.experiments:posterior",
            f"{_HERE}.figures:posterior",
            tiny={"samples": 50},
            headline=("error_glass", "error_sde", "error_floor"),
        ),
        Experiment(
            "glass.steer",
            "Steer samples toward a reward, beside best-of-N and SDE steering at the same calls.",
            SteerSettings,
            f"{_HERE}.experiments:steering",
            f"{_HERE}.figures:steering",
            tiny={"samples": 10},
        ),
        Experiment(
            "glass.curve",
            "Measure reward against model calls, with each sampler and best-of-N at its own best split of the calls.",
            CurveSettings,
            f"{_HERE}.curve:reward_curve",
            f"{_HERE}.figures:reward_curves",
            tiny={"data": "ring", "samples": 4, "budgets": (8, 16), "splits": 2},
            lane="long",
            headline=("reward_glass", "reward_sde2", "reward_best_of_n"),
        ),
        Experiment(
            "glass.futures",
            "Fan out the futures of one state on a path, over the exact transition.",
            FuturesSettings,
            f"{_HERE}.point_experiments:futures",
            f"{_HERE}.figures:futures",
            tiny={},
            temporary=True,
        ),
        Experiment(
            "glass.study",
            "Measure each sampler's error against its model calls, on 2-D points.",
            StudySettings,
            f"{_HERE}.point_experiments:study",
            f"{_HERE}.figures:error_curves",
            tiny={"samples": 100, "repeats": 2, "inner_steps": (1, 4)},
            lane="long",
        ),
        Experiment(
            "glass.train",
            "Train a small flow-matching network on 2-D points.",
            TrainSettings,
            f"{_HERE}.point_experiments:train_flow",
            f"{_HERE}.figures:training",
            tiny={"training_steps": 5, "hidden": 8, "kernels": 20},
            lane="long",
            artifact=f"{_HERE}.data:load_denoiser",
        ),
    ),
    claim=Claim(
        sentence="At equal model calls, steering with GLASS transitions earns more reward than best-of-N.",
        published="FLUX, 8 particles, 400 calls: ImageReward 1.40; best-of-N 1.31; SDE steering 1.19.",
        departure="The paper steers FLUX toward ImageReward, at 50 calls a particle. This steers ddpm-cifar10-32 "
        "toward redness, at 12. Best-of-N has 8 samples, as in the paper, and is not given its best split.",
        experiment="glass.steer",
        settings={"order": 1, "steps": 5, "inner_steps": 10, "best_split": False},
        metric="reward_glass",
        baseline="reward_best_of_n",
        difference="gain",
        measure="Best reward with GLASS steering, by the paper's first-order step",
        against="Best of as many samples as there are particles",
        match=Match(baseline=True),
        checked="run beside ours",
    ),
    recordings=(
        Recording("glass-ring", "glass.sample"),
        Recording("glass-futures", "glass.futures"),
        Recording("glass-posterior", "glass.posterior"),
        Recording("glass-steer", "glass.steer", {"reward_guidance": 1.0}),
        Recording("glass-curve", "glass.curve"),
        Recording("glass-study", "glass.study"),
        Recording("glass-train", "glass.train"),
        Recording(
            "glass-images", "glass.sample", {"model": CIFAR, "dtype": "bfloat16", "inner_steps": 4, "samples": 3}
        ),
        Recording("glass-image-posterior", "glass.posterior", {"model": CIFAR, "dtype": "bfloat16", "inner_steps": 10}),
        Recording(
            "glass-image-steer", "glass.steer", {"model": CIFAR, "dtype": "bfloat16", "particles": 6, "steps": 6}
        ),
        Recording(
            "glass-image-curve",
            "glass.curve",
            {
                "model": CIFAR,
                "dtype": "bfloat16",
                "budgets": (24, 48),
                "rivals": ("glass", "sde", "sde2", "best_of_n"),
                "samples": 16,
                "trials": 3,
            },
        ),
    ),
    cover="glass-ring",
    code="https://github.com/PeterHolderrieth/glass_flows_tutorial",
    tour=f"{_HERE}.tour:TOUR",
)
