"""Ellipse signatures: tells which model produced a logprob vector."""

from typing import TYPE_CHECKING

from cutaway.engine.lazy import lazy_exports

if TYPE_CHECKING:
    from cutaway.engine.methods.ellipse.checking import Identification, check, identify, nearest_states
    from cutaway.engine.methods.ellipse.geometry import Ellipse, fit_quadric, recover_ellipse
    from cutaway.engine.methods.ellipse.key import Key, key_of, token_names
    from cutaway.engine.methods.ellipse.outputs import Block, Outputs
    from cutaway.engine.methods.ellipse.responses import read_responses
    from cutaway.engine.methods.ellipse.signing import Message, sign, verify
else:
    __getattr__, __dir__ = lazy_exports(__name__)

__all__ = [
    "Block",
    "Ellipse",
    "Identification",
    "Key",
    "Message",
    "Outputs",
    "check",
    "fit_quadric",
    "identify",
    "key_of",
    "nearest_states",
    "read_responses",
    "recover_ellipse",
    "sign",
    "token_names",
    "verify",
]
