"""The circuits' tour, captions and terms."""

import pandas as pd

from cutaway.engine.lab import Caption, Result, Step, Tour


def _change(result: Result, model: str, statistic: str) -> str:
    row = result.tables["effects"].set_index(["model", "statistic"]).loc[model, statistic]
    if pd.isna(row["ratio"]):
        return "has no ratio"
    if row["ratio"] == 1:
        return "does not change"
    words = f"{'rises' if row['ratio'] > 1 else 'falls'} {abs(row['ratio'] - 1):.0%}"
    return f"**{words}**" if row["low"] > 1 or row["high"] < 1 else f"{words} (within noise)"


def _compared(result: Result) -> str:
    edges = f"{result.metrics['edges']:,.0f} edges"
    if result.metrics["largest_difference"] == 0:
        return f"**No difference.** All {edges} score the same in both models."
    return (
        f"From the first model to the second, over {edges}, intensity {_change(result, 'after', 'intensity')}, "
        f"complexity {_change(result, 'after', 'complexity')} and kurtosis {_change(result, 'after', 'kurtosis')}."
    )


def _tuned(result: Result) -> str:
    return (
        f"Against the SFT model, intensity {_change(result, 'grpo', 'intensity')} with GRPO, and "
        f"{_change(result, 'ppo', 'intensity')} with PPO. With only more SFT it "
        f"{_change(result, 'more_sft', 'intensity')}. The paper reports a rise with both GRPO and PPO."
    )


def _removed(result: Result) -> str:
    metrics = result.metrics
    return (
        f"Removing this edge whole changes the second model's loss by **{metrics['after_exact']:+.2f} nats**. Its "
        f"score, which is the slope where the removal begins, is {metrics['after_estimate']:+.2f}."
    )


MAPS = (
    "Each cell is an edge, from the block on the left to the later block below. Brighter means that the model's answer "
    "leans on it more. In the third map, orange edges grew and blue ones shrank."
)

TOUR = Tour(
    steps=(
        Step(
            "A model's wiring",
            "circuits-compare",
            lambda run: (
                "Every attention or MLP block adds to a running sum that all later blocks read, so each pair is an "
                "edge. Attention reads it three times, for its query, key and value. One backward pass scores them "
                f"all. Here SmolLM2-135M meets its chat version. {_compared(run)}"
            ),
        ),
        Step(
            "A score is only a slope",
            "circuits-edge",
            lambda run: f"A score guesses what removing the edge would do, and can be far off. {_removed(run)}",
        ),
        Step(
            "Does reinforcement learning strengthen edges?",
            "circuits-train",
            lambda run: f"A tiny model learns sums, and is then tuned in four ways. {_tuned(run)}",
        ),
    ),
    invitation="Name two checkpoints of one model, and see which of its edges changed.",
    captions={
        "circuits.compare": Caption(_compared, MAPS),
        "circuits.train": Caption(
            _tuned,
            "Each dot is a statistic of the edge scores, as a ratio to the SFT model's, with its 95% interval. Blue is "
            "reinforcement learning. Grey rows are controls: more SFT, and the same model made surer by doubling its "
            "logits.",
        ),
        "circuits.remove": Caption(
            _removed,
            "Solid lines are the measured loss as the edge is turned down. Dotted lines are what its score predicts.",
        ),
    },
    terms={
        "intensity": "The mean size of the edges' scores.",
        "complexity": "The entropy of the edges' scores: higher when their sizes are more varied.",
        "kurtosis": "How far a few very large scores dominate the rest.",
        "SFT": "Supervised fine-tuning: training on example answers.",
        "GRPO": "Reinforcement learning that compares several answers to one prompt, and needs no critic.",
    },
)
