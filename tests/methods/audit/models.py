"""A tiny model whose replies can be listed."""

import torch

from tests.support.tiny import tiny_network, tiny_tokenizer


def favouring(words):
    """A model that can say only these words, or stop."""
    network, tokenizer = tiny_network(), tiny_tokenizer()
    tokens = [tokenizer(f" {word}").input_ids[0] for word in words] + [2]
    bias = torch.full((512,), -1e4).index_fill(0, torch.tensor(tokens), 0)
    network.lm_head.bias = torch.nn.Parameter(bias)
    return network, tokenizer, tokens
