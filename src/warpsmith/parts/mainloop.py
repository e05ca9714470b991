"""The wgmma mainloops."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from ..lang import (
    Tensor,
    Value,
    Variable,
    join,
    lane_index,
    loop,
    otherwise,
    registers,
    sync_warpgroup,
    variable,
    warp_index,
    wgmma,
    when,
)
from ..layout import size
from .loaders import SideBySide
from .operand_sum import OperandSum, Summed
from .pipeline import Loader, Pipeline, Slot
from .precision import HALF, Precision
from .region import WARP_ROWS, Region
from .scheduler import Tile
from .shared_tile import SharedTile


class WgmmaMainloop:
    """A warpgroup multiplies `rows` of A, the `place`th such run of the tile, by all of B.

    Where A is several operands `SideBySide`, its rows are one MMA's worth of each.
    """

    CONVERTS_A = False
    """Whether it takes A as it is stored, whatever the layout and the precision."""
    READS_STAGES = False
    """Whether its threads read stages themselves, so that each warp must release them."""
    FILL: int | None = None
    """What the accumulator starts as. No sum depends on that."""

    def __init__(
        self, ring: Pipeline, a: Loader, b: Loader, place: Value | int, rows: int, precision: Precision = HALF
    ) -> None:
        self.ring, self.a, self.b, self.place, self.rows, self.precision = ring, a, b, place, rows, precision
        self.columns, self.k = map(size, b.layout)
        self.out_rows = rows // len(a.loaders) if isinstance(a, SideBySide) else rows

    def region(self, tile: Tile, columns: int) -> Region:
        """What this warp gets of a tile that is `columns` wide."""
        row = tile.m + self.place * self.out_rows + warp_index() % 4 * WARP_ROWS
        return Region(row, tile.n, tile.batch, columns, self.out_rows // wgmma.ROWS, wgmma.ROWS, tile.ends)

    def busy_tiles(self, tiles: Iterable[Tile]) -> Iterator[Tile]:
        """It passes up those whose group ends above its rows, which leaves the tensor cores to the other warpgroups."""
        for tile in tiles:
            if tile.ends.m is None or isinstance(self.place, int):
                yield tile
                continue
            with when(tile.m + self.place * self.out_rows < tile.ends.m):
                yield tile
            with otherwise():
                self.ring.pass_up(tile.k_end - tile.k_begin)

    def start(self, tile: Tile) -> Variable:
        """Issue the tile's steps along K, of which there must be one at least. The accumulator is ready at `finish`."""
        accumulator = registers(self.precision.accumulator, self.rows * self.columns // 128, self.FILL)
        self.previous = variable(0)
        for step in self._steps(tile):
            self.step = step
            with self.ring.take() as slot:
                self._multiply(accumulator, slot, keep=step > tile.k_begin)
                # One group stays in flight to keep the tensor cores fed, so it is the previous stage that comes free.
                wgmma.wait(pending=1)
                with when(step > tile.k_begin):
                    self.ring.release(self.previous)
                self.previous.set(slot.stage)
        return accumulator

    def finish(self) -> None:
        wgmma.wait()
        self.ring.release(self.previous)

    def _steps(self, tile: Tile) -> Iterator[Value]:
        return loop(tile.k_begin, tile.k_end)

    def _multiply(self, accumulator: Variable, slot: Slot, keep: Value | bool) -> None:
        a_terms, b_terms = self._own_rows(slot), self.ring.terms(slot, self.b)
        wgmma.fence()  # the last uses of the registers, before these MMAs have them
        for i, j in self.precision.products:
            wgmma.mma(accumulator, a_terms[i], b_terms[j], keep)
            keep = True
        wgmma.commit()

    def _own_rows(self, slot: Slot) -> Sequence[Tensor | Value]:
        return [term.tile((self.rows, self.k), (self.place, 0)) for term in self.ring.terms(slot, self.a)]


class SummingMainloop(WgmmaMainloop):
    """It also sums a 16-bit operand along K, while each step's MMAs run."""

    READS_STAGES = True

    def __init__(self, *arguments: Any, summed: Summed) -> None:
        super().__init__(*arguments)
        self.summed = loader = self.a if summed.side == "m" else self.b
        staged, sharers = SharedTile.for_wgmma(loader.dtype, loader.layout, loader.swizzle), size(self.a.layout[0])
        self.sum = OperandSum(summed, staged, self.place * 4 + warp_index() % 4, sharers // self.rows * 4)

    def start(self, tile: Tile) -> Variable:
        other = self.b if self.summed is self.a else self.a
        with self.sum.over(tile, size(other.layout[0])) as self.add_stage:
            return super().start(tile)

    def _multiply(self, accumulator: Variable, slot: Slot, keep: Value | bool) -> None:
        super()._multiply(accumulator, slot, keep)
        self.add_stage(slot.tiles[self.summed].address, self.step)


class SteppedMainloop(WgmmaMainloop):
    """It waits for each step before the next, and relies on another warpgroup to keep the tensor cores busy.

    Those truncate as they add, which biases a long sum. So in a precision that promotes they sum only one step, from
    zero, and that is added to the accumulator in true f32.
    """

    def start(self, tile: Tile) -> Variable:
        accumulator = registers(self.precision.accumulator, self.rows * self.columns // 128, fill=0)
        promotes = self.precision.promotes
        for _ in self._steps(tile):
            sums = registers(accumulator.dtype, len(accumulator)) if promotes else accumulator
            with self.ring.take() as slot:
                self._multiply(sums, slot, keep=not promotes)
                wgmma.wait()
                self.ring.release(slot.stage)
            if promotes:
                accumulator += sums
        return accumulator

    def finish(self) -> None:
        pass


class RegisterMainloop(SteppedMainloop):
    """A goes through registers, where it is transposed and split at no cost to shared memory."""

    CONVERTS_A = True

    def _multiply(self, accumulator: Variable, slot: Slot, keep: Value | bool) -> None:
        super()._multiply(accumulator, slot, keep)
        sync_warpgroup()  # every thread's reads of the stage, before one of them releases it

    def _own_rows(self, slot: Slot) -> Sequence[Tensor | Value]:
        tile, run = slot.tiles[self.a], 4 // (self.precision.operand or self.a.dtype).itemsize
        row, k = self.place * self.rows + warp_index() % 4 * WARP_ROWS + lane_index() // 4, lane_index() % 4 * run
        stored = join(
            tile[row + slab + down, k + step + across + within]
            for step in range(0, self.k, 8 * run)
            for slab in range(0, self.rows, wgmma.ROWS)
            for across in (0, 4 * run)
            for down in (0, 8)
            for within in range(run)
        )
        return [wgmma.settled(term) for term in self.precision.split(stored)]
