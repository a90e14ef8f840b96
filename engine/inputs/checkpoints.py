"""What a model on this machine is, from its configuration and its files' headers. No model library is imported."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rich.filesize import decimal
from safetensors import SafetensorError, safe_open

from cutaway.engine.errors import CutawayError
from cutaway.engine.references import cached_snapshot, is_hub_id, locate

_EXPERT_COUNTS = ("num_local_experts", "num_experts", "n_routed_experts")
_CAUSAL = "GraphShield, ellipse signatures and the other methods for language models"
_SUITS = {
    "dense": f"It suits {_CAUSAL}. SteerMoE needs a mixture of experts.",
    "experts": f"It suits SteerMoE, {_CAUSAL}.",
    "classifier": "As a text classifier, it suits EnsembleSHAP and RGA, and can be a reward or a judge.",
    "encoder": "As an encoder, it embeds for T3, RAV, NcPU and PluriHarms, or is the start of RGA's classifier.",
    "pipeline": "As a diffusers pipeline, it suits GLASS.",
    "other": "",
}


@dataclass(frozen=True)
class Checkpoint:
    architecture: str
    kind: str  # a key of _SUITS
    parameters: int  # 0 if its weights are not here
    base: str | None = None  # of an adapter

    @property
    def suits(self) -> str:
        return _SUITS[self.kind]

    def __str__(self) -> str:
        count = f"{self.parameters / 1e6:,.0f}M" if self.parameters >= 1e6 else f"{self.parameters:,}"
        size = f", {count} parameters: {decimal(4 * self.parameters)} of memory in 32 bits, and half that in 16"
        adapter = f"An adapter on {self.base}, a " if self.base else ""
        return f"{adapter}{self.architecture}{size * bool(self.parameters)}. {self.suits}".strip()


def read_checkpoint(reference: str) -> Checkpoint | None:
    """None if it is not here or cannot be told. Loading it then says why."""
    try:
        folder, base = _folder(reference), None
        if (folder / "adapter_config.json").is_file():
            base = str(_settings(folder / "adapter_config.json")["base_model_name_or_path"])
            folder = _folder(base)
        if (folder / "model_index.json").is_file():
            name = str(_settings(folder / "model_index.json")["_class_name"])
            return Checkpoint(name, "pipeline", sum(map(_parameters, [folder, *folder.glob("*/")])), base)
        config = _settings(folder / "config.json")
        name = str((config.get("architectures") or [config["model_type"]])[0])
        return Checkpoint(name, _kind(name, config), _parameters(folder), base)
    except (CutawayError, OSError, SafetensorError, ValueError, LookupError, TypeError, AttributeError):
        return None


def _folder(reference: str) -> Path:
    return (is_hub_id(reference) and cached_snapshot(reference)) or locate(reference)


def _settings(path: Path) -> dict[str, Any]:
    return json.loads(path.read_bytes())


def _kind(architecture: str, config: dict[str, Any]) -> str:
    if architecture.endswith(("ForCausalLM", "LMHeadModel")):
        return "experts" if any((config.get(name) or 0) > 1 for name in _EXPERT_COUNTS) else "dense"
    if architecture.endswith("ForSequenceClassification"):
        return "classifier"
    return "encoder" if architecture.endswith(("Model", "ForMaskedLM")) else "other"


def _parameters(folder: Path) -> int:
    total = 0
    for path in folder.glob("*.safetensors"):
        if not path.stem.endswith((".fp16", ".non_ema", "consolidated")):  # second copies of the same weights
            with safe_open(path, framework="np") as file:
                total += sum(math.prod(file.get_slice(name).get_shape()) for name in file.keys())  # noqa: SIM118
    return total
