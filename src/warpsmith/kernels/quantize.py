"""Quantises a (rows, K, batch) matrix to any format. Values wait in registers while their scale is worked out."""

from functools import reduce

from ..dtypes import f32, u8
from ..formats import WHOLE, Format
from ..lang import (
    Tensor,
    Value,
    block_count,
    block_index,
    ceil_div,
    join,
    launch,
    loop,
    maximum,
    registers,
    scheduling_fence,
    thread_index,
    wait_for_previous_kernel,
    where,
)
from ..parts import Quantized
from ..parts.quantizing import Scale, amax, block_scale, elements, global_scale, shared_amax, static_scale, widened
from .sweep import Run, Sweep, Tiles, block_sweep, plain_sweep, row_sweep

RUN = 16
"""The elements that a thread takes together: NVFP4's block, and 16 bytes of fp8."""
PARTIALS = 512
"""The most blocks that `partial_maxima` needs to keep DRAM busy."""


def sweep_for(form: Format, shape: tuple[int, int, int], by_columns: bool) -> Sweep:
    if form.block[0] > 1:
        return block_sweep(form.block, RUN)
    if form.block == (1, WHOLE):
        return row_sweep(shape, RUN)
    return plain_sweep(shape, RUN, form.block[1] // RUN, by_columns)


def partial_maxima(sweep: Sweep, finite_only: bool, x: Tensor, maxima: Tensor) -> None:
    """The first pass, for a scale of the whole tensor. The blocks walk through x together, and each leaves an amax."""
    tiles = Tiles(sweep, *x.shape)
    launch(blocks=maxima.shape[0], threads=sweep.threads)
    wait_for_previous_kernel()
    largest = registers(f32, 1, 0.0)
    for tile in loop(block_index(), tiles.count, block_count()):
        largest.set(maximum(largest, amax(_load(x, tiles.runs(tile)), finite_only=finite_only)))
    maxima.store(block_index(), shared_amax(largest, sweep.threads, sweep.threads), thread_index() == 0)


def quantize(sweep: Sweep, x: Tensor, out: Quantized, maxima: Tensor | None, given: Tensor | None) -> None:
    """A scale of the whole tensor is `given`, or else comes from the `maxima` of a first pass."""
    tiles = _tiles_of(sweep, x, out)
    launch(blocks=tiles.count, threads=sweep.threads)
    wait_for_previous_kernel()
    # After a first pass, it is the end of x that is in L2.
    runs = tiles.runs(block_index() if maxima is None else block_count() - 1 - block_index())
    values = _load(x, runs)

    whole = None if given is None else given.load(0, 1)
    if maxima is not None:
        whole = tensor_scale(out.format, _largest_of(maxima, sweep.threads))
    if whole is not None:
        store_tensor_scale(out, whole, given)
    _quantize_tile(sweep, out, runs, values, whole, is_given=given is not None)


def _tiles_of(sweep: Sweep, x: Tensor, out: Quantized) -> Tiles:
    rows, length, batches = x.shape
    if out.format.swizzled:  # the padding is written too
        rows, length = ceil_div(rows, 128) * 128, ceil_div(out.blocks, 4) * 4 * out.format.block[1]
    return Tiles(sweep, rows, length, batches)


def _quantize_tile(
    sweep: Sweep, out: Quantized, runs: list[Run], values: Value, whole: Value | None, is_given: bool
) -> None:
    """`whole` is the scale of the whole tensor, where the format has one."""
    form = out.format
    if form.block[0] == WHOLE:
        assert whole is not None
        scale = static_scale(whole)
    elif form.block[0] > 1 or form.block[1] == WHOLE:
        sharers = sweep.threads if form.block[0] > 1 else sweep.across
        scale = block_scale(form, shared_amax(_amax_of_all(values), sharers, sweep.threads))
        _store_scales(out, runs[:1], scale, sharers)
    else:
        sharers, overall = form.block[1] // RUN, None if whole is None else whole[0]
        scale = block_scale(form, shared_amax(amax(values, len(runs)), sharers, sweep.threads), overall)
        _store_scales(out, runs, scale, sharers)
    _store(out, runs, values, scale, may_overflow=is_given and not form.global_scale)


def quantize_long_rows(sweep: Sweep, x: Tensor, out: Quantized) -> None:
    """For rows with a scale each, that registers cannot hold. The second reading comes from L2."""
    (rows, length, batches), width = x.shape, sweep.tile[1]
    tiles = Tiles(sweep, rows, width, batches)
    launch(blocks=tiles.count, threads=sweep.threads)
    wait_for_previous_kernel()
    first = tiles.runs(block_index())

    def runs_from(k: Value) -> list[Run]:
        return [run._replace(k=run.k + k) for run in first]

    largest = registers(f32, 1, 0.0)
    for k in loop(0, length, width):
        largest.set(maximum(largest, _amax_of_all(_load(x, runs_from(k)))))
    scale = block_scale(out.format, shared_amax(largest, sweep.across, sweep.threads))
    _store_scales(out, first[:1], scale, sweep.across)
    for k in loop(0, length, width):
        _store(out, runs_from(k), _load(x, runs_from(k)), scale)


def _load(x: Tensor, runs: list[Run]) -> Value:
    return join(run.load(x, RUN) for run in runs)


def _amax_of_all(values: Value) -> Value:
    return join([reduce(maximum, amax(values, len(values) // RUN))])


def _largest_of(maxima: Tensor, threads: int) -> Value:
    indices = (thread_index() + first for first in range(0, PARTIALS, threads))
    own = reduce(maximum, (maxima.load(i, 1, i < maxima.shape[0]) for i in indices))
    return shared_amax(own, threads, threads)


def tensor_scale(form: Format, largest: Value) -> Value:
    return global_scale(form, largest) if form.global_scale else block_scale(form, largest).stored


def store_tensor_scale(out: Quantized, scale: Value, given: Tensor | None) -> None:
    """A given scale may be the result's own, which other blocks are reading."""
    destination = out.global_scale if out.format.global_scale else out.scale
    is_first = (block_index() == 0) & (thread_index() < destination.shape[0])
    destination.store(0, scale, is_first if given is None else is_first & (given.address != destination.address))


def _store_scales(out: Quantized, runs: list[Run], scale: Scale, sharers: int) -> None:
    """The first of each block's threads does it."""
    rows, leads = out.shape[0], thread_index() % sharers == 0
    for (row, k, batch), stored in zip(runs, scale.stored, strict=True):
        block = out.block_of(k, 1)
        exists = (row < rows) & (block < out.blocks)
        if out.format.swizzled:
            stored = where(exists, stored.reinterpret(u8), 0).reinterpret(stored.dtype)
            exists = (row < ceil_div(rows, 128) * 128) & (block < ceil_div(out.blocks, 4) * 4)
        out.scales_from(row, block, batch).store(0, stored, leads & exists)


def _store(out: Quantized, runs: list[Run], values: Value, scale: Scale, may_overflow: bool = False) -> None:
    for i, run in enumerate(runs):
        own = scale if len(scale.stored) == 1 else Scale(*(field[i : i + 1] for field in scale))
        stored = elements(out.format, widened(values.chunk(i, RUN)), own, may_overflow=may_overflow)
        run._replace(k=run.k // out.format.per_byte).store(out.data, stored.reinterpret(out.data.dtype))
        scheduling_fence()
