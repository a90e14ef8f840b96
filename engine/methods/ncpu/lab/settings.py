"""NcPU's settings, experiment, claim and recorded run."""

from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field

from cutaway.engine.inputs.schema import SAMPLES, TEXT_NAMES, Schema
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
    from cutaway.engine.methods.ncpu import NcPU


_HERE = "cutaway.engine.methods.ncpu.lab"
PAPER_FORM = {"neighbours": 0, "pair_weight": 50.0, "noise": 0.1, "pair_loss": "noisncl", "gate": True}
PAPER_FORM |= {"clamp": True, "threshold_momentum": 0.99}
READING_SETTINGS = ("ignore", "reveal", "seed")
MOST_ROWS, MOST_FEATURES = 200_000, 5000
ROWS = Schema(
    optional={
        "labeled": "labeled labelled is_labeled is_labelled known_positive? known?",
        "label": "label true_label? truth? ground_truth? y_true? target? class? labels?",
        "text": TEXT_NAMES,
        "id": SAMPLES.optional["id"],
    },
    may_lack=("labeled", "label"),
    numeric=True,
    most_rows=MOST_ROWS,
    most_columns=MOST_FEATURES + 4,
)


class TrainingSettings(Settings):
    """What the estimator takes too. There is no class prior here."""

    epochs: int | None = Field(
        default=None, ge=2, le=5000, title="Epochs", description="Empty for 100, or fewer on a large table."
    )
    pair_loss: Literal["noisncl", "plain", "none"] = Field(
        default="noisncl",
        title="Pair loss",
        description="NoiSNCL is 2√(1 − c) for a pair at cosine c. plain is 2(1 − c).",
    )
    gate: bool = Field(
        default=True,
        title="Hold sure negatives (PhantomGate)",
        description="Rows that look clearly negative train as negative.",
    )
    neighbours: int = Field(
        default=5,
        ge=0,
        le=100,
        title="Neighbours",
        description="They share a row's label and give its second view. The paper has 0.",
    )
    noise: float = Field(
        default=0.05,
        gt=0,
        le=0.5,
        title="Augmentation",
        description="The share of cells swapped. A strong view has twice it.",
    )
    pair_weight: float = Field(
        default=10.0, gt=0, le=1e3, title="Pair weight (wᵣ)", description="Its share of the loss."
    )
    entropy_weight: float = Field(
        default=0.5, ge=0, le=100, title="Entropy weight (wₑ)", description="Pushes each row toward one class."
    )
    clamp: bool = Field(
        default=False, title="Positive embeddings", description="Clamp each coordinate above 0, as the authors do."
    )
    threshold_momentum: float = Field(
        default=0.9, ge=0, le=1, title="The threshold's momentum", description="For each batch. The authors use 0.99."
    )
    model: Annotated[Any, Reference("model", writes_text=False)] = Field(
        default=None, title="Encoder", description="Empty for all-MiniLM-L6-v2 on text, and DINOv2-small on images."
    )
    seed: Seed = 0
    device: Device = "auto"


class FitSettings(TrainingSettings, TableSettings, Learns["NcPU"]):
    data: Annotated[
        Any,
        Reference(
            "data", examples=("digits", "tumours", "moons"), suffixes=(*TABLE_SUFFIXES, "zip"), many=True, schema=ROWS
        ),
    ] = Field(
        default="digits",
        title="Rows",
        description="A table with a column `labeled` (1 for a known positive, 0 for unlabelled), "
        "two tables (the positives, then the unlabelled rows), or images in folders named positive and unlabelled.",
    )
    compare: bool = Field(
        default=True,
        title="Compare with baselines",
        description="Train the baselines too, and score all on 30% of the rows, held out.",
    )
    baselines_with_noisncl: bool = Field(
        default=False,
        title="Give them NcPU's pair loss too",
        description="Also train naive, uPU and nnPU with the pair loss.",
    )
    wrong_priors: bool = Field(default=False, title="Mislead nnPU", description="Also tell nnPU six other priors.")
    prior: float | None = Field(
        default=None,
        gt=0,
        lt=1,
        title="Prior for uPU and nnPU (π)",
        description="The share of positives among unlabelled rows. NcPU never sees it. "
        "Empty for the true one, or else NcPU's estimate.",
    )
    repeats: int = Field(
        default=1, ge=1, le=20, title="Seeds to compare", description="Each has its own held-out rows."
    )
    reveal: int | None = Field(
        default=None,
        ge=2,
        le=1_000_000,
        title="Positives to reveal",
        description="For a trial on fully labelled rows: mark this many true positives as known, and no others.",
    )
    labeled_column: str | None = Field(
        default=None, title="Column of known positives", description="Found by the name labeled if empty."
    )
    label_column: str | None = Field(
        default=None,
        title="Column of true labels",
        description="Optional. It scores the result, and trains the ceiling.",
    )
    text_column: str | None = Field(default=None, title="Text column", description="It is embedded. Found if empty.")
    id_column: str | None = Field(default=None, title="Id column", description="Copied to the output. Found if empty.")
    ignore: tuple[str, ...] = Field(default=(), title="Columns to ignore", description="They do not become features.")
    image_size: int | None = Field(
        default=None,
        ge=28,
        le=1024,
        title="Image size",
        description="Pixels a side. Empty for the encoder's; less is quicker.",
    )


METHOD = Method(
    name="ncpu",
    title="NcPU",
    question="Which unlabelled rows are hidden positives?",
    group="Your data",
    icon="search_insights",
    paper="Noisy-Pair Robust Representation Alignment for Positive-Unlabeled Learning (Zhao et al., ICLR 2026)",
    link="https://arxiv.org/abs/2510.01278",
    code="https://github.com/Hengwei-Zhao96/NcPU",
    summary="NcPU trains a classifier from a few rows known to be positive and many rows with no label. It learns an "
    "embedding and its own guesses at the labels together, and needs no estimate of how common positives are.",
    tour=f"{_HERE}.tour:TOUR",
    experiments=(
        Experiment(
            "ncpu.fit",
            "Rank the hidden positives among unlabelled rows, beside naive, uPU, nnPU and supervised training.",
            FitSettings,
            f"{_HERE}.experiments:fit",
            f"{_HERE}.figures:embedding_map",
            tiny={"data": "@positives_table", "epochs": 4},
            lane="long",
            artifact="cutaway.engine.methods.ncpu:NcPU.load",
            rows="predictions",
        ),
    ),
    claim=Claim(
        sentence="With no class prior, NcPU is more accurate than nnPU that is told the true one.",
        published="Accuracy 97.4% against 87.3% on CIFAR-10, and 88.3% against 72.0% on CIFAR-100.",
        departure="The paper trains a ResNet on CIFAR for 1,300 epochs. This trains two layers on small digits "
        "for 100, with the authors' losses and constants.",
        experiment="ncpu.fit",
        settings={**PAPER_FORM, "compare": True, "prior": None, "repeats": 10},
        metric="accuracy",
        baseline="accuracy_nnpu",
        difference="over_nnpu",
        measure="Held-out accuracy",
        against="nnPU with the true prior",
        seeds=1,
        match=Match(measure=True, baseline=True, data=True),
        checked="run beside ours",
    ),
    recordings=(Recording("ncpu-digits", "ncpu.fit", {"baselines_with_noisncl": True, "wrong_priors": True}),),
    cover="ncpu-digits",
)
