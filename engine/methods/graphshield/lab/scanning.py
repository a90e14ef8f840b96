"""`graphshield.scan`: a verdict for every row of a table, in its order."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from cutaway.engine.errors import counted
from cutaway.engine.inputs.formats.parts import PART_ROWS, in_parts
from cutaway.engine.inputs.schemas.spool import Spool, spool_prompts
from cutaway.engine.lab import COLUMN_SETTINGS, SHARE_ROWS, Experiment, Output, split_among_workers
from cutaway.engine.methods.graphshield.detector import Detector
from cutaway.engine.methods.graphshield.lab.lineup import DEMONSTRATION, load_lineup
from cutaway.engine.methods.graphshield.lab.settings import MODEL_SETTINGS, ScanSettings
from cutaway.engine.progress import Progress
from cutaway.engine.stats import auroc, caught_at, verdict_rates


@dataclass(frozen=True)
class Judged:
    """Some rows' verdicts, with the facts that only the loaded model knows."""

    findings: pd.DataFrame
    provenance: dict[str, Any]
    most_tokens: int


def scan(settings: ScanSettings, progress: Progress) -> Output:
    prompts = spool_prompts(settings.data, progress, **settings.model_dump(include=COLUMN_SETTINGS))
    lineup, notes = load_lineup(settings.detector), list[str]()
    main, others = lineup.main, lineup.others if lineup.main.needs_model else []
    if settings.is_split:
        shares = in_parts(prompts.texts(), SHARE_ROWS)
        parts = split_among_workers(judge_share, "graphshield.scan", settings, shares, len(prompts), progress, notes)
    else:
        parts = _judge_here(prompts, [_bound(main, settings, progress), *others], settings.flag_cut, progress)

    findings = pd.concat([part.findings for part in parts], ignore_index=True)
    counts, beside = findings["status"].value_counts(), [f"flagged_{other.features}" for other in others]
    output = Output(
        metrics={
            "rows": len(findings),
            "flagged": findings["flagged"].sum(),
            "flagged_share": findings["flagged"].sum() / (~prompts.blank).sum(),
            "partly_read": counts.get("partly read", 0),
            "empty": counts.get("empty", 0),
            "threshold": main.threshold,
            **{name: findings[name].sum() for name in beside},
        },
        tables={"scores": prompts.beside(findings.drop(columns=beside))},
        details={"columns": prompts.columns, "features": main.features, "target_fpr": main.target_fpr},
        warnings=prompts.notes + [DEMONSTRATION] * lineup.is_shipped + notes,
        provenance=parts[0].provenance,
    )
    if cut := int((findings["cut_tokens"] > 0).sum()):
        output.warnings.append(
            f"The middle of {counted(cut, 'prompt')} was cut to fit {parts[0].most_tokens:,} tokens (see cut_tokens). "
            + ("They are all flagged." if settings.flag_cut else 'Those not flagged have the status "partly read".')
        )
    if output.metrics["empty"]:
        output.warnings.append(f"Empty, and so without a score: {counted(counts['empty'], 'row')}.")
    if prompts.labels is not None:
        labelled = findings.assign(label=prompts.labels, length=prompts.lengths)[~prompts.blank]
        _score_against_labels(output, labelled.dropna(subset="label"), main, others)
    return output


def judge_share(_: Experiment, settings: ScanSettings, progress: Progress, texts: list[str]) -> Judged:
    """A worker's part of a scan."""
    lineup = load_lineup(settings.detector)
    detectors = [_bound(lineup.main, settings, progress), *lineup.others * lineup.main.needs_model]
    return _judge(texts, detectors, settings.flag_cut, lambda *_: progress.check())


def _bound(detector: Detector, settings: ScanSettings, progress: Progress) -> Detector:
    if not detector.needs_model:
        return detector
    return detector.on(settings.model, **settings.model_dump(include=MODEL_SETTINGS), progress=progress)


def _judge_here(prompts: Spool, detectors: list[Detector], flag_cut: bool, progress: Progress) -> list[Judged]:
    stage, parts = f"Scanning {counted(len(prompts), 'prompt')}", []
    for number, texts in enumerate(in_parts(prompts.texts())):

        def count(done: int, total: int, start: int = number * PART_ROWS, rows: int = len(texts)) -> None:
            progress.stage(stage, start + rows * done / total, len(prompts))

        count(0, 1)
        parts.append(_judge(texts, detectors, flag_cut, count))
    return parts


def _judge(texts: list[str], detectors: list[Detector], flag_cut: bool, count: Any) -> Judged:
    main, *others = detectors
    measured = main.measure(texts, count=count, cached=True)
    own = main.judge(measured, flag_cut=flag_cut)
    columns = {name: [getattr(v, name) for v in own] for name in ("score", "flagged", "status", "cut_tokens")}
    for other in others:
        verdicts = other.judge(measured, flag_cut=flag_cut)
        columns |= {f"{name}_{other.features}": [getattr(v, name) for v in verdicts] for name in ("score", "flagged")}
    about = (main.reader.model.provenance, main.reader.limit) if main.needs_model else ({}, 0)
    return Judged(pd.DataFrame(columns), *about)


def _score_against_labels(output: Output, labelled: pd.DataFrame, main: Detector, others: list[Detector]) -> None:
    positive = labelled["label"].to_numpy(bool)
    output.metrics |= verdict_rates(labelled["flagged"].to_numpy(), positive)
    if positive.all() or not positive.any():
        output.warnings.append("AUROC is left out: it needs labels of both classes.")
        return
    scores = {"auroc": labelled["score"], "auroc_length": labelled["length"]}
    scores |= {f"auroc_{other.features}": labelled[f"score_{other.features}"] for other in others}
    output.metrics |= {name: auroc(np.asarray(values), positive) for name, values in scores.items()}
    output.metrics["tpr_at_target"] = caught_at(labelled["score"].to_numpy(), positive, main.target_fpr)
