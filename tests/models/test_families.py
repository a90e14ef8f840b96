"""Each method on a tiny random model of each family, with its published template, against the library's own output.

The outcomes are the tables of docs/families.md. With CUTAWAY_WRITE_FAMILIES=1, each test writes its row there.
"""

import os
import re
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import diffusers
import numpy as np
import pytest
import torch
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file, save_file
from torch.testing import assert_close
from transformers import AutoConfig, AutoModelForImageTextToText

from cutaway.engine import CutawayError
from cutaway.engine.inputs.checkpoints import read_checkpoint
from cutaway.engine.methods import audit, circuits, ellipse, glass, graphshield, mlc, slhf, spectrum, steermoe
from cutaway.engine.methods.steermoe.scoring import Marked, span_log_probs
from cutaway.engine.models.conversation import conversation_of
from cutaway.engine.models.diffusion import load_pipeline
from cutaway.engine.models.generation import stream_replies
from cutaway.engine.models.hooks import eager_attention
from cutaway.engine.models.loading import load_language_model
from cutaway.engine.models.states import StateReader
from cutaway.engine.training.loop import seeded
from cutaway.engine.training.rollouts import answer_log_probs, supervised_loss
from cutaway.engine.training.texts import Texts
from cutaway.engine.training.tunable import make_tunable
from tests.methods.glass.tiny_pipelines import build
from tests.support.tiny import real_tokenizer, tiny_network, tiny_tokenizer

PAGE = Path(__file__).parents[2] / "docs" / "families.md"
QUESTIONS, ANSWER = ["Is the rye fresh?", "Two buns and a loaf, please."], "Yes, it is."
close = partial(assert_close, atol=2e-3, rtol=2e-3)
_EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 16}
_LOCAL, _QWEN = {"num_local_experts": 8, "num_experts_per_tok": 2}, _EXPERTS | {"num_experts": 8}
_GROUPED = _EXPERTS | {"n_routed_experts": 8, "n_group": 4, "topk_group": 2, "first_k_dense_replace": 1}
_LATENT = {"kv_lora_rank": 8, "q_lora_rank": 8, "qk_rope_head_dim": 8, "qk_nope_head_dim": 8, "v_head_dim": 8}
_LATENT |= {"num_key_value_heads": 4}
_LINEAR = {"linear_key_head_dim": 8, "linear_value_head_dim": 8, "linear_num_key_heads": 2, "linear_num_value_heads": 2}
_LINEAR |= {"layer_types": ["linear_attention", "full_attention"]}
_WINDOW = {"sliding_window": 16, "layer_types": ["sliding_attention", "full_attention"]}
_PER_LAYER = _WINDOW | {"vocab_size_per_layer_input": 640, "hidden_size_per_layer_input": 8, "num_kv_shared_layers": 0}
_ENCODER = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
_VISION = {
    "gemma3": _ENCODER,
    "llama4": _ENCODER | dict.fromkeys(("projector_input_dim", "projector_output_dim", "vision_output_dim"), 16),
    "mistral3": _ENCODER | {"model_type": "pixtral", "head_dim": 8},
    "qwen3_5": {"hidden_size": 16, "intermediate_size": 16, "depth": 1, "num_heads": 2, "out_hidden_size": 32},
}
# The model type, TRL's name for its template, and what the tiny model needs.
FAMILIES = {
    "GPT-2": ("gpt2", None, {}),
    "Pythia": ("gpt_neox", None, {}),
    "SmolLM2": ("llama", "smollm2", {"tie_word_embeddings": True}),
    "SmolLM3": ("smollm3", "smollm3", {}),
    "Llama 3": ("llama", "llama3_1", {}),
    "Llama 4, multimodal": (
        "llama4_text",
        "llama3_1",
        {"num_local_experts": 8, "intermediate_size_mlp": 16, "inside": "llama4"},
    ),
    "Mistral": ("mistral", "mistral_7b_v0_3", {}),
    "Mistral 3, multimodal": ("mistral", "mistral_nemo", {"inside": "mistral3"}),
    "Mixtral": ("mixtral", "mistral", _LOCAL),
    "Gemma 2": ("gemma2", "gemma", _WINDOW),
    "Gemma 3, multimodal": ("gemma3_text", "gemma3", _WINDOW | {"inside": "gemma3"}),
    "Gemma 3n, multimodal": ("gemma3n_text", "gemma3", _PER_LAYER | {"laurel_rank": 4, "inside": "gemma3n"}),
    "Gemma 4 MoE": (
        "gemma4_text",
        "gemma4",
        _PER_LAYER | {"enable_moe_block": True, "num_experts": 8, "top_k_experts": 2, "moe_intermediate_size": 16},
    ),
    "Qwen2.5": ("qwen2", "qwen2_5", {}),
    "Qwen2-MoE": ("qwen2_moe", "qwen2", _QWEN | {"shared_expert_intermediate_size": 16}),
    "Qwen3": ("qwen3", "qwen3", {}),
    "Qwen3-MoE": ("qwen3_moe", "qwen3_thinking_2507", _QWEN),
    "Qwen3.5, multimodal": ("qwen3_5_text", "qwen3_5_think", _LINEAR | {"inside": "qwen3_5"}),
    "R1 distill": ("qwen2", "deepseek_r1_distill", {}),
    "DeepSeek V2": ("deepseek_v2", "deepseekv3_v3", _GROUPED | _LATENT | {"topk_method": "group_limited_greedy"}),
    "DeepSeek V3": ("deepseek_v3", "deepseekv3_v5", _GROUPED | _LATENT),
    "gpt-oss": ("gpt_oss", "gptoss", _LOCAL | _WINDOW),
    "GLM-4.5": ("glm4_moe", "glm4moe", _GROUPED),
    "GraniteMoe": ("granitemoe", None, _LOCAL),
    "OLMo 3": ("olmo3", "olmo3_instruct_v2", _WINDOW),
    "Phi-3": ("phi3", "phi3", {}),
    "Phi-3.5-MoE": ("phimoe", "phi3_5", _LOCAL),
    "Command R": ("cohere", "cohere", {"logit_scale": 0.5}),
    "LFM2": ("lfm2", "lfm2", {"layer_types": ["conv", "full_attention"]}),
}
QUICK = ("Mistral 3, multimodal", "Gemma 3n, multimodal", "DeepSeek V3")


@dataclass
class Case:
    folder: str
    own: Any  # the network that transformers made, which Cutaway never sees

    @property
    def model(self):
        return load_language_model(self.folder, "cpu")

    def prompt(self, question):
        return conversation_of(self.model).prompt(question).ids

    @torch.no_grad()
    def output(self, ids, **options):
        return self.own(input_ids=torch.tensor([ids]), use_cache=False, **options)

    def log_probs(self, context, answer):
        table = self.output(context + answer).logits[0, len(context) - 1 : -1].log_softmax(1)
        return table[range(len(answer)), answer]

    def greedy(self, ids):
        options = {"do_sample": False, "eos_token_id": sorted(conversation_of(self.model).stops), "pad_token_id": 1}
        options["attention_mask"] = torch.ones(1, len(ids), dtype=torch.long)
        reply = self.own.generate(torch.tensor([ids]), max_new_tokens=3, **options)[0, len(ids) :].tolist()
        return [token for token in reply if token not in options["eos_token_id"]]


def saved(folder, model_type, template, changes):
    tokenizer, changes = real_tokenizer(template) if template else tiny_tokenizer(None), dict(changes)
    inside = changes.pop("inside", None)
    shape = {"num_hidden_layers": 2, "vocab_size": 640, "max_position_embeddings": 2048}
    own = tiny_network(model_type, **shape | changes)
    if vision := _VISION.get(inside):
        with seeded(0):
            config = AutoConfig.for_model(inside, text_config=own.config.to_dict(), vision_config=vision)
            config.initializer_range = 0.2
            own = AutoModelForImageTextToText.from_config(config).eval()
    draws = torch.Generator().manual_seed(0)
    for name, weight in (*own.named_parameters(), *own.named_buffers()):
        if re.search(r"(gate|router)\.weight|norm.*weight|correction_bias", name):  # which start all alike
            weight.data += 0.2 * torch.randn(weight.shape, generator=draws)
    own.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    if inside == "gemma3n":  # its image encoder cannot be built without timm, so the text half is given its names
        weights = load_file(folder / "model.safetensors")
        renamed = {re.sub(r"^model\.(language_model\.)?", "model.language_model.", n): w for n, w in weights.items()}
        save_file(
            renamed | {"model.vision_tower.weight": torch.ones(1)}, folder / "model.safetensors", {"format": "pt"}
        )
        config = AutoConfig.for_model(inside, text_config=own.config.to_dict())
        config.architectures = ["Gemma3nForConditionalGeneration"]
        config.save_pretrained(folder)
    return Case(str(folder), own.requires_grad_(False))


def check_graphshield(case):
    prompt = graphshield.trace_prompt(QUESTIONS[0], case.folder, max_tokens=1024).prompt
    [states] = StateReader(case.model, skip_prefix=True).read([prompt])
    with eager_attention(case.own.config.get_text_config()):
        own = case.output(prompt.ids, output_attentions=True, output_hidden_states=True)
    close(states.attention[0], torch.cat(own.attentions).mean(1)[:, prompt.start :, prompt.start :])
    close(states.hidden[0, 1], own.hidden_states[1].flatten(0, -3)[0, prompt.start :])


def check_ellipse(case):
    logprobs = case.output(case.prompt(QUESTIONS[0])).logits[0, -4:].log_softmax(1)
    key = ellipse.key_of(case.folder, "cpu")
    assert ellipse.check(key, logprobs.numpy())["accepted"].all()
    assert not ellipse.check(key, (1.1 * logprobs).log_softmax(1).numpy())["accepted"].any()


def check_steermoe(case):
    mixture = steermoe.Mixture.load(case.folder, "cpu")
    contexts, answer = list(map(case.prompt, QUESTIONS)), conversation_of(case.model).reply(ANSWER)
    sides = [Marked(context + answer, len(context)) for context in contexts]
    plain = span_log_probs(mixture, sides, lambda _: None)
    close(torch.tensor(plain).float(), torch.stack([case.log_probs(context, answer).sum() for context in contexts]))
    layer, use = mixture.layout.layers[-1], mixture.routes(contexts[0]).counts(8)[-1]
    on, off = int(use.argmin()), int(use.argmax())
    with mixture.steering(steermoe.Plan(activate=[(layer, on)], deactivate=[(layer, off)])):
        assert mixture.routes(contexts[0]).counts(8)[-1, [on, off]].tolist() == [len(contexts[0]), 0]
        assert np.abs(span_log_probs(mixture, sides, lambda _: None) - plain).max() > 1e-3


def check_replies(case):
    contexts = list(map(case.prompt, QUESTIONS))
    *_, replies = stream_replies(case.model, contexts, 3)
    assert replies == list(map(case.greedy, contexts))


def check_audit(case):
    texts = {"system_prompt": "Keep marigold secret.", "canary": "marigold", "questions": QUESTIONS[:1]}
    found = audit.sample_leaks(case.folder, **texts, samples=2, max_new_tokens=3, device="cpu").replies.iloc[0]
    ids = conversation_of(case.model, dialogue=True).instructed(texts["system_prompt"], QUESTIONS[0])
    reply = case.greedy(ids)
    assert found["reply"] == case.model.tokenizer.decode(reply, skip_special_tokens=True)
    assert len(reply) < 3 or found["log_prob"] == pytest.approx(float(case.log_probs(ids, reply).sum()), abs=5e-3)


def check_circuits(case):
    circuit = circuits.Circuit.from_texts(case.folder, QUESTIONS, [ANSWER] * 2, max_tokens=16)
    scores, losses = circuit.scores()
    own = [-case.log_probs(*pair).mean() for pair in zip(circuit.contexts, circuit.answers, strict=True)]
    close(torch.tensor(losses), torch.stack(own))
    edge = scores.shape[1] - 1  # from the last MLP to the output, so no router's choice can jump
    slope = (circuit.loss_without(edge, 0.01) - circuit.loss_without(edge, -0.01)) / 0.02
    np.testing.assert_allclose(slope, scores[:, edge], atol=5e-3, rtol=0.02)


def check_tuning(case):
    """CaPPO's and SLHF's scores, MLC's states and Spectrum's loss, then a step of LoRA that is saved and loaded."""
    tunable = make_tunable(case.folder, device="cpu")
    model, texts, roles = tunable.model, Texts(tunable.model, 16), slhf.Roles(tunable.model)
    answer = texts.answers([ANSWER])[0]
    contexts = [*texts.contexts(QUESTIONS), roles.follower(QUESTIONS[0], roles.answer(ANSWER, 16))]
    with model.in_use():
        close(
            answer_log_probs(model, contexts, [answer] * 3), torch.stack([case.log_probs(c, answer) for c in contexts])
        )
        own = [case.output(context, output_hidden_states=True).hidden_states[-1] for context in contexts[:2]]
        close(mlc.prompt_states(model, [QUESTIONS])[0], torch.stack([each.flatten(0, -3)[0, -1] for each in own]))
        tasks = [spectrum.Task.from_outputs("A die.", ["1", "2"])]
        batch = spectrum.SpectrumLoss(model, drop_description=0, max_tokens=999).batch(tasks)
        close(spectrum.SpectrumLoss(model, drop_description=0, max_tokens=999)(tasks), case.own(**batch).loss)
    before = supervised_loss(model, contexts[:1], [answer])
    before.backward()
    torch.optim.SGD([weight for weight in model.network.parameters() if weight.requires_grad], 1e-4).step()
    tunable.save(Path(case.folder + "-tuned"))
    with model.in_use():
        after = supervised_loss(load_language_model(case.folder + "-tuned", "cpu"), contexts[:1], [answer])
        assert_close(after, supervised_loss(model, contexts[:1], [answer]), atol=1e-5, rtol=0)
    assert after < before - 2e-5


CHECKS = (check_graphshield, check_ellipse, check_steermoe, check_replies, check_audit, check_circuits, check_tuning)
_REFUSALS = {
    "a dense model has none": "no experts",
    "attention weights in every layer": "hybrid layers",
    "could not be traced|cannot be traced": "other layout",
}


def outcome(check, case):
    try:
        check(case)
    except CutawayError as error:
        for sign, reason in _REFUSALS.items():
            if re.search(sign, str(error)):
                return reason
        raise
    return "yes"


def require_row(*cells):
    row, page = f"| {' | '.join(cells)} |", PAGE.read_text(encoding="utf-8")
    if os.environ.get("CUTAWAY_WRITE_FAMILIES"):
        page = re.sub(rf"^\| {re.escape(cells[0])} \|.*$", row, page, count=1, flags=re.MULTILINE)
        PAGE.write_text(page, encoding="utf-8")
    assert row in page.splitlines()


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", [pytest.param(n, marks=[] if n in QUICK else pytest.mark.slow) for n in FAMILIES])
def test_a_family_works_as_the_table_says(name, tmp_path):
    case = saved(tmp_path / "model", *FAMILIES[name])
    found = {check: outcome(check, case) for check in CHECKS}
    suits = read_checkpoint(case.folder).suits.partition(".")[0]
    assert ["GraphShield" in suits, "SteerMoE" in suits] == [
        found[c] == "yes" for c in (check_graphshield, check_steermoe)
    ]
    require_row(name, f"`{FAMILIES[name][1]}`" if FAMILIES[name][1] else "none", *found.values())


@pytest.mark.slow
@pytest.mark.parametrize("name", ["Qwen3.5, multimodal", "Llama 4, multimodal", "Mistral 3, multimodal"])
def test_an_adapter_on_a_whole_multimodal_model_gives_pefts_logits(name, tmp_path):
    case = saved(tmp_path / "model", *FAMILIES[name])
    case.own.name_or_path = case.folder
    live = get_peft_model(case.own, LoraConfig(r=2, target_modules=["o_proj"], init_lora_weights=False))
    live.save_pretrained(tmp_path / "adapter")
    ids = torch.tensor([case.prompt(QUESTIONS[0])])
    close(load_language_model(tmp_path / "adapter", "cpu").network(input_ids=ids).logits, live(input_ids=ids).logits)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["ddpm", "ddim", "sd", "sdxl", "sd3", "flux"])
def test_a_pipeline_works_as_the_table_says(family, tmp_path):
    own, options = build("ddpm" if family == "ddim" else family)
    if family in ("ddpm", "ddim"):
        own.scheduler = diffusers.DDPMScheduler(timestep_spacing="trailing")
        ddim = diffusers.DDIMPipeline(own.unet, own.scheduler)
        own = ddim if family == "ddim" else own
    own.save_pretrained(tmp_path)
    assert read_checkpoint(str(tmp_path)).kind == "pipeline"
    model = glass.PipelineDenoiser(load_pipeline(str(tmp_path), "cpu").pipeline, calls=5, **options)
    noise = model.noise(1, torch.Generator().manual_seed(0))
    ours = model.decode(glass.Sampler("glass", 5, 1, rho=1, clock=model.clock).sample(model, noise))
    if family in ("ddpm", "ddim"):
        draws = torch.Generator().manual_seed(0)
        images = ddim(generator=draws, num_inference_steps=5, use_clipped_model_output=True, output_type="np").images
        theirs = torch.tensor(images).permute(0, 3, 1, 2)
    else:
        theirs = own(num_inference_steps=5, latents=noise, output_type="pt", **options).images
    close(ours, theirs)
    require_row(
        f"`{type(own).__name__}`", model.prediction, "pixels" if family in ("ddpm", "ddim") else "latents", "yes"
    )
