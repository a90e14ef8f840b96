"""A model's last norm and unembedding: all that it takes to check an output, with no model and no prompt."""

import json
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np
import torch
from pydantic import BaseModel, ConfigDict, NonNegativeFloat, PositiveFloat
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from cutaway.engine.errors import CutawayError, first_line
from cutaway.engine.methods.ellipse.plane import Plane
from cutaway.engine.references import locate

_MARK = "cutaway.ellipse.key/1"
_WEIGHTS = ("unembedding", "gain", "bias", "output_bias")


class Facts(BaseModel):
    """A key's scalars. `noise` and `wobble` have an entry for each of `precision.RUN_FORMATS`."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    model: str
    norm: Literal["LayerNorm", "RMSNorm"]
    epsilon: NonNegativeFloat
    scale: float
    cap: PositiveFloat | None
    # The largest of each over the calibration outputs:
    sag: NonNegativeFloat  # how far inside the ellipse epsilon leaves an output
    wobble: tuple[NonNegativeFloat, NonNegativeFloat, NonNegativeFloat]  # how far rounding the state moves it
    noise: tuple[NonNegativeFloat, NonNegativeFloat, NonNegativeFloat]  # the rounding error of its logits, in nats


@dataclass(eq=False, repr=False)
class Key:
    """logits = cap(scale · (unembedding (gain · u + bias) + output_bias)), where ‖u‖² is the width."""

    unembedding: Tensor  # [vocabulary, width]
    gain: Tensor
    bias: Tensor
    output_bias: Tensor
    facts: Facts
    texts: list[str]  # each token as it reads: " the"
    pieces: list[str]  # and as its tokenizer spells it: "Ġthe"
    _factored: tuple[bytes, Plane] | None = field(default=None, init=False)

    @property
    def vocabulary(self) -> int:
        return self.unembedding.shape[0]

    @property
    def width(self) -> int:
        return self.unembedding.shape[1]

    @property
    def fewest_values(self) -> int:
        """One for each dimension, one for softmax's shift, and one to have a residual."""
        return self.width + 2

    def plane(self, ids: np.ndarray | None = None) -> Plane:
        """The key over these tokens, or over all. The last one is kept, so many checks pay for it once."""
        ids = np.arange(self.vocabulary) if ids is None else ids.astype(np.int64)
        factored = self._factored
        if factored is None or factored[0] != ids.tobytes():
            if len(ids) < self.fewest_values:
                raise CutawayError(
                    f"{self.facts.model} has width {self.width:,}, so its ellipse shows only over "
                    f"{self.fewest_values:,} tokens or more, and there are {len(ids):,}. Choose another model."
                )
            rows = torch.from_numpy(ids).to(self.unembedding.device)
            W, scale = self.unembedding[rows].double(), self.facts.scale
            offset = scale * (W @ self.bias.double() + self.output_bias[rows])
            plane = Plane(W.mul_(scale * self.gain.double()), offset, self.facts.cap)
            factored = self._factored = (ids.tobytes(), plane)
        return factored[1]

    def axes(self) -> np.ndarray:
        """The ellipse's semi-axes in nats, longest first. LayerNorm has one fewer than the width."""
        return self.plane().axes(self.facts.norm == "LayerNorm")[0].cpu().numpy()

    def logprobs(self, states: Tensor) -> np.ndarray:
        """The float32 output for each state u. Whoever holds a key can sign with it."""
        hidden = states.to(self.gain.device).double() * self.gain + self.bias
        logits = self.facts.scale * (hidden @ self.unembedding.double().T + self.output_bias)
        return soft_cap(logits, self.facts.cap).log_softmax(1).float().cpu().numpy()

    def find(self, names: Sequence[str]) -> np.ndarray:
        """Each token's id, or -1 for one that this model lacks or spells like another."""
        found = [np.array([index.get(name, -1) for name in names]) for index in self._indexes]
        return max(found, key=lambda ids: int((ids >= 0).sum()))

    @cached_property
    def _indexes(self) -> list[dict[str, int]]:
        return [unambiguous(self.texts), unambiguous(self.pieces)]

    def save(self, path: str | os.PathLike[str]) -> None:
        tensors = {name: _narrowest(getattr(self, name).cpu()).contiguous() for name in _WEIGHTS}
        tensors["tokens"] = torch.frombuffer(
            bytearray(json.dumps([self.texts, self.pieces]), "ascii"), dtype=torch.uint8
        )
        try:
            save_file(tensors, path, {_MARK: self.facts.model_dump_json()})
        except (SafetensorError, OSError) as error:
            raise CutawayError(f"The key cannot be saved as {path} ({first_line(error)}). Check the folder.") from error

    @classmethod
    def load(cls, source: str | os.PathLike[str], device: torch.device | str = "cpu") -> "Key":
        """From an exported file, or from `run:ID`."""
        path = locate(source)
        try:
            with safe_open(path, framework="pt") as file:
                facts = Facts.model_validate_json((file.metadata() or {})[_MARK])
                W, gain, bias, output_bias = (file.get_tensor(name).float().to(device) for name in _WEIGHTS)
                texts, pieces = (
                    [str(name) for name in part] for part in json.loads(file.get_tensor("tokens").numpy().tobytes())
                )
            if (
                not W.shape
                == (*output_bias.shape, *gain.shape)
                == (len(texts), *bias.shape)
                == (len(pieces), len(gain))
            ):
                raise ValueError("its parts differ in size")
        except (SafetensorError, OSError, KeyError, ValueError, TypeError) as error:
            raise CutawayError(
                f"{path.name} is not an ellipse key, or is damaged. Make one with ellipse.key, or name a model."
            ) from error
        return cls(W, gain, bias, output_bias, facts, texts, pieces)

    def __repr__(self) -> str:
        return f"<Key of {self.facts.model}: {self.facts.norm}, width {self.width}, {self.vocabulary:,} tokens>"


def soft_cap(logits: Tensor, cap: float | None) -> Tensor:
    return logits if cap is None else (logits / cap).tanh() * cap


def unambiguous(names: Sequence[str]) -> dict[str, int]:
    """The place of each name that stands for one token. Parts of a character all read as U+FFFD or as nothing."""
    counts = Counter(names)
    return {name: place for place, name in enumerate(names) if counts[name] == 1 and name and "\ufffd" not in name}


def _narrowest(weight: Tensor) -> Tensor:
    """Most checkpoints hold 16-bit values, which halves the file at no loss."""
    narrow = (weight.to(dtype) for dtype in (torch.bfloat16, torch.float16))
    return next((each for each in narrow if torch.equal(each.float(), weight)), weight)
