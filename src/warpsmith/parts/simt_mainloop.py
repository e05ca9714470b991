"""The mainloop without tensor cores."""

from itertools import product
from typing import Any

from ..dtypes import DType
from ..lang import Value, Variable, join, lane_index, registers, shared, sync_warp, unrolled, warp_index
from ..layout import Layout
from .multistage import Stage
from .region import WARP_ROWS
from .shared_tile import SharedTile
from .thread_loader import ThreadLoader
from .warp_mainloop import WarpMainloop

_RUN = 4
_PATCH_COLUMNS = 32


class SimtMainloop(WarpMainloop):
    """For each k, a lane adds the outer product of its elements of A and of B, in fused multiply-adds.

    A warp's rectangle is made of patches of 16 x 32, and a lane has 4 x 4 of each: one 16-byte load of either operand.
    """

    slice_k = 1

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        # The lanes zigzag. A wide load takes half as many passes if neighbours, or the next but one, share an address.
        lane = lane_index()
        self.own_row, self.own_column = (lane // 16 * 2 + lane % 2) * _RUN, lane // 2 % 8 * _RUN
        self.a_places = [a.tile.place(self.first_row + self.own_row, 0) for a in self.lefts]
        self.b_places = [b.tile.place(self.first_column + self.own_column, 0) for b in self.weights]

    @staticmethod
    def arrange(dtype: DType, rows: int, k: int, k_major: bool) -> SharedTile:
        """An outer product wants neighbouring rows. The padding spreads a transposing store over the banks."""
        return SharedTile(dtype, Layout((rows, k), (1, rows + _RUN * k_major)))

    def read(self, stage: Stage, index: int) -> list[Value]:
        def runs(loader: ThreadLoader, own: Value | int, extent: int, pitch: int) -> Value:
            count = min(_RUN, 16 // loader.tile.dtype.itemsize)
            rows = (first + i for first in range(0, extent, pitch) for i in range(0, _RUN, count))
            return join(loader.tile.at(stage[loader], own, row, index).load(0, count) for row in rows)

        lefts, weights = zip(self.lefts, self.a_places, strict=True), zip(self.weights, self.b_places, strict=True)
        a = join(runs(a, own, self.rows, WARP_ROWS) for a, own in lefts)
        return [a, join(runs(b, own, self.columns, _PATCH_COLUMNS) for b, own in weights)]

    def multiply(self, sums: Variable, a: Value, b: Value) -> None:
        """Odd rows run backwards. So each FMA shares an operand with the last, and the register file, which gives two
        operands a cycle, need not read that one again."""
        a, b, n = a.to(sums.dtype), b.to(sums.dtype), len(b)
        to_and_fro = join([b, *list(b)[::-1]])
        sums += a.view(Layout((n, len(a)), (0, 1))) * to_and_fro.view(Layout((2 * n, len(a) // 2), (1, 0)))

    def dealt(self, sums: Variable) -> Variable:
        """Each patch makes a trip through the warp's own corner of shared memory, which also turns odd rows round.

        Wide accesses pin registers to banks, by parity. Stored in order, every sum would share a bank with the element
        of B in its FMA, which would wait for that bank. So neighbours change places for the trip.
        """
        pitch, across = _PATCH_COLUMNS + 8, self.columns * self.side_by_side // _PATCH_COLUMNS
        patches = shared(sums.dtype, Layout((WARP_ROWS, _PATCH_COLUMNS, self.warps), (pitch, 1, pitch * WARP_ROWS)))
        patch, lane, count = patches[:, :, warp_index()], lane_index(), 16 // sums.dtype.itemsize
        mine = patch.at_offset(patch.layout(self.own_row, self.own_column))
        theirs = patch.at_offset(patch.layout(lane // 4, lane % 4 * 2))
        result = registers(sums.dtype, len(sums))
        for p in unrolled(len(sums) // _RUN**2):
            for i, j in product(range(_RUN), range(0, _RUN, count)):
                first, backwards = (p // across * _RUN + i) * across * _RUN, i % 2 * (across * _RUN - 1)
                columns = (p % across * _RUN + (j + e ^ 1) for e in range(count))
                mine.store((i, j), join(sums[first + (column ^ backwards)] for column in columns))
            sync_warp()  # every lane's stores, before the others' loads
            for pair in unrolled(_RUN**2 // 2):
                second, first = theirs.load((pair % 2 * 8, pair // 2 * 8), 2)
                result[p * _RUN**2 + 2 * pair] = join([first, second])
            sync_warp()  # and those loads, before the next patch's stores
        return result
