"""Tiles by cp.async, for cards that have no TMA."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext

from ...dtypes import u32
from ...lang import Tensor, Value, copies, loop, maximum, minimum, shared, sync_block, thread_index, when, where
from ...layout import Layout
from ..region import Index
from ..shared_tile import SharedTile
from .loaders import Pages
from .scheduler import Tiling, Work

_VECTOR = 8
_ACROSS = 4
"""The fewest threads that share a row. A head's size, rounded up, is whole turns of theirs."""

Places = Callable[[Value], tuple[Value, Index, Index, Value]]
"""From a tile's row to its position, its head, its batch and whether it exists."""


class Copier:
    """Stages of a tile's rows. They are padded by 16 bytes, which spreads them over the banks."""

    def __init__(self, tensor: Tensor, rows: int, size: int, stages: int = 1) -> None:
        self.tensor, self.rows, self.size, self.count = tensor, rows, size, stages
        self.stages = shared(tensor.dtype, (size + _VECTOR, rows, stages), name=f"{tensor.name}_shared")
        self.tile = SharedTile(tensor.dtype, Layout((rows, size), (size + _VECTOR, 1)))
        self.turned = SharedTile(tensor.dtype, Layout((size, rows), (1, size + _VECTOR)))
        """For a product that sums over its rows."""

    @staticmethod
    def size_bytes(rows: int, size: int) -> int:
        return 2 * rows * (size + _VECTOR)

    def stage(self, step: Index = 0) -> Value:
        address: Value = self.stages[:, :, step % self.count].address
        return address

    def start_run(self, position: Value, end: Value, head: Index, batch: Index, threads: int) -> None:
        """Of the rows from that position on, with zeros from the `end`."""
        self._start(lambda row: (position + row, head, batch, position + row < end), 0, threads)

    def _start(self, places: Places, step: Index, threads: int, start: Index = 0) -> None:
        """What does not exist arrives as zeros. `start` is the element that a row starts at."""
        tensor, across = self.tensor, max(_ACROSS, threads // self.rows)
        column = thread_index() % across * _VECTOR
        for down in range(0, self.rows, threads // across):
            row = down + thread_index() // across
            position, head, batch, exists = places(row)
            line = tensor.at(tensor.layout[1], tensor.layout(position, start + column, head, batch))
            room = where(exists, tensor.shape[1] - start - column, 0)
            for along in range(0, self.size, across * _VECTOR):
                with when(column < self.size - along) if along + across * _VECTOR > self.size else nullcontext():
                    count = minimum(maximum(room - along, 0), _VECTOR)
                    copies.start(self.stages, (column + along, row, step % self.count), line, along, _VECTOR, count)


class KeyCopier(Copier):
    """Two stages of a step's keys, or of its values, which may be `sliced`."""

    def __init__(self, cache: Tensor, size: int, tiling: Tiling, table: Tensor | None, sliced: bool = False) -> None:
        self.tiling, self.pages, self.sliced = tiling, table and Pages(table, cache, tiling), sliced
        super().__init__(cache, tiling.keys, size, stages=2)

    def start(self, work: Work, step: Index, threads: int) -> None:
        """What is not among the work's keys arrives as zeros."""

        def places(row: Value) -> tuple[Value, Index, Index, Value]:
            position, batch, exists = self._place(work, work.top - (step + 1) * self.rows, row)
            return position, work.kv_head, batch, exists

        self._start(places, step, threads, work.slice * self.size if self.sliced else 0)

    def _place(self, work: Work, first: Value, row: Value) -> tuple[Value, Index, Value]:
        if not self.pages:
            return work.kv_origin + first + row, work.kv_batch, first + row >= work.low
        start, page = self.pages.corner(work, first + row - row % self.tiling.run)
        position = start + row % self.tiling.run
        return position, page, (position >= 0) & (page.to(u32) < self.tensor.shape[3].to(u32))


class KeyRing:
    """Each step's tiles are copied while the step before is multiplied. All of the block's `threads` take part."""

    def __init__(self, copiers: Sequence[KeyCopier], threads: int) -> None:
        self.copiers, self.threads = copiers, threads

    def start(self, work: Work, step: Index = 0) -> None:
        for copier in self.copiers:
            copier.start(work, step, self.threads)
        copies.commit()

    def steps(self, work: Work) -> Iterator[Value]:
        """A traced loop, once the first step has been started."""
        for step in loop(work.steps):
            copies.wait()
            sync_block()  # this stage is full, and everyone has read the other
            with when(step + 1 < work.steps):
                self.start(work, step + 1)
            yield step
