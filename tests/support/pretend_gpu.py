"""GPUs as far as a CPU can pretend them: every tensor has a device, and mixing two fails as it would on real cards.

The numbers are still the CPU's: this finds a tensor in the wrong place, and nothing about kernels, rounding or speed.
As a plugin it runs the tests marked `gpu`, several times slower than a CPU would:
`pytest -p tests.support.pretend_gpu -m gpu`. Apple's MPS differs in having no float64.
"""

import os
from collections import OrderedDict
from contextlib import ExitStack, contextmanager, nullcontext
from types import SimpleNamespace
from unittest.mock import patch

import pytest
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

CPU = torch.device("cpu")
_PRETENDED = ("cuda", "mps")
_CROSS_DEVICES = {"copy_", "_has_compatible_shallow_copy_type", "__set__", "type_as", "expand_as", "view_as"}
_CROSS_DEVICES |= {"backward", "grad"}


class _Generator(torch.Generator):
    def __new__(cls, device="cpu"):
        return super().__new__(cls)

    def __init__(self, device="cpu"):
        self._device = _named(device)

    @property
    def device(self):
        return self._device


class _Cards(TorchFunctionMode):
    """A tensor's device is a note on its storage, which its views share."""

    def __torch_function__(self, function, _types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(function, "__name__", "")
        if function is torch.device or name == "_parse_to":
            args = [f"cuda:{each}" if n == 0 and type(each) is int else each for n, each in enumerate(args)]
            return function(*args, **kwargs)
        if name == "__get__" and (asked := function.__self__.__name__) in ("device", "is_cuda", "is_mps", "is_cpu"):
            own = _device_of(args[0])
            return own if asked == "device" else own.type == asked.removeprefix("is_")
        if name in ("to", "cpu", "cuda"):
            return _moved(name, *args, **kwargs)
        if name in ("numpy", "__array__") and _device_of(args[0]).type in _PRETENDED:
            raise TypeError("can't convert this device type tensor to numpy")
        if name.startswith(("_foreach", "_fused")):  # torch sorts their lists by card itself, out of this mode's sight
            result = function(*args, **kwargs)
            for made, source in zip(result or (), args[0], strict=False):
                _note(made, _device_of(source))
            return result
        device = _named(kwargs["device"]) if kwargs.get("device") is not None else _common(name, args, kwargs)
        if (generator := kwargs.get("generator")) is not None and generator.device.type != device.type:
            raise RuntimeError(f"Expected a '{device.type}' device type for generator")
        if device.type not in _PRETENDED:
            return function(*args, **kwargs)
        if "device" in kwargs:
            kwargs["device"] = CPU
        if name == "histc":  # only CUDA counts integers
            args = (args[0].float(), *args[1:])
        result = function(*args, **kwargs)
        if name in ("as_tensor", "asarray"):
            result = result.clone()
        if name == "grad":
            return tuple(each if each is None else _note(each, device) for each in result)
        if name.endswith("__") or not name.endswith("_"):  # what is changed in place stays where it is
            for each in _tensors([result]):
                _note(each, device)
        return result


def _tensors(values):
    found = []
    for each in values:
        found += [each] if isinstance(each, Tensor) else _tensors(each) if isinstance(each, list | tuple) else []
    return found


def _named(device):
    device = torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
    return torch.device(device.type, device.index or 0) if device.type in _PRETENDED else device


def _device_of(tensor):
    return tensor.device if tensor.is_sparse else getattr(tensor.untyped_storage(), "card", tensor.device)


def _note(tensor, device):
    if device.type == "mps" and tensor.dtype == torch.float64:
        raise TypeError("Cannot convert a MPS Tensor to float64 dtype as the MPS framework doesn't support float64.")
    if device.type in _PRETENDED and not tensor.is_sparse:
        tensor.untyped_storage().card = device
    return tensor


def _moved(name, tensor, *args, **kwargs):
    kwargs.pop("copy", None)
    if name != "to":
        target, dtype = _named((args and args[0]) or name), None
    elif args and isinstance(args[0], Tensor):
        target, dtype = _device_of(args[0]), args[0].dtype
    else:
        given = [kwargs.get("device"), kwargs.get("dtype"), *args]
        target = next((_named(each) for each in given if type(each) in (torch.device, str, int)), _device_of(tensor))
        dtype = next((each for each in given if isinstance(each, torch.dtype)), None)
    real = CPU if target.type in _PRETENDED else target
    return _note(tensor.to(real, dtype or tensor.dtype, copy=target != _device_of(tensor)), target)


def _common(name, args, kwargs):
    """The one device of the arguments. As in torch, scalars and indices may stay on the CPU."""
    tensors = _tensors((*args, *kwargs.values()))
    if name in ("__getitem__", "__setitem__"):
        indices = _tensors([args[1]])
        scatters = name == "__setitem__" and (indices or isinstance(args[1], list))
        tensors = [args[0], *(each for each in indices if _device_of(each) != CPU)]
        tensors += [args[2]] if scatters and isinstance(args[2], Tensor) else []
    elif name in _CROSS_DEVICES or name.startswith("new_"):
        tensors = tensors[:1]
    devices = {_device_of(each) for each in tensors if each.ndim or _device_of(each) != CPU}
    if len(devices) > 1:
        raise RuntimeError(f"Expected all tensors to be on the same device in {name}, but found {devices}")
    return next(iter(devices), CPU)


@contextmanager
def pretend_gpus(*free_bytes):
    """A card for each number, which always has that much free."""

    def memory(device=0):
        return (free_bytes[_named(device).index],) * 2

    answers = {"is_available": True, "device_count": len(free_bytes), "current_device": 0, "is_bf16_supported": True}
    answers |= {"memory_reserved": 0, "memory_allocated": 0, "get_device_name": "a pretend GPU"}
    answers |= dict.fromkeys(("is_current_stream_capturing", "set_rng_state", "synchronize", "set_device"))
    answers |= {"get_rng_state": torch.zeros(1, dtype=torch.uint8), "get_device_capability": (9, 0)}
    answers["get_device_properties"] = SimpleNamespace(memory_clock_rate=2e6, memory_bus_width=5120)
    with ExitStack() as patches:
        for name, answer in answers.items():
            patches.enter_context(patch(f"torch.cuda.{name}", lambda *_, answer=answer, **__: answer))
        patches.enter_context(patch("torch.cuda.mem_get_info", memory))
        patches.enter_context(patch("torch.cuda.device", lambda _: nullcontext()))
        patches.enter_context(_pretending())
        yield


@contextmanager
def pretend_mps():
    """A Mac's one GPU, which shares the main memory."""
    with (
        patch("torch.backends.mps.is_available", lambda: True),
        patch("torch.mps.get_rng_state", lambda *_, **__: torch.zeros(1, dtype=torch.uint8)),
        patch("torch.mps.set_rng_state"),
        patch("torch.mps.manual_seed"),
        _pretending(),
    ):
        yield


@contextmanager
def _pretending():
    generator = torch.Generator

    class AnyGenerator(type(generator)):
        def __instancecheck__(cls, instance):
            return isinstance(instance, generator)

    with (
        patch("torch.Generator", AnyGenerator("Generator", (_Generator,), {})),
        patch("transformers.modeling_utils.caching_allocator_warmup"),
        patch.dict(os.environ, HF_DEACTIVATE_ASYNC_LOAD="1"),  # a mode holds in one thread
        patch("cutaway.engine.models.memory._warm", OrderedDict()),
        _Cards(),
    ):
        yield


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    with pretend_gpus(80 * 10**9, 80 * 10**9) if item.get_closest_marker("gpu") else nullcontext():
        return (yield)
