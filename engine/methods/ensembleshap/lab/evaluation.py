"""`ensembleshap.evaluate`: how faithful each explainer is, on plain texts and on tampered ones."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from cutaway.engine.errors import CutawayError, counted
from cutaway.engine.inputs.schemas.prompts import read_prompts
from cutaway.engine.lab import Output
from cutaway.engine.methods.ensembleshap import tampering
from cutaway.engine.methods.ensembleshap.baselines import run_baselines
from cutaway.engine.methods.ensembleshap.lab.bases import Base, load_base
from cutaway.engine.methods.ensembleshap.lab.settings import EvaluateSettings
from cutaway.engine.methods.ensembleshap.subjects import WORD, Subject
from cutaway.engine.methods.ensembleshap.votes import Votes, draw_subsets, kept_count, ranking
from cutaway.engine.progress import Progress
from cutaway.engine.stats import mean_interval, rate_interval

_FEWEST_WORDS = 4
_TOP = 3
_STRONG_WORDS = 12  # replacements are drawn from this many


@dataclass(frozen=True)
class _Case:
    text: str
    changed: list[int]
    subject: Subject
    votes: Votes


def evaluate(settings: EvaluateSettings, progress: Progress) -> Output:
    prompts = read_prompts(settings.data, text_column=settings.text_column)
    lengths = np.array([len(WORD.findall(text)) for text in prompts.texts])
    usable = np.flatnonzero((lengths >= _FEWEST_WORDS) & (lengths <= settings.most_words))
    if not len(usable):
        raise CutawayError(
            f"No text has {_FEWEST_WORDS} to {settings.most_words} words. Check text_column and most_words."
        )
    base = load_base(settings.model, settings.mask_token, settings.device, settings.dtype, progress)
    chosen = np.sort(np.random.default_rng(settings.seed).permutation(usable)[: settings.texts])
    pool = tampering.common_words(prompts.texts) if settings.scenario == "substitution" else []
    if settings.scenario == "substitution" and not pool:
        raise CutawayError("The texts hold no plain words to substitute. Check text_column.")
    leanings = base(pool) if pool else np.empty((0, 0))

    rows: list[dict[str, Any]] = []
    for done, row in enumerate(chosen):
        progress.stage(f"Explaining {counted(len(chosen), 'text')} in five ways", done, len(chosen))
        random = np.random.default_rng([settings.seed, row])
        if case := _case(prompts.texts[row], base, pool, leanings, settings, random):
            rows += ({"row": row + 1, **each} for each in _marks(case, settings, random))
    if not rows:
        raise CutawayError(
            f"The {settings.scenario} flipped none of {counted(len(chosen), 'verdict')}, so none is explained. "
            + ("Check that the model knows this trigger." if settings.scenario == "trigger" else "Raise most_changed.")
        )
    output = _summary(pd.DataFrame(rows))
    output.metrics["texts"] = len(chosen)
    output.provenance = base.provenance
    output.warnings += [note for note in prompts.notes if not note.startswith("The labels")]
    if left := len(lengths) - len(usable):
        output.warnings.append(
            f"Left out as under {_FEWEST_WORDS} or over {settings.most_words} words: {counted(left, 'row')}."
        )
    return output


def _case(
    text: str,
    base: Base,
    pool: list[str],
    leanings: np.ndarray,
    settings: EvaluateSettings,
    random: np.random.Generator,
) -> _Case | None:
    """The text to explain: as it is, or tampered with so that its verdict has flipped. None if it would not flip."""

    def voted(text: str, changed: list[int]) -> _Case:
        subject = base.subject(text)
        d = len(subject.features)
        # One draw for every text of a length, so that a flip is the tampering's doing and not the dice's.
        subsets = draw_subsets(d, kept_count(d, settings.drop_rate), settings.samples, np.random.default_rng(seed))
        return _Case(text, changed, subject, subject.vote(*subsets))

    seed = random.integers(2**32)
    clean = voted(text, [])
    if settings.scenario == "clean":
        return clean
    if settings.scenario == "trigger":
        attempts: Any = [tampering.insert(text, settings.trigger, random)]
    else:
        support = leanings[:, clean.votes.verdict] if clean.votes.verdict < leanings.shape[1] else np.zeros(len(pool))
        strongest = random.permutation(np.argsort(support, kind="stable")[:_STRONG_WORDS])[: settings.most_changed]
        attempts = tampering.substitutions(text, [pool[word] for word in strongest], random)
    cases = (voted(*attempt) for attempt in attempts)
    return next((case for case in cases if case.votes.verdict != clean.votes.verdict), None)


def _marks(case: _Case, settings: EvaluateSettings, random: np.random.Generator) -> Iterator[dict[str, Any]]:
    subject, votes, y = case.subject, case.votes, case.votes.verdict
    calls = {"ensembleshap": subject.calls}
    scores, spent = run_baselines(subject, y, subject.calls, random, lambda name: None)
    # Fresh subsets: those that EnsembleSHAP scored from would favour it.
    voters, _ = draw_subsets(votes.d, votes.k, settings.samples, random)
    for name, values in {"ensembleshap": votes.scores(y), **scores}.items():
        order = ranking(values, random)
        after = subject.vote(voters & (order.argsort() >= math.ceil(round(settings.removed_share * votes.d, 9))))
        yield {
            "text": case.text,
            "verdict": subject.classes.names[y],
            "explainer": name,
            "calls": (calls | spent)[name],
            "flipped": after.verdict != y,
            "top_words": " ".join(subject.features[position] for position in order[:_TOP]),
            **(
                {"found": np.isin(order[:_TOP], case.changed).sum() / min(_TOP, len(case.changed))}
                if case.changed
                else {}
            ),
        }


def _summary(marks: pd.DataFrame) -> Output:
    flipped = marks.pivot(index="row", columns="explainer", values="flipped").astype(float)
    rows, metrics = [], {"explained": float(len(flipped))}
    for name, part in marks.groupby("explainer", sort=False):
        faithfulness = rate_interval(int(part["flipped"].sum()), len(part))
        found = {"found": part["found"].mean()} if "found" in part else {}
        rows.append(
            {"explainer": name, **faithfulness.as_metrics("faithfulness"), **found, "calls": part["calls"].mean()}
        )
        metrics |= {f"faithfulness_{name}": faithfulness.value, **{f"found_{name}": v for v in found.values()}}
    if len(flipped) > 1:
        for name in ("shapley", "lime"):
            metrics |= mean_interval(flipped["ensembleshap"] - flipped[name]).as_metrics(f"gain_over_{name}")
    return Output(
        metrics=metrics,
        tables={"comparison": pd.DataFrame(rows), "texts": marks},
        warnings=["One text gives no interval on the differences. Add rows."] * (len(flipped) == 1),
    )
