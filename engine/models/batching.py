"""The one loop over inference batches: sized for the memory that is free, and halved when that runs out."""

import gc
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import torch

from cutaway.engine.errors import CutawayError
from cutaway.engine.models.devices import devices_of, free_memory

T = TypeVar("T")
_SHARE_OF_FREE_MEMORY = 0.5
_LIVE_STATES = 24  # a block's activations at their peak, in hidden states: mostly its feed-forward layer's
# Only CUDA's own allocator raises OutOfMemoryError. These are from MPS and the driver, the CPU, and cuBLAS.
_NO_MEMORY = ("out of memory", "can't allocate memory", "_ALLOC_FAILED")


@dataclass
class Batcher:
    """`budget` is the most that a batch holds: rows, or tokens if `map` is given lengths. Once cut, it stays cut."""

    budget: int
    advice: str = "Choose shorter inputs, a smaller model or a 16-bit dtype."

    @classmethod
    def fitted(cls, network: Any, bytes_each: float, *, cpu: int, gpu: int) -> Self:
        """A CPU's budget is fixed, so that results repeat. A GPU's is what fits its fullest card, up to `gpu`."""
        cards = [device for device in devices_of(network) if device.type != "cpu"]
        if not cards:
            return cls(cpu)
        fitting = _SHARE_OF_FREE_MEMORY * min(map(free_memory, cards)) / max(1, bytes_each)
        return cls(max(1, min(gpu, int(fitting))))

    def map(
        self,
        work: Callable[[Any], T],
        rows: Any,
        length: Callable[[Any], int] = lambda _: 1,
        joins: Callable[[Any, Any], bool] | None = None,
    ) -> Iterator[T]:
        """`work(rows[start:end])` for one stretch after another. It must be safe to call again after it failed.

        Rows of different `length` come longest first. A batch ends before a row for which `joins(first, row)` fails.
        """
        start = 0
        while start < len(rows):
            longest = max(1, length(rows[start]))
            size = min(max(1, self.budget // longest), len(rows) - start)
            if joins:
                size = next((n for n in range(1, size) if not joins(rows[start], rows[start + n])), size)
            if answer := _unless_out_of_memory(work, rows[start : start + size]):
                start += size
                yield answer.pop()  # held nowhere here, or two batches would be alive during the next pass
            elif size == 1:
                what = f"An input of {longest:,} tokens" if longest > 1 else "A single input"
                raise CutawayError(f"{what} does not fit in memory. {self.advice}")
            else:
                self.budget = size // 2 * longest


def token_bytes(network: Any, *, cache: bool = False, logits: bool = False) -> int:
    """Roughly what one token adds to a pass of a transformers model, with its keys and values or its logits."""
    config = network.config.get_text_config()
    states = _LIVE_STATES + 2 * getattr(config, "num_hidden_layers", 0) * cache
    return states * getattr(config, "hidden_size", 1024) * network.dtype.itemsize + (
        12 * config.vocab_size if logits else 0  # they are copied to float32, and again by a softmax
    )


def is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, torch.OutOfMemoryError):
        return True
    return isinstance(error, RuntimeError) and any(sign in str(error) for sign in _NO_MEMORY)


def _unless_out_of_memory(work: Callable[[Any], T], rows: Any) -> list[T]:
    try:
        return [work(rows)]
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
    if torch.cuda.is_initialized():  # past the handler, whose traceback holds the failed pass's tensors
        gc.collect()
        torch.cuda.empty_cache()
    return []
