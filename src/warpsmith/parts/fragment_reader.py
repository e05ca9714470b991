"""From a tile in shared memory to mma.sync's operands."""

from itertools import product
from typing import Any

from ..dtypes import DType, complex128, f64, u16, u32
from ..lang import Tensor, TensorSpec, Value, join, lane_index, mma
from ..layout import Layout
from .region import WARP_ROWS, Index
from .shared_tile import SharedTile


def core_run(dtype: DType) -> int:
    """Neighbours along K that share a register."""
    return max(4 // dtype.itemsize, 1)


def suits_ldmatrix(dtype: DType, k_major: bool) -> bool:
    """It deals out 32-bit words, and can transpose only their halves."""
    return dtype.width == 16 or (k_major and dtype.width < 64)


class FragmentReader:
    """Reads mma.sync's operands, as they are stored, in blocks of 16 rows by `k`.

    Every fragment is made of cores: 8 rows, with four lanes to a row and one register to a lane. A block is two cores
    high. They come in the order of the instruction's registers, so that nothing has to be moved: down and then along K
    for A, and along K first for B.
    """

    def __init__(self, tile: SharedTile, first_row: Index, k: int, is_a: bool) -> None:
        self.tile, self.is_a = tile, is_a
        self.run = core_run(tile.dtype)
        self.core_k = 4 * self.run
        self.deep = k // self.core_k
        is_aligned = tile.k_major or tile.place(0, 1) % 16 == 0
        self.by_matrix = suits_ldmatrix(tile.dtype, tile.k_major) and is_aligned
        lane = lane_index()
        if self.by_matrix:
            (down, along), line = self._corner(lane // 8), lane % 8
            own = (down + line, along) if tile.k_major else (down, along + line)
        else:
            own = lane // 4, lane % 4 * self.run
        self.own_place = tile.place(first_row + own[0], own[1])

    def block(self, start: Value, row: int, k: int) -> Value:
        """A register for each core: a 32-bit word, or an f64. A complex element's two are neighbours."""

        def at(core: int, further: int = 0) -> Tensor:
            down, along = self._corner(core)
            return self.tile.at(start, self.own_place, row + down, k + along + further)

        if self.by_matrix:
            lines = (TensorSpec(u16, 8).bind(at(core)) for core in range(0, 2 * self.deep, 4))
            return join(mma.ldmatrix(line, 0, transpose=not self.tile.k_major).reinterpret(u32) for line in lines)
        if self.is_a and self.tile.dtype is complex128:
            # Two rows' real parts must be neighbours in registers, which takes six moves after whole loads. With a base
            # for each part, ptxas does not merge these.
            cores = product(map(self._corner, range(2 * self.deep)), (start, start + f64.itemsize))
            places = (self.tile.at(base, self.own_place, row + down, k + along) for (down, along), base in cores)
            return join(TensorSpec(f64, 1).bind(place)[0] for place in places)
        elements = join(at(core, e).load(0, 1) for core in range(2 * self.deep) for e in range(self.run))
        return elements if self.tile.dtype.part is f64 else elements.reinterpret(u32)

    def operand(self, blocks: Value, row: int, rows: int, k: int, depth: int) -> Value:
        """From blocks that lie one below another: the fragment of `rows` x `depth` at (row, k), as it was stored."""
        down, along = (1, 2) if self.is_a else (self.deep, 1)
        first = row // WARP_ROWS * 2 * self.deep + row // 8 % 2 * down + k // self.core_k * along
        # Where the instruction packs two stored words into one register, they come from neighbouring cores. That
        # permutes K, but in the same way for A and for B.
        cores = depth // self.core_k
        packed = max(cores // 2, 1)
        words = blocks.view(Layout((packed, rows // 8, cores // packed), (along, down, packed * along)), first)
        return words if self.tile.dtype.part is f64 else words.reinterpret(self.tile.dtype.part)

    def _corner(self, core: Any) -> tuple[Any, Any]:
        """The row and the k at which that core of a block starts."""
        down, along = (core % 2, core // 2) if self.is_a else (core // self.deep, core % self.deep)
        return 8 * down, self.core_k * along
