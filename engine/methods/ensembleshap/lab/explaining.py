"""`ensembleshap.explain`, and the report that it shares with `ensembleshap.tabular`."""

import math
import time
from functools import partial

import numpy as np
import pandas as pd

from cutaway.engine.errors import counted
from cutaway.engine.lab import Output
from cutaway.engine.methods.ensembleshap.baselines import run_baselines
from cutaway.engine.methods.ensembleshap.certificate import CANNOT_FLIP, NO_GUARANTEE, certify
from cutaway.engine.methods.ensembleshap.lab.bases import load_base
from cutaway.engine.methods.ensembleshap.lab.settings import EXPLAINERS, ExplainSettings, ReportSettings
from cutaway.engine.methods.ensembleshap.subjects import Subject
from cutaway.engine.methods.ensembleshap.votes import Votes, draw_subsets, kept_count, ranking
from cutaway.engine.progress import Progress

_REMOVED_SHARES = (0.1, 0.2, 0.4)
_DELETION_VOTES = 5  # the deletion curve repeats one vote in this many, since it does so at every point
_PARTS = 10


def explain(settings: ExplainSettings, progress: Progress) -> Output:
    base = load_base(settings.model, settings.mask_token, settings.device, settings.dtype, progress)
    output = report(base.subject(settings.text), settings, progress)
    output.details["mask_token"] = base.mask_token
    output.provenance = base.provenance
    return output


def report(subject: Subject, settings: ReportSettings, progress: Progress) -> Output:
    d, random = len(subject.features), np.random.default_rng(settings.seed)
    masks, exact = draw_subsets(d, kept_count(d, settings.drop_rate), settings.samples, random)
    step = max(32, math.ceil(len(masks) / _PARTS))
    for start in range(0, len(masks), step):
        progress.stage(f"Collecting {counted(len(masks), 'vote')}", start, len(masks))
        subject.probabilities(masks[start : start + step])
        progress.preview(partial(_partial_report, subject, masks[: start + step]))
    votes = subject.vote(masks, exact)

    voting_calls, started = subject.calls, time.perf_counter()
    output = _scores(subject, votes)
    scored = time.perf_counter()
    certificate = certify(
        votes, settings.most_changed, settings.most_top, settings.confidence, closed=subject.classes.closed
    )
    output.tables["certificate"] = certificate
    output.metrics |= {
        "model_calls": voting_calls,
        "extra_calls": subject.calls - voting_calls,
        "certified_changes": certificate["changed"].where(certificate["state"] == CANNOT_FLIP, 0).max(),
        "scoring_seconds": scored - started,
        "certificate_seconds": time.perf_counter() - scored,
    }
    output.arrays = {"masks": np.packbits(masks, axis=1), "votes": votes.cast.astype(np.int16)}
    if settings.baselines:
        _compare(output, subject, votes, random, progress)
    output.warnings += _cautions(output, subject, votes, settings)
    return output


def _partial_report(subject: Subject, masks: np.ndarray) -> Output:
    return _scores(subject, subject.vote(masks))


def _scores(subject: Subject, votes: Votes) -> Output:
    y, d = votes.verdict, votes.d
    low, high = votes.conditional_bounds(0.025)
    scores = votes.scores(y)
    attributions = pd.DataFrame(
        {
            "word": subject.features,
            "score": scores,
            "low": low[y] / d,
            "high": high[y] / d,
            "lift": d * scores - votes.shares[y],
            "rank": pd.Series(scores).rank(ascending=False, method="min", na_option="bottom").astype(int),
            "plain_score": votes.plain_scores(y),
        }
    )
    names = list(subject.classes.names)
    return Output(
        metrics={"vote_share": votes.shares[y], "votes": len(votes.cast), "features": d, "kept": votes.k},
        tables={
            "attributions": attributions,
            "votes": pd.DataFrame({"label": names, "votes": votes.totals, "share": votes.shares}),
        },
        details={"verdict": names[y], "exact": votes.exact},
    )


def _compare(output: Output, subject: Subject, votes: Votes, random: np.random.Generator, progress: Progress) -> None:
    """The baselines' scores at the ensemble's budget, and what removing each one's top features does to the vote."""
    y, budget = votes.verdict, int(output.metrics["model_calls"])
    scores, calls = run_baselines(subject, y, budget, random, lambda name: progress.stage(EXPLAINERS[name]))
    attributions = pd.DataFrame(output.tables["attributions"])
    output.tables["attributions"] = attributions.assign(**{n: s for n, s in scores.items() if n != "random"})
    scores, calls = {"ensembleshap": votes.scores(y), **scores}, {"ensembleshap": budget, **calls}
    voters = votes.masks[: max(64, len(votes.masks) // _DELETION_VOTES)]
    rows = []
    for done, (name, values) in enumerate(scores.items()):
        progress.stage("Removing each explainer's top features", done, len(scores))
        places = ranking(values, random).argsort()
        for removed in sorted({0, *(math.ceil(share * votes.d) for share in _REMOVED_SHARES)}):
            share = subject.vote(voters & (places >= removed)).shares[y]
            rows.append({"explainer": name, "calls": calls[name], "removed": removed, "vote_share": share})
    output.tables["deletion"] = pd.DataFrame(rows)
    output.metrics["deletion_votes"] = len(voters)


def _cautions(output: Output, subject: Subject, votes: Votes, settings: ReportSettings) -> list[str]:
    cautions = []
    if settings.ask_whole:
        answer = int(subject.probabilities(np.ones((1, votes.d), bool)).argmax())
        output.details["base_verdict"] = subject.classes.names[answer]
        if answer != votes.verdict:
            cautions.append(
                f"On the whole input the model says {output.details['base_verdict']!r}, and the ensemble says "
                f"{output.details['verdict']!r}. The scores explain the ensemble. A lower drop_rate brings them closer."
            )
    if votes.totals.max() == len(votes.cast):
        cautions.append("Every vote is the same, so all scores are equal. A higher drop_rate may tell them apart.")
    if unseen := int((votes.counts.sum(0) == 0).sum()):
        cautions.append(f"In no subset, and so without a score: {counted(unseen, 'feature')}. Raise samples.")
    if not votes.exact and (pd.DataFrame(output.tables["certificate"])["state"] == NO_GUARANTEE).all():
        cautions.append("Nothing is certified: the vote is too close for this many samples. More of them may help.")
    return cautions
