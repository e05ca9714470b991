"""A traced kernel, and what a device needs to launch it."""

from collections.abc import Callable, Sequence
from functools import cached_property
from math import prod
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .. import ir
from ..arch import Arch
from ..dtypes import DType
from ..emit import emit
from . import bundles, cache, nvrtc
from .debug import Debug, Watchdog

Launch = Callable[[int, Sequence[Any]], None]
"""Takes a stream, and for each of the kernel's arguments its address or number. Shapes and strides are fixed."""

LISTED = 2**47
"""In place of a stride, for the axis that runs through a list of matrices. No memory is that large."""
UNEVEN = LISTED + 256
"""The same, where each has a layout of its own."""

_MAX_GRID = (2**31 - 1, 65535, 65535)


class Array(NamedTuple):
    """Where a tensor's elements are. Strides count elements."""

    address: int
    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @property
    def is_listed(self) -> bool:
        return LISTED in self.strides or self.is_uneven

    @property
    def is_uneven(self) -> bool:
        return UNEVEN in self.strides

    def entry(self) -> "Array":
        """Any one of a list's matrices."""
        return self._replace(
            shape=tuple(1 if s == LISTED else n for n, s in zip(self.shape, self.strides, strict=True))
        )

    def reach(self) -> tuple[int, int]:
        """From `address` to its first byte, and to just past its last."""
        if 0 in self.shape:
            return 0, 0
        steps = [(extent - 1) * stride for extent, stride in zip(self.shape, self.strides, strict=True)]
        size = self.dtype.itemsize
        return size * sum(step for step in steps if step < 0), size * (sum(step for step in steps if step > 0) + 1)

    def stand_in(self, offset: int = 0) -> NDArray[Any]:
        """A NumPy array of this layout, for NumPy to reason about. Its address is made up: never read it."""
        size = self.dtype.itemsize
        strides = tuple(stride * size for stride in self.strides)
        # Strings, as NumPy 2.1 crashes on a void type here.
        layout = {"data": (2**60 + offset, True), "typestr": f"|S{size}", "shape": self.shape, "strides": strides}
        return np.asarray(SimpleNamespace(__array_interface__={"version": 3, **layout}))


def row_major(shape: tuple[int, ...], order: tuple[int, ...] = ()) -> tuple[int, ...]:
    """The strides of a packed array, whose axes may lie in another `order`, slowest first."""
    if order:
        return tuple(prod(shape[faster] for faster in order[order.index(axis) + 1 :]) for axis in range(len(shape)))
    return tuple(prod(shape[axis + 1 :]) for axis in range(len(shape)))


class Program:
    """Its source and machine code are made when first asked for."""

    def __init__(self, kernel: ir.Kernel, debug: Debug | None = None) -> None:
        self.kernel = kernel
        self.debug = debug or Debug()

    @cached_property
    def watchdog(self) -> Watchdog | None:
        """None outside debug mode, and for a kernel that waits on no mbarrier."""
        if (seconds := self.debug.seconds()) is None:
            return None
        watchdog = Watchdog(self.kernel, seconds)
        return watchdog if watchdog.sites else None

    @cached_property
    def source(self) -> str:
        return emit(self.watchdog.kernel if self.watchdog else self.kernel)

    @cached_property
    def binary(self) -> nvrtc.Binary:
        return machine_code(self.source, self.kernel.arch)

    @property
    def ptx(self) -> str:
        return nvrtc.ptx(self.source, self.kernel.arch)

    @property
    def resources(self) -> nvrtc.Resources:
        return self.binary.resources

    def bind(self, arguments: Sequence[Array | int | float], resident_blocks: int) -> dict[ir.Value, Any]:
        """A number for every value that a launch provides. Raises ValueError for what the hardware would refuse."""
        kernel = self.kernel
        bound: dict[ir.Value, Any] = {kernel.resident_blocks: resident_blocks}
        for value, given in zip(kernel.arguments, arguments, strict=True):
            if not isinstance(given, Array):
                bound[value] = given
                continue
            assert isinstance(value, ir.TensorArgument)
            if max(given.shape, default=0) >= 2**31:
                raise ValueError(f"`{value.name}` has shape {given.shape}, and an extent must be below 2^31; split it")
            bound[value] = given.address
            bound |= zip(value.shape + value.strides, given.shape + given.strides, strict=True)

        grid = tuple(ir.evaluate(extent, bound) for extent in kernel.grid)
        if grid[0] % kernel.cluster or not all(0 <= n <= most for n, most in zip(grid, _MAX_GRID, strict=True)):
            raise ValueError(
                f"{kernel.name} asks for {grid} blocks; a grid is whole clusters of {kernel.cluster}, up to {_MAX_GRID}"
            )
        if kernel.cooperative and prod(grid) > resident_blocks:
            raise ValueError(
                f"{kernel.name} is cooperative and asks for {prod(grid)} blocks, and the device holds "
                f"{resident_blocks} at once; launch no more than `resident_blocks()`"
            )
        for value in kernel.parameters:
            if isinstance(value, ir.TensorMap):
                _check_tensor_map(value.tensor.name, value.fields(bound))
        return bound


def machine_code(source: str, arch: Arch) -> nvrtc.Binary:
    if bundled := bundles.find(source, arch):
        return bundled
    if bundles.loaded() and not nvrtc.is_installed():
        raise bundles.lacking(f"this kernel for {arch.name}")
    return cache.compiled(source, arch)


def _check_tensor_map(name: str | None, fields: ir.TensorMapFields) -> None:
    strides = fields.byte_strides[1:]
    if 0 in fields.shape:
        raise ValueError(f"`{name}` is empty, and TMA cannot describe an empty tensor")
    if fields.address % 16 or any(stride % 16 or not 0 <= stride < 2**40 for stride in strides):
        raise ValueError(
            f"TMA needs `{name}`'s address and strides to be multiples of 16 bytes, and no stride negative; it starts "
            f"{fields.address % 16} bytes past such an address, with strides of {strides} bytes. Pad or copy it"
        )
