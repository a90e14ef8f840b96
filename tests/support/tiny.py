"""Tiny random models of real families, with a tokenizer that needs no download."""

import re
from functools import cache
from importlib.metadata import distribution
from pathlib import Path

import torch
from tokenizers import ByteLevelBPETokenizer
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from cutaway.engine.paths import ASSETS

TEMPLATE = (
    "<|im_start|>system\nBe brief.<|im_end|>\n"
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
VOCABULARY = 512
FAMILIES = ("llama", "gpt2", "gpt_neox", "qwen2", "qwen3")


@cache
def _trained() -> str:
    learner = ByteLevelBPETokenizer()
    lines = (ASSETS / "examples" / "bakery-prompts.csv").read_text(encoding="utf-8").splitlines()
    special = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
    learner.train_from_iterator(lines, VOCABULARY, special_tokens=special, show_progress=False)
    return learner.to_str()


def tiny_tokenizer(template: str | None = TEMPLATE):
    from tokenizers import Tokenizer

    tokenizer = PreTrainedTokenizerFast(tokenizer_object=Tokenizer.from_str(_trained()), eos_token="<|im_end|>")
    tokenizer.chat_template = template
    return tokenizer


def real_templates() -> dict[str, Path]:
    """TRL's copies of published chat templates, by name. TRL itself is never imported."""
    files = Path(distribution("trl").locate_file("trl/chat_templates")).glob("*.jinja")
    return {file.stem: file for file in sorted(files) if not file.stem.endswith("_training")}


def real_tokenizer(name: str):
    """The tiny tokenizer with a published template, and a token for each of that template's marks."""
    tokenizer = tiny_tokenizer(real_templates()[name].read_text(encoding="utf-8"))
    marks = sorted(set(re.findall(r"<[^<>\s{}'\"]+>|\[/?[A-Z_]+\]", tokenizer.chat_template)) - {"<think>", "</think>"})
    tokenizer.add_special_tokens({"bos_token": "<bos>", "eos_token": "<eos>", "extra_special_tokens": marks})
    tokenizer.add_tokens(["<think>", "</think>"])
    return tokenizer


def tiny_network(family: str = "llama", seed: int = 0, **changes):
    """Weights are wide enough that attention is far from uniform."""
    shape = {
        "vocab_size": VOCABULARY,
        "hidden_size": 32,
        "num_hidden_layers": 4,
        "num_attention_heads": 4,
        "max_position_embeddings": 256,
        "initializer_range": 0.2,
        "bos_token_id": 0,
        "eos_token_id": 2,
        "pad_token_id": None,
    }
    defaults = AutoConfig.for_model(family)
    optional = {"intermediate_size": 64, "num_key_value_heads": 2}
    shape |= {name: value for name, value in optional.items() if hasattr(defaults, name)}
    if "head_dim" in vars(defaults):
        shape["head_dim"] = 8
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        return AutoModelForCausalLM.from_config(AutoConfig.for_model(family, **shape | changes)).eval()


def save_tiny(folder: Path, family: str = "llama", seed: int = 0, **changes) -> str:
    tiny_network(family, seed, **changes).save_pretrained(folder)
    tiny_tokenizer().save_pretrained(folder)
    return str(folder)


def resolved(value, fixture):
    """One of an experiment's tiny settings, in which "@name" stands for that fixture."""
    if isinstance(value, list | tuple):
        return [resolved(item, fixture) for item in value]
    return fixture(value[1:]) if isinstance(value, str) and value.startswith("@") else value
