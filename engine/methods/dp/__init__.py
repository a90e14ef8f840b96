"""Exponential-wrapped mechanisms: differential privacy on Hadamard manifolds."""

from typing import TYPE_CHECKING

from cutaway.engine.lab.lazy import lazy_names

if TYPE_CHECKING:
    from cutaway.engine.methods.dp.ledger import Ledger

__all__ = ["Ledger"]
__getattr__ = lazy_names(__name__, Ledger="ledger")
