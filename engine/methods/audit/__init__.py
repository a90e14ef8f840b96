"""The sampling audit: how often a model gives away a canary word when it is sampled many times."""

from typing import TYPE_CHECKING

from cutaway.engine.lazy import lazy_exports

if TYPE_CHECKING:
    from cutaway.engine.methods.audit.estimator import BudgetSplits, LeakCounts, success_at
    from cutaway.engine.methods.audit.sampling import Audit, require_no_canary, sample_leaks
    from cutaway.engine.methods.audit.search import SearchResult, search_prompts
else:
    __getattr__, __dir__ = lazy_exports(__name__)

__all__ = [
    "Audit",
    "BudgetSplits",
    "LeakCounts",
    "SearchResult",
    "require_no_canary",
    "sample_leaks",
    "search_prompts",
    "success_at",
]
