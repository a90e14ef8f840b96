"""`steermoe.detect`: counts experts on the first rows, and chooses how many to switch on the next."""

import math
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from cutaway.engine.errors import CutawayError, counted
from cutaway.engine.lab import Output
from cutaway.engine.methods.steermoe import risk
from cutaway.engine.methods.steermoe.cases import Cases, read_cases
from cutaway.engine.methods.steermoe.lab.behaviours import BEHAVIOURS, VALIDATION_TEXT, Behaviour
from cutaway.engine.methods.steermoe.lab.passes import Marked, margin_slopes, span_routes
from cutaway.engine.methods.steermoe.lab.profile import Profile
from cutaway.engine.methods.steermoe.lab.routers import Mixture, Routes
from cutaway.engine.methods.steermoe.lab.scoring import Scorer, counted_sides, scored_sides
from cutaway.engine.methods.steermoe.lab.settings import DetectSettings
from cutaway.engine.methods.steermoe.plans import Plan, ranked_plan, shuffled_plan
from cutaway.engine.models.generation import reply_text
from cutaway.engine.progress import Progress
from cutaway.engine.stats import mean_interval

_MOST_PAIRS, _MOST_VALIDATION_ROWS = 64, 32
_SHARE_OFF, _MOST_LOSS = 0.15, 0.4
_NEAR_BEST = 0.9  # the cheapest plan with this share of the best gain is kept
_SAME_LOSS = 0.02  # closer than this is noise, and the plan with fewer experts wins
_FAVOURITES = 8


def detect(settings: DetectSettings, progress: Progress) -> Output:
    built_in = BEHAVIOURS[settings.behaviour] if settings.data is None else None
    cases = built_in.rows() if built_in else read_cases(settings.data)
    pairs, validation = _split(cases, settings, built_in)
    mixture = Mixture.load(settings.model, settings.device, settings.dtype, progress)
    model, layout = mixture.model, mixture.layout
    spans = [_narrowed(side, settings) for side in counted_sides(model, pairs, reverse=settings.reverse)]
    sides = scored_sides(model, validation, reverse=settings.reverse, distract=settings.distract)

    with mixture.in_use():
        routes = span_routes(mixture, spans, partial(progress.stage, f"Routing {counted(len(pairs), 'pair')}", total=1))
    counts = np.array([each.counts(layout.experts) for each in routes]).reshape(len(pairs), 2, *layout.shape)
    tokens = np.array([len(each.experts) for each in routes]).reshape(-1, 2)
    scores = risk.risk_difference(counts, tokens)
    experts = _expert_table(counts, tokens, layout.layers)
    if settings.ranking == "effect":
        contests = scored_sides(model, pairs, reverse=settings.reverse, distract=settings.distract)
        with mixture.in_use():
            scores = margin_slopes(mixture, contests, partial(progress.stage, "Tracing each expert's effect", total=1))
        experts["effect"] = scores.ravel()
    output = Output(
        metrics={"pairs": len(pairs), "validation_rows": len(validation)},
        tables={"experts": experts, "favourites": _favourites(mixture, spans, routes)},
        arrays={"scores": scores},
        details={"layout": asdict(layout), "plan": Plan().names(), "ranking": settings.ranking},
        warnings=list(cases.notes),
        provenance=model.provenance,
    )
    if (agreement := risk.split_half_correlation(counts, tokens)) is None:
        output.warnings.append("These pairs are too few or too alike for a split-half correlation. Add more.")
    else:
        output.metrics["split_half_correlation"] = agreement
    progress.preview(lambda: output)

    own_limit = built_in.most_off if built_in else math.ceil(_SHARE_OFF * scores.size)
    most_off = own_limit if settings.most_off is None else settings.most_off
    most_loss = (built_in.most_loss if built_in else _MOST_LOSS) if settings.most_loss is None else settings.most_loss
    doses = _try_doses(Scorer(mixture, sides, VALIDATION_TEXT), scores, most_off, most_loss, settings, progress)
    doses["chosen"] = doses.index == choose_dose(doses, most_loss)
    chosen = doses[doses["chosen"]].iloc[0]
    plan = ranked_plan(scores, layout, int(chosen["on"]), int(chosen["off"]))
    if chosen["gain"] <= 0 or chosen["loss_increase"] > most_loss:
        output.warnings.append(
            f"No plan raised the margin for at most {most_loss:g} nats of plain-text loss, so the cheapest was kept. "
            "Bring more pairs, or change most_off or most_loss."
        )
    if set(pairs.keys()) & set(validation.keys()):
        output.warnings.append("The plan was chosen on prompts that also detected its experts. Add distinct pairs.")

    state = dict.fromkeys(plan.activate, "on") | dict.fromkeys(plan.deactivate, "off")
    experts["switched"] = [state.get(each, "") for each in zip(experts["layer"], experts["expert"], strict=True)]
    output.tables["doses"] = doses
    output.details |= {"plan": plan.names(), "most_loss": most_loss}
    output.metrics |= {
        "activated": len(plan.activate),
        "deactivated": len(plan.deactivate),
        "validation_gain": chosen["gain"],
        "validation_loss_increase": chosen["loss_increase"],
    }
    profile = Profile(
        model=model.name,
        revision=model.revision,
        behaviour=settings.behaviour if built_in else None,
        reverse=settings.reverse,
        seen=sorted({*pairs.keys(), *validation.keys()}),
        layout=layout,
        plan=plan,
        ranking=settings.ranking,
        scores=scores,
        signature=model.signature,
    )
    output.files, output.artifact = {"profile.safetensors": profile.save}, "profile"
    return output


def choose_dose(doses: pd.DataFrame, most_loss: float) -> int:
    """The row that costs least among those within the budget whose gain is near the best. Row 0 is no steering."""
    tried = doses.iloc[1:] if len(doses) > 1 else doses
    useful = tried[(tried["loss_increase"] <= most_loss) & (tried["gain"] > 0)]
    near_best = useful[useful["gain"] >= _NEAR_BEST * useful["gain"].max()]
    choices = near_best if len(near_best) else tried
    cheapest = choices[choices["loss_increase"] <= choices["loss_increase"].min() + _SAME_LOSS]
    return int((cheapest["on"] + cheapest["off"]).idxmin())


def _try_doses(
    scorer: Scorer,
    scores: np.ndarray,
    most_off: int,
    most_loss: float,
    settings: DetectSettings,
    progress: Progress,
) -> pd.DataFrame:
    """More and more experts off; then some on, beside half as many off as did best, since both cost fluency."""
    layout = scorer.mixture.layout
    ladder = sorted({math.ceil(most_off * step / settings.doses) for step in range(1, settings.doses + 1)})
    most_on = most_off // 6 if settings.most_on is None else settings.most_on
    ons = sorted({math.ceil(most_on / 2), most_on} - {0})
    passes, done = 1 + len(ladder) * (1 + settings.random_plans) + len(ons), 0
    rows: dict[Plan, dict[str, Any]] = {}

    def margins(plan: Plan) -> np.ndarray:
        nonlocal done
        log_probs = scorer.log_probs(plan, lambda share: progress.stage("Trying plans", done + share, passes))
        done += 1
        return log_probs[:, 0] - log_probs[:, 1]

    baseline, baseline_loss = margins(Plan()), scorer.loss(Plan())

    def attempt(on: int, off: int, controls: int) -> None:
        plan = ranked_plan(scores, layout, on, off)
        if plan in rows:
            return
        gains, loss = (baseline * 0, baseline_loss) if plan == Plan() else (margins(plan) - baseline, scorer.loss(plan))
        shuffled = [shuffled_plan(plan, layout, settings.seed + n) for n in range(controls)]
        chance = pd.Series([(margins(each) - baseline).mean() for each in shuffled] if off else [0.0], dtype=float)
        rows[plan] = {
            "on": len(plan.activate),
            "off": len(plan.deactivate),
            **mean_interval(gains).as_metrics("gain"),
            "loss_increase": loss - baseline_loss,
            "random_least": chance.min(),
            "random_most": chance.max(),
        }

    attempt(0, 0, 0)
    for off in ladder:
        attempt(0, off, settings.random_plans)
    best_off = list(rows.values())[choose_dose(pd.DataFrame(rows.values()), most_loss)]["off"]
    for on in ons:
        attempt(on, best_off // 2, 0)
    return pd.DataFrame(rows.values())


def _split(cases: Cases, settings: DetectSettings, built_in: Behaviour | None) -> tuple[Cases, Cases]:
    usual = built_in.pairs if built_in else max(1, min(_MOST_PAIRS, 2 * len(cases) // 3))
    pairs = settings.pairs or usual
    wanted = pairs + (settings.validation_rows or 0)
    if wanted > len(cases):
        raise CutawayError(
            f"Detecting and choosing take {wanted:,} rows, and {cases.name} has {len(cases):,}. "
            "Lower pairs or validation_rows."
        )
    end = pairs + (settings.validation_rows or (built_in.validation_rows if built_in else _MOST_VALIDATION_ROWS))
    if not built_in and end < len(cases):
        cases.notes.append(f"The first {end:,} of {len(cases):,} rows were used. The rest are left to evaluate on.")
    return cases[:pairs], cases[pairs:end] if pairs < len(cases) else cases[:_MOST_VALIDATION_ROWS]


def _narrowed(side: Marked, settings: DetectSettings) -> Marked:
    if settings.span == "first":
        return replace(side, ids=side.ids[: side.start + settings.span_tokens])
    if settings.span == "last":
        return replace(side, start=max(side.start, len(side.ids) - settings.span_tokens))
    return side


def _expert_table(counts: np.ndarray, tokens: np.ndarray, layers: tuple[int, ...]) -> pd.DataFrame:
    wanted, opposite = risk.rates(counts, tokens)
    difference, half = wanted - opposite, risk.half_width(counts, tokens)
    columns = {
        "risk_difference": difference,
        "low": (difference - half).clip(-1, 1),
        "high": (difference + half).clip(-1, 1),
        "wanted_rate": wanted,
        "opposite_rate": opposite,
    }
    cells = pd.MultiIndex.from_product([layers, range(wanted.shape[1])], names=["layer", "expert"])
    return pd.DataFrame({name: values.ravel() for name, values in columns.items()}, cells).reset_index()


def _favourites(mixture: Mixture, spans: list[Marked], routes: list[Routes]) -> pd.DataFrame:
    """The tokens that give each expert most weight, on average. A token seen once counts half."""
    layout = mixture.layout
    ids, kinds, seen = np.unique(
        [token for span in spans for token in span.ids[span.start :]], return_inverse=True, return_counts=True
    )
    experts, weights = np.concatenate([r.experts for r in routes]), np.concatenate([r.weights for r in routes])
    labels = np.array([reply_text(mixture.model, [token]) for token in ids], dtype=object)
    tables = []
    for row, layer in enumerate(layout.layers):
        total = np.zeros((layout.experts, len(ids)))
        np.add.at(total, (experts[:, row], kinds[:, None]), weights[:, row])
        best = np.argsort(-total / (seen + 1), axis=1, kind="stable")[:, :_FAVOURITES]
        expert, kind = np.repeat(np.arange(layout.experts), best.shape[1]), best.ravel()
        weight = (total[expert, kind] / seen[kind]).astype(np.float32)
        found = {"layer": layer, "expert": expert, "token": labels[kind], "mean_weight": weight, "seen": seen[kind]}
        tables.append(pd.DataFrame(found)[weight > 0])
    return pd.concat(tables, ignore_index=True)
