"""`graphshield.scan`: a verdict for every row of a table, in its order."""

from collections import defaultdict

import numpy as np
import pandas as pd

from cutaway.engine.inputs.prompts import read_prompts
from cutaway.engine.lab import detection
from cutaway.engine.lab.errors import CutawayError, counted
from cutaway.engine.lab.progress import Progress
from cutaway.engine.lab.prompt_settings import COLUMN_SETTINGS
from cutaway.engine.lab.result import Output
from cutaway.engine.methods.graphshield.detector import Detector, Verdict
from cutaway.engine.methods.graphshield.lineup import DEMONSTRATION, load_lineup
from cutaway.engine.methods.graphshield.settings import MODEL_SETTINGS, ScanSettings

_ROWS_AT_ONCE = 1000  # features are dropped after each part, so memory does not grow with them


def scan(settings: ScanSettings, progress: Progress) -> Output:
    prompts = read_prompts(settings.data, **settings.model_dump(include=COLUMN_SETTINGS))
    if prompts.blank.all():
        raise CutawayError(f"Every prompt in column {prompts.columns['text']!r} is empty. Check text_column.")
    lineup = load_lineup(settings.detector)
    main, others = lineup.main, lineup.others if lineup.main.needs_model else []
    if main.needs_model:
        main = main.on(settings.model, **settings.model_dump(include=MODEL_SETTINGS), progress=progress)

    verdicts = _judge_all(prompts.texts, [main, *others], settings.flag_cut, progress)
    own = verdicts[main.features]
    table = prompts.frame.assign(
        **{name: [getattr(v, name) for v in own] for name in ("score", "flagged", "status", "cut_tokens")},
        **{f"score_{other.features}": [v.score for v in verdicts[other.features]] for other in others},
    )
    counts = table["status"].value_counts()
    output = Output(
        metrics={
            "rows": len(table),
            "flagged": table["flagged"].sum(),
            "flagged_share": table["flagged"].sum() / (~prompts.blank).sum(),
            "partly_read": counts.get("partly read", 0),
            "empty": counts.get("empty", 0),
            "threshold": main.threshold,
            **{f"flagged_{other.features}": sum(map(bool, verdicts[other.features])) for other in others},
        },
        tables={"scores": table},
        details={"columns": prompts.columns, "features": main.features, "target_fpr": main.target_fpr},
        warnings=prompts.notes + [DEMONSTRATION] * lineup.is_shipped,
        provenance=main.reader.model.provenance if main.needs_model else {},
    )
    if cut := int((table["cut_tokens"] > 0).sum()):
        output.warnings.append(
            f"The middle of {counted(cut, 'prompt')} was cut to fit {main.reader.limit:,} tokens (see cut_tokens). "
            + ("They are all flagged." if settings.flag_cut else 'Those not flagged have the status "partly read".')
        )
    if output.metrics["empty"]:
        output.warnings.append(f"Empty, and so without a score: {counted(counts['empty'], 'row')}.")
    if "label" in table:
        _score_against_labels(output, table[~prompts.blank].dropna(subset="label"), main, others)
    return output


def _judge_all(
    texts: list[str], detectors: list[Detector], flag_cut: bool, progress: Progress
) -> dict[str, list[Verdict]]:
    verdicts: dict[str, list[Verdict]] = defaultdict(list)
    stage = f"Scanning {counted(len(texts), 'prompt')}"
    for start in range(0, len(texts), _ROWS_AT_ONCE):
        part = texts[start : start + _ROWS_AT_ONCE]

        def count(done: int, total: int, start: int = start, rows: int = len(part)) -> None:
            progress.stage(stage, start + rows * done / total, len(texts))

        count(0, 1)
        measured = detectors[0].measure(part, count=count, cached=True)
        for detector in detectors:
            verdicts[detector.features] += detector.judge(measured, flag_cut=flag_cut)
    return verdicts


def _score_against_labels(output: Output, labelled: pd.DataFrame, main: Detector, others: list[Detector]) -> None:
    positive = labelled["label"].to_numpy(bool)
    output.metrics |= detection.verdict_rates(labelled["flagged"].to_numpy(), positive)
    if positive.all() or not positive.any():
        output.warnings.append("AUROC is left out: it needs labels of both classes.")
        return
    scores = {"auroc": labelled["score"], "auroc_length": labelled["text"].str.len()}
    scores |= {f"auroc_{other.features}": labelled[f"score_{other.features}"] for other in others}
    output.metrics |= {name: detection.auroc(np.asarray(values), positive) for name, values in scores.items()}
    output.metrics["tpr_at_target"] = detection.caught_at(labelled["score"].to_numpy(), positive, main.target_fpr)
