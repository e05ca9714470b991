"""Complex numbers and quaternions as their real parts, and the one table of signs by which both multiply."""

from collections.abc import Sequence
from functools import reduce
from operator import add
from typing import Any

from ...lang import Value
from ...layout import Layout

Signs = tuple[tuple[int, ...], ...]
"""Part p of a left factor times part q of a right one goes to part `p ^ q`, with the sign `[p][q]`."""

_HAMILTON: Signs = ((1, 1, 1, 1), (1, -1, 1, -1), (1, -1, -1, 1), (1, 1, -1, -1))
"""For 1, i, j and k. The complex numbers have its first two rows and columns."""


def signs_of(parts: int, conjugates_left: bool = False, conjugates_right: bool = False) -> Signs:
    left, right = (conjugated([1] * parts, flips) for flips in (conjugates_left, conjugates_right))
    return tuple(tuple(left[p] * right[q] * _HAMILTON[p][q] for q in range(parts)) for p in range(parts))


def conjugated(x: Sequence[Any], flips: bool) -> list[Any]:
    return [-part if flips and p else part for p, part in enumerate(x)]


def times(x: Sequence[Any], y: Sequence[Any]) -> list[Any]:
    """Of an epilogue's terms. `x` may be real, and then has one part."""
    return [
        reduce(add, (part * y[p ^ r] if _HAMILTON[p][p ^ r] > 0 else -part * y[p ^ r] for p, part in enumerate(x)))
        for r in range(len(y))
    ]


def apart(elements: Value, parts: int) -> Value:
    """From registers that hold whole elements to all their first parts, all their second parts, and so on."""
    return elements.view(Layout((len(elements) // parts, parts), (parts, 1)))
