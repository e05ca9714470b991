"""Summing an operand along K as it passes through shared memory."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Any, Literal

from ..dtypes import f32
from ..lang import Bundle, Divisor, Tensor, Value, ceil_div, join, lane_index, minimum, registers, when
from .fragment_reader import FragmentReader
from .region import WARP_ROWS
from .rows import across_lanes
from .scheduler import Tile
from .shared_tile import SharedTile


@dataclass(frozen=True)
class Summed(Bundle):
    """Which operand is summed, and where to."""

    side: Literal["m", "n"]
    sums: Any
    """(row, split, batch), with a place for each block that has some of a tile's K.

    With a fourth mode, so many of the tiles that have the same operand share its steps, and each has a place too.
    """


class OperandSum:
    """The warps that share a tile take its blocks of 16 rows in turn, so none needs another's sums.

    Every tile of a row has the same A, and only the first few add it up. Likewise for a column and B.
    """

    def __init__(self, summed: Summed, staged: SharedTile, warp: Value, warps: int) -> None:
        self.side, self.staged, self.depth = summed.side, staged, 32 // staged.dtype.itemsize
        self.sums: Tensor = summed.sums
        self.tops = [(warp + i * warps) * WARP_ROWS for i in range(ceil_div(staged.shape[0], WARP_ROWS * warps))]
        last = staged.shape[0] - WARP_ROWS
        self.readers = [FragmentReader(staged, minimum(top, last), self.depth, is_a=True) for top in self.tops]

    @contextmanager
    def over(self, tile: Tile, pitch: int = 1) -> Iterator[Callable[..., None]]:
        """Around a tile's mainloop, which must call what this gives with the operand's address in each stage.

        Tiles that share the work lie `pitch` apart, and must give the step too.
        """
        place, run = (tile.n if self.side == "m" else tile.m) // pitch, self.readers[0].run
        sharers = self.sums.shape[3:]
        is_on_duty = place < sharers[0] if sharers else place == 0
        totals = [registers(f32, 2 * run, fill=0.0) for _ in self.readers]

        def add_stage(start: Value, step: Value | int = 0) -> None:
            with when(divmod(step, Divisor(sharers[0]))[1] == place if sharers else is_on_duty):
                for k in range(0, self.staged.shape[1], self.depth):
                    for reader, total in zip(self.readers, totals, strict=True):
                        values = reader.block(start, 0, k).reinterpret(self.staged.dtype).to(f32)
                        total += values[: 2 * run] + values[2 * run :]

        yield add_stage
        with when(is_on_duty):
            for top, total in zip(self.tops, totals, strict=True):
                self._store(tile, place, top, join(reduce(add, total.chunk(i, run)) for i in range(2)))

    def _store(self, tile: Tile, place: Value, top: Value, own: Value) -> None:
        totals = across_lanes(own, add)
        (first, batch), lane = tile.operand(self.side), lane_index()
        for i, row in enumerate((top + lane // 4, top + lane // 4 + 8)):
            is_wanted = (lane % 4 == 0) & (row < self.staged.shape[0]) & (first + row < self.sums.shape[0])
            at = first + row, tile.earlier_splits, batch, place
            self.sums.store(at[: len(self.sums.shape)], totals[i].to(self.sums.dtype), is_wanted)
