"""Tiny networks whose norms are not at their defaults, since a gain of 1 and a bias of 0 hide mistakes."""

import torch

from cutaway.engine.methods.ellipse import key_of
from tests.support.tiny import tiny_network, tiny_tokenizer


def network(family="llama", seed=0, **changes):
    made, generator = tiny_network(family, seed, **{"num_hidden_layers": 1, **changes}), torch.Generator()
    generator.manual_seed(seed)
    with torch.no_grad():
        for weight in made.parameters():
            if weight.ndim == 1:
                weight += 0.8 * (torch.rand(weight.shape, generator=generator) - 0.4)
    return made


def key_for(made):
    return key_of((made, tiny_tokenizer()))


def logits_of(made, count=32, seed=5):
    ids = torch.randint(3, 500, (1, count), generator=torch.Generator().manual_seed(seed))
    with torch.no_grad():
        return made(ids.to(made.device)).logits[0].float().cpu()


def logprobs_of(made, count=32, seed=5):
    return logits_of(made, count, seed).log_softmax(1).numpy()
