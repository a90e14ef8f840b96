"""Whether the known positives differ from the unlabelled rows at all."""

from typing import Any

import numpy as np
import torch

from cutaway.engine.methods.ncpu.training import nearest_rows

_MOST_OF_EACH, _NEIGHBOURS, _SHUFFLES = 3000, 10, 999


def separation_p(x: Any, labeled: Any, seed: int = 0) -> float:
    """The share of shuffled labellings in which known positives are each other's neighbours as often as here.

    NcPU parts any rows into two classes. If this p-value is not small, that parting says nothing about positives.
    """
    random, labeled = np.random.default_rng(seed), np.asarray(labeled, bool)
    rows = np.concatenate([random.permutation(np.flatnonzero(side))[:_MOST_OF_EACH] for side in (labeled, ~labeled)])
    rows = random.permutation(rows)  # so that ties in distance favour neither side
    nearest, known = nearest_rows(torch.as_tensor(x)[rows], _NEIGHBOURS, seed).cpu().numpy(), labeled[rows]
    found, *shuffled = (
        each[nearest[each]].sum() for each in (known, *(random.permutation(known) for _ in range(_SHUFFLES)))
    )
    return float(1 + (np.array(shuffled) >= found).sum()) / (_SHUFFLES + 1)
