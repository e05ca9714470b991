"""How a generated library is told that a card may run its kernels that have not run on hardware.

It does not read Python's record, which is for NVRTC's code and may be on another machine. Its user names the card.
"""

from ..operators.verified import release
from .expressions import string

VARIABLE = "WARPSMITH_VERIFIED_CARDS"


def entry(card: str) -> str:
    """What the variable must list, between semicolons, for a library that this release wrote."""
    return f"{card}, warpsmith {release()}"


def constants() -> str:
    """For runtime.cpp."""
    return f"  const char *variable = {string(VARIABLE)}, *release = {string(entry(''))};"
