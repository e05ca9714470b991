"""What attention's backward pass needs to know of each query."""

from math import e, log2

from ..dtypes import f32
from ..lang import (
    Divisor,
    Tensor,
    block_index,
    ceil_div,
    join,
    launch,
    loop,
    shuffle_xor,
    thread_index,
    variable,
    wait_for_previous_kernel,
    when,
    where,
)
from ..parts.rows import finite

_THREADS, _ACROSS, _RUN = 256, 8, 8
"""So many threads share a row, and each loads a run at a time."""


def attention_statistics(out: Tensor, d_out: Tensor, lse: Tensor, d_lse: Tensor | None, statistics: Tensor) -> None:
    """Four numbers for each query: its log-sum-exp in base 2 and in base e, each followed by what its weights'
    gradients have in common. Rows must be aligned, with zeros up to a multiple of eight elements."""
    positions, size, heads, batches = out.shape
    down, deep = Divisor(positions), Divisor(heads)
    launch(blocks=ceil_div(positions * heads * batches, _THREADS // _ACROSS), threads=_THREADS)
    wait_for_previous_kernel()
    rest, position = divmod(block_index() * (_THREADS // _ACROSS) + thread_index() // _ACROSS, down)
    (batch, head), total = divmod(rest, deep), variable(0.0)
    for first in loop(thread_index() % _ACROSS * _RUN, where(batch < batches, size, 0), _ACROSS * _RUN):
        a, b = (x.load((position, first, head, batch), _RUN).to(f32) for x in (out, d_out))
        total += sum(a * b)
    for mask in (1, 2, 4):
        total += shuffle_xor(total, mask)
    with when((batch < batches) & (thread_index() % _ACROSS == 0)):
        own = finite(lse[position, head, batch])
        common = total - d_lse[position, head, batch] if d_lse else total.get()
        statistics.store((position, 0, head, batch), join([own * log2(e), common, own, common]))
