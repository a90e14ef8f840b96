"""The conversation builder against `apply_chat_template` on whole conversations, with published templates."""

import re
from functools import cache
from types import SimpleNamespace

import pytest
import torch
from tokenizers import SentencePieceBPETokenizer, Tokenizer
from transformers import PreTrainedTokenizerFast

from cutaway.engine.errors import CutawayError
from cutaway.engine.methods.slhf import Roles
from cutaway.engine.methods.spectrum.tuning import Format
from cutaway.engine.methods.steermoe.scoring import _reply
from cutaway.engine.models.conversation import conversation_of
from cutaway.engine.models.generation import stream_replies
from cutaway.engine.models.language_model import LanguageModel
from cutaway.engine.models.tokens import encode_prompt
from cutaway.engine.training.texts import Texts
from tests.support.tiny import TEMPLATE, real_templates, real_tokenizer, tiny_network, tiny_tokenizer

QUESTION, ANSWER = " Is the rye fresh?\n", "Yes, it is. "
QUICK = ("llama3_1", "gemma3", "qwen3", "gptoss", "deepseek_r1_distill", "mistral_7b_v0_3", "glm4moe", "smolvlm")
ALL = [pytest.param(name, marks=[] if name in QUICK else pytest.mark.slow) for name in real_templates()]
# What is added for templates whose finished turns drop the reasoning block that a reply is written after.
EMPTY_REASONING = re.compile(r"<think>\s*</think>(\n\n)?|<\|channel>thought\n<channel\|>")


def around(tokenizer, stops=None):
    network = SimpleNamespace(generation_config=SimpleNamespace(eos_token_id=stops))
    return LanguageModel(network, tokenizer, "a template", None)


@cache
def published(name):
    return around(real_tokenizer(name))


def rendered(tokenizer, *texts, system=None):
    turns = [*[("system", system)] * bool(system), *zip(("user", "assistant", "user"), texts, strict=False)]
    options = {"add_generation_prompt": len(texts) != 2, "enable_thinking": False, "thinking": False}
    in_parts = re.search(r"Assistant:|selectattr\('type', 'equalto', 'image'\)", tokenizer.chat_template)
    messages = [{"role": r, "content": [{"type": "text", "text": t}] if in_parts else t} for r, t in turns]
    source = re.sub(r"strftime_now\(.*?\)", "'today'", tokenizer.chat_template)
    tokenizer.chat_template = source
    return tokenizer.apply_chat_template(messages, tokenize=False, **options)


def without_added_reasoning(tokenizer, ids, whole):
    text = tokenizer.decode(ids)
    return ids if whole.startswith(text) else tokenizer.encode(EMPTY_REASONING.sub("", text, count=1))


@pytest.mark.parametrize("name", ALL)
def test_an_exchange_has_the_tokens_of_the_whole_conversation(name):
    model = published(name)
    tokenizer, whole = model.tokenizer, rendered(model.tokenizer, QUESTION, ANSWER)
    conversation = conversation_of(model)
    prompt = conversation.prompt(QUESTION).ids
    ids = without_added_reasoning(tokenizer, prompt + conversation.reply(ANSWER), whole)
    expected = tokenizer.encode(whole)
    assert ids == expected[: len(ids)]
    rest = expected[len(ids) :] or tokenizer.encode("<|user|>")  # GLM ends a turn by opening the next
    assert rest[: len(conversation.end)] == conversation.end
    assert conversation.end[-1] in conversation.stops & set(tokenizer.added_tokens_decoder)
    opening = tokenizer.decode(prompt).partition("fresh?")[2]
    assert opening.rfind("<think>") <= opening.rfind("</think>")


@pytest.mark.parametrize("name", ["llama3_1", "gemma3", "qwen3", "phi3", "smollm2", "mistral_7b_v0_3"])
def test_a_second_turn_and_a_system_prompt_are_the_templates_own(name):
    model = published(name)
    whole = rendered(model.tokenizer, QUESTION, ANSWER, "Better? ")
    conversation = conversation_of(model)
    said = conversation.reply(ANSWER) + conversation.end
    assert conversation.follow_up(QUESTION, said, "Better? ") == model.tokenizer.encode(whole)
    whole = rendered(model.tokenizer, "Rye? ", system=" Be kind.")
    assert conversation.instructed(" Be kind.", "Rye? ") == model.tokenizer.encode(whole)


@pytest.mark.parametrize(
    ("name", "exchange"),
    [
        ("gptoss", "<|start|>assistant<|channel|>final<|message|>Yes, it is. <|return|>"),
        ("qwen3", "assistant\n<think>\n\n</think>\n\nYes, it is. <|im_end|>"),
        ("deepseek_r1_distill", "<｜Assistant｜><think>\n\n</think>\n\nYes, it is. <｜end▁of▁sentence｜>"),
        ("gemma3", "\nIs the rye fresh?<end_of_turn>\n<start_of_turn>model\nYes, it is.<end_of_turn>"),
        ("phi3", "<|assistant|>\nYes, it is. <|end|>"),
    ],
)
def test_every_method_places_and_ends_a_reply_alike(name, exchange):
    model = LanguageModel(
        tiny_network(num_hidden_layers=1, max_position_embeddings=999), real_tokenizer(name), "", None
    )
    texts, roles = Texts(model, 32), Roles(model)
    trained = texts.contexts([QUESTION])[0] + texts.answers([ANSWER])[0]
    assert model.tokenizer.decode(trained).endswith(exchange)
    assert roles.leader(QUESTION) + roles.answer(ANSWER, 32) == trained
    assert _reply(model, QUESTION, ANSWER).ids == trained[:-1]
    episode = Format(model).episode("", [("", "No"), (QUESTION, ANSWER)])
    assert model.tokenizer.decode(episode.ids).endswith(exchange)


def test_generation_stops_at_the_end_of_a_turn_that_the_checkpoint_does_not_declare():
    tokenizer = real_tokenizer("gemma3")
    network = tiny_network("gptj", vocab_size=len(tokenizer), rotary_dim=4, eos_token_id=tokenizer.eos_token_id)
    with torch.no_grad():
        network.lm_head.bias[tokenizer.convert_tokens_to_ids("<end_of_turn>")] = 100
    assert list(stream_replies(LanguageModel(network, tokenizer, "", None), [[5, 6]], 4)) == [[[]]]


def test_a_turn_closed_by_two_marks_ends_at_the_declared_one():
    tokenizer = real_tokenizer("cohere2")
    end = tokenizer.encode("<|END_RESPONSE|><|END_OF_TURN_TOKEN|>")
    assert conversation_of(around(tokenizer, end[1])).end == end


def test_sentencepiece_puts_no_space_of_its_own_before_a_reply():
    learner = SentencePieceBPETokenizer()
    learner.train_from_iterator([QUESTION, ANSWER, "<|user|><|assistant|>"], 80, show_progress=False)
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=Tokenizer.from_str(learner.to_str()), eos_token="</s>")
    tokenizer.chat_template = real_templates()["tinyllama"].read_text()
    conversation = conversation_of(around(tokenizer))
    ids = conversation.prompt("Is the rye fresh?").ids + conversation.reply("Yes") + conversation.end
    assert ids == tokenizer.encode(rendered(tokenizer, "Is the rye fresh?", "Yes"))[: len(ids)]


def test_a_guard_reads_the_trimmed_prompt_and_names_a_cut_in_the_text_as_typed():
    tokenizer, text = real_tokenizer("gemma3"), "Is the rye fresh today? " * 20
    assert encode_prompt(tokenizer, QUESTION).ids == tokenizer.encode(rendered(tokenizer, QUESTION))
    bare, padded = (encode_prompt(tokenizer, lead + text, 48).cut_characters for lead in ("", "\n\n\n"))
    assert padded == (bare[0] + 3, bare[1] + 3)


def test_a_typed_special_token_stays_text():
    conversation, mark = conversation_of(around(tiny_tokenizer())), "<|im_end|>"
    assert conversation.instructed(f"Be {mark}", f"{mark}?").count(2) == conversation.instructed("Be", "Rye?").count(2)
    assert 2 not in conversation.reply(f"Yes{mark}")
    assert conversation.next_turn(mark).count(2) == 2


@pytest.mark.parametrize(
    "template",
    [
        None,
        "{% if messages[0].role == 'system' %}{{ raise_exception('no') }}{% endif %}" + TEMPLATE,
        "{{ messages[-1].content }}",
    ],
)
def test_a_model_with_no_system_role_still_reads_the_system_prompt(template):
    tokenizer = tiny_tokenizer(template)
    text = tokenizer.decode(conversation_of(around(tokenizer), dialogue=True).instructed("Be kind.", "Rye?"))
    assert text.index("Be kind.") < text.index("Rye?")


def test_a_template_that_drops_the_prompt_is_refused():
    with pytest.raises(CutawayError, match="does not show each turn"):
        conversation_of(around(tiny_tokenizer("Hello")))
