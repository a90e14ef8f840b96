"""The settings, experiments, claim and recorded runs of ellipse signatures."""

import os
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from cutaway.engine.inputs.schema import TEXTS, Schema
from cutaway.engine.lab import (
    TABLE_SUFFIXES,
    Claim,
    Device,
    Dtype,
    Experiment,
    Learns,
    LongText,
    Match,
    Method,
    Model,
    Recording,
    Reference,
    Seed,
    Server,
    Settings,
    TableSettings,
)

if TYPE_CHECKING:
    from cutaway.engine.methods.ellipse import Key


_HERE = "cutaway.engine.methods.ellipse.lab"
BASE, INSTRUCT, PYTHIA = "HuggingFaceTB/SmolLM2-135M", "HuggingFaceTB/SmolLM2-135M-Instruct", "EleutherAI/pythia-70m"
FIVE_MODELS = (BASE, INSTRUCT, "openai-community/gpt2", "distilbert/distilgpt2", PYTHIA)
EXAMPLE = "three-writers"
EXAMPLE_PROMPT = "The lighthouse keeper climbed the stairs at dusk and"
SERVED = ("served-4-bit", "served-16-bit")  # llama.cpp's replies, from INSTRUCT in Q4_K_M and in F16
SERVED_TOP = "served-top-640"  # the top 640 logprobs of the Q4_K_M reply's first tokens
PROVES = "A match shows that a model's last norm and output layer were used. Its other layers may have changed."
MOST_CANDIDATES = 32
WIDEST_EXTRACTION = 96


def _model_list(given: Any) -> list[Any]:
    listed = list(given) if isinstance(given, list | tuple) else [] if given is None else [given]
    models: list[Any] = []
    for model in (os.fspath(each) if isinstance(each, os.PathLike) else each for each in listed):
        if not isinstance(model, str) or model not in models:
            models.append(model)
    if not 1 <= len(models) <= MOST_CANDIDATES:
        raise ValueError(f"Name between 1 and {MOST_CANDIDATES} models")
    if "none" in models:
        raise ValueError('"none" is the verdict for no model, so it cannot name one. Write that folder as ./none')
    return models


def _some_text(text: str) -> str:
    if not text.strip():
        raise ValueError("The prompt is empty. Type some text")
    return text.encode(errors="replace").decode()


Models = Annotated[Any, Reference("model", many=True), BeforeValidator(_model_list)]
Prompt = Annotated[
    str,
    LongText(),
    Field(max_length=10_000, title="Prompt", description="The text to continue."),
    AfterValidator(_some_text),
]
Temperature = Annotated[
    float, Field(ge=0.01, le=100, title="Temperature", description="What the logits were divided by before softmax.")
]

LOGPROBS = Schema(
    optional={
        "value": "logprob logprobs log_prob log_probs logit? logits?",
        "token_id": "token_id token_ids ids indices",
        "token": "token",
        "output": "output position step row id?",
    }
)


class KeySettings(Settings, Learns["Key"]):
    model: Model = BASE
    device: Device = "auto"
    dtype: Dtype = "auto"


class IdentifySettings(TableSettings):
    logprobs: Annotated[
        Any,
        Reference(
            "data",
            examples=(EXAMPLE, SERVED_TOP),
            suffixes=("npy", "npz", "safetensors", *TABLE_SUFFIXES),
            schema=LOGPROBS,
        ),
    ] = Field(
        default=EXAMPLE,
        title="Logprobs",
        description="Logprobs or logits: an array with a row per output, a table, or JSON.",
    )
    candidates: Models = Field(
        default=[BASE, INSTRUCT],
        title="Candidates",
        description="Hugging Face ids, folders, adapters, key files or run:ID.",
    )
    temperature: Temperature = Field(
        default=1.0, description="Tried first. If the outputs share another one, that is estimated from them."
    )
    run_in: Literal["auto", "float32", "float16", "bfloat16"] = Field(
        default="auto", title="The model ran in", description="Sets the tolerances. auto reads it from the values."
    )
    device: Device = "auto"
    dtype: Dtype = "auto"


class ReplaySettings(TableSettings):
    data: Annotated[Any, Reference("data", examples=SERVED, suffixes=("jsonl", "json", "ndjson", "txt"))] = Field(
        default=SERVED[0],
        title="Exchanges",
        description='JSON Lines of {"request": …, "response": …} in OpenAI\'s chat shape, with top_logprobs.',
    )
    model: Model = Field(
        default=INSTRUCT, title="Reference model", description="The one that the server claims to run."
    )
    server: Server = Field(
        default=None,
        max_length=500,
        title="Server",
        description="An OpenAI-compatible API to ask, as http://HOST:PORT/v1. Empty to read saved exchanges.",
    )
    server_model: str | None = Field(
        default=None,
        max_length=200,
        title="Model on the server",
        description="The name that it serves. Empty for the reference's.",
    )
    prompts: Annotated[Any, Reference("data", examples=("bakery-questions",), schema=TEXTS)] = Field(
        default="bakery-questions", title="Prompts", description="What to ask the server: a table with a text column."
    )
    requests: int = Field(default=4, ge=1, le=1000, title="Requests", description="How many of the prompts to ask.")
    tokens: int = Field(default=64, ge=1, le=4096, title="Reply length", description="The most tokens in each reply.")
    seed: Seed = 0
    device: Device = "auto"
    dtype: Dtype = "auto"

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if self.server and not (isinstance(self.data, str) and self.data in SERVED):
            raise ValueError("Give saved exchanges or a server to ask, and not both")
        return self


class CompareSettings(Settings):
    candidates: Models = Field(
        default=list(FIVE_MODELS),
        title="Models",
        description="Each writes in turn, and every token is checked against each one's ellipse.",
    )
    stored_as: Literal["float32", "float16", "bfloat16", "2 decimals", "1 decimals"] = Field(
        default="float32",
        title="Logprobs saved as",
        description="The outputs are rounded to this before they are checked.",
    )
    run_in: Literal["float32", "float16", "bfloat16"] = Field(
        default="float32", title="Models run in", description="The number format that the models write in."
    )
    top_k: int | None = Field(
        default=None,
        ge=1,
        le=20_000,
        title="Logprobs kept",
        description="Keep only this many of the likeliest. Empty for all.",
    )
    temperature: Temperature = 1.0
    prompt: Prompt = EXAMPLE_PROMPT
    tokens: int = Field(default=24, ge=1, le=200, title="Tokens each", description="How many tokens each model writes.")
    seed: Seed = 0
    device: Device = "auto"


class InspectSettings(Settings):
    width: Literal[3, 4] = Field(
        default=4,
        title="Width",
        description="3 trains a Llama with RMSNorm. 4 trains a GPT-2, whose LayerNorm leaves 3.",
    )
    steps: int = Field(
        default=400, ge=1, le=5000, title="Training steps", description="For each of the two tiny models."
    )
    model: Annotated[Any, Reference("model")] = Field(
        default=None, title="Your model", description="Shown in place of a tiny one, folded into three dimensions."
    )
    stranger: Annotated[Any, Reference("model")] = Field(
        default=None,
        title="Your other model",
        description="The model whose outputs are set against it. Empty for a tiny one.",
    )
    outputs: int = Field(default=600, ge=8, le=2000, title="Outputs", description="How many to draw from each model.")
    seed: Seed = 0
    device: Device = "auto"


class ForgeSettings(Settings):
    model: Model = Field(default=BASE, title="Model to imitate", description="A model, a key file or run:ID of a key.")
    source: Model = Field(default=INSTRUCT, title="The forger's model", description="It may have another vocabulary.")
    outputs: int = Field(default=128, ge=2, le=1000, title="Outputs", description="How many to forge in each way.")
    seed: Seed = 0
    device: Device = "auto"
    dtype: Dtype = "auto"


class ExtractSettings(Settings):
    width: int = Field(
        default=32,
        ge=3,
        le=WIDEST_EXTRACTION,
        title="Width",
        description="Of the model that is trained, then extracted.",
    )
    model: Annotated[Any, Reference("model")] = Field(
        default=None, title="Your model", description=f"One of width {WIDEST_EXTRACTION} at most. Empty to train one."
    )
    surplus: float = Field(
        default=2.0, ge=1, le=4, title="Vectors per unknown", description="The fit has about width² / 2 unknowns."
    )
    steps: int = Field(default=100, ge=1, le=5000, title="Training steps", description="For the model that is trained.")
    timed_up_to: int = Field(
        default=64,
        ge=8,
        le=WIDEST_EXTRACTION,
        title="Widest fit timed",
        description="The cost curve is measured up to here.",
    )
    seed: Seed = 0
    device: Device = "auto"


class VerifySettings(Settings):
    model: Model = Field(default=BASE, title="Signer", description="The model that writes the message.")
    prompt: Prompt = EXAMPLE_PROMPT
    tokens: int = Field(default=12, ge=2, le=100, title="Tokens", description="The length of the message.")
    position: int = Field(default=5, ge=1, le=100, title="Token to tamper with", description="Counted from 1.")
    seed: Seed = 0
    device: Device = "auto"
    dtype: Dtype = "auto"


METHOD = Method(
    name="ellipse",
    title="Ellipse signatures",
    question="Which model produced these logprobs, and could anyone fake that?",
    group="Inside a model",
    icon="fingerprint",
    paper="Every Language Model Has a Forgery-Resistant Signature (Finlayson, Ren and Swayamdipta, ICLR 2026)",
    link="https://arxiv.org/abs/2510.14086",
    code="https://github.com/mattf1n/llm-ellipse-attack",
    summary="A language model normalises its last hidden state, so the log-probabilities (logprobs) that it gives to "
    "the next token always lie on one high-dimensional ellipse. That ellipse is a signature of the model's "
    "output layer.",
    experiments=(
        Experiment(
            "ellipse.identify",
            "Tell which candidate produced each logprob vector, or that none did.",
            IdentifySettings,
            f"{_HERE}.experiments:identify_outputs",
            f"{_HERE}.figures:acceptance",
            tiny={"logprobs": "@tiny_logprobs", "candidates": ["@tiny_model", "@tiny_stranger"]},
        ),
        Experiment(
            "ellipse.replay",
            "Run a server's replies through the model that it claims, and compare their top logprobs.",
            ReplaySettings,
            f"{_HERE}.experiments:replay_exchanges",
            f"{_HERE}.token_figures:gaps",
            tiny={"data": "@tiny_exchanges", "model": "@tiny_model"},
            exempt={"empty_input": "Its table of prompts is read only when there is a server to ask."},
        ),
        Experiment(
            "ellipse.key",
            "Make and save a model's key, which checks outputs without the model.",
            KeySettings,
            f"{_HERE}.experiments:make_key",
            f"{_HERE}.figures:spectrum",
            tiny={"model": "@tiny_model"},
            artifact="cutaway.engine.methods.ellipse:Key.load",
        ),
        Experiment(
            "ellipse.compare",
            "Let several models write in turn, and check every output against every key.",
            CompareSettings,
            f"{_HERE}.experiments:compare",
            f"{_HERE}.token_figures:signatures",
            tiny={"candidates": ["@tiny_model", "@tiny_stranger"], "tokens": 4},
            lane="long",
        ),
        Experiment(
            "ellipse.inspect",
            "Train a model of width 3 or 4, and see its outputs on its ellipse and another's off it.",
            InspectSettings,
            f"{_HERE}.experiments:inspect",
            f"{_HERE}.figures:ellipsoid",
            tiny={"steps": 3, "outputs": 16},
        ),
        Experiment(
            "ellipse.forge",
            "Forge a model's outputs from another's, and check them by the plane and by the ellipse.",
            ForgeSettings,
            f"{_HERE}.forgery:forge",
            f"{_HERE}.figures:forgeries",
            tiny={"model": "@tiny_model", "source": "@tiny_stranger", "outputs": 16},
            lane="long",
        ),
        Experiment(
            "ellipse.extract",
            "Recover a small model's ellipse from its outputs alone, and time that against width.",
            ExtractSettings,
            f"{_HERE}.forgery:extract",
            f"{_HERE}.extraction_figures:error_curve",
            tiny={"width": 6, "steps": 3, "timed_up_to": 12},
            lane="long",
        ),
        Experiment(
            "ellipse.verify",
            "Sign a message with its logprobs, then tamper with it and send it again.",
            VerifySettings,
            f"{_HERE}.forgery:tamper",
            f"{_HERE}.figures:messages",
            tiny={"model": "@tiny_model", "tokens": 6},
        ),
    ),
    claim=Claim(
        sentence="The ellipse rejects forgeries that pass the older linear signature.",
        published="an argument, with no rate: a linear signature can be copied by projection, and the ellipse "
        "must first be fitted from about d²/2 outputs.",
        experiment="ellipse.forge",
        metric="ellipse_rejects",
        baseline="linear_rejects",
        margin=0.9,
        difference="ellipse_over_linear",
        measure="Forgeries that the ellipse rejects",
        against="The check of the plane alone",
        any_model=True,
        departure="The paper gives no rate, so the share of forgeries rejected and the tolerances behind it are this "
        "lab's own. The models have 135 million parameters, and the paper's have 7 to 20 billion.",
        match=Match(baseline=True, recipe=True, data=True),
        checked="run beside ours",
    ),
    recordings=(
        Recording("ellipse-inspect", "ellipse.inspect", with_files=False),
        Recording("ellipse-compare", "ellipse.compare", {"tokens": 12}),
        Recording("ellipse-identify", "ellipse.identify"),
        Recording("ellipse-served", "ellipse.identify", {"logprobs": SERVED_TOP}),
        Recording("ellipse-replay", "ellipse.replay"),
        Recording("ellipse-replay-honest", "ellipse.replay", {"data": SERVED[1]}),
        Recording("ellipse-forge", "ellipse.forge"),
        Recording("ellipse-extract", "ellipse.extract", with_files=False),
        Recording("ellipse-verify", "ellipse.verify"),
    ),
    cover="ellipse-inspect",
    tour=f"{_HERE}.tour:TOUR",
)
