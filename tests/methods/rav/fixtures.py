import numpy as np
import pandas as pd
import pytest

from cutaway.engine import run


def blobs(rows=90, widths=(4, 6, 5), clusters=3, seed=0, noise=0.5):
    """Views in which the clusters are known."""
    random = np.random.default_rng(seed)
    labels = np.arange(rows) % clusters
    return [
        (2 * random.normal(size=(clusters, w)))[labels] + noise * random.normal(size=(rows, w)) for w in widths
    ], labels


@pytest.fixture(scope="session")
def wide_table(tmp_path_factory):
    views, labels = blobs()
    columns = {f"{name}_{n}": view[:, n] for name, view in zip("abc", views, strict=True) for n in range(view.shape[1])}
    path = tmp_path_factory.mktemp("rav") / "wide.csv"
    pd.DataFrame({"id": [f"s{n}" for n in range(90)], **columns, "label": labels}).to_csv(path, index=False)
    return str(path)


@pytest.fixture(scope="session")
def tiny_clustering(home, wide_table):
    return "run:" + run("rav.cluster", data=wide_table, clusters=3, epochs=4).id
