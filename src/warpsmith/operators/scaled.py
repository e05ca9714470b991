"""Quantised operands, whose elements share a scale with the rest of their block."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from enum import Enum
from math import prod
from typing import Any

from ..dtypes import i8, u8
from ..runtime.frameworks import as_view, unpacked
from ..runtime.program import Array
from .operand import DenseTensor, Operand, as_dense, forwarded
from .status import Status
from .tensors import TensorWrapper, to_cutlass_type

ARRAYS = "quantized", "scale", "global_scale", "zeros", "group_index", "order"
"""The fields of a `ScaledOperand` that are tensors."""


class ScaleMode(Enum):
    """The extent of a block, as (batch, outer, K). Outer is M for A and N for B. A plain tuple serves as well."""

    Blockwise1x16 = (1, 1, 16)
    Blockwise1x32 = (1, 1, 32)

    @staticmethod
    def compare(a: Mode, b: Mode) -> bool:
        """Whether they are equal, once the shorter has leading 1s."""
        rank = max(len(a), len(b))
        return _padded(a, rank) == _padded(b, rank)

    @staticmethod
    def numel(mode: Mode) -> int:
        return prod(mode)

    def __len__(self) -> int:
        return len(self.value)

    def __iter__(self) -> Iterator[int]:
        return iter(self.value)

    def __getitem__(self, index: Any) -> Any:
        return self.value[index]

    def __eq__(self, other: object) -> bool:
        return ScaleMode.compare(self, other) if isinstance(other, ScaleMode | tuple) else NotImplemented

    def __hash__(self) -> int:
        return hash(self.value)


Mode = ScaleMode | tuple[int, ...]


class ScaleSwizzleMode(Enum):
    SwizzleNone = 1
    Swizzle32x4x4 = 2
    """Tiles of 128 outer by 4 K blocks, padded to be whole, each stored as 32 x 4 x 4."""


@dataclass(unsafe_hash=True)
class ScaledOperand(Operand):
    """Each value is its `quantized` element times its block's `scale`. Attributes that it lacks are `quantized`'s.

    Scales are ([L,] outer blocks, K blocks) for an A and for a B alike, unless they are swizzled.
    """

    quantized: Any
    scale: Any
    mode: Mode
    swizzle: ScaleSwizzleMode
    _: KW_ONLY
    global_scale: Any = None
    """Multiplies every value. It has one element, or one for each outer index, or is (L, 1): one for each batch."""
    zeros: Any = None
    """Shaped like the scales. Integers give `(element - zero) * scale`, and floats `element * scale + zero`."""
    group_index: Any = None
    """int32 (K,): the block along K that each column belongs to, where blocks are not runs."""
    order: Any = None
    """int32 (K,): the index along K that each stored column stands for, where they were permuted."""
    element: Any = None
    """The elements' type, where `quantized` holds bare bytes. Those of 4 or 2 bits are packed along K, low first."""
    scale_element: Any = None
    """The scales' type, where `scale` holds bare bytes."""
    k_axis: int | None = None
    """The axis of `quantized` that blocks run along, -1 or -2. By default it is whichever a product takes as K."""

    def __post_init__(self) -> None:
        for name in ARRAYS:
            if (given := getattr(self, name)) is not None or name in ARRAYS[:2]:
                setattr(self, name, as_dense(given, name))
        for name in ("element", "scale_element"):
            if (given := getattr(self, name)) is not None:
                setattr(self, name, to_cutlass_type(given, name))
        if self.k_axis not in (None, -1, -2):
            raise ValueError(f"`k_axis` must be -1, -2 or None, not {self.k_axis!r}")
        _check_format(self.mode, self.swizzle)

    def copy(self) -> ScaledOperand:
        copies: dict[str, Any] = {name: DenseTensor(x) for name, x in self.arrays().items()}
        return replace(self, **copies)

    def arrays(self) -> dict[str, Any]:
        """Its tensors as they were given, by field."""
        held = ((name, x.tensor) for name in ARRAYS if (x := getattr(self, name)) is not None)
        return {name: x.runtime_tensor if type(x) is TensorWrapper else x for name, x in held}

    @property
    def traits(self) -> Hashable:
        """All about it but its tensors."""
        return self.mode, self.swizzle, self.element, self.scale_element, self.k_axis

    @property
    def key(self) -> Hashable:
        """With one more bit of the elements' address, as TMA pads fp4 only if it is aligned to 32 bytes."""
        held = (getattr(self, name) for name in ARRAYS)
        return *(None if x is None else x.key for x in held), self.traits, self.quantized.wrapper.data_ptr & 16

    @property
    def T(self) -> ScaledOperand:
        """With its last two axes swapped: a quantised (N, K) weight as a B. The scales stay as they are."""
        stored, k_axis = self.arrays()["quantized"], -1 if self.k_axis == -2 else -2
        if not hasattr(stored, "swapaxes"):
            stored = as_view(stored)
        return self if len(stored.shape) < 2 else replace(self, quantized=stored.swapaxes(-1, -2), k_axis=k_axis)

    mT = T

    def elements(self, name: str = "quantized") -> Array:
        """Where they are, counted one by one."""
        stored: Array = self.quantized.wrapper.array
        if self.element in (None, stored.dtype):
            return stored
        if stored.dtype not in (u8, i8) or self.element.width > 8:
            raise TypeError(
                f"`{name}` is {stored.dtype.name} with `element` {self.element.name}; `element` is for bytes, so "
                "leave it out or view the tensor as uint8"
            )
        stored = stored._replace(dtype=self.element)
        try:
            return stored if self.element.width > 4 else unpacked(stored, 8 // self.element.width, self.k_axis)
        except (ValueError, IndexError):
            raise ValueError(f"`{name}` has several elements to a byte, and must be contiguous along K") from None

    @property
    def shape(self) -> tuple[int, ...]:
        if self.k_axis == -2 and self.element and self.element.width <= 4 and self.quantized.wrapper.dtype in (u8, i8):
            *batch, k, n = self.quantized.wrapper.shape  # JAX's `.T` has no strides that would say so
            return *batch, k * 8 // self.element.width, n
        return self.elements().shape

    @property
    def dtype(self) -> Any:
        return self.element or self.quantized.dtype

    @staticmethod
    def numel_scale(quantized_shape: Sequence[int], mode: Mode, swizzle: ScaleSwizzleMode) -> int:
        """How many scales an operand of (outer, K) or (L, outer, K) has, padding included."""
        if len(quantized_shape) not in (2, 3):
            raise ValueError(
                f"`quantized_shape` must have rank 2 or 3, as ([L,] outer, K), not {tuple(quantized_shape)}"
            )
        _check_format(mode, swizzle)
        batches, outer, k = map(_blocks, _padded(quantized_shape, 3), _padded(mode, 3))
        if swizzle is ScaleSwizzleMode.SwizzleNone:
            return batches * outer * k
        return batches * _blocks(outer, 128) * _blocks(k, 4) * 512

    def check_scale_count(self, name: str, k_axis: int) -> Status:
        """`k_axis` is -1 for an A, and -2 for a B."""
        *batch, rows, columns = self.shape
        shape = (*batch, rows, columns) if k_axis == -1 else (*batch, columns, rows)
        needed, count = self.numel_scale(shape, self.mode, self.swizzle), self.scale.wrapper.numel()
        if count == needed:
            return Status.success()
        return Status.fail(
            f"`{name}` has {count} scales, and needs {needed} for blocks of {tuple(self.mode)} with "
            f"{self.swizzle.name}; `ScaledOperand.numel_scale` gives the count"
        )

    def __getattr__(self, name: str) -> Any:
        return forwarded(self, "quantized", name)


def _check_format(mode: object, swizzle: object) -> None:
    if not (
        isinstance(mode, ScaleMode | tuple)
        and 1 <= len(mode) <= 3
        and all((isinstance(extent, int) or type(extent).__name__ == "SymInt") and extent > 0 for extent in mode)
    ):
        raise ValueError(f"`mode` must be a ScaleMode, or positive (batch, outer, K) extents in a tuple, not {mode!r}")
    if not isinstance(swizzle, ScaleSwizzleMode):
        raise ValueError(f"`swizzle` must be ScaleSwizzleMode.SwizzleNone or .Swizzle32x4x4, not {swizzle!r}")


def _padded(extents: Mode | Sequence[int], rank: int) -> tuple[int, ...]:
    return (1,) * (rank - len(extents)) + tuple(extents)


def _blocks(extent: int, block: int) -> int:
    return -(-extent // block)
