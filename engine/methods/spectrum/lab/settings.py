"""Spectrum Tuning's settings, experiments, claim and recorded runs."""

from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field

from cutaway.engine.inputs.schema import Schema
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
    Model,
    Recording,
    Reference,
    Seed,
    TableSettings,
)

if TYPE_CHECKING:
    from cutaway.engine.models.language_model import LanguageModel


_HERE = "cutaway.engine.methods.spectrum.lab"
SUITE, URNS = "task-suite", "urns"
BASE, INSTRUCT = "HuggingFaceTB/SmolLM2-135M", "HuggingFaceTB/SmolLM2-135M-Instruct"
SIBLINGS = {"model": BASE, "instruct": INSTRUCT}
_SUITS = "Empty for a value that suits the model."
_ROWS = "Rows of question, options and distribution, or of task, description, input and output."
_FEW = {"tasks": 2, "shown": 1, "samples": 4}
TASKS = Schema(
    optional={
        "task": "task task_id? question_id? family?",
        "description": "description question? prompt?",
        "input": "input",
        "options": "options choices?",
        "distribution": "distribution probabilities? shares?",
        "group": "group country? population?",
        "output": "output answer? response?",
    },
    most_rows=100_000,
)

Tasks = Annotated[Any, Reference("data", examples=(SUITE, URNS), schema=TASKS)]
Instruct = Annotated[
    Any, Reference("model"), Field(title="Instruct model", description="A model to compare with, on the same tasks.")
]
Shown = Annotated[
    int,
    Field(ge=1, le=1000, title="Tasks sampled", description="These also get samples, and histograms after examples."),
]
Samples = Annotated[int, Field(ge=2, le=1000, title="Samples a task", description="They measure coverage.")]


class EvaluateSettings(TableSettings):
    model: Model = BASE
    instruct: Instruct = None
    data: Tasks = Field(default=SUITE, title="Tasks", description=_ROWS)
    description: Annotated[str | None, LongText()] = Field(
        default=None,
        max_length=10_000,
        title="Or describe a task",
        description="It is measured in place of the tasks above.",
    )
    outputs: Annotated[str | None, LongText()] = Field(
        default=None,
        max_length=100_000,
        title="Its outputs",
        description="One a line. Repeat those that are more common.",
    )
    tasks: int = Field(
        default=27, ge=1, le=10_000, title="Tasks measured", description="At most, on each side of the split."
    )
    held_out: float = Field(
        default=1.0,
        gt=0,
        le=1,
        title="Share held out",
        description="Of your tasks. The rest serve to fit a temperature.",
    )
    shown: Shown = 4
    samples: Samples = 100
    seed: Seed = 0
    device: Device = "auto"
    dtype: Dtype = "auto"


class TuneSettings(TableSettings, Learns["LanguageModel"]):
    model: Annotated[Any, Reference("model")] = Field(
        default=None,
        title="Model",
        description="A causal base model, tuned with LoRA. Empty for a tiny one, made from scratch.",
    )
    instruct: Instruct = None
    data: Tasks = Field(
        default=None, title="Tasks", description=f"{_ROWS} Empty for the suite, or urns with the tiny model."
    )
    steps: int | None = Field(default=None, ge=1, le=100_000, title="Steps", description=_SUITS)
    batch: int | None = Field(default=None, ge=1, le=1024, title="Episodes a step", description=_SUITS)
    learning_rate: float | None = Field(default=None, gt=0, le=1, title="Learning rate", description=_SUITS)
    max_tokens: int = Field(
        default=56,
        ge=8,
        le=8192,
        title="Tokens an episode",
        description="It holds the outputs that fit, and at least one.",
    )
    drop_description: float = Field(
        default=0.2,
        ge=0,
        le=1,
        title="Share with no description",
        description="These episodes teach learning from examples.",
    )
    tasks: int | None = Field(
        default=None,
        ge=1,
        le=10_000,
        title="Tasks measured",
        description=f"At most, on each side of the split. {_SUITS}",
    )
    held_out: float = Field(
        default=0.25, gt=0, lt=1, title="Share held out", description="Of your own tasks or questions."
    )
    shown: Shown = 4
    samples: Samples = 100
    lora_rank: LoraRank = 8
    seed: Seed = 0
    device: Device = "auto"
    dtype: Dtype = "auto"


METHOD = Method(
    name="spectrum",
    title="Spectrum Tuning",
    question="When many answers are right, does a model give them all, and in the right shares?",
    group="Training",
    icon="bar_chart",
    paper="Spectrum Tuning: Post-Training for Distributional Coverage and In-Context Steerability "
    "(Sorensen et al., ICLR 2026)",
    link="https://arxiv.org/abs/2510.06084",
    code="https://github.com/tsor13/spectrum",
    summary="Instruction tuning makes a model give its one favourite answer. Spectrum Tuning trains it on many valid "
    "answers to each task instead, so that its samples follow the real distribution of answers.",
    tour=f"{_HERE}.tour:TOUR",
    experiments=(
        Experiment(
            "spectrum.evaluate",
            "Measure a model's steerability, coverage of valid outputs and distributional alignment.",
            EvaluateSettings,
            f"{_HERE}.experiments:evaluate",
            f"{_HERE}.figures:histogram",
            tiny={"model": "@tiny_model", **_FEW},
            lane="long",
        ),
        Experiment(
            "spectrum.tune",
            "Tune a model on draws from many distributions, and measure it on tasks that it never saw.",
            TuneSettings,
            f"{_HERE}.experiments:tune",
            f"{_HERE}.figures:histogram",
            tiny={"steps": 2, "batch": 2, **_FEW},
            lane="long",
            artifact=LANGUAGE_MODEL,
        ),
    ),
    claim=Claim(
        sentence="On unseen kinds of task, a Spectrum-tuned model is nearer the target than an instruct model.",
        published="On three model families of 8B to 14B, it aligns better than the instruct and the pretrained model.",
        departure="The paper tunes every weight of models of 8B and more, on over 90 tasks that include people's real "
        "answers. This is a short LoRA run of SmolLM2-135M on generated tasks, with an interval over nine families.",
        experiment="spectrum.tune",
        settings=SIBLINGS | {"steps": 50, "batch": 2, "tasks": 18, "shown": 1, "samples": 10},
        metric="js",
        baseline="instruct_js",
        better="lower",
        difference="js_minus_instruct",
        measure="Jensen-Shannon divergence",
        against="The instruct model",
        match=Match(measure=True, baseline=True),
        checked="read",
    ),
    recordings=(
        Recording("spectrum-smollm", "spectrum.tune", SIBLINGS | {"dtype": "bfloat16"}, with_files=False),
        Recording("spectrum-urns", "spectrum.tune"),
        Recording(
            "spectrum-own",
            "spectrum.evaluate",
            SIBLINGS
            | {
                "description": "A throw in rock, paper, scissors.",
                "outputs": "\n".join(["rock", "paper", "scissors"] * 3),
            },
        ),
    ),
    cover="spectrum-smollm",
)
