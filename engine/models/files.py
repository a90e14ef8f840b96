"""A model's parts, from its folder or the caller's objects. Weights are safetensors, and no model's code is run."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from transformers import AutoConfig, AutoTokenizer
from transformers.utils import logging as transformers_logging

from cutaway.engine.errors import CutawayError, counted, first_line, listing
from cutaway.engine.models import hub
from cutaway.engine.models.quantised import prepare_quantised
from cutaway.engine.progress import SILENT, Progress
from cutaway.engine.references import IN_MEMORY


@contextmanager
def reading(reference: str, *other_logs: Any) -> Iterator[None]:
    """Silence the libraries' own bars and reports, and turn their errors into one message."""
    before = [(log, log.get_verbosity(), log.is_progress_bar_enabled()) for log in (transformers_logging, *other_logs)]
    for log, _, _ in before:
        log.set_verbosity(log.CRITICAL)
        log.disable_progress_bar()
    try:
        yield
    except CutawayError:
        raise
    except ImportError as error:
        raise CutawayError(f"{reference} needs a package that is not installed ({first_line(error)}).") from error
    except Exception as error:
        if "trust_remote_code" in str(error):
            raise CutawayError(
                f"{reference} needs code of its own, which Cutaway never runs. If you trust it, "
                "load it in Python and pass the model and tokenizer to run()."
            ) from error
        raise CutawayError(
            f"{reference} could not be loaded ({first_line(error)}). Save or download it again."
        ) from error
    finally:
        for log, verbosity, bars in before:
            log.set_verbosity(verbosity)
            if bars:
                log.enable_progress_bar()


def read_config(reference: str, progress: Progress) -> Any:
    """Of a whole model, without downloading its weights."""
    folder = hub.fetch_config(reference, progress)
    if not (folder / "config.json").is_file():
        raise CutawayError(
            f"{reference} holds no config.json. Name a folder made by save_pretrained(), with any adapter merged."
        )
    with reading(reference):
        return AutoConfig.from_pretrained(folder, trust_remote_code=False)


def outline(kind: Any, config: Any) -> Any:
    """The model that a transformers Auto class makes of this configuration, without its weights."""
    config = _without_hub_kernels(config)
    with torch.device("meta"):
        return kind.from_config(config, trust_remote_code=False)


def _without_hub_kernels(config: Any) -> Any:
    """A configuration can name kernels on the hub, for its attention, its experts or its quantised layers."""
    parts: list[Any] = [config, *(getattr(config, name, None) for name in config.sub_configs)]
    for part in parts:
        if getattr(part, "_attn_implementation", None) not in (None, "eager", "sdpa"):
            part._attn_implementation = None
        if getattr(part, "_experts_implementation", None) not in (None, "eager", "grouped_mm", "batched_mm"):
            part._experts_implementation = None
    prepare_quantised(config)
    return config


def read_weights(
    kind: Any,
    folder: Path,
    device: torch.device | dict[str, int],
    dtype: torch.dtype,
    reference: str,
    unused: str | None = None,
    config: Any = None,
) -> Any:
    """Load with a transformers Auto class. Only weights whose names start with `unused` may be missing."""
    if not hub.has_weights(folder):
        raise CutawayError(
            f"{reference} has no complete set of safetensors weights. Cutaway never opens .bin or .pt files, "
            "which can run code. Copy the missing files, or save the model again with save_pretrained()."
        )
    config = config or getattr(kind, "config_class", AutoConfig).from_pretrained(folder, trust_remote_code=False)
    network, report = kind.from_pretrained(
        folder,
        config=_without_hub_kernels(config),
        dtype=dtype,
        device_map=device if isinstance(device, dict) else {"": device},
        use_safetensors=True,
        trust_remote_code=False,
        use_kernels=False,  # or on a GPU the library downloads code, and runs it in place of layers that we hook
        local_files_only=True,
        ignore_mismatched_sizes=True,
        output_loading_info=True,
    )
    missing = [name for name in report["missing_keys"] if not (unused and name.startswith(unused))]
    require_all_weights(reference, [*missing, *(k[0] for k in report["mismatched_keys"])])
    return network


def as_stored(weight: torch.Tensor, folder: Path) -> torch.Tensor | None:
    """A loaded weight before it was rounded to the model's dtype. It is found by value, since loading renames some."""
    loaded = weight.detach().cpu()
    for path in sorted(folder.glob("model*.safetensors")):
        with safe_open(path, framework="pt") as file:
            for name in file.keys():  # noqa: SIM118
                if tuple(file.get_slice(name).get_shape()) == loaded.shape:
                    stored = file.get_tensor(name)
                    if torch.equal(stored.to(loaded.dtype), loaded):
                        return stored.float()
    return None


def require_all_weights(reference: str, missing: list[str]) -> None:
    if missing:
        raise CutawayError(
            f"{reference} has {counted(len(missing), 'weight')} missing or of the wrong shape "
            f"({listing(sorted(missing), most=3)}), which would be filled with noise. Save the whole model again."
        )


def read_tokenizer(folder: Path) -> Any:
    if not hub.has_any(folder, hub.TOKENIZER_FILES):
        raise CutawayError(f"{folder} holds no tokenizer. Save it there with tokenizer.save_pretrained().")
    return AutoTokenizer.from_pretrained(folder, trust_remote_code=False, local_files_only=True)


def unpack(model: Any) -> tuple[Any, Any]:
    """The network and the tokenizer, if there is one, of a (model, tokenizer) pair, a pipeline or a bare model."""
    if isinstance(model, tuple) and len(model) == 2:
        network, tokenizer = model
    elif hasattr(model, "task"):  # a transformers pipeline
        network, tokenizer = model.model, model.tokenizer
    else:
        network, tokenizer = model, None
    # A PEFT wrapper's layers sit inside its base model.
    return (network.get_base_model() if hasattr(network, "get_base_model") else network), tokenizer


def name_of(network: Any) -> str:
    return getattr(network, "name_or_path", "") or IN_MEMORY + type(network).__name__


def tokenizer_of(network: Any) -> Any:
    """The one that lies where the network was loaded from."""
    if not network.name_or_path:
        raise CutawayError("This model has no name to find its tokenizer by. Pass tokenizer=… as well.")
    folder = hub.fetch_model(network.name_or_path, SILENT)
    with reading(network.name_or_path):
        return read_tokenizer(folder)
