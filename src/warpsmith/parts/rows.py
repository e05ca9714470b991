"""Arithmetic along the rows of a fragment. A lane has parts of two rows, and four neighbouring lanes share them."""

from collections.abc import Callable
from math import inf

from ..lang import Value, shuffle_xor, where
from ..layout import Layout


def spread(of_rows: Value, like: Value) -> Value:
    return of_rows.view(Layout((2, 2, len(like) // 4), (0, 1, 0)))


def of_each_row(values: Value, combine: Callable[[Value, Value], Value]) -> Value:
    """In four chains, which are enough to hide an instruction's latency."""
    chains = values.chunk(0, 4)
    for i in range(1, len(values) // 4):
        chains = combine(chains, values.chunk(i, 4))
    return combine(chains[0::2], chains[1::2])


def across_lanes(values: Value, combine: Callable[[Value, Value], Value]) -> Value:
    for mask in (1, 2):
        values = combine(values, shuffle_xor(values, mask))
    return values


def finite(pivots: Value) -> Value:
    """A row of nothing but -inf is measured from 0."""
    return where(pivots == -inf, 0.0, pivots)
