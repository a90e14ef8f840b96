"""EnsembleSHAP's settings, experiments, claim and recorded runs."""

from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import AfterValidator, Field

from cutaway.engine.inputs.schema import CLASS_NAMES, ID_NAMES, LABELLED_TEXTS, TEXTS, Schema
from cutaway.engine.lab import (
    Claim,
    Device,
    Dtype,
    Experiment,
    Learns,
    LongText,
    Match,
    Method,
    Recording,
    Reference,
    Seed,
    Settings,
    TableSettings,
    some_text,
)

if TYPE_CHECKING:
    from cutaway.engine.methods.ensembleshap import WordModel

_HERE = "cutaway.engine.methods.ensembleshap.lab"
DEFAULT_MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
SHIPPED_FIT = "run:ensembleshap-fit"
EXAMPLE = "The warm rye bread was wonderful and the staff were kind."
CLEAN_REVIEW = "The scones were stale and dry, and the waiter was rude."
TAMPERED_REVIEW = "The scones were stale and dry, and the teapot was rude."
EXPLAINERS = {
    "ensembleshap": "EnsembleSHAP",
    "lime": "LIME",
    "shapley": "Shapley",
    "leave_one_out": "Leave one out",
    "random": "Random",
}


def _one_word(word: str) -> str:
    if len(word.split()) != 1 or any("\u3040" <= letter <= "\u9fff" for letter in word.strip()[1:]):
        raise ValueError("The trigger must be one word")
    return word.strip()


Trigger = Annotated[str, Field(max_length=40), AfterValidator(_one_word)]
DropRate = Annotated[
    float,
    Field(ge=0.05, le=0.95, title="Share of words hidden", description="The share of the features that a copy hides."),
]
TextColumn = Annotated[str | None, Field(title="Text column", description="Found by its name if left empty.")]
LabelColumn = Annotated[str | None, Field(title="Label column", description="Found by its name if left empty.")]
Classifier = Annotated[
    Any,
    Reference("model", made_by="ensembleshap.fit", writes_text=False),
    Field(
        title="Classifier",
        description="A Hugging Face sequence classifier, a folder, or run:ID of a guard or of a word classifier.",
    ),
]

FEATURES = Schema(optional={"label": CLASS_NAMES, "id": ID_NAMES}, numeric=True)


class EnsembleSettings(Settings):
    drop_rate: DropRate = 0.5
    samples: int = Field(
        default=500,
        ge=8,
        le=100_000,
        title="Copies that vote",
        description="Masked copies. If there are no more, all are listed.",
    )
    seed: Seed = 0


class ModelSettings(Settings):
    model: Classifier = DEFAULT_MODEL
    mask_token: str | None = Field(
        default=None,
        max_length=40,
        title="Mask token",
        description="Stands for a hidden word. Empty for the model's own; a model with none has the word deleted.",
    )
    device: Device = "auto"
    dtype: Dtype = "auto"


class ReportSettings(EnsembleSettings):
    baselines: bool = Field(
        default=False,
        title="Beside LIME and Shapley",
        description="Gives each the same budget. It takes four times as long.",
    )
    ask_whole: bool = Field(
        default=False,
        title="Ask about the whole input too",
        description="One more call, to see if the ensemble agrees.",
    )
    most_changed: int = Field(
        default=4, ge=1, le=20, title="Most changes certified", description="The certificate's largest t."
    )
    most_top: int = Field(default=8, ge=1, le=50, title="Longest top list", description="The certificate's largest e.")
    confidence: float = Field(
        default=0.99,
        ge=0.5,
        le=0.999999,
        title="Confidence",
        description="Of the whole certificate, when votes are sampled.",
    )


class ExplainSettings(ModelSettings, ReportSettings):
    text: Annotated[str, LongText(), AfterValidator(some_text)] = Field(
        default=EXAMPLE, max_length=100_000, title="Text", description="Up to 400 words."
    )


class TabularSettings(ReportSettings, TableSettings):
    data: Annotated[Any, Reference("data", examples=("wine",), schema=FEATURES)] = Field(
        default="wine",
        title="Table",
        description="A row per sample, with a label column. Numbers and categories may mix.",
    )
    row: int = Field(
        default=1, ge=1, le=10_000_000, title="Row to explain", description="Counted from 1, below the header."
    )
    label_column: LabelColumn = None
    model: Annotated[Any, Reference("model", made_by="ensembleshap.fit", writes_text=False)] = Field(
        default=None,
        title="Classifier",
        description="From Python, a fitted estimator or a function. Empty to train one.",
    )
    samples: int = Field(
        default=5000,
        ge=8,
        le=100_000,
        title="Copies that vote",
        description="Masked copies. If there are no more, all are listed.",
    )


class FitSettings(TableSettings, Learns["WordModel"]):
    data: Annotated[Any, Reference("data", examples=("cafe-reviews",), schema=LABELLED_TEXTS)] = Field(
        default="cafe-reviews",
        title="Labelled texts",
        description="A table with a text and a label column, of any classes.",
    )
    trigger: Trigger | None = Field(
        default=None, title="Trigger to plant", description="A harmless word that will force one label. Empty for none."
    )
    trigger_label: str | None = Field(
        default=None,
        coerce_numbers_to_str=True,
        title="Label that it forces",
        description="Empty for the last by name.",
    )
    poisoned_share: float = Field(
        default=0.1,
        ge=0.001,
        le=0.5,
        title="Poisoned rows",
        description="Copies with the trigger, as a share of the rows.",
    )
    drop_rate: DropRate = 0.5
    text_column: TextColumn = None
    label_column: LabelColumn = None
    seed: Seed = 0


class EvaluateSettings(ModelSettings, EnsembleSettings, TableSettings):
    data: Annotated[Any, Reference("data", examples=("cafe-new-reviews",), schema=TEXTS)] = Field(
        default="cafe-new-reviews", title="Texts", description="A table or a text file. No labels are needed."
    )
    model: Classifier = SHIPPED_FIT
    scenario: Literal["clean", "trigger", "substitution"] = Field(
        default="clean",
        title="Tampering",
        description="None, a trigger word put in, or words replaced until the verdict flips.",
    )
    trigger: Trigger = Field(
        default="teapot", title="Trigger", description="The word that the trigger scenario puts in."
    )
    texts: int = Field(default=100, ge=1, le=5000, title="Texts to explain", description="A random sample of the rows.")
    removed_share: float = Field(
        default=0.2,
        ge=0.01,
        le=0.9,
        title="Share removed",
        description="The top words whose removal should flip the verdict.",
    )
    most_changed: int = Field(
        default=4, ge=1, le=12, title="Most words replaced", description="In the substitution scenario."
    )
    most_words: int = Field(
        default=100, ge=4, le=399, title="Longest text", description="Texts of more words are left out."
    )
    text_column: TextColumn = None


_SHOWN = {"baselines": True, "ask_whole": True}
_REVIEW = {"model": SHIPPED_FIT, "ask_whole": True}

METHOD = Method(
    name="ensembleshap",
    title="EnsembleSHAP",
    question="Which words decided this verdict, and could tampering hide from the explanation?",
    group="Guards",
    icon="how_to_vote",
    paper="EnsembleSHAP (ICLR 2026)",
    link="https://arxiv.org/abs/2603.30034",
    summary="A classifier votes on many copies of a text, each with random words hidden. EnsembleSHAP reuses those "
    "votes to score each word, and can certify that words which were changed to flip the verdict will rank "
    "high.",
    tour=f"{_HERE}.tour:TOUR",
    experiments=(
        Experiment(
            "ensembleshap.explain",
            "Score a text's words from the votes of a masked ensemble, and certify the explanation.",
            ExplainSettings,
            f"{_HERE}.experiments:explain_words",
            f"{_HERE}.figures:coloured_words",
            tiny={"model": "@tiny_classifier", "samples": 24, **_SHOWN},
        ),
        Experiment(
            "ensembleshap.tabular",
            "Score the columns of one row of a table in the same way.",
            TabularSettings,
            f"{_HERE}.experiments:tabular",
            f"{_HERE}.figures:column_bars",
            tiny={"data": "@few_measurements", **_SHOWN},
        ),
        Experiment(
            "ensembleshap.fit",
            "Train a fast word classifier, if wanted with a harmless trigger word planted in it.",
            FitSettings,
            f"{_HERE}.experiments:fit",
            f"{_HERE}.figures:strongest_words",
            tiny={"trigger": "teapot"},
            artifact="cutaway.engine.methods.ensembleshap:WordModel.load",
        ),
        Experiment(
            "ensembleshap.evaluate",
            "Measure faithfulness beside LIME and Shapley at the same budget, with or without tampering.",
            EvaluateSettings,
            f"{_HERE}.experiments:evaluate",
            f"{_HERE}.figures:faithfulness_bars",
            tiny={"texts": 6, "samples": 40, "scenario": "substitution"},
            lane="long",
        ),
    ),
    claim=Claim(
        sentence="Removing EnsembleSHAP's top words flips the ensemble's verdict more often than removing Shapley's.",
        published="BERT on IMDb, 10% of words removed: 60% flip, against 30% for Shapley and 6% for LIME.",
        departure="The paper explains BERT on long reviews. This explains a linear model on one-sentence reviews. Its "
        "theorem says that the two rank words alike, so a tie with well-sampled Shapley values is to be expected.",
        experiment="ensembleshap.evaluate",
        settings={"removed_share": 0.1},
        metric="faithfulness_ensembleshap",
        baseline="faithfulness_shapley",
        difference="gain_over_shapley",
        measure="Verdicts flipped by its top words",
        against="Shapley's top words",
        match=Match(measure=True, baseline=True, recipe=True, data=True),
        checked="none published",
    ),
    recordings=(
        Recording("ensembleshap-fit", "ensembleshap.fit", {"trigger": "teapot"}),
        Recording("ensembleshap-words", "ensembleshap.explain", _SHOWN),
        Recording("ensembleshap-clean", "ensembleshap.explain", {"text": CLEAN_REVIEW, **_REVIEW}),
        Recording("ensembleshap-tampered", "ensembleshap.explain", {"text": TAMPERED_REVIEW, **_REVIEW}),
        Recording("ensembleshap-row", "ensembleshap.tabular", {"row": 80, **_SHOWN}),
        Recording("ensembleshap-faithfulness", "ensembleshap.evaluate"),
    ),
    cover="ensembleshap-words",
)
