"""`ncpu.fit`: NcPU on every row, and beside naive, uPU, nnPU and supervised training on held-out rows."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import torch
from PIL import Image, ImageOps

from cutaway.engine.errors import CutawayError, counted
from cutaway.engine.inputs.estimators import keep_encoder
from cutaway.engine.lab import Output
from cutaway.engine.methods.ncpu import NcPU, Risk, Trainer, separation_p
from cutaway.engine.methods.ncpu.lab.data import Rows, read_rows
from cutaway.engine.methods.ncpu.lab.figures import TITLES
from cutaway.engine.methods.ncpu.lab.settings import READING_SETTINGS, FitSettings, TrainingSettings
from cutaway.engine.progress import Progress
from cutaway.engine.stats import auroc, mean_interval

_THUMBNAIL = (48, 48)
_FEW_KNOWN = 20
_FEWEST_TO_COMPARE = 4  # of known positives, and of unlabelled rows
_HELD_OUT = 0.3
_WRONG_PRIORS = (0.05, 0.15, 0.3, 0.55, 0.7, 0.85)
_BASELINES: tuple[Risk, ...] = ("naive", "upu", "nnpu")
_MOST_SHOWN = 3000
_FRAMES = 20


def fit(settings: FitSettings, progress: Progress) -> Output:
    progress.stage("Reading the rows")
    rows = read_rows(settings.data, **{name: getattr(settings, name) for name in READING_SETTINGS})
    x, encoder = _features(rows, settings, progress)
    fitted = _estimator(settings)
    trainer = fitted.trainer(x, rows.labeled)
    keep_encoder(fitted, x.shape[1], rows.encoder)
    snapshots = _Snapshots(trainer)
    trainer.run(progress, "Training on every row", snapshots)

    predictions = _predictions(rows, fitted, x, trainer.labels.stored.cpu().numpy())
    unlabelled = predictions[~rows.labeled]
    output = Output(
        metrics={
            "rows": len(x),
            "known_positives": int(rows.labeled.sum()),
            "hidden_positives": int(unlabelled["predicted"].sum()),
            "estimated_prior": unlabelled["predicted"].mean(),
            "separation_p": separation_p(trainer.x, rows.labeled, settings.seed),
        },
        tables={"predictions": _carried(predictions, rows, settings)},
        arrays=snapshots.arrays(),
        files={"ncpu.safetensors": fitted.save},
        artifact="ncpu",
        details={"columns": list(rows.features), "about": rows.about, "warmup": trainer.warmup},
        provenance={"device": str(trainer.x.device)} | ({"model": encoder} if encoder else {}),
    )
    if rows.pictures is not None:
        pictured = np.union1d(snapshots.sample, unlabelled.nsmallest(_MOST_SHOWN // 10, "rank").index)
        output.arrays |= {"pictures": rows.pictures[pictured], "pictured": pictured.astype(np.int32)}
    if _has_truth(rows):
        sure = unlabelled.dropna(subset="label")
        scores = _truth_scores(sure["log_odds"].to_numpy(), sure["label"].to_numpy(bool))
        output.metrics |= {f"unlabelled_{name}": value for name, value in scores.items()}
        output.metrics["true_prior"] = sure["label"].mean()
    output.warnings = rows.notes + _warnings(rows, output.metrics["estimated_prior"])
    if settings.compare and min(rows.labeled.sum(), len(unlabelled)) < _FEWEST_TO_COMPARE:
        output.warnings.append(f"The comparison needs {_FEWEST_TO_COMPARE} rows of each kind, and was left out.")
    elif settings.compare:
        seeds = [(settings.seed + number) % 2**32 for number in range(settings.repeats)]
        table = pd.concat([_compare(x, rows, settings, seed, progress) for seed in seeds], ignore_index=True)
        output.tables["comparison"] = table
        output.metrics |= _held_out_metrics(table[table["method"] != "nnpu_misled"])
    return output


def _estimator(settings: TrainingSettings) -> NcPU:
    return NcPU(**{name: getattr(settings, name) for name in TrainingSettings.model_fields})


def _features(rows: Rows, settings: FitSettings, progress: Progress) -> tuple[np.ndarray, str | None]:
    """The table's numbers, then any embedding; and the encoder's name."""
    if rows.images is not None:
        from cutaway.engine.models.vision import DEFAULT_IMAGE_ENCODER, load_image_encoder

        thumbnails = []

        def with_thumbnails() -> Iterator[Image.Image]:
            for image in rows.images or ():
                thumbnails.append(np.asarray(ImageOps.fit(image, _THUMBNAIL)))
                yield image

        image_encoder = load_image_encoder(settings.model or DEFAULT_IMAGE_ENCODER, settings.device, progress)
        vectors = image_encoder.embed(with_thumbnails(), len(rows.labeled), settings.image_size, progress)
        rows.pictures = np.stack(thumbnails)
        return vectors, image_encoder.name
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
    if rows.texts is not None:
        table.insert(0, "text", rows.texts)
    elif rows.images is not None:
        table.insert(0, "file", rows.images.names)
    return table


def _carried(predictions: pd.DataFrame, rows: Rows, settings: FitSettings) -> pd.DataFrame:
    if rows.table is None:
        return predictions
    copied = ("text", "label") if settings.reveal else ("text", "label", "labeled")
    same = [role for role in copied if set(rows.table.columns(role)) == {role}]
    return rows.table.carry(predictions, same=same, reserved=("text", "file", "label", "picture"))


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


def _warnings(rows: Rows, share: float) -> list[str]:
    warnings = []
    if rows.labeled.sum() < _FEW_KNOWN:
        warnings.append(f"With {counted(int(rows.labeled.sum()), 'known positive')}, expect the result to be unsteady.")
    if not 0.02 < share < 0.95:
        warnings.append(
            f"Nearly all unlabelled rows were called {'positive' if share > 0.5 else 'negative'}. "
            "The classes may not form clusters: go by the ranking, and not by the verdicts."
        )
    if not _has_truth(rows):
        warnings.append("No true labels cover both classes, so accuracy and the supervised ceiling are left out.")
    return warnings


def _has_truth(rows: Rows) -> bool:
    """Whether the true labels show both classes among the unlabelled rows."""
    return rows.truth is not None and all((rows.truth[~rows.labeled] == value).any() for value in (0, 1))


def _compare(x: np.ndarray, rows: Rows, settings: FitSettings, seed: int, progress: Progress) -> pd.DataFrame:
    """A row per method. `prior` is what it was told."""
    held, truth = _held_out(rows.labeled, seed), rows.truth if _has_truth(rows) else None
    labeled = rows.labeled[held]

    def scored(method: str, risk: Risk, prior: float = np.nan, pair_loss: str = "none") -> dict[str, object]:
        used, marks = ~held, rows.labeled
        if risk == "supervised" and truth is not None:
            used, marks = ~held & ~np.isnan(truth), truth == 1
        fitted = _estimator(settings).set_params(seed=seed, pair_loss=pair_loss)
        fitted.trainer(x[used], marks[used], risk, prior).run(progress, f"Comparing: {TITLES[method]}, seed {seed}")
        odds = fitted.log_odds(x[held])
        scores = {"known_recall": (odds[labeled] > 0).mean(), "share_positive": (odds[~labeled] > 0).mean()}
        if truth is not None:
            sure = ~np.isnan(truth[held])
            scores = _truth_scores(odds[sure], truth[held][sure] == 1) | scores
        return {"method": method, "seed": seed, "prior": prior, **scores}

    found = [scored("ncpu", "ncpu", pair_loss=settings.pair_loss)]
    told = np.array(found[0]["share_positive"]) if truth is None else truth[~rows.labeled]
    prior = settings.prior or float(np.clip(np.nanmean(told), 0.001, 0.999))
    for risk in _BASELINES:
        found.append(scored(risk, risk, np.nan if risk == "naive" else prior))
        if settings.baselines_with_noisncl:
            found.append(scored(f"{risk}_noisncl", risk, np.nan if risk == "naive" else prior, "noisncl"))
    if truth is not None and all((truth[~held] == value).any() for value in (0, 1)):
        found.append(scored("supervised", "supervised"))
    if settings.wrong_priors:
        found += [scored("nnpu_misled", "nnpu", wrong) for wrong in _WRONG_PRIORS]
    return pd.DataFrame(found)


def _truth_scores(log_odds: np.ndarray, positive: np.ndarray) -> dict[str, float]:
    if positive.all() or not positive.any():
        return {}
    called = log_odds > 0
    f1 = 2 * (called & positive).sum() / (called.sum() + positive.sum())
    return {"accuracy": (called == positive).mean(), "auc": auroc(log_odds, positive), "f1": f1}


def _held_out(labeled: np.ndarray, seed: int) -> np.ndarray:
    """The same share of the known positives as of the rest, so that it is a fair sample of all rows."""
    held, random = np.zeros(len(labeled), bool), np.random.default_rng([seed, 1])
    for group in (np.flatnonzero(labeled), np.flatnonzero(~labeled)):
        held[random.choice(group, round(_HELD_OUT * len(group)), replace=False)] = True
    return held


class _Snapshots:
    """Pass it as `after_epoch`.

    The maps show the backbone's output, since the pair loss's own vectors collapse to two points. The last two points
    of a map stand for the positive and the negative prototype: each is the centre of the rows that it votes for.
    """

    def __init__(self, trainer: Trainer) -> None:
        self._trainer = trainer
        random = np.random.default_rng(trainer.settings.seed)
        self.sample = np.sort(random.permutation(len(trainer.x))[:_MOST_SHOWN])
        self._epochs = np.ceil(trainer.epochs * np.linspace(0, 1, _FRAMES) ** 1.5).clip(min=1)  # early ones move most
        self._frames: list[dict[str, np.ndarray]] = []

    def __call__(self, epoch: int) -> None:
        if epoch not in self._epochs:
            return
        network, labels, x = self._trainer.network, self._trainer.labels, self._trainer.x[self.sample]
        embedded, votes = network.backbone(x), (network.online(x) @ labels.prototypes.T).argmax(1)
        centres = [embedded[votes == side].mean(0, keepdim=True) for side in (0, 1)]  # NaN while one has no votes
        points = torch.cat([embedded, *centres]).cpu().numpy()
        points -= points[:-2].mean(0)
        flat = points @ np.linalg.eigh(points[:-2].T @ points[:-2])[1][:, :-3:-1]
        flat -= (flat[:-2].max(0) + flat[:-2].min(0)) / 2
        flat /= np.maximum(flat[:-2].max(0), 1e-12)
        if self._frames:  # a principal axis has no sign, and must not flip between frames
            flat *= np.where(((flat[:-2] - flat[:-2].mean(0)) * self._frames[-1]["maps"][:-2]).sum(0) < 0, -1, 1)
        self._frames.append(
            {
                "epochs": np.array(epoch),
                "maps": flat.astype(np.float16),
                "stored": labels.stored[self.sample].half().cpu().numpy(),
                "gated": labels.gated[self.sample].cpu().numpy(),
                "probabilities": network(x)[:, 0].exp().half().cpu().numpy(),
            }
        )

    def arrays(self) -> dict[str, np.ndarray]:
        stacked = {name: np.stack([frame[name] for frame in self._frames]) for name in self._frames[0]}
        return stacked | {"sample": self.sample.astype(np.int32)}
