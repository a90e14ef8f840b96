"""RAV's targets, on the published sets."""

import pandas as pd
import pytest

from benchmarks.accuracy import rav as rav_accuracy


@pytest.mark.slow
def test_the_targets_on_the_published_sets(public_data):
    measured = rav_accuracy.accuracy(public_data / "multiview")
    assert measured["over_start"].min() >= -0.005 and measured["over_start"].mean() > 0
    measured = measured.loc[list(rav_accuracy.CLASSES)]
    targets = pd.Series({"NGs": 0.98, "BBCSport": 0.97, "Handwritten_fea": 0.96, "MSRC-v5": 0.80, "Cora": 0.68})
    assert (measured["acc"][targets.index] >= targets).all()
    lead = measured["acc"] - measured["acc_spectral"]
    assert lead.mean() >= 0 and lead.min() >= -0.02
    assert (rav_accuracy.shuffled_view(public_data / "multiview")["rank of weight_neighbours"] == 1).all()
