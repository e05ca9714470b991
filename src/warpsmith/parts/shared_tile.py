"""Where an operand's tile lies in shared memory: the contract between a thread loader and a mainloop."""

from typing import NamedTuple, Self

from ..dtypes import DType
from ..lang import Tensor, Value
from ..lang.tensor import hardware_swizzle
from ..layout import Layout, Swizzle, cosize, make_layout, size
from .region import Index

BANK_BYTES = 128
"""Across all 32 banks."""


class SharedTile(NamedTuple):
    """A (rows, K) tile, without its storage.

    Every access is at a thread's own place, plus a displacement that is known at compile time. An XOR swizzle is
    linear, so the two can be swizzled apart: the first once, before the loop, and the second while tracing.
    """

    dtype: DType
    layout: Layout
    swizzle: Swizzle = Swizzle(0, 0, 0)
    """Of offsets in bytes."""

    @classmethod
    def swizzled(cls, dtype: DType, rows: int, k: int, k_major: bool, granule: int, every: int = 1) -> Self:
        """Packed, for a warp that reads the same `granule` bytes from each of several lines, `every` lines apart."""
        pitch = (k if k_major else rows) * dtype.itemsize * every
        base = granule.bit_length() - 1
        bits = max(min(pitch, BANK_BYTES).bit_length() - 1 - base, 0)
        shift = max(pitch, BANK_BYTES).bit_length() - 1 - base
        return cls(dtype, Layout((rows, k), (k, 1) if k_major else (1, rows)), Swizzle(bits, base, shift))

    @classmethod
    def for_wgmma(cls, dtype: DType, layout: Layout, swizzle: int) -> Self:
        """From what `wgmma.operand_layout` gives."""
        return cls(dtype, layout, hardware_swizzle(swizzle))

    @property
    def shape(self) -> tuple[int, int]:
        rows, k = map(size, self.layout)
        return rows, k

    @property
    def k_major(self) -> bool:
        return bool(self.layout(0, 1) == 1)

    @property
    def size_bytes(self) -> int:
        return -(-int(cosize(self.layout)) * self.dtype.itemsize // BANK_BYTES) * BANK_BYTES

    def transposed(self) -> Self:
        return self._replace(layout=make_layout(self.layout[1], self.layout[0]))

    def place(self, row: Index, k: Index) -> Index:
        """In bytes from the start."""
        offset: Index = self.swizzle(self.layout(row, k) * self.dtype.itemsize)
        return offset

    def at(self, start: Value, own: Index, row: int, k: int) -> Tensor:
        """The elements from (row, k) beyond the place `own` on. With a swizzle, adding the two must carry no bit."""
        displacement = self.place(row, k)
        permuted = displacement & ((1 << self.swizzle.bits) - 1 << self.swizzle.base)
        run = Layout(16 // self.dtype.itemsize)
        return Tensor(start + (own ^ permuted) + (displacement - permuted), self.dtype, "shared", run)
