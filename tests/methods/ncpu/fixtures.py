import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="session")
def positives_table(tmp_path_factory):
    """Two well-parted clouds. Of the 60 positives, 20 are known."""
    random, positive = np.random.default_rng(0), np.arange(150) % 5 < 2
    table = pd.DataFrame(random.normal(3.0 * positive[:, None], 1, (150, 4)).round(3), columns=list("abcd"))
    table["labeled"], table["label"] = (positive & (np.arange(150) < 50)).astype(int), positive.astype(int)
    path = tmp_path_factory.mktemp("data") / "positives.csv"
    table.to_csv(path, index=False)
    return str(path)
