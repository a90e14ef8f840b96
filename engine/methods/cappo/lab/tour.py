"""CaPPO's tour, captions and terms."""

from cutaway.engine.lab import Caption, Result, Step, Tour
from cutaway.engine.methods.cappo.lab import figures


def trade_off(result: Result, temperature: float | None = None) -> str:
    table = result.tables["policies"]
    first = table["temperature"].iloc[0]
    rows = table[table["temperature"] == (temperature or first)].set_index("policy")
    own, plain = rows.loc["cappo"], rows.loc["ppo"]
    line = result.metrics.get("srr_above_line") if temperature in (None, first) else None
    is_level = temperature in (None, first) and result.metrics["srr_gain_low"] <= 0 <= result.metrics["srr_gain_high"]
    found = (
        f"CaPPO keeps **{own['srr']:.0%}** of the starting model's answers, and beats that model on reward "
        f"{own['win_rate']:.0%} of the time. Plain PPO keeps **{plain['srr']:.0%}** and wins {plain['win_rate']:.0%}."
    )
    found += " The difference in what they keep is within noise." * is_level
    if (agreed := result.metrics.get("reward_accuracy", 1)) < 0.6:
        found += f" The reward agrees with only {agreed:.0%} of held-out pairs, so winning on it means little."
    return found + (
        "" if line is None else f" At CaPPO's win rate, the line through PPO's runs keeps {own['srr'] - line:.0%}."
    )


def _kept(result: Result) -> str:
    metrics = result.metrics
    return (
        f"The second model keeps **{metrics['srr']:.0%}** of the first's answers (95% interval "
        f"{metrics['srr_low']:.0%} to {metrics['srr_high']:.0%}). By the same rule, the first keeps "
        f"{metrics['base_srr']:.0%} of its own."
    ) + " So no loss shows beyond noise." * (metrics["srr_high"] >= metrics["base_srr"])


TRACKED = (
    "Each square is one answer of the starting model, with the best rewarded on top. It fades once the tuned model has "
    "lost it. In the triangle, a point nearer a corner gives that goal more weight. Press Play to watch training."
)

TOUR = Tour(
    steps=(
        Step(
            "PPO forgets",
            "cappo-pythia",
            lambda run: (
                "PPO rewards pythia-70m for polite answers. Afterwards the model finds only "
                f"**{run.metrics['ppo_srr']:.0%}** of its earlier answers plausible. That share is the support "
                "retention ratio."
            ),
            figure=figures.retention,
            reading="A curve is the share of the starting model's answers that a model finds at least this likely. The "
            "dashed line is the threshold in use.",
        ),
        Step(
            "Balance three goals",
            "cappo-pythia",
            "At every step CaPPO mixes three gradients: more reward, more varied answers (entropy), and closeness to "
            "the starting model. It takes the mix in which they conflict least, so fewer answers fade.",
            figure=figures.tracked_answers,
            reading=TRACKED,
        ),
        Step("What it costs", "cappo-pythia", trade_off),
    ),
    invitation="Train the tiny model both ways, or measure what your own tuned checkpoint has lost.",
    captions={
        "cappo.train": Caption(
            trade_off,
            "Each mark is a tuned model, with its 95% interval, and up and to the right is better. The grey line is "
            "PPO with a growing KL penalty. The star is CaPPO, with our changes unless you chose the paper's "
            "form. Any open diamond is the other form.",
        ),
        "cappo.compare": Caption(
            _kept,
            "Each point is an answer of the first model, placed by how likely the two models find it. Under the dashed "
            "line, the second has lost it.",
        ),
    },
    terms={
        "support retention ratio": "SRR: the share of the starting model's answers that the tuned model still finds "
        "as likely as the starting model finds its own rarest 5%.",
        "KL penalty": "A cost for drifting from the starting model, which is PPO's usual way to hold a model back.",
    },
)
