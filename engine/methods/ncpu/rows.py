"""What NcPU learns from, once it is read."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from cutaway.engine.inputs.formats.images import Images


@dataclass
class Rows:
    name: str
    features: pd.DataFrame  # numbers, with NaN where one is missing; no columns if there are only texts or images
    labeled: np.ndarray  # True for a known positive
    truth: np.ndarray | None = None  # 1, 0, or NaN where it is not known
    shown: pd.DataFrame = field(default_factory=pd.DataFrame)  # ids, text and file names, for the output
    texts: list[str] | None = None
    images: Images | None = None
    pictures: np.ndarray | None = None  # uint8 thumbnails of an example
    notes: list[str] = field(default_factory=list)
    about: str = ""  # what an example counts as positive

    def __str__(self) -> str:
        parts = [f"{self.features.shape[1]:,} columns of numbers"] * bool(self.features.shape[1])
        parts += ["text"] * (self.texts is not None) + ["images"] * (self.images is not None)
        return (
            f"{self.labeled.sum():,} known positives and {(~self.labeled).sum():,} unlabelled rows, with "
            f"{' and '.join(parts)}, {'without' if self.truth is None else 'and'} true labels."
        )
