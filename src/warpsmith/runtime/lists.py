"""A list of matrices as one array, whose batch axis goes through a table of addresses."""

from collections.abc import Hashable, Sequence
from functools import reduce
from operator import or_
from typing import Any, Self

from .frameworks import BY_TYPE, common
from .program import LISTED, Array


class Addresses(int):
    """The lowest of a list's addresses, which stands for the list's own."""

    entries: list[int]
    low_bits: int
    """All that any entry has, below 16 bytes."""
    signature: Hashable

    def __new__(cls, arrays: list[Any]) -> Self:
        if not arrays or None in (frameworks := [BY_TYPE[type(x)] for x in arrays]):
            raise TypeError("this is not a list of arrays")
        pairs: list[tuple[Any, Any]] = list(zip(frameworks, arrays, strict=True))
        entries = [framework.address(x) for framework, x in pairs]
        self = super().__new__(cls, min(entries))
        self.entries, self.low_bits = entries, reduce(or_, entries) & 15
        self.signature = len(arrays), self.low_bits, frozenset(framework.signature(x) for framework, x in pairs)
        return self

    @classmethod
    def of(cls, entries: Sequence[int]) -> Self:
        """For a launch, which needs no more than these."""
        self = super().__new__(cls, min(entries))
        self.entries = list(entries)
        return self


def entries_of(name: str, given: Any) -> dict[str, Any]:
    """The arrays that an argument stands for, by the names that errors call them."""
    if type(given) is not list:
        return {name: given}
    if not given:
        raise ValueError(f"`{name}` is an empty list; pass one matrix or more")
    return {f"{name}[{i}]": x for i, x in enumerate(given)}


def describe(arrays: list[Any], name: str, is_real: bool = True) -> Array:
    framework, _ = common(entries := entries_of(name, arrays))
    first, *others = (framework.describe(x, label, is_real) for label, x in entries.items())
    if len(first.shape) != 2:
        raise ValueError(f"`{name}` is a list, so its entries must be matrices, and `{name}[0]` is {first.shape}")
    for i, other in enumerate(others, 1):
        if other[1:] != first[1:]:
            layouts = [f"{x.dtype.name} {x.shape} with strides {x.strides}" for x in (first, other)]
            raise ValueError(f"`{name}[0]` is {layouts[0]} and `{name}[{i}]` is {layouts[1]}; they must be alike")
    addresses = Addresses(arrays)
    return Array(addresses | addresses.low_bits, first.dtype, (len(arrays), *first.shape), (LISTED, *first.strides))
