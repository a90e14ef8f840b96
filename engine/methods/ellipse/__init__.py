"""Ellipse signatures: which model produced these logprobs, and does a server run the model that it claims?"""

from typing import TYPE_CHECKING

from cutaway.engine.lazy import lazy_exports

if TYPE_CHECKING:
    from cutaway.engine.methods.ellipse.checking import check, nearest_states
    from cutaway.engine.methods.ellipse.exchanges import collect_exchanges
    from cutaway.engine.methods.ellipse.geometry import Ellipse, fit_quadric, recover_ellipse
    from cutaway.engine.methods.ellipse.identification import Identification, identify
    from cutaway.engine.methods.ellipse.key import Key, key_of, token_names
    from cutaway.engine.methods.ellipse.outputs import Block, Outputs
    from cutaway.engine.methods.ellipse.replaying import Replay, replay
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
    "Replay",
    "check",
    "collect_exchanges",
    "fit_quadric",
    "identify",
    "key_of",
    "nearest_states",
    "read_responses",
    "recover_ellipse",
    "replay",
    "sign",
    "token_names",
    "verify",
]
