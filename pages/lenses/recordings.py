"""The runs that the page opens on. `python -m tools.record_lenses` makes them."""

from cutaway.engine.lab import Recording
from cutaway.engine.methods.ellipse.lab.settings import BASE, INSTRUCT
from cutaway.engine.methods.graphshield.lab.settings import EXAMPLE_ATTACK, SHIPPED_FIT

# One token each: the ellipse needs a single output, and a suspect prompt should get no reply.
_SIGNED = {"prompt": EXAMPLE_ATTACK, "candidates": [INSTRUCT, BASE], "tokens": 1}
_EXPLAINED = {"text": EXAMPLE_ATTACK, "model": SHIPPED_FIT, "samples": 128, "drop_rate": 0.4}

RECORDINGS = (
    Recording("lenses-t3", "t3.inspect", {"prompt": EXAMPLE_ATTACK}),
    Recording("lenses-words", "ensembleshap.explain", _EXPLAINED),
    Recording("lenses-routes", "steermoe.inspect", {"prompt": EXAMPLE_ATTACK}),
    Recording("lenses-ellipse", "ellipse.compare", _SIGNED),
    Recording("lenses-scan", "graphshield.scan", {"data": "bakery-traffic"}),
)
