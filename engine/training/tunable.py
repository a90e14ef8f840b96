"""A private copy of a language model to train, whole or through LoRA, and the folder that it becomes."""

import copy
import json
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from cutaway.engine.errors import CutawayError, first_line
from cutaway.engine.models.devices import devices_of, free_memory
from cutaway.engine.models.language_model import LanguageModel
from cutaway.engine.models.loading import estimate, load_language_model, reading
from cutaway.engine.models.memory import require_room, too_large
from cutaway.engine.models.quantised import import_bitsandbytes, is_quantised
from cutaway.engine.progress import SILENT, Progress
from cutaway.engine.references import absolute_name, cached_snapshot, is_hub_id, locate
from cutaway.engine.training.loop import seeded

_BYTES_PER_TRAINED_WEIGHT = 20  # in float32: the weight, its gradient, Adam's two moments and the last good copy


@dataclass(eq=False)
class Tunable:
    """`model` is the one to train. `start` stays as it was: the reference for a KL term, and the "before".

    With LoRA the two share their frozen weights, so the reference costs no memory.
    """

    model: LanguageModel
    start: LanguageModel
    adapter: Any = None  # the PEFT wrapper around model.network
    base: str | None = None  # what an adapter can name as its base, if the start is a whole model that will last

    def snapshot(self) -> LanguageModel:
        """The model as it is now, frozen: the reference for a later stage. It shares the weights that never train."""
        return replace(self.model, network=_copy(self.model.network, trained=True).eval().requires_grad_(False))

    def rewind(self, snapshot: LanguageModel) -> None:
        """Put the trained weights back as they were at a snapshot, to start another objective from there."""
        for weight, earlier in zip(self.model.network.parameters(), snapshot.network.parameters(), strict=True):
            if weight.requires_grad:
                weight.data.copy_(earlier)

    def save(self, folder: Path, snapshot: LanguageModel | None = None) -> None:
        """A PEFT folder if the base can be named, and otherwise a whole model. It suits `Output.files`."""
        if snapshot is not None:
            self.rewind(snapshot)
        with reading(self.model.name), _quiet():
            if self.adapter is None:
                self.model.network.save_pretrained(folder)
            elif self.base is None:
                self._merged().save_pretrained(folder)
            else:
                self.adapter.save_pretrained(folder, save_embedding_layers=False)
                (folder / "README.md").unlink(missing_ok=True)  # a model card of empty headings
                config = folder / "adapter_config.json"
                named = json.loads(config.read_bytes()) | {"base_model_name_or_path": self.base}
                config.write_text(json.dumps(named, indent=1))
            self.model.tokenizer.save_pretrained(folder)

    def _merged(self) -> Any:
        if not is_quantised(self.start.network):
            return copy.deepcopy(self.adapter).merge_and_unload()
        from peft import get_peft_model, get_peft_model_state_dict, set_peft_model_state_dict

        # Merged into quantised weights, the update would be rounded away.
        expanded = get_peft_model(copy.deepcopy(self.start.network).dequantize(), self.adapter.peft_config["default"])
        set_peft_model_state_dict(expanded, get_peft_model_state_dict(self.adapter, save_embedding_layers=False))
        return expanded.merge_and_unload()


def make_tunable(
    model: Any,
    *,
    lora_rank: int = 8,
    device: str = "auto",
    dtype: str = "auto",
    seed: int = 0,
    progress: Progress = SILENT,
) -> Tunable:
    """LoRA goes on every linear layer but the head. A rank of 0 trains all weights. The original is never changed."""
    if isinstance(model, str | Path) and not lora_rank:
        needs = estimate(str(model), device, dtype, progress)
        require_room(_whole(str(model)), needs.memory + needs.parameters * _BYTES_PER_TRAINED_WEIGHT, needs.devices)
    start = load_language_model(model, device, dtype, progress)
    if any("lora_" in name for name, _ in start.network.named_parameters()):
        advice = "Start from its base" if is_quantised(start.network) else "Pass its merge_and_unload(), or its folder"
        raise CutawayError(f"This model has an adapter that is not merged. {advice}.")
    if not lora_rank and is_quantised(start.network):
        raise CutawayError(f"The weights of {start.name} are quantised, and cannot train. Set a LoRA rank above 0.")
    if not lora_rank:
        size, devices = start.network.num_parameters() * _BYTES_PER_TRAINED_WEIGHT, devices_of(start.network)
        if size > (free := sum(map(free_memory, devices))):
            raise CutawayError(too_large(_whole(start.name), size, free, devices))
        return Tunable(replace(start, network=copy.deepcopy(start.network).float().requires_grad_(True)), start)

    import_bitsandbytes()
    from peft import LoraConfig, get_peft_model

    config = LoraConfig(task_type="CAUSAL_LM", r=lora_rank, lora_alpha=2 * lora_rank, target_modules="all-linear")
    # Llama 4's and Phi's routers pass for linear layers, and return several tensors.
    linear = {name: type(each).__name__ for name, each in start.network.named_modules() if isinstance(each, nn.Linear)}
    config.exclude_modules = [name for name, kind in linear.items() if kind.endswith("Router")] or None
    try:
        with seeded(seed), _quiet():
            adapter = get_peft_model(_copy(start.network, trained=False), config)
    except ValueError as error:
        raise CutawayError(f"LoRA does not fit {start.name} ({first_line(error)}). Set its rank to 0.") from error
    return Tunable(replace(start, network=adapter.get_base_model()), start, adapter, _lasting_name(model))


def training_precision(device: torch.device) -> torch.dtype | None:
    """What to compute in, beside float32 weights: 16 bits on CUDA, and no mixing elsewhere."""
    if device.type != "cuda":
        return None
    return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16


def _copy(network: Any, *, trained: bool) -> Any:
    """New modules on the same storage. With `trained`, weights that take gradients get storage of their own."""
    frozen = [weight for weight in network.parameters() if not (trained and weight.requires_grad)]
    # Quantised weights carry their scales as attributes, or are integer buffers. They never change, and are shared.
    shared: dict[int, Any] = {id(w): nn.Parameter(w.detach(), False) if type(w) is nn.Parameter else w for w in frozen}
    if is_quantised(network):
        shared |= {id(each): each for each in (network.hf_quantizer, *network.buffers())}
    return copy.deepcopy(network, shared)


def _lasting_name(model: Any) -> str | None:
    """A run may be deleted or sent elsewhere, and an adapter cannot stand on an adapter."""
    if not isinstance(model, str | Path) or (name := str(model)).startswith("run:") or "@" in name:
        return None
    folder = cached_snapshot(name) if is_hub_id(name) else locate(name).resolve()
    if folder is None or (folder / "adapter_config.json").is_file():
        return None
    return name if is_hub_id(name) else absolute_name(folder)


def _whole(name: str) -> str:
    return f"Training all of {name}, without LoRA,"


@contextmanager
def _quiet() -> Iterator[None]:
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # PEFT's remarks on GPT-2's layers
        yield
