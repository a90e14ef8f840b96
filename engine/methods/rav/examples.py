"""Real data that needs no download, from the sets that ship inside scikit-learn."""

import numpy as np

from cutaway.engine.methods.rav.views import Views, as_labels

_DIRECTIONS = 8


def digits() -> Views:
    """1,797 handwritten digits (UCI; Alpaydin and Kaynak), each described in four ways."""
    from sklearn.datasets import load_digits

    loaded = load_digits()
    images = loaded.images
    down, across = np.gradient(images, axis=(1, 2))
    direction = np.round(np.arctan2(down, across) / (2 * np.pi) * _DIRECTIONS) % _DIRECTIONS
    strokes = np.hypot(down, across)[..., None] * (direction[..., None] == np.arange(_DIRECTIONS))
    views = {
        "pixels": images,
        "strokes": strokes.reshape(-1, 2, 4, 2, 4, _DIRECTIONS).sum((2, 4)),
        "outline": np.hstack([images.sum(1), images.sum(2)]),
        "frequencies": np.abs(np.fft.rfft2(images)),
    }
    return Views({name: view.reshape(len(images), -1) for name, view in views.items()}, as_labels(loaded.target))


def tumours() -> Views:
    """569 breast tumours (UCI; Wolberg, Street and Mangasarian): ten measures' mean, error and worst value."""
    from sklearn.datasets import load_breast_cancer

    loaded = load_breast_cancer()
    views = dict(zip(("mean", "error", "worst"), np.split(loaded.data, 3, axis=1), strict=True))
    return Views(views, as_labels(loaded.target_names[loaded.target]))


EXAMPLES = {"digits": digits, "tumours": tumours}
