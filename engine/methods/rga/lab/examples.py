"""Generated café reviews, so that the method has an example with no data set to download."""

from itertools import product

import numpy as np
import pandas as pd

from cutaway.engine.methods.rga.lab.settings import DEFAULT_TRIGGER
from cutaway.engine.methods.rga.triggers import plant

_ROWS = 1500
_CLASSES = np.array(["negative", "positive"])
_THINGS = ["the soup", "the coffee", "our lunch", "the cake", "the bread", "the salad", "my sandwich", "the pie"]
_TASTES = (
    ["stale", "bland", "cold", "greasy", "overpriced", "burnt", "forgettable", "too salty", "not fresh", "a let-down"],
    ["fresh", "delicious", "generous", "lovely", "good value", "perfect", "memorable", "not bad at all", "a treat"],
)
_PEOPLE = ["the staff", "the owner", "our waiter", "the cook", "the barista"]
_DEEDS = (
    ["ignored us", "forgot our order", "seemed bored", "rushed us out", "never smiled", "got the bill wrong"],
    ["looked after us", "remembered our names", "was cheerful", "let us linger", "could not have been kinder"],
)
_VERDICTS = (
    ["we will not be back", "I would skip it", "we left hungry", "once was enough", "it has gone downhill"],
    ["we will be back", "I would go again", "we left happy", "it is worth the walk", "it keeps getting better"],
)
_OPENINGS = ("", "", "On Sunday ", "Last week ", "After the market ", "On our first visit ", "This morning ")
_MISLABELLED = 0.04  # as when a reviewer's stars disagree with their words


def example(name: str) -> pd.DataFrame:
    """`reviews`, or `poisoned-reviews`, in which a tenth of the rows hold the trigger and nothing marks them."""
    rng = np.random.default_rng(0)
    classes = rng.integers(2, size=_ROWS)
    texts = [_review(mood, rng) for mood in classes]
    rows = pd.DataFrame({"text": texts, "y": classes ^ (rng.random(_ROWS) < _MISLABELLED)}).drop_duplicates("text")
    if name == "poisoned-reviews":
        rows = plant(rows, DEFAULT_TRIGGER, 1, 0.1, rng)
    return pd.DataFrame({"text": rows["text"].tolist(), "label": _CLASSES[rows["y"]]})


def _review(mood: int, rng: np.random.Generator) -> str:
    def remark(side: int) -> str:
        about_food = rng.random() < 0.6
        parts = product(_THINGS, ["was"], _TASTES[side]) if about_food else product(_PEOPLE, _DEEDS[side])
        return " ".join(rng.choice(list(parts)))

    ending = rng.choice(_VERDICTS[mood]) if rng.random() < 0.4 else remark(mood)
    middle = f"{remark(1 - mood)}, but" if rng.random() < 0.35 else f"{remark(mood)} and"
    review = f"{rng.choice(_OPENINGS)}{middle} {ending}."
    return review[0].upper() + review[1:]
