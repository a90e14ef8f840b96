import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="session")
def paired_table(tmp_path_factory):
    path = tmp_path_factory.mktemp("minpv") / "paired.csv"
    x, noise = np.random.default_rng(0).normal(size=(2, 120))
    pd.DataFrame({"dose": x, "response": x + 0.5 * noise}).round(4).to_csv(path, index=False)
    return str(path)
