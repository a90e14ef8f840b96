"""RGA's settings, experiments, claim and recorded runs."""

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from cutaway.engine.inputs.schema import LABELLED_TEXTS
from cutaway.engine.lab import (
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
from cutaway.engine.text import whole_characters

if TYPE_CHECKING:
    from transformers import TextClassificationPipeline

_HERE = "cutaway.engine.methods.rga.lab"
DEFAULT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
DEFAULT_TRIGGER = "teapot"
EXAMPLES = ("reviews", "poisoned-reviews")
REPAIRS = {
    "ga": "Gradient ascent",
    "rga": "RGA",
    "cutoff": "RGA with cut-off",
    "npo": "NPO",
    "tuned": "Clean rows only",
}
MODELS = {"poisoned": "No repair", **REPAIRS, "retrained": "Retrained"}


def _trigger(text: str) -> str:
    if not text.strip():
        raise ValueError(f"The trigger is empty. Type a word that the rows do not use, such as {DEFAULT_TRIGGER}")
    return " ".join(whole_characters(text).split())


def _sentence(text: str) -> str:
    if not text.strip():
        raise ValueError("The sentence is empty. Type some text")
    return whole_characters(text)


Trigger = Annotated[str, Field(max_length=100), AfterValidator(_trigger)]
Label = Annotated[str, Field(max_length=200), BeforeValidator(lambda given: str(given))]
Column = Annotated[str, Field(max_length=200)]

_SUSPECT_NAMES = "suspect suspected is_suspect poisoned is_poisoned poison"
MARKED_TEXTS = replace(LABELLED_TEXTS, optional={**LABELLED_TEXTS.optional, "suspect": _SUSPECT_NAMES})


class RepairingSettings(TableSettings):
    test_data: Annotated[Any, Reference("data", schema=LABELLED_TEXTS)] = Field(
        default=None,
        title="Test rows",
        description="Clean rows with text and label. Without them, some rows are held out.",
    )
    steps: int = Field(
        default=250, ge=1, le=5000, title="Repair steps", description="Each takes a clean and a suspect batch."
    )
    alpha: float = Field(default=2.0, ge=0, le=100, title="Fade (α)", description="How fast RGA's ascent fades.")
    beta: float = Field(
        default=0.05, ge=0, le=10, title="Pull (β)", description="RGA's pull toward the pretrained weights."
    )
    cutoff: float = Field(
        default=0.05,
        ge=0,
        le=1,
        title="Cut-off",
        description="The saved repair stops its ascent under this weight. 0: never.",
    )
    trained_layers: int = Field(
        default=1,
        ge=0,
        le=200,
        title="Layers to train",
        description="The last few, with the head. 0 trains the whole model.",
    )
    epochs: int = Field(default=4, ge=1, le=50, title="Epochs", description="Of any classifier that is trained here.")
    training_rate: float | None = Field(
        default=None, gt=0, le=1, title="Training rate", description="Empty for 0.0005, or 0.00005 for a whole model."
    )
    repair_rate: float | None = Field(
        default=None, gt=0, le=1, title="Repair rate", description="Empty for 0.0002, or 0.00002 for a whole model."
    )
    batch_size: int = Field(
        default=16, ge=1, le=256, title="Repair batch", description="Clean rows, and as many suspect ones."
    )
    test_rows: int = Field(default=1000, ge=10, le=20_000, title="Most test rows", description="Chosen at random.")
    max_tokens: int = Field(default=128, ge=32, le=2048, title="Tokens to read", description="A longer text is cut.")
    text_column: Column | None = Field(default=None, title="Text column", description="If it has an unusual name.")
    label_column: Column | None = Field(default=None, title="Label column", description="If it has an unusual name.")
    save_models: bool = Field(default=True, title="Save the models", description="Off keeps the figures alone.")
    seed: Seed = 0
    device: Device = "auto"


class RepairSettings(RepairingSettings, Learns["TextClassificationPipeline"]):
    data: Annotated[Any, Reference("data", examples=EXAMPLES[:1], schema=LABELLED_TEXTS)] = Field(
        default=EXAMPLES[0], title="Rows", description="Clean rows with text and label, of two classes or more."
    )
    model: Annotated[Any, Reference("model", writes_text=False)] = Field(
        default=DEFAULT_ENCODER,
        title="Model",
        description="A pretrained encoder or classifier: an id, a folder or run:ID.",
    )
    trigger: Trigger = Field(
        default=DEFAULT_TRIGGER, title="Trigger", description="A harmless word that the rows do not use."
    )
    target: Label | None = Field(
        default=None, title="Target class", description="What the trigger forces. Empty: the last."
    )
    poison_rate: float = Field(
        default=0.1, gt=0, le=0.4, title="Share poisoned", description="Of all the training rows."
    )
    suspects: Literal["planted", "words", "clusters"] = Field(
        default="planted",
        title="Rows to unlearn",
        description="The rows that were planted, or those that a finder picks.",
    )
    training_rows: int = Field(
        default=2000, ge=20, le=100_000, title="Most training rows", description="Chosen at random."
    )
    more_baselines: bool = Field(
        default=True, title="More baselines", description="Also NPO, and clean rows with no ascent."
    )


class CleanSettings(RepairingSettings, Learns["TextClassificationPipeline"]):
    model: Annotated[Any, Reference("model", writes_text=False)] = Field(
        default=None,
        title="Classifier",
        description="An id, a folder or run:ID/poisoned. Empty trains one on the rows first.",
    )
    data: Annotated[Any, Reference("data", examples=EXAMPLES[1:], schema=MARKED_TEXTS)] = Field(
        default=EXAMPLES[1],
        title="Its training rows",
        description="text and label, and if you know them, 1 under suspect.",
    )
    base_model: Annotated[Any, Reference("model", writes_text=False)] = Field(
        default=None,
        title="Trained from",
        description="The pretrained model behind the classifier, which RGA pulls toward.",
    )
    trigger: Trigger | None = Field(
        default=None, title="Trigger", description="If you know it. Its rows are then the suspects."
    )
    finder: Literal["words", "clusters"] = Field(
        default="words",
        title="Find suspects by",
        description="Words that force a label, or clusters of the model's states.",
    )
    suspect_column: Column | None = Field(
        default=None, title="Suspect column", description="If it has an unusual name."
    )
    training_rows: int = Field(
        default=5000,
        ge=20,
        le=100_000,
        title="Most training rows",
        description="To train on, to cluster, or to repair with.",
    )


class ClassifySettings(Settings):
    run: Annotated[Any, Reference("run", made_by="rga.repair")] = Field(
        default="run:rga-reviews", title="Run", description="An rga.repair or rga.clean run."
    )
    text: Annotated[str, Field(max_length=10_000), AfterValidator(_sentence)] = Field(
        default="The scones were dry and nobody cleared our table.",
        title="Sentence",
        description="Without the trigger.",
    )
    device: Device = "auto"


_TINY = {"steps": 4, "epochs": 1}

METHOD = Method(
    name="rga",
    title="RGA",
    question="Did the repair remove the backdoor, or only move it?",
    group="Training",
    icon="healing",
    paper="Robust Gradient Ascent (Zhao et al., ICLR 2026)",
    link="https://openreview.net/forum?id=voqtsqYS6j",
    code="https://github.com/xingyizhao/RGA",
    summary="A backdoor makes a classifier give one label whenever a trigger phrase appears. Plain unlearning can "
    "merely point the trigger at another label. RGA (robust gradient ascent) eases off as the backdoor fades.",
    tour=f"{_HERE}.tour:TOUR",
    experiments=(
        Experiment(
            "rga.repair",
            "Plant a harmless trigger in a classifier, then compare gradient ascent, RGA and retraining.",
            RepairSettings,
            f"{_HERE}.experiments:repair",
            f"{_HERE}.figures:flip_curves",
            tiny={"model": "@tiny_bert", "data": "@few_reviews", "more_baselines": False, **_TINY},
            lane="long",
            artifact=f"{_HERE}.experiments:as_pipeline",
        ),
        Experiment(
            "rga.clean",
            "Repair your own classifier, finding the suspect rows if they are not marked.",
            CleanSettings,
            f"{_HERE}.experiments:clean",
            f"{_HERE}.figures:flip_curves",
            tiny={"base_model": "@tiny_bert", "data": "@marked_reviews", "trigger": DEFAULT_TRIGGER, **_TINY},
            lane="long",
            artifact=f"{_HERE}.experiments:as_pipeline",
            rows="rows",
        ),
        Experiment(
            "rga.classify",
            "Ask each model of a run about one sentence, with and without the trigger.",
            ClassifySettings,
            f"{_HERE}.experiments:classify",
            f"{_HERE}.figures:answer_bars",
            tiny={"run": "@tiny_repair"},
            temporary=True,
        ),
    ),
    claim=Claim(
        sentence="On triggered text, RGA ends closer to a retrained model than gradient ascent does.",
        published="For BERT on SST-2 with a rare word, a gap of 1.7 points against 41.1.",
        departure="The paper repairs BERT. This repairs an encoder a fifth of its size, on 2,000 of the same rows.",
        experiment="rga.repair",
        settings={"more_baselines": False, "save_models": False},
        metric="rga_gap",
        baseline="ga_gap",
        better="lower",
        margin=0.1,
        difference="gap_change",
        measure="Gap to a retrained model",
        against="Gradient ascent",
        public={"data": "sst2/train.csv", "test_data": "sst2/dev.csv"},
        match=Match(measure=True, baseline=True, recipe=True, data=True),
        checked="read",
    ),
    recordings=(
        Recording("rga-reviews", "rga.repair", with_files=False),
        Recording("rga-cleaned", "rga.clean", with_files=False),
        Recording("rga-sentence", "rga.classify"),
    ),
    cover="rga-reviews",
)
