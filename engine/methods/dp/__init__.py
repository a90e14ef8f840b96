"""Exponential-wrapped mechanisms: differential privacy on Hadamard manifolds."""

from typing import TYPE_CHECKING

from cutaway.engine.lazy import lazy_exports

if TYPE_CHECKING:
    from cutaway.engine.methods.dp.accounting import Guarantee, Ledger
    from cutaway.engine.methods.dp.mechanism import Mechanism, Release, private_mean
    from cutaway.engine.methods.dp.spaces import SPACES, Chart, Space, from_triangles
else:
    __getattr__, __dir__ = lazy_exports(__name__)

__all__ = ["SPACES", "Chart", "Guarantee", "Ledger", "Mechanism", "Release", "Space", "from_triangles", "private_mean"]
