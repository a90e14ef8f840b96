"""Puts a PEFT adapter on its base, so that the result computes what PEFT's own model would."""

from pathlib import Path
from typing import Any

from safetensors import safe_open
from torch import nn

from cutaway.engine.errors import CutawayError
from cutaway.engine.models.files import require_all_weights
from cutaway.engine.models.quantised import import_bitsandbytes, is_quantised

_WEIGHTS = "adapter_model.safetensors"


def apply_adapter(network: Any, folder: Path, reference: str) -> Any:
    """Merged, unless the base is quantised: merging would round the update away, so it stays beside the weights."""
    import_bitsandbytes()
    from peft import PeftConfig, get_peft_model

    if not (folder / _WEIGHTS).is_file():
        raise CutawayError(f"{reference} has no {_WEIGHTS}. Save the adapter as safetensors.")
    config = PeftConfig.from_pretrained(str(folder))
    if config.is_prompt_learning:
        raise CutawayError(f"{reference} is a prompt-tuning adapter. Use one that changes weights, as LoRA does.")
    _fit_vocabulary(network, folder)
    adapted: Any = get_peft_model(network, config)
    require_all_weights(reference, adapted.load_adapter(str(folder), "default").missing_keys)
    if is_quantised(network):
        return adapted.get_base_model()
    _untie(network)
    return adapted.merge_and_unload()


def adapts_a_multimodal_model(folder: Path) -> bool:
    """Whether it names its layers from the top of a multimodal model, and not of the text half."""
    return any(".language_model." in name for name in _shapes(folder))


def _shapes(folder: Path) -> dict[str, list[int]]:
    if not (folder / _WEIGHTS).is_file():
        return {}
    with safe_open(folder / _WEIGHTS, framework="pt") as file:
        return {name: file.get_slice(name).get_shape() for name in file.keys()}  # noqa: SIM118


def _fit_vocabulary(network: Any, folder: Path) -> None:
    """An adapter that was trained with added tokens holds the whole embedding, at its new size."""
    embedding = network.get_input_embeddings()
    path = next(name for name, module in network.named_modules() if module is embedding)
    for name, shape in _shapes(folder).items():
        if name.endswith((f"{path}.weight", f"{path}.base_layer.weight")) and shape[0] != len(embedding.weight):
            network.resize_token_embeddings(shape[0], mean_resizing=False)
            return


def _untie(network: Any) -> None:
    """An update to a tied head or embedding would otherwise be merged into both."""
    ends = [network.get_input_embeddings(), network.get_output_embeddings()]
    if not any(type(end).__module__.startswith("peft.") for end in ends):
        return
    tied = {id(weight) for weight in ends[0].parameters()}
    for layer in ends[1].modules():
        if type(layer) is nn.Linear and id(layer.weight) in tied:
            layer.weight = nn.Parameter(layer.weight.detach().clone(), requires_grad=False)
    network.config.tie_word_embeddings = network.config.get_text_config().tie_word_embeddings = False
