"""Tensors: an address and a layout."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from .. import ir
from ..atoms import memory, threads
from ..atoms.machine import Space
from ..dtypes import DType, i32, i64
from ..layout import Layout, Swizzle, cosize, local_tile, make_layout, size, slice_and_offset
from .source import Named
from .tracer import current, error
from .values import Index, Scalar, Value, call, join, operand

UNEVEN_NUMBERS = 5
"""For each matrix of an uneven list: its offset, two extents and two strides."""


@dataclass(frozen=True, eq=False)
class Tensor(Named):
    """Elements in global or shared memory. Slicing and tiling only move the address and change the layout."""

    address: Value
    dtype: DType
    space: Space
    layout: Layout
    swizzle: int = 0
    """0, or the 32, 64 or 128 bytes across which 16-byte chunks are permuted, as TMA and wgmma expect."""
    alignment: int = 1
    vector: int = 1
    """These two are what the `TensorType` of an argument promised. Its slices and tiles promise nothing."""
    offsets: Tensor | None = None
    """Of a listed argument: where each coordinate of its last mode starts. Reach those only through `plane`."""
    uneven: bool = False
    """Whether `offsets` has each one's shape and strides too. The list's own are then only the largest."""

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(size(mode) for mode in self.layout)

    @property
    def size_bytes(self) -> int:
        """Of a tensor whose layout is known at compile time."""
        return TensorSpec(self.dtype, self.layout, self.swizzle).size_bytes

    @property
    def name(self) -> str:
        """That of the argument or buffer that it is part of."""
        origin = self.address.node.origin
        return (origin and origin.name) or "tensor"

    @property
    def contiguous_mode(self) -> int | None:
        """The first mode whose stride is 1 at compile time."""
        return next(
            (i for i, mode in enumerate(self.layout) if isinstance(mode.stride, int) and mode.stride == 1), None
        )

    def _adopt(self, name: str) -> None:
        self.address._adopt(name)

    def __getitem__(self, coordinate: Any) -> Any:
        """With a `:` in the coordinate, the tensor of the modes that it keeps. Without, one element, loaded."""
        entries = coordinate if isinstance(coordinate, tuple) else (coordinate,)
        if any(isinstance(entry, slice) and entry != slice(None) for entry in entries):
            raise error("a tensor's slice must be a bare `:`; use `tile` to take part of a mode")
        if not any(isinstance(entry, slice) for entry in entries):
            return self.load(coordinate, 1)[0]
        kept = tuple(None if isinstance(entry, slice) else entry for entry in entries)
        return self.at(*slice_and_offset(kept if isinstance(coordinate, tuple) else None, self.layout))

    def __setitem__(self, coordinate: Any, value: Scalar) -> None:
        self.store(coordinate, Value(operand(value, self.dtype)))

    def plane(self, index: Index) -> Tensor:
        """What lies at `index` of the last mode, be that strided or listed."""
        rest = tuple(self.layout)[:-1]
        if self.uneven and self.offsets is not None:
            offset, *extents = (self.offsets[index * UNEVEN_NUMBERS + i] for i in range(UNEVEN_NUMBERS))
            strides = (
                mode.stride if isinstance(mode.stride, int) else x for mode, x in zip(rest, extents[2:], strict=True)
            )
            return self.at(Layout(tuple(extent.to(i32) for extent in extents[:2]), tuple(strides)), offset)
        offset = self.layout[len(rest)](index) if self.offsets is None else self.offsets[index]
        return self.at(make_layout(*rest), offset)

    def tile(self, shape: tuple[int, ...], index: tuple[Index, ...]) -> Tensor:
        """Cut the leading modes into tiles of `shape`, and take the one at `index`."""
        return self.at(*local_tile(self.layout, shape, index))

    def at(self, layout: Layout, offset: Index = 0) -> Tensor:
        """The same memory from `offset` elements on, seen through another layout."""
        if self.space == "global" and isinstance(offset, Value):
            offset = offset.to(i64)
        return Tensor(self.address + offset * self.dtype.itemsize, self.dtype, self.space, layout, self.swizzle)

    def at_offset(self, offset: Index) -> Tensor:
        """The same layout, `offset` elements on. Accesses at constant coordinates then need no more arithmetic."""
        return self.at(self.layout, offset)

    def address_of(self, coordinate: Any) -> Value:
        address = self.at(self.layout, self.layout(coordinate)).address
        if self.swizzle:
            address.named("unswizzled")
        swizzled: Value = hardware_swizzle(self.swizzle)(address)
        return swizzled

    def load(self, coordinate: Any, count: int, where: Value | bool = True) -> Value:
        """`count` neighbouring elements in one aligned access of up to 16 bytes; zeros unless `where` holds.

        In registers, here and in `store`, a complex number or a quaternion is its parts in turn.
        """
        atom = memory.load(self.space, self.dtype.part, self._fit(count) * self.dtype.parts)
        loaded: Value = call(atom, self.address_of(coordinate), where)
        return loaded

    def store(self, coordinate: Any, values: Value, where: Value | bool = True, *, evict_first: bool = False) -> None:
        """`evict_first` asks L2 to give up these lines before others. It does nothing before sm_80."""
        if evict_first and self.space != "global":
            raise error("`evict_first` is a hint to L2, and is for a tensor in global memory")
        values = values if values.is_array else join([values])
        is_hinted = bool(evict_first) and current().kernel.arch.cc >= 80
        self._fit(len(values) // self.dtype.parts)
        atom = memory.store(self.space, self.dtype.part, len(values), is_hinted)
        call(atom, self.address_of(coordinate), values, where)

    def _fit(self, count: int) -> int:
        if count * self.dtype.width not in (8, 16, 32, 64, 128):
            raise error(f"one access moves 1, 2, 4, 8 or 16 bytes, which {count} x {self.dtype.name} is not")
        return count


def hardware_swizzle(span: int) -> Swizzle:
    """What TMA and wgmma do to an address, for a `Tensor`'s `swizzle`."""
    return Swizzle((span // 32).bit_length(), 4, 3)


def allocate(size: int, alignment: int, name: str | None = None) -> Value:
    """The address of `size` bytes of shared memory."""
    tracer, buffer = current(), ir.Buffer(size, alignment, name)
    tracer.kernel.buffers.append(buffer)
    tracer.provide(buffer)
    return Value(buffer)


def in_block(address: Value, rank: Index) -> Value:
    """The same place in the shared memory of the cluster's block of that rank."""
    remote: Value = call(threads.mapa, address, rank)
    remote.node.origin = address.node.origin
    return remote


@dataclass(frozen=True)
class TensorSpec:
    """A tensor without its storage. It is a plain value, which can be made and measured outside any kernel.

    A bare shape gets its first mode contiguous.
    """

    dtype: DType
    layout: Any
    swizzle: int = 0

    def __post_init__(self) -> None:
        if self.swizzle not in (0, 32, 64, 128):
            raise ValueError(f"`swizzle` must be 0, 32, 64 or 128 bytes, not {self.swizzle!r}")
        if not isinstance(self.layout, Layout):
            object.__setattr__(self, "layout", Layout(self.layout))

    @property
    def size_bytes(self) -> int:
        """With a swizzle, whole rows of it, since an element may move anywhere in its row."""
        row = max(self.swizzle, 1)
        return -(-int(cosize(self.layout)) * self.dtype.itemsize // row) * row

    def allocate(self, name: str | None = None) -> Tensor:
        """Bind it to shared memory of its own, which lasts as long as the block."""
        # A swizzle repeats every eight rows, and the hardware applies it to absolute addresses.
        address = allocate(self.size_bytes, max(128, 8 * self.swizzle), name)
        return Tensor(address, self.dtype, "shared", self.layout, self.swizzle)

    def bind(self, storage: Tensor) -> Tensor:
        """Bind it to the memory where another tensor starts, whatever that one's type and layout."""
        buffer = storage.address.node.origin
        if isinstance(buffer, ir.Buffer):
            if self.size_bytes > buffer.size:
                raise error(f"this tensor takes {self.size_bytes} bytes, and {storage.name} has {buffer.size}")
            buffer.alignment = max(buffer.alignment, 8 * self.swizzle)
        elif self.swizzle and storage.space == "global":
            raise error("only a tensor in shared memory can be swizzled")
        return Tensor(storage.address, self.dtype, storage.space, self.layout, self.swizzle)


def shared(
    dtype: DType, layout: Layout | int | tuple[int, ...], *, swizzle: int = 0, name: str | None = None
) -> Tensor:
    """A tensor in shared memory of its own."""
    return TensorSpec(dtype, layout, swizzle).allocate(name)


def prefetch_l2(tensor: Tensor, coordinate: Any) -> None:
    """Start the 128-byte line that holds this element on its way to L2."""
    call(memory.prefetch_l2, tensor.address_of(coordinate))


def stmatrix(tensor: Tensor, row: Any, values: Value, *, transpose: bool = False) -> None:
    """Store four 8 x 8 matrices, or their transposes. Lane 8i + r passes where row r of the ith is to start."""
    if tensor.space != "shared" or tensor.dtype.width != 16:
        raise error("stmatrix writes 16-bit elements to shared memory")
    call(memory.stmatrix(tensor.dtype, bool(transpose)), tensor.address_of(row), values)
