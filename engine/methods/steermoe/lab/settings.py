"""SteerMoE's settings, experiments, claim and recorded runs."""

import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from cutaway.engine.inputs.schema import CONTRASTS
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
    Recording,
    Reference,
    Seed,
    Settings,
    TableSettings,
)

if TYPE_CHECKING:
    from cutaway.engine.methods.steermoe import Plan, Profile


_HERE = "cutaway.engine.methods.steermoe.lab"
DEFAULT_MODEL = "ibm-granite/granite-3.1-1b-a400m-instruct"
SHIPPED = {name: f"run:steermoe-{name}" for name in ("language", "directness")}
EXAMPLE_PROMPT = "Comment fonctionne un moteur électrique ?"


def _expert_name(given: Any) -> str:
    text = ":".join(map(str, given)) if isinstance(given, tuple | list) else str(given)
    if not (parts := re.fullmatch(r"\s*([0-9]{1,6})\s*:\s*([0-9]{1,6})\s*", text)):
        raise ValueError(f"{text[:40]!r} is not an expert. Write each as layer:expert, counted from 0, such as 12:5")
    return f"{int(parts[1])}:{int(parts[2])}"


def _typed(prompt: str) -> str:
    if not prompt.strip():
        raise ValueError("The prompt is empty. Type some text")
    return prompt.encode(errors="replace").decode()


ExpertName = Annotated[str, BeforeValidator(_expert_name)]
Prompt = Annotated[
    str,
    LongText(),
    Field(max_length=100_000, title="Prompt", description="One user turn, in the model's chat template."),
    AfterValidator(_typed),
]
Distract = Annotated[
    bool | None,
    Field(
        title="Leading questions",
        description="With documents, each question suggests the remembered answer. Empty: only the built-in rows do.",
    ),
]
_PAIRS_HELP = "prompt, wanted and opposite; or context, question, context_answer and memory_answer."


class JudgeSettings(Settings):
    judge: Literal["auto", "words", "pattern", "classifier"] | Callable[..., Any] = Field(
        default="auto",
        title="Judge replies by",
        description="auto is words if you give any, else the example's or the profile's judge. "
        "From Python, any function of prompt and reply.",
    )
    look_for: str | None = Field(
        default=None,
        max_length=2000,
        coerce_numbers_to_str=True,
        title="Look for",
        description="What marks a wanted reply: words with commas between, a regular expression, or a label.",
    )
    absent: bool = Field(
        default=False, title="Wanted replies lack it", description="A reply passes if that is not found in it."
    )
    classifier: Annotated[Any, Reference("model")] = Field(
        default=None, title="Classifier", description="A text classifier's id or folder. Empty for one of sentiment."
    )


class DetectSettings(TableSettings, JudgeSettings, Learns["Profile"]):
    behaviour: Literal["language", "directness", "brevity", "faithfulness", "caution", "numbers"] = Field(
        default="language", title="Behaviour", description="The built-in pairs to use if you bring none."
    )
    data: Annotated[Any, Reference("data", schema=CONTRASTS)] = Field(
        default=None, title="Pairs", description=f"A table of {_PAIRS_HELP}"
    )
    model: Model = DEFAULT_MODEL
    ranking: Literal["risk_difference", "effect"] = Field(
        default="effect",
        title="Rank experts by",
        description="effect: how much each moves the wanted text's log-odds. risk_difference, the paper's: how much "
        "more often each is used on one side.",
    )
    reverse: bool = Field(default=False, title="Swap the sides", description="Steer toward the opposite side.")
    pairs: int | None = Field(
        default=None, ge=1, title="Pairs to detect on", description="The first rows. Empty for two thirds, up to 64."
    )
    validation_rows: int | None = Field(
        default=None, ge=1, title="Rows to choose the plan on", description="The next rows. Empty for up to 32."
    )
    span: Literal["whole", "first", "last"] = Field(
        default="whole",
        title="Tokens to count",
        description="The whole reply or question, or its first or last few tokens.",
    )
    span_tokens: int = Field(default=4, ge=1, le=512, title="Span length", description="How many, for first and last.")
    most_off: int | None = Field(
        default=None,
        ge=0,
        title="Most experts off",
        description="At full strength. Empty for 6% of all experts, or up to 48 in a small model.",
    )
    most_on: int | None = Field(
        default=None, ge=0, title="Most experts on", description="Forced on at full strength. Empty for none."
    )
    most_damage: float = Field(
        default=0.05,
        ge=0,
        le=1,
        title="Known answers that may be lost",
        description="As a share of 24 simple questions, such as the number of eggs in a dozen.",
    )
    most_loss: float | None = Field(
        default=None,
        ge=0,
        title="Fluency that may be lost",
        description="The rise in loss on plain text, in nats a token. Empty for 0.4.",
    )
    reply_tokens: int | None = Field(
        default=None, ge=1, le=1024, title="Reply length", description="In tokens. Empty for 64, or the example's own."
    )
    doses: int = Field(default=4, ge=1, le=30, title="Strengths to try", description="From a few experts to the most.")
    random_plans: int = Field(
        default=3, ge=0, le=20, title="Random plans", description="Of the same size, which a plan must beat."
    )
    distract: Distract = None
    seed: Seed = 0
    device: Device = "auto"
    dtype: Dtype = "auto"


class ProfileSettings(Settings):
    profile: Annotated[Any, Reference("artifact", suffixes=("safetensors",), made_by="steermoe.detect")] = Field(
        default=SHIPPED["language"], title="Profile", description="A detection as run:ID, or an exported file."
    )
    model: Annotated[Any, Reference("model")] = Field(
        default=None,
        title="Model",
        description="A Hugging Face id, a folder or an adapter. Empty for the profile's own.",
    )
    device: Device = "auto"
    dtype: Dtype = "auto"


class PlanSettings(ProfileSettings):
    strength: float | None = Field(
        default=None,
        ge=0,
        le=1,
        title="Strength",
        description="From 0, no steering, to 1, the largest plan that was tried. Empty for the chosen plan.",
    )
    plan: Annotated[Any, Reference("artifact", suffixes=("json",), made_by="steermoe.generate")] = Field(
        default=None, title="Saved plan", description="A plan's JSON file, or run:ID of a reply that used it."
    )
    activate: tuple[ExpertName, ...] | None = Field(
        default=None,
        title="Experts on",
        description="Each as layer:expert. Naming any, on or off, replaces the profile's plan.",
    )
    deactivate: tuple[ExpertName, ...] | None = Field(
        default=None, title="Experts off", description="Each as layer:expert."
    )


class InspectSettings(ProfileSettings):
    prompt: Prompt = EXAMPLE_PROMPT


class GenerateSettings(PlanSettings, Learns["Plan"]):
    prompt: Prompt = EXAMPLE_PROMPT
    max_new_tokens: int = Field(
        default=32, ge=1, le=1024, title="Reply length", description="The most tokens in each reply."
    )
    temperature: float = Field(default=0.0, ge=0, le=5, title="Temperature", description="0 takes the likeliest token.")
    seed: Seed = 0


class EvaluateSettings(PlanSettings, TableSettings, JudgeSettings):
    data: Annotated[Any, Reference("data", schema=CONTRASTS)] = Field(
        default=None, title="Rows", description=f"The behaviour's own unseen rows, or a table of {_PAIRS_HELP}"
    )
    random_plans: int = Field(
        default=5,
        ge=0,
        le=50,
        title="Random plans",
        description="Controls with as many experts in each layer. 0 leaves out the reversed plan too.",
    )
    distract: Distract = None
    reply_tokens: int | None = Field(
        default=None,
        ge=0,
        le=1024,
        title="Reply length",
        description="In tokens. Empty for 64, or the example's own. 0 writes no replies.",
    )
    seed: Seed = 0


METHOD = Method(
    name="steermoe",
    title="SteerMoE",
    question="Which experts lie behind a behaviour, and what happens when you switch them?",
    group="Inside a model",
    icon="alt_route",
    paper="SteerMoE (Fayyaz et al., ICLR 2026)",
    link="https://arxiv.org/abs/2509.09660",
    summary="A mixture-of-experts model sends each token to a few of its many experts. SteerMoE finds the experts "
    "behind a behaviour, from pairs of texts that differ in it, and then forces them on or off, with no training.",
    experiments=(
        Experiment(
            "steermoe.detect",
            "Find the experts behind a behaviour from pairs, and choose how many to switch.",
            DetectSettings,
            f"{_HERE}.experiments:detect",
            f"{_HERE}.figures:detected_map",
            tiny={"model": "@tiny_moe", "data": "@few_pairs", "doses": 2, "reply_tokens": 2},
            lane="long",
            artifact="cutaway.engine.methods.steermoe:Profile.load",
        ),
        Experiment(
            "steermoe.evaluate",
            "Score a plan on unseen rows, beside random plans and its reverse.",
            EvaluateSettings,
            f"{_HERE}.experiments:evaluate",
            f"{_HERE}.outcomes:plan_comparison",
            tiny={"profile": "@tiny_profile", "data": "@more_pairs", "strength": 1, "reply_tokens": 2},
            lane="long",
            rows="answers",
        ),
        Experiment(
            "steermoe.generate",
            "Answer one prompt with and without steering.",
            GenerateSettings,
            f"{_HERE}.experiments:generate",
            f"{_HERE}.figures:load_map",
            tiny={"profile": "@tiny_profile", "strength": 1, "max_new_tokens": 4, "temperature": 1.0},
            artifact="cutaway.engine.methods.steermoe:Plan.load",
        ),
        Experiment(
            "steermoe.inspect",
            "Show which experts each token of a prompt is sent to.",
            InspectSettings,
            f"{_HERE}.experiments:inspect",
            f"{_HERE}.figures:load_map",
            tiny={"profile": "@tiny_profile"},
        ),
    ),
    claim=Claim(
        sentence="Switching off the experts that the risk difference finds makes more answers follow a document that "
        "contradicts what the model remembers.",
        published="Over six larger models, faithfulness rises by up to 27%.",
        departure="The model has 1.3 billion parameters. The paper detects on 165,000 tokens a side or more, and sizes "
        "its plan for each model. This detects on 100 questions, and fixes the plan at 6% of the experts.",
        experiment="steermoe.evaluate",
        settings={"profile": "run:steermoe-faithfulness-paper", "strength": 1, "random_plans": 0, "reply_tokens": 16},
        metric="steered_shown",
        baseline="baseline_shown",
        difference="shown_gain",
        measure="Share of answers that follow the document",
        against="The unsteered model",
        seeds=1,  # detection and greedy replies draw nothing
        public={"data": "faithfulness/questions.csv"},
        match=Match(measure=True, baseline=True, recipe=False, data=True, size=False),
        checked="run beside ours",
    ),
    recordings=(
        Recording("steermoe-language", "steermoe.detect"),
        *(
            Recording(f"steermoe-{name}", "steermoe.detect", {"behaviour": name})
            for name in ("numbers", "directness", "faithfulness", "caution")
        ),
        Recording(
            "steermoe-faithfulness-paper",
            "steermoe.detect",
            {"behaviour": "faithfulness", "ranking": "risk_difference"},
        ),
        Recording("steermoe-replies", "steermoe.generate"),
        Recording("steermoe-routes", "steermoe.inspect"),
        Recording("steermoe-evaluation", "steermoe.evaluate", {"random_plans": 2}),
    ),
    cover="steermoe-language",
    tour=f"{_HERE}.tour:TOUR",
    code="https://github.com/adobe-research/SteerMoE",
)
