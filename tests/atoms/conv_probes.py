"""Probes of what convolutions rely on: TMA's im2col mode, and wgmma on a tile that overlaps itself."""

from dataclasses import replace

import numpy as np

from tests.atoms.probes import SWIZZLES, copy, noise, one_barrier, probe
from warpsmith import dtypes as t
from warpsmith.lang import (
    elect_one,
    fence_proxy_async,
    launch,
    registers,
    shared,
    sync_block,
    thread_index,
    tma,
    wgmma,
    when,
)
from warpsmith.layout import Layout, make_layout

WALKS = {1: [(-2, 7, 1)], 2: [(-1, 3, 2), (1, 4, 1)], 3: [(0, 2, 3), (-1, 3, 1), (-2, 2, 4)]}


@probe(
    lambda rank: [noise(3, *(4, 3, 5)[-rank:], 24, low=1, high=2000, dtype=np.float16), np.zeros(40 * 16, np.float16)],
    [{"rank": rank} for rank in WALKS],
)
def tma_im2col(x, out, *, rank):
    """From the walk's second stop to beyond the last image, with half of the channels beyond the end."""
    launch(blocks=1, threads=32)
    images, walk = replace(x, layout=make_layout(*reversed(list(x.layout)))), WALKS[rank]
    tile, barrier = shared(t.f16, Layout((40, 16), (16, 1)), swizzle=32), one_barrier(1)
    with when(elect_one()):
        barrier.arrive_and_expect(tile.size_bytes)
        corner = 16, *(start + step * (axis == 0) for axis, (start, _, step) in enumerate(walk)), 1
        tma.Im2colMap(images, walk, (40, 16), 32).load(corner, (1, 0, 2)[:rank], tile, barrier)
    barrier.wait(0)
    copy(replace(tile, layout=Layout(40 * 16), swizzle=0), out, 40 * 16, 32)


@probe(lambda swizzle: [noise(72 * swizzle // 2, dtype=np.float16), np.zeros((128, 4), np.float32)], SWIZZLES[1:])
def wgmma_from_any_row(x, out, *, swizzle):
    """A swizzle follows the address, so an operand may start at a row that is no multiple of eight."""
    launch(blocks=1, threads=128)
    strip = swizzle // 2
    rows = shared(t.f16, 72 * strip, swizzle=swizzle)
    copy(x, rows, 72 * strip, 128)
    fence_proxy_async()
    sync_block()
    a, b = (rows.at(Layout((n, (strip, 3)), (strip, (1, step * strip)))) for n, step in ((64, 1), (8, 3)))
    sums = registers(t.f32, 4)
    wgmma.fence()
    wgmma.mma(sums, a, b, keep=False)
    wgmma.commit()
    wgmma.wait()
    out.store((thread_index(), 0), sums.get())
