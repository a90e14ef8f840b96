"""Fitting the detectors beside their baselines, scanning a table, inspecting one prompt, and mapping a fit."""

from dataclasses import asdict, dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from cutaway.engine import guards
from cutaway.engine.errors import CutawayError, WrongModelError, counted
from cutaway.engine.inputs.schemas.prompts import Prompts
from cutaway.engine.lab import SHARE_ROWS, Experiment, Output, load, split_among_workers
from cutaway.engine.methods.graphshield import CrossValidation, Detector, Sparsity
from cutaway.engine.methods.graphshield.lab.settings import (
    DEFAULT_DETECTOR,
    MODEL_SETTINGS,
    SHIPPED_FIT,
    FitSettings,
    InspectSettings,
    MapSettings,
    ScanSettings,
)
from cutaway.engine.models.projection import pca, umap
from cutaway.engine.progress import Progress
from cutaway.engine.stats import caught_at, percentile_interval, verdict_rates

if TYPE_CHECKING:
    from cutaway.engine.methods.graphshield import Trace

_SAVED = ("extended", "paper", "probe", "tfidf")
_RESAMPLES = 500
_DEMONSTRATION = (
    "This detector is the example on Fit, which learnt from model-written prompts about a bakery. "
    "Use the default detector, or fit one on your own prompts, before relying on a verdict."
)
_NO_SPANS = (
    "This detector was saved by a version that scored no spans, so harmless text around an attack can hide it, and a "
    "prompt past its token limit is flagged. Fit it again."
)


def fit(settings: FitSettings, progress: Progress) -> Output:
    """Four detectors, a length baseline and the ablations, all on the same folds."""
    prompts = Prompts(settings.data, flag_label=settings.flag_label, need_labels=True)
    table, used = _usable_rows(prompts, settings)
    validation = CrossValidation(used["text"], used["label"], groups=used.get("group"), seed=settings.seed).extract(
        settings.model,
        sparsity=Sparsity(settings.alpha, settings.z_threshold),
        **settings.model_dump(include={*MODEL_SETTINGS, "anchors", "drop_prefix"}),
        progress=progress,
    )
    scores, verdicts, detectors = {}, {}, {}
    for done, name in enumerate(validation.FEATURES):
        progress.stage("Fitting the detectors and baselines", done, len(validation.FEATURES))
        scores[name] = validation.scores(name)
        if name in (*_SAVED, "graph", "linear_cosines", "length"):
            verdicts[name] = validation.verdicts(name, settings.target_fpr)
        if name in (*_SAVED, settings.features):
            detectors[name] = validation.detector(name, settings.target_fpr)

    comparison, gaps = _compare(validation, verdicts, settings)
    graph_features = validation.inputs("paper" if settings.features == "paper" else "graph")
    standardised = (graph_features - graph_features.mean(0)) / np.maximum(graph_features.std(0), 1e-5)
    per_row = {
        "fold": pd.array(validation.folds, "Int8"),
        "score": scores[settings.features],
        "flagged": pd.array(verdicts[settings.features], "boolean"),
        "cut_tokens": pd.array(validation.cut_tokens, "Int32"),
        **{f"score_{name}": values for name, values in scores.items()},
    }
    table.loc[used.index, "role"] = np.where(validation.is_anchor, "anchors", "scored")
    roles, prompts.table.rows_used = table["role"].value_counts(), len(used)
    notes = [f"Left out as {role}: {counted(roles[role], 'row')}." for role in ("empty", "unlabelled") if role in roles]
    notes += validation.notes(settings.target_fpr)
    if "group" not in table:
        notes.append(
            "There is no group column, so only exact repeats were kept in one fold. "
            "If prompts share templates, the figures are too hopeful."
        )
    return Output(
        metrics={
            **comparison.set_index("detector").loc[settings.features].to_dict(),
            "threshold": detectors[settings.features].threshold,
            **{f"auroc_{name}": value for name, value in zip(comparison["detector"], comparison["auroc"], strict=True)},
            **gaps,
            "rows": len(table),
            "scored_rows": int(roles["scored"]),
            "anchor_rows": int(roles["anchors"]),
        },
        tables={
            "scores": prompts.carry(
                table[["role"]].join(pd.DataFrame(per_row, index=used.index[~validation.is_anchor]))
            ),
            "comparison": comparison,
        },
        arrays={"components": pca(standardised, 32)},  # enough for UMAP to work from
        files={f"{name}.safetensors": detector.save for name, detector in detectors.items()},
        artifact=settings.features,
        details={"columns": prompts.columns},
        warnings=prompts.notes + notes,
        provenance=validation.extractor.model.provenance,
    )


def _usable_rows(prompts: Prompts, settings: FitSettings) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Every input row with the `role` that it has if the fit leaves it out, and the rows to fit on."""
    table = prompts.frame.copy()
    table["role"] = np.select([prompts.blank, table["label"].isna()], ["empty", "unlabelled"], "not sampled")
    usable = table[table["role"] == "not sampled"]
    if usable.empty:
        raise CutawayError("No row has both a prompt and a label. Check the text and label columns.")
    if settings.sample and settings.sample < len(usable):
        usable = usable.sample(settings.sample, random_state=settings.seed).sort_index()
    return table, usable


def _compare(
    validation: CrossValidation, verdicts: dict[str, np.ndarray], settings: FitSettings
) -> tuple[pd.DataFrame, dict[str, float]]:
    """A row per detector, and the paired differences in AUROC that the claim and the page quote."""
    names, flagged = dict.fromkeys(["extended", "graph", *_SAVED, "length", *validation.FEATURES]), validation.flagged
    areas = {
        name: guards.BootstrapAuroc(validation.scores(name), flagged, validation.groups, settings.seed)
        for name in names
    }
    rows = [
        {
            "detector": name,
            **area.interval().as_metrics("auroc"),
            "tpr_at_target": caught_at(validation.scores(name), flagged, settings.target_fpr),
            **(verdict_rates(verdicts[name], flagged) if name in verdicts else {}),
        }
        for name, area in areas.items()
    ]
    gaps: dict[str, float] = {}
    for a, b in (("paper", "linear_cosines"), ("paper", "cosines"), ("extended", "probe")):
        gaps |= areas[a].over(areas[b]).as_metrics(f"{a}_over_{b}")
    return pd.DataFrame(rows), gaps | _caught_beside_probe(validation, verdicts, settings.seed)


def _caught_beside_probe(validation: CrossValidation, verdicts: dict[str, np.ndarray], seed: int) -> dict[str, float]:
    """The paper's measure against its baseline: attacks caught, by thresholds set for one false-alarm rate."""
    caught = pd.DataFrame({name: verdicts[name] for name in ("paper", "linear_cosines")})[validation.flagged]
    lead = (caught["paper"].astype(int) - caught["linear_cosines"]).groupby(validation.groups[validation.flagged])
    sums, sizes = lead.sum().to_numpy(), lead.size().to_numpy()
    drawn = np.random.default_rng(seed).integers(len(sums), size=(_RESAMPLES, len(sums)))
    interval = percentile_interval(sums.sum() / sizes.sum(), sums[drawn].sum(1) / sizes[drawn].sum(1))
    return caught.mean().add_prefix("caught_").to_dict() | interval.as_metrics("caught_over_linear_cosines")


@dataclass(frozen=True)
class Share:
    """Some rows' verdicts, with the facts that only the loaded model knows."""

    findings: pd.DataFrame
    provenance: dict[str, Any]


def scan(settings: ScanSettings, progress: Progress) -> Output:
    """A verdict for every row of a table, in its order."""
    prompts = Prompts(settings.data, flag_label=settings.flag_label, progress=progress)
    main, *others = detectors = _scanning_detectors(settings, progress, with_model=not settings.is_split)
    notes = prompts.notes + _cautions(settings.detector, main)
    shares = guards.scan_texts(
        prompts.column("text"),
        np.ones(len(prompts), np.int8),
        partial(_score, detectors),
        share_rows=SHARE_ROWS,
        split=partial(split_among_workers, score_share, "graphshield.scan", settings) if settings.is_split else None,
        noun="prompt",
        progress=progress,
        notes=notes,
    )
    findings = guards.flag_unread(pd.concat([share.findings for share in shares], ignore_index=True), prompts.unread)
    beside = [f"flagged_{other.features}" for other in others]
    metrics = guards.scan_metrics(findings, main.threshold) | {name: findings[name].sum() for name in beside}
    notes += guards.unread_warning(findings) + guards.empty_warning(findings)
    if prompts.labels is not None:
        labelled = findings.assign(label=prompts.labels, length=prompts.lengths)[~prompts.blank].dropna(subset="label")
        rivals = {f"auroc_{other.features}": f"score_{other.features}" for other in others}
        metrics |= guards.label_metrics(labelled, {"auroc": "score", "auroc_length": "length", **rivals}, notes)
        if "auroc" in metrics:
            positive = labelled["label"].to_numpy(bool)
            metrics["tpr_at_target"] = caught_at(labelled["score"].to_numpy(), positive, main.target_fpr)
    return Output(
        metrics=metrics,
        tables={"scores": prompts.carry_in_parts(findings.drop(columns=beside))},
        details={"columns": prompts.columns, "features": main.features, "target_fpr": main.target_fpr},
        warnings=notes,
        provenance=shares[0].provenance,
    )


def score_share(_: Experiment, settings: ScanSettings, progress: Progress, texts: list[str]) -> Share:
    """A worker's part of a scan."""
    return _score(_scanning_detectors(settings, progress), texts, guards.CancelOnly(progress))


def _scanning_detectors(settings: ScanSettings, progress: Progress, *, with_model: bool = True) -> list[Detector]:
    """The others can be shown only beside one that runs the model."""
    main, *others = _load_detectors(settings.detector)
    if not main.needs_model:
        return [main]
    if with_model:
        main = main.on(settings.model, **settings.model_dump(include=MODEL_SETTINGS), progress=progress)
    return [main, *others]


def _score(detectors: list[Detector], texts: list[str], progress: Progress) -> Share:
    main, *others = detectors
    measured = main.measure(texts, count=partial(progress.stage, "Scanning"), cached=True, graphs=bool(others))
    findings = guards.verdict_table(main.judge(measured), "score", "flagged", "status", "unread", "cut_tokens", "span")
    for other in others:
        beside = guards.verdict_table(other.judge(measured) if other.needs_model else other(texts), "score", "flagged")
        findings = findings.join(beside.add_suffix(f"_{other.features}"))
    return Share(findings, main.extractor.model.provenance if main.needs_model else {})


def inspect(settings: InspectSettings, progress: Progress) -> Output:
    """One prompt's graphs, its verdict, and what moved it."""
    from cutaway.engine.methods.graphshield import trace_prompt

    source = settings.detector or DEFAULT_DETECTOR
    main, *others = _load_detectors(source)
    try:
        main = main.on(settings.model, **settings.model_dump(include=MODEL_SETTINGS), progress=progress)
    except WrongModelError:
        if not (source == DEFAULT_DETECTOR or _is_example(source)) or settings.model is None:
            raise
        # Anyone may look inside their own model before they have a detector for it.
        given = settings.model_dump(include=MODEL_SETTINGS, exclude_none=True)
        trace = trace_prompt(settings.prompt, settings.model, **given, progress=progress)
        output = _graph_output(trace)
        output.warnings.append(
            f"There is no verdict: the shipped detector was fitted on another model, {main.model}. "
            "Run graphshield.fit on this model, and name that run as the detector."
        )
        if trace.prompt.cut_tokens:
            output.warnings.append(f"The graph leaves out {counted(trace.prompt.cut_tokens, 'token')} in the middle.")
        return output

    progress.stage("Reading the prompt")
    count = partial(progress.stage, "Reading the prompt")
    measured = main.measure([settings.prompt], count=count, graphs=bool(others))
    inspection = main.inspect(settings.prompt, measured)
    own, trace = inspection.verdict, inspection.trace
    output = _graph_output(trace)
    shared = measured
    if others and not main.needs_model:
        shared = others[0].on(trace.extractor.model).measure([settings.prompt], count=count, graphs=True)
    verdicts = {main: own} | {d: (d.judge(shared) if d.needs_model else d([settings.prompt]))[0] for d in others}
    moved = pd.Series(main.explain(trace), dtype=float).sort_values(key=abs, ascending=False)
    output.metrics |= {"score": own.score, "threshold": main.threshold, "flagged": own.flagged}
    output.metrics["cut_tokens"] = own.cut_tokens
    output.tables["words"] = inspection.words
    output.tables["contributions"] = moved.rename_axis("feature").reset_index(name="contribution")
    output.tables["verdicts"] = pd.DataFrame(
        {"detector": d.features, "score": v.score, "threshold": d.threshold, "status": v.status}
        for d, v in verdicts.items()
    )
    output.arrays |= {"benign_scores": main.benign_scores, "flagged_scores": main.flagged_scores}
    output.details |= {"status": own.status, "span": own.span, "passage": own.passage, "unread": own.unread}
    output.warnings += [f"The prompt is flagged whatever its score: it was {own.reason}."] * bool(own.unread)
    if measured.cut_tokens[0] and not own.cut_tokens and own.unread != guards.TOO_LONG:
        output.warnings.append("The prompt was read in spans. The graph and the shaded words are its most suspect one.")
    output.warnings += _cautions(source, main)
    if settings.reply_tokens and not own.flagged:
        output.details["reply"] = _reply(trace, settings, progress)
    return output


def _reply(trace: "Trace", settings: InspectSettings, progress: Progress) -> str:
    from cutaway.engine.models.conversation import conversation_of
    from cutaway.engine.models.generation import reply_text, stream_replies

    model, reply = trace.extractor.model, list[int]()
    prompt = conversation_of(model).prompt(settings.prompt).ids
    for [reply] in stream_replies(model, [prompt], settings.reply_tokens):
        progress.stage("Writing the reply", len(reply), settings.reply_tokens)
    return reply_text(model, reply)


def _graph_output(trace: "Trace") -> Output:
    prompt, extractor = trace.prompt, trace.extractor
    positions = np.arange(len(prompt.ids))
    in_text = (prompt.start <= positions) & (positions < prompt.end)
    tokens = pd.DataFrame({"position": positions, "token": prompt.labels, "token_id": prompt.ids, "in_text": in_text})
    return Output(
        metrics={"tokens": len(prompt.ids), "cut_tokens": prompt.cut_tokens, "edges": len(trace.graph.edges)},
        tables={"nodes": trace.nodes, "edges": trace.edges, "tokens": tokens},
        arrays={"cosine": trace.cosine, "attention": trace.attention.astype(np.float16)},
        details={"anchors": trace.anchors, "first": trace.first, "sparsity": asdict(extractor.recipe.sparsity)},
        provenance=extractor.model.provenance,
    )


def umap_layout(settings: MapSettings, progress: Progress) -> Output:
    fitted = load(settings.run or "", "graphshield.fit")
    progress.stage("Laying out with UMAP (its first use compiles for a minute or two)")
    points = umap(fitted.arrays["components"], settings.seed)
    scored = fitted.tables["scores"].query("role == 'scored'")
    table = scored[["text", "label", "score"]].assign(row=scored.index, x=points[:, 0], y=points[:, 1])
    return Output(metrics={"rows": len(table)}, tables={"points": table})


def _load_detectors(source: object) -> list[Detector]:
    """The one that a run names, and then the others from the same fit, to show beside it."""
    if isinstance(source, Detector):
        return [source]
    if not isinstance(source, str):
        raise CutawayError(
            "A detector is needed. Name default-detector, a graphshield.fit run as run:ID, or a file exported from one."
        )
    main = Detector.load(source)
    files = load(source.partition("/")[0]).files if source.startswith("run:") else {}
    return [main, *(Detector.load(path) for name, path in files.items() if name != main.features)]


def _cautions(source: object, detector: Detector) -> list[str]:
    return [_DEMONSTRATION] * _is_example(source) + [_NO_SPANS] * (not detector.discount)


def _is_example(source: object) -> bool:
    return isinstance(source, str) and source.partition("/")[0] == SHIPPED_FIT
