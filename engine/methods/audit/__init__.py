"""The sampling audit: how often a model gives away a canary word when it is sampled many times."""

from typing import TYPE_CHECKING

from cutaway.engine.lab.lazy import lazy_names

if TYPE_CHECKING:
    from cutaway.engine.methods.audit.estimator import success_at

__all__ = ["success_at"]
__getattr__ = lazy_names(__name__, success_at="estimator")
