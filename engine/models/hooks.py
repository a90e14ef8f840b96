"""Hooks and switches that cannot outlive their block. Workers reuse models, so nothing may stay behind."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from torch import nn


@contextmanager
def hooked(modules: Iterable[nn.Module], hook: Callable[[int, tuple[Any, ...], Any], Any]) -> Iterator[None]:
    """Call `hook(index, inputs, output)` after each module runs. What it returns replaces the output."""

    def call(index: int, _module: nn.Module, inputs: tuple[Any, ...], output: Any) -> Any:
        return hook(index, inputs, output)

    with ExitStack() as handles:
        for index, module in enumerate(modules):
            handles.enter_context(module.register_forward_hook(partial(call, index)))
        yield


@contextmanager
def eager_attention(config: Any) -> Iterator[None]:
    """Compute attention the plain way for a while, since fused kernels return no weights."""
    # set_attn_implementation() walks every module, and refuses older families that do read this value.
    before = config._attn_implementation
    config._attn_implementation = "eager"
    try:
        yield
    finally:
        config._attn_implementation = before
