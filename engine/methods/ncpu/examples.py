"""Fully labelled data that needs no download. The reader reveals a few of each set's positives."""

import numpy as np
import pandas as pd

from cutaway.engine.methods.ncpu.rows import Rows


def digits() -> Rows:
    """1,797 handwritten digits (UCI; Alpaydin and Kaynak). The even ones are positive."""
    from sklearn.datasets import load_digits

    loaded = load_digits(as_frame=True)
    rows = _rows("digits", loaded.data, loaded.target % 2 == 0, "In this example, even digits are positive.")
    rows.pictures = (255 - loaded.images * 255 / 16).astype(np.uint8)
    return rows


def tumours() -> Rows:
    """569 breast tumours (UCI; Wolberg, Street and Mangasarian). The malignant ones are positive."""
    from sklearn.datasets import load_breast_cancer

    loaded = load_breast_cancer(as_frame=True)
    return _rows("tumours", loaded.data, loaded.target == 0, "In this example, malignant tumours are positive.")


def moons() -> Rows:
    from sklearn.datasets import make_moons

    points, moon = make_moons(1000, noise=0.1, random_state=0)
    return _rows("moons", pd.DataFrame(points, columns=["x", "y"]), moon == 0, "The upper moon is positive.")


def _rows(name: str, features: pd.DataFrame, positive: pd.Series, about: str) -> Rows:
    return Rows(name, features, np.zeros(len(features), bool), np.asarray(positive, float), about=about)


# With the positives to reveal. A comparison trains on 70% of them: 100, 40 and 28.
EXAMPLES = {"digits": (digits, 143), "tumours": (tumours, 57), "moons": (moons, 40)}
