"""Arguments that come with a table on the device."""

from dataclasses import dataclass
from typing import Any

from ..dtypes import is_number
from .permuted import Permuted


@dataclass(frozen=True, eq=False)
class Indexed:
    """The entries of `array` that `index` picks along `axis`, as `numpy.take` would, but with no copy.

    It stands for an operand, an epilogue's array or a result of `matmul` and its kin, which then gather or scatter.
    `index` is an int32 or int64 vector on the array's device, and `axis` is one of the last two. An entry that is
    negative or too large reads zeros and writes nothing. Where two entries write one place, either may win.
    """

    array: Any
    index: Any
    axis: int

    def __post_init__(self) -> None:
        if not (is_number(self.axis) and self.axis % 1 == 0):
            raise TypeError(f"`axis` must be an int, not {self.axis!r}")
        if isinstance(self.array, Indexed | list):
            raise TypeError("`array` must be one array or ScaledOperand; only one of its axes can be indexed")
        if isinstance(self.array, Permuted):
            raise TypeError("`array` is Permuted, and cannot be indexed too; copy it")


@dataclass(frozen=True, eq=False)
class Grouped:
    """A call's A, which brings the `offsets` with it."""

    array: Any
    offsets: Any
