"""Ellipse signatures: tells which model produced a logprob vector."""

from typing import TYPE_CHECKING

from cutaway.engine.lab.lazy import lazy_names

if TYPE_CHECKING:
    from cutaway.engine.methods.ellipse.checking import check
    from cutaway.engine.methods.ellipse.fitting import recover_ellipse
    from cutaway.engine.methods.ellipse.head import key_of
    from cutaway.engine.methods.ellipse.key import Key
    from cutaway.engine.methods.ellipse.protocol import Message, sign, verify

__all__ = ["Key", "Message", "check", "key_of", "recover_ellipse", "sign", "verify"]
__getattr__ = lazy_names(
    __name__,
    Key="key",
    Message="protocol",
    check="checking",
    key_of="head",
    recover_ellipse="fitting",
    sign="protocol",
    verify="protocol",
)
