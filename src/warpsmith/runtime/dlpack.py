"""DLPack's capsules: reading those of other producers, and making them for a result that belongs to no framework."""

import ctypes
from ctypes import c_char_p, c_int32, c_int64, c_uint8, c_uint16, c_uint32, c_uint64, c_void_p, py_object
from types import SimpleNamespace
from typing import Any

import numpy as np

from ..dtypes import DType, bf16, boolean, complex64, complex128, e2m1, e2m3, e3m2, e4m3, e5m2, e8m0, f16, f32, f64
from ..dtypes import dtype as named
from .cuda import gpu
from .device_array import DeviceArray
from .driver import checked
from .program import Array, row_major
from .view import View

_CPU, _CUDA, _PINNED, _MANAGED = 1, 2, 3, 13
_LEGACY_DEFAULT_STREAM = 1
_READ_ONLY = 1

_TYPES: dict[tuple[int, int], DType] = {
    **{(0, bits): named(f"i{bits}") for bits in (4, 8, 16, 32, 64)},
    **{(1, bits): named(f"u{bits}") for bits in (8, 16, 32, 64)},
    (2, 16): f16, (2, 32): f32, (2, 64): f64, (4, 16): bf16, (5, 64): complex64, (5, 128): complex128, (6, 8): boolean,
    (10, 8): e4m3, (12, 8): e5m2, (14, 8): e8m0, (15, 6): e2m3, (16, 6): e3m2, (17, 4): e2m1,
}  # fmt: skip
"""By DLDataTypeCode and width."""
_CODES = {element: code for code, element in _TYPES.items()}


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device", c_int32 * 2),
        ("rank", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", ctypes.POINTER(c_int64)),
        ("strides", ctypes.POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("version", c_uint32 * 2),
        ("context", c_void_p),
        ("deleter", c_void_p),
        ("flags", c_uint64),
        ("tensor", _Tensor),
    )


# Prototypes of our own, because the attributes of `ctypes.pythonapi` are shared with every other library.
_capsule_name = ctypes.PYFUNCTYPE(c_char_p, py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, py_object, c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))


def gpu_index(x: Any) -> int | None:
    """The GPU that `x` is on; None for the host."""
    kind, index = x.__dlpack_device__()
    if kind not in (_CPU, _PINNED, _CUDA, _MANAGED):
        raise ValueError(f"an array is on a device of DLPack type {int(kind)}; move it to a CUDA GPU or the host")
    return int(index) if kind in (_CUDA, _MANAGED) else None


class Export(View):
    """One look at a producer's array. Exporting makes CUDA's default stream wait for the work that fills it.

    The capsule is never marked as consumed, so the producer keeps the memory in place until this object is dropped.
    """

    def __init__(self, x: Any) -> None:
        self.producer, self.gpu_index = x, gpu_index(x)
        stream = None if self.gpu_index is None else _LEGACY_DEFAULT_STREAM
        try:
            self.capsule = x.__dlpack__(stream=stream, max_version=(1, 1), copy=False)
        except TypeError:  # a producer from before DLPack 1.0
            self.capsule = x.__dlpack__(stream=stream)
        tensor, self.writable = _opened(self.capsule)
        self.array = _read(tensor)
        self.in_pairs: bool = tensor.lanes == 2
        """Whether `array` counts pairs of 4-bit elements."""

    def tolist(self) -> Any:
        address, element, shape, strides = self.array
        low, high = self.array.reach()
        host = np.empty(high - low, np.uint8)
        if self.gpu_index is None:
            ctypes.memmove(host.ctypes.data, address + low, host.size)
        else:
            with gpu(self.gpu_index).current() as cu:
                checked(cu.cuMemcpyDtoH(host.ctypes.data, address + low, host.size))
        return np.ndarray(shape, element.numpy, host, -low, [step * element.itemsize for step in strides]).tolist()


class Result:
    """A row-major array for any `from_dlpack`. The call that fills it waits, so it is ready on every stream."""

    def __init__(self, shape: tuple[int, ...], dtype: DType, gpu_index: int | None) -> None:
        self.shape, self.dtype, self._gpu_index = shape, dtype, gpu_index
        words = np.dtype(f"{'u' if dtype.parts == 1 else 'c'}{dtype.itemsize}")
        self._memory: Any
        if gpu_index is None:
            self._memory = np.empty(shape, words)
        else:
            owner = DeviceArray(shape, dtype, gpu(gpu_index))
            layout = {"version": 3, "data": (owner.address, False), "typestr": words.str, "shape": shape}
            self._memory = SimpleNamespace(owner=owner, __array_interface__=layout)

    def __dlpack_device__(self) -> tuple[int, int]:
        return (_CPU, 0) if self._gpu_index is None else (_CUDA, self._gpu_index)

    def __dlpack__(
        self, *, stream: Any = None, max_version: Any = None, dl_device: Any = None, copy: bool | None = None
    ) -> Any:
        """NumPy makes the capsule, whose deleter must be in C, and we correct its device and type."""
        if copy or dl_device not in (None, self.__dlpack_device__()):
            raise BufferError("this array can be shared but not copied; take it as it is, and copy that")
        capsule = np.asarray(self._memory).__dlpack__(max_version=max_version)
        tensor, _ = _opened(capsule)
        tensor.device, (tensor.code, tensor.bits) = self.__dlpack_device__(), _CODES[self.dtype]
        return capsule


def _opened(capsule: Any) -> tuple[_Tensor, bool]:
    """Its tensor, and whether that may be written."""
    name = _capsule_name(capsule)
    pointer = _capsule_pointer(capsule, name)
    if name == b"dltensor":
        return _Tensor.from_address(pointer), True
    if name == b"dltensor_versioned" and (versioned := _Versioned.from_address(pointer)).version[0] == 1:
        return versioned.tensor, not versioned.flags & _READ_ONLY
    raise ValueError("its `__dlpack__` must return an unused capsule of DLPack 0.x or 1.x")


def _read(tensor: _Tensor) -> Array:
    element = _TYPES.get((tensor.code, tensor.bits))
    if element is None or (tensor.lanes != 1 and (tensor.bits, tensor.lanes) != (4, 2)):
        raise TypeError(
            f"DLPack's type {tensor.code}, of {tensor.lanes} x {tensor.bits} bits, is not an element type that "
            "warpsmith knows; convert the array"
        )
    axes = range(tensor.rank)
    shape = tuple(tensor.shape[axis] for axis in axes)
    strides = tuple(tensor.strides[axis] for axis in axes) if tensor.strides else row_major(shape)
    return Array((tensor.data or 0) + tensor.byte_offset, element, shape, strides)
