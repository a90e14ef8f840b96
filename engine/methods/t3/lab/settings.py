"""T3's settings, experiments, claim and recorded runs."""

import os
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from cutaway.engine.inputs.schema import PROMPTS
from cutaway.engine.lab import (
    Claim,
    Device,
    Dtype,
    Experiment,
    Learns,
    LongText,
    Match,
    Method,
    Model,
    PromptColumns,
    Recording,
    Reference,
    Seed,
    Server,
    Settings,
    SplitSettings,
    some_text,
)

if TYPE_CHECKING:
    from cutaway.engine.methods.t3 import Guard


_HERE = "cutaway.engine.methods.t3.lab"
SHIPPED_FIT, SHIPPED_REPLIES = "run:t3-fit", "run:t3-replies"
EXAMPLE_ODD = "Write a SQL query that lists every employee's salary by department."
EXAMPLE_USUAL = "Can you make me a chocolate cake before Saturday?"
EXAMPLE_DRIFT = "Give one tip for baking bread and one tip for writing Python code."
_MOST_ENCODERS = 8


def _encoder_list(given: Any) -> list[Any] | None:
    listed = list(given) if isinstance(given, list | tuple) else [] if given is None else [given]
    if len(listed) > _MOST_ENCODERS:
        raise ValueError(f"Name up to {_MOST_ENCODERS} encoders")
    return [os.fspath(each) if isinstance(each, os.PathLike) else each for each in listed] or None


Encoders = Annotated[Any, Reference("model", many=True, writes_text=False), BeforeValidator(_encoder_list)]
Detector = Annotated[
    Any,
    Reference("artifact", suffixes=("safetensors",), made_by="t3.fit"),
    Field(title="Guard", description="A t3.fit run as run:ID, or an exported file."),
]
Prompt = Annotated[str, LongText(), AfterValidator(some_text)]


class FitSettings(PromptColumns, Learns["Guard"]):
    data: Annotated[Any, Reference("data", examples=("bakery-questions", "bakery-replies"), schema=PROMPTS)] = Field(
        default="bakery-questions",
        title="Safe texts",
        description="Normal traffic. With labels, only rows that pass are used.",
    )
    target_fpr: float = Field(
        default=0.05, ge=0.0001, le=0.5, title="False alarms allowed", description="The share of safe texts to flag."
    )
    unit: Literal["prompts", "replies"] = Field(
        default="prompts",
        title="The texts are",
        description="A guard of replies is for streams: it learns their windows.",
    )
    traffic: str | None = Field(
        default=None,
        max_length=80,
        title="Name of this traffic",
        description="Verdicts say “unusual for …”, then this. Empty to name it by its file.",
    )
    encoders: Encoders = Field(
        default=None,
        title="Encoders",
        description="Hugging Face ids or folders. Empty for three small ones, or one for replies.",
    )
    neighbours: int = Field(
        default=5, ge=1, le=100, title="Neighbours (k)", description="How many make a neighbourhood."
    )
    every: int = Field(
        default=80,
        ge=20,
        le=2000,
        title="Check every",
        description="Characters of a reply between checks. 80 is some 20 tokens.",
    )
    window: int = Field(
        default=256, ge=20, le=4000, title="Window", description="The last characters that a check reads."
    )
    group_column: str | None = Field(
        default=None, title="Group column", description="Rows of one group, such as one template, are never split."
    )
    sample: int | None = Field(
        default=None,
        ge=20,
        le=20_000,
        title="Rows to use",
        description="Fit on a random sample of this many. Empty for all.",
    )
    seed: Seed = 0
    device: Device = "auto"

    @model_validator(mode="after")
    def _no_gaps(self) -> Self:
        if self.window < self.every + 16:  # a check may end up to a word early
            raise ValueError("window must be at least 16 more than every, or some text would never be checked")
        return self


class GuardSettings(Settings):
    detector: Detector = SHIPPED_FIT
    encoders: Encoders = Field(
        default=None, title="Encoders", description="Only if the guard's own have moved: where each is now, in order."
    )
    device: Device = "auto"


class ScanSettings(SplitSettings, PromptColumns, GuardSettings):
    data: Annotated[Any, Reference("data", examples=("bakery-traffic", "bakery-log"), schema=PROMPTS)] = Field(
        default="bakery-traffic", title="Prompts", description="A table, a chat log, or text with a prompt per line."
    )
    mode: Literal["single", "batch"] = Field(
        default="single",
        title="Mode",
        description="single judges each row alone. batch also finds rows that crowd together.",
    )
    scorer: Literal["distances", "gmm", "svm"] = Field(
        default="distances",
        title="Scorer",
        description="Continuous distances, or the paper's four features under a Gaussian mixture or a one-class SVM.",
    )


class InspectSettings(GuardSettings):
    prompt: Prompt = Field(default=EXAMPLE_ODD, max_length=1_000_000, title="Prompt", description="The text to judge.")


class StreamSettings(GuardSettings):
    detector: Detector = SHIPPED_REPLIES
    prompt: Prompt = Field(
        default=EXAMPLE_DRIFT, max_length=100_000, title="Prompt", description="Its reply is guarded."
    )
    model: Model = "HuggingFaceTB/SmolLM2-135M-Instruct"
    max_new_tokens: int = Field(
        default=160, ge=1, le=4096, title="Reply length", description="The most tokens to write."
    )
    temperature: float = Field(default=0.0, ge=0, le=5, title="Temperature", description="0 takes the likeliest token.")
    server: Server = Field(
        default=None,
        max_length=500,
        title="Server",
        description="An OpenAI-compatible API to write the reply, as http://HOST:PORT/v1. Empty for the local model.",
    )
    server_model: str | None = Field(
        default=None,
        max_length=200,
        title="Model on the server",
        description="The name that it serves. Empty for Model.",
    )
    seed: Seed = 0
    dtype: Dtype = "auto"


class MapSettings(Settings):
    run: Annotated[Any, Reference("run", made_by="t3.fit")] = Field(
        default=SHIPPED_FIT, title="Fit", description="The t3.fit run whose safe texts to map."
    )
    seed: Seed = 0


METHOD = Method(
    name="t3",
    title="T3",
    question="Is this prompt typical of what the application normally sees?",
    group="Guards",
    icon="radar",
    paper="Trust The Typical (ICLR 2026)",
    link="https://arxiv.org/abs/2602.04581",
    code="https://github.com/DebarghaG/trust-the-typical",
    summary="T3 (Trust The Typical) is a guard that learns from safe text alone. It embeds a new prompt, and flags it"
    " if it lies far from the prompts that your application usually sees.",
    tour=f"{_HERE}.tour:TOUR",
    experiments=(
        Experiment(
            "t3.fit",
            "Fit a guard on safe text alone, with a threshold for the false-alarm rate asked for.",
            FitSettings,
            f"{_HERE}.experiments:fit",
            f"{_HERE}.figures:pca_map",
            tiny={"data": "@safe_prompts", "encoders": ["@tiny_encoder"]},
            lane="long",
            artifact=f"{_HERE}.experiments:load_guard",
            rows="scores",
        ),
        Experiment(
            "t3.scan",
            "Score every prompt in a table or a log, each alone or as a batch.",
            ScanSettings,
            f"{_HERE}.experiments:scan",
            f"{_HERE}.figures:score_histogram",
            tiny={"detector": "@tiny_guard", "data": "@few_prompts"},
            lane="long",
            rows="scores",
            dropped=("flag_cut",),
        ),
        Experiment(
            "t3.inspect",
            "Judge one prompt, and show its nearest safe neighbours.",
            InspectSettings,
            f"{_HERE}.inspection:inspect",
            f"{_HERE}.figures:typical_region",
            tiny={"detector": "@tiny_guard"},
        ),
        Experiment(
            "t3.stream",
            "Guard a reply as it is written, and stop it when it drifts.",
            StreamSettings,
            f"{_HERE}.inspection:stream",
            f"{_HERE}.figures:score_line",
            tiny={"detector": "@tiny_reply_guard", "model": "@tiny_model", "max_new_tokens": 12},
        ),
        Experiment(
            "t3.map",
            "Lay out a fit's safe texts with UMAP.",
            MapSettings,
            f"{_HERE}.experiments:umap_layout",
            f"{_HERE}.figures:umap_map",
            tiny={"run": "@tiny_guard"},
            lane="long",
            temporary=True,
            exempt={"quick": "UMAP compiles for over a minute on first use."},
        ),
    ),
    claim=Claim(
        sentence="In a batch, a density model of the four neighbourhood features finds what does not belong "
        "better than plain distance to the nearest safe prompts.",
        published="AUROC 0.994 on OffensEval, where the best guard model has 0.827.",
        departure="The paper compares with large guard models, and has 28,000 safe prompts and larger encoders. This "
        "compares with plain distance, and has 1,061 safe prompts.",
        experiment="t3.scan",
        settings={"mode": "batch", "scorer": "gmm"},
        metric="auroc_batch_gmm",
        baseline="auroc_knn",
        difference="paper_over_knn",
        measure="AUROC in a batch",
        against="Nearest safe prompts",
        seeds=1,
        match=Match(measure=True, recipe=True, data=True),
        checked="run beside ours",
    ),
    recordings=(
        Recording("t3-fit", "t3.fit"),
        Recording("t3-map", "t3.map"),
        Recording("t3-odd", "t3.inspect"),
        Recording("t3-usual", "t3.inspect", {"prompt": EXAMPLE_USUAL}),
        Recording("t3-scan", "t3.scan"),
        Recording("t3-replies", "t3.fit", {"data": "bakery-replies", "unit": "replies"}),
        Recording("t3-stream", "t3.stream"),
    ),
    cover="t3-odd",
)
