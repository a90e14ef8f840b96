"""EnsembleSHAP: word scores and a certificate from the votes of a random-subspace ensemble."""

from typing import TYPE_CHECKING

from cutaway.engine.lazy import lazy_exports

if TYPE_CHECKING:
    from cutaway.engine.methods.ensembleshap.classifiers import WORD, MaskedInput, TextModel, WordModel, masked_texts
    from cutaway.engine.methods.ensembleshap.explanation import (
        Explanation,
        explain,
        explain_row,
        explain_text,
        kept_count,
    )
else:
    __getattr__, __dir__ = lazy_exports(__name__)

__all__ = [
    "WORD",
    "Explanation",
    "MaskedInput",
    "TextModel",
    "WordModel",
    "explain",
    "explain_row",
    "explain_text",
    "kept_count",
    "masked_texts",
]
