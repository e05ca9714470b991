"""Shared and global memory. Every access is checked against the buffer or tensor that its address came from."""

import ctypes
from collections.abc import Hashable, Mapping
from functools import cache
from typing import Any

import numpy as np

from .. import ir
from ..atoms.machine import CLUSTER_RANK_SHIFT, Array, Fault, bounds, some

POISON = 0xFF
"""A byte that makes a NaN of every float type that has one."""
SHARED_BASE = 1024
"""Where a block's dynamic shared memory starts; the hardware keeps what lies below."""
_WINDOW_SHIFT = 18
_OFFSET_MASK = (1 << CLUSTER_RANK_SHIFT) - 1
_REMEMBERED = 4096

Origins = tuple[ir.Value, ...]
"""What an instruction's addresses point into. Nothing, which allows everything, if any is unknown."""


@cache
def _cell(width: int) -> np.dtype[Any]:
    return np.dtype(f"V{width}")


class Cells:
    def __init__(self, memory: Array, offsets: Array, width: int) -> None:
        self.memory = memory.view(_cell(width))
        self.index = offsets // width

    def get(self, dtype: np.dtype[Any]) -> Array:
        cells: Array = self.memory[self.index]
        return cells[..., None].view(dtype)

    def set(self, data: Array) -> None:
        self.memory[self.index.ravel()] = np.ascontiguousarray(data).ravel().view(self.memory.dtype)

    def poison(self) -> None:
        self.memory[self.index] = np.void(bytes([POISON]) * self.memory.itemsize)


def _check_alignment(addresses: Array, width: int, owner: ir.Value) -> None:
    if np.count_nonzero(addresses & width - 1):
        name = name_of(owner)
        raise Fault(f"misaligned access to {name}: {width} bytes at an address that is not a multiple of {width}")


def name_of(buffer: ir.Value) -> str:
    return buffer.name or "an unnamed buffer"


def pitch(buffer: ir.Buffer) -> int:
    """Its size in whole cells of the widest kind."""
    return -(-buffer.size // 16) * 16


class SharedMemory:
    """That of all the blocks in a cluster. It starts poisoned."""

    def __init__(self, buffers: list[ir.Buffer], blocks: int) -> None:
        self.buffers = buffers
        self.blocks = blocks
        self.bytes = np.full(blocks << _WINDOW_SHIFT, POISON, np.uint8)
        self.found: dict[Hashable, tuple[ir.Buffer, Array, Cells]] = {}
        """A ring of stages brings the same addresses round again and again."""

    @staticmethod
    def address(buffer: ir.Buffer, rank: int) -> int:
        return rank << CLUSTER_RANK_SHIFT | SHARED_BASE + buffer.offset

    def find(self, addresses: Array, width: int, origins: Origins) -> tuple[ir.Buffer, Array, Cells]:
        """The buffer, the offsets into its copies in all blocks end to end, and the cells."""
        key = addresses.tobytes(), addresses.shape, width, origins
        if key not in self.found:
            if len(self.found) == _REMEMBERED:
                self.found.clear()
            self.found[key] = self._locate(addresses, width, origins)
        return self.found[key]

    def _locate(self, addresses: Array, width: int, origins: Origins) -> tuple[ir.Buffer, Array, Cells]:
        ranks, offsets = addresses >> CLUSTER_RANK_SHIFT, addresses & _OFFSET_MASK
        first, last = bounds(offsets)
        buffer = self.owner(first, last + width, origins)
        _check_alignment(addresses, width, buffer)
        if some(ranks >= self.blocks):
            raise Fault(f"out-of-bounds access to {name_of(buffer)} in block {ranks.max()} of {self.blocks}")
        within = ranks * pitch(buffer) + (offsets - (SHARED_BASE + buffer.offset))
        return buffer, within, Cells(self.bytes, ranks << _WINDOW_SHIFT | offsets, width)

    def spell(self, address: int, width: int, origins: Origins) -> str:
        offset = address & _OFFSET_MASK
        buffer = self.owner(offset, offset + width, origins)
        where = f" of rank {address >> CLUSTER_RANK_SHIFT}" if self.blocks > 1 else ""
        index = f"[{(offset - SHARED_BASE - buffer.offset) // width}]" if width == 8 else ""
        return f"{name_of(buffer)}{index}{where}"

    def owner(self, start: int, end: int, origins: Origins) -> ir.Buffer:
        start, end = start - SHARED_BASE, end - SHARED_BASE
        candidates = [buffer for buffer in self.buffers if buffer in origins] or self.buffers
        for buffer in candidates:
            if buffer.offset <= start and end <= buffer.offset + buffer.size:
                return buffer
        if not candidates:
            raise Fault("out-of-bounds access: this kernel has no shared memory")
        nearest = min(candidates, key=lambda one: max(one.offset - start, end - one.offset - one.size))
        raise Fault(_outside(name_of(nearest), start - nearest.offset, end - nearest.offset, nearest.size))


class GlobalMemory:
    """The caller's own arrays, at their real addresses."""

    def __init__(self, kernel: ir.Kernel, arguments: Mapping[ir.Value, Any]) -> None:
        self.spans: dict[ir.Value, range] = {}
        self.bytes: dict[ir.Value, Array] = {}
        for tensor in kernel.arguments:
            if isinstance(tensor, ir.TensorArgument):
                span = self.spans[tensor] = _span(tensor, arguments)
                # Whole 16-byte cells, for the sake of `view`; the bytes added at each end are never touched.
                size = -(-span.stop // 16) * 16 - span.start // 16 * 16
                self.bytes[tensor] = np.asarray((ctypes.c_uint8 * size).from_address(span.start // 16 * 16))

    def cells(self, addresses: Array, width: int, origins: Origins) -> Cells:
        start, last = bounds(addresses)
        end = last + width
        known = len(origins) == 1 and origins[0] in self.spans
        tensor = origins[0] if known else self._nearest(start, end, origins)
        span = self.spans[tensor]
        if start < span.start or end > span.stop:
            raise Fault(_outside(name_of(tensor), start - span.start, end - span.start, len(span)))
        _check_alignment(addresses, width, tensor)
        return Cells(self.bytes[tensor], addresses - span.start // 16 * 16, width)

    def _nearest(self, start: int, end: int, origins: Origins) -> ir.Value:
        candidates = [tensor for tensor in self.spans if tensor in origins] or list(self.spans)
        if not candidates:
            raise Fault("out-of-bounds access: this kernel has no tensor argument")
        return min(candidates, key=lambda one: max(self.spans[one].start - start, end - self.spans[one].stop))


def _span(tensor: ir.TensorArgument, arguments: Mapping[ir.Value, Any]) -> range:
    address, size = arguments[tensor], tensor.element.itemsize
    shape, strides = ([ir.evaluate(value, arguments) for value in values] for values in (tensor.shape, tensor.strides))
    if 0 in shape:
        return range(16, 16)
    reaches = [(extent - 1) * stride * size for extent, stride in zip(shape, strides, strict=True)]
    return range(address + sum(min(r, 0) for r in reaches), address + sum(max(r, 0) for r in reaches) + size)


def _outside(name: str, start: int, end: int, size: int) -> str:
    return f"out-of-bounds access to {name}: it reaches bytes {start} to {end - 1}, and {name} has {size}"
