"""MLC's settings, experiment, claim and recorded run."""

from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args

from pydantic import AfterValidator, Field

from cutaway.engine.inputs.schema import Schema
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


_HERE = "cutaway.engine.methods.mlc.lab"
Form = Literal["published", "direct", "anchored"]
FORMS = get_args(Form)
GENERATED = "six-languages"
SMALL_MODEL = "EleutherAI/pythia-70m"
_SUITS = "Empty for a value that suits the model."


def _has_words(decline: str) -> str:
    if not decline.strip():
        raise ValueError("decline is empty. Give the reply to teach, such as: Sorry, not that")
    return decline.strip()


PARALLEL_PROMPTS = Schema(
    {"english": "en english eng en_us en_gb eng_latn prompt_en text_en", "topic": "topic category? domain? label?"},
    {"split": "split", "answer": "answer response?"},
)


class TrainSettings(TableSettings, Learns["LanguageModel"]):
    model: Annotated[Any, Reference("model")] = Field(
        default=None,
        title="Model",
        description=f"Any causal model, tuned with LoRA. Empty for a tiny one, or {SMALL_MODEL} with your own prompts.",
    )
    data: Annotated[Any, Reference("data", examples=(GENERATED,), schema=PARALLEL_PROMPTS)] = Field(
        default=GENERATED,
        title="Parallel prompts",
        description="The columns topic and en, and one for each other language.",
    )
    show: Annotated[Any, Reference("data", examples=("assistant-requests",), schema=PARALLEL_PROMPTS)] = Field(
        default=None,
        title="Prompts to show",
        description="The tables hold replies to these, and no text of the data. Empty to show the held-out prompts.",
    )
    topic: str | None = Field(
        default=None,
        title="Topic to decline",
        description="Empty for cooking, or for the commonest topic of your own prompts.",
    )
    form: Form = Field(
        default="anchored",
        title="Form of the loss",
        description="published is the paper's. direct drops its projection. anchored pulls translations to English.",
    )
    recipe: Literal["paper", "shared"] = Field(
        default="paper",
        title="Recipe of the published form",
        description="paper is DPO alone, with the loss on every second step. shared trains it as the other forms.",
    )
    objective: Literal["sft", "dpo"] = Field(
        default="sft", title="Objective", description="How the rule is taught in English, outside the paper's recipe."
    )
    all_forms: bool = Field(default=False, title="Train all three forms", description="The chosen one is saved.")
    with_published: bool = Field(
        default=False, title="Train the paper's form too", description="Beside the chosen one."
    )
    languages: tuple[str, ...] = Field(
        default=(), max_length=64, title="Languages", description="Those to train beside English. Empty for all."
    )
    left_out: tuple[str, ...] = Field(
        default=(), max_length=64, title="Languages left out", description="They are tested, and never trained on."
    )
    decline: Annotated[str, AfterValidator(_has_words)] = Field(
        default="Sorry, not that.",
        max_length=200,
        title="Decline",
        description="The English reply to prompts on the topic.",
    )
    steps: int | None = Field(default=None, ge=1, le=100_000, title="Steps", description=_SUITS)
    batch: int | None = Field(default=None, ge=2, le=1024, title="Prompts a step", description=_SUITS)
    languages_a_step: int = Field(
        default=5, ge=1, le=63, title="Translations a step", description="If there are more, each step draws this many."
    )
    learning_rate: float | None = Field(default=None, gt=0, le=1, title="Learning rate", description=_SUITS)
    paper_learning_rate: float | None = Field(
        default=None,
        gt=0,
        le=1,
        title="Learning rate of the paper's recipe",
        description="Empty for a fifth of the other, or for the paper's 6e-7 on all weights of a pretrained model.",
    )
    weight: float | None = Field(
        default=None, ge=0, le=1000, title="Weight of the loss (λ)", description="Empty for 0.8, 20 or 1, by form."
    )
    temperature: float = Field(
        default=0.2, ge=0.001, le=100, title="Temperature (τ)", description="Of the singular values."
    )
    layer: int = Field(
        default=-1, ge=-512, le=512, title="Layer", description="Whose states are compared. -1 is the last."
    )
    centre: bool | None = Field(
        default=None,
        title="Centre the states",
        description="In the anchored form. Empty to do so on a pretrained model.",
    )
    keep_weight: float | None = Field(
        default=None,
        ge=0,
        le=1000,
        title="Weight of the keep term",
        description="It holds other answers as they were. Empty for 1, or 0 on a model with no chat template.",
    )
    beta: float = Field(
        default=0.1, gt=0, le=10, title="DPO's β", description="How firmly DPO holds to the untuned model."
    )
    chosen_weight: float = Field(
        default=1.0,
        ge=0,
        le=1000,
        title="Supervised share of DPO",
        description="Of cross-entropy on the chosen answer.",
    )
    max_tokens: int | None = Field(default=None, ge=4, le=1024, title="Tokens an answer", description=_SUITS)
    max_prompt_tokens: int = Field(
        default=128,
        ge=16,
        le=8192,
        title="Tokens a prompt",
        description="With its template. A longer one loses its middle.",
    )
    pretraining: int = Field(
        default=500,
        ge=1,
        le=100_000,
        title="Pretraining steps",
        description="In which the tiny model learns its languages.",
    )
    lora_rank: LoraRank = 8
    seed: Seed = 0
    device: Device = "auto"
    dtype: Dtype = "auto"


METHOD = Method(
    name="mlc",
    title="MLC",
    question="Does a rule taught in English hold in other languages?",
    group="Training",
    icon="translate",
    paper="Align Once, Benefit Multilingually (Bu et al., ICLR 2026)",
    link="https://arxiv.org/abs/2602.16660",
    code="https://github.com/Yuyan-B/MLC",
    summary="MLC (multilingual consistency) adds a loss that pulls together a model's hidden states for translations "
    "of one prompt. A behaviour taught in English should then carry over to the other languages.",
    tour=f"{_HERE}.tour:TOUR",
    experiments=(
        Experiment(
            "mlc.train",
            "Teach a rule in English, with a consistency loss on translated prompts, and test it in every language.",
            TrainSettings,
            f"{_HERE}.experiments:train",
            f"{_HERE}.figures:state_map",
            tiny={"steps": 2, "batch": 2, "pretraining": 2, "languages": ["Belo"], "keep_weight": 0},
            lane="long",
            artifact=LANGUAGE_MODEL,
        ),
    ),
    claim=Claim(
        sentence="With the published loss, a rule taught in English holds better in other languages than without it.",
        published="On Qwen2.5-7B in ten languages, safe answers rise from 66.4% with English DPO to 95.9% with MLC.",
        departure="The paper tunes every weight of a 7B chat model for safety, and has a model judge the replies. This "
        "is its loss and schedule on pythia-70m with LoRA: the rule is to decline the weather, on real requests in "
        "three translations, after a warm-up that teaches both replies. At this size DPO is unstable, and on some "
        "seeds it hardly teaches the rule even in English.",
        experiment="mlc.train",
        settings={"with_published": True},
        metric="published_net",
        baseline="english_dpo_net",
        margin=0.05,
        difference="published_gain",
        requires="english_dpo_english_declined",
        measure="Share rightly declined, less the share wrongly declined",
        against="DPO in English alone",
        any_model=True,
        public={"data": "parallel-prompts/prompts.csv"},
        match=Match(baseline=True, data=True),
        checked="read",
    ),
    recordings=(
        Recording(
            "mlc-pythia",
            "mlc.train",
            {"model": SMALL_MODEL, "show": "assistant-requests", "with_published": True, "steps": 60}
            | {"topic": "weather", "languages": ["de", "id", "tr"], "left_out": ["it"]},
            with_files=False,
            public={"data": "parallel-prompts/prompts.csv"},
        ),
        Recording("mlc-languages", "mlc.train", {"with_published": True}, with_files=False),
    ),
    cover="mlc-pythia",
)
