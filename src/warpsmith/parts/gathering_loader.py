"""The loader for an operand whose rows, or whose K, a table picks. TMA cannot gather before Blackwell."""

from typing import Literal

from ..lang import Tensor, Value, where
from .indexed import Indexed
from .scheduler import Tile
from .shared_tile import SharedTile
from .thread_loader import ThreadLoader
from .unfolded import Unfolded
from .unfolding_loader import UnfoldingLoader


class GatheringLoader(ThreadLoader):
    """The indexed mode must not be the contiguous one, so copies are as wide as ever. A bad index gives zeros.

    Rows are looked up once for each tile, and K once for each step.
    """

    def __init__(self, matrix: Indexed, side: Literal["m", "n"], tile: SharedTile, threads: int) -> None:
        super().__init__(matrix.source, side, tile, threads)
        self.matrix = matrix
        self.down, self.along = (sorted(set(each)) for each in zip(*self.displacements, strict=True))

    def aim(self, tile: Tile) -> None:
        self.picked = self.matrix.for_tile(tile)
        (first_row, batch), (row_end, k_end, _) = tile.operand(self.side), self.matrix.shape
        plane, row_end = self.tensor.plane(batch), tile.ends.along(self.side, row_end)
        self.k_begin, self.first_k, self.k_end = tile.k_begin, tile.k_origin + self.own_k, tile.ends.along("k", k_end)
        rows = [first_row + self.own_row + i for i in self.down]
        if self.matrix.mode == 0:
            rows, row_end = [self.picked.look_up(row, row_end) for row in rows], self.tensor.shape[0]
        self.rows = {
            i: (plane.at_offset(plane.layout(row, 0)), row_end - row) for i, row in zip(self.down, rows, strict=True)
        }

    def start_ragged(self, step: Value, destination: Value) -> None:
        columns = {j: self.first_k + step * self.tile.shape[1] + j for j in self.along}
        k_end = where(step >= self.k_begin, self.k_end, -(2**30))
        if self.matrix.mode == 1:
            columns, k_end = {j: self.picked.look_up(k, k_end) for j, k in columns.items()}, self.tensor.shape[1]
        for i, j in self.displacements:
            row, rows_left = self.rows[i]
            self._copy(row.at_offset(row.layout(0, columns[j])), rows_left, k_end - columns[j], destination, i, j)

    def start(self, step: Value, destination: Value, share: int = 0, shares: int = 1) -> None:
        if share == 0:
            self.start_ragged(step, destination)


def thread_loader(
    matrix: Tensor | Indexed | Unfolded, side: Literal["m", "n"], tile: SharedTile, threads: int
) -> ThreadLoader:
    if isinstance(matrix, Unfolded):
        return UnfoldingLoader(matrix, side, tile, threads)
    if isinstance(matrix, Indexed):
        return GatheringLoader(matrix, side, tile, threads)
    return ThreadLoader(matrix, side, tile, threads)
