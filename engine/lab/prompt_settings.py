"""Settings shared by the experiments that read a prompt, or a table of them."""

from pydantic import Field

from cutaway.engine.lab.experiment import Scheduler, Settings, Workers
from cutaway.engine.lab.text import whole_characters

COLUMN_SETTINGS = {"text_column", "label_column", "id_column", "flag_label"}


class PromptColumns(Settings):
    text_column: str | None = Field(None, title="Text column", description="Found by its name if left empty.")
    label_column: str | None = Field(None, title="Label column", description="Found by its name if left empty.")
    id_column: str | None = Field(None, title="Id column", description="Copied to the output unchanged.")
    flag_label: str | None = Field(
        None,
        coerce_numbers_to_str=True,
        title="Label to flag",
        description="Needed only if labels are not 1/0, yes/no or unsafe/safe.",
    )


class SplitSettings(Settings):
    workers: Workers = Field(None, description="Split the rows among this many processes. Empty to stay in this one.")
    scheduler: Scheduler = None

    @property
    def is_split(self) -> bool:
        return bool(self.workers or self.scheduler)


def some_text(text: str) -> str:
    """A validator for a setting that holds a user's text."""
    if not text.strip():
        raise ValueError("The text is empty. Type some")
    return whole_characters(text)
