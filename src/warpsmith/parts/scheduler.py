"""Tile schedulers: which block computes which part of the output, and in what order."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal, NamedTuple

from ..lang import (
    Divisor,
    Value,
    Variable,
    block_count,
    block_index,
    ceil_div,
    loop,
    minimum,
    on_host,
    resident_blocks,
    variable,
    when,
    where,
)
from .cluster import Cluster


class Ends(NamedTuple):
    """Where a tile's group ends, along the axes on which groups differ. Along the others it ends with the tensors."""

    m: Value | None = None
    n: Value | None = None
    k: Value | None = None

    def along(self, axis: str, extent: Value) -> Value:
        return extent if (end := getattr(self, axis)) is None else end


class Tile(NamedTuple):
    m: Value
    """Its first row."""
    n: Value
    """Its first column."""
    batch: Value
    k_begin: Value | int
    """In steps of one pipeline stage."""
    k_end: Value
    earlier_splits: Value | int = 0
    """How many other blocks have the steps before `k_begin`."""
    operand_batches: tuple[Value, Value] | None = None
    """Of A and of B, where they are not the output's."""
    ends: Ends = Ends()
    k_origin: Value | int = 0
    """The element at which step 0 starts."""

    def operand(self, side: Literal["m", "n"]) -> tuple[Value, Value]:
        """The first row and the batch, in A or in B."""
        a_batch, b_batch = self.operand_batches or (self.batch, self.batch)
        return (self.m, a_batch) if side == "m" else (self.n, b_batch)


class Bands:
    """Numbers a grid down a band of `height` rows, then across it, and back across the next band. So the clusters that
    run together cover a near-square, and find most of their operands in L2."""

    def __init__(self, rows: Value, columns: Value, height: Value | int, known_to_host: bool = True) -> None:
        early: Any = on_host if known_to_host else lambda x: x
        divisor: Any = Divisor if known_to_host else early
        self.height, self.columns = height, early(columns)
        self.per_band = divisor(height * self.columns)
        self.last_band = early((rows - 1) // height)
        self.last_height = divisor(rows - self.last_band * height)

    def place(self, number: Value) -> tuple[Value, Value]:
        """Its row and its column."""
        band, in_band = divmod(number, self.per_band)
        short_column, short_row = divmod(in_band, self.last_height)
        is_last = band == self.last_band
        row = band * self.height + where(is_last, short_row, in_band % self.height)
        forward = where(is_last, short_column, in_band // self.height)
        return row, where(band % 2 == 0, forward, self.columns - 1 - forward)


class PersistentScheduler:
    """Each resident cluster takes every so-manyth patch of tiles, in `Bands` of `band` rows, until none is left."""

    NAME = "persistent"
    SPLITS_K = False
    REGISTERS = 0
    """What `combined` needs, in each consumer thread."""
    ragged = ""
    """The axes along which its tiles have `ends`. It reads those from global memory, if there are any."""

    def __init__(
        self, problem: tuple[Value, Value, Value, Value], tile: tuple[int, int, int], cluster: Cluster, band: int
    ) -> None:
        m, n, k, batches = problem
        self.tile, self.cluster, self.band = tile, cluster, band
        self.steps = on_host(ceil_div(k, tile[2]))
        rows, columns = self._patches_over(m, n)
        self.bands = Bands(rows, columns, band)
        self.patches = on_host(rows * columns * batches)
        self.per_batch = Divisor(rows * columns)

    @property
    def needs_warp(self) -> bool:
        """Whether whole warps must run through its `tiles`."""
        return bool(self.ragged)

    @property
    def blocks(self) -> Value:
        """The grid to launch."""
        return minimum(self.patches, resident_blocks() // self.cluster.size) * self.cluster.size

    def tiles(self) -> Iterator[Tile]:
        """A traced loop over this block's tiles.

        Near an edge, a block of a cluster may get one that lies outside.
        """
        for patch in self._own(self.patches):
            yield self._tile(patch)

    def early_steps(self) -> Iterator[tuple[Tile, Value | int]]:
        """Those to bring to L2 while the previous kernel ends. Any more than one would delay the real loads."""
        is_first = variable(True)
        for tile in self.tiles():
            with when(is_first):
                yield tile, tile.k_begin
            is_first.set(False)

    @contextmanager
    def combined(self, accumulator: Variable, tile: Tile, warps: range) -> Iterator[None]:
        """For the consumers, which are `warps`: the block runs where the accumulator holds the sum over all of K."""
        yield

    def _own(self, count: Value) -> Iterator[Value]:
        return loop(block_index() // self.cluster.size, count, block_count() // self.cluster.size)

    def _tile(self, patch: Value) -> Tile:
        batch, in_batch = divmod(patch, self.per_batch)
        return Tile(*self._corner(*self.bands.place(in_batch)), batch, 0, self.steps)

    def _patches_over(self, m: Value, n: Value) -> tuple[Value, Value]:
        return ceil_div(m, self.tile[0] * self.cluster.m), ceil_div(n, self.tile[1] * self.cluster.n)

    def _corner(self, row: Value, column: Value) -> tuple[Value, Value]:
        """Of this block's tile in that patch."""
        down, across = self._position()
        return (row * self.cluster.m + down) * self.tile[0], (column * self.cluster.n + across) * self.tile[1]

    def _position(self) -> tuple[Value | int, Value | int]:
        return self.cluster.position()
