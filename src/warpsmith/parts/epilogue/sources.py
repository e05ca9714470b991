"""How an epilogue's operands reach the registers that hold the accumulator."""

from ...lang import Tensor, Value, lane_index, loop, minimum, prefetch_l2, registers, unrolled, when
from ...layout import Layout
from ..indexed import Indexed, unwrapped
from ..region import WARP_ROWS, Region, lane_row, lane_vector
from ..unfolded import Unfolded


class TensorSource:
    """Any (M, N, batch) tensor. Where a stride is 0 at compile time, one load serves a whole row or column.

    Each lane loads just the elements that it needs, two at a time where alignment allows, so any layout will do.
    """

    def __init__(self, matrix: Tensor | Indexed | Unfolded) -> None:
        self.matrix, self.vector = matrix, lane_vector(matrix)
        self.tensor: Tensor
        self.tensor, self.index = unwrapped(matrix)
        self.is_strided, indexed = isinstance(matrix, Tensor), self.index and self.index.mode
        self.by_row, self.by_column = (
            isinstance(matrix, Unfolded) or i == indexed or not _is_zero(self.tensor.layout[i].stride) for i in range(2)
        )

    def _extents(self, region: Region) -> tuple[int, int, int]:
        """How many distinct elements a lane has: in a pair, across its pairs, and down its rows."""
        across = (2, region.columns // 8) if self.by_column else (1, 1)
        return *across, 2 * region.slabs if self.by_row else 1

    def registers(self, region: Region) -> int:
        pair, across, down = self._extents(region)
        return pair * across * down // self.vector * max(self.vector * self.tensor.dtype.itemsize // 4, 1)

    def prefetch(self, region: Region) -> None:
        """Start the region's lines on their way to L2, so that the loads need not wait for DRAM."""
        if not self.is_strided or self.tensor.contiguous_mode != 1 or self.tensor.offsets:  # a hint must load nothing
            return
        (m, n, _), per_line = self.tensor.shape, 128 // self.tensor.dtype.itemsize
        across = -(-region.columns // per_line)
        for line in loop(lane_index(), across * (WARP_ROWS * region.slabs if self.by_row else 1), 32):
            row = region.row + line // across // WARP_ROWS * region.slab_pitch + line // across % WARP_ROWS
            column = region.column + line % across * per_line
            with when(column < n):
                prefetch_l2(self.tensor, (minimum(row, m - 1), column, region.batch))

    def load(self, region: Region) -> Value:
        """The raw elements, for `fragment` to pick from. Those beyond an edge are zeros."""
        pair, across, down = self._extents(region)
        loaded = registers(self.tensor.dtype, pair * across * down).named(f"{self.tensor.name}_loaded")
        for i in unrolled(down):
            row = lane_row(region, self.matrix, i)
            for access in unrolled(pair * across // self.vector):
                loaded[i * across * pair + access * self.vector] = row.load(access * self.vector, self.vector)
        return loaded

    def fragment(self, loaded: Value, region: Region, slab: Value | int, piece: Value | int, width: int) -> Value:
        """From what was loaded for `region`: `width` columns of one slab, in the accumulator's order."""
        pair, across, _ = self._extents(region)
        row_pitch = pair * across * self.by_row
        order = Layout((2, 2, width // 8), (self.by_column * 1, row_pitch, self.by_column * 2))
        return loaded.view(order, slab * (2 * row_pitch) + piece * (width // 4 * self.by_column))


def _is_zero(stride: object) -> bool:
    return isinstance(stride, int) and stride == 0
