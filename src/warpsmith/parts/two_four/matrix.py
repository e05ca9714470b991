"""A 2:4 matrix as a kernel sees it: in global memory, and its metadata in a stage."""

from dataclasses import dataclass
from typing import Any

from ...dtypes import DType, i32, u32
from ...lang import Bundle, Tensor, Value, ceil_div, lane_index, packed
from ...layout import Layout
from ..region import Index

PATCH = 16, 64
"""The rows and columns whose metadata lies together. Word 4r + q has the `q`th quarter of row r, and of row r + 8."""
WORDS = 32


@dataclass(frozen=True)
class TwoFour(Bundle):
    values: Any
    """(rows, K / 2, batch): a tensor, or a `Quantized`."""
    metadata: Any
    """(patches down, words across, batch)."""

    @property
    def shape(self) -> tuple[Any, ...]:
        rows, kept, batches = self.values.shape
        return rows, 2 * kept, batches


def metadata_shape(rows: int, k: int) -> tuple[int, int]:
    return ceil_div(rows, PATCH[0]), ceil_div(k, PATCH[1]) * WORDS


def metadata_layout(rows: int, k: int) -> Layout:
    """That of a tile in shared memory."""
    down, across = metadata_shape(rows, k)
    return Layout((down, across), (across, 1))


def read_metadata(start: Value, layout: Layout, line: Index, k: int, operand: DType) -> Value:
    """What this lane gives a sparse MMA on that type, for that `line` of patches from column `k` on."""
    tile, lane, first = Tensor(start, i32, "shared", layout), lane_index(), k // PATCH[1] * WORDS
    if operand.width == 16:
        return tile.load((line, first + (lane & ~2) + k // 16 % 4), 1).reinterpret(u32)
    quarters = tile.load((line, first + (lane & ~1)), 2).reinterpret(u32)
    return packed.prmt(quarters[:1], quarters[1:], lane % 2 * 0x2222 + 0x5410)
