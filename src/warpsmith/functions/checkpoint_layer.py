"""The tensors of one layer of a checkpoint: checks that name them, and the few copies that readers need."""

import ctypes
from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..dtypes import DType, f32, i32, i64, u8
from ..errors import either
from ..kernels.sweep import plain_sweep
from ..kernels.unpack import Packing, reciprocals, unpack
from ..lang import TensorType, ceil_div
from ..operators.encodings import run_type
from ..operators.matrices import transposed
from ..operators.plans import Launches, Passed, Targets
from ..operators.quantizing import SIMULATED_SECONDS
from ..runtime.driver import checked
from ..runtime.frameworks import Bare, DLPack, common, wait
from ..runtime.overlap import Argument, Guard
from ..runtime.program import Array
from ..runtime.simulator import Simulator
from .warm import on_current_stream


class Layer:
    def __init__(self, **tensors: Any) -> None:
        """Those that are None are left out."""
        self.tensors = {name: x for name, x in tensors.items() if x is not None}
        self.framework, self.device = common(self.tensors)
        self.arrays = {name: self.framework.describe(x, name) for name, x in self.tensors.items()}
        self.like = next(iter(self.tensors.values()))

    def typed(self, name: str, *allowed: DType) -> Array:
        if name not in self.arrays:
            raise TypeError(f"`{name}` is missing, and this kind of layer has one; pass all of the layer's tensors")
        if (array := self.arrays[name]).dtype not in allowed:
            raise TypeError(f"`{name}` is {array.dtype.name}, and must be {either(allowed)}; pass it as it is stored")
        return array

    def matrix(self, name: str, *allowed: DType) -> tuple[int, int]:
        shape = self.typed(name, *allowed).shape
        if len(shape) != 2 or 0 in shape:
            raise ValueError(f"`{name}` is {shape}, and must be a matrix that is not empty; pass one layer's tensors")
        return shape[0], shape[1]

    def require(self, name: str, shape: tuple[int, ...], reason: str) -> None:
        if self.arrays[name].shape != shape:
            raise ValueError(f"`{name}` is {self.arrays[name].shape}, and must be {shape} {reason}")

    def refuse(self, *names: str, kind: str) -> None:
        for name in self.arrays.keys() & names:
            raise ValueError(f"`{name}` has no meaning for {kind}; check that the tensors are of one layer")

    def sliceable(self, name: str) -> Any:
        """A bare DLPack producer has none of NumPy's methods."""
        x = self.tensors[name]
        return x if hasattr(x, "swapaxes") else self.framework.view(x)

    def integers(self, name: str) -> NDArray[np.int64]:
        """A small table, read to the host."""
        self.typed(name, i32, i64)
        return np.array(self.sliceable(name).tolist(), np.int64)

    def uploaded(self, table: NDArray[Any]) -> Any:
        """As i32."""
        host, result = np.ascontiguousarray(table, np.int32), self._empty(table.shape, i32)
        address, stream = self.framework.address(result), self.framework.stream_getter(self.like)()
        if isinstance(self.device, Simulator):
            ctypes.memmove(address, host.ctypes.data, host.nbytes)
        else:
            with self.device.current() as cu:
                checked(cu.cuMemcpyHtoDAsync(address, host.ctypes.data, host.nbytes, stream))
            wait(self.device, stream)
        return result

    def as_bytes(self, name: str) -> Any | None:
        """A view, where the framework and the strides allow one."""
        if isinstance(self.framework, DLPack | Bare) or self.arrays[name].strides[-1] != 1:
            return None
        return self.tensors[name].view(self._empty((1,), u8).dtype)

    def unpacked(
        self,
        name: str | None,
        packing: Packing,
        shape: tuple[int, int],
        *,
        bits: int = 8,
        turned: bool = False,
        order: Any = None,
    ) -> Any:
        """As `kernels.unpack`, into new bytes. `shape` counts codes. If `turned`, the tensor is stored transposed.

        Without a `name`, every code is the packing's offset.
        """
        self.device.admit(f"this layer, of {prod(shape):,} elements,", prod(shape) * SIMULATED_SECONDS)
        rows, length = shape[0], ceil_div(shape[1] * bits, 8)
        result, source = self._empty((rows, length), u8), self.arrays[name] if name else Array(0, i32, (0, 0), (0, 0))
        out = Array(self.framework.address(result), u8, (rows, length, 1), (length, 1, 0))
        words = TensorType(source.dtype, "rc"), transposed(source) if turned else source
        table = None if order is None else (TensorType(i32, "k", "k"), self.framework.describe(order, "order"))
        sweep = plain_sweep((rows, length, 1), 8, by_columns=turned)._replace(runs=1)
        self._launch(unpack, (sweep, packing, bits), words, table, (run_type(out, "rcl"), out))
        return result

    def reciprocal(self, name: str) -> Any:
        """Of a tensor of one f32."""
        result, vector = self._empty((1,), f32), TensorType(f32, "i", "i")
        addresses = self.arrays[name].address, self.framework.address(result)
        self._launch(reciprocals, (), *((vector, Array(address, f32, (1,), (1,))) for address in addresses))
        return result

    def _empty(self, shape: tuple[int, ...], element: DType) -> Any:
        return self.framework.allocator(shape, element)(self.like)

    def _launch(
        self, kernel: Callable[..., None], constants: tuple[Any, ...], *tensors: tuple[TensorType, Array] | None
    ) -> None:
        launches = Launches(Targets(self.device.arch, self.device.arch))
        launches.add(kernel, *constants, *(x and Passed(x[0], Argument("", i, x[1])) for i, x in enumerate(tensors)))
        launch = on_current_stream(launches, Guard([], [], []), self.framework, self.device, self.like)
        launch(self.like, [x[1].address if x else 0 for x in tensors])
