"""One adapter for the routers of GraniteMoe, Mixtral, OLMoE, Qwen2-MoE, Qwen3-MoE and gpt-oss.

Each returns (logits [T, E], weights [T, k], indices [T, k]) for T tokens. The layer reads only the
last two, so steering works them out again from the edited logits.
"""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from weakref import WeakSet

import numpy as np
import torch
import transformers
from torch import Tensor, nn

from cutaway.engine.errors import CutawayError
from cutaway.engine.methods.steermoe.plans import Layout, Plan
from cutaway.engine.models.batching import Batcher
from cutaway.engine.models.files import name_of, unpack
from cutaway.engine.models.hooks import hooked
from cutaway.engine.models.language_model import LanguageModel
from cutaway.engine.models.loading import estimate, load_language_model
from cutaway.engine.progress import SILENT, Progress

EPSILON = 0.01  # small, so that a forced expert ties with the best one and the layer stays a mixture
MOST_TOKENS = 4096
_EXAMPLE = "ibm-granite/granite-3.1-1b-a400m-instruct"
_ROUTER = "TopKRouter"
_FAMILIES = "GraniteMoe, Mixtral, OLMoE, Qwen2-MoE, Qwen3-MoE or gpt-oss"
_verified: WeakSet[nn.Module] = WeakSet()
_steered: WeakSet[nn.Module] = WeakSet()


def steer_logits(logits: Tensor, on: Tensor, off: Tensor) -> Tensor:
    """s = log_softmax(logits), then s[on] = max(s) + ε and s[off] = min(s) − ε. `on` and `off` are masks [E]."""
    s = logits.log_softmax(-1, dtype=torch.float32)
    return torch.where(on, s.amax(-1, True) + EPSILON, torch.where(off, s.amin(-1, True) - EPSILON, s))


def route(logits: Tensor, top_k: int, renormalise: bool) -> tuple[Tensor, Tensor]:
    """Each token's k weights and experts. The top k come from the logits, since probabilities can underflow."""
    top, indices = logits.topk(top_k, dim=-1)
    return (top.softmax(-1) if renormalise else (top - logits.logsumexp(-1, True)).exp()), indices


@dataclass(frozen=True)
class Routes:
    """What the routers did with T tokens in L layers."""

    experts: np.ndarray  # [T, L, k]
    weights: np.ndarray  # [T, L, k]
    entropy: np.ndarray  # [T, L], in bits, of the router's softmax over all experts

    def __getitem__(self, tokens: Any) -> "Routes":
        return Routes(self.experts[tokens], self.weights[tokens], self.entropy[tokens])

    def counts(self, experts: int) -> np.ndarray:
        """[L, E]: how many of the tokens each expert took."""
        return np.stack([np.bincount(layer.ravel(), minlength=experts) for layer in self.experts.swapaxes(0, 1)])


class Recorder:
    """Holds the routers' outputs where they are, so that a pass never waits for a copy."""

    def __init__(self, layers: int) -> None:
        self._outputs: list[list[tuple[Tensor, ...]]] = [[] for _ in range(layers)]

    def keep(self, row: int, _inputs: Any, output: tuple[Tensor, ...]) -> None:
        self._outputs[row].append(output)

    def routes(self) -> Routes:
        """Of every token seen so far, in order."""
        device = self._outputs[0][0][0].device
        logits, weights, experts = (
            torch.stack([torch.cat([call[part] for call in calls]).detach().to(device) for calls in self._outputs], 1)
            for part in range(3)
        )
        entropy = torch.special.entr(logits.float().softmax(-1)).sum(-1) / np.log(2)
        return Routes(experts.short().cpu().numpy(), weights.float().cpu().numpy(), entropy.cpu().numpy())


class Mixture:
    """A language model with its routers found, to record or steer them."""

    def __init__(self, model: LanguageModel) -> None:
        found: dict[int, Any] = {
            layer: module
            for layer, block in enumerate(model.blocks)
            for module in block.modules()
            if type(module).__name__.endswith(_ROUTER)
        }
        if not found:
            raise _no_experts(model.name, type(model.network).__name__)
        sizes = {(getattr(router, "num_experts", 0), getattr(router, "top_k", 0)) for router in found.values()}
        if len(sizes) > 1 or not all(size := sizes.pop()):
            raise _unknown_routing(model.name)
        self.model, self.routers, self.layout = model, list(found.values()), Layout(tuple(found), *size)

    @classmethod
    def load(cls, model: Any, device: str = "auto", dtype: str = "auto", progress: Progress = SILENT) -> "Mixture":
        """From an id, a folder or a (model, tokenizer) pair. A dense family is refused before its download."""
        if isinstance(model, str | Path):
            architecture = estimate(str(model), device, dtype, progress).architecture
            family = getattr(transformers, architecture, None)
            if family and not any(name.endswith(_ROUTER) for name in vars(sys.modules[family.__module__])):
                raise _no_experts(str(model), architecture)
        return cls(load_language_model(model, device, dtype, progress))

    @classmethod
    def around(cls, network: Any) -> "Mixture":
        """The caller's own model, for steering alone, which needs no tokenizer."""
        network, _ = unpack(network)
        if not isinstance(network, transformers.PreTrainedModel):
            raise CutawayError(f"A {type(network).__name__} cannot be steered. Pass a loaded transformers model.")
        return cls(LanguageModel(network, None, name_of(network), None))

    def in_use(self) -> AbstractContextManager[None]:
        return self.model.in_use()

    def require_fit(self, tokens: int, what: str) -> None:
        """Refuse a text that is too long for this model."""
        if tokens > (limit := min(self.model.context or MOST_TOKENS, MOST_TOKENS)):
            raise CutawayError(
                f"{what} takes {tokens:,} tokens with its template, and the limit is {limit:,}. Shorten it."
            )

    def routes(self, ids: list[int]) -> Routes:
        """Where each token of one sequence is sent."""

        def record(rows: list[list[int]]) -> Routes:
            tokens = torch.tensor(rows, device=self.model.device)
            with self.in_use(), self.recording() as recorder:
                self.model.network(input_ids=tokens, logits_to_keep=[0], use_cache=False, output_router_logits=False)
            return recorder.routes()

        return next(Batcher(1).map(record, [ids]))

    @contextmanager
    def steering(self, plan: Plan) -> Iterator[None]:
        """Follow the plan for every token. A layer that it does not name is left exactly as it is."""
        plan.check(self.layout)
        network = self.model.network
        if network in _steered:
            raise CutawayError("This model is being steered already. Leave that block first, or merge the two plans.")
        masks = torch.zeros(max(self.layout.layers) + 1, 2, self.layout.experts, dtype=torch.bool)
        for side, experts in enumerate((plan.activate, plan.deactivate)):
            masks[[layer for layer, _ in experts], side, [expert for _, expert in experts]] = True
        named = {layer for layer, _ in plan.activate + plan.deactivate}
        edits = [
            (router, *masks[layer].to(next(router.parameters()).device))
            for layer, router in zip(self.layout.layers, self.routers, strict=True)
            if layer in named
        ]

        def edit(index: int, _inputs: Any, output: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
            router, on, off = edits[index]
            logits, own_weights, _ = output
            weights, experts = route(steer_logits(logits, on, off), router.top_k, _renormalises(router))
            return logits, weights.to(own_weights.dtype), experts

        _steered.add(network)
        try:
            with self._hooked([router for router, _, _ in edits], edit):
                yield
        finally:
            _steered.discard(network)

    @contextmanager
    def recording(self, recorder: Recorder | None = None) -> Iterator[Recorder]:
        """Inside `steering` it sees the steered routes; around it, what each router would have chosen."""
        recorder = recorder or Recorder(len(self.routers))
        with self._hooked(self.routers, recorder.keep):
            yield recorder

    @contextmanager
    def reweighting(self, log_scales: Tensor) -> Iterator[None]:
        """Scale each expert's weight by exp(log_scales[L, E]), keeping every token's total. Zeros change nothing."""

        def scale(row: int, _inputs: Any, output: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
            logits, weights, experts = output
            own = weights.float()
            scaled = own * log_scales[row].to(own.device).exp()[experts]
            return logits, (scaled * (own.sum(-1, True) / scaled.sum(-1, True))).to(weights.dtype), experts

        with self._hooked(self.routers, scale):
            yield

    @contextmanager
    def _hooked(self, routers: list[Any], hook: Any) -> Iterator[None]:
        """Hook routers, and fail rather than go on in silence if one is skipped or routes another way."""
        called: set[int] = set()

        def on_router(index: int, inputs: Any, output: Any) -> Any:
            called.add(index)
            if routers[index] not in _verified:
                self._verify(routers[index], output)
            return hook(index, inputs, output)

        def after_pass(*_: Any) -> None:
            if len(called) < len(routers):
                raise CutawayError(
                    f"{self.model.name} ran without calling its routers, as fused or quantised kernels do. "
                    "Load it with plain 16-bit weights."
                )

        with hooked(routers, on_router), hooked([self.model.blocks[-1]], after_pass):
            yield

    def _verify(self, router: Any, output: Any) -> None:
        try:
            logits, weights, experts = output
            expected, _ = route(logits.float(), router.top_k, _renormalises(router))
            chosen = logits.float().gather(-1, experts).sort(descending=True).values
            same_experts = torch.allclose(chosen, logits.float().topk(router.top_k).values, atol=1e-3)
            same = same_experts and torch.allclose(weights.float().sort(descending=True).values, expected, atol=0.01)
        except (ValueError, RuntimeError, AttributeError):
            same = False
        if not same:
            raise _unknown_routing(self.model.name)
        _verified.add(router)


def _renormalises(router: nn.Module) -> bool:
    return bool(getattr(router, "norm_topk_prob", True))


def _no_experts(name: str, architecture: str) -> CutawayError:
    return CutawayError(
        f"{name} ({architecture}) has no experts that SteerMoE can find: a dense model has none. "
        f"Choose a mixture of experts, such as {_EXAMPLE}, or another {_FAMILIES} model."
    )


def _unknown_routing(name: str) -> CutawayError:
    return CutawayError(f"{name} does not choose its experts by a softmax and a top k. Choose a {_FAMILIES} model.")
