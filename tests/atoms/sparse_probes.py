"""Probes of the sparse MMAs. Every lane has metadata of its own, whether or not the instruction reads it."""

from dataclasses import replace

import numpy as np

from tests.atoms.mma_probes import own_row, store_own_row
from tests.atoms.probes import copy, noise, probe
from warpsmith import dtypes as t
from warpsmith.atoms import wgmma as wgmma_atoms
from warpsmith.atoms.mma import SPARSE_FORMS
from warpsmith.lang import (
    fence_proxy_async,
    lane_index,
    launch,
    mma,
    registers,
    shared,
    sync_warpgroup,
    thread_index,
    wgmma,
)
from warpsmith.lang.values import call


def patterns(threads):
    nibbles = np.array([0x4, 0x8, 0xC, 0x9, 0xD, 0xE], np.uint32)[noise(threads, 8, low=0, high=6)]
    return (nibbles << 4 * np.arange(8, dtype=np.uint32)).sum(1, dtype=np.uint32)


def sparse_fragments(form):
    """Rows 7 and 15 are all zeros, metadata included, as they are beyond a matrix's edge."""
    (a, b, c), metadata = form.fragments, patterns(32)
    a, b, c = (noise(32, n, dtype=x.dtype.numpy) for x, n in ((a, a.length), (b, 2 * b.length), (c, c.length)))
    a[28:], metadata[28:] = 0, 0
    return [a, b, c, metadata, np.zeros_like(c)]


@probe(sparse_fragments, [{"form": form} for form in SPARSE_FORMS])
def mma_sp(a, b, c, metadata, out, *, form):
    launch(blocks=1, threads=32)
    lengths = (kind.length * spread for kind, spread in zip(form.fragments, (1, 2, 1), strict=True))
    store_own_row(out, mma.sparse(*map(own_row, (a, b, c), lengths), metadata[lane_index()]))


def sparse_tiles(dtype, a, b):
    sums = np.zeros((128, 8), np.int32 if dtype.is_integer else np.float32)
    return [noise(16384 // dtype.itemsize, dtype=dtype.numpy), patterns(128), sums]


@probe(
    sparse_tiles,
    [{"dtype": dtype, "a": "shared", "b": "k"} for dtype in (t.f16, t.bf16, t.i8, t.e4m3)]
    + [{"dtype": t.bf16, "a": "registers", "b": "k"}, {"dtype": t.bf16, "a": "shared", "b": "n"}],
)
def wgmma_sp(x, metadata, out, *, dtype, a, b):
    """B is contiguous along K, or along N."""
    launch(blocks=1, threads=128)
    count = 16384 // dtype.itemsize
    memory, sums = replace(shared(dtype, count, swizzle=128), swizzle=0), registers(out.dtype, 8)
    copy(x, memory, count, 128)
    fence_proxy_async()
    sync_warpgroup()
    tile = ((memory.address & 0x3FFFF) >> 4).to(t.u64) | 1024 << 28 | 1 << 62
    left = wgmma.settled(x.load((thread_index() ^ 77) * 8, 8)) if a == "registers" else tile + 2
    word = wgmma.settled(metadata.load(thread_index(), 1))[0]
    atom = wgmma_atoms.mma(dtype, dtype, 16, None if a == "registers" else False, b == "n", sparse=True)
    wgmma.fence()
    call(atom, (sums, 0), left, tile + 512 + 4, False, word)
    wgmma.commit()
    wgmma.wait()
    call(wgmma_atoms.pin(out.dtype, 8), (sums, 0))
    for i in (0, 4):
        out.store((thread_index(), i), sums[i : i + 4])
