"""SLHF's settings, experiments, claim and recorded runs."""

from typing import TYPE_CHECKING, Annotated, Any

from pydantic import AfterValidator, Field

from cutaway.engine.inputs.schema import PAIRS_OR_PROMPTS, TEXTS, Schema
from cutaway.engine.lab import (
    LANGUAGE_MODEL,
    Claim,
    Device,
    Dtype,
    Experiment,
    Learns,
    LongText,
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

_HERE = "cutaway.engine.methods.slhf.lab"
THREE_RATERS = "three-raters"
MOST_ACTIONS = 300
PREFERENCES = Schema(
    optional={
        "ranking": "ranking ballot preference preferences order?",
        "count": "count votes voters weight share n",
        "winner": "winner chosen",
        "loser": "loser rejected",
        "id": "id voter voter_id rater rater_id respondent participant participant_id name? timestamp?",
    },
    other_names="action option candidate first second prompt",
    only_copied=("id",),
    most_columns=MOST_ACTIONS + 10,
)
_SUITS = "Empty for a value that suits the model."


def _three_shares(shares: tuple[float, ...]) -> tuple[float, ...]:
    if len(shares) != 3 or min(shares) < 0 or not 0 < sum(shares) < 1e9:
        raise ValueError("shares takes three numbers, none negative and not all zero, such as 0.4 0.35 0.25")
    return shares


def _usable(temperature: float) -> float:
    if 0 < temperature < 1e-4:
        raise ValueError("A temperature is 0, or at least 0.0001")
    return temperature


def _names_the_answer(template: str) -> str:
    if "{answer}" not in template:
        raise ValueError("judge_template must hold {answer}. It may also hold {prompt} and {rival}")
    return template


Shares = Annotated[
    tuple[float, ...],
    AfterValidator(_three_shares),
    Field(title="Raters' shares", description="How many of the built-in raters are of each of the three kinds."),
]
Temperature = Annotated[
    float,
    Field(ge=0, le=100, description="The weight of the KL term, which holds the policy near its reference."),
    AfterValidator(_usable),
]


class SolveSettings(TableSettings):
    data: Annotated[Any, Reference("data", examples=(THREE_RATERS, "lunch-ballots"), schema=PREFERENCES)] = Field(
        default=THREE_RATERS,
        title="Preferences",
        description="A square table of P(row beats column), or voters' rankings.",
    )
    shares: Shares = (0.4, 0.35, 0.25)
    counts: Annotated[Any, Reference("data")] = Field(
        default=None,
        title="Comparisons made",
        description="A square table of how often each pair was shown. Only RLHF cares.",
    )
    leader_temperature: Temperature = Field(default=0.0, title="Leader's temperature")
    follower_temperature: Temperature = Field(default=0.0, title="Follower's temperature")
    rlhf_temperature: Temperature = Field(default=0.0, title="RLHF's temperature")
    nash_temperature: Temperature = Field(default=0.0, title="Nash's temperature")
    seed: Seed = 0


class TrainSettings(TableSettings, Learns["LanguageModel"]):
    model: Annotated[Any, Reference("model")] = Field(
        default=None,
        title="Model",
        description="Any causal model, tuned with LoRA. Empty for a tiny one, made from scratch.",
    )
    data: Annotated[Any, Reference("data", schema=PAIRS_OR_PROMPTS)] = Field(
        default=None,
        title="Preference pairs",
        description="prompt, chosen and rejected; or prompts alone, with a preference model. Empty for three raters.",
    )
    show: Annotated[Any, Reference("data", examples=("short-instructions",), schema=TEXTS)] = Field(
        default=None,
        title="Prompts to show",
        description="The tables hold answers to these, and no text of the pairs. Empty to show some of the pairs' own.",
    )
    judge: Annotated[Any, Reference("model", writes_text=False)] = Field(
        default=None, title="Preference model", description="A sequence classifier. Empty to fit a judge on the pairs."
    )
    judge_template: Annotated[str, LongText(), AfterValidator(_names_the_answer)] = Field(
        default="{prompt}\n\n{answer}", title="What it reads", description="With {rival} too, it compares two answers."
    )
    judge_label: str | None = Field(default=None, title="Its good label", description="Empty for its last.")
    shares: Shares = (0.4, 0.35, 0.25)
    steps: int | None = Field(default=None, ge=1, le=100_000, title="Steps", description=f"Of the game. {_SUITS}")
    kappa: float = Field(default=5.0, gt=0, le=100, title="Follower's speed (κ)", description="Its share of the loss.")
    leader_temperature: Temperature = Field(default=0.05, title="Leader's temperature")
    follower_temperature: Temperature = Field(default=0.03, title="Follower's temperature")
    batch: int | None = Field(default=None, ge=2, le=1024, title="Prompts a step", description=_SUITS)
    replies: int = Field(
        default=2, ge=2, le=16, title="Replies to an opening", description="Each is the others' baseline."
    )
    learning_rate: float | None = Field(default=None, gt=0, le=1, title="Learning rate", description=_SUITS)
    warm_up: int | None = Field(
        default=None,
        ge=0,
        le=100_000,
        title="Warm-up steps",
        description=f"They teach the format, and no preference. {_SUITS}",
    )
    max_tokens: int | None = Field(default=None, ge=1, le=1024, title="Tokens an answer", description=_SUITS)
    request: str | None = Field(
        default=None, title="Request to the Follower", description=f"What asks for a new answer. {_SUITS}"
    )
    baselines: bool | None = Field(
        default=None,
        title="Train RLHF and Nash too",
        description="Empty to do so on the built-in task with the tiny model.",
    )
    trials: int | None = Field(
        default=None, ge=2, le=100_000, title="Answers judged", description=f"In each contest. {_SUITS}"
    )
    lora_rank: LoraRank = 8
    seed: Seed = 0
    device: Device = "auto"
    dtype: Dtype = "auto"


class RefineSettings(Settings):
    run: Annotated[Any, Reference("run", made_by="slhf.train")] = Field(
        default="run:slhf-train",
        title="Follower",
        description="The slhf.train run whose model refines and whose judge scores.",
    )
    prompt: Annotated[str, LongText()] = Field(
        default="Describe the sea", title="Prompt", description="What is to be answered."
    )
    draft: str | None = Field(
        default=None, title="Your own draft", description="Empty to have a model write the first answer."
    )
    drafter: Annotated[Any, Reference("model")] = Field(
        default=None, title="Model that drafts", description="Any causal model. Empty for the run's own Leader."
    )
    rounds: int = Field(default=6, ge=1, le=30, title="Rounds", description="How often the Follower is asked.")
    seed: Seed = 0
    device: Device = "auto"


METHOD = Method(
    name="slhf",
    title="SLHF",
    question="What should a model answer when people's preferences run in a circle?",
    group="Training",
    icon="cycle",
    paper="Stackelberg Learning from Human Feedback (Pásztor, Kleine Buening and Krause, ICLR 2026)",
    link="https://arxiv.org/abs/2512.16626",
    code="https://github.com/lasgroup/stackelberg-learning",
    summary="When people prefer A to B, B to C and C to A, no single reward describes them. SLHF trains a Leader that"
    " drafts an answer and a Follower that improves on it, from the pairwise preferences directly.",
    tour=f"{_HERE}.tour:TOUR",
    experiments=(
        Experiment(
            "slhf.solve",
            "Solve a table of preferences, or voters' rankings, by Stackelberg, RLHF and Nash.",
            SolveSettings,
            f"{_HERE}.solving:solve",
            f"{_HERE}.figures:solutions",
            tiny={"data": "lunch-ballots"},
        ),
        Experiment(
            "slhf.train",
            "Train one language model as Leader and Follower, with StackelbergGDA.",
            TrainSettings,
            f"{_HERE}.training:train",
            f"{_HERE}.figures:win_rates",
            tiny={"steps": 2, "warm_up": 2, "batch": 4, "trials": 4, "max_tokens": 2},
            lane="long",
            artifact=LANGUAGE_MODEL,
        ),
        Experiment(
            "slhf.refine",
            "Refine an answer round after round with a trained Follower.",
            RefineSettings,
            f"{_HERE}.training:refine_answer",
            f"{_HERE}.figures:chain",
            tiny={"rounds": 2},
        ),
    ),
    claim=Claim(
        sentence="The Follower's refinement is preferred to its own Leader's draft more than half of the time.",
        published="On Qwen2.5-0.5B and HelpSteer2, the Follower is preferred to its own Leader 60.5% of the time.",
        departure="The paper tunes a 0.5B model on human preferences. This tunes pythia-70m with LoRA for 40 steps, "
        "on pairs that a model wrote and that differ in politeness alone.",
        experiment="slhf.train",
        settings={"baselines": False},
        metric="follower_over_leader",
        baseline="leader_over_follower",
        difference="follower_lead",
        measure="The Follower's wins over the Leader",
        against="The Leader's wins over the Follower",
        any_model=True,
        public={"data": "preference-pairs/pairs.csv"},
        match=Match(measure=True, baseline=True),
        checked="read",
    ),
    recordings=(
        Recording(
            "slhf-pythia",
            "slhf.train",
            {"model": "EleutherAI/pythia-70m", "show": "short-instructions"}
            | {"steps": 40, "batch": 6, "warm_up": 20, "max_tokens": 10, "trials": 96, "learning_rate": 5e-4},
            with_files=False,
            public={"data": "preference-pairs/pairs.csv"},
        ),
        Recording("slhf-solve", "slhf.solve"),
        Recording("slhf-train", "slhf.train"),
        Recording("slhf-refine", "slhf.refine"),
    ),
    cover="slhf-pythia",
)
