"""EnsembleSHAP: word scores and a certificate from the votes of a random-subspace ensemble."""

from typing import TYPE_CHECKING

from cutaway.engine.lab.lazy import lazy_names

if TYPE_CHECKING:
    from cutaway.engine.methods.ensembleshap.certificate import certify
    from cutaway.engine.methods.ensembleshap.votes import Votes, draw_subsets

__all__ = ["Votes", "certify", "draw_subsets"]
__getattr__ = lazy_names(__name__, Votes="votes", certify="certificate", draw_subsets="votes")
