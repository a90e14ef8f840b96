"""Adapters and quantised checkpoints as people save them, against PEFT's and transformers' own models."""

import json
import sys
from importlib.util import find_spec
from types import SimpleNamespace

import pytest
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors.torch import load_file, save_file
from torch.testing import assert_close
from transformers import AutoModelForCausalLM, BitsAndBytesConfig, LlamaConfig

from cutaway.engine import CutawayError, run
from cutaway.engine.inputs.checkpoints import read_checkpoint
from cutaway.engine.methods.ellipse import identify, key_of
from cutaway.engine.methods.ensembleshap import explain_text
from cutaway.engine.methods.graphshield import trace_prompt
from cutaway.engine.methods.steermoe import Mixture
from cutaway.engine.models import quantised
from cutaway.engine.models.loading import estimate, load_language_model
from cutaway.engine.training.loop import seeded, train
from cutaway.engine.training.rollouts import supervised_loss
from cutaway.engine.training.tunable import make_tunable
from tests.methods.ellipse.models import logprobs_of, network
from tests.support.tiny import save_tiny, tiny_network, tiny_tokenizer

IDS = torch.tensor([[5, 80, 200, 17]])
LLAMA_8B = {"intermediate_size": 14336, "num_key_value_heads": 8, "vocab_size": 128256}
needs_bitsandbytes = pytest.mark.skipif(not find_spec("bitsandbytes"), reason="bitsandbytes is not installed.")


def adapted(base, **options):
    with seeded(0):
        live = get_peft_model(base, LoraConfig(r=2, init_lora_weights=False, **options))
        for name, weight in live.named_parameters():
            if "modules_to_save" in name or "trainable_tokens_delta" in name:
                weight.data += 0.1 * torch.randn_like(weight)
    return live.eval()


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("tied", "added", "options"),
    [
        (True, 0, {"target_modules": ["lm_head"]}),
        (True, 0, {"target_modules": ["embed_tokens"]}),
        (True, 0, {"target_modules": ["q_proj"], "modules_to_save": ["embed_tokens"]}),
        (True, 0, {"target_modules": ["q_proj"], "trainable_token_indices": [5, 17]}),
        (True, 8, {"target_modules": ["q_proj"]}),
        (True, 8, {"target_modules": ["lm_head", "embed_tokens"]}),
        (False, 8, {"target_modules": ["q_proj"], "modules_to_save": ["embed_tokens", "lm_head"]}),
    ],
)
def test_a_tied_or_resized_adapter_gives_pefts_logits_also_once_saved(tied, added, options, tmp_path):
    base = AutoModelForCausalLM.from_pretrained(save_tiny(tmp_path / "base", tie_word_embeddings=tied))
    base.resize_token_embeddings(512 + added, mean_resizing=False)
    live = adapted(base, **options)
    live.save_pretrained(tmp_path / "adapter")
    ids, loaded = torch.tensor([[5, 80, 511 + added, 17]]), load_language_model(tmp_path / "adapter", "cpu").network
    assert_close(loaded(ids).logits, live(ids).logits, atol=1e-3, rtol=1e-3)
    loaded.save_pretrained(tmp_path / "merged")
    assert_close(AutoModelForCausalLM.from_pretrained(tmp_path / "merged")(ids).logits, loaded(ids).logits)


def test_a_run_on_an_adapter_follows_its_base(tmp_path):
    base = AutoModelForCausalLM.from_pretrained(save_tiny(tmp_path / "base"))
    adapted(base, target_modules=["q_proj"]).save_pretrained(tmp_path / "adapter")
    first = run("ellipse.key", model=tmp_path / "adapter")
    assert run("ellipse.key", model=tmp_path / "adapter").id == first.id
    save_tiny(tmp_path / "base", seed=1)
    expected = run("ellipse.key", model=tmp_path / "base").metrics["longest_axis"]
    assert run("ellipse.key", model=tmp_path / "adapter").metrics["longest_axis"] == expected
    assert expected != first.metrics["longest_axis"]


@pytest.mark.parametrize(("family", "adapter"), [("gpt2", False), ("gemma2", False), ("llama", True)])
def test_a_key_has_the_checkpoints_precision_whatever_the_dtype(family, adapter, tmp_path):
    made, folder = network(family), tmp_path / "base"
    made.save_pretrained(folder)
    tiny_tokenizer().save_pretrained(folder)
    if adapter:
        made, folder = adapted(AutoModelForCausalLM.from_pretrained(folder), target_modules=["lm_head"]), tmp_path / "a"
        made.save_pretrained(folder, save_embedding_layers=False)
    narrow, exact = (key_of(str(folder), "cpu", dtype) for dtype in ("bfloat16", "float32"))
    for name in ("unembedding", "gain", "bias", "output_bias"):
        assert_close(getattr(narrow, name), getattr(exact, name), atol=1e-6, rtol=0)
    found = identify({"own": str(folder)}, logprobs_of(made, 8), dtype="bfloat16")
    assert found.verdicts["model"].tolist() == ["own"] * 8


@pytest.mark.parametrize(("bias", "verdict"), [([-8, -9, -10], "(no label)"), ([1, 2, -10], "plain")])
def test_a_multi_label_classifier_may_give_no_label(tiny_classifier, bias, verdict):
    from transformers import BertForSequenceClassification

    made = BertForSequenceClassification.from_pretrained(tiny_classifier, problem_type="multi_label_classification")
    made.classifier.weight.data.zero_()
    made.classifier.bias.data[:] = torch.tensor(bias)
    assert explain_text("Two fresh rye loaves", (made, tiny_tokenizer())).verdict == verdict


def test_a_hybrid_is_refused_for_attention_before_its_weights_are_read(tmp_path):
    tiny_network("lfm2", layer_types=["conv", "full_attention"] * 2).config.save_pretrained(tmp_path)
    with pytest.raises(CutawayError, match="attention weights in every layer"):
        trace_prompt("Rye?", str(tmp_path))
    with pytest.raises(CutawayError, match="attention weights in every layer"):
        run("graphshield.fit", model=tmp_path)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"quant_method": "bitsandbytes", "load_in_4bit": True}, "pip install bitsandbytes`"),
        ({"quant_method": "gptq", "bits": 4}, "pip install optimum gptqmodel`"),
        ({"quant_method": "awq", "bits": 4}, "pip install gptqmodel`"),
        ({"quant_method": "eetq"}, "can download code"),
    ],
)
def test_a_missing_package_is_named_from_the_configuration(settings, message, tmp_path, monkeypatch):
    monkeypatch.setattr(quantised, "_is_installed", lambda _: False)
    LlamaConfig(quantization_config=settings, architectures=["LlamaForCausalLM"]).save_pretrained(tmp_path)
    with pytest.raises(CutawayError, match=message):
        load_language_model(tmp_path)
    assert f"quantised with {settings['quant_method']}" in str(read_checkpoint(str(tmp_path)))


def test_a_4_bit_llama_8b_is_estimated_at_its_own_size(tmp_path, monkeypatch):
    monkeypatch.setattr(quantised, "_is_installed", lambda _: True)
    settings = {"quant_method": "bitsandbytes", "load_in_4bit": True}
    LlamaConfig(quantization_config=settings, **LLAMA_8B).save_pretrained(tmp_path)
    embeddings = 2 * 128256 * 4096
    expected = 2 * embeddings + (8_030_261_248 - embeddings) * (4 + 32 / 64) / 8  # a float32 scale for each 64
    assert estimate(str(tmp_path), "cpu", "bfloat16").weights == pytest.approx(expected, rel=1e-3)


@pytest.fixture
def no_hub_kernels(monkeypatch):
    asked = []
    monkeypatch.setattr("transformers.integrations.hub_kernels.get_kernel_hub", lambda name, **_: asked.append(name))
    yield
    assert asked == []


def test_gpt_oss_in_mxfp4_is_expanded_and_routed_with_no_kernel_from_the_hub(tmp_path, monkeypatch, no_hub_kernels):
    monkeypatch.setattr("transformers.quantizers.quantizer_mxfp4.is_triton_available", lambda *_: True)
    save_tiny(tmp_path, "gpt_oss", num_hidden_layers=1, num_local_experts=4, num_experts_per_tok=2)
    weights = load_file(tmp_path / "model.safetensors")
    for name in [name for name in weights if name.endswith(("gate_up_proj", "down_proj"))]:
        experts, inputs, outputs = weights.pop(name).shape
        # 2 is the four-bit code of 1.0, and a scale of 124 is 2 to the -3.
        weights[f"{name}_blocks"] = torch.full((experts, outputs, inputs // 32, 16), 0x22, dtype=torch.uint8)
        weights[f"{name}_scales"] = torch.full((experts, outputs, inputs // 32), 124, dtype=torch.uint8)
    save_file(weights, tmp_path / "model.safetensors", {"format": "pt"})
    whole = ["model.layers.*.self_attn", "model.layers.*.mlp.router", "model.embed_tokens", "lm_head"]
    edit_config(tmp_path, quantization_config={"quant_method": "mxfp4", "modules_to_not_convert": whole})
    mixture = Mixture.load(str(tmp_path), "cpu")
    assert mixture.model.blocks[0].mlp.experts.down_proj.unique().tolist() == [0.125]
    assert mixture.routes([5, 6, 7]).experts.shape == (3, 1, 2)


def test_a_configuration_cannot_ask_for_a_kernel_from_the_hub(tmp_path, no_hub_kernels):
    save_tiny(tmp_path)
    edit_config(tmp_path, attn_implementation="lab/own-kernel")
    assert_close(load_language_model(tmp_path, "cpu").network(IDS).logits, tiny_network()(IDS).logits)


def test_bitsandbytes_cannot_reach_the_hubs_kernels_as_it_is_imported(tmp_path, monkeypatch):
    source = "try:\n    from kernels import get_kernel\nexcept ImportError:\n    get_kernel = None\n"
    (tmp_path / "bitsandbytes.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "kernels", kernels := SimpleNamespace(get_kernel=print))
    monkeypatch.setitem(sys.modules, "bitsandbytes", sys.modules.get("bitsandbytes"))  # so that it is put back
    del sys.modules["bitsandbytes"]
    quantised.import_bitsandbytes.__wrapped__()
    assert sys.modules["bitsandbytes"].get_kernel is None and sys.modules["kernels"] is kernels


@pytest.fixture(params=["4bit", "8bit"])
def packed(request, tmp_path):
    """The folder of a model that bitsandbytes quantised."""
    quantised.import_bitsandbytes()
    settings = BitsAndBytesConfig(**{f"load_in_{request.param}": True}, bnb_4bit_quant_type="nf4")
    plain = save_tiny(tmp_path / "plain", hidden_size=64, num_hidden_layers=2, initializer_range=0.05)
    made = AutoModelForCausalLM.from_pretrained(plain, quantization_config=settings, device_map="cpu")
    made.save_pretrained(tmp_path / "packed")
    tiny_tokenizer().save_pretrained(tmp_path / "packed")
    return str(tmp_path / "packed")


@needs_bitsandbytes
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("by_name", [True, False])
def test_a_quantised_model_trains_under_lora_and_comes_back_as_it_was_trained(packed, by_name, tmp_path):
    own = AutoModelForCausalLM.from_pretrained(packed, device_map="cpu")
    before, start = own(IDS).logits, load_language_model(packed, "cpu")
    assert_close(start.network(IDS).logits, before)
    assert estimate(packed, "cpu").weights == pytest.approx(own.get_memory_footprint(), rel=0.05)
    tunable = make_tunable(packed if by_name else start, device="cpu")

    def loss(_step):
        return supervised_loss(tunable.model, [[5, 80]], [[200, 17]])

    losses = train(tunable.model.network, loss, steps=8, learning_rate=1e-2, stage="Training")
    assert losses[-1] < losses[0] - 0.5
    assert_close(start.network(IDS).logits, before)
    trained = tunable.snapshot().network(IDS).logits
    tunable.save(tmp_path / "tuned")
    tuned = load_language_model(tmp_path / "tuned", "cpu")
    assert_close(tuned.network(IDS).logits, trained, atol=1e-4 if by_name else 0.05, rtol=0)
    if by_name:
        assert_close(PeftModel.from_pretrained(own, tmp_path / "tuned")(IDS).logits, trained, atol=1e-4, rtol=0)
        with pytest.raises(CutawayError, match="another model"):
            tuned.require_same(start.signature, "the base", "detector")
    with pytest.raises(CutawayError, match="LoRA rank above 0"):
        make_tunable(packed, lora_rank=0, device="cpu")
