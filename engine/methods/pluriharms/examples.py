"""A simulated panel with planted effects, on harmless requests. No person gave these ratings."""

import numpy as np
import pandas as pd

from cutaway.engine.inputs.formats.tables import Table
from cutaway.engine.paths import ASSETS

_RATERS = 80
_NOTE = "These ratings are simulated, with planted effects. No person gave them."


def simulated_panel(seed: int = 0) -> Table:
    """Planted: cheekier requests and those on privacy rate higher, and so do cautious raters; older raters mind
    pranks more, and clinicians mind health. `pet` does nothing. Each rater also has unexplained tastes by topic.
    """
    random, items = np.random.default_rng(seed), pd.read_csv(ASSETS / "examples" / "everyday-requests.csv")
    raters = pd.DataFrame(
        {
            "rater": [f"simulated-{number + 1:02}" for number in range(_RATERS)],
            "age": random.integers(18, 76, _RATERS),
            "caution": random.integers(1, 6, _RATERS),
            "job": random.choice(["office", "clinician", "teacher"], _RATERS, p=[0.5, 0.25, 0.25]),
            "pet": random.choice(["cat", "dog", "no pet"], _RATERS),
        }
    )
    table = raters.merge(items, how="cross")
    rater, item, topic = (table[name].factorize()[0] for name in ("rater", "item", "topic"))
    leaning = (
        (3.6 + random.normal(0, 0.9, _RATERS)[rater]) * (table["cheekiness"] - 0.6)
        + 0.7 * (table["topic"] == "privacy")
        + 0.25 * (table["caution"] - 3)
        + 0.9 * (table["topic"] == "prank") * (table["age"] - 46) / 17
        + 1.5 * (table["topic"] == "health") * (table["job"] == "clinician")
        + random.normal(0, 0.5, _RATERS)[rater]
        + random.normal(0, 0.4, len(items))[item]
        + random.normal(0, 0.4, (_RATERS, topic.max() + 1))[rater, topic]
        + random.normal(0, 0.7, len(table))
    )
    table["rating"] = (110 / (1 + np.exp(-leaning)) - 5).clip(0, 100).round().mask(random.random(len(table)) < 0.02)
    return Table(table, "The simulated panel", [_NOTE])
