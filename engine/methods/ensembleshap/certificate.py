"""If t replaced features flip the verdict, how many of them must be among the top e of the new explanation?

Only subsets that touch a replaced feature can change their vote. With a_i = Pr(i in z and h(z) = c) for the new
verdict c, the touched subsets must give c a share q, which lifts the replaced features' a above the others'.
"""

from dataclasses import replace
from math import comb

import numpy as np
import pandas as pd

from cutaway.engine.methods.ensembleshap.votes import Votes

CANNOT_FLIP, WILL_SHOW, NO_GUARANTEE = "cannot flip", "will show", "no guarantee"
_SLACK = 1e-9  # rounding must never decide a tie in the certificate's favour


def certify(
    votes: Votes, most_changed: int = 5, most_top: int = 10, confidence: float = 0.99, *, closed: bool = True
) -> pd.DataFrame:
    """A row for each t (`changed`) and e (`top`): the `state`, the r that is `certified`, and the `rate` r / t.

    With sampled votes, all rows hold together with the given confidence. If the classifier may have classes
    that were never seen, `closed` is False.
    """
    if not closed:
        votes = replace(votes, classes=votes.classes + 1)
    d, k, y = votes.d, votes.k, votes.verdict
    error = (1 - confidence) / (2 * votes.classes * (d + 1))
    p_low, p_high = votes.share_bounds(error)
    a_low, a_high = (np.sort(bound * k / d, axis=1) for bound in votes.conditional_bounds(error))
    rivals = [c for c in range(votes.classes) if c != y]
    is_clear = votes.exact or all(p_low[y] > p_high[c] for c in rivals)

    rows = []
    for t in range(1, min(most_changed, d) + 1):
        touched = touching(d, k, t)
        to_win = max(closed / votes.classes, p_low[y] - touched)
        needed = {c: max(0.0, to_win - p_high[c] + a_low[c, t - 1]) for c in rivals}
        in_reach = [c for c in rivals if max(needed[c], (p_low[y] - p_high[c]) / 2) <= touched + _SLACK]
        for e in range(1, min(most_top, d) + 1):
            shown = [
                r
                for r in range(1, min(t, e) + 1)
                if is_clear and all(_must_show(a_high[c, ::-1], needed[c], k, t, e, r) for c in in_reach)
            ]
            r = max(shown, default=0)
            state = CANNOT_FLIP if is_clear and not in_reach else WILL_SHOW if r else NO_GUARANTEE
            certified = np.nan if state == CANNOT_FLIP else float(r)
            rows.append({"changed": t, "top": e, "state": state, "certified": certified, "rate": certified / t})
    return pd.DataFrame(rows)


def touching(d: int, k: int, t: int) -> float:
    """D_t: the share of subsets that hold any of t given features."""
    return 1 - comb(d - t, k) / comb(d, k)


def _must_show(a: np.ndarray, q_min: float, k: int, t: int, e: int, r: int) -> bool:
    """Whether the r-th best replaced feature must beat all but e - r unchanged ones. `a` descends."""
    d, m = len(a), e - r + 1
    if m > d - t:  # too few unchanged features to crowd it out
        return True

    def floor(q: float) -> float:
        return (q - touching(d, k, r - 1)) / (t - r + 1) - _SLACK

    gain_of_one = k / d * touching(d - 1, k - 1, t)
    if floor(q_min) > a[m - 1] + gain_of_one:
        return True
    # m unchanged features share their gain, as a touched subset holds k - 1 of them at most. It is linear in q.
    return all(floor(q) > a[:m].mean() + (k - 1) * q / m for q in (q_min, touching(d, k, t)))
