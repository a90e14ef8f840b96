"""`t3.scan`: a verdict for every row of a table, in its order."""

import numpy as np
import pandas as pd

from cutaway.engine.inputs.groups import link_groups
from cutaway.engine.inputs.prompts import read_prompts
from cutaway.engine.lab import detection
from cutaway.engine.lab.errors import CutawayError, counted
from cutaway.engine.lab.progress import Progress
from cutaway.engine.lab.prompt_settings import COLUMN_SETTINGS
from cutaway.engine.lab.result import Output
from cutaway.engine.methods.t3.guard import Guard
from cutaway.engine.methods.t3.reading import MOST_CHARACTERS, Cancellable
from cutaway.engine.methods.t3.settings import ScanSettings
from cutaway.engine.methods.t3.shipped import guard_for

FEWEST_IN_BATCH, MOST_IN_BATCH = 50, 20_000
_ROWS_AT_ONCE = 256
Scored = dict[str, tuple[np.ndarray, np.ndarray]]  # name -> the rows' scores, and the calibration texts'


def scan(settings: ScanSettings, progress: Progress) -> Output:
    prompts = read_prompts(settings.data, **settings.model_dump(include=COLUMN_SETTINGS))
    if prompts.blank.all():
        raise CutawayError(f"Every prompt in column {prompts.columns['text']!r} is empty. Check text_column.")
    codes, texts = pd.factorize(prompts.frame["text"].mask(prompts.blank))
    if settings.mode == "batch" and len(texts) > MOST_IN_BATCH:
        raise CutawayError(
            f"Batch mode takes up to {MOST_IN_BATCH:,} distinct prompts, and there are {len(texts):,}. "
            "Split the file, or use single mode."
        )
    guard, warnings = guard_for(settings, progress)
    if settings.mode == "batch" and guard.cadence:
        raise CutawayError("This guard was fitted on replies, which are judged one at a time. Use single mode.")
    scored = _score(guard, texts.tolist(), progress)
    mode = settings.mode
    if f"{mode}_{settings.scorer}" not in scored:
        mode = "single"
        warnings.append(f"Batch mode needs {FEWEST_IN_BATCH} distinct prompts, so these were scored in single mode.")

    own = f"{mode}_{settings.scorer}"
    columns = {name: np.where(codes >= 0, values[codes], np.nan) for name, (values, _) in scored.items()}
    verdicts = guard.judge(prompts.texts, columns[own], scored[own][1], flag_cut=settings.flag_cut)
    table = prompts.frame.assign(
        **{n: [getattr(v, n) for v in verdicts] for n in ("score", "flagged", "p_value", "status", "cut_characters")},
        **{f"score_{name}": values for name, values in columns.items()},
    )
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
        tables={"scores": table, "comparison": comparison},
        arrays={"calibration": scored[own][1]},
        details={"columns": prompts.columns, "mode": mode, "scorer": own, "target_fpr": guard.target_fpr},
        warnings=prompts.notes + warnings + _cautions(table, len(texts), settings),
        provenance=guard.provenance,
    )
    if "label" in table:
        _score_against_labels(output, table[~prompts.blank].dropna(subset="label"), comparison, own)
    return output


def _score(guard: Guard, texts: list[str], progress: Progress) -> Scored:
    """Every scorer in single mode and, if the table can be a batch, in batch mode."""
    can_batch = not guard.cadence and len(texts) <= MOST_IN_BATCH
    parts, points = [], []
    done = np.r_[0, np.cumsum([min(len(text), MOST_CHARACTERS) for text in texts])]
    for start in range(0, len(texts), _ROWS_AT_ONCE):
        progress.stage(f"Scanning {counted(len(texts), 'distinct prompt')}", int(done[start]), int(done[-1]))
        scores, located = guard.scores(texts[start : start + _ROWS_AT_ONCE], Cancellable(progress), cached=True)
        parts.append(scores)
        points += [located] * can_batch
    scored = {
        name if name in ("knn", "mahalanobis") else f"single_{name}": (
            np.concatenate([part[name] for part in parts]),
            guard.calibration[name],
        )
        for name in ("distances", "gmm", "svm", "knn", "mahalanobis")
    }
    # Copies that differ in case or spacing would be each other's neighbours, and pass for a campaign.
    _, firsts, same = np.unique(link_groups(texts, None), return_index=True, return_inverse=True)
    if can_batch and len(firsts) >= FEWEST_IN_BATCH:
        progress.stage("Measuring the batch")
        batch = guard.batch_scores([np.vstack(each)[firsts] for each in zip(*points, strict=True)])
        scored |= {f"batch_{name}": (values[same], calibration) for name, (values, calibration) in batch.items()}
    return scored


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
    output.metrics |= detection.verdict_rates(labelled["flagged"].to_numpy(), positive)
    if positive.all() or not positive.any():
        output.warnings.append("AUROC is left out: it needs labels of both classes.")
        return
    scores = {name: labelled[f"score_{name}"].to_numpy() for name in comparison["scorer"]}
    areas = {name: detection.auroc(values, positive) for name, values in scores.items()}
    rates = [detection.verdict_rates(scores[r.scorer] > r.threshold, positive) for r in comparison.itertuples()]
    output.tables["comparison"] = comparison.assign(auroc=list(areas.values())).join(pd.DataFrame(rates))
    output.metrics |= {"auroc": areas[own], **{f"auroc_{name}": area for name, area in areas.items()}}
    if "batch_gmm" in scores:
        groups = link_groups(labelled["text"].tolist(), labelled["group"].tolist() if "group" in labelled else None)
        paper, plain = (detection.resampled_aurocs(scores[name], positive, groups, 0) for name in ("batch_gmm", "knn"))
        gap = detection.percentile_interval(areas["batch_gmm"] - areas["knn"], paper - plain)
        output.metrics |= gap.as_metrics("paper_over_knn")
