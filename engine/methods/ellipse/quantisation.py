"""The types in which servers store an output layer. Each gives the weights as the server computes with them.

Rounding is deterministic, so a quantised layer has an ellipse of its own, as exact as the original's.
Names in capitals are llama.cpp's. Weights are float32, [tokens, width].
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

ORIGINAL = "original"
_CHUNK_VALUES = 2**18  # a search over scales stays in the processor's cache


class LayerType(NamedTuple):
    rounding: Callable[[Tensor], Tensor]  # of blocks, a row each
    block: int | None  # weights that share a scale. None for a whole row.
    dtype: torch.dtype | None = None  # of a 16-bit type

    def rounded(self, W: Tensor) -> Tensor:
        parts = W.split(max(1, _CHUNK_VALUES // W.shape[1]))
        return torch.cat([self.rounding(part.reshape(-1, self.block or W.shape[1])).view_as(part) for part in parts])

    def state_steps(self, hidden: Tensor) -> Tensor:
        """llama.cpp also rounds the state that it multiplies by. This is the step of that, at each entry."""
        if self.dtype:
            # The rounding shows in the state, so it is allowed for only there, and a forger gains nothing by it.
            steps = torch.finfo(self.dtype).eps * 2 ** hidden.abs().clamp(min=1e-30).log2().floor()
            misses = (hidden - hidden.to(self.dtype)).abs() / steps
            largest = hidden.abs().topk(min(48, hidden.shape[1])).indices
            return steps * (misses.gather(1, largest).mean(1, keepdim=True) < 0.08)  # it is 0.25 by chance
        if self.block is None:
            return torch.zeros_like(hidden)
        return (hidden.abs().unflatten(1, (-1, self.block)).amax(2) / 127).repeat_interleave(self.block, 1)


def _over(x: Tensor, scale: Tensor) -> Tensor:
    """By the reciprocal, as llama.cpp does it. 16-bit weights often lie halfway, where the last bit decides."""
    return x * scale.reciprocal().where(scale != 0, 0)


def _extreme(x: Tensor) -> Tensor:
    return x.gather(1, x.abs().argmax(1, keepdim=True))


def _eight_bits(x: Tensor, scale_type: torch.dtype) -> Tensor:
    scale = x.abs().amax(1, keepdim=True) / 127
    levels = _over(x, scale)
    return (levels.abs().double() + 0.5).floor().float() * levels.sign() * scale.to(scale_type)


def _about_zero(x: Tensor, bits: int) -> Tensor:
    half = 2 ** (bits - 1)
    scale = _extreme(x) / -half
    return ((_over(x, scale) + (half + 0.5)).floor().clamp(max=2 * half - 1) - half) * scale.half()


def _from_least(x: Tensor, bits: int) -> Tensor:
    least, most = x.aminmax(dim=1, keepdim=True)
    scale = (most - least) / (2**bits - 1)
    return (_over(x - least, scale) + 0.5).floor() * scale.half() + least.half()


def _six_bits(x: Tensor) -> Tensor:
    """Each 16 weights take the best of 19 scales, by error weighted with x². The scales are then rounded to 8 bits."""
    groups = x.reshape(-1, 16)
    extreme, weights = _extreme(groups), groups.square()
    best, scales = torch.zeros_like(extreme), torch.zeros_like(extreme)
    for tenths in sorted(range(-9, 10), key=bool):
        levels = (groups * (extreme.new_tensor(-32 - tenths / 10) / extreme)).round().clamp(-32, 31)
        along, size = ((weights * levels * other).sum(1, keepdim=True) for other in (groups, levels))
        is_better = along.square() > best * size
        best, scales = (along.square() / size).where(is_better, best), (along / size).where(is_better, scales)
    scales = scales.view(len(x), -1)
    unit = _extreme(scales) / -128
    steps = (_over(scales, unit).round().clamp(max=127) * unit.half()).view(-1, 1)
    return ((groups / steps).nan_to_num(0).round().clamp(-32, 31) * steps).view_as(x)


LAYER_TYPES = {
    # BF16 is tried first, since a state rounded to it lies on F16's grid too.
    "BF16": LayerType(lambda x: x.bfloat16().float(), None, torch.bfloat16),
    "F16": LayerType(lambda x: x.half().float(), None, torch.float16),
    "Q8_0": LayerType(partial(_eight_bits, scale_type=torch.float16), 32),
    "Q6_K": LayerType(_six_bits, 256),
    "Q4_0": LayerType(partial(_about_zero, bits=4), 32),
    "Q4_1": LayerType(partial(_from_least, bits=4), 32),
    "Q5_0": LayerType(partial(_about_zero, bits=5), 32),
    "Q5_1": LayerType(partial(_from_least, bits=5), 32),
    "int8": LayerType(partial(_eight_bits, scale_type=torch.float32), None),
}
