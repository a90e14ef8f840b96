"""The residual stream of a Hugging Face model as a graph: who writes to it, who reads it, and hooks on the readers."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from torch import Tensor, nn

from cutaway.engine.errors import CutawayError
from cutaway.engine.models.hooks import hooked
from cutaway.engine.models.language_model import LanguageModel

# What a layer must hold, and the parts of it that read the stream. The first that fits is taken.
_LAYOUTS = (
    ((), ("input_layernorm", "pre_feedforward_layernorm")),  # Gemma 2
    ((), ("input_layernorm", "post_attention_layernorm")),  # Llama, Qwen, GPT-NeoX
    ((), ("ln_1", "ln_2")),  # GPT-2
    (("post_feedforward_layernorm",), ("self_attn", "mlp")),  # OLMo 2, which normalises outputs only
    (("mlp",), ("input_layernorm",)),  # Phi: one norm feeds both halves, so the layer is one node
    (("mlp",), ("ln_1",)),
)
_FINAL_NORMS = ("norm", "ln_f", "final_layer_norm", "final_layernorm")


class Stream:
    """Source 0 is the embedding, and source n + 1 is what destination n writes. The last destination is the output.

    A source is measured as the change in the stream between two readers. That takes in whatever a family does to a
    block's output, such as a norm, a multiplier or a mix of experts.
    """

    def __init__(self, model: LanguageModel) -> None:
        decoder, blocks = model.network.get_decoder(), model.blocks
        fits = (reads for more, reads in _LAYOUTS if all(_part(blocks[0], name) for name in (*more, *reads)))
        reads = next(fits, None)
        last = next(filter(None, (_part(decoder, name) for name in _FINAL_NORMS)), None)
        if reads is None or last is None or getattr(model.config, "apply_residual_connection_post_layernorm", False):
            raise CutawayError(
                f"The residual stream of {model.name} ({model.config.model_type}) could not be traced. "
                "Choose a model laid out like Llama, Qwen, Gemma, GPT-2, GPT-NeoX, OLMo or Phi."
            )
        self._readers = [getattr(block, name) for block in blocks for name in reads] + [last]
        # In a parallel layer the MLP reads the stream before the attention has written to it.
        is_parallel = len(reads) == 2 and getattr(model.config, "use_parallel_residual", False)
        self._parallel: list[Any] = [block.attention for block in blocks] if is_parallel else []
        kinds = ("attention", "MLP") if len(reads) == 2 else ("layer",)
        inner = [f"{kind} {layer}" for layer in range(len(blocks)) for kind in kinds]
        self.sources, self.destinations = ["embedding", *inner], [*inner, "output"]
        self.edges = [
            (source, destination)
            for destination in range(len(self.destinations))
            for source in range(destination + 1)
            if not (is_parallel and source == destination and destination % 2)
        ]

    @contextmanager
    def tapped(self, change: Callable[[int, Tensor, Callable[[int], Tensor]], Tensor]) -> Iterator[Callable[..., Any]]:
        """For one pass, destination n alone reads `change(n, stream, source)`. It gives `source`, a function too."""
        seen: list[Tensor] = []
        attended: list[Tensor] = []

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
            changed = change(number, stream, source)
            return ((changed, *args[1:]), named) if args else (args, named | {"hidden_states": changed})

        with ExitStack() as hooks:
            hooks.enter_context(hooked(self._parallel, lambda _, __, output: attended.append(output[0].detach())))
            for number, reader in enumerate(self._readers):
                hooks.enter_context(reader.register_forward_pre_hook(partial(read, number), with_kwargs=True))
            yield source


def _part(module: nn.Module, name: str) -> nn.Module | None:
    found = getattr(module, name, None)
    return found if isinstance(found, nn.Module) else None
