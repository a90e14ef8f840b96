"""SLHF's tour, captions and terms."""

from cutaway.engine.errors import counted, listing
from cutaway.engine.lab import Caption, Result, Step, Tour
from cutaway.engine.methods.slhf.lab import figures
from cutaway.engine.text import verbatim


def _solved(result: Result) -> str:
    table, cycle = result.tables["policies"], result.metrics["actions_in_cycles"]
    if abs(result.arrays["preferences"] - 0.5).max() < 1e-9:
        return f"**No answer is preferred.** Every pair of the {len(table)} is a tie, so no rule has a favourite."
    picks = {
        rule: verbatim(listing(table["action"][table[rule] > table[rule].max() - 1e-6], 3)) for rule in figures.RULES
    }
    return (
        (f"{cycle} of the {len(table)} answers lie on a cycle. " if cycle else "These preferences have no cycle. ")
        + f"SLHF's Leader favours **{picks['leader']}**, RLHF favours **{picks['rlhf']}** and Nash "
        f"**{picks['nash']}**. The Follower's reply is preferred to the Leader's "
        f"{result.metrics['follower_over_leader']:.0%} of the time."
    )


def _trained(result: Result) -> str:
    metrics, best = result.metrics, result.metrics.get("best_follower_over_leader")
    found = (
        f"The Follower's answer is preferred to its Leader's **{metrics['follower_over_leader']:.1%}** of the time. "
        f"Asked to improve on it before training, the model manages {metrics['untrained_over_leader']:.1%}."
    )
    if metrics["gain_low"] <= 0 <= metrics["gain_high"]:
        found += " That difference is within noise."
    elif result.tables["contests"].set_index("contest")["low"]["follower_over_leader"] <= 0.5:
        found += " So the Follower differs from the untrained model, but is not clearly better than its Leader."
    if metrics.get("judge_accuracy", 1) < 0.6:
        found += f" The judge agrees with only {metrics['judge_accuracy']:.0%} of held-out pairs, so this means little."
    return found + (f" The best possible is {best:.1%}." if best else "")


def _refined(result: Result) -> str:
    table = result.tables["chain"]
    if "over_previous" not in table:
        return f"The Follower rewrote the draft {counted(len(table) - 1, 'time')}."
    return (
        f"**{int((table['over_previous'] > 0.5).sum())} of {len(table) - 1}** answers are preferred to the one before. "
        f"The last is preferred to the first draft {result.metrics['last_over_draft']:.0%} of the time."
    )


TOUR = Tour(
    steps=(
        Step(
            "Train one model in both roles",
            "slhf-pythia",
            lambda run: (
                "From pairs of more and less polite answers, pythia-70m learns to draft as the Leader, and to reply as "
                f"the Follower. {_trained(run)}"
            ),
        ),
        Step(
            "Preferences in a circle",
            "slhf-solve",
            lambda run: (
                "A Follower gains most when every answer loses to another. Here three kinds of rater rank three styles "
                f"in that way. {_solved(run)}"
            ),
        ),
        Step(
            "Refining can go round",
            "slhf-refine",
            lambda run: f"A tiny Follower, trained on those raters, is asked again and again. {_refined(run)}",
        ),
    ),
    invitation="Change the mix of raters, or upload rankings, and see what each rule would answer.",
    captions={
        "slhf.solve": Caption(
            _solved,
            "An arrow runs from the preferred answer to the other, with the share who prefer it. Orange arrows lie "
            "on a cycle, which no reward score can express. The bars show how often each rule gives each answer.",
        ),
        "slhf.train": Caption(
            _trained,
            "Each dot is how often one answer is preferred to another, with its 95% interval. Right of the dashed line "
            "it wins. The start is the model before training. A judge is a model of the pairs' preferences, and the "
            "second judge had no part in training. Another model's draft tests the Follower on text that is new to it.",
        ),
        "slhf.refine": Caption(
            _refined,
            "Each point is one round. On a cycle, each answer can beat the last while the chain comes back to its "
            "start.",
        ),
    },
    terms={
        "SLHF": "Stackelberg learning from human feedback: a game in which one side answers first, and one replies.",
        "Leader": "The role that answers first. It picks the answer whose worst defeat is mildest.",
        "Follower": "The role that sees the Leader's answer, and tries to give one that people prefer.",
        "RLHF": "Reinforcement learning from human feedback: fit one reward per answer, and give the highest.",
        "Nash": "The random mix of answers that no single answer beats more than half of the time.",
    },
)
