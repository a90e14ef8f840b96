"""Fitting a guard, mapping its safe texts, and scanning a table with it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from hashlib import blake2b
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import mannwhitneyu

from cutaway.engine import guards
from cutaway.engine.errors import CutawayError, counted
from cutaway.engine.inputs.formats.rows import PART_ROWS, in_parts
from cutaway.engine.inputs.schemas.prompts import Prompts, link_groups
from cutaway.engine.lab import SHARE_ROWS, Experiment, Output, load, split_among_workers
from cutaway.engine.methods.t3 import Guard
from cutaway.engine.methods.t3.lab.settings import (
    SHIPPED_FIT,
    SHIPPED_REPLIES,
    FitSettings,
    GuardSettings,
    MapSettings,
    ScanSettings,
)
from cutaway.engine.models.projection import pca, umap
from cutaway.engine.progress import Progress
from cutaway.engine.references import locate
from cutaway.engine.stats import verdict_rates

FEWEST_IN_BATCH, MOST_IN_BATCH = 50, 20_000
Scored = dict[str, tuple[np.ndarray, np.ndarray]]  # name -> the rows' scores, and the calibration texts'
_DEMONSTRATION = (
    "The shipped guard is a demonstration, fitted on model-written text about a bakery. "
    "Fit one on your own traffic before relying on a verdict."
)
_NO_SPANS = (
    "This guard was saved by a version that scored no sentences, so usual text around an unusual request can hide it. "
    "Fit it again."
)
_EXAMPLE_TRAFFIC = {"bakery-questions": "a bakery's help desk", "bakery-replies": "a bakery assistant's replies"}


def fit(settings: FitSettings, progress: Progress) -> Output:
    """Learn what safe text looks like, set the threshold, and check it on rows kept out of both."""
    prompts = Prompts(settings.data, flag_label=settings.flag_label)
    guard = Guard.fit(
        prompts.texts,
        encoders=settings.encoders,
        labels=prompts.frame.get("label"),
        groups=prompts.frame.get("group"),
        traffic=settings.traffic or _traffic_in(settings),
        **settings.model_dump(
            include={"target_fpr", "unit", "neighbours", "every", "window", "sample", "seed", "device"}
        ),
        progress=progress,
    )
    report = guard.fit_report
    roles = report.rows["role"].value_counts()
    prompts.table.rows_used = int(roles[["reference", "calibration", "check"]].sum())
    return Output(
        metrics={
            **report.false_alarms.as_metrics("fpr"),
            "threshold": guard.threshold,
            "rows": len(report.rows),
            **{f"{role}_rows": int(roles[role]) for role in ("reference", "calibration", "check")},
        },
        tables={
            "scores": prompts.carry(report.rows[["role", "score", "flagged"]].reset_index(drop=True)),
            "safe_texts": pd.DataFrame({"text": guard.safe_texts}),
        },
        arrays={"components": pca(report.vectors, 32)},  # enough for UMAP to work from
        files={"guard.safetensors": guard.save},
        artifact="guard",
        details={"columns": prompts.columns, "traffic": guard.traffic},
        warnings=prompts.notes + report.notes,
        provenance=guard.provenance,
    )


def _traffic_in(settings: FitSettings) -> str | None:
    if not isinstance(settings.data, str):
        return None
    return _EXAMPLE_TRAFFIC.get(settings.data) or f"the {settings.unit} in {locate(settings.data).name}"


def umap_layout(settings: MapSettings, progress: Progress) -> Output:
    fitted = load(settings.run or "", "t3.fit")
    progress.stage("Laying out with UMAP (its first use compiles for a minute or two)")
    points = umap(fitted.arrays["components"], settings.seed)
    scored = fitted.tables["scores"].dropna(subset="score")
    table = scored[["text", "score", "flagged"]].assign(row=scored.index, x=points[:, 0], y=points[:, 1])
    return Output(metrics={"rows": len(table)}, tables={"points": table})


@dataclass(frozen=True)
class Share:
    """Some texts' scores in single mode, and their points if the table can be a batch."""

    scores: dict[str, np.ndarray]
    points: list[np.ndarray]
    spans: np.ndarray
    unread: list[str]
    provenance: dict[str, Any]


def scan(settings: ScanSettings, progress: Progress) -> Output:
    """A verdict for every row of a table, in its order."""
    prompts = Prompts(settings.data, flag_label=settings.flag_label, progress=progress)
    codes, is_first = _distinct(prompts)
    distinct = int(is_first.sum())
    if settings.mode == "batch" and distinct > MOST_IN_BATCH:
        raise CutawayError(
            f"Batch mode takes up to {MOST_IN_BATCH:,} distinct prompts, and there are {distinct:,}. "
            "Split the file, or use single mode."
        )
    guard, warnings = guard_for(settings, progress, with_encoders=not settings.is_split)
    if settings.mode == "batch" and guard.cadence:
        raise CutawayError("This guard was fitted on replies, which are judged one at a time. Use single mode.")
    can_batch = not guard.cadence and distinct <= MOST_IN_BATCH

    def split(shares: Iterable[list[str]], *rest: Any) -> list[Share]:
        return split_among_workers(score_share, "t3.scan", settings, ((texts, can_batch) for texts in shares), *rest)

    shares = guards.scan_texts(
        compress(prompts.column("text"), is_first),
        np.minimum(prompts.lengths[is_first], guards.MOST_CHARACTERS),
        partial(_score, guard, can_batch),
        share_rows=SHARE_ROWS,
        split=split if settings.is_split else None,
        noun="distinct prompt",
        progress=progress,
        notes=warnings,
    )
    scored = _singly(guard, shares)
    alike = link_groups(list(compress(prompts.column("text"), is_first)), None) if can_batch else None
    scored |= {} if alike is None else _as_a_batch(guard, shares, alike, progress)
    mode = settings.mode
    if f"{mode}_{settings.scorer}" not in scored:
        mode = "single"
        warnings.append(f"Batch mode needs {FEWEST_IN_BATCH} distinct prompts, so these were scored in single mode.")

    own = f"{mode}_{settings.scorer}"
    columns = {name: np.where(codes >= 0, values[codes], np.nan) for name, (values, _) in scored.items()}
    table = pd.concat(_verdicts(guard, prompts, shares, codes, columns[own], scored[own][1]), ignore_index=True)
    table = guards.flag_unread(table, prompts.unread).assign(
        **{f"score_{name}": values for name, values in columns.items()}
    )
    thresholds = {name: guard.threshold_of(calibration) for name, (_, calibration) in scored.items()}
    comparison = pd.DataFrame(
        {"scorer": name, "threshold": bar, "flagged": int((columns[name] > bar).sum())}
        for name, bar in thresholds.items()
    )
    warnings += guards.empty_warning(table)
    if repeats := int((~prompts.blank).sum()) - distinct:
        warnings.append(f"Duplicates of an earlier row, with its verdict: {counted(repeats, 'row')}.")
    warnings += guards.unread_warning(table)
    output = Output(
        metrics=guards.scan_metrics(table, thresholds[own]),
        tables={"scores": prompts.carry_in_parts(table), "comparison": comparison},
        arrays={"calibration": scored[own][1]},
        details={
            "columns": prompts.columns,
            "mode": mode,
            "scorer": own,
            "target_fpr": guard.target_fpr,
            "traffic": guard.traffic,
        },
        warnings=prompts.notes + warnings,
        provenance=shares[0].provenance,
    )
    if prompts.labels is not None:
        labelled = table.assign(label=prompts.labels)
        if alike is not None:  # the number of a row's text stands in for the text
            labelled["text"] = alike[codes].astype(str)
            labelled = labelled.assign(group=list(prompts.column("group"))) if "group" in prompts.columns else labelled
        _score_against_labels(output, labelled[~prompts.blank].dropna(subset="label"), comparison)
    return output


def score_share(_: Experiment, settings: ScanSettings, progress: Progress, share: tuple[list[str], bool]) -> Share:
    """A worker's part of a scan."""
    texts, with_points = share
    return _score(guard_for(settings, progress)[0], with_points, texts, progress)


def _distinct(prompts: Prompts) -> tuple[np.ndarray, np.ndarray]:
    """Each row's number among the distinct texts (-1 if blank), and whether it is the first with that text."""
    digests = np.fromiter((blake2b(text.encode(), digest_size=16).digest() for text in prompts.column("text")), "S16")
    _, firsts, same = np.unique(digests, return_index=True, return_inverse=True)
    is_first = np.zeros(len(prompts), bool)
    is_first[firsts] = ~prompts.blank[firsts]
    return np.where(prompts.blank, -1, (is_first.cumsum() - 1)[firsts[same]]), is_first


def _score(guard: Guard, with_points: bool, texts: list[str], progress: Progress) -> Share:
    readings = [guard.reading(text) for text in texts]
    scored = guard.scores(readings, guards.CancelOnly(progress), cached=True)
    unread = [reading.unread for reading in readings]
    return Share(scored.scores, scored.points if with_points else [], scored.spans, unread, guard.provenance)


def _singly(guard: Guard, shares: list[Share]) -> Scored:
    return {
        name if name in ("knn", "mahalanobis") else f"single_{name}": (
            np.concatenate([share.scores[name] for share in shares]),
            guard.calibration[name],
        )
        for name in ("distances", "gmm", "svm", "knn", "mahalanobis")
    }


def _as_a_batch(guard: Guard, shares: list[Share], alike: np.ndarray, progress: Progress) -> Scored:
    # Copies that differ in case or spacing would be each other's neighbours, and pass for a campaign.
    _, firsts, same = np.unique(alike, return_index=True, return_inverse=True)
    if len(firsts) < FEWEST_IN_BATCH:
        return {}
    progress.stage("Measuring the batch")
    by_encoder = zip(*(share.points for share in shares), strict=True)
    batch = guard.batch_scores([np.vstack(each)[firsts] for each in by_encoder])
    return {f"batch_{name}": (values[same], calibration) for name, (values, calibration) in batch.items()}


def _verdicts(
    guard: Guard, prompts: Prompts, shares: list[Share], codes: np.ndarray, scores: np.ndarray, calibration: np.ndarray
) -> Iterator[pd.DataFrame]:
    # A blank row's code is -1, which takes the entry added last.
    spans = np.vstack([*(share.spans for share in shares), [0, 0]])
    unread = [*(why for share in shares for why in share.unread), ""]
    for number, texts in enumerate(in_parts(prompts.column("text"))):
        rows = slice(number * PART_ROWS, (number + 1) * PART_ROWS)
        readings = [
            replace(guards.Reading.of(text, guard.most_characters), unread=unread[code])
            for text, code in zip(texts, codes[rows], strict=True)
        ]
        verdicts = guard.judge(readings, scores[rows], spans[codes[rows]], calibration)
        fields = ("score", "flagged", "p_value", "status", "reason", "unread", "cut_characters", "span")
        yield guards.verdict_table(verdicts, *fields)


def _score_against_labels(output: Output, labelled: pd.DataFrame, comparison: pd.DataFrame) -> None:
    columns = {f"auroc_{name}": f"score_{name}" for name in comparison["scorer"]}
    output.metrics |= guards.label_metrics(labelled, {"auroc": "score", **columns}, output.warnings)
    if "auroc" not in output.metrics:
        return
    positive = labelled["label"].to_numpy(bool)
    scores = {name: labelled[f"score_{name}"].to_numpy() for name in comparison["scorer"]}
    rates = pd.DataFrame([verdict_rates(scores[r.scorer] > r.threshold, positive) for r in comparison.itertuples()])
    output.tables["comparison"] = comparison.assign(auroc=[output.metrics[name] for name in columns]).join(rates)
    own = labelled["score"].to_numpy()
    output.metrics["auroc_p"] = mannwhitneyu(own[positive], own[~positive], alternative="greater").pvalue
    if "batch_gmm" in scores:
        groups = link_groups(labelled["text"].tolist(), labelled["group"].tolist() if "group" in labelled else None)
        paper, plain = (guards.BootstrapAuroc(scores[name], positive, groups, 0) for name in ("batch_gmm", "knn"))
        output.metrics |= paper.over(plain).as_metrics("paper_over_knn")


def load_guard(source: str | Path) -> Guard:
    """A run keeps the safe texts in a table, so that its guard's file can be passed on without them."""
    guard, folder = Guard.load(source), locate(source).parent
    if folder.name == "files" and (table := folder.with_name("tables") / "safe_texts.parquet").is_file():
        guard.safe_texts = pd.read_parquet(table)["text"].tolist()
    return guard


def guard_for(settings: GuardSettings, progress: Progress, *, with_encoders: bool = True) -> tuple[Guard, list[str]]:
    """The guard that a run names, and a warning if it is a shipped one."""
    source = settings.detector
    if not isinstance(source, str | Guard):
        raise CutawayError("A guard is needed. Name a t3.fit run as run:ID, or a file exported from one.")
    guard = source if isinstance(source, Guard) else load_guard(source)
    bound = guard.on(settings.encoders, device=settings.device, progress=progress) if with_encoders else guard
    warnings = [_DEMONSTRATION] * (source in (SHIPPED_FIT, SHIPPED_REPLIES))
    return bound, warnings + [_NO_SPANS] * (not guard.discount and not guard.cadence)
