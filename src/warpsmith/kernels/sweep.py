"""How the threads of a kernel that is bound by memory share out a (rows, K, batch) matrix, in runs along K."""

from typing import Any, NamedTuple

from ..lang import Divisor, Tensor, Value, ceil_div, join, maximum, thread_index, where
from ..parts.region import Index


class Sweep(NamedTuple):
    length: int
    """Of a run, in elements."""
    across: int
    down: int
    """A block's threads stand so many along K, which is the way that lanes run, and so many down the rows."""
    runs: int
    """That each thread has in flight."""
    vertical: bool = True
    """Whether a thread's runs lie in different rows, or along one."""

    @property
    def threads(self) -> int:
        return self.across * self.down

    @property
    def tile(self) -> tuple[int, int]:
        rows, columns = self.down, self.across * self.length
        return (rows * self.runs, columns) if self.vertical else (rows, columns * self.runs)


class Run(NamedTuple):
    row: Value
    k: Value
    batch: Index

    def load(self, matrix: Tensor, count: int) -> Value:
        """In the widest accesses that the matrix's type allows. Beyond an edge there are zeros."""
        line, room, vector = self._reach(matrix, count)
        return join(line.load(i, vector, i < room) for i in range(0, count, vector))

    def store(self, matrix: Tensor, values: Value) -> None:
        line, room, vector = self._reach(matrix, len(values))
        for i in range(0, len(values), vector):
            line.store(i, values[i : i + vector], i < room)

    def _reach(self, matrix: Tensor, count: int) -> tuple[Tensor, Value, int]:
        rows, columns, _ = matrix.shape
        line = matrix.plane(self.batch).at(matrix.layout[1], matrix.layout[:2](self.row, self.k))
        return line, where(self.row < rows, columns - self.k, 0), min(matrix.vector, count)


class Tiles:
    """Those that cover a shape, in the order of row-major memory. Even an empty matrix has one."""

    def __init__(self, sweep: Sweep, rows: Any, columns: Any, batches: Any) -> None:
        self.sweep = sweep
        self.down, self.across = (Divisor(maximum(n, 1)) for n in map(ceil_div, (rows, columns), sweep.tile))
        self.count = self.across.value * self.down.value * batches

    def runs(self, tile: Value) -> list[Run]:
        """This thread's."""
        sweep, (height, width) = self.sweep, self.sweep.tile
        band, column = divmod(tile, self.across)
        batch, band = divmod(band, self.down)
        row = band * height + thread_index() // sweep.across
        k = column * width + thread_index() % sweep.across * sweep.length
        if sweep.vertical:
            return [Run(row + i * sweep.down, k, batch) for i in range(sweep.runs)]
        return [Run(row, k + i * sweep.across * sweep.length, batch) for i in range(sweep.runs)]


_THREADS = 256
_MOST_RUNS = 4
BUSY_THREADS = 2**17
"""About what a large card holds at once. Until there are so many, another thread is better than another run."""


def plain_sweep(shape: tuple[int, int, int], length: int, sharers: int = 1, by_columns: bool = False) -> Sweep:
    """At least `sharers` threads stand side by side. With `by_columns`, memory is contiguous down the rows."""
    rows, k, batches = shape
    runs = ceil_div(k, length)
    across = max(sharers, 2 if by_columns else min(_power_of_two(runs), 32 if rows >= 8 else _THREADS))
    down = _THREADS // across
    is_large = rows >= _MOST_RUNS * down and rows * runs * batches >= _MOST_RUNS * BUSY_THREADS
    return Sweep(length, across, down, _MOST_RUNS if is_large else 1)


def unaligned_sweep(columns: int, length: int) -> Sweep:
    """For runs of under 16 bytes. Neighbouring lanes take neighbouring ones, so that a warp stores whole sectors."""
    return Sweep(length, 32, _THREADS // 32, min(16 // length, ceil_div(columns, 32 * length)), vertical=False)


def row_sweep(shape: tuple[int, int, int], length: int) -> Sweep:
    """A tile is as wide as the matrix, unless registers cannot hold that."""
    rows, k, batches = shape
    runs = max(ceil_div(k, length), 1)
    each = _MOST_RUNS if rows * runs * batches >= _MOST_RUNS * BUSY_THREADS else 1
    across = min(max(_power_of_two(ceil_div(runs, each)), min(_power_of_two(runs), 32)), 512)
    return Sweep(length, across, max(128 // across, 1), min(ceil_div(runs, across), _MOST_RUNS), vertical=False)


def block_sweep(block: tuple[int, int], length: int) -> Sweep:
    """A tile is one block of a format."""
    return Sweep(length, block[1] // length, block[0] // _MOST_RUNS, _MOST_RUNS)


def _power_of_two(least: int) -> int:
    return 1 << max(least - 1, 0).bit_length()
