"""What tcgen05 needs in a stage besides a whole tile of each operand."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from ...formats import Format
from ...lang import Bundle, Tensor, Value, tcgen05, tma
from ...layout import Layout
from ..cluster import Share
from ..loaders import TmaLoader
from ..pipeline import Loader, Slot
from ..region import Index
from ..scheduler import Tile

TILE_WORDS = tcgen05.SCALE_TILE_BYTES // 8
"""A box has up to 256 elements, so TMA sees scales as u64."""


@dataclass(frozen=True)
class BlockScaled(Bundle):
    """A matrix whose scales the MMA applies."""

    format: Format
    data: Any
    """(rows, bytes along K, batch)."""
    scales: Any
    """(128 rows, words of their tiles along K, batch). Beyond the last block along K they must be finite."""

    @property
    def shape(self) -> tuple[Any, ...]:
        rows, length, batches = self.data.shape
        return rows, length * self.format.per_byte, batches


def tile_of_scales(row: Value, group: Index = 0) -> Value:
    """Of the tile of rows that starts there. Groups start anywhere, so each may need one more than its share."""
    return row // tcgen05.LANES + group


class HalfLoader(TmaLoader):
    """The `half`th run of `rows` of B's tile."""

    def __init__(self, tensor: Tensor, rows: int, k: int, share: Share, ragged: str, half: Index) -> None:
        super().__init__(tensor, "n", rows, k, share, ragged)
        self.half = half

    def boxes(self, tile: Tile, step: Index) -> Iterator[tuple[tuple[Index, Index], tuple[Index, ...]]]:
        return super().boxes(tile._replace(n=tile.n + self.half * self.rows), step)


class ScaleLoader(Loader):
    """The scales of `rows` by `k` elements. They are few, so each block loads all that it needs, even in a pair."""

    def __init__(self, matrix: BlockScaled, side: Literal["m", "n"], rows: int, k: int) -> None:
        self.name, self.dtype, self.swizzle, self.side = f"{matrix.data.name}_scales", matrix.scales.dtype, 0, side
        self.format, self.down, self.along = matrix.format, rows // tcgen05.LANES, k // matrix.format.block[1] // 4
        self.words = self.along * TILE_WORDS
        self.layout = Layout((self.down, self.words), (self.words, 1))
        self.map = tma.TensorMap(matrix.scales, (self.down, self.words, 1))
        self.maps = [self.map]

    @property
    def columns(self) -> int:
        """That a stage's take in tensor memory."""
        return 4 * self.down * self.along

    def issue(self, tile: Tile, step: Value, slot: Slot) -> None:
        row, batch = tile.operand(self.side)
        group, batch = (0, batch) if getattr(tile.ends, self.side) is None else (batch, 0)
        self.map.load((tile_of_scales(row, group), step * self.words, batch), slot.tiles[self], slot.full)

    def tiles(self, slot: Slot) -> Iterator[Tensor]:
        """In the order that an MMA wants them."""
        return (slot.tiles[self].tile((1, TILE_WORDS), (i, j)) for j in range(self.along) for i in range(self.down))
