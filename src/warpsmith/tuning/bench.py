"""A workload's scratch data on the GPU: its layouts, in memory of our own, with enough copies to overflow L2."""

from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..dtypes import DType, u8
from ..functions.placeholders import Placeholder
from ..runtime.cuda import CudaDevice
from ..runtime.device_array import DeviceArray
from ..runtime.frameworks import Bare
from ..runtime.lists import Addresses
from ..runtime.overlap import Argument
from ..runtime.program import LISTED, Array
from ..runtime.timing import copies_to_rotate
from .workload import View, Workload

_ALIGNMENT = 256


class _Place(NamedTuple):
    """Of one slot's buffer, in bytes."""

    start: int
    """From the start of a copy."""
    origin: int
    """From `start` to the array's address."""
    size: int
    """Of the array, or of each entry in a list."""
    entries: int
    """0 unless it is a list."""


class Bench:
    """`close` frees the memory. Outputs are checked in the first copy."""

    def __init__(self, workload: Workload, device: CudaDevice, copies: int | None = None, margin: int = 0) -> None:
        """`margin` is the bytes after each array, in which a stray access shows."""
        self.workload, self.device, self.pool = workload, device, ScratchPool(device)
        arguments = {x.slot: x for x in (*workload.read, *workload.written)}
        self.places: dict[int, _Place] = {}
        sizes, self.pitch = {}, 0
        for slot, (_, _, array) in arguments.items():
            reaches = [x.array.entry().reach() for x in (*workload.read, *workload.written) if x.slot == slot]
            origin = _aligned(-min(low for low, _ in reaches)) + array.address % _ALIGNMENT
            size = _aligned(origin + max(high for _, high in reaches) + margin)
            entries = array.shape[array.strides.index(LISTED)] if array.is_listed else 0
            self.places[slot], sizes[slot] = _Place(self.pitch, origin, size, entries), size * max(entries, 1)
            self.pitch += sizes[slot]

        self.initial = {
            slot: workload.contents(x, sizes[slot] // x.array.dtype.itemsize) for slot, x in arguments.items()
        }
        for table, entries_drawn in workload.tables():
            self.on_host(self.initial)(table)[...] = entries_drawn
        self.copies = copies or copies_to_rotate(device, self.pitch)
        self.memory = DeviceArray((self.copies, self.pitch), u8, device)
        for copy in range(self.copies):
            for slot, contents in self.initial.items():
                self.memory.write(contents, copy * self.pitch + self.places[slot].start)

    def close(self) -> None:
        for memory in (self.memory, *self.pool.buffers):
            memory.free()

    def calls(self, operator: Any) -> list[Callable[[int], None]]:
        """One for each copy. Each takes a stream."""
        plan = operator.plan(self.workload.problem, self.pool, self.device, {x.slot for x in self.workload.written})

        def call(values: list[Any], stream: int) -> None:
            plan(stream, values, stream)

        given = list(enumerate(self.workload.given))
        return [
            partial(call, [self._address(slot, copy) if slot in self.places else x for slot, x in given])
            for copy in range(self.copies)
        ]

    def results(self, run: Callable[[], object]) -> dict[int, NDArray[Any]]:
        """What `run` leaves in the outputs' buffers, which it finds as they first were."""
        slots = [x.slot for x in self.workload.written]
        for slot in slots:
            self.memory.write(self.initial[slot], self.places[slot].start)
        run()
        return {slot: self.memory.read(np.empty_like(self.initial[slot]), self.places[slot].start) for slot in slots}

    def on_host(self, buffers: dict[int, NDArray[Any]]) -> View:
        def view(argument: Argument) -> NDArray[Any]:
            (_, element, shape, strides), place = argument.array, self.places[argument.slot]
            steps = [place.size if stride == LISTED else stride * element.itemsize for stride in strides]
            return np.ndarray(shape, element.numpy, buffers[argument.slot].view(np.uint8), place.origin, steps)

        return view

    def in_torch(self, torch: Any) -> list[View]:
        """One for each copy."""
        whole = _as_tensor(torch, self.memory)

        def view(copy: int, argument: Argument) -> Any:
            _, element, shape, strides = argument.array
            typed = whole.view(getattr(torch, element.numpy_name))
            return typed.as_strided(
                shape, _for_torch(shape, strides), self._offset(argument.slot, copy) // element.itemsize
            )

        return [partial(view, copy) for copy in range(self.copies)]

    def _address(self, slot: int, copy: int) -> int:
        first, place = self.memory.address + self._offset(slot, copy), self.places[slot]
        entries = [Placeholder(Array(first + i * place.size, u8, (), ()), self.device) for i in range(place.entries)]
        return Addresses(entries) if entries else first

    def _offset(self, slot: int, copy: int) -> int:
        return copy * self.pitch + self.places[slot].start + self.places[slot].origin


class ScratchPool(Bare):
    """Lends plans their scratch memory as a caching allocator would: at a fixed address, adding nothing to a graph.

    Its plans run one at a time, and so can share it. They are given their stream in place of an array.
    """

    def __init__(self, device: CudaDevice) -> None:
        self.gpu, self.buffers = device, list[DeviceArray]()

    def stream_getter(self, x: int) -> Callable[[], int]:
        return lambda: x

    def allocator(self, shape: tuple[int, ...], element: DType) -> Callable[[Any], Any]:
        if not self.buffers or self.buffers[-1].size_bytes < shape[0] * element.itemsize:
            self.buffers.append(DeviceArray(shape, element, self.gpu))
        largest = self.buffers[-1]
        return lambda like: largest


def _aligned(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT


def _as_tensor(torch: Any, memory: DeviceArray) -> Any:
    interface = {"version": 2, "shape": (memory.size_bytes,), "typestr": "|u1", "data": (memory.address, False)}
    return torch.as_tensor(SimpleNamespace(__cuda_array_interface__=interface), device=f"cuda:{memory.device.index}")


def _for_torch(shape: tuple[int, ...], strides: tuple[int, ...]) -> list[int]:
    """A problem gives an axis of extent 1 the stride 0. cuBLAS wants that of a packed array, or torch makes a copy."""
    axes = list(zip(shape, strides, strict=True))
    outermost = max(1, *(extent * stride for extent, stride in axes[:2]))
    return [stride if extent > 1 else outermost for extent, stride in axes]
