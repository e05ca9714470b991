"""Writes out the values that a quantised (rows, K, batch) matrix stands for."""

from ..dtypes import f32
from ..lang import Tensor, Value, block_index, launch, wait_for_previous_kernel
from ..parts import Quantized
from .sweep import Run, Sweep, Tiles


def dequantize(sweep: Sweep, q: Quantized, order: Tensor | None, out: Tensor) -> None:
    """`order` is (1, K, batch), and has the column of `out` that each stored column stands for."""
    tiles = Tiles(sweep, *out.shape)
    launch(blocks=tiles.count, threads=sweep.threads)
    wait_for_previous_kernel()
    runs = tiles.runs(block_index())
    fetched = [q.fetch(*run, sweep.length) for run in runs]
    factors = [_global_scale(q, run) for run in runs]
    for run, values, factor in zip(runs, fetched, factors, strict=True):
        result = (values() if factor is None else values() * factor).to(out.dtype)
        if order is None:
            run.store(out, result)
        else:
            _scatter(out, run, order, result)


def _global_scale(q: Quantized, run: Run) -> Value | None:
    if q.global_scale is None:
        return None
    loaded: Value = q.global_scale.plane(run.batch).load((run.row, 0), 1, run.row < q.shape[0])
    return loaded[0].to(f32)


def _scatter(out: Tensor, run: Run, order: Tensor, values: Value) -> None:
    """An index beyond K is skipped, as the host has not seen them."""
    (rows, length, _), plane = out.shape, out.plane(run.batch)
    for i, column in enumerate(run._replace(row=run.row * 0).load(order, len(values))):
        exists = (run.row < rows) & (run.k + i < length) & (column >= 0) & (column < length)
        plane.store((run.row, column), values[i], exists)
