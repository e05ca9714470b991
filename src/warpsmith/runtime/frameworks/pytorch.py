"""torch's tensors."""

import sys
from collections.abc import Callable, Hashable
from functools import cache, partial
from typing import Any

from ...dtypes import DType, any_dtype, e2m1
from ..cuda import gpu
from ..program import Array, row_major
from ..simulator import settings
from .base import Device, Framework, NeedsIntegration, unpacked


class Torch(Framework):
    name = "torch"

    def __init__(self) -> None:
        self.torch: Any = sys.modules["torch"]
        self.address = self.torch.Tensor.data_ptr
        self.records_gradients = self.torch.is_grad_enabled
        self.element = cache(any_dtype)

    def signature(self, x: Any) -> Hashable:
        where = x.get_device() if x.is_cuda else (x.device, settings.get())
        return (
            x.__class__,
            x.shape,
            x.stride(),
            x.dtype,
            where,
            x.is_neg(),
            x.requires_grad and self.records_gradients(),
        )

    def device(self, x: Any) -> Device:
        if self.torch._C._functorch.is_functorch_wrapped_tensor(x):
            raise ValueError("`torch.func` cannot transform warpsmith's calls; use batch axes, and `torch.autograd`")
        if self.is_fake(x):
            what = "a fake or meta tensor, like one that wraps others, has no memory to run on"
            raise NeedsIntegration(f"{what}; it serves only to discover and compile", "pytorch")
        if not (x.is_cuda or x.is_cpu):
            raise ValueError(f"a tensor is on the device '{x.device}'; move it to 'cuda', or 'cpu' for the simulator")
        return gpu(x.get_device()) if x.is_cuda else settings.get()

    def is_fake(self, x: Any) -> bool:
        return bool(x.is_meta) or type(x).__torch_dispatch__ is not self.torch.Tensor.__torch_dispatch__

    def packs(self, element: DType) -> bool:
        return element is e2m1

    def is_conjugated(self, x: Any) -> bool:
        return bool(x.is_conj())

    def refuse_gradient(self, x: Any, name: str) -> None:
        if x.requires_grad and self.records_gradients():
            message = f"`{name}` requires a gradient, which this call cannot give; use `torch.no_grad()` or `.detach()`"
            raise NeedsIntegration(message, "pytorch")

    def stream_getter(self, x: Any) -> Callable[[], int]:
        # torch.cuda.current_stream() costs fifty times as much.
        return partial(self.torch._C._cuda_getCurrentRawStream, x.get_device()) if x.is_cuda else int

    def allocator(self, shape: tuple[int, ...], element: DType) -> Callable[[Any], Any]:
        return self.permuted_allocator(shape, element, ())

    def permuted_allocator(
        self, shape: tuple[int, ...], element: DType, order: tuple[int, ...]
    ) -> Callable[[Any], Any]:
        torch, native = self.torch, getattr(self.torch, element.numpy_name)
        # What torch.compile's own code allocates with, at a quarter of new_empty's cost. It uses the current device.
        quickly = getattr(getattr(torch._C._dynamo, "guards", None), "_empty_strided_cuda", None)
        strides, current_device = row_major(shape, order), getattr(torch._C, "_cuda_getDevice", int)

        def allocate(like: Any) -> Any:
            if quickly and like.is_cuda and like.get_device() == current_device():
                return quickly(shape, strides, native)
            return (
                like.new_empty_strided(shape, strides, dtype=native) if order else like.new_empty(shape, dtype=native)
            )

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

    def permuted_allocator(
        self, shape: tuple[int, ...], element: DType, order: tuple[int, ...]
    ) -> Callable[[Any], Any]:
        native = getattr(self.torch, element.numpy_name)
        if order:
            return lambda like: like.new_empty_strided(shape, row_major(shape, order), dtype=native)
        return lambda like: like.new_empty(shape, dtype=native)


class ShardedTorch(FakeTorch):
    """A DTensor. Its memory is that of its local part."""

    def device(self, x: Any) -> Device:
        raise NeedsIntegration("only products and convolutions take a DTensor; pass its `.to_local()`", "pytorch")
