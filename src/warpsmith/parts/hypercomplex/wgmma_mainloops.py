"""Complex products by wgmma: four real MMAs into two accumulators, with the signs in the instructions."""

from collections.abc import Sequence
from itertools import product
from typing import Any

from ...arch import WARPGROUP
from ...dtypes import tf32
from ...lang import Tensor, Value, Variable, ceil_div, constant, join, lane_index, sync_warpgroup, warp_index, wgmma
from ...layout import size
from ..conversion import Conversion
from ..mainloop import SteppedMainloop, WgmmaMainloop
from ..pipeline import Loader, Slot, staged
from ..precision import Precision
from ..region import WARP_ROWS
from .algebra import Signs, apart


class PlanarMainloop(WgmmaMainloop):
    """Each operand is its two planes `SideBySide`, and so is the accumulator."""

    def __init__(self, *arguments: Any, signs: Signs) -> None:
        super().__init__(*arguments)
        self.signs, self.rows, self.columns = signs, self.out_rows, self.columns * self.b.dtype.parts

    def _multiply(self, accumulator: Variable, slot: Slot, keep: Value | bool) -> None:
        a_parts, b_terms, n = self._own_parts(slot), self.ring.terms(slot, self.b), self.columns // 2
        wgmma.fence()  # the last uses of the registers, before these MMAs have them
        for (i, j), p in product(self.precision.products, range(2)):
            for q, sign in enumerate(self.signs[p]):
                b = b_terms[j].tile((n, self.k), (q, 0))
                wgmma.mma(accumulator, a_parts[p][i], b, keep, first=(p ^ q) * n // 2, negates=sign < 0)
            keep = True
        wgmma.commit()

    def _own_parts(self, slot: Slot) -> Sequence[Sequence[Tensor | Value]]:
        """The terms of each part of its rows of A."""
        return [[slot.tiles[self.a].tile((self.rows, self.k), (2 * self.place + p, 0))] for p in range(2)]


class InterleavedMainloop(PlanarMainloop, SteppedMainloop):
    """For complex64 in any layout. A comes apart in registers, and B in a `PlanarConversion`."""

    CONVERTS_A = True

    def _multiply(self, accumulator: Variable, slot: Slot, keep: Value | bool) -> None:
        super()._multiply(accumulator, slot, keep)
        sync_warpgroup()  # every thread's reads of the stage, before one of them releases it

    def _own_parts(self, slot: Slot) -> Sequence[Sequence[Tensor | Value]]:
        row, k = self.place * self.rows + warp_index() % 4 * WARP_ROWS + lane_index() // 4, lane_index() % 4
        places = product(range(0, self.k, 4), (0, 8))
        stored = join(slot.tiles[self.a].load((row + down, k + along), 1) for along, down in places)
        return [list(map(wgmma.settled, terms)) for terms in _terms_of_parts(stored, self.precision)]


class PlanarConversion(Conversion):
    """Rewrites a tile of complex64 as two planes `SideBySide`, for each term of a precision."""

    def __init__(self, loader: Loader, precision: Precision, stages: int) -> None:
        self.loader, self.precision, self.dtype, (rows, k) = loader, precision, tf32, map(size, loader.layout)
        tile = wgmma.operand_layout(tf32, 2 * rows, k, k_major=True)
        self.buffers = {i: staged(tf32, *tile, stages, f"{loader.name}_term{i}") for i in range(precision.terms)}
        self.run, self.height, self.down, self.across = 4, 1, rows, k // 4

    def convert(self, slot: Slot) -> None:
        source, count = slot.tiles[self.loader], 2 if self.loader.k_major else 1
        places = [self._place(constant(turn)) for turn in range(ceil_div(self.down * self.across, WARPGROUP))]
        runs = range(0, self.run, count)
        loaded = [join(source.load((row, k + i), count, inside) for i in runs) for row, k, inside in places]
        for (row, k, inside), stored in zip(places, loaded, strict=True):
            for p, terms in enumerate(_terms_of_parts(stored, self.precision)):
                for plane, term in zip(self.terms(slot), terms, strict=True):
                    plane.store((p * self.down + row, k), term, where=inside)


def _terms_of_parts(stored: Value, precision: Precision) -> list[list[Value]]:
    return [precision.split(apart(stored, 2).chunk(p, len(stored) // 2)) for p in range(2)]
