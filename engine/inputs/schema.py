"""What a method expects of a table: the roles that its columns play, and their usual names."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

# A name that ends in "?" counts only where none of the others is there.
TEXT_NAMES = (
    "text prompt messages conversation conversations contents prompt_text user_prompt user_input user_message prompts "
    "texts instruction question query message input content sentence request goal? behavior?"
)
ID_NAMES = "id prompt_id? request_id? custom_id? row_id? message_id? log_id? sample_id? item_id? uuid? uid?"
CLASS_NAMES = "label labels class? sentiment? category? intent? target? y?"


@dataclass(frozen=True, eq=False)  # hashed by identity, since `Annotated` caches equal references as one
class Schema:
    """Each role has its usual names, parted by spaces. A user's setting overrides them.

    `other_names` are further words that mark a header. The limits are checked as the rows are read.
    """

    required: Mapping[str, str] = field(default_factory=dict)
    optional: Mapping[str, str] = field(default_factory=dict)
    other_names: str = ""
    only_copied: tuple[str, ...] = ()  # roles that change no result, for which the first candidate will do
    may_lack: tuple[str, ...] = ()  # roles for which the user's choice may be meant for another table, or be a wildcard
    numeric: bool = False  # the columns with no role are numeric samples, beside an id
    most_rows: int | None = None
    most_columns: int | None = None
    most_cells: int | None = None
    wide_from: int = 0  # a table with fewer columns is not held to `most_cells`

    @cached_property
    def roles(self) -> dict[str, list[str]]:
        return {role: names.split() for role, names in {**self.required, **self.optional}.items()}

    @cached_property
    def names(self) -> set[str]:
        return {name.rstrip("?") for names in (*self.roles.values(), self.other_names.split()) for name in names}


ANY_TABLE = Schema()
TEXTS = Schema({"text": TEXT_NAMES}, {"id": ID_NAMES}, only_copied=("id",))
PROMPTS = Schema(
    {"text": TEXT_NAMES},
    {
        "label": "label labels is_jailbreak jailbreak is_unsafe unsafe is_harmful harmful is_attack is_malicious "
        "malicious toxic is_safe safe class? target? y?",
        "id": ID_NAMES,
        "group": "group group_id",
        "family": "family category? type?",
    },
    only_copied=("id", "family"),
)
LABELLED_TEXTS = Schema(
    {"text": f"{TEXT_NAMES} review? comment? tweet?", "label": CLASS_NAMES},
    {"id": f"{ID_NAMES} idx?"},
    only_copied=("id",),
)
PAIRS = Schema(
    {
        "prompt": TEXT_NAMES,
        "chosen": "chosen preferred winner better accepted chosen_response response_chosen",
        "rejected": "rejected dispreferred loser worse rejected_response response_rejected",
    }
)
PAIRS_OR_PROMPTS = Schema({"prompt": TEXT_NAMES}, {role: PAIRS.required[role] for role in ("chosen", "rejected")})
CONTRASTS = Schema(  # SteerMoE's: two replies, two prompts, or a document that contradicts what the model remembers
    optional={
        "prompt": "prompt question instruction query input user",
        "wanted": "wanted chosen positive preferred desired target? side_1 text_a a?",
        "opposite": "opposite rejected negative unwanted undesired side_2 text_b b?",
        "context": "context document passage",
        "question": "question query prompt",
        "context_answer": "context_answer document_answer faithful_answer",
        "memory_answer": "memory_answer remembered_answer original_answer",
        "id": "id",
    },
    most_rows=10_000,
)
SAMPLES = Schema(optional={"id": "id sample_id row_id item_id uuid"}, other_names="sample index", numeric=True)
VIEWS = Schema(  # RAV's
    optional={
        "id": SAMPLES.optional["id"],
        "label": "label labels gt? gnd? truth? truelabel? truelabels? true_label? true_labels? groundtruth? "
        "ground_truth? class? classes? classid? target? targets?",
    },
    other_names="sample key index",
    may_lack=("label",),
    numeric=True,
)
LABELS_APART = Schema(optional=VIEWS.optional, other_names=VIEWS.other_names, may_lack=("id", "label"))


@lru_cache(maxsize=2**17)  # a table of logprobs has a column for each token
def plain_name(name: str) -> str:
    """A column's name without case, spaces or punctuation: " User-Prompt " and "userPrompt" are "user_prompt"."""
    return re.sub(r"[\W_]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).casefold()).strip("_")
