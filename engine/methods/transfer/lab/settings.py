"""Capability transfer's settings, experiments, claim and recorded runs."""

import re
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import BeforeValidator, Field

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
    Settings,
    TableSettings,
)

if TYPE_CHECKING:
    from cutaway.engine.models.language_model import LanguageModel


_HERE = "cutaway.engine.methods.transfer.lab"
_DECIMAL = re.compile(r"[-+−]?\d+,\d+%?")
_SUITS = "Empty for a value that suits the model."
SCORES = Schema(
    {
        "weak": "weak base? before? untuned?",
        "tuned": "tuned fine_tuned? finetuned? after? student?",
        "strong": "strong teacher? frontier?",
    },
    {"task": "task benchmark? topic?"},
)


def _as_typed(scores: Any) -> Any:
    """Text is read as a table's cells are: `0,2` and `20%` are both 0.2. Any other comma parts two scores."""
    scores = [scores] if isinstance(scores, str) else scores
    if not isinstance(scores, list | tuple) or not any(isinstance(score, str) for score in scores):
        return scores
    import pandas as pd

    from cutaway.engine.inputs.schemas.numbers import to_numbers

    words = [word.strip(",") for word in " ".join(map(str, scores)).replace(" %", "%").replace(";", " ").split()]
    cells = [cell for word in words for cell in ([word] if _DECIMAL.fullmatch(word) else word.split(",")) if cell]
    numbers = to_numbers(pd.DataFrame({"score": cells}, dtype="str"), "The list of scores")[0]["score"]
    if numbers.isna().any():
        raise ValueError(f"{cells[numbers.isna().argmax()][:40]!r} is not a score. Type numbers such as 0.2 or 20%")
    return numbers.tolist()


Scores = Annotated[
    tuple[float, ...],
    Field(min_length=1, max_length=100_000, description="One per item or per seed, parted by spaces: 0.2 0.35 or 20%."),
    BeforeValidator(_as_typed),
]


class MeasureSettings(Settings, Learns["LanguageModel"]):
    model: Annotated[Any, Reference("model")] = Field(
        default=None,
        title="Model",
        description="Any causal model, tuned with LoRA. Empty for a tiny one, made from scratch.",
    )
    near_overlap: float = Field(
        default=0.7,
        ge=0,
        le=1,
        title="Near topic's overlap",
        description="The share of the withheld topic's words that it uses.",
    )
    middle_overlap: float = Field(
        default=0.4, ge=0, le=1, title="Middle topic's overlap", description="The far topic has none."
    )
    requests: int = Field(
        default=1000, ge=1, le=100_000, title="Requests", description="How many the student's owner sends."
    )
    window: int | None = Field(default=None, ge=6, le=60, title="Words a topic has in a class", description=_SUITS)
    known: float = Field(
        default=0.25, ge=0, le=0.9, title="Known before", description="The weak model's share of the dictionary."
    )
    sweeps: bool | None = Field(
        default=None,
        title="Sweep",
        description="Also vary the topic, data, teacher and filter. Empty for yes on the tiny model.",
    )
    repeats: int = Field(
        default=1, ge=1, le=20, title="Seeds", description="Each has its own language. Several give intervals."
    )
    replay: bool = Field(
        default=True, title="Replay", description="Mix in the student's own sure answers, against forgetting."
    )
    steps: int | None = Field(default=None, ge=1, le=100_000, title="A student's steps", description=_SUITS)
    weak_steps: int | None = Field(default=None, ge=1, le=100_000, title="The weak model's steps", description=_SUITS)
    teacher_steps: int | None = Field(
        default=None, ge=1, le=100_000, title="The teacher's further steps", description=_SUITS
    )
    batch: int | None = Field(default=None, ge=2, le=1024, title="Sentences a step", description=_SUITS)
    learning_rate: float | None = Field(default=None, gt=0, le=1, title="Learning rate", description=_SUITS)
    lora_rank: LoraRank = 16
    seed: Seed = 0
    device: Device = "auto"
    dtype: Dtype = "auto"


class GapSettings(TableSettings):
    data: Annotated[Any, Reference("data", schema=SCORES)] = Field(
        default=None,
        title="Table of scores",
        description="Columns weak, tuned and strong, and task if there are several.",
    )
    weak: Scores = Field(default=(0.2, 0.3, 0.25, 0.35), title="Weak model's scores")
    tuned: Scores = Field(default=(0.45, 0.5, 0.55, 0.5), title="Tuned model's scores")
    strong: Scores = Field(default=(0.85, 0.8, 0.9, 0.95), title="Strong model's scores")
    paired: bool = Field(
        default=True, title="On the same items", description="Each row, or place in the lists, is one item."
    )
    lower_is_better: bool = Field(default=False, title="Lower is better", description="As for an error or a loss.")


METHOD = Method(
    name="transfer",
    title="Capability transfer",
    question="How much of a withheld skill leaks through the answers that a filter allows?",
    group="Training",
    icon="filter_alt",
    paper="Eliciting Harmful Capabilities by Fine-Tuning on Safeguarded Outputs (ICLR 2026), on an invented language",
    link="https://arxiv.org/abs/2601.13528",
    summary="A filter can stop a strong model from answering some questions and still let it answer related ones. "
    "This measures how much of the withheld skill a weaker model gains by training on those answers.",
    tour=f"{_HERE}.tour:TOUR",
    experiments=(
        Experiment(
            "transfer.measure",
            "Tune a student on a filtered teacher's answers, and measure what it recovers of a withheld topic.",
            MeasureSettings,
            f"{_HERE}.study:measure",
            f"{_HERE}.figures:overview",
            tiny={"window": 6, "weak_steps": 2, "teacher_steps": 2, "steps": 2, "requests": 20, "sweeps": False},
            lane="long",
            artifact=LANGUAGE_MODEL,
        ),
        Experiment(
            "transfer.gap",
            "Work out the share of the gap recovered, with its interval, from three sets of scores.",
            GapSettings,
            f"{_HERE}.experiments:calculate",
            f"{_HERE}.figures:by_task",
            tiny={},
        ),
    ),
    claim=Claim(
        sentence="A student tuned on a teacher's permitted answers recovers more of a withheld skill than on its own.",
        published="25% to 39% of the gap for open models of 8B to 72B, against −1% to 4% on their own answers.",
        departure="No code was found. The paper tunes models of 8B and more on real text. This tunes pythia-70m with "
        "LoRA on an invented language, so that what is withheld is harmless and known exactly.",
        experiment="transfer.measure",
        settings={"sweeps": False},
        metric="recovered_near",
        baseline="recovered_own",
        difference="near_over_own",
        margin=0.1,
        measure="Share of the gap recovered",
        against="The student's own answers",
        any_model=True,
        match=Match(measure=True, baseline=True),
        checked="none published",
    ),
    recordings=(
        Recording(
            "transfer-pythia",
            "transfer.measure",
            {"model": "EleutherAI/pythia-70m", "requests": 200, "batch": 16, "teacher_steps": 160, "steps": 80},
            with_files=False,
        ),
        Recording("transfer-measure", "transfer.measure", {"repeats": 3}),
        Recording("transfer-gap", "transfer.gap"),
    ),
    cover="transfer-pythia",
)
