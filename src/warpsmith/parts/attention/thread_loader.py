"""Keys and values by cp.async, for cards that have no TMA."""

from ...dtypes import u32
from ...lang import Tensor, Value, copies, maximum, minimum, shared, thread_index, where
from ...layout import Layout
from ..region import Index
from ..shared_tile import SharedTile
from .loaders import Pages
from .scheduler import Tiling, Work

_VECTOR = 8
_ACROSS = 4
"""The threads that share a key. A head's size, rounded up, is whole turns of theirs."""


class KeyCopier:
    """Two stages of a step's keys, or of its values. Rows are padded by 16 bytes, which spreads them over the banks."""

    def __init__(self, cache: Tensor, size: int, tiling: Tiling, table: Tensor | None, k_major: bool) -> None:
        self.cache, self.size, self.tiling, self.pages = cache, size, tiling, table and Pages(table, cache, tiling)
        pitch, order = size + _VECTOR, 1 if k_major else -1
        self.stages = shared(cache.dtype, (pitch, tiling.keys, 2), name=f"{cache.name}_shared")
        self.tile = SharedTile(cache.dtype, Layout((tiling.keys, size)[::order], (pitch, 1)[::order]))

    def stage(self, step: Index) -> Value:
        address: Value = self.stages[:, :, step % 2].address
        return address

    def start(self, work: Work, step: Index, threads: int) -> None:
        """What is not among the work's keys arrives as zeros."""
        cache, keys, column = self.cache, self.tiling.keys, thread_index() % _ACROSS * _VECTOR
        first = 0 if self.tile.k_major else work.slice * self.size
        for down in range(0, keys, threads // _ACROSS):
            row = down + thread_index() // _ACROSS
            position, batch, exists = self._place(work, work.top - (step + 1) * keys, row)
            line = cache.at(cache.layout[1], cache.layout(position, first + column, work.kv_head, batch))
            room = where(exists, cache.shape[1] - first - column, 0)
            for along in range(0, self.size, _ACROSS * _VECTOR):
                count = minimum(maximum(room - along, 0), _VECTOR)
                copies.start(self.stages, (column + along, row, step % 2), line, along, _VECTOR, count)

    def _place(self, work: Work, first: Value, row: Value) -> tuple[Value, Index, Value]:
        if not self.pages:
            return work.kv_origin + first + row, work.kv_batch, first + row >= work.low
        start, page = self.pages.corner(work, first + row - row % self.tiling.run)
        position = start + row % self.tiling.run
        return position, page, (position >= 0) & (page.to(u32) < self.cache.shape[3].to(u32))
