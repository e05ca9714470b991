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

Side = Literal["m", "n"]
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


class OperandLoader(TmaLoader):
    """The `half`th run of so many `rows` of a tile. 4-bit elements are padded if a step has only 128 of them, as it
    has where the other operand is fp8."""

    def __init__(
        self, matrix: Tensor | BlockScaled, side: Side, rows: int, k: int, share: Share, ragged: str, half: Index = 0
    ) -> None:
        data, per_byte = (matrix.data, matrix.format.per_byte) if isinstance(matrix, BlockScaled) else (matrix, 1)
        self.half, self.pads = half, per_byte > 1 and k == tma.PaddingMap.ROW
        super().__init__(data, side, rows, k if self.pads else k // per_byte, share, ragged)
        if self.pads:
            self.map = tma.PaddingMap(data, self.map.box, self.swizzle)
            self.maps = [self.map]

    @property
    def landed_bytes(self) -> int:
        return super().landed_bytes >> self.pads

    def boxes(self, tile: Tile, step: Index) -> Iterator[tuple[tuple[Index, Index], tuple[Index, ...]]]:
        return super().boxes(tile._replace(n=tile.n + self.half * self.rows), step)


class ScaleLoader(Loader):
    """The scales of `rows` by `k` elements. They are few, so each block loads all that it needs, even in a pair."""

    def __init__(self, matrix: BlockScaled, side: Side, rows: int, k: int) -> None:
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
        is_grouped = getattr(tile.ends, self.side) is not None
        first, plane = (tile_of_scales(row, batch), 0) if is_grouped else (tile_of_scales(row), batch)
        self.map.load((first, step * self.words, plane), slot.tiles[self], slot.full)

    def tiles(self, slot: Slot) -> Iterator[Tensor]:
        """In the order that an MMA wants them."""
        return (slot.tiles[self].tile((1, TILE_WORDS), (i, j)) for j in range(self.along) for i in range(self.down))
