"""JAX's arrays."""

from collections.abc import Hashable
from importlib import import_module
from typing import Any

from ...dtypes import any_dtype
from ..dlpack import Export
from ..program import Array, row_major
from .base import Device, NeedsIntegration
from .foreign import DLPack


class Jax(DLPack):
    """An array that is held or described is read through DLPack, as operators and `ws.jit` do.

    The public functions begin by asking for a `signature` or a `view`, and that sends their call to XLA.
    """

    name = "JAX"

    def __init__(self) -> None:
        import_module("warpsmith.integrations.jax")  # a ScaledOperand must be a pytree before `jax.jit` meets one
        self.address = lambda x: 0 if self.is_fake(x) else self.hold(x).array.address

    def is_fake(self, x: Any) -> bool:
        return not isinstance(x, Export) and len(x.devices()) > 1

    def signature(self, x: Any) -> Hashable:
        return (self, x.shape, x.dtype) if self.is_fake(x) else super().signature(self.view(x))

    def hold(self, x: Any) -> Any:
        return x if self.is_fake(x) else super().hold(x)

    def view(self, x: Any) -> Export:
        if not isinstance(x, Export):
            raise NeedsIntegration("a JAX array cannot be sliced without a copy; slice or reshape it yourself", "jax")
        return x

    def device(self, x: Any) -> Device:
        if self.is_fake(x):
            raise NeedsIntegration(
                "a traced or sharded JAX array has no memory of its own; only functions such as `matmul` take one",
                "jax",
            )
        return super().device(x)

    def _describe(self, x: Any) -> Array:
        if self.is_fake(x):
            return Array(0, any_dtype(x.dtype), x.shape, row_major(x.shape))
        return super()._describe(x)


class JaxTracer(Jax):
    def is_fake(self, x: Any) -> bool:
        return True
