"""Which elements of the output a warp holds, and in which registers: the contract between mainloops and epilogues."""

from collections.abc import Iterator
from typing import NamedTuple

from ..lang import Tensor, Value, Variable, join, lane_index, unrolled, where
from ..layout import Layout
from .indexed import Indexed, unwrapped
from .scheduler import Ends
from .unfolded import Unfolded

WARP_ROWS = 16
Index = Value | int


def column_offset(j: Index) -> Index:
    """From a lane's first column to its `j`th."""
    return j // 2 * 8 + j % 2


class Region(NamedTuple):
    """One warp's share of the output: `slabs` of 16 rows, `slab_pitch` rows apart, by `columns`.

    Within a slab, register 4j + 2h + c of lane 4r + q holds row 8h + r and column 8j + 2q + c, as in the accumulator
    of every tensor-core instruction.
    """

    row: Value
    column: Value
    batch: Value
    columns: int
    slabs: int = 1
    slab_pitch: int = WARP_ROWS
    ends: Ends = Ends()

    def extent(self, m: Value, n: Value) -> tuple[Value, Value]:
        """Of an `m` x `n` output, as far as this region may touch it."""
        return self.ends.along("m", m), self.ends.along("n", n)

    def lane_row(self, i: Index) -> Value:
        """The `i`th of this lane's rows: two to a slab."""
        return self.row + lane_index() // 4 + (i // 2 * self.slab_pitch + i % 2 * 8)

    def lane_column(self, j: Index) -> Value:
        """The `j`th of this lane's columns: two in every eight."""
        return self.column + lane_index() % 4 * 2 + column_offset(j)

    def pieces(self, width: int) -> Iterator[tuple[Index, Index]]:
        """A traced loop over the runs of `width` columns, and down each one's slabs, which share a row vector."""
        across = self.columns // width
        for piece in unrolled(self.slabs * across):
            yield (piece % self.slabs, piece // self.slabs) if self.slabs > 1 else (0, piece)

    def piece(self, slab: Index, piece: Index, width: int) -> "Region":
        row, column = self.row + slab * self.slab_pitch, self.column + piece * width
        return Region(row, column, self.batch, width, ends=self.ends)


class LaneRow:
    """A lane's `i`th row of a region, in an (M, N, batch) tensor. What lies beyond an edge is zeros, and is not stored.

    Unless columns are indexed, accesses differ from one base by constants, which cost no arithmetic.
    """

    def __init__(self, region: Region, matrix: Tensor | Indexed, i: Index) -> None:
        (tensor, index), (m, self.n) = unwrapped(matrix), region.extent(*matrix.shape[:2])
        plane, row, self.column = tensor.plane(region.batch), region.lane_row(i), region.lane_column(0)
        if index and index.mode == 0:
            row, m = index.look_up(row, m), tensor.shape[0]
        self.columns = index if index and index.mode == 1 else None
        first, end = (0, tensor.shape[1]) if self.columns else (self.column, self.n)
        self.line, self.room = plane.at(plane.layout[1], plane.layout(row, first)), where(row < m, end - first, 0)

    def load(self, j: Index, count: int) -> Value:
        """From the lane's `j`th column on."""
        offset = self._offset(j)
        loaded: Value = self.line.load(offset, count, where=offset < self.room)
        return loaded

    def store(self, j: Index, values: Value) -> None:
        self.line.store(offset := self._offset(j), values, where=offset < self.room)

    def _offset(self, j: Index) -> Index:
        return self.columns.look_up(self.column + column_offset(j), self.n) if self.columns else column_offset(j)


class UnfoldedRow:
    """The same in an `Unfolded` matrix."""

    def __init__(self, region: Region, matrix: Unfolded, i: Index) -> None:
        self.matrix, self.column = matrix, region.lane_column(0)
        self.row = matrix.place(2, region.batch) + matrix.place(0, region.lane_row(i))

    def load(self, j: Index, count: int) -> Value:
        return self.matrix.load(self.row + self.matrix.place(1, self.column + column_offset(j)), count)

    def store(self, j: Index, values: Value) -> None:
        self.matrix.store(self.row + self.matrix.place(1, self.column + column_offset(j)), values)


def lane_row(region: Region, matrix: Tensor | Indexed | Unfolded, i: Index) -> LaneRow | UnfoldedRow:
    return UnfoldedRow(region, matrix, i) if isinstance(matrix, Unfolded) else LaneRow(region, matrix, i)


def lane_vector(matrix: Tensor | Indexed | Unfolded) -> int:
    """How many of its elements a lane can take at once."""
    tensor, index = unwrapped(matrix)
    return 2 if tensor.contiguous_mode == 1 and tensor.vector >= 2 and not (index and index.mode == 1) else 1


class Fragment(NamedTuple):
    """The values of a region of one slab."""

    values: Value
    region: Region

    def inside(self, m: Value, n: Value) -> Value:
        """For each value, whether it lies within an `m` x `n` matrix, and within its group."""
        pairs, (m, n) = self.region.columns // 8, self.region.extent(m, n)
        rows = join(self.region.lane_row(i) < m for i in range(2))
        return rows.view(Layout((2, 2, pairs), (0, 1, 0))) & self.left_of(n)

    def left_of(self, n: Value) -> Value:
        """For each value, whether its column is less than `n`."""
        pairs, room = self.region.columns // 8, n - self.region.lane_column(0)
        return down_columns(join(column_offset(j) < room for j in range(2 * pairs)))


def down_columns(of_columns: Value) -> Value:
    """From a value for each of a lane's columns to one for each of its values in a fragment."""
    return of_columns.view(Layout((2, 2, len(of_columns) // 2), (1, 0, 2)))


class Accumulator(NamedTuple):
    """Each slab holds the region's columns once for each product, side by side. Gating has two products."""

    values: Variable
    region: Region

    def fragments(self, slab: Index, piece: Index, width: int) -> list[Value]:
        """That piece of each product."""
        across = self.region.columns // width
        products = 2 * len(self.values) // (self.region.slabs * self.region.columns)
        return [self.values.chunk((slab * products + p) * across + piece, width // 2) for p in range(products)]
