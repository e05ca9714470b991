"""A matrix that keeps two of every four elements along K, and the product that it poses."""

from collections.abc import Hashable
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from math import prod
from typing import Any

from ...dtypes import bf16, f16, i8, i32, u8
from ...formats import FP8, Format
from ...kernels.compress import Elements
from ...parts.two_four.matrix import metadata_shape
from ...runtime.frameworks import outline
from ...runtime.overlap import Argument
from ...runtime.program import Array
from ..encodings import describe
from ..matrices import batched
from ..problem import GemmProblem
from ..scaled import ScaledOperand
from ..tables import Size
from .operand import Parts, SparseOperand

VERSION = 1
_BARE = bf16, f16, i8, u8, *FP8


@dataclass(frozen=True, kw_only=True)
class TwoFourProblem(GemmProblem):
    """Its `a` is the kept elements: (M, K / 2, batch)."""

    metadata: Argument
    paired: bool

    @cached_property
    def size(self) -> Size:
        (m, kept), (n, _) = map(self._extents, (self.a, self.b))
        return m, n, 2 * kept, prod(self.a.array.shape[2:])

    @property
    def parts(self) -> list[Argument]:
        return [*super().parts, self.metadata]

    def stacked(self) -> None:
        """Each batch's metadata ends with a whole patch."""


@dataclass(frozen=True, eq=False)
class Compressed(SparseOperand):
    """A 2:4 sparse (..., M, K) matrix, for `matmul`'s `a`. `compress` makes one, and its fields rebuild it."""

    values: Any
    """(..., M, K / 2): an array, or a `ScaledOperand` whose blocks count the kept elements."""
    metadata: Any
    """int32 (..., ceil(M / 16), 32 * ceil(K / 64)), with their positions."""
    _: KW_ONLY
    paired: bool = False
    """Whether each eight columns are stored in the order 0, 2, 4, 6, 1, 3, 5, 7."""
    version: int = VERSION
    """Of the layout."""

    def __post_init__(self) -> None:
        if self.version != VERSION:
            raise ValueError(f"`version` is {self.version!r}, and this release reads only {VERSION}; upgrade warpsmith")

    @property
    def shape(self) -> tuple[int, ...]:  # type: ignore[override]
        *others, kept = elements_of(self.values, "values", self.paired)[0].shape
        return *others, 2 * kept

    @property
    def scaled(self) -> ScaledOperand | None:
        return self.values if isinstance(self.values, ScaledOperand) else None

    def arrays(self) -> dict[str, Any]:
        held = {f"values.{name}": x for name, x in self.values.arrays().items()} if self.scaled else None
        return (held or {"values": self.values}) | {"metadata": self.metadata}

    @property
    def traits(self) -> Hashable:
        return Compressed, self.paired, self.scaled and (self.values.traits, *self.values.arrays())

    def stand_in(self, label: str, parts: Parts) -> Argument:
        (_, slot, values), *_ = parts.values()
        self.check(label, parts["metadata"])
        return Argument(label, slot, values._replace(shape=self.shape))

    def check(self, label: str, metadata: Argument) -> None:
        values, _ = elements_of(self.values, f"{label}.values", self.paired)
        *batch, m, k = self.shape
        check_columns(k, self.paired, f"`{label}.values` is {values.shape}, so K is {k}")
        if self.scaled and (block := 2 * self.values.mode[-1]) < k:
            check_columns(block, self.paired, f"`{label}` has a scale for every {block} columns")
        if (metadata.array.dtype, metadata.array.shape) != (i32, wanted := (*batch, *metadata_shape(m, k))):
            raise ValueError(
                f"`{metadata.label}` is {metadata.array.shape} of {metadata.array.dtype.name}, and for values of "
                f"{values.shape} it must be {wanted} of i32, as `compress` made it"
            )

    def problem(self, dense: GemmProblem, parts: Parts) -> GemmProblem:
        (a, b), (_, _, k, batches), batch = (dense.a, dense.b), dense.size, self.shape[:-2]
        if b.label in dense.indices or dense.is_permuted:
            raise ValueError(f"`{a.label}` is sparse, so `{b.label}` cannot be gathered or reordered; do that first")
        if self.paired and isinstance(kind := dense.kinds[b.label], Format) and (kind.indexed or kind.block[1] % 8):
            raise ValueError(
                f"`{a.label}` is paired, so each 8 columns of `{b.label}` must share a scale; dequantise it"
            )
        if dense.controls.precision == "int4":
            raise ValueError(f"`precision` is 'int4', which a sparse `{a.label}` lacks; compress a ScaledOperand")
        if dense.is_empty or k == 0:
            return dense
        if prod(batch) not in (1, batches):
            raise ValueError(f"`{a.label}` has a batch of {batch}, which must be the product's or one matrix")
        label, _, words = metadata = parts["metadata"]
        words = batched(label, words, batch if prod(batch) > 1 else (*batch, batches), metadata_shape(*self.shape[-2:]))
        rows, length, *others = a.array.shape
        kept = a._replace(array=a.array._replace(shape=(rows, length // 2, *others)))
        return dense.extended(TwoFourProblem, a=kept, metadata=metadata._replace(array=words), paired=self.paired)


def elements_of(x: Any, label: str, paired: bool) -> tuple[Array, Elements]:
    """Of a matrix that is compressed or is to be, counted one by one. Raises for what cannot be."""
    if isinstance(x, ScaledOperand):
        (_, _, array), (form, parts) = describe(x, label, -1, 0, 1)
        for name in parts.keys() & {"zeros", "group_index", "order"}:
            raise ValueError(f"`{label}` has `{name}`, which a sparse matrix cannot; quantise it without")
    else:
        form = Format((array := outline(x, label)).dtype, array.dtype.width)
        if array.dtype not in _BARE:
            raise TypeError(f"`{label}` is {array.dtype.name}, and must be bf16, f16, int8, uint8 or fp8; convert it")
    if len(array.shape) < 2:
        raise ValueError(f"`{label}` is {array.shape}, and must be a matrix, or a batch of them")
    if form.bits < 4 or (paired and form.bits != 4):
        taken = "`paired` is for 4" if paired else "a sparse matrix takes 4, 8 or 16"
        raise TypeError(f"`{label}` has elements of {form.bits} bits, and {taken}")
    return array, Elements(form.element, form.bits, paired)


def check_columns(k: int, paired: bool, what: str) -> None:
    if k % (group := 8 if paired else 4):
        raise ValueError(f"{what}, which must be a multiple of {group}; pad the matrix with zeros")
