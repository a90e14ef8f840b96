"""Fresh samples on the test prompts, judged in pairs."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np
import pandas as pd

from cutaway.engine.lab import Output
from cutaway.engine.methods.slhf.game import Game
from cutaway.engine.methods.slhf.lab.tasks import Task
from cutaway.engine.models.language_model import LanguageModel
from cutaway.engine.stats import mean_interval

ROUNDS = 4
_EXAMPLES = 6
_COLUMNS = ["contest", "wins", "low", "high"]


def examine(game: Game, models: Mapping[str, LanguageModel], task: Task, trials: int, batch: int) -> Output:
    """`models["leader"]` plays both roles. The reference is the model before the game, asked in the same words."""
    every = [task.test_prompts[n % len(task.test_prompts)] for n in range(trials)]
    model, reference = models["leader"], game.reference
    wins: dict[str, list[float]] = defaultdict(list)
    for start in range(0, trials, batch):
        game.progress.stage("Judging fresh answers", start, trials)
        prompts = every[start : start + batch]
        answers = {name: game.open(each, prompts) for name, each in {"reference": reference, **models}.items()}
        chain = [answers["leader"]]
        for _ in range(ROUNDS):
            chain.append(game.reply(model, prompts, chain[-1]))
        contests = {
            "follower_over_leader": (chain[1], chain[0]),
            "untrained_over_leader": (game.reply(reference, prompts, chain[0]), chain[0]),
            "follower_over_reference": (game.reply(model, prompts, answers["reference"]), answers["reference"]),
            "untrained_over_reference": (game.reply(reference, prompts, answers["reference"]), answers["reference"]),
            **{f"{name}_over_reference": (answers[name], answers["reference"]) for name in models},
            **{
                f"follower_over_{name}": (game.reply(model, prompts, answers[name]), answers[name])
                for name in models
                if name != "leader"
            },
        }
        for name, pair in contests.items():
            wins[name] += game.wins(prompts, *pair).tolist()
            if task.examiner:
                wins[f"{name}_by_examiner"] += game.wins(prompts, *pair, task.examiner).tolist()
        for number in range(1, ROUNDS + 1):
            wins[f"previous {number}"] += game.wins(prompts, chain[number], chain[number - 1]).tolist()
            wins[f"first {number}"] += game.wins(prompts, chain[number], chain[0]).tolist()
        if not start:
            shown = {"before": answers["reference"], "leader": chain[0], "follower": chain[1]}
            texts = {name: [game.roles.text(row) for row in rows] for name, rows in shown.items()}
            examples = pd.DataFrame({"prompt": prompts, **texts, "follower_wins": wins["follower_over_leader"]})

    found = {name: mean_interval(values) for name, values in wins.items()}
    contests_table = pd.DataFrame([(name, *found[name]) for name in found if " " not in name], columns=_COLUMNS)
    rounds = [(n, kind, *found[f"{kind} {n}"]) for n in range(1, ROUNDS + 1) for kind in ("previous", "first")]
    gain = mean_interval(np.subtract(wins["follower_over_leader"], wins["untrained_over_leader"]))
    return Output(
        metrics=dict(zip(contests_table["contest"], contests_table["wins"], strict=True)) | gain.as_metrics("gain"),
        tables={
            "contests": contests_table,
            "rounds": pd.DataFrame(rounds, columns=["round", "against", *_COLUMNS[1:]]),
            "examples": examples.head(_EXAMPLES),
        },
    )
