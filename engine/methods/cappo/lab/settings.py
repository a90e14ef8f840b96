"""CaPPO's settings, experiments, claim and recorded runs."""

from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field

from cutaway.engine.inputs.schema import PAIRS_OR_PROMPTS, TEXTS
from cutaway.engine.lab import (
    LANGUAGE_MODEL,
    Claim,
    Device,
    Dtype,
    Experiment,
    Learns,
    LoraRank,
    Match,
    Method,
    Recording,
    Reference,
    Seed,
    TableSettings,
)

if TYPE_CHECKING:
    from cutaway.engine.models.language_model import LanguageModel

_HERE = "cutaway.engine.methods.cappo.lab"
_SUITS = "Empty for a value that suits the model."
Temperature = Annotated[float, Field(ge=0.05, le=5)]
Quantile = Annotated[
    float,
    Field(
        ge=0.001,
        le=0.5,
        title="Threshold's quantile (τ)",
        description="An answer is lost once it is less likely than this share of the start's own answers were.",
    ),
]


class TrainSettings(TableSettings, Learns["LanguageModel"]):
    model: Annotated[Any, Reference("model")] = Field(
        default=None,
        title="Model",
        description="Any causal model, tuned with LoRA. Empty for a tiny one, made from scratch.",
    )
    data: Annotated[Any, Reference("data", schema=PAIRS_OR_PROMPTS)] = Field(
        default=None,
        title="Preference pairs",
        description="prompt, chosen and rejected; or prompts alone, with a reward model. Empty for short reviews.",
    )
    show: Annotated[Any, Reference("data", examples=("short-instructions",), schema=TEXTS)] = Field(
        default=None,
        title="Prompts to show",
        description="The tables hold answers to these, and no text of the pairs. Empty to show some of the pairs' own.",
    )
    reward: Annotated[Any, Reference("model", writes_text=False)] = Field(
        default=None, title="Reward model", description="A sequence classifier. Empty to fit a reward on the pairs."
    )
    reward_label: str | None = Field(default=None, title="Its good label", description="Empty for its last.")
    reward_reads_prompt: bool = Field(
        default=True, title="It reads the prompt", description="Off shows it the answer alone."
    )
    reward_scale: float = Field(
        default=1.0, ge=1e-3, le=1e3, title="Reward scale", description="Multiplies every reward."
    )
    floor: float | None = Field(
        default=None,
        ge=0,
        le=1,
        title="Least weight on reward",
        description="Higher wins more often, and keeps less. Empty for 0.68, or 0.6 in the paper's form.",
    )
    form: Literal["support", "paper"] = Field(
        default="support",
        title="Form",
        description="support holds up the start's answers that near the threshold. paper stays close by KL.",
    )
    kl_share: float = Field(
        default=0.1,
        ge=0,
        le=100,
        title="Support form's KL weight",
        description="In standard deviations of the start's rewards, so that their scale does not matter.",
    )
    entropy_target: float = Field(
        default=0.8, ge=0, le=2, title="Entropy target", description="As a share of the start's entropy."
    )
    kl_weights: tuple[Annotated[float, Field(ge=0, le=100)], ...] | None = Field(
        default=None,
        min_length=1,
        max_length=12,
        title="PPO's KL weights",
        description=f"PPO trains once for each, and the smallest is plain PPO. {_SUITS}",
    )
    ablations: bool | None = Field(
        default=None,
        title="Train the ablations too",
        description="The controller alone, and the other form. Empty to do so with the tiny model.",
    )
    support_weights: tuple[Annotated[float, Field(gt=0, le=100)], ...] | None = Field(
        default=None,
        max_length=12,
        title="PPO's support weights",
        description=f"For each, PPO trains with the support term as a plain penalty. {_SUITS}",
    )
    steps: int | None = Field(default=None, ge=1, le=100_000, title="Batches", description=f"For each policy. {_SUITS}")
    batch: int | None = Field(default=None, ge=2, le=1024, title="Answers a batch", description=_SUITS)
    passes: int | None = Field(default=None, ge=1, le=8, title="Updates a batch", description=_SUITS)
    learning_rate: float | None = Field(default=None, gt=0, le=1, title="Learning rate", description=_SUITS)
    warm_up: int | None = Field(
        default=None, ge=0, le=100_000, title="Warm-up steps", description=f"On both answers of each pair. {_SUITS}"
    )
    max_tokens: int | None = Field(default=None, ge=1, le=1024, title="Tokens an answer", description=_SUITS)
    samples: int | None = Field(default=None, ge=8, le=10_000, title="Answers measured", description=_SUITS)
    temperatures: tuple[Temperature, ...] | None = Field(
        default=None,
        min_length=1,
        max_length=8,
        title="Decoding temperatures",
        description=f"Each policy is measured at each. The first gives the metrics. {_SUITS}",
    )
    quantile: Quantile = 0.05
    lora_rank: LoraRank = 8
    seed: Seed = 0
    device: Device = "auto"
    dtype: Dtype = "auto"


class CompareSettings(TableSettings):
    base: Annotated[Any, Reference("model")] = Field(
        default="run:cappo-train/start",
        title="Before",
        description="A Hugging Face id, a folder, an adapter or run:ID.",
    )
    model: Annotated[Any, Reference("model")] = Field(
        default="run:cappo-train/ppo", title="After", description="Any causal model with the same vocabulary."
    )
    data: Annotated[Any, Reference("data", schema=TEXTS)] = Field(
        default=None, title="Prompts", description="A table with a prompt column. Empty for four requests for a review."
    )
    samples: int = Field(default=200, ge=8, le=10_000, title="Answers measured", description="Drawn from each model.")
    max_tokens: int = Field(default=16, ge=1, le=1024, title="Tokens an answer", description="Longer answers are cut.")
    temperature: Temperature = Field(default=1.0, title="Decoding temperature", description="For both models' answers.")
    quantile: Quantile = 0.05
    seed: Seed = 0
    device: Device = "auto"
    dtype: Dtype = "auto"


METHOD = Method(
    name="cappo",
    title="CaPPO",
    question="Can a model earn more reward without forgetting most of what it could say?",
    group="Training",
    icon="compress",
    paper="Escaping Policy Contraction: Contraction-Aware PPO (ICLR 2026)",
    link="https://openreview.net/forum?id=vDlkJewkDu",
    summary="Reinforcement learning with PPO raises a model's reward, but narrows what it will say. CaPPO balances "
    "the reward against keeping the starting model's answers plausible, at every step.",
    tour=f"{_HERE}.tour:TOUR",
    experiments=(
        Experiment(
            "cappo.train",
            "Tune a model by CaPPO and by PPO at several KL weights, and measure what each keeps.",
            TrainSettings,
            f"{_HERE}.experiments:train",
            f"{_HERE}.figures:frontier",
            tiny={
                "steps": 2,
                "warm_up": 2,
                "batch": 4,
                "samples": 8,
                "max_tokens": 3,
                "kl_weights": [0.02],
                "ablations": False,
                "support_weights": [],
                "temperatures": [1.0],
            },
            lane="long",
            artifact=LANGUAGE_MODEL,
        ),
        Experiment(
            "cappo.compare",
            "Measure support retention, entropy, KL and repetition for any two checkpoints.",
            CompareSettings,
            f"{_HERE}.experiments:compare",
            f"{_HERE}.figures:likelihoods",
            tiny={"base": "@tiny_model", "model": "@tiny_model", "samples": 8, "max_tokens": 3},
            lane="long",
        ),
    ),
    claim=Claim(
        sentence="CaPPO keeps more of the starting model's answers plausible than PPO does.",
        published="SRR is 0.2 to 0.3 higher than PPO's, and the win rate 2 to 4 points higher, on four models.",
        departure="The paper tunes models of up to 7B weights. This tunes pythia-70m with LoRA for 50 batches, on "
        "pairs that a model wrote. No code was found, so the step's scaling and its floor on the reward are our own. "
        "The floor is 0.9, at which CaPPO wins as often as PPO on another seed, as it does in the paper.",
        experiment="cappo.train",
        settings={"form": "paper", "kl_weights": [0.02], "ablations": False, "support_weights": []},
        metric="cappo_paper_srr",
        baseline="ppo_srr",
        requires="paper_wins_over_start",  # a policy that learns nothing keeps everything
        measure="Support retained",
        against="Plain PPO",
        match=Match(measure=True, baseline=True),
        checked="none published",
    ),
    recordings=(
        Recording(
            "cappo-pythia",
            "cappo.train",
            {"model": "EleutherAI/pythia-70m", "show": "short-instructions", "seed": 1, "floor": 0.58, "kl_share": 0}
            | {"steps": 50, "batch": 4, "max_tokens": 10, "samples": 100, "learning_rate": 5e-4, "warm_up": 25}
            | {"kl_weights": [0.02, 0.3]},
            with_files=False,
            public={"data": "preference-pairs/pairs.csv"},
        ),
        Recording("cappo-train", "cappo.train"),
        Recording("cappo-compare", "cappo.compare"),
    ),
    cover="cappo-pythia",
)
