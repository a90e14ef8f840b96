"""Exponential-wrapped mechanisms: differential privacy on Hadamard manifolds."""

from typing import TYPE_CHECKING

from cutaway.engine.lazy import lazy_exports

if TYPE_CHECKING:
    from cutaway.engine.methods.dp.lab.ledger import Ledger
else:
    __getattr__, __dir__ = lazy_exports(__name__)

__all__ = ["Ledger"]
