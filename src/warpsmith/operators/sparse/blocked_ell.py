"""A Blocked-ELL matrix, and the product that it poses."""

from dataclasses import dataclass, field
from typing import Any

from ...dtypes import is_number
from ...parts.region import WARP_ROWS
from ...runtime.frameworks import outline
from ...runtime.overlap import Argument
from ..matrices import batched
from ..offers import OFFERS
from ..problem import GemmProblem
from ..tables import Groups, Size, check_table_type
from .operand import Parts, SparseOperand

_VECTOR_BYTES = 16


@dataclass(frozen=True, eq=False)
class BlockedEll(SparseOperand):
    """An (M, `k`) matrix of equal blocks, as cuSPARSE stores it. It holds the arrays themselves, and not copies."""

    values: Any
    """(M, entries x block width): each row's blocks side by side."""
    columns: Any
    """(rows of blocks, entries), int32 or int64: each block's column, counted in blocks, or -1 where there is none."""
    k: int
    block: tuple[int, int] = field(init=False)

    def __post_init__(self) -> None:
        values, columns = (outline(x, name) for name, x in self.arrays().items())
        check_table_type(Argument("columns", 0, columns))
        if not (is_number(self.k) and self.k % 1 == 0 and self.k > 0):
            raise ValueError(f"`k` is the width of the whole matrix, and must be a positive int, not {self.k!r}")
        is_grid = len(values.shape) == len(columns.shape) == 2 and 0 not in values.shape + columns.shape
        if not is_grid or any(size % count for size, count in zip(values.shape, columns.shape, strict=True)):
            raise ValueError(
                f"`values` is {values.shape} and `columns` is {columns.shape}. Both must be matrices that are not "
                "empty, with a whole block of `values` for each entry of `columns`; pad with zeros and with -1"
            )
        block = tuple(size // count for size, count in zip(values.shape, columns.shape, strict=True))
        if block[1] * values.dtype.itemsize % _VECTOR_BYTES:
            raise ValueError(
                f"the blocks of `values` are {block}, and their width must be a multiple of {_VECTOR_BYTES} bytes; "
                "use wider blocks"
            )
        vars(self).update(k=int(self.k), block=block, shape=(values.shape[0], int(self.k)))

    def arrays(self) -> dict[str, Any]:
        return {"values": self.values, "columns": self.columns}

    def problem(self, dense: GemmProblem, parts: Parts) -> GemmProblem:
        values, b = parts["values"], dense.b
        if dense.encodings or (values.array.dtype, b.array.dtype) not in OFFERS:
            raise TypeError(f"`a` is Blocked-ELL, so neither it nor `{b.label}` may be quantised; dequantise them")
        if dense.size[3] != 1 or dense.groups or dense.indices or b.array.is_listed:
            raise ValueError(
                f"`a` is Blocked-ELL, so `{b.label}` must be one matrix, and nothing may be grouped or indexed; "
                "put a batch side by side along N"
            )
        if self.block[0] % WARP_ROWS and dense.graph.reduces:
            raise ValueError(f"`epilogue` reduces, so the height of `a`'s blocks must be a multiple of {WARP_ROWS}")
        packed = dense.a._replace(array=batched("a", values.array, (), (values.array.shape[0], values.array.shape[1])))
        return dense.extended(
            BlockedEllProblem, a=packed, groups=Groups("m"), columns=parts["columns"], block=self.block
        )


@dataclass(frozen=True, kw_only=True)
class BlockedEllProblem(GemmProblem):
    """`a` has the blocks that exist, so its K is not the weight's. Each row of blocks is a group."""

    columns: Argument
    block: tuple[int, int]

    @property
    def likely_sizes(self) -> list[Size]:
        return [(self.block[0], *self.size[1:3], self.columns.array.shape[0])]

    @property
    def tables(self) -> list[Argument]:
        return [self.columns]
