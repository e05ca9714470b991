"""TMA's loaders for attention. A tile is strips of 128 bytes or fewer, each with all its rows."""

from ...dtypes import i32
from ...lang import Divisor, Tensor, Value, maximum, minimum, tma, wgmma, where
from ...layout import Layout
from ..pipeline import Loader, Slot
from ..region import Index
from .scheduler import Tiling, Work


class _StripLoader(Loader):
    def __init__(self, tensor: Tensor, rows: int, size: int, box: tuple[int, int], k_major: bool = True) -> None:
        """`size` is a head's, rounded up. `box` has its positions and its heads."""
        self.name, self.dtype, self.k_major, self.rows, self.size = tensor.name, tensor.dtype, k_major, rows, size
        self.layout, self.swizzle = wgmma.operand_layout(
            self.dtype, *((rows, size) if k_major else (size, rows)), k_major
        )
        self.strip = self.swizzle // self.dtype.itemsize
        self.map = tma.TensorMap(tensor, (box[0], self.strip, box[1], 1), self.swizzle)
        self.maps = [self.map]

    def turned(self, tile: Tensor) -> Tensor:
        """A tile as (element, row), for a product that sums over its rows."""
        return tile.at(wgmma.operand_layout(self.dtype, self.size, self.rows, k_major=False)[0])

    def _load(self, slot: Slot, row: int, position: Index, head: Index, batch: Index, element: Index = 0) -> None:
        box = Layout(self.map.box, (self.strip, 1, self.strip * self.map.box[0], 0))
        for first in range(0, self.size, self.strip):
            destination = slot.tiles[self].at(box, first * self.rows + row * self.strip)
            self.map.load((position, element + first, head, batch), destination, slot.full)


class QueryLoader(_StripLoader):
    def __init__(self, q: Tensor, size: int, tiling: Tiling) -> None:
        super().__init__(q, tiling.rows, size, (tiling.positions, tiling.heads))

    def load(self, work: Work, slot: Slot) -> None:
        self._load(slot, 0, work.position, work.head, work.batch)


class KeyLoader(_StripLoader):
    """For keys, and with `k_major` off for values. What lies before a sequence's batch, or before a page, is zeros."""

    def __init__(self, cache: Tensor, size: int, tiling: Tiling, table: Tensor | None, k_major: bool) -> None:
        super().__init__(cache, tiling.keys, size, (tiling.run if table else tiling.keys, 1), k_major)
        self.tiling, self.pages = tiling, table and Pages(table, cache, tiling)

    def corners(self, work: Work, step: Index) -> list[tuple[Index, Index]]:
        """The position and the batch of each copy. Ask before waiting for a stage, as it may read the page table."""
        first = work.top - (step + 1) * self.rows
        if not self.pages:
            return [(work.kv_origin + first, work.kv_batch)]
        return [self.pages.corner(work, first + row) for row in range(0, self.rows, self.tiling.run)]

    def load(self, work: Work, corners: list[tuple[Index, Index]], slot: Slot) -> None:
        for i, (position, batch) in enumerate(corners):
            self._load(
                slot, i * self.tiling.run, position, work.kv_head, batch, work.slice * self.size * (not self.k_major)
            )


class StatisticsLoader(Loader):
    """For a step's queries, in the gradient of keys. Each has 16 bytes, so that a box may start at any."""

    def __init__(self, statistics: Tensor, count: int) -> None:
        self.name, self.dtype = statistics.name, statistics.dtype
        self.layout, self.swizzle = Layout((count, 4), (4, 1)), 0
        self.map = tma.TensorMap(statistics, (count, 4, 1, 1))

    def load(self, work: Work, corners: list[tuple[Index, Index]], slot: Slot) -> None:
        ((position, batch),), box = corners, Layout(self.map.box, (4, 1, 0, 0))
        self.map.load((position, 0, work.kv_head, batch), slot.tiles[self].at(box), slot.full)


class Pages:
    """A run that a sequence only begins to fill is read from so much earlier that it ends with the last key."""

    def __init__(self, table: Tensor, cache: Tensor, tiling: Tiling) -> None:
        self.table, self.size, self.run = table, Divisor(cache.shape[0]), tiling.run

    def corner(self, work: Work, key: Value) -> tuple[Value, Value]:
        """Of the run that starts at that key."""
        is_wanted = (key + self.run > work.low) & (work.low < work.high)
        page, position = divmod(maximum(key, 0), self.size)
        entry = self.table.load((work.sequence, page), 1, is_wanted)[0]
        return where(is_wanted, position + minimum(work.high - key - self.run, 0), -self.run), entry.to(i32)
