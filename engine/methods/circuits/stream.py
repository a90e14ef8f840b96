"""The residual stream of a transformer as a graph, and hooks that edit what one reader of it sees."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from cutaway.engine.errors import CutawayError
from cutaway.engine.models.hooks import hooked
from cutaway.engine.models.language_model import LanguageModel

Source = Callable[[int], Tensor]
_INPUTS = ("query", "key", "value")
# What a layer must hold, and the parts of it that read the stream. The first that fits is taken.
_LAYOUTS = (
    ((), ("input_layernorm", "pre_feedforward_layernorm")),  # Gemma 2
    ((), ("input_layernorm", "post_attention_layernorm")),  # Llama, Qwen, GPT-NeoX
    ((), ("ln_1", "ln_2")),  # GPT-2
    (("post_feedforward_layernorm",), ("self_attn", "mlp")),  # OLMo 2, which normalises outputs only
    (("mlp",), ("input_layernorm",)),  # Phi: one norm feeds both halves, so the layer is one node
    (("mlp",), ("ln_1",)),
)
# Gemma 3n mixes several streams, and Gemma 4's experts read the stream beside its MLP. Their edges would be missed.
_OTHER_READERS = ("altup", "pre_feedforward_layernorm_2")
_FINAL_NORMS = ("norm", "ln_f", "final_layer_norm", "final_layernorm")
_ATTENTIONS = ("self_attn", "attn", "attention")
_PROJECTIONS = (("q_proj", "k_proj", "v_proj"), ("c_attn",), ("qkv_proj",), ("query_key_value",))


class Stream:
    """Who writes to the residual stream, who reads it, and hooks on the readers.

    Source 0 is the embedding, and source n + 1 is what block n writes. A block that reads is one destination, and an
    attention three if `split` is set and its projections are known. The last destination is the output.

    A source is measured as the change in the stream between two readers. That takes in whatever a family does to a
    block's output, such as a norm, a multiplier or a mix of experts.
    """

    def __init__(self, model: LanguageModel, split: bool = True) -> None:
        blocks = model.blocks
        decoder = next(module for module in model.network.modules() if blocks in module.children())
        fits = (reads for more, reads in _LAYOUTS if all(_part(blocks[0], name) for name in (*more, *reads)))
        reads = next(fits, None)
        last = next(filter(None, (_part(decoder, name) for name in _FINAL_NORMS)), None)
        is_other = getattr(model.config, "apply_residual_connection_post_layernorm", False)
        if reads is None or last is None or is_other or any(_part(blocks[0], name) for name in _OTHER_READERS):
            raise CutawayError(
                f"The residual stream of {model.name} ({model.config.model_type}) could not be traced. "
                "Choose a model laid out like Llama, Qwen, Gemma, GPT-2, GPT-NeoX, OLMo or Phi."
            )
        self._readers = [getattr(block, name) for block in blocks for name in reads] + [last]
        # In a parallel layer the MLP reads the stream before the attention has written to it.
        is_parallel = len(reads) == 2 and getattr(model.config, "use_parallel_residual", False)
        self._parallel: list[Any] = [block.attention for block in blocks] if is_parallel else []
        projections = [_projections(block) for block in blocks] if split and len(reads) == 2 else []
        self._split = dict(zip(range(0, 2 * len(blocks), 2), projections, strict=False)) if all(projections) else {}
        self._has_norm, self._config = reads[0] not in _ATTENTIONS, model.config
        kinds = ("attention", "MLP") if len(reads) == 2 else ("layer",)
        inner = [f"{kind} {layer}" for layer in range(len(blocks)) for kind in kinds]
        self.sources, self.destinations, self.edges = ["embedding", *inner], list[str](), list[tuple[int, int]]()
        self._first: list[int] = []  # each reader's first destination
        for reader, block in enumerate([*inner, "output"]):
            self._first.append(len(self.destinations))
            sources = range(reader if is_parallel and reader % 2 else reader + 1)
            for name in [f"{each} {reader // 2}" for each in _INPUTS] if reader in self._split else [block]:
                self.edges += [(source, len(self.destinations)) for source in sources]
                self.destinations.append(name)

    @contextmanager
    def editing(self, change: Callable[[int, Tensor, Source], Tensor]) -> Iterator[Source]:
        """For one pass, destination n alone reads `change(n, stream, source)`. It gives `source`, a function too."""
        seen: list[Tensor] = []
        attended: list[Tensor] = []
        normed: list[Tensor] = []  # the inputs of the query, key and value that come next

        def source(number: int) -> Tensor:
            if number == 0:
                return seen[0]
            written = seen[number] - seen[number - 1]
            if not self._parallel:
                return written
            return attended[number // 2] if number % 2 else written - attended[number // 2 - 1]

        def read(number: int, _: nn.Module, args: tuple[Any, ...], named: dict[str, Any]) -> Any:
            stream = args[0] if args else named["hidden_states"]
            if number != len(seen) or stream.dim() != 3:
                raise CutawayError("This model reuses or reshapes its layers, so its stream cannot be traced.")
            seen.append(stream.detach())
            if number in self._split:
                inputs = [change(self._first[number] + place, stream, source) for place in range(len(_INPUTS))]
                norm = self._readers[number].forward if self._has_norm else torch.clone  # forward skips these hooks
                normed[:] = map(norm, inputs)
                return None
            changed = change(self._first[number], stream, source)
            return ((changed, *args[1:]), named) if args else (args, named | {"hidden_states": changed})

        def project(place: int, _: nn.Module, args: tuple[Any, ...]) -> tuple[Any, ...]:
            return (normed[place], *args[1:])

        def project_fused(name: str, projection: nn.Module, _: Any, output: Tensor) -> Tensor:
            query, key, value = map(projection.forward, normed)
            owner = _fused_columns(name, output.shape[-1], self._config).to(output.device)
            return query.where(owner == 0, key.where(owner == 1, value))

        with ExitStack() as hooks:
            hooks.enter_context(hooked(self._parallel, lambda _, __, output: attended.append(output[0].detach())))
            for number, reader in enumerate(self._readers):
                hooks.enter_context(reader.register_forward_pre_hook(partial(read, number), with_kwargs=True))
            for parts in self._split.values():
                for place, (name, projection) in enumerate(parts.items()):
                    hooks.enter_context(
                        projection.register_forward_hook(partial(project_fused, name))
                        if len(parts) == 1
                        else projection.register_forward_pre_hook(partial(project, place))
                    )
            yield source


def _projections(block: nn.Module) -> dict[str, nn.Module]:
    """Empty unless they and the output's are the attention's only matrices: another might read the stream unseen."""
    attention = next(filter(None, (_part(block, name) for name in _ATTENTIONS)), nn.Module())
    matrices = {name: each for name, each in attention.named_children() if any(w.dim() > 1 for w in each.parameters())}
    names = next((each for each in _PROJECTIONS if set(each) < set(matrices) and len(matrices) == len(each) + 1), ())
    return {name: matrices[name] for name in names}


def _fused_columns(name: str, width: int, config: Any) -> Tensor:
    """Which of query, key and value each column of a joint projection belongs to."""
    heads, columns = config.num_attention_heads, torch.arange(width)
    shared = getattr(config, "num_key_value_heads", None) or heads
    head = columns // (width // (heads + 2 * shared))
    if name == "query_key_value":  # GPT-NeoX lays them out head by head
        return head % 3
    return (head >= heads).long() + (head >= heads + shared).long()


def _part(module: nn.Module, name: str) -> nn.Module | None:
    found = getattr(module, name, None)
    return found if isinstance(found, nn.Module) else None
