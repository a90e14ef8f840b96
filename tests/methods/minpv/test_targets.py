"""The accuracy targets, at full size."""

import pytest

from cutaway.engine import repeat, run

pytestmark = pytest.mark.slow


def test_ten_nats_in_forty_dimensions():
    means = repeat("minpv.information", seeds=range(5))["mean"]
    assert means["mi"] == pytest.approx(10, abs=0.5)
    assert means["rmse"] <= means["rmse_classifier"] / 2


@pytest.mark.parametrize(
    ("data", "slack"), [("gaussian-pairs", 0.05), ("gamma-exponential", 0.05), ("additive-noise", 0.15)]
)
def test_information_in_the_plane(data, slack):
    metrics = run("minpv.information", data=data, dimensions=2, nats=0.5).metrics
    assert metrics["mi"] == pytest.approx(metrics["mi_true"], abs=slack)
