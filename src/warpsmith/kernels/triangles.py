"""The small kernels that come before a product with a triangle."""

from typing import Literal

from ..lang import (
    Divisor,
    Tensor,
    block_index,
    ceil_div,
    lane_index,
    launch,
    loop,
    maximum,
    minimum,
    registers,
    thread_index,
    unrolled,
    wait_for_previous_kernel,
    warp_index,
    when,
)

Completion = Literal["zeros", "unit", "mirror"]
"""What a square matrix has outside its stored triangle. "unit" is zeros, with ones in place of the diagonal."""

_WARPS = 8
_ROWS = 8
"""That each thread has in flight."""


def diagonal_blocks(side: int, lower: bool, completion: Completion, matrix: Tensor, blocks: Tensor) -> None:
    """Write out in full the blocks of `side` on the diagonal of an (N, N, batch) `matrix`. It reads only its triangle.

    `blocks` has the same shape, and nothing else of it is touched. So its rows need be only `side` apart.
    """
    n, _, batches = blocks.shape
    runs = Divisor(ceil_div(n, _ROWS))
    launch(blocks=runs.value * batches, threads=side)
    wait_for_previous_kernel()
    batch, run = divmod(block_index(), runs)
    top, source, destination = run * _ROWS, matrix.plane(batch), blocks.plane(batch)
    column = top // side * side + thread_index()

    values = registers(matrix.dtype, _ROWS)
    for i in unrolled(_ROWS):
        far, near = maximum(top + i, column), minimum(top + i, column)
        stored = (far, near) if lower else (near, far)
        is_read = completion == "mirror" or (stored[0] == top + i) & (completion == "zeros" or far != near)
        values[i] = source.load(stored, 1, where=(far < n) & is_read)
    for i in unrolled(_ROWS):
        with when(maximum(top + i, column) < n):
            destination[top + i, column] = values[i]
            if completion == "unit":
                with when(top + i == column):
                    destination[column, column] = 1.0


def clear_other_triangle(lower: bool, out: Tensor) -> None:
    """Zero what lies outside that triangle of an (N, N, batch) `out`, and a little within it. A warp takes a row."""
    runs, vector = Divisor(ceil_div(out.shape[0], _WARPS)), out.vector
    launch(blocks=runs.value * out.shape[2], threads=32 * _WARPS)
    wait_for_previous_kernel()
    batch, run = divmod(block_index(), runs)
    row, plane, zeros = run * _WARPS + warp_index(), out.plane(batch), registers(out.dtype, vector, fill=0)
    begin, end = (row // vector * vector, plane.shape[1]) if lower else (0, row)
    with when(row < plane.shape[0]):
        for column in loop(begin + lane_index() * vector, end, 32 * vector):
            plane.store((row, column), zeros)
