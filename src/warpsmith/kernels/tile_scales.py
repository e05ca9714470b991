"""Copies a matrix's scales into the tiles that tcgen05 takes, with zeros beyond its edges."""

from ..dtypes import u8
from ..lang import (
    Divisor,
    Tensor,
    Value,
    block_index,
    ceil_div,
    count_lanes,
    join,
    lane_index,
    launch,
    shuffle,
    tcgen05,
    variable,
    wait_for_previous_kernel,
    warp_index,
    when,
)
from ..parts import Offsets, Quantized
from ..parts.tcgen05.loaders import TILE_WORDS, tile_of_scales

_WARPS = 8


def tile_scales(matrix: Quantized, tiles: Tensor, groups: Offsets | None) -> None:
    """`tiles` is a `BlockScaled`'s `scales`. With `groups` of rows it has one batch, where each group starts a tile.

    A warp writes one tile, and its neighbours, which read the same lines, the next ones along K.
    """
    (rows, k, count), (down, words, batches) = matrix.shape, tiles.shape
    runs, per_batch = Divisor(ceil_div(words, TILE_WORDS * _WARPS)), Divisor(down)
    launch(blocks=runs.value * down * batches, threads=32 * _WARPS)
    wait_for_previous_kernel()
    line, run = divmod(block_index(), runs)
    (batch, own), along = divmod(line, per_batch), run * _WARPS + warp_index()
    first_row = own * tcgen05.LANES if groups is None else _first_row(groups, count, rows, own)
    with when(along * TILE_WORDS < words):
        left, scales = ceil_div(k, matrix.format.block[1]) - along * 4, []
        for quarter in range(0, tcgen05.LANES, 32):
            row = first_row + quarter + lane_index()
            source = matrix.scales_from(row, along * 4, batch)
            scales += [source.load(i, 1, (row < rows) & (i < left)).reinterpret(u8) for i in range(4)]
        tiles.store((own, along * TILE_WORDS + lane_index() * 2, batch), join(scales).reinterpret(tiles.dtype))


def _first_row(groups: Offsets, count: Value, rows: Value, tile: Value) -> Value:
    """The tile is of the last group whose first is no later."""
    first_row = variable(rows)
    for first, spans in groups.spans(count, {"m": (0, rows)}):
        group, begin = first + lane_index(), spans["m"][0]
        assert isinstance(begin, Value)
        ahead = tile - tile_of_scales(begin, group)
        started = count_lanes((group < count) & (ahead >= 0))
        with when(started > 0):
            first_row.set(shuffle(begin + ahead * tcgen05.LANES, started - 1))
    return first_row
