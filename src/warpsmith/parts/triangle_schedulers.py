"""Schedulers for a result that is a triangle, and for an A that is one."""

from collections.abc import Iterator
from math import lcm
from typing import Any

from ..dtypes import f32, i32
from ..lang import Value, block_count, block_index, ceil_div, constant, loop, math, minimum, on_host, when, where
from .grouped_scheduler import Spans
from .scheduler import PersistentScheduler, Tile


class Triangular(PersistentScheduler):
    """It changes which tiles there are, and leaves the sharing of them to the scheduler that it is mixed into."""

    LOWER = True

    @property
    def patch(self) -> tuple[int, int]:
        return self.tile[0] * self.cluster.m, self.tile[1] * self.cluster.n


class TriangleBands:
    """As `Bands`, for a triangle of `size` squares to a side, each of which is `down` x `across` patches.

    A band is a rectangle, which is numbered down each column, and then the small triangle on the diagonal.
    """

    def __init__(self, size: Value, down: int, across: int, height: int, lower: bool) -> None:
        self.size, self.down, self.across, self.height, self.lower = size, down, across, height, lower

    @property
    def count(self) -> Value:
        return _above(self.size) * (self.down * self.across)

    def place(self, number: Value) -> tuple[Value, Value]:
        square, patch = divmod(number, self.down * self.across)
        top = _row_of(square) // self.height * self.height
        height, in_band = minimum(self.size - top, self.height), square - _above(top)
        at_diagonal = where(in_band < top * height, -1, in_band - top * height)
        across, down = divmod(in_band, height)
        short_row = _row_of(where(at_diagonal < 0, 0, at_diagonal))
        row = top + where(at_diagonal < 0, down, short_row)
        column = where(at_diagonal < 0, across, top + at_diagonal - _above(short_row))
        row, column = (row, column) if self.lower else (column, row)
        return row * self.down + patch % self.down, column * self.across + patch // self.down


def _above(row: Value) -> Value:
    """How many squares a lower triangle has above that row."""
    return row * (row + 1) // 2


def _row_of(number: Value) -> Value:
    """In a lower triangle, numbered row by row. The root, even an inexact one, gives that row or the next."""
    guess = math.sqrt(2 * number.to(f32)).to(i32)
    return guess - (_above(guess) > number)


class TriangleScheduler(Triangular):
    """Only the patches that meet one triangle of a square result. One side of a patch must divide the other."""

    def __init__(self, problem: tuple[Value, Value, Value, Value], *arguments: Any, **others: Any) -> None:
        super().__init__(problem, *arguments, **others)
        self.bands: Any = self._triangle(problem[0])
        self.bands.size = on_host(self.bands.size)

    def _triangle(self, n: Value) -> Any:
        side = max(self.patch)
        return TriangleBands(ceil_div(n, side), side // self.patch[0], side // self.patch[1], self.band, self.LOWER)

    def _patches_over(self, m: Value, n: Value) -> tuple[Value, Value]:
        return self._triangle(m).count, constant(1, i32)

    def _bands_of(self, spans: Spans, rows: Value, columns: Value) -> Any:
        """A group's own."""
        return self._triangle(spans["m"][1])


class ShortKScheduler(Triangular):
    """A tile's K ends with its block of A's diagonal, or starts there.

    The longest tiles go first, and every other wave is dealt backwards. So a cluster that had one wave's longest gets
    the next one's shortest, and all finish together with no counter to share.
    """

    def __init__(self, problem: tuple[Value, Value, Value, Value], *arguments: Any) -> None:
        super().__init__(problem, *arguments)
        self.rows = self._patches_over(*problem[:2])[0]

    def _own(self, count: Value) -> Iterator[Value]:
        own, clusters = block_index() // self.cluster.size, block_count() // self.cluster.size
        for wave in loop(ceil_div(count, clusters)):
            patch = wave * clusters + where(wave % 2 == 0, own, clusters - 1 - own)
            with when(patch < count):
                yield patch

    def _corner(self, row: Value, column: Value) -> tuple[Value, Value]:
        return super()._corner(self.rows - 1 - row if self.LOWER else row, column)

    def _tile(self, patch: Value) -> Tile:
        tile = super()._tile(patch)
        begin, end = diagonal_steps(tile, lcm(self.patch[0], self.tile[2]), self.tile[2])
        return tile._replace(k_end=minimum(end, self.steps)) if self.LOWER else tile._replace(k_begin=begin)


def diagonal_steps(tile: Tile, side: int, depth: int) -> tuple[Value, Value]:
    """Where a tile's rows meet the diagonal, in blocks of `side`, for steps of that `depth`."""
    begin = tile.m // side * (side // depth)
    return begin, begin + side // depth
