"""A matrix whose rows or columns are picked by a table: gathered if it is read, and scattered if it is written."""

from dataclasses import dataclass
from typing import Any

from ..dtypes import i32
from ..lang import Bundle, Value, where
from .scheduler import Tile


@dataclass(frozen=True)
class Indexed(Bundle):
    source: Any
    """A (rows, columns, batch) `Tensor`, or a `Quantized`."""
    table: Any
    mode: int

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(self.table.shape[0] if i == self.mode else n for i, n in enumerate(self.source.shape))

    def for_tile(self, tile: Tile) -> "Indexed":
        """As a loader sees it there."""
        return self

    def look_up(self, position: Value, end: Value | None = None) -> Value:
        """Its index in the source. If it is at or beyond `end`, or its entry is out of range, the source's extent."""
        exists, extent = position < (self.table.shape[0] if end is None else end), self.source.shape[self.mode]
        index = self.table.load(position, 1, exists)[0]
        return where(exists & (index >= 0) & (index < extent), index.to(i32), extent)


def unwrapped(matrix: Any) -> tuple[Any, Indexed | None]:
    """What lies in memory, and how it is indexed, if it is."""
    return (matrix.source, matrix) if isinstance(matrix, Indexed) else (matrix, None)
