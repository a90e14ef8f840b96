"""A trained model's win rates on fresh samples, and on the built-in task its distance from the closed form."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import cycle, islice, product

import numpy as np
import pandas as pd
import torch

from cutaway.engine.lab import Output
from cutaway.engine.methods.slhf import Judge, StackelbergGame, stackelberg
from cutaway.engine.methods.slhf.lab import raters
from cutaway.engine.models.batching import Batcher
from cutaway.engine.models.language_model import LanguageModel
from cutaway.engine.stats import mean_interval
from cutaway.engine.training.rollouts import answer_logits

ROUNDS = 4
_EXAMPLES = 6
_COLUMNS = ["contest", "wins", "low", "high"]


def evaluate(
    game: StackelbergGame,
    models: Mapping[str, LanguageModel],
    test_prompts: list[str],
    examiner: Judge | None,
    trials: int,
    batch: int,
) -> Output:
    """`models["leader"]` plays both roles. The reference is the model before the game, asked in the same words."""
    every = [test_prompts[n % len(test_prompts)] for n in range(trials)]
    model, reference = models["leader"], game.reference
    wins: dict[str, list[float]] = defaultdict(list)
    for start in range(0, trials, batch):
        game.progress.stage("Judging fresh answers", start, trials)
        prompts = every[start : start + batch]
        answers = {name: game.lead(each, prompts) for name, each in {"reference": reference, **models}.items()}
        chain = [answers["leader"]]
        for _ in range(ROUNDS):
            chain.append(game.follow(model, prompts, chain[-1]))
        pairs = {
            "follower_over_leader": (chain[1], chain[0]),
            "untrained_over_leader": (game.follow(reference, prompts, chain[0]), chain[0]),
            "follower_over_reference": (game.follow(model, prompts, answers["reference"]), answers["reference"]),
            "untrained_over_reference": (game.follow(reference, prompts, answers["reference"]), answers["reference"]),
            **{f"{name}_over_reference": (answers[name], answers["reference"]) for name in models},
            **{
                f"follower_over_{name}": (game.follow(model, prompts, answers[name]), answers[name])
                for name in models
                if name != "leader"
            },
        }
        for name, pair in pairs.items():
            wins[name] += game.wins(prompts, *pair).tolist()
            if examiner:
                wins[f"{name}_by_examiner"] += game.wins(prompts, *pair, examiner).tolist()
        for number in range(1, ROUNDS + 1):
            wins[f"previous {number}"] += game.wins(prompts, chain[number], chain[number - 1]).tolist()
            wins[f"first {number}"] += game.wins(prompts, chain[number], chain[0]).tolist()

    found = {name: mean_interval(values) for name, values in wins.items()}
    win_rates = pd.DataFrame([(name, *found[name]) for name in found if " " not in name], columns=_COLUMNS)
    rounds = [(n, kind, *found[f"{kind} {n}"]) for n in range(1, ROUNDS + 1) for kind in ("previous", "first")]
    gain = mean_interval(np.subtract(wins["follower_over_leader"], wins["untrained_over_leader"]))
    lead = mean_interval(2 * each - 1 for each in wins["follower_over_leader"])  # its wins less the Leader's
    metrics = dict(zip(win_rates["contest"], win_rates["wins"], strict=True))
    metrics["leader_over_follower"] = 1 - metrics["follower_over_leader"]
    return Output(
        metrics=metrics | gain.as_metrics("gain") | lead.as_metrics("follower_lead"),
        tables={
            "contests": win_rates,
            "rounds": pd.DataFrame(rounds, columns=["round", "against", *_COLUMNS[1:]]),
        },
    )


def examples(game: StackelbergGame, model: LanguageModel, prompts: Sequence[str]) -> pd.DataFrame:
    asked = list(islice(cycle(prompts), _EXAMPLES))
    answers = {"before": game.lead(game.reference, asked), "leader": game.lead(model, asked)}
    answers["follower"] = game.follow(model, asked, answers["leader"])
    texts = {name: [game.roles.text(row) for row in rows] for name, rows in answers.items()}
    wins = game.wins(asked, answers["follower"], answers["leader"]).tolist()
    return pd.DataFrame({"prompt": asked, **texts, "follower_wins": wins})


def policy(game: StackelbergGame, model: LanguageModel, contexts: Sequence[list[int]]) -> np.ndarray:
    """Each context's chance of each of raters.ANSWERS. What a row lacks of 1 falls on other strings."""
    words = [game.roles.answer(word, 1)[0] for word in raters.WORDS]
    stems, count = [[*stem, 0] for stem in product(words, repeat=raters.LENGTH - 1)], len(words)

    def chances(part: Sequence[list[int]]) -> torch.Tensor:
        game.progress.check()
        with model.in_use():
            output, _, _ = answer_logits(model, [each for each in part for _ in stems], stems * len(part))
        steps = output.logits.softmax(-1)[..., words].view(len(part), count, count, raters.LENGTH, count)
        return steps[:, 0, 0, 0, :, None, None] * steps[:, :, 0, 1, :, None] * steps[:, :, :, 2]

    return torch.cat(list(Batcher(24).map(chances, contexts))).flatten(1).cpu().double().numpy()


def against_closed_form(
    game: StackelbergGame, model: LanguageModel, shares: Sequence[float], temperatures: tuple[float, float]
) -> tuple[dict[str, float], pd.DataFrame]:
    """The built-in task has 216 answers, so both policies can be written out.

    Returns, for the first prompt, the distances over all answers, and a table by the answers' mix of styles.
    """
    prompt, counts = raters.PROMPTS[0], raters.style_counts(raters.ANSWERS)
    contexts = [game.roles.follower(prompt, game.roles.answer(answer, raters.LENGTH)) for answer in raters.ANSWERS]
    before, after = (policy(game, each, [game.roles.leader(prompt), *contexts]) for each in (game.reference, model))
    beats = raters.table(counts, shares)
    solved = stackelberg(beats, *temperatures, before[0], before[1:])
    mixes, which = np.unique(counts, axis=0, return_inverse=True)
    shown = {"reference": before[0], "learnt": after[0], "closed_form": solved.leader}
    table = pd.DataFrame({name: np.bincount(which, chances) for name, chances in shown.items()})
    table.insert(
        0, "styles", [" + ".join(f"{n:.0f} {s}" for n, s in zip(mix, raters.STYLES, strict=True) if n) for mix in mixes]
    )
    metrics = {
        "leader_distance": _distance(after[0], solved.leader),
        "leader_distance_before": _distance(before[0], solved.leader),
        "follower_distance": solved.leader @ _distance(after[1:], solved.follower),
        "follower_distance_before": solved.leader @ _distance(before[1:], solved.follower),
        "best_follower_over_leader": 1 - after[0] @ beats.min(axis=1) / after[0].sum(),
        "best_follower_over_reference": 1 - before[0] @ beats.min(axis=1) / before[0].sum(),
    }
    return metrics, table[::-1].reset_index(drop=True)


def _distance(learnt: np.ndarray, solved: np.ndarray) -> np.ndarray:
    """Total variation, counting what the model spends on other strings."""
    return 1 - np.minimum(learnt, solved).sum(axis=-1)
