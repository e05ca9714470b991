"""What we need to know of a framework."""

from collections.abc import Callable, Hashable
from typing import Any

from ...dtypes import DType, any_dtype, dtype
from ..cuda import CudaDevice
from ..program import Array, row_major
from ..simulator import Simulator

Device = CudaDevice | Simulator


class NeedsIntegration(ValueError):
    """An array that cannot simply be run on, as it is being traced, is sharded or wants a gradient.

    A public function hands its call to that package of `integrations`. Anywhere else this is the caller's error.
    """

    def __init__(self, message: str, integration: str) -> None:
        super().__init__(message)
        self.integration = integration

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self.integration)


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

    def view(self, x: Any) -> Any:
        """`x`, as an array that has a `shape` and can be sliced without a copy."""
        return x

    def device(self, x: Any) -> Device:
        raise NotImplementedError

    def is_fake(self, x: Any) -> bool:
        """Whether `x` has a type and a layout but no memory, and therefore no `device`."""
        return False

    def packs(self, element: DType) -> bool:
        """Whether an array of this type holds several elements in a byte."""
        return False

    def is_complex(self, x: Any) -> bool:
        try:
            return self._describe(x).dtype.parts == 2
        except (TypeError, ValueError, RuntimeError, BufferError):  # whoever goes on to use it says what is wrong
            return False

    def is_conjugated(self, x: Any) -> bool:
        """Whether `x` stands for the conjugate of what is stored. Its `signature` does not say."""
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

    def permuted_allocator(
        self, shape: tuple[int, ...], element: DType, order: tuple[int, ...]
    ) -> Callable[[Any], Any] | None:
        """The same, with its axes in that `order`, slowest first. None if the framework's arrays have no strides."""
        return None

    def fresh(
        self, shape: tuple[int, ...], element: DType, order: tuple[int, ...]
    ) -> tuple[Array, Callable[[Any], Any]]:
        """A new result's layout and its allocator: in that `order` if there is one and it can be, or else row-major."""
        permuted = self.permuted_allocator(shape, element, order) if order else None
        array = Array(0, element, shape, row_major(shape, order if permuted else ()))
        return array, permuted or self.allocator(shape, element)

    def describe(self, x: Any, name: str, is_real: bool = True) -> Array:
        """Packed 4-bit elements are counted one by one. A caller that takes complex ones must mind `is_conjugated`."""
        try:
            array = self._describe(x)
            return array._replace(dtype=dtype(array.dtype)) if is_real else array
        except (TypeError, ValueError) as error:
            raise (TypeError if isinstance(error, TypeError) else ValueError)(f"`{name}`: {error}") from None

    def _describe(self, x: Any) -> Array:
        element, size = any_dtype(x.dtype), x.itemsize
        if any(stride % size for stride in x.strides):
            raise ValueError("has strides that are not whole elements; copy it")
        if self.address(x) % size and 0 not in x.shape:
            raise ValueError(f"starts at an address that is no multiple of its elements' {size} bytes; copy it")
        return Array(self.address(x), element, x.shape, tuple(stride // size for stride in x.strides))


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
