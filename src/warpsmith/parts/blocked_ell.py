"""Blocked-ELL: each row of blocks has its own list of block columns, and its K runs over those alone.

A is then a dense matrix of the blocks that exist. It is B whose steps are looked up.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal

from ..arch import WARP
from ..dtypes import i32
from ..lang import Value, ceil_div, lane_index, loop, maximum, shuffle_xor, variable, where
from .cluster import Share
from .indexed import Indexed
from .loaders import TmaLoader
from .region import Index
from .scheduler import Ends, PersistentScheduler, Tile


@dataclass(frozen=True)
class BlockColumns(Indexed):
    """B, with its K picked in runs by one `row` of a (row of blocks, entry) table."""

    block: tuple[int, int]
    row: Any = None

    @property
    def shape(self) -> tuple[Any, ...]:
        return self.source.shape[0], self.table.shape[1] * self.block[1], self.source.shape[2]

    def for_tile(self, tile: Tile) -> "BlockColumns":
        return replace(self, row=tile.m // self.block[0])

    def look_up(self, position: Value, end: Value | None = None) -> Value:
        """Its index in B. Where there is no block, that is beyond B's edge, and aligned as TMA needs."""
        width, across = self.block[1], ceil_div(self.source.shape[1], self.block[1])
        exists = position < (self.shape[1] if end is None else end)
        column = self.table.load((self.row, position // width), 1, exists)[0]
        return where(exists & (column >= 0) & (column < across), column.to(i32), across) * width + position % width


class BlockColumnLoader(TmaLoader):
    """A step must lie within one block."""

    def __init__(self, matrix: BlockColumns, side: Literal["m", "n"], rows: int, k: int, share: Share) -> None:
        super().__init__(matrix.source, side, rows, k, share)
        self.matrix = matrix

    def boxes(self, tile: Tile, step: Index) -> Iterator[tuple[tuple[Index, Index], tuple[Index, ...]]]:
        position: Any = tile.k_origin + step * self.k
        return super().boxes(tile._replace(k_origin=self.matrix.for_tile(tile).look_up(position)), 0)


class BlockRowScheduler(PersistentScheduler):
    """A row of blocks is a group of rows, whose K ends with the last block that it has. Clusters must lie along N."""

    ragged = "m"

    def __init__(
        self, problem: tuple[Value, ...], tile: tuple[int, int, int], *arguments: Any, columns: BlockColumns
    ) -> None:
        self.table, self.block, (_, n, k, batches) = columns.table, columns.block, problem
        self.pitch = ceil_div(self.block[0], tile[0]) * tile[0]
        super().__init__((self.table.shape[0] * self.pitch, n, k, batches), tile, *arguments)

    def tiles(self) -> Iterator[Tile]:
        (height, width), depth = self.block, self.tile[2]
        for tile in super().tiles():
            row = tile.m // self.pitch
            k = self._length(row) * width
            yield tile._replace(
                m=row * height + tile.m % self.pitch,
                k_end=maximum(ceil_div(k, depth), 1),
                # An empty row's one step lies beyond both operands, where all is zeros.
                k_origin=where(k == 0, self.table.shape[1] * width, 0),
                ends=Ends(m=(row + 1) * height, k=k if width % depth else None),
            )

    def early_steps(self) -> Iterator[tuple[Tile, Value | int]]:
        """None, as the previous kernel may be writing the table."""
        return iter(())

    def _length(self, row: Value) -> Value:
        length = variable(0)
        for entry in loop(lane_index(), self.table.shape[1], WARP):
            length.set(where(self.table[row, entry] >= 0, entry + 1, length))
        for mask in (1, 2, 4, 8, 16):
            length.set(maximum(length, shuffle_xor(length, mask)))
        return length.get()
