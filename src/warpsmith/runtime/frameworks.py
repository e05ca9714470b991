"""Other people's arrays. A framework is imported only by its user: we meet it through the type of an argument."""

import sys
from collections.abc import Callable, Hashable
from functools import cache, partial
from operator import attrgetter
from typing import Any

import numpy as np

from ..dtypes import DType, dtype, e2m1
from . import dlpack
from .cuda import CudaDevice, gpu
from .device_array import DeviceArray
from .driver import checked
from .program import Array, row_major
from .simulator import Simulator, settings

Device = CudaDevice | Simulator


class Framework:
    """`signature`, `address`, the stream getter and the allocator run on every call, so they must be cheap."""

    name: str
    address: Callable[[Any], int]
    shares_stream = True
    """Whether the framework's later work is ordered after a launch on its stream. If not, call `wait` after one."""

    def signature(self, x: Any) -> Hashable:
        """Equal for two arrays that differ in nothing but address and contents."""
        raise NotImplementedError

    def hold(self, x: Any) -> Any:
        """What keeps `x`'s memory in place. It can stand for `x` in `signature`, `address` and `describe`."""
        return x

    def device(self, x: Any) -> Device:
        raise NotImplementedError

    def is_fake(self, x: Any) -> bool:
        """Whether `x` has a type and a layout but no memory, and therefore no `device`."""
        return False

    def packs(self, element: DType) -> bool:
        """Whether an array of this type holds several elements in a byte."""
        return False

    def writable(self, x: Any) -> bool:
        return True

    def require_writable(self, x: Any, name: str) -> None:
        if not self.writable(x):
            raise ValueError(f"`{name}` is read-only, and the result goes there; pass a writable array")

    def refuse_gradient(self, x: Any, name: str) -> None:
        """For a call that stands in for one of the framework's own, where a lost gradient would go unnoticed."""

    def stream_getter(self, x: Any) -> Callable[[], int]:
        """A function that gives the current stream on `x`'s device."""
        return int

    def allocator(self, shape: tuple[int, ...], element: DType) -> Callable[[Any], Any]:
        """A function that makes an uninitialised row-major array, on the device of the array that it is given."""
        raise NotImplementedError

    def describe(self, x: Any, name: str) -> Array:
        """Packed 4-bit elements are counted one by one."""
        try:
            return self._describe(x)
        except (TypeError, ValueError) as error:
            raise (TypeError if isinstance(error, TypeError) else ValueError)(f"`{name}`: {error}") from None

    def _describe(self, x: Any) -> Array:
        element, size = dtype(x.dtype), x.itemsize
        if any(stride % size for stride in x.strides):
            raise ValueError("has strides that are not whole elements; copy it")
        return Array(self.address(x), element, x.shape, tuple(stride // size for stride in x.strides))


class NumPy(Framework):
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


class Torch(Framework):
    name = "torch"

    def __init__(self) -> None:
        self.torch: Any = sys.modules["torch"]
        self.address = self.torch.Tensor.data_ptr
        self.records_gradients = self.torch.is_grad_enabled
        self.element = cache(dtype)

    def signature(self, x: Any) -> Hashable:
        where = x.get_device() if x.is_cuda else (x.device, settings.get())
        return x.shape, x.stride(), x.dtype, where, x.is_neg(), x.requires_grad and self.records_gradients()

    def device(self, x: Any) -> Device:
        if self.is_fake(x):
            raise ValueError("a fake or meta tensor has no memory to run on; it serves only to discover and compile")
        if not (x.is_cuda or x.is_cpu):
            raise ValueError(f"a tensor is on the device '{x.device}'; move it to 'cuda', or 'cpu' for the simulator")
        return gpu(x.get_device()) if x.is_cuda else settings.get()

    def is_fake(self, x: Any) -> bool:
        return bool(x.is_meta)

    def packs(self, element: DType) -> bool:
        return element is e2m1

    def refuse_gradient(self, x: Any, name: str) -> None:
        if x.requires_grad and self.records_gradients():
            raise ValueError(
                f"`{name}` requires a gradient, which warpsmith does not compute; use `torch.no_grad()` or `.detach()`"
            )

    def stream_getter(self, x: Any) -> Callable[[], int]:
        # torch.cuda.current_stream() costs fifty times as much.
        return partial(self.torch._C._cuda_getCurrentRawStream, x.get_device()) if x.is_cuda else int

    def allocator(self, shape: tuple[int, ...], element: DType) -> Callable[[Any], Any]:
        torch, native = self.torch, getattr(self.torch, element.numpy_name)
        # What torch.compile's own code allocates with, at a quarter of new_empty's cost. It uses the current device.
        quickly = getattr(getattr(torch._C._dynamo, "guards", None), "_empty_strided_cuda", None)
        strides, current_device = row_major(shape), getattr(torch._C, "_cuda_getDevice", int)

        def allocate(like: Any) -> Any:
            if quickly and like.is_cuda and like.get_device() == current_device():
                return quickly(shape, strides, native)
            return like.new_empty(shape, dtype=native)

        return allocate

    def _describe(self, x: Any) -> Array:
        if x.is_nested:
            raise ValueError("is a nested tensor; pad it with `.to_padded_tensor(0)`, or pass its parts one by one")
        if x.layout is not self.torch.strided:
            raise ValueError(f"has the layout {x.layout}, and must be dense; call `.to_dense()` on it")
        if x.is_neg():
            raise ValueError("is a lazily negated view; call `.resolve_neg()` on it")
        element = self.element(x.dtype)
        array = Array(self.address(x), element, tuple(x.shape), x.stride())
        return unpacked(array) if element is e2m1 else array


class FakeTorch(Torch):
    def __init__(self) -> None:
        super().__init__()
        # A FakeTensor's data_ptr() is deprecated. Its offset still says how a real one would be aligned.
        self.address = lambda x: x.storage_offset() * x.element_size()

    def signature(self, x: Any) -> Hashable:
        return "fake", super().signature(x)

    def is_fake(self, x: Any) -> bool:
        return True


class CuPy(Framework):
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


class DLPack(Framework):
    """Any other producer, JAX for one. The protocol does not reveal its stream, so we use CUDA's default one."""

    shares_stream = False

    def __init__(self, kind: type) -> None:
        self.name = kind.__module__.partition(".")[0]
        self.address = lambda x: self.hold(x).array.address

    def signature(self, x: Any) -> Hashable:
        export = self.hold(x)
        where = settings.get() if export.gpu_index is None else export.gpu_index
        return self, export.array[1:], export.in_pairs, export.writable, where

    def hold(self, x: Any) -> dlpack.Export:
        return x if isinstance(x, dlpack.Export) else dlpack.Export(x)

    def device(self, x: Any) -> Device:
        index = dlpack.gpu_index(x)
        return settings.get() if index is None else gpu(index)

    def packs(self, element: DType) -> bool:
        return element.width == 4

    def writable(self, x: Any) -> bool:
        return self.hold(x).writable

    def allocator(self, shape: tuple[int, ...], element: DType) -> Callable[[Any], Any]:
        def allocate(like: Any) -> Any:
            namespace: Any = like.__array_namespace__() if hasattr(like, "__array_namespace__") else None
            if hasattr(namespace, element.numpy_name):
                result = namespace.empty(shape, dtype=getattr(namespace, element.numpy_name), device=like.device)
                # Unless 64-bit types are switched on, JAX answers a request for one with a narrower type.
                if self.hold(result).array.dtype is element:
                    return result
            raise TypeError(f"warpsmith cannot make a {type(like).__name__} of {element.name}; pass `out=`")

        return allocate

    def _describe(self, x: Any) -> Array:
        export = self.hold(x)
        return unpacked(export.array) if export.in_pairs else export.array


def unpacked(stored: Array, count: int = 2, axis: int | None = None) -> Array:
    """An array of bytes that each hold `count` elements, as an array of those. They run along an axis of stride 1."""
    axes = range(len(stored.shape))
    if axis is None:
        unit = [(stored.shape[i] > 1, i) for i in axes if stored.strides[i] == 1]
    else:
        unit = [(True, axes[axis])] * (stored.strides[axis] == 1 or stored.shape[axis] <= 1 or 0 in stored.shape)
    if not unit:
        raise ValueError(f"is packed {count} elements to a byte, and needs an axis of stride 1; make it contiguous")
    _, packed = max(unit)
    shape = tuple(extent * count if i == packed else extent for i, extent in enumerate(stored.shape))
    strides = tuple(1 if i == packed else count * stride for i, stride in enumerate(stored.strides))
    return stored._replace(shape=shape, strides=strides)


_KNOWN = {
    "torch.FakeTensor": FakeTorch,
    "torch.Tensor": Torch,
    "cupy.ndarray": CuPy,
    "numpy.ndarray": NumPy,
    "warpsmith.DeviceArray": Bare,
}


class _ByType(dict[type, Framework | None]):
    def __missing__(self, kind: type) -> Framework | None:
        bases = {f"{base.__module__.partition('.')[0]}.{base.__name__}" for base in kind.__mro__}
        found = next((framework() for name, framework in _KNOWN.items() if name in bases), None)
        if found is None and hasattr(kind, "__dlpack__") and hasattr(kind, "__dlpack_device__"):
            found = DLPack(kind)
        self[kind] = found
        return found


BY_TYPE = _ByType()
"""The framework of each type of array; None for any other type."""


def common(arrays: dict[str, Any]) -> tuple[Framework, Device]:
    """The one framework and device of a call's arrays, which are given by name."""
    places: dict[str, tuple[Framework, Device]] = {}
    for name, x in arrays.items():
        framework = BY_TYPE[type(x)]
        if framework is None:
            raise TypeError(f"`{name}` must be a torch, CuPy, NumPy or other DLPack array, not {type(x).__name__}")
        try:
            places[name] = framework, framework.device(x)
        except ValueError as error:
            raise ValueError(f"`{name}`: {error}") from None
    (first, (framework, device)), *others = places.items()
    for name, (other, elsewhere) in others:
        if elsewhere != device:
            raise ValueError(f"`{first}` is on {_place(device)} and `{name}` on {_place(elsewhere)}; move one of them")
        if other.name != framework.name:
            raise TypeError(
                f"`{first}` is a {framework.name} array and `{name}` a {other.name} one, so there is no one stream to "
                "run on; convert one of them with `from_dlpack`, which copies nothing"
            )
    return framework, device


def wait(device: Device, stream: int) -> None:
    """Block until `stream` is idle: the only way to order a launch before work on a stream that we cannot see."""
    if not isinstance(device, Simulator):
        with device.current() as cu:
            checked(cu.cuStreamSynchronize(stream))


def _place(device: Device) -> str:
    return "the host" if isinstance(device, Simulator) else f"GPU {device.index}"
