"""slhf.solve: the three exact solutions of a table, and whether learning finds the Stackelberg one."""

from functools import cache

import numpy as np
import pandas as pd
from scipy.sparse.csgraph import connected_components

from cutaway.engine.lab import Output
from cutaway.engine.methods.slhf import bradley_terry, learn_table, nash, rlhf, stackelberg
from cutaway.engine.methods.slhf.lab import raters
from cutaway.engine.methods.slhf.lab.preferences import Preferences, read_counts, read_preferences
from cutaway.engine.methods.slhf.lab.settings import THREE_RATERS, SolveSettings
from cutaway.engine.progress import Progress

_LEARNING_TEMPERATURE = 0.05  # learning needs a KL term; this stands in for a temperature below it
_TRIANGLE_STEPS = 20


def solve(settings: SolveSettings, progress: Progress) -> Output:
    if settings.data == THREE_RATERS:
        given = Preferences(list(raters.STYLES), raters.table(np.eye(3), settings.shares))
    else:
        given = read_preferences(settings.data)
    names, beats = given.names, given.beats
    scores = bradley_terry(beats, read_counts(settings.counts, names) if settings.counts else given.counts)
    game = stackelberg(beats, settings.leader_temperature, settings.follower_temperature)
    policies = {
        "leader": game.leader,
        "rlhf": rlhf(scores, settings.rlhf_temperature),
        "nash": nash(beats, settings.nash_temperature),
    }
    _, groups = connected_components(beats > 0.5 + 1e-9, connection="strong")
    in_cycle = np.bincount(groups)[groups] > 1
    actions = {"score": scores, "worst_case": beats.min(axis=1), "cycle": np.where(in_cycle, groups, -1)}
    actions["reply"] = np.array(names, object)[game.follower.argmax(axis=1)]
    comparison = pd.DataFrame(
        {
            "policy": name,
            "against_a_reply": mix @ beats.min(axis=1),
            "against_a_blind_rival": (mix @ beats).min(),
            "against_chance": (mix @ beats).mean(),
        }
        for name, mix in policies.items()
    )
    temperatures = [max(t, _LEARNING_TEMPERATURE) for t in (settings.leader_temperature, settings.follower_temperature)]
    distances = learn_table(
        beats, *temperatures, seed=settings.seed, report=lambda step: progress.stage("Learning from samples", step, 600)
    )
    metrics = {f"{row.policy}_against_a_reply": row.against_a_reply for row in comparison.itertuples()} | {
        "follower_over_leader": game.leader @ (game.follower * beats.T).sum(axis=1),
        "actions": len(names),
        "actions_in_cycles": int(in_cycle.sum()),
        "learnt_leader_distance": distances[-1, 0],
        "learnt_follower_distance": distances[-1, 1],
    }
    tables = {"policies": pd.DataFrame({"action": names, **policies, **actions}), "comparison": comparison}
    if settings.data == THREE_RATERS:
        tables["triangle"] = _triangle()
    arrays = {"preferences": beats, "follower": game.follower, "learning": distances.astype("float32")}
    details = {"learning_temperatures": temperatures}
    return Output(metrics, dict(tables), arrays, details=details, warnings=list(given.notes))


@cache
def _triangle() -> pd.DataFrame:
    """What each rule likes best, over all mixes of the raters. A tie is -1."""
    rows = []
    for first in range(_TRIANGLE_STEPS + 1):
        for second in range(_TRIANGLE_STEPS + 1 - first):
            shares = np.array([first, second, _TRIANGLE_STEPS - first - second]) / _TRIANGLE_STEPS
            beats = raters.table(np.eye(3), shares.tolist())
            mixes = {
                "leader": stackelberg(beats).leader,
                "rlhf": rlhf(bradley_terry(beats)),
                "nash": nash(beats),
            }
            best = {rule: np.flatnonzero(mix > mix.max() - 1e-6) for rule, mix in mixes.items()}
            choices = {rule: int(found[0]) if len(found) == 1 else -1 for rule, found in best.items()}
            rows.append(dict(zip(("share_1", "share_2", "share_3"), shares, strict=True)) | choices)
    return pd.DataFrame(rows)
