"""The loader for cards, types and strides that TMA does not serve: every thread copies its share of each tile."""

from itertools import product
from math import gcd
from typing import Literal

from ..lang import Tensor, Value, copies, join, maximum, minimum, target, thread_index, where
from .scheduler import Ends, Tile
from .shared_tile import BANK_BYTES, SharedTile

_VECTOR_BYTES = 16
_SECTOR_BYTES = 32


class ThreadLoader:
    """Loads tiles of a (rows, K, batch) tensor of any strides, 16 bytes at a time if its type promises that alignment.

    It walks K from the last step to the first. So only `begin` meets a ragged K, and a copy in the mainloop costs one
    comparison. There, rows beyond the edge may hold anything, as they reach only outputs that lie beyond it too.

    Copies go by cp.async where they can. Otherwise they wait in registers between `start` and `land`.
    Only the first `count` of the `threads` may call it, as a small tile has no work for the others.
    """

    def __init__(
        self,
        tensor: Tensor,
        side: Literal["m", "n"],
        tile: SharedTile,
        threads: int,
        may_be_async: bool = True,
        thread: Value | None = None,
    ) -> None:
        """`thread` is this one's number among the `threads`, unless they are the block's first."""
        self.tensor, self.side, self.tile = tensor, side, tile
        self.along_k = tensor.contiguous_mode != 0
        self.transposes = self.along_k != tile.k_major
        size, aligned = tensor.dtype.itemsize, tensor.contiguous_mode in (0, 1) and tensor.alignment >= _VECTOR_BYTES
        # cp.async moves 4 bytes at least, and transposes only by taking one element at a time.
        self.is_async = may_be_async and target().cc >= 80 and (size >= 4 or (aligned and not self.transposes))
        self.vector = _VECTOR_BYTES // size if aligned and not (self.transposes and self.is_async) else 1

        # Neighbouring threads take a run of one line, no longer than coalescing needs. A thread's further copies then
        # tend to be in its own line, at constant distances. A transposing store wants many lines, to spread over banks.
        lines, length = tile.shape if self.along_k else tile.shape[::-1]
        coalesced = (_SECTOR_BYTES if self._wants_many_lines else BANK_BYTES) // size
        run = gcd(length, max(coalesced, (1 << threads.bit_length() >> lines.bit_length()) * self.vector))
        across = run // self.vector
        down = gcd(lines, threads // across)
        self.count = down * across
        thread = thread_index() if thread is None else thread
        own = thread // across, thread % across * self.vector
        further = product(range(0, lines, down), range(0, length, run))
        self.own_row, self.own_k = own if self.along_k else own[::-1]
        self.displacements = [pair if self.along_k else pair[::-1] for pair in further]
        self.own_place = tile.place(self.own_row, self.own_k)
        self.held: list[tuple[Value, int, int, Value]] = []

    @property
    def size_bytes(self) -> int:
        """Of its part of a stage."""
        return self.tile.size_bytes

    @property
    def _wants_many_lines(self) -> bool:
        return self.transposes

    def begin(self, tile: Tile, destination: Value) -> None:
        """Start the tile's last step. Whatever lies beyond an edge arrives as zeros, and so does an empty step."""
        self.aim(tile)
        self.start_ragged(tile.k_end - 1, destination)

    def aim(self, tile: Tile) -> None:
        first_row, batch = tile.operand(self.side)
        matrix, row, k = self.tensor.plane(batch), first_row + self.own_row, tile.k_origin + self.own_k
        self.own, self.k_begin = matrix.at_offset(matrix.layout(row, k)), tile.k_begin
        # An uneven matrix ends with its group, and if it is packed, knows that in bytes.
        ends = Ends() if self.tensor.uneven else tile.ends
        self.rows_left, self.k_left = ends.along(self.side, matrix.shape[0]) - row, ends.along("k", matrix.shape[1]) - k

    def start_ragged(self, step: Value, destination: Value) -> None:
        """Start any step of the tile that it is aimed at, minding every edge."""
        k_left = where(step >= self.k_begin, self.k_left - step * self.tile.shape[1], 0)
        source = self.own.tile(self.tile.shape, (0, step))
        for i, j in self.displacements:
            self._copy(source.at_offset(source.layout(i, j)), self.rows_left - i, k_left - j, destination, i, j)

    def _copy(self, source: Tensor, rows: Value, k: Value, destination: Value, i: int, j: int) -> None:
        """The vector that `source` starts with, where so many `rows` and so much of `k` are left."""
        lines, length = (rows, k) if self.along_k else (k, rows)
        count = where(lines > 0, minimum(maximum(length, 0), self.vector), 0)
        run = source.at(source.layout[int(self.along_k)])
        if self.is_async:
            copies.start(self.tile.at(destination, self.own_place, i, j), 0, run, 0, self.vector, count)
        else:
            self.held.append((destination, i, j, join(run.load(e, 1, e < count) for e in range(self.vector))))

    def start(self, step: Value, destination: Value, share: int = 0, shares: int = 1) -> None:
        """Start one share of the copies of an earlier step. One before the tile's first arrives as zeros."""
        room, count = where(step >= self.k_begin, self.rows_left, 0), len(self.displacements)
        source = self.own.tile(self.tile.shape, (0, step))
        if self.is_async:
            for i, j in self.displacements[share * count // shares : (share + 1) * count // shares]:
                copies.start(self.tile.at(destination, self.own_place, i, j), 0, source, (i, j), self.vector, i < room)
        elif share == 0:  # these have only until the end of the step
            for i, j in self.displacements:
                self.held.append((destination, i, j, source.load((i, j), self.vector, i < room)))

    def land(self) -> None:
        """Store what waits in registers."""
        for destination, i, j, values in self.held:
            for e, piece in enumerate(values if self.transposes else [values]):
                row, k = (i, j + e) if self.along_k else (i + e, j)
                self.tile.at(destination, self.own_place, row, k).store(0, piece)
        self.held = []
