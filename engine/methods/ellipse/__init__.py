"""Ellipse signatures: tells which model produced a logprob vector."""

from typing import TYPE_CHECKING

from cutaway.engine.lazy import lazy_exports

if TYPE_CHECKING:
    from cutaway.engine.methods.ellipse.checking import check
    from cutaway.engine.methods.ellipse.head import key_of
    from cutaway.engine.methods.ellipse.key import Key
    from cutaway.engine.methods.ellipse.lab.fitting import recover_ellipse
    from cutaway.engine.methods.ellipse.lab.protocol import Message, sign, verify
else:
    __getattr__, __dir__ = lazy_exports(__name__)

__all__ = ["Key", "Message", "check", "key_of", "recover_ellipse", "sign", "verify"]
