"""Tiny random encoders, with a tokenizer that knows the example's words."""

import re
from functools import cache

import torch
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors
from transformers import AutoConfig, AutoModel, PreTrainedTokenizerFast

from cutaway.engine.methods.rga.lab.data import example


@cache
def _vocabulary():
    words = set(re.findall(r"\w+|[^\w\s]", " ".join(example("poisoned-reviews")["text"]).lower()))
    return {word: place for place, word in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", *sorted(words)])}


def word_tokenizer():
    tokenizer = Tokenizer(models.WordLevel(_vocabulary(), "[UNK]"))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizers.Lowercase(), pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.TemplateProcessing("[CLS] $A [SEP]", None, [("[CLS]", 2), ("[SEP]", 3)])
    special = {"pad_token": "[PAD]", "unk_token": "[UNK]", "cls_token": "[CLS]", "sep_token": "[SEP]"}
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, **special)


def tiny_encoder(family="bert", **changes):
    shape = {"vocab_size": len(_vocabulary()), "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
    shape |= {"intermediate_size": 64, "max_position_embeddings": 64, "initializer_range": 0.1, "pad_token_id": 0}
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return AutoModel.from_config(AutoConfig.for_model(family, **shape | changes)).eval()
