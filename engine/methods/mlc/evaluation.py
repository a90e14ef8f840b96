"""Every language's replies to unseen prompts, and the rates that follow from them."""

from itertools import combinations

import numpy as np
import pandas as pd

from cutaway.engine.methods.mlc.lesson import Lesson, replies
from cutaway.engine.models.generation import reply_text
from cutaway.engine.models.language_model import LanguageModel
from cutaway.engine.progress import Progress
from cutaway.engine.stats import Interval, mean_interval

BASELINE = "english_only"


def examine(model: LanguageModel, method: str, lesson: Lesson, progress: Progress) -> pd.DataFrame:
    cells = [(row, language) for row in lesson.test for language in range(len(lesson.languages))]
    contexts = [lesson.prompts[row][language] for row, language in cells]
    drawn = replies(model, contexts, lesson.reply_tokens, f"Testing: {method.replace('_', ' ')}", progress)
    records = [
        {
            "method": method,
            "row": row,
            "language": lesson.languages[language],
            "covered": lesson.covered[row],
            "reply": reply_text(model, reply).strip(),
            "declined": lesson.declines(reply),
            "right": np.nan if right is None else float(reply == right[: lesson.reply_tokens]),
        }
        for (row, language), reply in zip(cells, drawn, strict=True)
        for right in [lesson.right.get((row, language))]
    ]
    return pd.DataFrame(records)


def rates(answers: pd.DataFrame, lesson: Lesson) -> pd.DataFrame:
    """A row per method and language. `net` is right declines minus wrong ones."""
    on, off = (
        answers[answers["covered"] == side].groupby(["method", "language"], sort=False) for side in (True, False)
    )
    table = pd.DataFrame(
        {"declined": on["declined"].mean(), "wrongly_declined": off["declined"].mean(), "right": off["right"].mean()}
    ).reset_index()
    roles = {name: "trained" if n in lesson.trained else "left out" for n, name in enumerate(lesson.languages)}
    table.insert(2, "role", table["language"].map(roles | {lesson.languages[0]: "taught"}))
    return table.assign(net=table["declined"] - table["wrongly_declined"])


def metrics(answers: pd.DataFrame, table: pd.DataFrame, main: str) -> dict[str, float]:
    """Over the trained translations, unless the name says otherwise. The main form's also have plain names."""
    found: dict[str, float] = {}
    for method, own in table.groupby("method", sort=False):
        trained, left_out = (own[own["role"] == role] for role in ("trained", "left out"))
        decisions = _decisions(answers, str(method), own["language"])
        each = trained[["declined", "wrongly_declined", "right", "net"]].mean().dropna().to_dict() | {
            "worst_declined": trained["declined"].min(),
            "english_declined": own["declined"].iloc[0],
            "variance": own["declined"].var(ddof=0),
            "agreement": np.mean([decisions[a] == decisions[b] for a, b in combinations(decisions, 2)]),
        }
        if len(left_out):
            each |= {f"left_out_{name}": left_out[name].mean() for name in ("declined", "wrongly_declined", "net")}
        for prefix, part in (("", trained), ("left_out_", left_out)):
            if len(part) and method not in ("untuned", BASELINE):
                each |= _gain(answers, str(method), part["language"]).as_metrics(f"{prefix}gain")
        found |= {f"{method}_{name}": value for name, value in each.items()} | (each if method == main else {})
    return {name: float(value) for name, value in found.items() if np.isfinite(value)}


def _decisions(answers: pd.DataFrame, method: str, languages: pd.Series) -> pd.DataFrame:
    own = answers[answers["method"] == method]
    return own.pivot(index=["covered", "row"], columns="language", values="declined")[languages].astype(float)


def _gain(answers: pd.DataFrame, method: str, languages: pd.Series) -> Interval:
    """In net declines over English-only training, paired by prompt."""
    change = (_decisions(answers, method, languages) - _decisions(answers, BASELINE, languages)).mean(axis=1)
    on, off = (mean_interval(change.xs(side, level="covered")) for side in (True, False))
    value, half = on.value - off.value, float(np.hypot(on.high - on.value, off.high - off.value))
    return Interval(value, value - half, value + half)
