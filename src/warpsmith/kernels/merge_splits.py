"""Joins attention's results over ranges of the keys, each weighted by its share of the softmax."""

from math import inf

from ..dtypes import f32
from ..lang import (
    Divisor,
    Tensor,
    block_index,
    ceil_div,
    lane_index,
    launch,
    loop,
    math,
    maximum,
    registers,
    scan,
    shuffle,
    wait_for_previous_kernel,
    warp_index,
    when,
    where,
)
from ..parts.epilogue.summaries import exp
from ..parts.rows import finite

MAX_SPLITS = 32
"""One for each lane."""
_WARPS = 4
_RUN = 4
_IN_FLIGHT = 8


def merge_splits(parts: Tensor, part_lse: Tensor, out: Tensor, lse: Tensor | None) -> None:
    """The tensors are as in `Results`. A warp takes 128 elements of a row, and `parts` has whole runs of four."""
    positions, size, heads, batches, splits = parts.shape
    across, down, deep = Divisor(ceil_div(size, 32 * _RUN)), Divisor(positions), Divisor(heads)
    launch(blocks=ceil_div(across.value * positions * heads * batches, _WARPS), threads=32 * _WARPS)
    wait_for_previous_kernel()
    rest, band = divmod(block_index() * _WARPS + warp_index(), across)
    rest, position = divmod(rest, down)
    (batch, head), lane = divmod(rest, deep), lane_index()
    column = (band * 32 + lane) * _RUN

    with when(batch < batches):
        own = where(lane < splits, part_lse.load((position, head, batch, lane), 1, lane < splits)[0], -inf)
        pivot = finite(shuffle(scan(own, maximum), 31))
        weight = exp(own - pivot)
        total = shuffle(scan(weight), 31)
        share, sums = where(total == 0.0, 0.0, weight / total), registers(f32, _RUN, fill=0.0)
        for first in loop(0, splits, _IN_FLIGHT):
            due = [first + i for i in range(_IN_FLIGHT)]
            runs = [parts.load((position, column, head, batch, i), _RUN, (i < splits) & (column < size)) for i in due]
            for split, run in zip(due, runs, strict=True):
                sums += run * shuffle(share, split)
        for i, element in enumerate(sums.to(out.dtype)):
            out.store((position, column + i, head, batch, 0), element, column + i < out.shape[1])
        if lse:
            lse.store((position, head, batch, 0), pivot + math.log(total), (band == 0) & (lane == 0))
