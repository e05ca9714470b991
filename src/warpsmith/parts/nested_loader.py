"""TMA's loader for an operand whose rows, or whose K, run through several of a tensor's axes."""

from math import gcd, prod
from typing import Literal

from ..dtypes import i32, u32
from ..lang import Value, constant, on_host, tma, where
from ..layout import Layout, make_layout
from .cluster import Share
from .loaders import BoxLoader
from .pipeline import Slot
from .scheduler import Tile
from .unfolded import Index, Unfolded

REACH = 2**31 - 1
"""How far a box may lie from the tensor's start, in units of TMA's alignment."""


class Nested(Unfolded):
    """Each digit walks one axis. A mode that is one digit, or starts with a block of fixed ones, is fit for TMA."""


class NestedLoader(BoxLoader):
    """A box is one strip of the contiguous mode, by a block of the other mode, which may span two axes.

    A map has the axes that boxes span or overrun. All the others share its last, whose stride is 16 bytes.
    """

    def __init__(self, matrix: Nested, side: Literal["m", "n"], rows: int, k: int, share: Share) -> None:
        k_major, size = matrix.contiguous_mode == 1, matrix.dtype.itemsize
        strip = gcd(matrix.rule.strip, k if k_major else rows)
        super().__init__(matrix, side, rows, k, strip * size)
        along, across = matrix.rule.modes[k_major], matrix.rule.modes[not k_major]
        block = [digit for digit in across if digit.is_fixed]
        self.cut(share, prod(digit.extent for digit in block) if block else 0)

        self.matrix, self.spans, lines = matrix, {along[0].moves[0][0]: strip}, self.box[not k_major]
        for digit in block or across:
            self.spans[digit.moves[0][0]] = span = min(lines, digit.extent or lines)
            lines //= span
        self.spans |= {axis: 1 for axis in matrix.rule.checked if axis not in self.spans}
        unit = tma.ALIGNMENT // size
        self.steps = {
            axis: on_host((x.stride // unit).to(u32)) for axis, x in matrix.axes.items() if axis not in self.spans
        }
        layout = make_layout(*(matrix.axes[axis] for axis in self.spans), Layout(REACH, unit))
        self.map = tma.TensorMap(matrix.source.at(layout), (*self.spans.values(), 1), self.swizzle)
        self.maps = [self.map]

    def issue(self, tile: Tile, step: Value, slot: Slot) -> None:
        for index, corner in self.boxes(tile, step):
            box = slot.tiles[self].tile(self.box, index).at(Layout(self.map.box))
            self.map.load(self._corner(*corner), box, slot.full, self.share.blocks)

    def prefetch(self, tile: Tile, step: Index) -> None:
        for _, corner in self.boxes(tile, step):
            self.map.prefetch_l2(self._corner(*corner))

    def _corner(self, row: Index, k: Index, batch: Index) -> tuple[Index, ...]:
        """A box beyond the matrix goes before the tensor's start, where it is zeros."""
        place = self.matrix.place(2, batch) + self.matrix.place(0, row) + self.matrix.place(1, k)
        offset = sum((place.coordinates[axis].to(u32) * step for axis, step in self.steps.items()), constant(0, u32))
        return *(place.coordinates[axis] for axis in self.spans), where(place.exists, offset.to(i32), -1)
