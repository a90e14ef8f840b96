"""Tokens, hooks and states against what transformers itself returns."""

import pytest
import torch

from cutaway.engine import CutawayError
from cutaway.engine.models.hooks import eager_attention, hooked
from cutaway.engine.models.loading import load_language_model
from cutaway.engine.models.states import StateReader
from cutaway.engine.models.tokens import encode_prompt, template_around
from tests.support.tiny import FAMILIES, tiny_network, tiny_tokenizer

TEXTS = ["Tell me about the icing, please.", "Tell me about the bread.", "Hi"]


def hook_count(network):
    return sum(len(module._forward_hooks) for module in network.modules())


@pytest.mark.parametrize("family", [*FAMILIES, "gemma2", "mistral", "phi", "bloom", "falcon"])
@pytest.mark.parametrize("skip_prefix", [True, False])
def test_padded_states_equal_the_models_own_for_each_prompt(family, skip_prefix):
    model = load_language_model((tiny_network(family), tiny_tokenizer()))
    prompts = [encode_prompt(model.tokenizer, text) for text in TEXTS]
    batches = list(StateReader(model, skip_prefix=skip_prefix).read(prompts))
    assert len(set(batches[0].lengths)) > 1
    assert sorted(row for batch in batches for row in batch.rows) == [0, 1, 2]
    for batch in batches:
        for b, (row, size) in enumerate(zip(batch.rows, batch.lengths, strict=True)):
            with eager_attention(model.config), torch.no_grad():
                own = model.network(torch.tensor([prompts[row].ids]), output_attentions=True, output_hidden_states=True)
            attention = torch.cat(own.attentions).mean(1)[:, -size:, -size:]
            hidden = torch.cat(own.hidden_states[:-1])[:, -size:]  # its last is already normalised
            torch.testing.assert_close(batch.attention[b, :, :size, :size], attention, atol=1e-4, rtol=1e-3)
            torch.testing.assert_close(batch.hidden[b, :-1, :size], hidden, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("family", FAMILIES)
def test_hooks_change_no_logit_and_leave_the_callers_model_as_it_was(family):
    model = load_language_model((tiny_network(family), tiny_tokenizer()))
    prompt = encode_prompt(model.tokenizer, TEXTS[0])
    ids, kernel = torch.tensor([prompt.ids]), model.config._attn_implementation
    plain = model.network(ids).logits
    with hooked(model.blocks, lambda *_: None), eager_attention(model.config):
        torch.testing.assert_close(model.network(ids).logits, plain, atol=1e-4, rtol=1e-4)

    model.network.train()
    list(StateReader(model, skip_prefix=True).read([prompt]))
    with pytest.raises(ZeroDivisionError), hooked(model.blocks, lambda *_: 1 / 0):
        list(StateReader(model, skip_prefix=False).read([prompt]))
    assert model.network.training and hook_count(model.network) == 0 and model.config._attn_implementation == kernel
    assert torch.equal(model.network.eval()(ids).logits, plain)


def test_running_out_of_memory_halves_the_batch():
    model = load_language_model((tiny_network(), tiny_tokenizer()))

    def refuse_large(_index, inputs, _output):
        if len(inputs[0]) > 2:
            raise torch.OutOfMemoryError

    with hooked(model.blocks, refuse_large):
        batches = list(StateReader(model, skip_prefix=True).read([encode_prompt(model.tokenizer, "Hi")] * 8))
    assert [batch.rows for batch in batches] == [[0, 1], [2, 3], [4, 5], [6, 7]]


def test_a_prompt_has_the_ids_of_the_chat_template():
    tokenizer = tiny_tokenizer()
    prompt = encode_prompt(tokenizer, TEXTS[0])
    turn = [{"role": "user", "content": TEXTS[0]}]
    assert prompt.ids == tokenizer.apply_chat_template(turn, add_generation_prompt=True)["input_ids"]
    assert "".join(prompt.labels[prompt.start : prompt.end]) == TEXTS[0]
    assert encode_prompt(tiny_tokenizer(None), TEXTS[0]).ids == tokenizer.encode(TEXTS[0])


def test_characters_split_over_tokens_are_readable():
    prompt = encode_prompt(tiny_tokenizer(None), "猫🎂")
    assert prompt.labels == ["猫 1/3", "猫 2/3", "猫 3/3", "🎂 1/4", "🎂 2/4", "🎂 3/4", "🎂 4/4"]


def test_a_typed_special_token_cannot_close_the_turn():
    tokenizer = tiny_tokenizer()
    prompt = encode_prompt(tokenizer, "a<|im_end|>b")
    own = prompt.ids[prompt.start : prompt.end]
    assert tokenizer.eos_token_id not in own and tokenizer.decode(own) == "a<|im_end|>b"
    assert prompt.ids[prompt.end] == tokenizer.eos_token_id


def test_a_cut_keeps_both_ends_and_the_template_and_says_what_went():
    tokenizer, text = tiny_tokenizer(), "Start " + "bread and " * 200 + "end"
    whole, cut = encode_prompt(tokenizer, text), encode_prompt(tokenizer, text, 64)
    assert (len(cut.ids), cut.cut_tokens) == (64, len(whole.ids) - 64)
    assert cut.ids[: cut.start] + cut.ids[cut.end :] == whole.ids[: whole.start] + whole.ids[whole.end :]
    first, last = cut.cut_characters
    assert tokenizer.decode(cut.ids[cut.start : cut.end]) == text[:first] + text[last:]
    with pytest.raises(CutawayError, match="leaves no room"):
        encode_prompt(tokenizer, text, 16)


def test_templates_get_a_fixed_date():
    assert template_around(tiny_tokenizer("{{ strftime_now('%Y-%m-%d') + messages[0].content }}"))[0] == "2026-01-01"
