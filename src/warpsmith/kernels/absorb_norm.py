"""Moves a norm's weight and bias into the matrix that multiplies its result."""

from functools import reduce
from math import prod
from operator import add

from ..arch import WARP
from ..dtypes import f32, i32
from ..lang import (
    Tensor,
    Value,
    block_index,
    ceil_div,
    constant,
    join,
    lane_index,
    launch,
    loop,
    math,
    maximum,
    minimum,
    registers,
    shuffle_xor,
    thread_index,
    variable,
    wait_for_previous_kernel,
)
from .fold import folded
from .sweep import Run

_RUN = 8
_FRACTION = 2**23 - 1


def absorb_norm(
    block: tuple[int, int],
    b: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    weighted: Tensor | None,
    sums: Tensor,
    shifts: Tensor,
    unit: Tensor | None,
) -> None:
    """`b` is that matrix, as (P, N, 1). `block` is as in `fold`.

    `weighted` = b * weight, and `shifts` = b @ bias. `sums` are those of the weighted rows as they are rounded, so a
    row's mean times them is exactly that mean's share in the product.

    With a `unit`, the weight is taken in units of a power of two, which goes there. So it keeps `b` in f16's range.
    """
    p, n, _ = b.shape
    launch(blocks=ceil_div(p, block[0]), threads=prod(block))

    scale = _unit_of(weight) if weight and unit else None
    if unit and scale is not None:
        unit.store(0, scale, where=(block_index() == 0) & (thread_index() == 0))

    def of_run(row: Value, term: Value) -> Value:
        run = Run(row, term * _RUN, 0)
        values = rounded = run.load(b, _RUN).to(f32)
        if weight and weighted:
            factors = run.load(weight, _RUN).to(f32)
            rounded = (values * (factors if scale is None else factors * math.reciprocal(scale))).to(b.dtype)
            run.store(weighted, rounded)
        shift = values * run.load(bias, _RUN).to(f32) if bias else registers(f32, 1, fill=0.0)
        return join(reduce(add, terms) for terms in (rounded.to(f32), shift))

    with folded(block, (p, ceil_div(n, _RUN)), registers(f32, 2, fill=0.0), add, of_run) as (row, total):
        sums[row], shifts[row] = total


def _unit_of(weight: Tensor) -> Value:
    """The least normal power of two that no magnitude in its first row exceeds. Each warp finds it for itself."""
    wait_for_previous_kernel()
    largest = variable(2.0**-126)
    for k in loop(lane_index() * _RUN, weight.shape[1], WARP * _RUN):
        largest.set(reduce(maximum, abs(Run(constant(0), k, 0).load(weight, _RUN).to(f32)), largest.get()))
    for mask in (1, 2, 4, 8, 16):
        largest.set(maximum(largest, shuffle_xor(largest, mask)))
    return (minimum(largest, 2.0**126).reinterpret(i32) + _FRACTION & ~_FRACTION).reinterpret(f32)
