"""Reading every layer's hidden states and head-averaged attention, through the engine and through its peers.

Each gets the same weights and token ids, runs without the output layer, and must give the engine's numbers.
"""

from copy import deepcopy
from functools import partial

import torch

from benchmarks.harness import Row, in_turns, peer, without
from cutaway.engine import load
from cutaway.engine.models.hooks import eager_attention
from cutaway.engine.models.loading import load_language_model
from cutaway.engine.models.states import StateReader
from cutaway.engine.models.tokens import encode_prompt

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SHAPES = {"one prompt of 256 tokens": (1, 256, 6), "8 prompts of 48 tokens": (8, 48, 6)}  # and the rounds


def by_engine(model, prompts, _ids):
    [states] = StateReader(model, skip_prefix=False).read(prompts)
    return states.hidden, states.attention


def by_transformers(model, _prompts, ids):
    output = model.network.base_model(ids, output_attentions=True, output_hidden_states=True, use_cache=False)
    return torch.stack(output.hidden_states, 1), torch.stack([each.mean(1) for each in output.attentions], 1)


def by_nnsight(traced, _model, _prompts, ids):
    hidden, attention = [], []
    with traced.trace(ids, use_cache=False):
        hidden.append(traced.embed_tokens.output)
        for layer in traced.layers:
            attention.append(layer.self_attn.output[1].mean(1))
            hidden.append(layer.output)
    return torch.stack(hidden, 1), torch.stack(attention, 1)


def rows():
    model, readers = load_language_model(MODEL), {"transformers": by_transformers}
    if nnsight := peer("nnsight"):
        twin = deepcopy(model.network.base_model)  # nnsight alters the modules that it wraps
        twin.set_attn_implementation("eager")
        readers["nnsight"] = partial(by_nnsight, nnsight.NNsight(twin))
    else:
        yield without("Reading attention and hidden states is no slower", "nnsight")
    texts = load("graphshield-fit").tables["scores"]["text"].tolist()
    for shape, (count, tokens, rounds) in SHAPES.items():
        prompts = [encode_prompt(model.tokenizer, " ".join(texts[row:]), tokens) for row in range(count)]
        given = (model, prompts, torch.tensor([prompt.ids for prompt in prompts], device=model.device))
        works = [partial(reader, *given) for reader in (by_engine, *readers.values())]
        with torch.no_grad(), eager_attention(model.config):
            (hidden, attention), *others = (work() for work in works)
            for their_hidden, their_attention in others:  # transformers norms its last state
                torch.testing.assert_close(their_hidden[:, :-1], hidden[:, :-1], rtol=1e-3, atol=1e-2)
                torch.testing.assert_close(their_attention, attention, rtol=0, atol=1e-3)
            ours, *theirs = in_turns(
                *works, rounds=rounds, summary=min
            )  # a near tie, which any disturbance would decide
        ratios = ", ".join(f"{ours / time:.2f} × {name}" for name, time in zip(readers, theirs, strict=True))
        yield Row(
            f"Reading attention and hidden states of {shape} is no slower than the fastest peer, at best of {rounds}",
            " and ".join(readers),
            f"{ratios} ({ours:.2f} s)",
            round(ours / min(theirs), 2) <= 1,
        )
