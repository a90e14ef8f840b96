"""A loaded causal model with its tokenizer, and a way to tell later whether it is the same one."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from threading import RLock
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import nn

from cutaway.engine.errors import CutawayError, WrongModelError
from cutaway.engine.models.devices import devices_of, name_devices

_SAMPLES_PER_WEIGHT = 8
_locks: WeakKeyDictionary[nn.Module, Any] = WeakKeyDictionary()


@dataclass(eq=False)
class LanguageModel:
    network: Any  # a transformers model with a language head
    tokenizer: Any
    name: str
    revision: str | None
    folder: Path | None = None  # of its checkpoint, or of its base's

    @property
    def device(self) -> torch.device:
        """Where its inputs go and its logits come back, also if its layers are spread over several cards."""
        return self.network.get_input_embeddings().weight.device

    @property
    def config(self) -> Any:
        return self.network.config.get_text_config()

    @property
    def context(self) -> int | None:
        """The most tokens that it reads at once, if it says."""
        return getattr(self.config, "max_position_embeddings", None)

    @cached_property
    def blocks(self) -> nn.ModuleList:
        depths = (self.config.num_hidden_layers, getattr(self.config, "num_layers", None))  # LongCat's blocks hold two
        for module in self.network.get_decoder().modules():
            if isinstance(module, nn.ModuleList) and len(module) in depths:
                return module
        raise CutawayError(f"The layers of {self.name} could not be found. Choose a standard transformer.")

    @property
    def provenance(self) -> dict[str, Any]:
        dtype = str(self.network.dtype).removeprefix("torch.")
        device = name_devices(devices_of(self.network))
        return {"model": self.name, "revision": self.revision, "device": device, "dtype": dtype}

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Evaluate without gradients, one thread at a time, since hooks see every caller's passes."""
        with _locks.setdefault(self.network, RLock()), torch.no_grad():
            training = [module for module in self.network.modules() if module.training]
            for module in training:
                module.training = False
            try:
                yield
            finally:
                for module in training:
                    module.training = True

    @cached_property
    def signature(self) -> np.ndarray:
        """The rounding error of its number format, then a few values from every weight.

        Whatever is fitted on a model saves this. Unlike a name or a hash, it survives a
        copy to another folder or a change of dtype, and does not survive fine-tuning.
        """
        with torch.no_grad():
            samples = [_spread(weight).float().cpu() for weight in _effective_weights(self.network)]
        rounding = torch.tensor([torch.finfo(self.network.dtype).eps])
        return torch.cat([rounding, *samples]).numpy()

    def require_same(self, signature: np.ndarray, made_on: str, what: str) -> None:
        """Refuse to use `what` (a detector, a profile) with any model but the one that it was made on."""
        own = self.signature
        rounding = max(own[0], signature[0], 1e-5)
        if own.shape != signature.shape or not np.allclose(own[1:], signature[1:], rtol=rounding, atol=1e-6):
            other = "its weights have changed since" if made_on == self.name else f"{self.name} is another model"
            raise WrongModelError(
                f"This {what} was made on {made_on}, and {other}. "
                f"Use the model that it was made on, or make a new {what} on this one."
            )


def _spread(weight: torch.Tensor) -> torch.Tensor:
    flat = weight.data.reshape(-1)
    return flat[[(len(flat) - 1) * k // (_SAMPLES_PER_WEIGHT - 1) for k in range(_SAMPLES_PER_WEIGHT)]]


def _effective_weights(network: nn.Module) -> Iterator[torch.Tensor]:
    """Each weight with any live LoRA update added, so that an adapter signs as its merged model does."""
    for name, weight in network.named_parameters():
        if "lora_" in name or weight.is_meta:
            continue
        layer: Any = network.get_submodule(name.removesuffix(".base_layer.weight")) if _wrapped(name) else None
        if hasattr(layer, "lora_A") and not layer.merged and not layer.disable_adapters:
            updates = [layer.get_delta_weight(a) for a in layer.active_adapters if a in layer.r]
            is_plain = type(weight) is nn.Parameter and weight.is_floating_point()
            yield from [weight + sum(updates)] if is_plain else [weight, *updates]
        else:
            yield weight


def _wrapped(name: str) -> bool:
    return name.endswith(".base_layer.weight")
