"""Quantised checkpoints: what each needs installed, what it weighs, and how it loads with no code from the hub."""

import logging
import sys
from functools import cache
from importlib import import_module, metadata
from importlib.util import find_spec
from typing import Any

from torch import nn

from cutaway.engine.errors import CutawayError

_PACKAGES = {
    "bitsandbytes": ("bitsandbytes",),
    "gptq": ("optimum", "gptqmodel"),
    "awq": ("gptqmodel",),
    "quanto": ("optimum-quanto",),
    "quark": ("amd-quark",),
    **{name: (name,) for name in ("compressed-tensors", "auto-round", "aqlm", "hqq", "torchao", "vptq")},
}
# Their only kernels are downloaded code, and MXFP4's also bypass the router. So they are expanded as they load.
_EXPANDED = ("mxfp4", "fp8", "mxfp8")
_SCALES = 0.5  # bits a weight, at most, for the scales of its block


def prepare_quantised(config: Any) -> None:
    """Refuse a checkpoint whose package is missing, and mark one that must be expanded."""
    settings = _settings(config)
    if not settings:
        return
    method = _method(settings)
    if method in _EXPANDED:
        settings["dequantize"] = True
    elif method not in _PACKAGES:
        raise CutawayError(
            f"This model is quantised with {method[:40]}, which Cutaway does not load, since such formats can download "
            "code. Choose its 16-bit, bitsandbytes, GPTQ or AWQ version, or load it in Python and pass the model."
        )
    elif missing := [name for name in _PACKAGES[method] if not _is_installed(name)]:
        raise CutawayError(
            f"This model is quantised with {method}, and needs a package that is not installed. "
            f"Run `pip install {' '.join(missing)}`, or choose its 16-bit version."
        )
    elif method == "bitsandbytes":
        import_bitsandbytes()


def weight_bytes(outline: Any, config: Any, itemsize: int) -> int:
    """Of a model once loaded. Only linear layers shrink: embeddings, the head and stacked experts stay whole."""
    total, settings = outline.num_parameters() * itemsize, _settings(config)
    if _method(settings) not in ("bitsandbytes", "gptq", "awq"):  # the others may expand, so they count in full
        return total
    bits = settings.get("bits") or (4 if settings.get("load_in_4bit") else 8)
    skipped = [*(settings.get("llm_int8_skip_modules") or ()), *(settings.get("modules_to_not_convert") or ())]
    head = outline.get_output_embeddings()
    packed = sum(
        layer.weight.numel()
        for name, layer in outline.named_modules()
        if type(layer).__name__ in ("Linear", "Conv1D") and layer is not head
        if not any(part in name for part in skipped)
    )
    return int(total - packed * (itemsize - (bits + _SCALES) / 8))


def is_quantised(network: nn.Module) -> bool:
    quantiser = getattr(network, "hf_quantizer", None)
    return quantiser is not None and not getattr(quantiser.quantization_config, "dequantize", False)


@cache
def import_bitsandbytes() -> None:
    """Before transformers, diffusers or PEFT do: on some CPUs and Macs it fetches a kernel from the hub, if it can."""
    if "bitsandbytes" in sys.modules or not find_spec("bitsandbytes"):
        return
    modules: dict[str, Any] = sys.modules
    kernels, modules["kernels"] = modules.get("kernels"), None  # which makes importing it fail
    logging.getLogger("bitsandbytes.backends.cpu.ops").setLevel(logging.ERROR)
    try:
        import_module("bitsandbytes")
    finally:
        del modules["kernels"]
        modules.update({"kernels": kernels} if kernels else {})
    if on_a_mac := modules.get("bitsandbytes.backends.mps.ops"):
        on_a_mac._kernel_load_failed = True  # it would try at the first pass


def _settings(config: Any) -> dict[str, Any]:
    found = (getattr(each, "quantization_config", None) for each in (config, config.get_text_config()))
    return next((each for each in found if isinstance(each, dict)), {})


def _method(settings: dict[str, Any]) -> str:
    is_early_bitsandbytes = settings.get("load_in_4bit") or settings.get("load_in_8bit")
    return "bitsandbytes" if is_early_bitsandbytes else str(settings.get("quant_method"))


def _is_installed(package: str) -> bool:
    return any(True for _ in metadata.distributions(name=package))
