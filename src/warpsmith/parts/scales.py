"""Scales that change along K. The producer's spare warps bring them into each stage, ready to multiply by.

TMA could not: scales come in any layout and type, and a step needs only a few bytes of each row.
"""

from collections.abc import Callable, Iterator, Sequence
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
_REGISTERS_IN_FLIGHT = 16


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

    def fetches(self, tile: Tile, step: Value) -> Iterator[Fetch]:
        """A lane takes one row of grains in each."""
        source, (first_row, batch) = self.source, tile.operand(self.side)
        # Or the compiler keeps every row's address from step to step, in registers that these warps lack.
        (first_row,) = wgmma.settled(join([first_row]))
        tensors = [source.scale] + [source.zeros] * (self.zeros is not None)
        vectors = [min(x.vector, self.count) if self.grain.k == source.format.block[1] else 1 for x in tensors]
        registers = sum(
            self.count // v * ceil_div(v * x.dtype.itemsize, 4) for x, v in zip(tensors, vectors, strict=True)
        )

        def fetch(first: int) -> Callable[[Value], None]:
            entry = first + lane_index()
            row, is_used = first_row + entry * self.grain.rows, first + 32 <= self.entries or entry < self.entries
            blocks = where(is_used & (row < source.shape[0]), source.blocks, 0)

            def load(line: Callable[[Index, Index, Index], Tensor], vector: int) -> Value:
                wanted = (source.block_of(step * self.k + j * self.grain.k, 1) for j in range(0, self.count, vector))
                return join(line(row, block, batch).load(0, vector, block < blocks) for block in wanted)

            loaded = list(map(load, (source.scales_from, source.zeros_from), vectors))
            return lambda stage: self._store(entry, stage, is_used, *loaded)

        for first in range(0, self.entries, 32):
            yield Fetch(registers, lambda first=first: fetch(first))  # type: ignore[misc]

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
            with when(turn == 0), ring.help_fill() as slot:
                for batch in _in_batches([fetch for scales in staged for fetch in scales.fetches(tile, step)]):
                    for store in [fetch.start() for fetch in batch]:
                        store(slot.stage)
            ring.advance()
            turn.set(where(turn == 0, WARPS - 1, turn - 1))


def _in_batches(fetches: list[Fetch]) -> list[list[Fetch]]:
    batches: list[list[Fetch]] = [[]]
    for fetch in fetches:
        if batches[-1] and sum(x.registers for x in (*batches[-1], fetch)) > _REGISTERS_IN_FLIGHT:
            batches.append([])
        batches[-1].append(fetch)
    return batches
