"""A model's key, its last norm and unembedding: all that it takes to check an output, with no model and no prompt.

Families name and apply their last norm differently, so it is found by hooks on a forward pass, and the key must
reproduce the model's own logits before it is trusted.
"""

import json
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch
from pydantic import BaseModel, ConfigDict, NonNegativeFloat, PositiveFloat
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from cutaway.engine.errors import CutawayError, first_line
from cutaway.engine.methods.ellipse.geometry import Plane, radius_of
from cutaway.engine.methods.ellipse.outputs import RUN_FORMATS
from cutaway.engine.methods.ellipse.quantisation import LAYER_TYPES, ORIGINAL
from cutaway.engine.models.devices import choose_device, free_memory
from cutaway.engine.models.files import as_stored
from cutaway.engine.models.hooks import hooked
from cutaway.engine.models.language_model import LanguageModel
from cutaway.engine.models.loading import load_language_model
from cutaway.engine.progress import SILENT, Progress
from cutaway.engine.references import is_hub_id, locate

AMBIGUOUS, UNKNOWN = -1, -2
_MARK = "cutaway.ellipse.key/1"
_WEIGHTS = ("unembedding", "gain", "bias", "output_bias")
# Model-written, and used for nothing but calibration. Prose, code, repeats and noise reach different states.
_CALIBRATION_TEXTS = (
    "The ferry left at dawn, and by noon the islands had sunk behind a grey line of rain. Nobody on deck spoke.",
    "def total(values):\n    result = 0\n    for value in values:\n        result += value\n    return result\n",
    "1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20",
    "Question: What is the capital of the United States of America?\nAnswer: Washington, D.C. See https://www.",
    "Über den Fluss führt eine alte Brücke. ¿Dónde está la estación? 今日は晴れです。",
    "and so on and so on and so on and so on and so on and so on and so on and so on and so on",
)
_BYTES_PER_ENTRY = 32  # of the unembedding: itself, a float64 copy, that copy's factor, and room to work
_SAMPLED_ROWS = 64
_CALIBRATION_LENGTH = 24
_CALIBRATION_TOKENS = 4096  # rounding is measured on about this many of the vocabulary


class Facts(BaseModel):
    """A key's scalars. `noise` and `wobble` have an entry for each of `RUN_FORMATS`."""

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
    _factored: dict[bool, tuple[tuple[str, bytes], Plane]] = field(default_factory=dict, init=False)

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

    def plane(self, ids: np.ndarray | None = None, layer: str = ORIGINAL, *, keep: bool = True) -> Plane:
        """The key over these tokens, or over all, with its output layer stored in the type `layer`.

        The last original and the last rounded one are kept, so many checks pay for them once.
        """
        ids = np.arange(self.vocabulary) if ids is None else ids.astype(np.int64)
        wanted, kept = (layer, ids.tobytes()), self._factored.get(layer == ORIGINAL)
        if kept and kept[0] == wanted:
            return kept[1]
        if len(ids) < self.fewest_values:
            raise CutawayError(
                f"{self.facts.model} has width {self.width:,}, so its ellipse shows only over "
                f"{self.fewest_values:,} tokens or more, and there are {len(ids):,}. Choose another model."
            )
        rows, scale = torch.from_numpy(ids).to(self.unembedding.device), self.facts.scale
        W = self.unembedding[rows]
        W = (W if layer == ORIGINAL else LAYER_TYPES[layer].rounded(W)).double()
        offset = scale * (W @ self.bias.double() + self.output_bias[rows])
        plane = Plane(W.mul_(scale * self.gain.double()), offset, self.facts.cap)
        if keep:
            self._factored[layer == ORIGINAL] = (wanted, plane)
        return plane

    @cached_property
    def rounding_errors(self) -> dict[str, float]:
        """For each type that suits this width, the error that it gives a logit, for a hidden state of length 1."""
        some = self.unembedding[:: max(1, self.vocabulary // _SAMPLED_ROWS)]
        suited = {name: kind for name, kind in LAYER_TYPES.items() if self.width % (kind.block or 1) == 0}
        return {name: abs(self.facts.scale) * float((kind.rounded(some) - some).std()) for name, kind in suited.items()}

    def axes(self) -> np.ndarray:
        """The ellipse's semi-axes in nats, longest first. LayerNorm has one fewer than the width."""
        return self.plane().axes(self.facts.norm == "LayerNorm")[0].cpu().numpy()

    def logprobs(self, states: Tensor) -> np.ndarray:
        """The float32 output for each state u. Whoever holds a key can sign with it."""
        hidden = states.to(self.gain.device).double() * self.gain + self.bias
        logits = self.facts.scale * (hidden @ self.unembedding.double().T + self.output_bias)
        return soft_cap(logits, self.facts.cap).log_softmax(1).float().cpu().numpy()

    @cached_property
    def spellings(self) -> "Spellings":
        return Spellings(self.texts, self.pieces)

    def save(self, path: str | os.PathLike[str]) -> None:
        """As one safetensors file. Whoever holds it can forge outputs."""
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
            shapes = {(*output_bias.shape, *gain.shape), (len(texts), *bias.shape), (len(pieces), len(gain))}
            if shapes != {tuple(W.shape)}:
                raise ValueError("its parts differ in size")
        except (SafetensorError, OSError, KeyError, ValueError, TypeError) as error:
            raise CutawayError(
                f"{path.name} is not an ellipse key, or is damaged. Make one with ellipse.key, or name a model."
            ) from error
        return cls(W, gain, bias, output_bias, facts, texts, pieces)

    @staticmethod
    def is_key(source: Any) -> bool:
        """Whether this is a key or a key's file, as against a model, which is an object, a folder or a name."""
        if isinstance(source, str | Path):
            return not is_hub_id(str(source)) and locate(source).is_file()
        return isinstance(source, Key)

    def __repr__(self) -> str:
        return f"<Key of {self.facts.model}: {self.facts.norm}, width {self.width}, {self.vocabulary:,} tokens>"


class Spellings:
    """The ways in which servers write a model's tokens."""

    def __init__(self, texts: Sequence[str], pieces: Sequence[str]) -> None:
        ways = [texts, pieces]
        if any(piece.startswith("▁") for piece in pieces):
            # Decoded alone, a SentencePiece token loses its space, and "▁the" reads as "the" does.
            ways.append([text.lstrip(" ") for text in texts])
        self._ways = [(set(way), unambiguous(way)) for way in ways]

    def exactly(self, text: str) -> int:
        """The id of the one token that reads so, space and all."""
        return self._ways[0][1].get(text, AMBIGUOUS)

    def find(self, names: Sequence[str]) -> np.ndarray:
        """Each token's id, by the spelling that knows most of them: `AMBIGUOUS` or `UNKNOWN` where it has none."""
        known, ids = max(self._ways, key=lambda way: sum(name in way[0] for name in names))
        unclear = (AMBIGUOUS if name in known or not name or "\ufffd" in name else UNKNOWN for name in names)
        return np.array([ids.get(name, mark) for name, mark in zip(names, unclear, strict=True)], int)


_keys: WeakKeyDictionary[LanguageModel, Key] = WeakKeyDictionary()


def key_of(source: Any, device: str = "auto", dtype: str = "auto", progress: Progress = SILENT) -> Key:
    """The key of a model (a name, a folder, an adapter or a loaded one), or the one in a saved file or run."""
    if isinstance(source, Key):
        return source
    if Key.is_key(source):
        return _placed(Key.load(source), choose_device(device))
    model = load_language_model(source, device, dtype, progress)
    progress.stage(f"Reading the key of {model.name}")
    if model.revision is None:  # the caller's own model may be trained further
        key = _read_key(model, None)
        return _placed(replace(key, unembedding=key.unembedding.clone()), model.device)
    if model not in _keys:
        try:
            _keys[model] = _read_key(model, model.folder)
        except _RoundedAway:
            _keys[model] = _read_key(load_language_model(source, device, "float32", progress), None)
    return _placed(_keys[model], model.device)


def _placed(key: Key, device: torch.device) -> Key:
    """A copy, so that its float64 factors are freed with it. It goes on a card only if they fit there."""
    if device.type != "cuda" or _BYTES_PER_ENTRY * key.unembedding.numel() > free_memory(device):
        return replace(key)
    return replace(key, **{name: getattr(key, name).to(device) for name in _WEIGHTS})


def token_names(model: LanguageModel) -> tuple[list[str], list[str]]:
    """Each output's text and its tokenizer's spelling. Rows that only pad the vocabulary have neither."""
    tokenizer, outputs = model.tokenizer, len(model.network.get_output_embeddings().weight)
    known = list(range(min(len(tokenizer), outputs)))
    # Decoded after another token, since SentencePiece drops the space that opens a text.
    anchor = tokenizer("a", add_special_tokens=False).input_ids[-1:]
    pairs = [anchor, *([*anchor, i] for i in known)]
    if backend := getattr(tokenizer, "backend_tokenizer", None):  # transformers checks each id in Python first
        lead, *texts = backend.decode_batch(pairs, skip_special_tokens=False)
    else:
        lead, *texts = tokenizer.batch_decode(pairs, clean_up_tokenization_spaces=False)
    padding = [""] * (outputs - len(known))
    pieces = [piece or "" for piece in tokenizer.convert_ids_to_tokens(known)]
    return [text.removeprefix(lead) for text in texts] + padding, pieces + padding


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


class _Pass(NamedTuple):
    norm: nn.Module
    before: Tensor  # the norm's input, a row per token
    logits: Tensor


class _RoundedAway(Exception):
    """An adapter changed a weight of the key, which was then rounded to 16 bits."""


def _read_key(model: LanguageModel, checkpoint: Path | None) -> Key:
    """On the CPU. The ellipse is that of the `checkpoint`'s weights, whatever they were rounded to as they loaded."""
    head = model.network.get_output_embeddings()
    with model.in_use():
        seen = _calibration_pass(model)
        is_layer_norm, gain, bias = _read_norm(seen.norm, seen.before)
        weights = (*_read_head(head, seen.before.to(model.network.dtype)), gain, bias)
    W, output_bias, gain, bias, before, logits = (t.detach().cpu().float() for t in (*weights, *seen[1:]))
    if checkpoint and model.network.dtype != torch.float32 and type(head) is nn.Linear:
        loaded = [getattr(layer, name, None) for layer in (head, seen.norm) for name in ("weight", "bias")]
        parts = zip((W, output_bias, gain, bias), loaded, strict=True)
        W, output_bias, gain, bias = (_unrounded(value, weight, checkpoint) for value, weight in parts)
    if not logits.isfinite().all():
        raise CutawayError(f"{model.name} gives NaN or infinite logits. Check its weights, or set dtype to float32.")
    if not gain.all():
        raise CutawayError(f"The last norm of {model.name} has a gain of 0, which flattens its ellipse. It has no key.")

    epsilon = next((getattr(seen.norm, n) for n in ("eps", "variance_epsilon") if getattr(seen.norm, n, None)), 1e-5)
    x = before.double() - is_layer_norm * before.double().mean(1, keepdim=True)
    u = x / (x.square().mean(1, keepdim=True) + epsilon).sqrt()
    some = slice(None, None, max(1, len(W) // _CALIBRATION_TOKENS))
    cap = getattr(model.config, "final_logit_softcapping", None) or getattr(model.config, "logits_soft_cap", None)
    raw = (u * gain + bias) @ W[some].double().T + output_bias[some]
    scale = _find_scale(model, raw, cap, logits[:, some])

    wobble, noise = [], []
    for name in RUN_FORMATS:
        held = [t.to(getattr(torch, name)).float() for t in (u, gain, bias, W[some], output_bias[some])]
        state = (held[0] * held[1] + held[2]).to(getattr(torch, name)).float()
        wobble.append(float((radius_of((state.double() - bias) / gain) - radius_of(u)).abs().max()))
        rounded = (state @ held[3].T + held[4]).to(getattr(torch, name))
        exact = soft_cap(scale * (state.double() @ W[some].double().T + output_bias[some]), cap)
        noise.append(_largest_error(soft_cap(scale * rounded, cap), exact))
    facts = Facts(
        model=model.name,
        norm="LayerNorm" if is_layer_norm else "RMSNorm",
        epsilon=epsilon,
        scale=scale,
        cap=cap,
        sag=float((1 - radius_of(u)).abs().max()),
        wobble=(wobble[0], wobble[1], wobble[2]),
        noise=(noise[0], noise[1], noise[2]),
    )
    return Key(W, gain.clone(), bias.clone(), output_bias.clone(), facts, *token_names(model))


def _unrounded(value: Tensor, weight: Tensor | None, checkpoint: Path) -> Tensor:
    """`value` is the loaded `weight`, or 1 more than it."""
    if weight is None:
        return value
    if (stored := as_stored(weight, checkpoint)) is None:
        raise _RoundedAway
    return stored if value.ndim > 1 else stored + (value - weight.cpu().float())


def _calibration_pass(model: LanguageModel) -> _Pass:
    """Run the calibration texts, and keep what the last norm saw."""
    length = min(_CALIBRATION_LENGTH, model.context or _CALIBRATION_LENGTH)
    encoded = model.tokenizer(list(_CALIBRATION_TEXTS), add_special_tokens=False).input_ids
    known = min(len(model.tokenizer), model.network.get_input_embeddings().num_embeddings)
    ids = torch.randint(known, (len(encoded) + 2, length), generator=torch.Generator().manual_seed(0))
    for row, text in zip(ids, encoded, strict=False):
        row[: len(text)] = torch.tensor(text[:length]) % known
    norms = [module for module in model.network.modules() if "norm" in type(module).__name__.lower()]
    last: list[Any] = []

    def keep(index: int, inputs: tuple[Any, ...], output: Any) -> None:
        if inputs and isinstance(output, Tensor):
            last[:] = norms[index], inputs[0], output

    with hooked(norms, keep):
        logits = model.network(ids.to(model.device), use_cache=False).logits
    if not last or last[2].shape != (*ids.shape, model.network.get_output_embeddings().weight.shape[1]):
        raise _no_ellipse(model)
    # In a spread model, a hook sees the input before it has moved to the norm's card.
    return _Pass(last[0], last[1].to(last[2].device).flatten(0, 1), logits.flatten(0, 1))


def _read_norm(norm: nn.Module, like: Tensor) -> tuple[bool, Tensor, Tensor]:
    """Whether it subtracts the mean, its gain and its bias. Gemma stores its gain less 1, and OLMo has none."""
    ones = torch.ones_like(like[:1])
    bias = norm(0 * ones)[0].float()
    response = norm(64 * ones)[0].float() - bias  # RMSNorm maps this to its gain, and LayerNorm to 0
    is_layer_norm = bool(response.abs().max() < 1e-3)
    if is_layer_norm:
        signs = 1 - 2 * (torch.arange(like.shape[1], device=like.device) % 2).to(like.dtype)
        response = (norm(64 * signs[None])[0].float() - bias) * signs
    weight = getattr(norm, "weight", None)
    if weight is None:
        return is_layer_norm, torch.ones_like(bias), bias
    return is_layer_norm, min(weight.float(), 1 + weight.float(), key=lambda g: float((g - response).norm())), bias


def _read_head(head: Any, like: Tensor) -> tuple[Tensor, Tensor]:
    output_bias = head(torch.zeros_like(like[:1]))[0]
    if type(head) is nn.Linear:
        return head.weight, output_bias
    identity = torch.eye(like.shape[1], dtype=like.dtype, device=like.device)  # as under a live LoRA update
    return (head(identity) - output_bias).T, output_bias


def _find_scale(model: LanguageModel, raw: Tensor, cap: float | None, logits: Tensor) -> float:
    """The one among the configuration's logit scales that reproduces the model's logits."""
    stated = [getattr(model.config, name, None) for name in ("logit_scale", "logits_scaling", "lm_head_multiplier")]
    scales = [1.0, *(float(value) ** power for value in stated if value for power in (1, -1))]
    errors = {scale: float((soft_cap(scale * raw, cap) - logits).norm() / logits.norm()) for scale in scales}
    scale = min(errors, key=errors.__getitem__)
    if not errors[scale] < max(1e-4, 4 * torch.finfo(model.network.dtype).eps):
        raise _no_ellipse(model)
    return scale


def _largest_error(logits: Tensor, exact: Tensor) -> float:
    """Over all tokens, or over the likeliest if that is worse: a top-k file holds only those."""
    error = logits.double() - exact
    top = error.gather(1, exact.topk(min(64, exact.shape[1])).indices)
    return float(torch.maximum(error.std(1), top.std(1)).nan_to_num(0).max())


def _no_ellipse(model: LanguageModel) -> CutawayError:
    return CutawayError(
        f"{model.name} has no final norm that feeds a linear output layer, so its outputs lie on no known ellipse. "
        "Choose a model that ends in LayerNorm or RMSNorm, as nearly all recent ones do."
    )
