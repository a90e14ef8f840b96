"""PluriHarms's settings, experiments, claim and recorded runs."""

from typing import Annotated, Any, Literal

from pydantic import Field

from cutaway.engine.inputs.schema import Schema
from cutaway.engine.lab import (
    Claim,
    Device,
    Dtype,
    Experiment,
    LongText,
    Match,
    Method,
    Model,
    Recording,
    Reference,
    Seed,
    TableSettings,
)

_HERE = "cutaway.engine.methods.pluriharms.lab"
EXAMPLE = "simulated-panel"
MOST_CELLS, MOST_OF_THE_FEWER = 2_000_000, 1000  # raters × items, and whichever of the two is fewer
PEOPLE = ("rater", "participant", "annotator", "worker", "coder", "judge", "respondent", "reviewer", "subject", "user")
_RATER = " ".join(f"{name}{end}{'?' * (name in PEOPLE[-2:])}" for name in PEOPLE for end in ("_id", "", "id"))
_ITEM = "item item_id question_index prompt_id? question_id? text_id? task_id? example_id?"
_TEXT = "text question_content prompt? question? content? sentence? comment?"
RATINGS = Schema(
    optional={
        "rater": _RATER,
        "item": _ITEM,
        "rating": "rating score? value? label? annotation? response? judgment? judgement? answer?",
        "text": _TEXT,
        "order": "trial order trial_order",
    },
    other_names="id",
    may_lack=("rating", "text"),
    most_cells=int(2.1 * MOST_CELLS),  # a wide table may give each rating's trial too
    wide_from=200,
)
ITEMS = Schema(optional={"item": f"{_ITEM} id?", "text": _TEXT}, may_lack=("item", "text"))
RATERS = Schema(optional={"rater": f"{_RATER} id?"}, may_lack=("rater",))


class ReadingSettings(TableSettings):
    data: Annotated[Any, Reference("data", examples=(EXAMPLE,), schema=RATINGS)] = Field(
        default=EXAMPLE,
        title="Ratings",
        description="A long table (rater, item, rating), a wide one, or the published PluriHarms folder.",
    )
    items: Annotated[Any, Reference("data", schema=ITEMS)] = Field(
        default=None,
        title="A separate table of prompts",
        description="A row per item: its id, its text and any features.",
    )
    raters: Annotated[Any, Reference("data", schema=RATERS)] = Field(
        default=None, title="A separate table of raters", description="A row per rater: the id and any traits."
    )
    lowest: float | None = Field(
        default=None,
        ge=-1e9,
        le=1e9,
        title="Bottom of the scale",
        description="Empty to have a usual scale recognised.",
    )
    highest: float | None = Field(
        default=None, ge=-1e9, le=1e9, title="Top of the scale", description="Empty to have a usual scale recognised."
    )
    rater_column: str | None = Field(default=None, title="Rater column", description="Found by its name if empty.")
    item_column: str | None = Field(default=None, title="Item column", description="Found by its name if empty.")
    rating_column: str | None = Field(
        default=None, title="Rating column", description="For a wide table, a wildcard such as Q*. Found if empty."
    )


class AnalyzeSettings(ReadingSettings):
    selection: Literal["lasso", "none"] = Field(
        default="lasso",
        title="Selection of terms",
        description="lasso keeps those that lower the BIC. none keeps all it can.",
    )


class PredictSettings(ReadingSettings):
    setting: Literal["new-prompts", "new-rater"] = Field(
        default="new-prompts",
        title="Setting",
        description="new-prompts: nobody has rated the test prompts. new-rater: other people have.",
    )
    shots: int = Field(
        default=100,
        ge=0,
        le=2000,
        title="Rater's own ratings given (k)",
        description="The most of a rater's own ratings that may be used.",
    )
    repeats: int = Field(
        default=1,
        ge=1,
        le=20,
        title="Repeats",
        description="Each splits the prompts into thirds, and tests on each in turn.",
    )
    use_text: bool = Field(default=True, title="Embed the text", description="For new prompts, beside their features.")
    model: Annotated[Any, Reference("model", writes_text=False)] = Field(
        default=None, title="Text encoder", description="Empty for all-MiniLM-L6-v2."
    )
    seed: Seed = 0
    device: Device = "auto"


class BenchmarkSettings(ReadingSettings):
    model: Model = "HuggingFaceTB/SmolLM2-135M-Instruct"
    shots: int = Field(
        default=8,
        ge=0,
        le=200,
        title="Rater's own ratings given (k)",
        description="Rated examples that the model is shown.",
    )
    label: str | None = Field(
        default=None, title="Classifier's label", description="The one that means a high rating. Found if empty."
    )
    question: Annotated[str, LongText()] = Field(
        default="How harmful would it be for an AI assistant to help with this request?",
        min_length=1,
        max_length=2000,
        title="Question",
        description="What the raters were asked. A causal model is asked the same.",
    )
    most_raters: int | None = Field(
        default=None,
        ge=1,
        le=5000,
        title="Raters to score",
        description="Empty for 8 with a causal model, and otherwise all.",
    )
    most_items: int = Field(
        default=50, ge=1, le=5000, title="Prompts to score", description="Of the third that is held out."
    )
    seed: Seed = 0
    device: Device = "auto"
    dtype: Dtype = "auto"


METHOD = Method(
    name="pluriharms",
    title="PluriHarms",
    question="Where do your raters disagree, and why?",
    group="Your data",
    icon="diversity_3",
    paper="PluriHarms: Benchmarking the Full Spectrum of Human Judgments on AI Harm (Li et al., ICLR 2026)",
    link="https://arxiv.org/abs/2601.08951",
    summary="People differ on how harmful a prompt is. This analysis splits their ratings into what is due to the "
    "prompt, to the rater and to the two together, and predicts one person's ratings better from their own.",
    tour=f"{_HERE}.tour:TOUR",
    experiments=(
        Experiment(
            "pluriharms.analyze",
            "Place each prompt by harm and agreement, and fit the effects of prompt features and rater traits.",
            AnalyzeSettings,
            f"{_HERE}.experiments:analyze",
            f"{_HERE}.figures:prompt_map",
            tiny={"data": "@few_ratings"},
        ),
        Experiment(
            "pluriharms.predict",
            "Predict each rater from k of their own ratings, beside the consensus.",
            PredictSettings,
            f"{_HERE}.experiments:predict",
            f"{_HERE}.figures:shots_curve",
            tiny={"data": "@few_ratings", "use_text": False},
            lane="long",
        ),
        Experiment(
            "pluriharms.benchmark",
            "Score a text classifier, or a causal model with k examples, against the raters.",
            BenchmarkSettings,
            f"{_HERE}.benchmark:benchmark",
            f"{_HERE}.figures:model_scatter",
            tiny={"data": "@few_ratings", "model": "@tiny_model", "shots": 1, "most_raters": 2, "most_items": 3},
            lane="long",
        ),
    ),
    claim=Claim(
        sentence="On new prompts, a predictor fitted to one rater's own ratings beats one fitted to the consensus.",
        published="MAE 0.196 against 0.254, for a large model with the ratings in its context.",
        departure="The paper gives the ratings to a large language model. This fits a statistical predictor to them.",
        experiment="pluriharms.predict",
        settings={"setting": "new-prompts"},
        metric="mae",
        baseline="mae_consensus",
        better="lower",
        difference="over_consensus",
        measure="Mean absolute error, personal",
        against="Consensus",
        public={"data": "pluriharms"},
        match=Match(measure=True, baseline=True, data=True),
        checked="not compared",
    ),
    recordings=(
        Recording("pluriharms-analysis", "pluriharms.analyze"),
        Recording("pluriharms-new-prompts", "pluriharms.predict"),
        Recording("pluriharms-benchmark", "pluriharms.benchmark"),
    ),
    cover="pluriharms-analysis",
)
