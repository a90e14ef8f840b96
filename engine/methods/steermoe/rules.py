"""How each family's router turns logits into k experts and their weights, and the same under SteerMoE's edit.

Shapes: logits [T, E] for T tokens and E experts; weights and experts [T, k]. `on`, `off`: masks [E] or [T, E].
"""

import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

EPSILON = 0.01  # small, so that a forced expert ties with the best one and the layer stays a mixture
_ROUTER = re.compile(r"(\w+?)(Text)?((TopK|Topk|TokenChoice)?Router|TopKGating|(?<=MoEV1)Gate)")
_SIGMOID = {
    *("AXK1", "AXK2", "Afmoe", "BailingHybrid", "Beam", "DeepseekV3", "DeepseekV32", "Dots1", "Dots3Note", "Ergo"),
    *("ExaoneMoe", "Flint", "Glm4Moe", "Glm4MoeLite", "GlmMoeDsa", "HYV3", "HYV4", "KimiLinear", "Kolibri1"),
    *("Kolibri1_1", "Laguna", "Lfm2Moe", "Llama4", "MiMoV2Flash", "MiniCPM5Moe", "MiniMaxM2", "MiniMaxM3VL"),
    *("NemotronH", "SolarOpen", "Mistral4", "Glm4vMoe"),
}
_NEVER_RENORMALISED = ("DeepseekV2", "Jamba", "Llama4", "LongcatFlash")
_SCALED_ELSEWHERE = ("Beam", "Laguna")
_SCALES = ("routed_scaling_factor", "router_scaling_factor", "route_scale")
_UNSTEERABLE = {
    "Dbrx": "its experts are chosen outside its router",
    "Doge": "it retrieves its experts by product keys, with no router",
    "Inkling": "its shared experts take part in the router's normalisation",
    "JetMoe": "its router sorts tokens by expert, in attention too",
    "Zaya": "its router can skip every expert, and hands a state to the next layer's",
}


def steer_logits(logits: Tensor, on: Tensor, off: Tensor) -> Tensor:
    """s = log_softmax(logits), then s[on] = max(s) + ε and s[off] = min(s) − ε."""
    s = logits.log_softmax(-1, dtype=torch.float32)
    return torch.where(on, s.amax(-1, True) + EPSILON, torch.where(off, s.amin(-1, True) - EPSILON, s))


def route(logits: Tensor, top_k: int, renormalise: bool) -> tuple[Tensor, Tensor]:
    """Softmax routing. The top k come from the logits, since probabilities can underflow."""
    top, indices = logits.topk(top_k, dim=-1)
    return (top.softmax(-1) if renormalise else (top - logits.logsumexp(-1, True)).exp()), indices


def family_of(module: Any) -> str | None:
    """Such as DeepseekV3, if the module is a router that scores experts. Routing by token id leaves no choice."""
    found = _ROUTER.fullmatch(type(module).__name__)
    return found[1] if found and not found[1].endswith("Hash") else None


def why_unsteerable(block: Any) -> str | None:
    """The reason, if this layer has experts that cannot be steered."""
    for module in block.modules():
        if reason := _UNSTEERABLE.get("Doge" if type(module).__name__ == "DogeCDMoE" else family_of(module) or ""):
            return reason
    return None


@dataclass(frozen=True)
class Rule:
    """One router's rule. A family that is not named above is taken for softmax, and `holds` checks each at work.

    What is read off the router is kept, since looking for an attribute that a module lacks costs as much as routing.
    """

    router: Any
    family: str

    @cached_property
    def experts(self) -> int:
        return self._first("n_routed_experts", "num_experts", "num_local_experts", "out_features") or 0

    @cached_property
    def top_k(self) -> int:
        return self._first("top_k", "top_k_experts") or 0

    def read(self, output: tuple[Tensor, ...]) -> tuple[Tensor, Tensor, Tensor]:
        """The router's output as logits, weights and experts."""
        if self.family == "Llama4":  # a weight for every expert, which is 0 for those not chosen
            weights, experts = output[0].topk(self.top_k)
            return output[1], weights, experts
        logits, weights, experts = output
        return logits.log() if self.family == "Gemma4" else logits, weights, experts

    def write(self, output: tuple[Tensor, ...], weights: Tensor, experts: Tensor) -> tuple[Tensor, ...]:
        """That output, with other weights and experts."""
        if self.family == "Llama4":
            return torch.zeros_like(output[0]).scatter(1, experts, weights.to(output[0].dtype)), output[1]
        return output[0], weights.to(output[1].dtype), experts

    def route(self, inputs: tuple[Any, ...], logits: Tensor, on: Tensor, off: Tensor) -> tuple[Tensor, Tensor]:
        """Weights and experts from the edited logits. No balancing bias or group limit overrules the plan."""
        s, bias, groups = steer_logits(logits, on, off), self._bias(inputs), self._groups
        score = self._score
        if score is None and bias is None and groups == 1 and self.family != "Phimoe":
            weights, experts = route(s, self.top_k, self._renormalises)
            return self._scaled(weights, experts), experts
        z = s + logits.float().logsumexp(-1, True)  # a sigmoid, unlike a softmax, needs the logits' own level
        if self.family == "Phimoe":
            mixer = sys.modules[type(self.router).__module__].sparsemixer
            return mixer(z, jitter_eps=self.router.router_jitter_noise, training=False, top_k=self.top_k)
        scores = score(z) if score else z.softmax(-1)
        merit = z if self.family.startswith("Kolibri") else scores
        merit = merit if bias is None else merit + bias.float()
        experts = self._choose(merit.detach(), on, off)
        weights = scores.gather(1, experts)
        return self._scaled(
            weights / (weights.sum(-1, True) + 1e-20) if self._renormalises else weights, experts
        ), experts

    def holds(self, inputs: tuple[Any, ...], output: Any) -> bool:
        """Whether this rule gives the router's own weights, up to rounding and ties between experts."""
        try:
            logits, weights, experts = self.read(output)
            none = torch.zeros(logits.shape[-1], dtype=torch.bool, device=logits.device)
            ours, chosen = self.route(inputs, logits, none, none)
            pairs = [(ours, weights), (logits.gather(1, chosen), logits.gather(1, experts))]
            ranked = [[each.float().sort().values for each in pair] for pair in pairs]
            close = [torch.isclose(a, b, rtol=0.02, atol=0.01) for a, b in ranked]
        except (ValueError, RuntimeError, AttributeError, TypeError):
            return False
        # A router that scores in 16 bits ties experts that float32 tells apart, and may then choose another.
        share = 0.9 if logits.dtype == torch.float32 else 0.5
        return len(none) == self.experts and bool(torch.cat(close, 1).all(1).float().mean() >= share)

    def _choose(self, merit: Tensor, on: Tensor, off: Tensor) -> Tensor:
        """The top k within the best groups. A group that holds an expert that is on is always among those."""
        step = merit.amax() - merit.amin() + 1  # more than any difference in merit
        merit = torch.where(off, merit.amin(-1, True), merit)
        if (groups := self._groups) > 1:
            best = merit.unflatten(1, (groups, -1)).topk(1 if self.family == "DeepseekV2" else 2).values.sum(-1)
            kept = (best + 2 * step * on.unflatten(-1, (groups, -1)).any(-1)).topk(self.router.topk_group).indices
            is_out = torch.ones_like(best).scatter(1, kept, 0).repeat_interleave(on.shape[-1] // groups, 1)
            merit = merit - step * is_out
        return (merit + 2 * step * (on.float() - off.float())).topk(self.top_k).indices

    @cached_property
    def _score(self) -> Callable[[Tensor], Tensor] | None:
        """None for a softmax."""
        is_sigmoid = self.family in _SIGMOID or getattr(self.router, "expert_selection_fn", None) == "sigmoid"
        return torch.sigmoid if is_sigmoid else getattr(self.router, "score_fn", None)

    @cached_property
    def _renormalises(self) -> bool:
        is_always = getattr(self.router, "expert_selection_fn", None) == "softmax"
        return is_always or (self.family not in _NEVER_RENORMALISED and getattr(self.router, "norm_topk_prob", True))

    @cached_property
    def _groups(self) -> int:
        is_greedy = getattr(self.router, "topk_method", None) == "greedy"
        return 1 if is_greedy else getattr(self.router, "num_group", None) or 1

    def _bias(self, inputs: tuple[Any, ...]) -> Tensor | None:
        """What is added for the choice alone, to balance the load. Some layers keep it, and pass it in."""
        if len(inputs) > 1 and isinstance(inputs[1], Tensor) and inputs[1].is_floating_point():
            return inputs[1]
        return None if self._bias_holder is None else self._bias_holder.e_score_correction_bias

    @cached_property
    def _bias_holder(self) -> Any:
        holder = getattr(self.router, "moe_statics", self.router)
        return holder if hasattr(holder, "e_score_correction_bias") else None

    def _scaled(self, weights: Tensor, experts: Tensor) -> Tensor:
        if self.family == "Gemma4":
            return weights * self.router.per_expert_scale[experts]
        return weights * self._scale if self._scale else weights

    @cached_property
    def _scale(self) -> float | None:
        scales = (getattr(self.router, name, None) for name in _SCALES if self.family not in _SCALED_ELSEWHERE)
        return next(filter(None, scales), None)

    def _first(self, *names: str) -> Any:
        holders = (self.router, getattr(self.router, "config", None), getattr(self.router, "linear", None))
        return next(filter(None, (getattr(holder, name, None) for holder in holders for name in names)), None)
