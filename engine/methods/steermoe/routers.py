"""Finds the routers of a mixture of experts, and records, steers or reweights them through hooks.

A layer reads only its router's weights and experts, so steering works those out again from the edited logits.
"""

from collections.abc import Callable, Iterator, Sequence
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
from cutaway.engine.methods.steermoe.rules import Rule, family_of, why_unsteerable
from cutaway.engine.methods.steermoe.scope import current_scopes, scoped
from cutaway.engine.models.batching import Batcher
from cutaway.engine.models.files import name_of, unpack
from cutaway.engine.models.hooks import hooked
from cutaway.engine.models.language_model import LanguageModel
from cutaway.engine.models.loading import load_language_model
from cutaway.engine.progress import SILENT, Progress

MOST_TOKENS = 4096
_EXAMPLE = "ibm-granite/granite-3.1-1b-a400m-instruct"
_ANOTHER = "another family, such as GraniteMoe, Mixtral, Qwen3-MoE, DeepSeek or gpt-oss"
_verified: WeakSet[nn.Module] = WeakSet()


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
        weights, order = weights.sort(descending=True, stable=True)  # some routers give them in no order
        experts = experts.gather(-1, order)
        entropy = torch.special.entr(logits.float().softmax(-1)).sum(-1) / np.log(2)
        return Routes(experts.short().cpu().numpy(), weights.float().cpu().numpy(), entropy.cpu().numpy())


class Mixture:
    """A language model with its routers found, to record or steer them."""

    def __init__(self, model: LanguageModel) -> None:
        if reason := next(filter(None, map(why_unsteerable, model.blocks)), None):
            raise CutawayError(f"{model.name} has experts, but cannot be steered: {reason}. Choose {_ANOTHER}.")
        found = {
            layer: Rule(module, family)
            for layer, block in enumerate(model.blocks)
            for module in block.modules()
            if (family := family_of(module))
        }
        if not found:
            raise _no_experts(model)
        sizes = {(rule.experts, rule.top_k) for rule in found.values()}
        if len(sizes) > 1 or not all(size := sizes.pop()):
            raise CutawayError(f"The layers of {model.name} differ in their numbers of experts. Choose {_ANOTHER}.")
        self.model, self.layout, self._rules = model, Layout(tuple(found), *size), list(found.values())
        self.routers = [rule.router for rule in self._rules]

    @classmethod
    def load(cls, model: Any, device: str = "auto", dtype: str = "auto", progress: Progress = SILENT) -> "Mixture":
        """From an id, a folder or a (model, tokenizer) pair. What cannot be steered is refused before its download."""
        loaded = load_language_model(model, device, dtype, progress, check=cls)
        if isinstance(model, str | Path) and loaded.device.type == "cpu":
            # There the plain loop over experts is faster than the grouped kernel.
            loaded.network.set_experts_implementation("eager")
        return cls(loaded)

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
        """Follow the plan for every token of this request. A layer that it does not name is left exactly as it is."""
        with self.steering_rows([plan]):
            yield

    @contextmanager
    def steering_rows(self, plans: Sequence[Plan]) -> Iterator[Callable[[list[int]], None]]:
        """Likewise with a plan for each row of a batch. It gives a function that takes the rows' plans, by number."""
        network = self.model.network
        if any(scope.subject is network for scope in current_scopes()):
            raise CutawayError("This model is being steered already. Leave that block first, or merge the two plans.")
        masks = torch.zeros(max(self.layout.layers) + 1, 2, len(plans), self.layout.experts, dtype=torch.bool)
        for number, plan in enumerate(plans):
            plan.check(self.layout)
            for side, experts in enumerate((plan.activate, plan.deactivate)):
                masks[[layer for layer, _ in experts], side, number, [expert for _, expert in experts]] = True
        named = {layer for plan in plans for layer, _ in plan.activate + plan.deactivate}
        edits = {
            row: masks[layer].to(next(self.routers[row].parameters()).device)
            for row, layer in enumerate(self.layout.layers)
            if layer in named
        }
        assigned, of_first = dict(edits), {row: both[:, 0].unbind() for row, both in edits.items()}

        def assign(numbers: list[int]) -> None:
            assigned.update({row: both[:, numbers] for row, both in edits.items()})

        def edit(row: int, inputs: Any, output: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
            rule, both = self._rules[row], assigned[row]
            logits, own_weights, own_experts = rule.read(output)
            if len(plans) == 1:
                return rule.write(output, *rule.route(inputs, logits, *of_first[row]))
            on, off = both.repeat_interleave(len(logits) // both.shape[1], 1)  # routers see rows end to end
            weights, experts = rule.route(inputs, logits, on, off)
            edited = (on | off).any(-1, True)
            return rule.write(output, weights.where(edited, own_weights), experts.where(edited, own_experts))

        with scoped(network) as scope:
            scope.exits.enter_context(self._hooked(list(edits), edit, scope.holds_caller))
            yield assign

    @contextmanager
    def recording(self, recorder: Recorder | None = None) -> Iterator[Recorder]:
        """Inside `steering` it sees the steered routes; around it, what each router would have chosen."""
        recorder = recorder or Recorder(len(self.routers))

        def keep(row: int, inputs: Any, output: tuple[Tensor, ...]) -> None:
            recorder.keep(row, inputs, self._rules[row].read(output))

        with self._hooked(range(len(self.routers)), keep):
            yield recorder

    @contextmanager
    def reweighting(self, log_scales: Tensor) -> Iterator[None]:
        """Scale each expert's weight by exp(log_scales[L, E]). Zeros change nothing.

        Every token keeps its total, unless it has one expert alone, whose weight could then never change.
        """

        def scale(row: int, _inputs: Any, output: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
            _, weights, experts = self._rules[row].read(output)
            own = weights.float()
            scaled = own * log_scales[row].to(own.device).exp()[experts]
            if self.layout.top_k > 1:
                scaled = scaled * (own.sum(-1, True) / scaled.sum(-1, True))
            return self._rules[row].write(output, scaled, experts)

        with self._hooked(range(len(self.routers)), scale):
            yield

    @contextmanager
    def _hooked(self, rows: Sequence[int], hook: Any, applies: Callable[[], bool] = lambda: True) -> Iterator[None]:
        """Hook routers, and fail rather than go on in silence if one is skipped or routes another way."""
        called: set[int] = set()

        def on_router(index: int, inputs: Any, output: Any) -> Any:
            if not applies():
                return None
            called.add(index)
            rule = self._rules[rows[index]]
            if rule.router not in _verified:
                if not rule.holds(inputs, output):
                    raise CutawayError(
                        f"{self.model.name} chooses its experts by a rule that SteerMoE does not know. "
                        f"Choose {_ANOTHER}."
                    )
                _verified.add(rule.router)
            return hook(rows[index], inputs, output)

        def after_pass(*_: Any) -> None:
            if len(called) < len(rows) and applies():
                raise CutawayError(
                    f"{self.model.name} ran without calling its routers, as fused or quantised kernels do. "
                    "Load it with plain 16-bit weights."
                )

        with hooked([self.routers[row] for row in rows], on_router), hooked([self.model.blocks[-1]], after_pass):
            yield


def _no_experts(model: LanguageModel) -> CutawayError:
    has_experts = any("Experts" in type(module).__name__ for module in model.blocks.modules())
    found = "experts, but no router that SteerMoE knows" if has_experts else "no experts: a dense model has none"
    return CutawayError(
        f"{model.name} ({type(model.network).__name__}) has {found}. Choose a mixture of experts, such as {_EXAMPLE}."
    )
