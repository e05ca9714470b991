"""Arrays that say where they are, and nothing more."""

import sys
from collections.abc import Callable, Hashable
from operator import attrgetter
from typing import Any

import numpy as np

from ...dtypes import DType
from ..cuda import gpu
from ..device_array import DeviceArray
from ..program import Array
from ..simulator import settings
from .base import Device, Framework


class _Transposing(Framework):
    def permuted_allocator(
        self, shape: tuple[int, ...], element: DType, order: tuple[int, ...]
    ) -> Callable[[Any], Any]:
        allocate, back = (
            self.allocator(tuple(shape[axis] for axis in order), element),
            tuple(np.argsort(order).tolist()),
        )
        return lambda like: allocate(like).transpose(back)


class NumPy(_Transposing):
    name = "NumPy"
    address = attrgetter("ctypes.data")

    def signature(self, x: Any) -> Hashable:
        return x.shape, x.strides, x.dtype, x.flags.writeable, settings.get()

    def device(self, x: Any) -> Device:
        return settings.get()

    def writable(self, x: Any) -> bool:
        return bool(x.flags.writeable)

    def allocator(self, shape: tuple[int, ...], element: DType) -> Callable[[Any], Any]:
        return lambda like: np.empty(shape, element.numpy)


class CuPy(_Transposing):
    name = "CuPy"
    address = attrgetter("data.ptr")

    def __init__(self) -> None:
        self.cupy: Any = sys.modules["cupy"]

    def signature(self, x: Any) -> Hashable:
        return x.shape, x.strides, x.dtype, x.data.device_id

    def device(self, x: Any) -> Device:
        return gpu(x.data.device_id)

    def stream_getter(self, x: Any) -> Callable[[], int]:
        current_stream, index = self.cupy.cuda.get_current_stream, x.data.device_id
        return lambda: current_stream(index).ptr

    def allocator(self, shape: tuple[int, ...], element: DType) -> Callable[[Any], Any]:
        def allocate(like: Any) -> Any:
            with like.device:
                return self.cupy.empty(shape, element.numpy)

        return allocate


class Bare(Framework):
    name = "DeviceArray"
    address = attrgetter("address")

    def signature(self, x: DeviceArray) -> Hashable:
        return x.shape, x.dtype, x.device

    def device(self, x: DeviceArray) -> Device:
        return x.device

    def allocator(self, shape: tuple[int, ...], element: DType) -> Callable[[Any], Any]:
        return lambda like: DeviceArray(shape, element, like.device)

    def _describe(self, x: DeviceArray) -> Array:
        return Array(x.address, x.dtype, x.shape, x.strides)
