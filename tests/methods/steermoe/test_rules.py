"""Every router that transformers defines, against SteerMoE's own account of it."""

import inspect
import re
from pathlib import Path

import pytest
import torch
import transformers
from transformers import AutoConfig, AutoModelForCausalLM
from transformers.models.auto.configuration_auto import model_type_to_module_name
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from cutaway.engine import CutawayError
from cutaway.engine.inputs.checkpoints import read_checkpoint
from cutaway.engine.methods.steermoe import Mixture, Plan
from cutaway.engine.methods.steermoe.rules import Rule, family_of
from cutaway.engine.methods.steermoe.scoring import Marked, margin_slopes
from cutaway.engine.models.files import outline
from cutaway.engine.models.generation import stream_replies
from cutaway.engine.models.language_model import LanguageModel
from tests.methods.steermoe.fixtures import tiny_mixture
from tests.support.tiny import tiny_network

_SOURCES = Path(transformers.__file__).parent / "models"
_HAS_EXPERTS = re.compile(r"^class \w*(Experts|Router|MoE|SparseMoeBlock)\(", re.MULTILINE)
_QUICK = ("deepseek_v2", "deepseek_v3", "llama4_text", "dbrx")
_REFUSED = ("dbrx", "doge", "inkling_text", "jetmoe", "zaya")
# For the families whose default configuration has no experts, or no groups.
_CHANGES = {
    "deepseek_v2": {"topk_method": "group_limited_greedy", "n_group": 8, "topk_group": 3, "num_experts_per_tok": 6},
    "dbrx": {"attn_config": {"rope_theta": 1e4}},
    "lfm2_moe": {"num_hidden_layers": 3, "layer_types": ["conv", "conv", "full_attention"]},
    "qwen4_exp_text": {"num_hidden_layers": 1, "layer_types": ["linear_attention"]},
    "doge": {"is_moe": True},
    "dots1": {"n_routed_experts": 16, "num_experts_per_tok": 4, "n_shared_experts": 1},
    "gemma4_text": {"enable_moe_block": True, "num_experts": 16, "top_k_experts": 4, "moe_intermediate_size": 8},
    "granitemoehybrid": {"num_local_experts": 8},
    "hunyuan_v1_moe": {"num_experts": 8, "moe_topk": 2, "head_dim": 128},
}


def families_with_experts():
    for family in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES:
        module = model_type_to_module_name(family)
        source = _SOURCES / module / f"modeling_{module}.py"
        is_whole = f"{family}_text" in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
        if not is_whole and source.is_file() and _HAS_EXPERTS.search(source.read_text(encoding="utf-8")):
            yield pytest.param(family, marks=[] if family in _QUICK else pytest.mark.slow)


def at_work(router, width):
    """The rule of a router that has random weights and biases, and its inputs."""
    torch.manual_seed(0)
    router = router.to_empty(device="cpu").float().eval().requires_grad_(False)
    for weight in (*router.parameters(), *router.buffers()):
        weight.normal_(0, width**-0.5 if weight.shape[-1] == width else 0.2)
    for name in ("routed_scaling_factor", "router_scaling_factor", "route_scale"):
        if hasattr(router, name):
            setattr(router, name, 2.5)
    rule, takes = Rule(router, family_of(router)), list(inspect.signature(router.forward).parameters)
    states = torch.randn((1, 64, width) if rule.family == "Afmoe" else (64, width))
    return rule, (states, *[0.2 * torch.randn(rule.experts)] * any("bias" in name for name in takes))


@pytest.mark.parametrize("family", list(families_with_experts()))
def test_a_family_is_steered_by_its_own_rule_or_refused_from_its_configuration(family, tmp_path):
    config = AutoConfig.for_model(family, **_CHANGES.get(family, {}))
    config.architectures = [MODEL_FOR_CAUSAL_LM_MAPPING_NAMES[family]]
    config.save_pretrained(tmp_path)  # and no weights, as before a download
    assert read_checkpoint(str(tmp_path)).kind == ("unsteerable" if family in _REFUSED else "experts")
    if family in _REFUSED:
        with pytest.raises(CutawayError, match="has experts, but cannot be steered: it"):
            Mixture.load(str(tmp_path))
        return
    model = LanguageModel(outline(AutoModelForCausalLM, config), None, family, None)
    rule, inputs = at_work(Mixture(model).routers[-1], model.config.hidden_size)
    output = rule.router(*inputs)
    logits, own_weights, own_experts = rule.read(output)
    on, off = torch.zeros(2, rule.experts, dtype=torch.bool)
    weights, experts = rule.route(inputs, logits, on, off)
    ours, theirs = (
        torch.zeros_like(logits).scatter(1, *pair) for pair in ((experts, weights), (own_experts, own_weights))
    )
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)
    assert rule.holds(inputs, output)

    use = own_experts.flatten().bincount(minlength=rule.experts)
    on[use.argmin()], off[use.argmax()] = True, True
    _, _, steered = rule.read(rule.write(output, *rule.route(inputs, logits, on, off)))
    assert on[steered].any(1).all() and not off[steered].any()


def test_deepseeks_router_chooses_the_same_when_its_own_bias_forces_the_plan():
    config = AutoConfig.for_model("deepseek_v3", hidden_size=32, num_hidden_layers=1, first_k_dense_replace=0)
    rule, inputs = at_work(outline(AutoModelForCausalLM, config).model.layers[0].mlp.gate, 32)
    logits = rule.router(*inputs)[0]
    on, off = (torch.isin(torch.arange(256), torch.tensor(each)) for each in ([3, 200], [40, 41, 100]))
    weights, experts = rule.route(inputs, logits, on, off)
    rule.router.e_score_correction_bias += 100 * (on.float() - off.float())
    assert torch.equal(experts.sort().values, rule.router(*inputs)[2].sort().values)
    assert max(len(row.unique()) for row in experts // 32) <= config.topk_group
    assert on[experts.gather(1, weights.argmax(1, True))].all()
    torch.testing.assert_close(weights.sum(1), torch.full((64,), 2.5))


def test_an_expert_that_takes_a_token_alone_has_a_slope():
    network = tiny_network("llama4_text", num_hidden_layers=1, num_local_experts=4, intermediate_size_mlp=16)
    mixture = Mixture.around(network.requires_grad_(False))
    sides = [Marked([5, 6, 7, token], 2) for token in (8, 9)]
    assert mixture.layout.top_k == 1 and margin_slopes(mixture, sides, lambda _: None).any()


def test_a_model_saved_to_report_its_routers_logits_still_generates():
    mixture, prompts = tiny_mixture("mixtral"), [[5, 6, 7, 8], [5, 6, 9]]
    with mixture.steering(Plan(activate=[(0, 1)])):
        expected = list(stream_replies(mixture.model, prompts, 4))
        mixture.model.config.output_router_logits = True
        assert list(stream_replies(mixture.model, prompts, 4)) == expected
