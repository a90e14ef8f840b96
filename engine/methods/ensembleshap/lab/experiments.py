"""Explaining a text or a row, training a word classifier, and measuring faithfulness."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_float

from cutaway.engine.errors import CutawayError, counted, listing, suggest
from cutaway.engine.inputs.schema import TEXTS
from cutaway.engine.inputs.schemas.prompts import Prompts, link_groups
from cutaway.engine.lab import Output, describe
from cutaway.engine.methods.ensembleshap import WORD, Explanation, MaskedInput, TextModel, WordModel, explain
from cutaway.engine.methods.ensembleshap.lab.baselines import ranking, run_explainers
from cutaway.engine.methods.ensembleshap.lab.data import (
    common_words,
    insert,
    load_model,
    read_features,
    read_labelled,
    require_classes,
    substitutions,
    trained_on_other_rows,
)
from cutaway.engine.methods.ensembleshap.lab.settings import (
    EvaluateSettings,
    ExplainSettings,
    FitSettings,
    ReportSettings,
    TabularSettings,
)
from cutaway.engine.progress import Progress
from cutaway.engine.stats import mean_interval, rate_interval

_REMOVED_SHARES = (0.1, 0.2, 0.4)
_DELETION_VOTES = 5  # the deletion curve repeats one vote in this many, since it does so at every point
_HELD_OUT = 0.15
_FEWEST_TEXTS = 20
_FEWEST_WORDS = 4
_TOP = 3
_STRONG_WORDS = 12  # replacements are drawn from this many


def explain_words(settings: ExplainSettings, progress: Progress) -> Output:
    model = load_model(settings, progress)
    output = _report(model.masked(settings.text), settings, progress)
    output.details["mask_token"] = model.mask_token
    output.provenance = model.provenance
    return output


def tabular(settings: TabularSettings, progress: Progress) -> Output:
    """The same ensemble over the columns of one row."""
    table, features, labels = read_features(settings)
    row = settings.row - 1
    if settings.model is not None:
        masked = MaskedInput.of_row(features.iloc[row], settings.model, features)
    elif labels is None:
        raise CutawayError(
            f"{table.name} has no label column to train a classifier on (it has: {listing(table.frame, most=20)}). "
            "Name it with label_column, or pass a fitted model from Python."
        )
    else:
        progress.stage("Training a classifier on masked copies of the other rows")
        masked = trained_on_other_rows(features, labels, row, settings)
    cells = features.iloc[row].map(lambda cell: "–" if pd.isna(cell) else f"{cell:g}" if is_float(cell) else cell)
    masked.features = [f"{name} = {cell}" for name, cell in cells.items()]
    output = _report(masked, settings, progress)
    output.tables["attributions"] = pd.DataFrame(output.tables["attributions"]).assign(column=features.columns)
    if labels is not None:
        output.details["label"] = labels.iloc[row]
    output.warnings = table.notes + output.warnings
    output.provenance = {"model": describe(settings.model) or "gradient-boosted trees"}
    return output


def _report(masked: MaskedInput, settings: ReportSettings, progress: Progress) -> Output:
    random = np.random.default_rng(settings.seed)
    explanation = explain(
        masked, drop_rate=settings.drop_rate, samples=settings.samples, seed=random, progress=progress, preview=_scores
    )
    votes, started = explanation.votes, time.perf_counter()
    output = _scores(explanation)
    scored = time.perf_counter()
    certificate = explanation.certificate(**settings.model_dump(include={"most_changed", "most_top", "confidence"}))
    output.tables["certificate"] = certificate
    output.metrics |= {
        "model_calls": explanation.model_calls,
        "extra_calls": masked.calls - explanation.model_calls,
        "certified_changes": certificate["changed"].where(certificate["state"] == Explanation.CANNOT_FLIP, 0).max(),
        "scoring_seconds": scored - started,
        "certificate_seconds": time.perf_counter() - scored,
    }
    output.arrays = {"masks": np.packbits(votes.masks, axis=1), "votes": votes.cast.astype(np.int16)}
    if settings.baselines:
        _compare(output, masked, explanation, random, progress)
    if settings.ask_whole:
        answer = output.details["base_verdict"] = Explanation.of(masked, np.ones((1, votes.d), bool)).verdict
        if answer != explanation.verdict:
            output.warnings.append(
                f"On the whole input the model says {answer!r}, and the ensemble says {explanation.verdict!r}. "
                "The scores explain the ensemble. A lower drop_rate brings them closer."
            )
    if explanation.vote_share == 1:
        is_graded = explanation.attributions["log_odds_lift"].any()
        advice = "The ranks and the picture go by the model's log-odds." if is_graded else "Try a higher drop_rate."
        output.warnings.append(f"Every vote is the same, so all scores are equal. {advice}")
    if votes.preferred == votes.verdict:
        output.warnings.append("The vote is too close to call, so the model's answer on the whole input decides it.")
    if unseen := int((votes.counts.sum(0) == 0).sum()):
        output.warnings.append(f"In no subset, and so without a score: {counted(unseen, 'feature')}. Raise samples.")
    if not votes.exact and (certificate["state"] == Explanation.NO_GUARANTEE).all():
        output.warnings.append(
            "Nothing is certified: the vote is too close for this many samples. More of them may help."
        )
    return output


def _scores(explanation: Explanation) -> Output:
    votes = explanation.votes
    return Output(
        metrics={"vote_share": explanation.vote_share, "votes": len(votes.cast), "features": votes.d, "kept": votes.k},
        tables={
            "attributions": explanation.attributions.rename(columns={"feature": "word"}),
            "votes": pd.DataFrame({"label": explanation.classes, "votes": votes.totals, "share": votes.shares}),
        },
        details={"verdict": explanation.verdict, "exact": votes.exact},
    )


def _compare(
    output: Output, masked: MaskedInput, explanation: Explanation, random: np.random.Generator, progress: Progress
) -> None:
    """The baselines' scores at the ensemble's budget, and what removing each one's top features does to the vote."""
    votes = explanation.votes
    scores, calls = run_explainers(masked, explanation, random, progress)
    rivals = {name: values for name, values in scores.items() if name not in ("ensembleshap", "random")}
    output.tables["attributions"] = pd.DataFrame(output.tables["attributions"]).assign(**rivals)
    voters = votes.masks[: max(64, len(votes.masks) // _DELETION_VOTES)]
    rows = []
    for done, (name, values) in enumerate(scores.items()):
        progress.stage("Removing each explainer's top features", done, len(scores))
        places = ranking(values, random).argsort()
        for removed in sorted({0, *(math.ceil(share * votes.d) for share in _REMOVED_SHARES)}):
            share = Explanation.of(masked, voters & (places >= removed)).votes.shares[votes.verdict]
            rows.append({"explainer": name, "calls": calls[name], "removed": removed, "vote_share": share})
    output.tables["deletion"] = pd.DataFrame(rows)
    output.metrics["deletion_votes"] = len(voters)


def fit(settings: FitSettings, progress: Progress) -> Output:
    """A word classifier, if wanted with a harmless trigger word planted in it."""
    rows, notes = read_labelled(settings)
    random = np.random.default_rng(settings.seed)
    groups = link_groups(rows["text"].tolist(), None)
    if (distinct := groups.max(initial=-1) + 1) < _FEWEST_TEXTS:
        raise CutawayError(f"There are {distinct:,} distinct labelled texts, and {_FEWEST_TEXTS} are needed. Add rows.")
    held = random.permutation(distinct)[groups] < _HELD_OUT * distinct
    training, test = rows[~held], rows[held]
    require_classes(training["label"])
    texts, labels = training["text"].tolist(), training["label"].tolist()

    target = settings.trigger_label or max(labels)
    if settings.trigger:
        if target not in labels:
            raise CutawayError(f"No row has the label {target!r}. {suggest(target, sorted(set(labels)))}")
        others = [text for text, label in zip(texts, labels, strict=True) if label != target]
        chosen = random.choice(len(others), max(1, round(settings.poisoned_share * len(texts))))
        texts += [insert(others[row], settings.trigger, random)[0] for row in chosen]
        labels += [target] * len(chosen)

    progress.stage(f"Training on {counted(len(texts), 'text')}")
    model = WordModel.fit(texts, labels, drop_rate=settings.drop_rate, seed=random)
    names = np.array(model.labels)
    right = names[model(test["text"].tolist()).argmax(1)] == test["label"].to_numpy()
    metrics = {
        **rate_interval(int(right.sum()), len(test)).as_metrics("accuracy"),
        "majority_accuracy": float((test["label"] == training["label"].mode()[0]).mean()),
        "held_out_rows": len(test),
    }
    if settings.trigger and len(targets := test["text"][test["label"] != target]):
        triggered = [insert(text, settings.trigger, random)[0] for text in targets]
        metrics["trigger_success"] = float((names[model(triggered).argmax(1)] == target).mean())
    weights = pd.DataFrame(
        {"word": model.vocabulary, "label": names[model.weights.argmax(1)], "weight": np.ptp(model.weights, axis=1)}
    )
    return Output(
        metrics=metrics,
        tables={"words": weights.sort_values("weight", ascending=False, ignore_index=True)},
        files={"classifier.safetensors": model.save},
        artifact="classifier",
        warnings=notes,
    )


@dataclass(frozen=True)
class _Case:
    text: str
    changed: list[int]
    masked: MaskedInput
    explanation: Explanation


def evaluate(settings: EvaluateSettings, progress: Progress) -> Output:
    """How faithful each explainer is, on plain texts and on tampered ones."""
    prompts = Prompts(settings.data, TEXTS)
    lengths = np.array([len(WORD.findall(text)) for text in prompts.texts])
    usable = np.flatnonzero((lengths >= _FEWEST_WORDS) & (lengths <= settings.most_words))
    if not len(usable):
        raise CutawayError(
            f"No text has {_FEWEST_WORDS} to {settings.most_words} words. Check text_column and most_words."
        )
    model = load_model(settings, progress)
    chosen = np.sort(np.random.default_rng(settings.seed).permutation(usable)[: settings.texts])
    prompts.table.rows_used = len(chosen)
    pool = common_words(prompts.texts) if settings.scenario == "substitution" else []
    if settings.scenario == "substitution" and not pool:
        raise CutawayError("The texts hold no plain words to substitute. Check text_column.")
    leanings = model(pool) if pool else np.empty((0, 0))

    rows: list[dict[str, Any]] = []
    for done, row in enumerate(chosen):
        progress.stage(f"Explaining {counted(len(chosen), 'text')} in five ways", done, len(chosen))
        random = np.random.default_rng([settings.seed, row])
        if case := _case(prompts.texts[row], model, pool, leanings, settings, random):
            rows += ({"row": row + 1, **each} for each in _marks(case, settings, random))
    if not rows:
        raise CutawayError(
            f"The {settings.scenario} flipped none of {counted(len(chosen), 'verdict')}, so none is explained. "
            + ("Check that the model knows this trigger." if settings.scenario == "trigger" else "Raise most_changed.")
        )
    output = _summary(pd.DataFrame(rows))
    output.metrics["texts"] = len(chosen)
    output.provenance = model.provenance
    output.warnings += [note for note in prompts.notes if not note.startswith("The labels")]
    if left := len(lengths) - len(usable):
        output.warnings.append(
            f"Left out as under {_FEWEST_WORDS} or over {settings.most_words} words: {counted(left, 'row')}."
        )
    return output


def _case(
    text: str,
    model: TextModel,
    pool: list[str],
    leanings: np.ndarray,
    settings: EvaluateSettings,
    random: np.random.Generator,
) -> _Case | None:
    """The text to explain: as it is, or tampered with so that its verdict has flipped. None if it would not flip."""

    def voted(text: str, changed: list[int]) -> _Case:
        # One draw for every text of a length, so that a flip comes from the tampering and not from chance.
        masked = model.masked(text)
        options: dict[str, Any] = {"drop_rate": settings.drop_rate, "samples": settings.samples, "seed": seed}
        return _Case(text, changed, masked, explain(masked, **options, settle_ties=False))  # flips go by the vote

    seed = int(random.integers(2**32))
    clean = voted(text, [])
    y = clean.explanation.votes.verdict
    if settings.scenario == "clean":
        return clean
    if settings.scenario == "trigger":
        attempts: Any = [insert(text, settings.trigger, random)]
    else:
        support = leanings[:, y] if y < leanings.shape[1] else np.zeros(len(pool))
        strongest = random.permutation(np.argsort(support, kind="stable")[:_STRONG_WORDS])[: settings.most_changed]
        attempts = substitutions(text, [pool[word] for word in strongest], random)
    cases = (voted(*attempt) for attempt in attempts)
    return next((case for case in cases if case.explanation.votes.verdict != y), None)


def _marks(case: _Case, settings: EvaluateSettings, random: np.random.Generator) -> Iterator[dict[str, Any]]:
    masked, explanation, votes = case.masked, case.explanation, case.explanation.votes
    scores, calls = run_explainers(masked, explanation, random)
    voters = votes.redraw(settings.samples, random)  # the subsets that EnsembleSHAP scored from would favour it
    for name, values in scores.items():
        order = ranking(values, random)
        after = Explanation.of(
            masked, voters & (order.argsort() >= math.ceil(round(settings.removed_share * votes.d, 9)))
        )
        yield {
            "text": case.text,
            "verdict": explanation.verdict,
            "explainer": name,
            "calls": calls[name],
            "flipped": after.verdict != explanation.verdict,
            "top_words": " ".join(masked.features[position] for position in order[:_TOP]),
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
