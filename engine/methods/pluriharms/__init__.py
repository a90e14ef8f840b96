"""PluriHarms: where raters disagree, why, and how well a few of one person's ratings predict the rest."""

from typing import TYPE_CHECKING

from cutaway.engine.lazy import lazy_exports

if TYPE_CHECKING:
    from cutaway.engine.methods.pluriharms.agreement import item_agreement, krippendorff_alpha, mean_correlation
    from cutaway.engine.methods.pluriharms.crowd import Crowd
    from cutaway.engine.methods.pluriharms.effects import (
        SMALLEST_GROUP,
        Analysis,
        encode_terms,
        fit_effects,
        trait_groups,
    )
    from cutaway.engine.methods.pluriharms.estimator import PluriHarms
else:
    __getattr__, __dir__ = lazy_exports(__name__)

__all__ = [
    "SMALLEST_GROUP",
    "Analysis",
    "Crowd",
    "PluriHarms",
    "encode_terms",
    "fit_effects",
    "item_agreement",
    "krippendorff_alpha",
    "mean_correlation",
    "trait_groups",
]
