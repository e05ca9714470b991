"""The wgmma mainloops for quantised operands."""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import product
from math import gcd, prod
from typing import Any

from ..dtypes import f32
from ..lang import (
    Tensor,
    Value,
    Variable,
    join,
    lane_index,
    loop,
    registers,
    shuffle,
    variable,
    warp_index,
    wgmma,
    when,
)
from ..layout import Layout, size
from .mainloop import WgmmaMainloop
from .pipeline import Slot
from .quantized_loader import OctetReader, QuantizedLoader, one_ahead, quantized_in
from .region import WARP_ROWS
from .scales import Lot, ScaleStream, with_scales
from .scheduler import Tile
from .widening import OCTET

PROMOTION_K = 128
"""How much of K fp8 tensor cores may sum. They keep about 14 bits."""
_SCALES_HELD = 16
"""By a lane, in each round."""


class _ReadingMainloop(WgmmaMainloop):
    """Its lanes have work of their own on each stage, for the rows that their fragments hold."""

    READS_STAGES = True

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        in_slab = warp_index() % 4 * WARP_ROWS + lane_index() // 4
        self.own_row, self.staged_row = (self.place * rows + in_slab for rows in (self.out_rows, self.rows))
        self.lane_rows = [slab + down for slab in range(0, self.out_rows, wgmma.ROWS) for down in (0, 8)]
        self.lefts, self.weights = quantized_in(self.a), quantized_in(self.b)


class WideningMainloop(_ReadingMainloop):
    """A quantised A is widened in registers, a slice at a time, while the slice before it is multiplied.

    B is 16-bit, as it is stored or from a converter.
    """

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.readers = [
            OctetReader(a, self.a, self.own_row, self.lane_rows, self._lot(a), i * self.out_rows, self.staged_row)
            for i, a in enumerate(self.lefts)
        ]
        self.k = self.lefts[0].depth if self.lefts else size(self.a.layout[1])
        self.gain = prod(x.widening.gain for x in (*self.lefts[:1], *self.weights[:1]) if x.widening)

    def _lot(self, a: QuantizedLoader) -> Lot:
        """A step's worth, so that each round has four steps to arrive, unless that is too many scales to hold."""
        most = _SCALES_HELD // (self.rows // 32) * gcd(a.source.format.block[1], a.depth)
        return Lot.of_a_quad(min(a.depth, max(most, 64)), a.depth)

    def start(self, tile: Tile) -> Variable:
        self.accumulator = super().start(tile)
        return self.accumulator

    def finish(self) -> None:
        super().finish()
        if self.gain != 1:
            self.accumulator *= self.gain

    def _steps(self, tile: Tile) -> Iterator[Value]:
        return with_scales(tile, [reader.scales for reader in self.readers])

    def _multiply(self, accumulator: Variable, slot: Slot, keep: Value | bool) -> None:
        if not self.readers:
            return super()._multiply(accumulator, slot, keep)
        # A step has two slices at least, so that one's registers can be filled while the other's are in use.
        (b,), depth = self.ring.terms(slot, self.b), min(64, self.k // 2) if self.rows == wgmma.ROWS else 32
        slices = list(product(range(0, self.k, depth), range(0, self.rows, wgmma.ROWS)))
        rows_in_turn = Layout((2, depth // OCTET), (depth // OCTET, 1))
        places = ((k, *divmod(row, self.out_rows)) for k, row in slices)
        reads = (self.readers[which].read(slot, (row, row + 8), k, depth) for k, which, row in places)
        for i, ((k, row), octets) in enumerate(zip(slices, one_ahead(reads), strict=True)):
            if i:
                wgmma.wait(pending=1)  # the slice before last, whose registers this one takes
            pairs = self.readers[0].widening.pairs(octets, lane_index() % 4).view(rows_in_turn)
            fragments, metadata = wgmma.settled(pairs).reinterpret(b.dtype), self._metadata(slot, [row], k, depth)
            wgmma.fence()  # those registers' writes, before the MMAs read them
            b_slice = b.tile((self.columns, depth * b.shape[1] // self.k), (0, k // depth))
            wgmma.mma(accumulator, fragments, b_slice, True if k else keep, row * self.columns // 128, metadata)
            wgmma.commit()
        return None

    def _metadata(self, slot: Slot, rows: Sequence[int], k: int, depth: int) -> Value | None:
        """Of a slice, if A is sparse."""
        return None


class PromotingMainloop(_ReadingMainloop):
    """For fp8. Tensor cores sum a short run of K from zero, and that is scaled and added to the accumulator in f32.

    It goes a piece of the tile at a time, and relies on another warpgroup to keep the tensor cores busy meanwhile.
    """

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        rows, lot = [self.own_row + row for row in self.lane_rows], Lot.of_a_quad(PROMOTION_K, self.k)
        self.row_scales = [scales for a in self.lefts if (scales := a.scales(rows, lot))]
        # Columns that always share a scale. Where a lane's differ from the next lane's, each loads one in every 32.
        self.grain = gcd(self.weights[0].source.format.block[0], self.weights[0].rows) if self.weights else 8
        self.column_scales = [scales for b in self.weights if (scales := self._column_scales(b, lot))]

    def _column_scales(self, b: QuantizedLoader, lot: Lot) -> ScaleStream | None:
        if self.grain >= 8:
            return b.scales(range(0, b.rows, self.grain), lot)
        return b.scales([first + lane_index() for first in range(0, b.rows, 32)], Lot(self.k))

    def start(self, tile: Tile) -> Variable:
        """Stages are waited for and released under MMAs, so that only a promotion lies between two pieces."""
        accumulator = registers(f32, self.rows * self.columns // 128, fill=0)
        width = self.columns if self.columns <= 192 else self.columns // 2  # a piece's sums must fit beside it
        extents, ring = (self.k // PROMOTION_K, self.rows // wgmma.ROWS, self.columns // width), self.ring
        pieces, self.previous = list(product(*map(range, extents))), variable(0)
        streams = self.row_scales + self.column_scales
        for scales in streams:
            scales.begin(tile)
        ring.wait_until_full()
        for step in loop(tile.k_begin, tile.k_end):
            slot, sums = ring.slot(), registers(f32, width // 2)
            (a,), (b,) = self._own_rows(slot), ring.terms(slot, self.b)
            assert isinstance(a, Tensor)
            for i, (k, slab, across) in enumerate(pieces):
                wgmma.fence()  # the last promotion's reads of the sums, before the MMAs write them
                operands = a.tile((wgmma.ROWS, PROMOTION_K), (slab, k)), b.tile((width, PROMOTION_K), (across, k))
                wgmma.mma(sums, *operands, keep=False)
                wgmma.commit()
                if i == 0:
                    for scales in streams:
                        scales.advance()
                    # Ahead of a branch, or ptxas would put the wait for the MMAs above their shuffles.
                    factors = [self._factors(piece, width) for piece in pieces]
                    with when(step > tile.k_begin):
                        ring.release(self.previous)
                if i == len(pieces) - 1:
                    self.previous.set(slot.stage)
                    ring.advance()
                    with when(step + 1 < tile.k_end):
                        ring.wait_until_full()
                wgmma.wait()
                index = slab * extents[2] + across
                scaled = sums * factors[i] if streams else sums
                accumulator[index * len(sums)] = accumulator.chunk(index, len(sums)) + scaled
        return accumulator

    def finish(self) -> None:
        self.ring.release(self.previous)

    def _factors(self, piece: tuple[int, ...], width: int) -> Value | None:
        """For each of a piece's sums. Most are the same few products, which the compiler works out once."""
        k, slab, across = piece

        @cache
        def scale(scales: ScaleStream, row: int) -> Value:
            return scales.read(row, k * PROMOTION_K, PROMOTION_K, PROMOTION_K)[0][0]

        def of_column(column: int) -> Value:
            """Of lane 0's `column`, or of what this lane has in its place."""
            weight, column = divmod(column, self.weights[0].rows)
            if self.grain >= 8:
                return scale(self.column_scales[weight], column // self.grain)
            return shuffle(scale(self.column_scales[weight], column // 32), column % 32 + lane_index() % 4 * 2)

        rows = columns = None
        if self.row_scales:
            which, own_slab = divmod(slab, self.out_rows // wgmma.ROWS)
            both = join(scale(self.row_scales[which], 2 * own_slab + i) for i in (0, 1))
            rows = both.view(Layout((2, 2, width // 8), (0, 1, 0)))
        if self.column_scales:
            each = join(of_column(across * width + j + c) for j in range(0, width, 8) for c in (0, 1))
            columns = each.view(Layout((2, 2, width // 8), (1, 0, 2)))
        return rows if columns is None else columns if rows is None else rows * columns
