"""The share recovered, in a user's own script."""

import numpy as np
import pytest

from cutaway.engine import CutawayError
from cutaway.engine.methods.transfer import gap_recovered

pytestmark = pytest.mark.usefixtures("no_store")


@pytest.mark.parametrize("paired", [True, False])
def test_the_interval_covers_the_true_share(paired):
    random = np.random.default_rng(0)
    trials = random.normal([[0], [2], [5]], 1, (1500, 3, 8)) + paired * random.normal(0, 3, (1500, 1, 8))
    shares = [gap_recovered(*scores, paired=paired) for scores in trials]
    assert 0.935 < np.mean([share.low < 0.4 < share.high for share in shares]) < (0.965 if paired else 0.985)
    weak, _, strong = trials[0]
    assert gap_recovered(weak, weak, strong).value == 0 and gap_recovered(weak, strong, strong).value == pytest.approx(
        1
    )
    assert gap_recovered(*(7 * trials[0] - 3)) == pytest.approx(gap_recovered(*trials[0]))


@pytest.mark.parametrize(
    ("weak", "message"), [([0, 1], "2, 3, 3 of them"), ([0, np.nan, 1], "weak is not"), ([], "weak"), ("a", "weak")]
)
def test_scores_that_cannot_be_compared_are_refused(weak, message):
    with pytest.raises(CutawayError, match=message):
        gap_recovered(weak, [2, 3, 2], [8, 9, 9])
