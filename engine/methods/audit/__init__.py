"""The sampling audit: how often a model gives away a canary word when it is sampled many times."""

from typing import TYPE_CHECKING

from cutaway.engine.lazy import lazy_exports

if TYPE_CHECKING:
    from cutaway.engine.methods.audit.estimator import success_at
else:
    __getattr__, __dir__ = lazy_exports(__name__)

__all__ = ["success_at"]
