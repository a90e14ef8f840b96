"""`ncpu.fit`."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from PIL import Image, ImageOps

from cutaway.engine.errors import CutawayError, counted
from cutaway.engine.lab import Output
from cutaway.engine.methods.ncpu.lab.comparison import FEWEST_TO_COMPARE, compare, has_truth, truth_scores
from cutaway.engine.methods.ncpu.lab.estimator import NcPU
from cutaway.engine.methods.ncpu.lab.film import MOST_SHOWN, Film
from cutaway.engine.methods.ncpu.lab.settings import READING_SETTINGS, FitSettings, TrainingSettings
from cutaway.engine.methods.ncpu.reading import read_rows
from cutaway.engine.methods.ncpu.rows import Rows
from cutaway.engine.progress import Progress
from cutaway.engine.stats import mean_interval

_THUMBNAIL = (48, 48)
_FEW_KNOWN = 20


def fit(settings: FitSettings, progress: Progress) -> Output:
    progress.stage("Reading the rows")
    rows = read_rows(settings.data, **{name: getattr(settings, name) for name in READING_SETTINGS})
    x, encoder = _features(rows, settings, progress)
    fitted = NcPU(**{name: getattr(settings, name) for name in TrainingSettings.model_fields})
    trainer = fitted.trainer(x, rows.labeled)
    film = Film(trainer)
    trainer.run(progress, "Training on every row", film)

    predictions = _predictions(rows, fitted, x, trainer.labels.stored.cpu().numpy())
    unlabelled = predictions[~rows.labeled]
    output = Output(
        metrics={
            "rows": len(x),
            "known_positives": int(rows.labeled.sum()),
            "hidden_positives": int(unlabelled["predicted"].sum()),
            "estimated_prior": unlabelled["predicted"].mean(),
        },
        tables={"predictions": predictions},
        arrays=film.arrays(),
        files={"ncpu.safetensors": fitted.save},
        artifact="ncpu",
        details={"columns": list(rows.features), "about": rows.about, "warmup": trainer.warmup},
        provenance={"device": str(trainer.x.device)} | ({"model": encoder} if encoder else {}),
    )
    if rows.pictures is not None:
        pictured = np.union1d(film.sample, unlabelled.nsmallest(MOST_SHOWN // 10, "rank").index)
        output.arrays |= {"pictures": rows.pictures[pictured], "pictured": pictured.astype(np.int32)}
    if has_truth(rows):
        sure = unlabelled.dropna(subset="label")
        scores = truth_scores(sure["log_odds"].to_numpy(), sure["label"].to_numpy(bool))
        output.metrics |= {f"unlabelled_{name}": value for name, value in scores.items()}
        output.metrics["true_prior"] = sure["label"].mean()
    output.warnings = rows.notes + _cautions(rows, output.metrics["estimated_prior"])
    if settings.compare and min(rows.labeled.sum(), len(unlabelled)) < FEWEST_TO_COMPARE:
        output.warnings.append(f"The comparison needs {FEWEST_TO_COMPARE} rows of each kind, and was left out.")
    elif settings.compare:
        seeds = [(settings.seed + number) % 2**32 for number in range(settings.repeats)]
        table = pd.concat([compare(x, rows, settings, seed, progress) for seed in seeds], ignore_index=True)
        output.tables["comparison"] = table
        output.metrics |= _held_out_metrics(table[table["method"] != "nnpu_misled"])
    return output


def _features(rows: Rows, settings: FitSettings, progress: Progress) -> tuple[np.ndarray, str | None]:
    """The table's numbers, then any embedding; and the encoder's name."""
    if rows.images is not None:
        from cutaway.engine.models.vision import DEFAULT_IMAGE_ENCODER, load_image_encoder

        thumbnails = []

        def watched() -> Iterator[Image.Image]:
            for image in rows.images or ():
                thumbnails.append(np.asarray(ImageOps.fit(image, _THUMBNAIL)))
                yield image

        eye = load_image_encoder(settings.model or DEFAULT_IMAGE_ENCODER, settings.device, progress)
        vectors = eye.embed(watched(), len(rows.labeled), settings.image_size, progress)
        rows.pictures = np.stack(thumbnails)
        return vectors, eye.name
    if rows.texts is None:
        return rows.features.to_numpy(), None

    from cutaway.engine.models.embedding import DEFAULT_ENCODER, MOST_TOKENS, load_encoder

    blank = sum(not text.strip() for text in rows.texts)
    if blank == len(rows.texts) and rows.features.empty:
        raise CutawayError(f"Every text in {rows.name} is empty. Name another column with text_column.")
    if blank:
        rows.notes.append(f"{counted(blank, 'empty text')} took the mean embedding.")
    if long := sum(len(text.split()) > MOST_TOKENS for text in rows.texts):
        rows.notes.append(f"At least {counted(long, 'text')} ran past the {MOST_TOKENS} tokens that are read.")
    encoder = load_encoder(settings.model or DEFAULT_ENCODER, settings.device, progress)
    return np.hstack([rows.features.to_numpy(float), encoder.embed(rows.texts, progress)]), encoder.name


def _predictions(rows: Rows, fitted: NcPU, x: np.ndarray, stored: np.ndarray) -> pd.DataFrame:
    """`rank` counts the unlabelled rows from the likeliest positive."""
    odds = pd.Series(fitted.log_odds(x))
    table = pd.DataFrame({"labeled": rows.labeled.astype(int), "probability": fitted.probability(x)})
    table["predicted"] = (odds > 0).astype(int)
    table["rank"] = odds[~rows.labeled].rank(method="first", ascending=False).reindex(odds.index).astype("Int64")
    table["log_odds"], table["pseudo_label"] = odds, stored
    if rows.truth is not None:
        table["label"] = pd.array(rows.truth, "Int8")
    shown = rows.shown.rename(columns=lambda name: "id" if name in table else name)
    return pd.concat([shown, table], axis=1)


def _held_out_metrics(table: pd.DataFrame) -> dict[str, float]:
    """Means over the seeds: NcPU's under plain names, and the others' with the method's name after."""
    means = table.drop(columns=["seed", "prior"]).groupby("method", sort=False).mean()
    metrics = means.loc["ncpu"].to_dict()
    for score in means.columns.intersection(["accuracy", "auc"]):
        metrics |= {f"{score}_{method}": value for method, value in means[score].iloc[1:].items()}
    if "accuracy" in table:
        accuracy = table.pivot(index="seed", columns="method", values="accuracy").dropna()
        if len(accuracy) > 1:
            metrics |= mean_interval(accuracy["ncpu"] - accuracy["nnpu"]).as_metrics("over_nnpu")
    return metrics


def _cautions(rows: Rows, share: float) -> list[str]:
    cautions = []
    if rows.labeled.sum() < _FEW_KNOWN:
        cautions.append(f"With {counted(int(rows.labeled.sum()), 'known positive')}, expect the result to be unsteady.")
    if not 0.02 < share < 0.95:
        cautions.append(
            f"Nearly all unlabelled rows were called {'positive' if share > 0.5 else 'negative'}. "
            "The classes may not form clusters: go by the ranking, and not by the verdicts."
        )
    if not has_truth(rows):
        cautions.append("No true labels cover both classes, so accuracy and the supervised ceiling are left out.")
    return cautions
