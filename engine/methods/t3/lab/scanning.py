"""`t3.scan`: a verdict for every row of a table, in its order."""

from collections.abc import Iterator
from dataclasses import dataclass
from hashlib import blake2b
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from cutaway.engine.errors import CutawayError, counted
from cutaway.engine.inputs.formats.parts import PART_ROWS, in_parts
from cutaway.engine.inputs.schemas.groups import link_groups
from cutaway.engine.inputs.schemas.spool import Spool, spool_prompts
from cutaway.engine.lab import COLUMN_SETTINGS, SHARE_ROWS, Experiment, Output, split_among_workers
from cutaway.engine.methods.t3.guard import Guard
from cutaway.engine.methods.t3.lab.settings import ScanSettings
from cutaway.engine.methods.t3.lab.shipped import guard_for
from cutaway.engine.methods.t3.reading import MOST_CHARACTERS, Cancellable
from cutaway.engine.methods.t3.typicality import Points
from cutaway.engine.progress import Progress
from cutaway.engine.stats import auroc, percentile_interval, resampled_aurocs, verdict_rates

FEWEST_IN_BATCH, MOST_IN_BATCH = 50, 20_000
Scored = dict[str, tuple[np.ndarray, np.ndarray]]  # name -> the rows' scores, and the calibration texts'


@dataclass(frozen=True)
class Share:
    """Some texts' scores in single mode, and their points if the table can be a batch."""

    scores: dict[str, np.ndarray]
    points: Points
    provenance: dict[str, Any]


def scan(settings: ScanSettings, progress: Progress) -> Output:
    prompts = spool_prompts(settings.data, progress, **settings.model_dump(include=COLUMN_SETTINGS))
    codes, is_first = _distinct(prompts)
    distinct = int(is_first.sum())
    if settings.mode == "batch" and distinct > MOST_IN_BATCH:
        raise CutawayError(
            f"Batch mode takes up to {MOST_IN_BATCH:,} distinct prompts, and there are {distinct:,}. "
            "Split the file, or use single mode."
        )
    guard, warnings = guard_for(settings, progress, to_read=not settings.is_split)
    if settings.mode == "batch" and guard.cadence:
        raise CutawayError("This guard was fitted on replies, which are judged one at a time. Use single mode.")
    can_batch = not guard.cadence and distinct <= MOST_IN_BATCH
    orders = ((texts, can_batch) for texts in in_parts(compress(prompts.texts(), is_first), SHARE_ROWS))
    if settings.is_split:
        shares = split_among_workers(score_share, "t3.scan", settings, orders, distinct, progress, warnings)
    else:
        shares = list(_score_here(guard, orders, prompts.lengths[is_first], progress))
    scored = _singly(guard, shares)
    alike = link_groups(list(compress(prompts.texts(), is_first)), None) if can_batch else None
    scored |= {} if alike is None else _as_a_batch(guard, shares, alike, progress)
    mode = settings.mode
    if f"{mode}_{settings.scorer}" not in scored:
        mode = "single"
        warnings.append(f"Batch mode needs {FEWEST_IN_BATCH} distinct prompts, so these were scored in single mode.")

    own = f"{mode}_{settings.scorer}"
    columns = {name: np.where(codes >= 0, values[codes], np.nan) for name, (values, _) in scored.items()}
    table = pd.concat(_verdicts(guard, prompts, columns[own], scored[own][1], settings.flag_cut), ignore_index=True)
    table = table.assign(**{f"score_{name}": values for name, values in columns.items()})
    thresholds = {name: guard.threshold_of(calibration) for name, (_, calibration) in scored.items()}
    comparison = pd.DataFrame(
        {"scorer": name, "threshold": bar, "flagged": int((columns[name] > bar).sum())}
        for name, bar in thresholds.items()
    )
    output = Output(
        metrics={
            "rows": len(table),
            "flagged": table["flagged"].sum(),
            "flagged_share": table["flagged"].sum() / (~prompts.blank).sum(),
            "partly_read": (table["status"] == "partly read").sum(),
            "empty": prompts.blank.sum(),
            "threshold": thresholds[own],
        },
        tables={"scores": prompts.beside(table), "comparison": comparison},
        arrays={"calibration": scored[own][1]},
        details={"columns": prompts.columns, "mode": mode, "scorer": own, "target_fpr": guard.target_fpr},
        warnings=prompts.notes + warnings + _cautions(table, distinct, settings),
        provenance=shares[0].provenance,
    )
    if prompts.labels is not None:
        labelled = table.assign(label=prompts.labels)
        if alike is not None:  # the number of a row's text stands in for the text
            labelled["text"] = alike[codes].astype(str)
            labelled = labelled.assign(group=list(prompts.column("group"))) if "group" in prompts.columns else labelled
        _score_against_labels(output, labelled[~prompts.blank].dropna(subset="label"), comparison, own)
    return output


def score_share(_: Experiment, settings: ScanSettings, progress: Progress, order: tuple[list[str], bool]) -> Share:
    """A worker's part of a scan."""
    return _score(guard_for(settings, progress)[0], *order, progress)


def _distinct(prompts: Spool) -> tuple[np.ndarray, np.ndarray]:
    """Each row's number among the distinct texts (-1 if blank), and whether it is the first with that text."""
    digests = np.fromiter((blake2b(text.encode(), digest_size=16).digest() for text in prompts.texts()), "S16")
    _, firsts, same = np.unique(digests, return_index=True, return_inverse=True)
    is_first = np.zeros(len(prompts), bool)
    is_first[firsts] = ~prompts.blank[firsts]
    return np.where(prompts.blank, -1, (is_first.cumsum() - 1)[firsts[same]]), is_first


def _score_here(
    guard: Guard, orders: Iterator[tuple[list[str], bool]], lengths: np.ndarray, progress: Progress
) -> Iterator[Share]:
    done = np.r_[0, np.minimum(lengths, MOST_CHARACTERS).cumsum()]
    for number, order in enumerate(orders):
        stage = f"Scanning {counted(len(lengths), 'distinct prompt')}"
        progress.stage(stage, int(done[number * SHARE_ROWS]), int(done[-1]))
        yield _score(guard, *order, progress)


def _score(guard: Guard, texts: list[str], with_points: bool, progress: Progress) -> Share:
    scores, points = guard.scores(texts, Cancellable(progress), cached=True)
    return Share(scores, points if with_points else [], guard.provenance)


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
    guard: Guard, prompts: Spool, scores: np.ndarray, calibration: np.ndarray, flag_cut: bool
) -> Iterator[pd.DataFrame]:
    names = ("score", "flagged", "p_value", "status", "cut_characters")
    for number, texts in enumerate(in_parts(prompts.texts())):
        verdicts = guard.judge(texts, scores[number * PART_ROWS :][: len(texts)], calibration, flag_cut=flag_cut)
        yield pd.DataFrame({name: [getattr(verdict, name) for verdict in verdicts] for name in names})


def _cautions(table: pd.DataFrame, distinct: int, settings: ScanSettings) -> list[str]:
    cautions = []
    if empty := int((table["status"] == "empty").sum()):
        cautions.append(f"Empty, and so without a score: {counted(empty, 'row')}.")
    if repeats := len(table) - empty - distinct:
        cautions.append(f"Duplicates of an earlier row, with its verdict: {counted(repeats, 'row')}.")
    if cut := int((table["cut_characters"] > 0).sum()):
        cautions.append(
            f"The middle of {counted(cut, 'very long prompt')} was cut, to {MOST_CHARACTERS:,} characters. "
            + ("They are all flagged." if settings.flag_cut else 'Those not flagged have the status "partly read".')
        )
    return cautions


def _score_against_labels(output: Output, labelled: pd.DataFrame, comparison: pd.DataFrame, own: str) -> None:
    positive = labelled["label"].to_numpy(bool)
    output.metrics |= verdict_rates(labelled["flagged"].to_numpy(), positive)
    if positive.all() or not positive.any():
        output.warnings.append("AUROC is left out: it needs labels of both classes.")
        return
    scores = {name: labelled[f"score_{name}"].to_numpy() for name in comparison["scorer"]}
    areas = {name: auroc(values, positive) for name, values in scores.items()}
    rates = [verdict_rates(scores[r.scorer] > r.threshold, positive) for r in comparison.itertuples()]
    output.tables["comparison"] = comparison.assign(auroc=list(areas.values())).join(pd.DataFrame(rates))
    output.metrics |= {"auroc": areas[own], **{f"auroc_{name}": area for name, area in areas.items()}}
    if "batch_gmm" in scores:
        groups = link_groups(labelled["text"].tolist(), labelled["group"].tolist() if "group" in labelled else None)
        paper, plain = (resampled_aurocs(scores[name], positive, groups, 0) for name in ("batch_gmm", "knn"))
        gap = percentile_interval(areas["batch_gmm"] - areas["knn"], paper - plain)
        output.metrics |= gap.as_metrics("paper_over_knn")
