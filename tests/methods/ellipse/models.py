"""Tiny networks whose norms are not at their defaults, since a gain of 1 and a bias of 0 hide mistakes."""

from string import ascii_letters

import torch
from tokenizers import Tokenizer, decoders, pre_tokenizers
from tokenizers.models import Unigram
from transformers import PreTrainedTokenizerFast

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


def exchange(made, prompt="Is the rye fresh?", tokens=24, seed=0, spell=None, temperature=1.0, tokenizer=None):
    """What a server running `made` would answer, for a reply of random ASCII tokens. `spell` names each token."""
    tokenizer, messages = tokenizer or tiny_tokenizer(), [{"role": "user", "content": prompt}]
    spell = spell or tokenizer.decode
    asked = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    plain = [n for n in range(260, len(tokenizer)) if tokenizer.decode(n).isascii()]
    reply = [plain[n] for n in torch.randint(len(plain), (tokens,), generator=torch.Generator().manual_seed(seed))]
    with torch.no_grad():
        logits = made(torch.tensor([asked + reply])).logits[0, len(asked) - 1 : -1].float()
    content = []
    for token, row in zip(reply, (logits / temperature).log_softmax(1), strict=True):
        top = [{"token": spell(n), "logprob": float(row[n])} for n in row.topk(20).indices.tolist()]
        content.append({"token": spell(token), "logprob": float(row[token]), "top_logprobs": top})
    choice = {"message": {"content": tokenizer.decode(reply)}, "logprobs": {"content": content}}
    usage = {"prompt_tokens": len(asked), "completion_tokens": tokens}
    return {"request": {"messages": messages}, "response": {"choices": [choice], "usage": usage}}


def with_body_in_bits(made, bits):
    """The layers' weights rounded in blocks of 32, and the last norm and the output layer left alone."""
    for weight in made.model.layers.parameters():
        if weight.ndim == 2:
            blocks = weight.data.view(-1, 32)
            step = blocks.abs().amax(1, keepdim=True) / (2 ** (bits - 1) - 1)
            blocks.copy_((blocks / step).round() * step)
    return made


def sentencepiece_tokenizer():
    """Half of its words have a twin with no space before it, and decoding a token alone drops that space."""
    words = [a + b + c for a in "bdfgklmn" for b in "aeiou" for c in "prstvxyz"]
    pieces = ["<unk>", "<s>", "</s>", "▁", *ascii_letters, *"?.", *(f"▁{word}" for word in words), *words[::2]][:512]
    backend = Tokenizer(Unigram([(piece, -1.0) for piece in pieces], 0))
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="</s>")
    tokenizer.chat_template = "{% for m in messages %}{{ m.content }}</s>{% endfor %}"
    return tokenizer
