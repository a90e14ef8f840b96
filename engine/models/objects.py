"""A caller's own loaded model, in any of the forms that it may come in."""

from typing import Any

from cutaway.engine.lab.errors import CutawayError
from cutaway.engine.lab.progress import SILENT
from cutaway.engine.lab.references import IN_MEMORY
from cutaway.engine.models import hub
from cutaway.engine.models.files import read_tokenizer, reading


def unpack(model: Any) -> tuple[Any, Any]:
    """The network and the tokenizer, if there is one, of a (model, tokenizer) pair, a pipeline or a bare model."""
    if isinstance(model, tuple) and len(model) == 2:
        network, tokenizer = model
    elif hasattr(model, "task"):  # a transformers pipeline
        network, tokenizer = model.model, model.tokenizer
    else:
        network, tokenizer = model, None
    # A PEFT wrapper's layers sit inside its base model.
    return (network.get_base_model() if hasattr(network, "get_base_model") else network), tokenizer


def name_of(network: Any) -> str:
    return getattr(network, "name_or_path", "") or IN_MEMORY + type(network).__name__


def tokenizer_of(network: Any) -> Any:
    """The one that lies where the network was loaded from."""
    if not network.name_or_path:
        raise CutawayError("This model has no name to find its tokenizer by. Pass tokenizer=… as well.")
    folder = hub.fetch_model(network.name_or_path, SILENT)
    with reading(network.name_or_path):
        return read_tokenizer(folder)
