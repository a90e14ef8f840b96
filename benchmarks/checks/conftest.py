"""The measured targets, as assertions. Most are slow, and need the public sets in CUTAWAY_DATA."""

from tests.conftest import empty_home, home, public_data  # noqa: F401
