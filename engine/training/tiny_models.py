"""Tiny causal language models, trained from scratch in seconds and saved as Hugging Face folders."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from tokenizers import ByteLevelBPETokenizer, Tokenizer
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from cutaway.engine.errors import CutawayError
from cutaway.engine.models.devices import choose_device
from cutaway.engine.models.language_model import LanguageModel
from cutaway.engine.models.loading import reading
from cutaway.engine.progress import SILENT, Progress
from cutaway.engine.training.loop import seeded, train

_END = "<|endoftext|>"
_HEAD_WIDTH = 16


def train_tokenizer(texts: Sequence[str], vocabulary: int = 512) -> Any:
    """Byte-level BPE, so it reads any text. It has 257 tokens at the least."""
    learner = ByteLevelBPETokenizer()
    learner.train_from_iterator(texts, vocabulary, special_tokens=[_END], show_progress=False)
    return PreTrainedTokenizerFast(tokenizer_object=Tokenizer.from_str(learner.to_str()), eos_token=_END)


def new_language_model(
    tokenizer: Any,
    width: int,
    *,
    family: Literal["llama", "gpt2"] = "llama",
    layers: int = 2,
    context: int = 64,
    seed: int = 0,
    device: str = "auto",
    name: str = "tiny model",
    **changes: Any,
) -> LanguageModel:
    """An untrained model of any width. Llama has RMSNorm, and GPT-2 LayerNorm. `changes` go to its configuration."""
    heads = width // _HEAD_WIDTH if width % _HEAD_WIDTH == 0 else 1
    shape: dict[str, Any] = {
        "vocab_size": len(tokenizer),
        "hidden_size": width,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "max_position_embeddings": context,
        "initializer_range": width**-0.5,  # the usual 0.02 suits a width in the thousands
        "tie_word_embeddings": False,
        "bos_token_id": tokenizer.eos_token_id,
        "eos_token_id": tokenizer.eos_token_id,
    }
    inner = max(4 * width, 32)
    if family == "llama":
        shape |= {"intermediate_size": inner, "num_key_value_heads": heads, "head_dim": _HEAD_WIDTH}
    else:
        shape |= {"n_inner": inner, "resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0}
    with seeded(seed):
        network = AutoModelForCausalLM.from_config(AutoConfig.for_model(family, **shape | changes))
    return LanguageModel(network.to(choose_device(device)).eval(), tokenizer, name, None)


def train_language_model(
    model: LanguageModel,
    texts: Sequence[str],
    *,
    steps: int = 200,
    batch: int = 16,
    window: int = 32,
    learning_rate: float = 1e-2,
    seed: int = 0,
    progress: Progress = SILENT,
) -> np.ndarray:
    """Next-token training, in place, on random windows of the joined texts. Returns each step's loss in nats."""
    end = model.tokenizer.eos_token_id
    encoded = model.tokenizer(list(texts), add_special_tokens=False, verbose=False).input_ids if texts else []
    stream = torch.tensor([token for ids in encoded for token in (*ids, end)], device=model.device)
    window = min(window, model.context or window)
    if len(stream) <= window:
        raise CutawayError(f"The texts hold {len(stream)} tokens, and training needs more than {window}. Add text.")
    windows = stream.unfold(0, window + 1, 1)

    def loss(_step: int) -> torch.Tensor:
        chosen = windows[torch.randint(len(windows), (batch,))]
        logits = model.network(chosen[:, :-1], use_cache=False).logits
        return torch.nn.functional.cross_entropy(logits.flatten(0, 1), chosen[:, 1:].flatten())

    names: dict[str, Any] = {"stage": f"Training the {model.name}", "curve": f"loss of the {model.name}"}
    return train(model.network, loss, steps=steps, learning_rate=learning_rate, seed=seed, progress=progress, **names)


def save_language_model(model: LanguageModel, folder: Path) -> None:
    """A folder that `load_language_model` and transformers both open. With `partial`, it suits `Output.files`."""
    with reading(model.name):
        model.network.save_pretrained(folder)
        model.tokenizer.save_pretrained(folder)
