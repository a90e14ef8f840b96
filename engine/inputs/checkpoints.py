"""What a model on this machine is, from its configuration and its files' headers. No model library is imported."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rich.filesize import decimal
from safetensors import SafetensorError, safe_open

from cutaway.engine.errors import CutawayError
from cutaway.engine.references import adapter_base, cached_snapshot, is_hub_id, locate

_EXPERT_COUNTS = ("num_local_experts", "num_experts", "n_routed_experts", "moe_num_experts")
# The loaders cannot be imported here. Tests check that these agree with them.
_UNSTEERABLE = ("dbrx", "doge", "inkling", "inkling_text", "jetmoe", "zaya")
_PIPELINES = ("DDPM", "DDIM", "StableDiffusion", "StableDiffusionXL", "StableDiffusion3", "Flux")
_RECURRENT = ("attn_layer_period", "attn_layer_indices", "hybrid_override_pattern", "full_attn_idxs", "state_size")
_CAUSAL = "ellipse signatures and the other methods for language models"
_SUITS = {
    "dense": f"It suits GraphShield, {_CAUSAL}. SteerMoE needs a mixture of experts.",
    "experts": f"It suits SteerMoE, GraphShield, {_CAUSAL}.",
    "unsteerable": f"It suits GraphShield, {_CAUSAL}. SteerMoE cannot steer this family's routers.",
    "other pipeline": "GLASS does not take this kind of pipeline.",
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
    is_hybrid: bool = False  # with layers that have no attention
    quantised: str | None = None

    @property
    def is_language_model(self) -> bool:
        return self.kind in ("dense", "experts", "unsteerable")

    @property
    def suits(self) -> str:
        if self.is_language_model and self.is_hybrid:
            return _SUITS[self.kind].replace("GraphShield, ", "") + " GraphShield needs attention in every layer."
        return _SUITS[self.kind]

    def __str__(self) -> str:
        count = f"{self.parameters / 1e6:,.0f}M" if self.parameters >= 1e6 else f"{self.parameters:,}"
        size = f", {count} parameters: {decimal(4 * self.parameters)} of memory in 32 bits, and half that in 16"
        size = f", quantised with {self.quantised}" if self.quantised else size * bool(self.parameters)
        adapter = f"An adapter on {self.base}, a " if self.base else ""
        return f"{adapter}{self.architecture}{size}. {self.suits}".strip()


def read_checkpoint(reference: str) -> Checkpoint | None:
    """None if it is not here or cannot be told. Loading it then says why."""
    try:
        folder = _folder(reference)
        if base := adapter_base(folder):
            folder = _folder(base)
        if (folder / "model_index.json").is_file():
            index = _settings(folder / "model_index.json")
            name = str(index["_class_name"])
            kind = "pipeline" if name.removesuffix("Pipeline") in _PIPELINES else "other pipeline"
            return Checkpoint(
                name, kind, sum(_parameters(folder / part) for part in index) or _parameters(folder), base
            )
        config = _settings(folder / "config.json")
        name = str((config.get("architectures") or [config["model_type"]])[0])
        text = config.get("text_config") or config
        quantised = (config.get("quantization_config") or {}).get("quant_method")
        return Checkpoint(name, _kind(name, config, text), _parameters(folder), base, _is_hybrid(text), quantised)
    except (CutawayError, OSError, SafetensorError, ValueError, LookupError, TypeError, AttributeError):
        return None


def _folder(reference: str) -> Path:
    return (is_hub_id(reference) and cached_snapshot(reference)) or locate(reference)


def _settings(path: Path) -> dict[str, Any]:
    return json.loads(path.read_bytes())


def _is_hybrid(text: dict[str, Any]) -> bool:
    layers = [*(text.get("layer_types") or ()), *(text.get("layers_block_type") or ())]
    without = any(kind == "linear_attention" or not ("attention" in kind or kind == "hybrid") for kind in layers)
    return without or (not layers and any(name in text for name in _RECURRENT))


def _kind(architecture: str, config: dict[str, Any], text: dict[str, Any]) -> str:
    is_multimodal = (
        architecture.endswith("ForConditionalGeneration") and "vision_config" in config and text is not config
    )
    if architecture.endswith(("ForCausalLM", "LMHeadModel")) or (
        is_multimodal and not config.get("is_encoder_decoder")
    ):
        counts = [(text.get("ffn_config") or text).get(name) or 0 for name in _EXPERT_COUNTS]
        most = max(max(count) if isinstance(count, list) else count for count in counts)
        if most < 2 or text.get("is_moe") is False:
            return "dense"
        return "unsteerable" if text.get("model_type") in _UNSTEERABLE else "experts"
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
