"""Copies a matrix of any strides into rows that TMA can reach."""

from ..lang import (
    Divisor,
    Tensor,
    block_index,
    ceil_div,
    lane_index,
    launch,
    minimum,
    registers,
    unrolled,
    wait_for_previous_kernel,
    warp_index,
    where,
)
from ..parts.indexed import Indexed, unwrapped

_WARPS = 8
_PAIRS = 8
"""That each thread has in flight."""
_RUN = 32 * 2 * _PAIRS


def repack(matrix: Tensor | Indexed, packed: Tensor) -> None:
    """Both are (row, column, batch). `packed` has contiguous rows of even length, with zeros where `matrix` ends.

    A warp takes a run of one row. Its lanes load single elements, which need no alignment, and store pairs.
    """
    (source, index), (rows, columns, batches) = unwrapped(matrix), packed.shape
    runs_in_a_row, rows_in_a_batch = Divisor(ceil_div(columns, _RUN)), Divisor(rows)
    launch(blocks=ceil_div(runs_in_a_row.value * rows * batches, _WARPS), threads=32 * _WARPS)
    wait_for_previous_kernel()
    line, run = divmod(block_index() * _WARPS + warp_index(), runs_in_a_row)
    batch, row = divmod(line, rows_in_a_batch)
    first = run * _RUN + lane_index() * 2

    planes = (tensor.plane(minimum(batch, batches - 1)) for tensor in (source, packed))
    source_row = index.look_up(row) if index and index.mode == 0 else row
    places = zip(planes, (source_row, row), strict=True)
    from_here, to_here = (plane.at(plane.layout[1], plane.layout(own, first)) for plane, own in places)
    readable = where((batch < batches) & (source_row < source.shape[0]), matrix.shape[1] - first, 0)
    writable = where(batch < batches, columns - first, 0)
    parts = source.dtype.parts
    values = registers(source.dtype.part, 2 * _PAIRS * parts)
    for i in unrolled(2 * _PAIRS):
        column = i // 2 * 64 + i % 2
        inside, shift = column < readable, column
        if index and index.mode == 1:
            wanted = index.look_up(first + column)
            inside, shift = inside & (wanted < source.shape[1]), wanted - first
        values[i * parts] = from_here.load(shift, 1, where=inside)
    for pair in unrolled(_PAIRS):
        to_here.store(pair * 64, values.chunk(pair, 2 * parts), where=pair * 64 < writable)
