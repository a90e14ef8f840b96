"""The accuracy targets, at full size."""

import pytest

from cutaway.engine import repeat

pytestmark = pytest.mark.slow


def test_digits_beat_nnpu_and_come_near_the_ceiling():
    means = repeat("ncpu.fit", seeds=range(5))["mean"]
    assert means["accuracy_nnpu"] < means["accuracy"] >= means["accuracy_supervised"] - 0.03


def test_tumours_are_far_above_naive():
    means = repeat("ncpu.fit", seeds=range(5), data="tumours")["mean"]
    assert means["accuracy"] >= max(0.93, means["accuracy_naive"] + 0.2)
