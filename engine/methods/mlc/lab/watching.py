"""A few test prompts, followed through training: where their translations lie, and how far they agree."""

from dataclasses import dataclass
from itertools import islice, zip_longest
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.linalg import orthogonal_procrustes
from torch.nn.functional import normalize

from cutaway.engine.methods.mlc.lab.losses import singular_values
from cutaway.engine.methods.mlc.lesson import Lesson, prompt_states
from cutaway.engine.models.language_model import LanguageModel

Frame = dict[str, Any]  # JSON, so that a checkpoint can hold it
_PROMPTS = 12


@dataclass(frozen=True)
class Watch:
    lesson: Lesson
    rows: list[int]
    layer: int

    @classmethod
    def of(cls, lesson: Lesson, topics: pd.Series, layer: int) -> "Watch":
        """A third on the rule's topic, and the rest from each other topic in turn."""
        covered = lesson.test[lesson.covered[lesson.test]][: _PROMPTS // 3]
        others = pd.Series(lesson.test[~lesson.covered[lesson.test]])
        layers = zip_longest(*(part for _, part in others.groupby(topics.to_numpy()[others])))
        rest = islice((row for each in layers for row in each if row is not None), _PROMPTS - len(covered))
        return cls(lesson, [int(row) for row in (*covered, *rest)], layer)

    def frame(self, model: LanguageModel, step: int, previous: Frame | None = None) -> Frame:
        """The map is the two leading components of the states' directions, turned to match the previous frame."""
        with model.in_use():
            columns = zip(*(self.lesson.prompts[row] for row in self.rows), strict=True)
            states = torch.stack([prompt_states(model, column, self.layer)[0] for column in columns], 1)
        states = states.cpu().nan_to_num(0, 0, 0)
        from_english = normalize(states - states[:, 0].mean(0), dim=-1)
        directions = normalize(states - states.mean((0, 1)), dim=-1).flatten(0, 1).numpy()
        left, scale, _ = np.linalg.svd(directions - directions.mean(0), full_matrices=False)
        points = left[:, :2] * scale[:2]
        if previous:
            points = points @ orthogonal_procrustes(points, np.array(previous["points"]))[0]
        return {
            "step": step,
            "points": points.tolist(),
            "cosines": (from_english * from_english[:, :1]).sum(-1).flatten().tolist(),
            "values": singular_values(states).tolist(),
        }

    def tables(self, frames: dict[str, list[Frame]]) -> dict[str, pd.DataFrame]:
        cells = pd.MultiIndex.from_product([self.rows, self.lesson.languages], names=["row", "language"])
        places, values = [], []
        for method, history in frames.items():
            for frame in history:
                points = pd.DataFrame(np.float32(frame["points"]), cells, ["x", "y"]).reset_index()
                places.append(points.assign(cosine=np.float32(frame["cosines"]), method=method, step=frame["step"]))
            for row, own in zip(self.rows, history[-1]["values"], strict=True):
                values += [(method, row, rank, value) for rank, value in enumerate(own, 1)]
        return {
            "map": pd.concat(places, ignore_index=True),
            "singular_values": pd.DataFrame(values, columns=["method", "row", "rank", "value"]),
        }
