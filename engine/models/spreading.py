"""Lays the blocks of a model that no single GPU can hold over all of them."""

from typing import Any

import torch

from cutaway.engine.lab.errors import CutawayError
from cutaway.engine.models.devices import Devices, free_memory
from cutaway.engine.models.warm import room_on

WORKING_MEMORY = 1.2  # weights, plus a fifth for activations
_SLACK = 1.15  # over a card's even share, since blocks come whole


def devices_for(asked: str, chosen: torch.device, size: int) -> Devices:
    """All cards, if the model outgrows the first and the user named none."""
    count = torch.cuda.device_count()
    if asked not in ("auto", "cuda") or chosen.type != "cuda" or count < 2 or size <= room_on(chosen):
        return (chosen,)
    return tuple(torch.device("cuda", index) for index in range(count))


def device_map(outline: Any, dtype: torch.dtype, cards: Devices, name: str) -> dict[str, int]:
    """A card for each part of `outline`, a model without weights. No block is split, and nothing is offloaded."""
    from accelerate import infer_auto_device_map

    free = {card.index: free_memory(card) for card in cards}
    even = _SLACK * outline.num_parameters() * dtype.itemsize / sum(free.values())
    # Even shares first: filled to the brim, the first card would have no room for the states that are read there.
    for share in (min(even, 1 / WORKING_MEMORY), 1 / WORKING_MEMORY):
        limits: Any = {index: int(share * size) for index, size in free.items()}
        whole = list(outline._no_split_modules or ())
        found: Any = infer_auto_device_map(outline, limits, no_split_module_classes=whole, dtype=dtype)
        if set(found.values()) <= set(free):
            return dict(found)
    raise CutawayError(
        f"The layers of {name} do not fit in what is free on {len(cards)} GPUs. "
        "Free some memory, or choose a smaller model or a 16-bit dtype."
    )
