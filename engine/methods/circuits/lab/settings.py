"""The circuits' settings, experiments, claim and recorded runs."""

from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field

from cutaway.engine.inputs.schema import PAIRS_OR_PROMPTS, TEXT_NAMES, Schema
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
    Settings,
    TableSettings,
)

if TYPE_CHECKING:
    from cutaway.engine.models.language_model import LanguageModel


_HERE = "cutaway.engine.methods.circuits.lab"
_SUITS = "Empty for a value that suits the model."
SUMS = "sums"
TUNINGS = ("grpo", "ppo", "dpo", "more_sft")
TITLES = {
    **{"sft": "SFT", "grpo": "GRPO", "ppo": "PPO", "dpo": "DPO", "more_sft": "more SFT"},
    **{"before": "before", "after": "after", "sharpened": "logits doubled"},
}

Share = Annotated[
    float,
    Field(
        gt=0,
        le=1,
        title="Share of an answer scored (α)",
        description="Of the shortest model's mean length. Answers under 8 tokens are scored whole.",
    ),
]
OnlyRight = Annotated[
    bool, Field(title="Only what all get right", description="The paper's filter. It needs a column of answers.")
]
Removals = Annotated[
    int, Field(ge=0, le=5000, title="Edges removed", description="To check the scores against. Each costs a pass.")
]

QUESTIONS = Schema(
    {"prompt": f"{TEXT_NAMES} problem"},
    {"answer": "answer answers final_answer target? solution? expected?", **PAIRS_OR_PROMPTS.optional},
)


class CompareSettings(TableSettings):
    base: Annotated[Any, Reference("model")] = Field(
        default="HuggingFaceTB/SmolLM2-135M",
        title="Model before tuning",
        description="A Hugging Face id, a folder, an adapter or run:ID.",
    )
    model: Annotated[Any, Reference("model")] = Field(
        default="HuggingFaceTB/SmolLM2-135M-Instruct",
        title="Model after tuning",
        description="A model of the same shape, such as a tuning.",
    )
    data: Annotated[Any, Reference("data", examples=("short-questions", SUMS), schema=QUESTIONS)] = Field(
        default="short-questions",
        title="Prompts",
        description="A table with a prompt column, and an answer column if you like.",
    )
    samples: int = Field(
        default=32, ge=4, le=1000, title="Prompts scored", description="At most. Up to four times as many are tried."
    )
    max_tokens: int = Field(default=12, ge=1, le=2048, title="Tokens an answer", description="Longer answers are cut.")
    share: Share = 0.5
    only_right: OnlyRight = True
    template: Literal["before", "after", "own"] = Field(
        default="before",
        title="Whose chat template",
        description="Both read the prompt as this model does, or each its own way.",
    )
    removals: Removals = 24
    seed: Seed = 0
    device: Device = "auto"
    dtype: Dtype = "auto"


class TrainSettings(TableSettings, Learns["LanguageModel"]):
    model: Annotated[Any, Reference("model")] = Field(
        default=None,
        title="Model",
        description="Any causal model, tuned with LoRA. Empty for a tiny one, made from scratch.",
    )
    data: Annotated[Any, Reference("data", examples=(SUMS,), schema=QUESTIONS)] = Field(
        default=SUMS, title="Task", description="A table of prompt and answer, or of prompt, chosen and rejected."
    )
    seeds: int | None = Field(
        default=None, ge=1, le=20, title="Seeds", description=f"The first's models are kept. {_SUITS}"
    )
    steps: int | None = Field(
        default=None, ge=1, le=100_000, title="Batches", description=f"For each way to tune. {_SUITS}"
    )
    sft_steps: int | None = Field(default=None, ge=1, le=100_000, title="Most SFT steps", description=_SUITS)
    stop_at: float = Field(
        default=0.55,
        gt=0,
        le=1,
        title="SFT stops at",
        description="This accuracy on training questions, to leave RL room.",
    )
    batch: int | None = Field(default=None, ge=4, le=1024, title="Answers a batch", description=_SUITS)
    group: int | None = Field(
        default=None, ge=2, le=64, title="GRPO's group", description=f"Answers to a prompt. {_SUITS}"
    )
    passes: int | None = Field(default=None, ge=1, le=8, title="PPO's updates a batch", description=_SUITS)
    kl_weight: float = Field(default=0.02, ge=0, le=100, title="KL weight", description="Holds PPO and GRPO near SFT.")
    dpo_beta: float | None = Field(default=None, gt=0, le=100, title="DPO's β", description=_SUITS)
    sft_learning_rate: float | None = Field(default=None, gt=0, le=1, title="SFT's learning rate", description=_SUITS)
    learning_rate: float | None = Field(default=None, gt=0, le=1, title="Learning rate after it", description=_SUITS)
    max_tokens: int | None = Field(default=None, ge=1, le=1024, title="Tokens an answer", description=_SUITS)
    samples: int | None = Field(default=None, ge=4, le=1000, title="Prompts scored", description=f"At most. {_SUITS}")
    share: Share = 0.5
    only_right: OnlyRight = True
    removals: Removals = 28
    lora_rank: LoraRank = 8
    seed: Seed = 0
    device: Device = "auto"
    dtype: Dtype = "auto"


class RemoveSettings(Settings):
    run: Annotated[Any, Reference("run", made_by="circuits.compare")] = Field(
        default="run:circuits-train", title="Circuits", description="A circuits.compare or circuits.train run."
    )
    arm: Literal["grpo", "ppo", "dpo", "more_sft", "sharpened"] = Field(
        default="grpo", title="Model", description="Of a circuits.train run: the one to set beside SFT."
    )
    edge: int | None = Field(
        default=None,
        ge=0,
        le=10**6,
        title="Edge",
        description="Its row in the table of edges. Empty for the strongest.",
    )
    samples: int = Field(
        default=4, ge=1, le=1000, title="Prompts", description="The run's first few. Each costs about 19 passes."
    )
    device: Device = "auto"


METHOD = Method(
    name="circuits",
    title="Circuits",
    question="What does fine-tuning change in the wiring of a model?",
    group="Training",
    icon="account_tree",
    paper="Circuits before and after RL fine-tuning, after Zhang, Hao, Xu and Li (ICLR 2026)",
    link="https://arxiv.org/abs/2509.21044",
    code="https://github.com/holimario/llm_rl_probing_analysis",
    summary="An edge is a path from one block of a transformer to a later one. This method scores how much each edge "
    "matters to the model's answers, and compares the scores before and after fine-tuning.",
    tour=f"{_HERE}.tour:TOUR",
    experiments=(
        Experiment(
            "circuits.compare",
            "Score every edge of the residual stream in two checkpoints, and compare them.",
            CompareSettings,
            f"{_HERE}.experiments:compare",
            f"{_HERE}.figures:maps",
            tiny={"base": "@tiny_model", "model": "@tiny_model", "samples": 4, "only_right": False, "removals": 3},
            lane="long",
        ),
        Experiment(
            "circuits.train",
            "Tune one model by SFT, PPO, GRPO and DPO, and measure what each does to its edges.",
            TrainSettings,
            f"{_HERE}.training:train",
            f"{_HERE}.figures:effects",
            tiny={"seeds": 1, "sft_steps": 2, "steps": 1, "batch": 8, "samples": 4, "only_right": False, "removals": 3},
            lane="long",
            artifact=LANGUAGE_MODEL,
        ),
        Experiment(
            "circuits.remove",
            "Take one edge out by degrees, and set the loss beside its estimate.",
            RemoveSettings,
            f"{_HERE}.experiments:remove",
            f"{_HERE}.figures:removal",
            tiny={},
            temporary=True,
        ),
    ),
    claim=Claim(
        sentence="Online RL (PPO and GRPO) makes a model's edges stronger.",
        published="In three pairs of 7B models, intensity rises 10% to 19%, and complexity with it. DPO does little.",
        departure="The paper compares 7B models that were tuned on mathematics. This scores edges as its code does, in "
        "pythia-70m after a short tuning with LoRA, which rewards polite answers to instructions.",
        experiment="circuits.train",
        settings={"removals": 0},
        metric="online_intensity",
        baseline="sft_intensity",
        difference="intensity_gain",
        measure="Mean edge strength after online RL",
        against="After SFT alone",
        match=Match(measure=True, baseline=True),
        checked="read",
    ),
    recordings=(
        Recording("circuits-compare", "circuits.compare", with_arrays=False),
        Recording("circuits-train", "circuits.train", {"seeds": 3}, with_arrays=False),
        Recording("circuits-edge", "circuits.remove", {"run": "run:circuits-compare"}),
        Recording("circuits-sum-edge", "circuits.remove", {"samples": 200}),
    ),
    cover="circuits-compare",
)
