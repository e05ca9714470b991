"""Scales that change along K. The producer's spare warps bring them into each stage, ready to multiply by.

TMA could not: scales come in any layout and type, and a step needs only a few bytes of each row.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from math import gcd
from typing import Literal, NamedTuple

from ..dtypes import DType, f32
from ..formats import Format
from ..lang import Tensor, Value, ceil_div, join, lane_index, loop, shared, variable, wgmma, when, where
from ..layout import Layout
from .pipeline import Pipeline
from .quantized import Quantized
from .region import Index
from .scheduler import Tile
from .widening import Widening

WARPS = 3
_REGISTERS_IN_FLIGHT = 32


class Grain(NamedTuple):
    """The rows of a tile, and the columns of a step, that always lie in one block."""

    rows: int
    k: int

    @classmethod
    def of(cls, form: Format, rows: int, k: int) -> "Grain":
        return cls(gcd(form.block[0], rows), gcd(form.block[1], k))

    def stage_bytes(self, form: Format, rows: int, k: int, dtype: DType) -> int:
        return rows // self.rows * (k // self.k) * dtype.itemsize * (2 if form.zeros else 1)


class Fetch(NamedTuple):
    registers: int
    start: Callable[[], Callable[[Value], None]]
    """It issues loads, and gives a function that stores what they bring in a stage."""


class StagedScales:
    """One operand's: for each grain a scale, and a zero if it has those. Without a `widening` they are plain f32."""

    def __init__(
        self, source: Quantized, side: Literal["m", "n"], rows: int, k: int, stages: int, widening: Widening | None
    ) -> None:
        self.source, self.side, self.k, self.widening = source, side, k, widening
        self.grain, dtype = Grain.of(source.format, rows, k), widening.scale_type if widening else f32
        self.entries, self.count = rows // self.grain.rows, k // self.grain.k
        self.is_regular = all(n & n - 1 == 0 for n in (*source.format.block, rows if source.format.swizzled else 1, k))
        """Then no sum of coordinates carries, so every scale lies at a fixed distance from a lane's first."""
        # Neighbouring rows are at most 16 bytes apart, so neither the stores nor the loads meet in a bank.
        self.run = run = min(self.count, 16 // dtype.itemsize)
        layout = Layout(
            (self.entries, (run, self.count // run), stages), (run, (1, run * self.entries), self.count * self.entries)
        )
        self.scales = shared(dtype, layout, name=source.scale.name + "_shared")
        self.zeros = shared(dtype, layout, name=source.zeros.name + "_shared") if source.zeros else None

    def read(self, buffer: Tensor, stage: Value, row: Index, k: Index, length: int) -> Value:
        """Those for `length` columns of the step, from a multiple of that."""
        count = ceil_div(length, self.grain.k)
        place = row // self.grain.rows, k // self.grain.k, stage
        return buffer.load(place, count)

    def fetches(self, tile: Tile, step: Value) -> list[Fetch]:
        """A lane takes one row of grains in each."""
        source, (first_row, batch) = self.source, tile.operand(self.side)
        # Or the compiler keeps every row's address from step to step, in registers that these warps lack.
        (own_row,) = wgmma.settled(join([first_row + lane_index() * self.grain.rows]))
        own_block, tensors = source.block_of(step * self.k, 1), [x for x in (source.scale, source.zeros) if x]
        vectors = [min(x.vector, self.count) if self.grain.k == source.format.block[1] else 1 for x in tensors]
        sizes = (self.count // v * ceil_div(v * x.dtype.itemsize, 4) for x, v in zip(tensors, vectors, strict=True))
        starts = [x.plane(batch).at(x.layout[1], source.place(x, own_row, own_block)) for x in tensors]
        rows_left, blocks_left = source.shape[0] - own_row, source.blocks - own_block

        def fetch(first: int) -> Callable[[Value], None]:
            down, is_used = first * self.grain.rows, first + 32 <= self.entries or first + lane_index() < self.entries

            def run(tensor: Tensor, start: Tensor, vector: int, k: int) -> Value:
                if self.is_regular:
                    along = source.block_of(k, 1)
                    line = start.at_offset(source.place(tensor, down * source.format.swizzled, along))
                else:
                    along = source.block_of(step * self.k + k, 1) - own_block
                    line = tensor.plane(batch).at(start.layout, source.place(tensor, own_row + down, own_block + along))
                return line.load(0, vector, (down < rows_left) & (along < blocks_left) & is_used)

            loaded = [
                join(run(tensor, start, vector, k) for k in range(0, self.k, vector * self.grain.k))
                for tensor, start, vector in zip(tensors, starts, vectors, strict=True)
            ]
            if not source.format.swizzled:  # from one to the next, as multiples of a stride would each be kept
                starts[:] = (_pinned(x.at_offset(source.place(t, 32 * self.grain.rows, 0))) for t, x in zip(tensors, starts, strict=True))
            return lambda stage: self._store(first + lane_index(), stage, is_used, *loaded)

        registers = sum(sizes)
        return [Fetch(registers, partial(fetch, first)) for first in range(0, self.entries, 32)]

    def _store(
        self, entry: Value, stage: Value, is_used: Value | bool, scale: Value, zeros: Value | None = None
    ) -> None:
        for j in range(0, self.count, self.run):
            wide = scale[j : j + self.run].to(f32)
            self.scales.store((entry, j, stage), self.widening.prepared(wide) if self.widening else wide, is_used)
            if self.zeros and zeros is not None:
                self.zeros.store((entry, j, stage), zeros[j : j + self.run].to(f32).to(self.zeros.dtype), is_used)


def load_scales(ring: Pipeline, tiles: Iterator[Tile], staged: Sequence[StagedScales], warp: Value) -> None:
    """For each of the `WARPS`. They take steps in turn, so each has that many steps' time to wait for memory.

    The ring needs as many stages, or a warp could wait on a phase that is two laps away.
    """
    turn = variable(warp)
    for tile in tiles:
        for step in loop(tile.k_begin, tile.k_end):
            with when(turn == 0):
                first, *others = _in_batches([fetch for scales in staged for fetch in scales.fetches(tile, step)])
                stores = [fetch.start() for fetch in first]  # these need not wait for the stage
                with ring.help_fill() as slot:
                    for batch in (*others, []):
                        for store in stores:
                            store(slot.stage)
                        stores = [fetch.start() for fetch in batch]
            ring.advance()
            turn.set(where(turn == 0, WARPS - 1, turn - 1))


def _in_batches(fetches: list[Fetch]) -> list[list[Fetch]]:
    batches: list[list[Fetch]] = [[]]
    for fetch in fetches:
        if batches[-1] and sum(x.registers for x in (*batches[-1], fetch)) > _REGISTERS_IN_FLIGHT:
            batches.append([])
        batches[-1].append(fetch)
    return batches


def _pinned(tensor: Tensor) -> Tensor:
    return replace(tensor, address=wgmma.settled(join([tensor.address]))[0])
