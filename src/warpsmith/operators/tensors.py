"""Tensors and element types, as operators see them."""

from __future__ import annotations

from collections.abc import Hashable
from functools import lru_cache
from math import prod
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, runtime_checkable

from ..dtypes import DType, dtype
from ..runtime.frameworks import BY_TYPE, Device, Framework
from ..runtime.program import Array


@runtime_checkable
class TensorLike(Protocol):
    """An array of any framework. As the annotation of an argument, it asks for a `TensorWrapper`."""

    def __dlpack__(self) -> Any: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...


class _NamesAType(type):
    def __instancecheck__(cls, candidate: object) -> bool:
        try:
            dtype(candidate)
        except TypeError:
            return False
        return True


if TYPE_CHECKING:
    NumericLike: TypeAlias = Any
else:

    class NumericLike(metaclass=_NamesAType):
        """An element type of any framework, or its name. As the annotation of an argument, it asks for a `DType`."""


class UnknownTypeError(KeyError, TypeError):
    """CUTLASS raises KeyError for an element type that it does not know, and the rest of warpsmith TypeError."""

    __str__ = TypeError.__str__  # KeyError's would put the message in quotes


_remembered = lru_cache(typed=True)(dtype)


def to_cutlass_type(like: NumericLike, name: str | None = None) -> DType:
    """The DType that `like` names. `name` is what an error calls it."""
    if isinstance(like, DType):
        return like
    try:
        return _remembered(like) if type(like).__hash__ is not None else dtype(like)
    except TypeError as error:
        raise UnknownTypeError(f"`{name}`: {error}" if name else str(error)) from None


class TensorWrapper:
    """The address, type and layout that a tensor has now. It keeps the tensor alive, and never touches its contents.

    `alignment_bytes` is only recorded: which alignments will do is for each operator to say. `name` is what an error
    calls the tensor. Two wrappers are equal when they show the same memory in the same way.
    """

    __slots__ = (
        "_held", "alignment_bytes", "array", "data_ptr", "dtype", "framework", "key", "runtime_tensor", "shape",
        "stride",
    )  # fmt: skip

    runtime_tensor: Any
    framework: Framework
    array: Array
    data_ptr: int
    dtype: DType
    shape: tuple[int, ...]
    stride: tuple[int, ...]
    key: Hashable
    """Equal for two tensors that differ only in contents, and in address by a multiple of 16 bytes."""

    def __init__(self, tensor: Any, alignment_bytes: int = 16, name: str = "tensor") -> None:
        if type(tensor) is TensorWrapper:
            tensor = tensor.runtime_tensor
        if (framework := BY_TYPE[type(tensor)]) is None:
            raise ValueError(
                f"`{name}` must be a torch, CuPy, NumPy or other DLPack tensor, not {type(tensor).__name__}"
            )
        self.runtime_tensor, self.framework, self.alignment_bytes = tensor, framework, alignment_bytes
        try:
            self._held = held = framework.hold(tensor)
        except (TypeError, ValueError, BufferError) as error:
            raise ValueError(f"`{name}` cannot be read through DLPack: {error}") from error
        try:
            self.array = framework.describe(held, name)
        except TypeError as error:
            raise UnknownTypeError(*error.args) from None
        self.data_ptr, self.dtype, self.shape, self.stride = self.array
        self.key = framework.signature(held), self.data_ptr % 16

    @property
    def device(self) -> Device:
        """Looked up on each use, so that a host tensor follows the simulator's settings. A fake one has none."""
        return self.framework.device(self.runtime_tensor)

    @property
    def is_fake(self) -> bool:
        return self.framework.is_fake(self.runtime_tensor)

    def numel(self) -> int:
        return prod(self.shape)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, TensorWrapper):
            return NotImplemented
        if self.is_fake or other.is_fake:
            return self.runtime_tensor is other.runtime_tensor
        return self.array == other.array

    def __hash__(self) -> int:
        return hash(self.array)

    def __reduce__(self) -> tuple[Any, ...]:
        # A copy of the tensor has an address of its own.
        return TensorWrapper, (self.runtime_tensor, self.alignment_bytes)

    def __repr__(self) -> str:
        return f"TensorWrapper({self.framework.name}, {self.dtype}, shape={self.shape}, stride={self.stride})"


def is_tensor(x: object) -> bool:
    return isinstance(x, TensorWrapper) or BY_TYPE[type(x)] is not None
