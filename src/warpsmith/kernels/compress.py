"""Between a dense (rows, K, batch) matrix and its 2:4 form. They move bits, so they take narrow elements as bytes.

A warp has one patch of the metadata, and a lane one word: 16 columns of two rows.
"""

from collections.abc import Iterator
from functools import reduce
from operator import or_
from typing import NamedTuple

from ..dtypes import DType, i32, u16, u32
from ..lang import (
    Divisor,
    Tensor,
    Value,
    block_index,
    ceil_div,
    join,
    lane_index,
    launch,
    minimum,
    narrow,
    shuffle_xor,
    wait_for_previous_kernel,
    warp_index,
    when,
    where,
)
from ..layout import Layout
from ..parts.two_four.matrix import PATCH, WORDS
from .sweep import Run, Sweep, Tiles

SOUND = 256
"""The report of a patch that keeps the pattern. Another's is 16 * row + group, of the first group that does not."""
_WARPS = 8
_COLUMNS = 16


class Elements(NamedTuple):
    dtype: DType
    bits: int
    """That each takes in memory."""
    paired: bool = False
    """Whether the pattern is two pairs in every four."""

    def load(self, matrix: Tensor, run: Run, count: int) -> Value:
        """Their bits, each in a u32."""
        per_byte = max(8 // self.bits, 1)
        stored = run._replace(k=run.k // per_byte).load(matrix, count // per_byte)
        return stored.reinterpret(u16).to(u32) if self.bits == 16 else narrow.unpack(stored, self.bits) & self._mask

    def store(self, matrix: Tensor, run: Run, codes: Value) -> None:
        stored = codes.to(u16) if self.bits == 16 else narrow.pack(codes, self.bits)
        run._replace(k=run.k // max(8 // self.bits, 1)).store(matrix, stored.reinterpret(matrix.dtype))

    def is_nonzero(self, codes: Value) -> Value:
        return codes & (1 << self.dtype.width - self.dtype.is_float) - 1 != 0

    @property
    def _mask(self) -> int:
        return (1 << self.bits) - 1


def compress(elements: Elements, dense: Tensor, values: Tensor, metadata: Tensor, reports: Tensor | None) -> None:
    """A group keeps its first and its last element that are not zero. `reports` has an i32 for each patch."""
    for word, runs in _words(metadata):
        nibbles, first_broken = [], []
        for run, codes in [(run, elements.load(dense, run, _COLUMNS)) for run in runs]:
            present = elements.is_nonzero(codes)
            if elements.paired:
                codes, present = _evens_first(codes), (present[0::2] | present[1::2]).view(Layout((4, 2, 2), (1, 0, 4)))
            (x0, x1, x2, x3), (has0, has1, has2, has3) = ([x[i::4] for i in range(4)] for x in (codes, present))
            lower = where(has0, 0, where(has1 & (has2 | has3), 1, where(has2 & has3, 2, 0)))
            upper = where(has3, 3, where(has2, 2, 1))
            kept = join([where(lower == 0, x0, where(lower == 1, x1, x2)), where(has3, x3, where(has2, x2, x1))])
            elements.store(values, run._replace(k=run.k // 2), kept.view(Layout((2, 4), (4, 1))))
            nibbles += list((lower + 4 * upper).to(u32))
            is_broken, own = has0 & has1 & (has2 | has3) | (has0 | has1) & has2 & has3, run.row % PATCH[0] * 16
            first_broken += [where(x, own + run.k % PATCH[1] // 4 + i, SOUND) for i, x in enumerate(is_broken)]
        word.store(metadata, join([reduce(or_, (x << 4 * i for i, x in enumerate(nibbles)))]).reinterpret(i32))
        if reports:
            report = reduce(minimum, first_broken)
            for mask in (1, 2, 4, 8, 16):
                report = minimum(report, shuffle_xor(report, mask))
            with when(lane_index() == 0):
                word._replace(k=word.k // WORDS).store(reports, join([report]))


def decompress(elements: Elements, values: Tensor, metadata: Tensor, dense: Tensor) -> None:
    for word, runs in _words(metadata):
        bits = word.load(metadata, 1)[0].reinterpret(u32)
        for half, run in enumerate(runs):
            kept = elements.load(values, run._replace(k=run.k // 2), _COLUMNS // 2)
            positions = join(bits >> 16 * half + 2 * i & 3 for i in range(len(kept)))
            columns = (
                where(positions[0::2] == i, kept[0::2], where(positions[1::2] == i, kept[1::2], 0)) for i in range(4)
            )
            codes = join(columns).view(Layout((4, 4), (4, 1)))
            elements.store(dense, run, codes.view(Layout((2, 4, 2), (4, 1, 8))) if elements.paired else codes)


def reorder(sweep: Sweep, elements: Elements, b: Tensor, out: Tensor) -> None:
    """Puts the columns of a B in the order of a paired A's."""
    rows, length, batches = out.shape
    tiles = Tiles(sweep, rows, length * max(8 // elements.bits, 1), batches)
    launch(blocks=tiles.count, threads=sweep.threads)
    wait_for_previous_kernel()
    for run, codes in [(run, elements.load(b, run, sweep.length)) for run in tiles.runs(block_index())]:
        elements.store(out, run, _evens_first(codes))


def _evens_first(codes: Value) -> Value:
    """In each eight. Two pairs in four are then two elements in four, twice over."""
    return codes.view(Layout((4, 2, len(codes) // 8), (2, 1, 8)))


def _words(metadata: Tensor) -> Iterator[tuple[Run, list[Run]]]:
    """Launches a lane for each word, and yields its place in the metadata, and the two runs that it describes."""
    lines, words, batches = metadata.shape
    across, down = Divisor(words // WORDS), Divisor(lines)
    launch(blocks=ceil_div(across.value * lines * batches, _WARPS), threads=32 * _WARPS)
    wait_for_previous_kernel()
    line, patch = divmod(block_index() * _WARPS + warp_index(), across)
    (batch, line), lane = divmod(line, down), lane_index()
    row, k = line * PATCH[0] + lane // 4, patch * PATCH[1] + lane % 4 * _COLUMNS
    with when(batch < batches):
        yield Run(line, patch * WORDS + lane, batch), [Run(row, k, batch), Run(row + 8, k, batch)]
