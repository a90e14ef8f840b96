"""Generated points in a ball, and covariance descriptors of scikit-learn's handwritten digits."""

import numpy as np

from cutaway.engine.methods.dp.spaces import Space, norm

SYNTHETIC_ROWS = 100
_REACH = 1.5  # the default radius
# Fixed units for intensity and its derivatives. A unit taken from the images would not be public.
_UNITS = np.array([4.0, 2.0, 2.0, 1.0, 1.0])


def synthetic(space: Space, rows: int, random: np.random.Generator) -> np.ndarray:
    """Offsets that fill a ball near the centre. It is off centre, or the centre alone would be a fine answer."""
    direction = np.resize([0.6, -0.4, 0.7], space.dimension)
    spread = random.normal(size=(rows, space.dimension))
    spread *= (random.random(rows) ** (1 / space.dimension) / norm(spread))[:, None]
    return _REACH * (0.55 * direction / norm(direction) + 0.45 * spread)


def digit_descriptors() -> np.ndarray:
    """For each of 1,797 images, the 5×5 covariance over its pixels of I, |I_x|, |I_y|, |I_xx| and |I_yy|."""
    from sklearn.datasets import load_digits

    images = load_digits().images
    down, across = np.gradient(images, axis=(1, 2))
    channels = [images, across, down, np.gradient(across, axis=2), np.gradient(down, axis=1)]
    features = np.abs(np.stack(channels, -1)).reshape(len(images), 64, 5) / _UNITS
    features -= features.mean(1, keepdims=True)
    return features.mT @ features / 63
