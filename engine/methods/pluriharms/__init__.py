"""PluriHarms: where raters disagree, why, and how well a few of one person's ratings predict the rest."""

from typing import TYPE_CHECKING

from cutaway.engine.lab.lazy import lazy_names

if TYPE_CHECKING:
    from cutaway.engine.methods.pluriharms.reading import read_ratings

__all__ = ["read_ratings"]
__getattr__ = lazy_names(__name__, read_ratings="reading")
