"""XLA's buffers as arrays that the plain functions take. Their addresses are known only during a `run`."""

from collections.abc import Callable, Hashable
from contextvars import ContextVar
from math import prod
from typing import Any, NamedTuple, NoReturn

from ...dtypes import DType
from ...runtime.frameworks import BY_TYPE, Device, Framework
from ...runtime.program import Array, row_major
from ...runtime.view import View


class Buffer(View):
    def __init__(self, array: Array, device: Device, slot: int | None = None) -> None:
        self.array = array
        """Its address counts from the start of the memory in `slot`."""
        self.device, self.slot = device, slot

    @property
    def axes(self) -> tuple[int, ...]:
        """As they lie in memory, slowest first."""
        return tuple(sorted(range(len(self.shape)), key=lambda axis: -self.array.strides[axis]))

    def __bool__(self) -> NoReturn:
        raise TypeError("an option cannot be a JAX array; under `jax.jit`, make it a static argument")

    def __repr__(self) -> str:
        return f"a JAX array of {self.array.dtype.name} {self.shape}"


class Memory(NamedTuple):
    addresses: list[int]
    """By slot: the operands, and then whatever has been allocated."""
    allocate: Callable[[int], int]
    """From a size in bytes to an address. A function asks first for its results, and then for scratch memory."""
    stream: int = 0


_memory = ContextVar[Memory]("memory")


def run(function: Callable[[], Any], memory: Memory) -> Any:
    token = _memory.set(memory)
    try:
        return function()
    finally:
        _memory.reset(token)


def _address(x: Buffer) -> int:
    """A new array gets its memory only now, as planning makes some just to see whether it can."""
    addresses, allocate, _ = _memory.get()
    if x.slot is None:
        x.slot = len(addresses)
        addresses.append(allocate(prod(x.shape) * x.array.dtype.itemsize))
    return addresses[x.slot] + x.array.address


class _Buffers(Framework):
    name = "JAX"
    address = staticmethod(_address)

    def signature(self, x: Buffer) -> Hashable:
        return self, x.array[1:], x.device

    def device(self, x: Buffer) -> Device:
        return x.device

    def stream_getter(self, x: Buffer) -> Callable[[], int]:
        return lambda: _memory.get().stream

    def allocator(self, shape: tuple[int, ...], element: DType) -> Callable[[Any], Any]:
        return self.permuted_allocator(shape, element, ())

    def permuted_allocator(
        self, shape: tuple[int, ...], element: DType, order: tuple[int, ...]
    ) -> Callable[[Any], Any]:
        array = Array(0, element, shape, row_major(shape, order))
        return lambda like: Buffer(array, like.device)

    def _describe(self, x: Buffer) -> Array:
        return x.array._replace(address=_address(x))


BY_TYPE[Buffer] = _Buffers()
