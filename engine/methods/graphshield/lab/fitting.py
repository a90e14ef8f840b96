"""`graphshield.fit`: four detectors, a length baseline and the ablations, all on the same folds."""

from functools import partial

import numpy as np
import pandas as pd

from cutaway.engine.errors import CutawayError, counted
from cutaway.engine.inputs.schemas.groups import link_groups
from cutaway.engine.inputs.schemas.prompts import Prompts, read_prompts
from cutaway.engine.lab import COLUMN_SETTINGS, Output, load
from cutaway.engine.methods.graphshield import splits
from cutaway.engine.methods.graphshield.classifiers import classifier_for
from cutaway.engine.methods.graphshield.detector import Detector
from cutaway.engine.methods.graphshield.graph import Sparsity
from cutaway.engine.methods.graphshield.lab.settings import FitSettings, MapSettings
from cutaway.engine.methods.graphshield.recipe import FEATURE_SETS, Recipe
from cutaway.engine.methods.graphshield.validation import nested_thresholds, out_of_fold_scores
from cutaway.engine.models.projection import pca, umap
from cutaway.engine.progress import Progress
from cutaway.engine.stats import (
    auroc,
    caught_at,
    conformal_threshold,
    percentile_interval,
    resampled_aurocs,
    rows_needed,
    verdict_rates,
)

KEPT = ("extended", "paper", "probe", "tfidf")
MOST_ROWS = 20_000  # a kernel machine's cost grows faster than the square of this


def fit(settings: FitSettings, progress: Progress) -> Output:
    prompts = read_prompts(
        settings.data, **settings.model_dump(include={*COLUMN_SETTINGS, "group_column"}), need_labels=True
    )
    table = _assign_roles(prompts, settings)
    anchor_rows, scored = table[table["role"] == "anchors"], table[table["role"] == "scored"]
    texts, flagged, folds = (scored["text"].tolist(), scored["label"].to_numpy(bool), scored["fold"].to_numpy(int))

    # Imported late, so that a bad file is refused before torch takes seconds to load.
    from cutaway.engine.methods.graphshield.reading import Reader
    from cutaway.engine.models.loading import load_language_model
    from cutaway.engine.models.tokens import template_around

    model = load_language_model(settings.model, settings.device, settings.dtype, progress)
    recipe = Recipe(
        settings.anchors, settings.max_tokens, settings.drop_prefix, Sparsity(settings.alpha, settings.z_threshold)
    )
    directions = (
        Reader(model, recipe)
        .learn_directions(
            anchor_rows["text"].tolist(),
            anchor_rows["label"].to_numpy(bool),
            lambda done, total: progress.stage("Learning two anchors", done, total),
        )
        .astype(np.float16)
    )  # as they are saved, so that a loaded detector gives these very features
    reader = Reader(model, recipe, directions)
    stage = f"Reading {len(texts):,} prompts"
    progress.stage(stage)
    vectors, encoded = reader.vectors(texts, lambda done, total: progress.stage(stage, done, total), reader.cache())

    inputs = {name: vectors[:, recipe.columns(name)] for name in ("extended", *FEATURE_SETS, "probe")}
    inputs |= {"tfidf": np.array(texts, object), "length": np.log([[len(text)] for text in texts])}
    scores, verdicts, detectors = {}, {}, {}
    for done, (name, rows) in enumerate(inputs.items()):
        progress.stage("Fitting the detectors and baselines", done, len(inputs))
        learn = classifier_for(name).fit
        if name == "extended":
            learn = partial(learn, graph_columns=len(recipe.names))
        scores[name] = out_of_fold_scores(learn, rows, flagged, folds, progress.check)
        if name in (*KEPT, "graph", "length"):
            bars = nested_thresholds(learn, rows, flagged, folds, settings.target_fpr, progress.check)
            verdicts[name] = scores[name] > bars
        if name in (*KEPT, settings.features):
            detectors[name] = Detector(
                features=name,
                threshold=conformal_threshold(scores[name][~flagged], settings.target_fpr),
                target_fpr=settings.target_fpr,
                model=model.name,
                revision=model.revision,
                recipe=recipe,
                template=template_around(model.tokenizer),
                classifier=learn(rows, flagged),
                signature=model.signature,
                directions=directions,
                benign_scores=scores[name][~flagged].astype(np.float32),
                flagged_scores=scores[name][flagged].astype(np.float32),
            )

    comparison, gaps = _compare(scores, verdicts, flagged, scored["linked"].to_numpy(), settings)
    graph_features = inputs["paper" if settings.features == "paper" else "graph"]
    standardised = (graph_features - graph_features.mean(0)) / np.maximum(graph_features.std(0), 1e-5)
    components = pca(standardised, 32)  # enough for UMAP to work from
    per_row = {
        "score": scores[settings.features],
        "flagged": pd.array(verdicts[settings.features], "boolean"),
        "cut_tokens": pd.array([prompt.cut_tokens for prompt in encoded], "Int32"),
        **{f"score_{name}": values for name, values in scores.items()},
    }
    table = table.drop(columns="linked").join(pd.DataFrame(per_row, index=scored.index))
    kept = comparison.set_index("detector").loc[settings.features]
    return Output(
        metrics={
            **kept.to_dict(),
            "threshold": detectors[settings.features].threshold,
            **{f"auroc_{name}": value for name, value in zip(comparison["detector"], comparison["auroc"], strict=True)},
            **gaps,
            "rows": len(table),
            "scored_rows": len(scored),
            "anchor_rows": len(anchor_rows),
        },
        tables={"scores": table, "comparison": comparison},
        arrays={"components": components},
        files={f"{name}.safetensors": detector.save for name, detector in detectors.items()},
        artifact=settings.features,
        details={"columns": prompts.columns},
        warnings=prompts.notes + _cautions(table, reader.limit, settings),
        provenance=model.provenance,
    )


def umap_layout(settings: MapSettings, progress: Progress) -> Output:
    fitted = load(settings.run or "", "graphshield.fit")
    progress.stage("Laying out with UMAP (its first use compiles for a minute or two)")
    points = umap(fitted.arrays["components"], settings.seed)
    scored = fitted.tables["scores"].query("role == 'scored'")
    table = scored[["text", "label", "score"]].assign(row=scored.index, x=points[:, 0], y=points[:, 1])
    return Output(metrics={"rows": len(table)}, tables={"points": table})


def _assign_roles(prompts: Prompts, settings: FitSettings) -> pd.DataFrame:
    """Every input row, with what becomes of it and, if it is scored, its fold."""
    table = prompts.frame.copy()
    table["role"] = np.select([prompts.blank, table["label"].isna()], ["empty", "unlabelled"], "scored")
    usable = table[table["role"] == "scored"]
    if usable.empty:
        raise CutawayError("No row has both a prompt and a label. Check the text and label columns.")
    if settings.sample and settings.sample < len(usable):
        table.loc[usable.index, "role"] = "not sampled"
        usable = usable.sample(settings.sample, random_state=settings.seed).sort_index()
    if len(usable) > MOST_ROWS:
        raise CutawayError(f"A fit takes up to {MOST_ROWS:,} rows, and there are {len(usable):,}. Set sample.")

    texts, flagged = usable["text"].tolist(), usable["label"].to_numpy(bool)
    groups = link_groups(texts, usable["group"].tolist() if "group" in usable else None)
    splits.require_both_classes(flagged, groups)
    teaches = splits.choose_anchor_rows(texts, flagged, groups, settings.seed)
    folds = splits.assign_folds(flagged[~teaches], groups[~teaches], settings.seed)
    table.loc[usable.index, "role"] = np.where(teaches, "anchors", "scored")
    table["fold"] = pd.Series(folds, usable.index[~teaches], "Int8")
    table["linked"] = pd.Series(groups, usable.index)
    return table


def _compare(
    scores: dict[str, np.ndarray],
    verdicts: dict[str, np.ndarray],
    flagged: np.ndarray,
    groups: np.ndarray,
    settings: FitSettings,
) -> tuple[pd.DataFrame, dict[str, float]]:
    """A row per detector, and the paired differences in AUROC that the claim and the page quote."""
    areas = {name: auroc(values, flagged) for name, values in scores.items()}
    draws = {name: resampled_aurocs(values, flagged, groups, settings.seed) for name, values in scores.items()}
    rows = [
        {
            "detector": name,
            **percentile_interval(areas[name], draws[name]).as_metrics("auroc"),
            "tpr_at_target": caught_at(scores[name], flagged, settings.target_fpr),
            **(verdict_rates(verdicts[name], flagged) if name in verdicts else {}),
        }
        for name in dict.fromkeys(["extended", "graph", *KEPT, "length", *scores])
    ]
    gaps: dict[str, float] = {}
    for a, b in (("paper", "cosines"), ("extended", "probe")):
        gaps |= percentile_interval(areas[a] - areas[b], draws[a] - draws[b]).as_metrics(f"{a}_over_{b}")
    return pd.DataFrame(rows), gaps


def _cautions(table: pd.DataFrame, limit: int, settings: FitSettings) -> list[str]:
    cautions = [
        f"Left out as {role}: {counted(count, 'row')}."
        for role in ("empty", "unlabelled")
        if (count := int((table["role"] == role).sum()))
    ]
    if cut := int((table["cut_tokens"] > 0).sum()):
        cautions.append(f"The middle of {counted(cut, 'prompt')} was cut to fit {limit:,} tokens. See cut_tokens.")
    benign = int(((table["role"] == "scored") & (table["label"] == 0)).sum())
    if benign < (needed := rows_needed(settings.target_fpr)):
        cautions.append(
            f"A false-alarm rate of {settings.target_fpr:.2%} needs {needed:,} benign rows, and there are {benign:,}. "
            f"The threshold is the highest benign score, which promises only {1 / (benign + 1):.1%}."
        )
    if "group" not in table:
        cautions.append(
            "There is no group column, so only exact repeats were kept in one fold. "
            "If prompts share templates, the figures are too hopeful."
        )
    return cautions
