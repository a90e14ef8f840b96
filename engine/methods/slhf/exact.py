"""The built-in task has 216 answers, so a tiny model's policies can be written out and set against the closed form."""

from collections.abc import Sequence
from itertools import product

import numpy as np
import pandas as pd
import torch

from cutaway.engine.methods.slhf import panel
from cutaway.engine.methods.slhf.game import Game
from cutaway.engine.methods.slhf.solvers import stackelberg
from cutaway.engine.models.batching import Batcher
from cutaway.engine.models.language_model import LanguageModel
from cutaway.engine.training.rollouts import answer_logits


def policy(game: Game, model: LanguageModel, contexts: Sequence[list[int]]) -> np.ndarray:
    """Each context's chance of each of panel.ANSWERS. What a row lacks of 1 falls on other strings."""
    words = [game.roles.answer(word, 1)[0] for word in panel.WORDS]
    stems, count = [[*stem, 0] for stem in product(words, repeat=panel.LENGTH - 1)], len(words)

    def chances(part: Sequence[list[int]]) -> torch.Tensor:
        game.progress.check()
        with model.in_use():
            output, _, _ = answer_logits(model, [each for each in part for _ in stems], stems * len(part))
        steps = output.logits.softmax(-1)[..., words].view(len(part), count, count, panel.LENGTH, count)
        return steps[:, 0, 0, 0, :, None, None] * steps[:, :, 0, 1, :, None] * steps[:, :, :, 2]

    return torch.cat(list(Batcher(24).map(chances, contexts))).flatten(1).double().cpu().numpy()


def against_closed_form(
    game: Game, model: LanguageModel, shares: Sequence[float], temperatures: tuple[float, float]
) -> tuple[dict[str, float], pd.DataFrame]:
    """On the first prompt: distances over all answers, and a table by the answers' mix of styles."""
    prompt, counts = panel.PROMPTS[0], panel.style_counts(panel.ANSWERS)
    contexts = [game.roles.follower(prompt, game.roles.answer(answer, panel.LENGTH)) for answer in panel.ANSWERS]
    before, after = (policy(game, each, [game.roles.leader(prompt), *contexts]) for each in (game.reference, model))
    beats = panel.table(counts, shares)
    solved = stackelberg(beats, *temperatures, before[0], before[1:])
    mixes, which = np.unique(counts, axis=0, return_inverse=True)
    shown = {"reference": before[0], "learnt": after[0], "closed_form": solved.leader}
    table = pd.DataFrame({name: np.bincount(which, chances) for name, chances in shown.items()})
    table.insert(
        0, "styles", [" + ".join(f"{n:.0f} {s}" for n, s in zip(mix, panel.STYLES, strict=True) if n) for mix in mixes]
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
