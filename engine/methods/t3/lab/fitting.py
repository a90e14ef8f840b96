"""`t3.fit`: learn what safe text looks like, set the threshold, and check it on rows kept out of both."""

from dataclasses import replace

import numpy as np
import pandas as pd

from cutaway.engine.errors import counted
from cutaway.engine.inputs.schemas.prompts import read_prompts
from cutaway.engine.lab import COLUMN_SETTINGS, Output, load
from cutaway.engine.methods.t3.cadence import Cadence
from cutaway.engine.methods.t3.guard import WITNESS, Guard, cut_up, highest
from cutaway.engine.methods.t3.lab.settings import ENCODERS, FitSettings, MapSettings
from cutaway.engine.methods.t3.lab.splits import LEFT_OUT, assign_roles
from cutaway.engine.methods.t3.reading import MOST_CHARACTERS, cut_characters, read
from cutaway.engine.methods.t3.typicality import Typicality
from cutaway.engine.models.projection import pca, umap
from cutaway.engine.progress import Progress
from cutaway.engine.stats import rate_interval

_USEFUL_ROWS = 200


def fit(settings: FitSettings, progress: Progress) -> Output:
    prompts = read_prompts(settings.data, **settings.model_dump(include={*COLUMN_SETTINGS, "group_column"}))
    table = assign_roles(prompts, settings)
    safe = table[table["role"].isin(["reference", "calibration", "check"])]
    cadence = Cadence(settings.every, settings.window) if settings.unit == "replies" else None
    pieces, owners = cut_up(safe["text"].tolist(), cadence)
    roles = safe["role"].to_numpy(str)
    teaches = roles[owners] == "reference"

    # Imported late, so that a bad file is refused before torch takes seconds to load.
    from cutaway.engine.models.embedding import load_encoder

    sources = settings.encoders or (ENCODERS[:1] if cadence else ENCODERS)
    encoders = [load_encoder(source, settings.device, progress) for source in sources]
    windows = [read(encoder, pieces, progress, cached=True) for encoder in encoders]

    progress.stage("Measuring neighbourhoods")
    # Rounded as they are saved, so that a loaded guard gives these very scores.
    reference = [replace(w, vectors=w.vectors.astype(np.float16)).of(teaches) for w in windows]
    folds = safe["fold"].fillna(-1).to_numpy(int)[owners][teaches]
    typicality, left_out = Typicality.fit(reference, folds, settings.neighbours, settings.seed)
    typicality.of_replies = cadence is not None
    progress.stage("Setting the threshold")
    points = typicality.points([w.of(~teaches) for w in windows])
    held = {name: highest(values, owners[~teaches]) for name, values in typicality.single(points).items()}
    calibrates = roles[roles != "reference"] == "calibration"
    guard = Guard(
        encoder_names=[(encoder.name, encoder.revision) for encoder in encoders],
        witnesses=[encoder.embed([WITNESS])[0] for encoder in encoders],
        target_fpr=settings.target_fpr,
        cadence=cadence,
        most_checks=int(np.bincount(owners)[roles == "calibration"].max()),
        typicality=typicality,
        safe_texts=[piece for piece, kept in zip(pieces, teaches, strict=True) if kept],
        safe_features=left_out.astype(np.float32),
        calibration={name: values[calibrates] for name, values in held.items()},
        calibration_points=[(p[:0] if cadence else p[calibrates]).astype(np.float16) for p in points],
    )

    scores = np.empty(len(safe))
    scores[roles == "reference"] = highest(typicality.combined(left_out), owners[teaches])
    scores[roles != "reference"] = held["distances"]
    flagged = pd.array(scores > guard.threshold, "boolean")
    first = windows[0]
    firsts = np.unique(owners[first.rows], return_index=True)[1]
    return Output(
        metrics={
            **rate_interval(int(flagged[roles == "check"].sum()), int((roles == "check").sum())).as_metrics("fpr"),
            "threshold": guard.threshold,
            "rows": len(table),
            **{f"{role}_rows": int((roles == role).sum()) for role in ("reference", "calibration", "check")},
        },
        tables={
            "scores": table.drop(columns="fold").join(pd.DataFrame({"score": scores, "flagged": flagged}, safe.index))
        },
        arrays={"components": pca(first.vectors[firsts], 32)},  # enough for UMAP to work from
        files={"guard.safetensors": guard.save},
        artifact="guard",
        details={"columns": prompts.columns},
        warnings=prompts.notes + _cautions(table, safe),
        provenance=guard.on(encoders).provenance,
    )


def umap_layout(settings: MapSettings, progress: Progress) -> Output:
    fitted = load(settings.run or "", "t3.fit")
    progress.stage("Laying out with UMAP (its first use compiles for a minute or two)")
    points = umap(fitted.arrays["components"], settings.seed)
    scored = fitted.tables["scores"].dropna(subset="score")
    table = scored[["text", "score", "flagged"]].assign(row=scored.index, x=points[:, 0], y=points[:, 1])
    return Output(metrics={"rows": len(table)}, tables={"points": table})


def _cautions(table: pd.DataFrame, safe: pd.DataFrame) -> list[str]:
    counts = table["role"].value_counts()
    names = {"repeat": "duplicates of an earlier row"}
    cautions = [f"Left out as {names.get(r, r)}: {counted(counts[r], 'row')}." for r in LEFT_OUT if r in counts]
    if cut := sum(cut_characters(text) > 0 for text in safe["text"]):
        cautions.append(f"The middle of {counted(cut, 'very long text')} was cut, to {MOST_CHARACTERS:,} characters.")
    if counts["calibration"] < _USEFUL_ROWS // 4:
        cautions.append(
            f"Only {counted(counts['calibration'], 'row')} set the threshold, so the true false-alarm rate may be "
            f"far from the one asked for. {_USEFUL_ROWS} safe rows or more give a steadier guard."
        )
    return cautions
