"""Which tiles the triangular schedulers yield, at sizes that the simulator could not multiply."""

import numpy as np
import pytest

import warpsmith as ws
from tests.support import run
from warpsmith.dtypes import i32
from warpsmith.lang import block_index, constant, launch, thread_index, when
from warpsmith.operators.triangular_launches import mixed
from warpsmith.parts import Cluster, PersistentScheduler
from warpsmith.parts.triangle_schedulers import ShortKScheduler, TriangleScheduler


@ws.jit
def visit(steps, owners, *, kind, lower, tile):
    """Adds each tile's steps to its entry, and notes its block."""
    m, n = (extent * size for extent, size in zip(steps.shape, tile, strict=False))
    scheduler = mixed(kind, PersistentScheduler, LOWER=lower)((m, n, m, constant(1, i32)), tile, Cluster(), 8)
    launch(blocks=scheduler.blocks, threads=32)
    for one in scheduler.tiles():
        with when(thread_index() == 0):
            place = one.m // tile[0], one.n // tile[1]
            steps[place] = steps[place] + one.k_end - one.k_begin
            owners[place] = block_index()


def visited(device, shape, **constants):
    return run(device, visit, *np.zeros((2, *shape), np.int32), **constants)


@pytest.mark.parametrize(("lower", "tile"), [(True, (64, 64, 64)), (False, (64, 128, 64)), (True, (128, 64, 64))])
def test_each_tile_that_meets_the_triangle_comes_once_and_no_other(device, lower, tile):
    size = 128 * (301 if device.is_gpu else 13)
    steps, _ = visited(device, (size // tile[0], size // tile[1]), kind=TriangleScheduler, lower=lower, tile=tile)
    row, column = (index * extent for index, extent in zip(np.indices(steps.shape), tile, strict=False))
    meets = row + tile[0] > column if lower else column + tile[1] > row
    np.testing.assert_array_equal(steps, meets * (size // 64))


@pytest.mark.parametrize("lower", [True, False])
def test_k_stops_at_the_diagonal_and_the_blocks_share_the_steps_evenly(lower):
    steps, owners = np.zeros((2, 21, 12), np.int32)
    visit(steps, owners, kind=ShortKScheduler, lower=lower, tile=(128, 128, 64))
    np.testing.assert_array_equal(steps.T, [2 * np.arange(1, 22)[:: 1 if lower else -1]] * 12)
    shares = np.bincount(owners.ravel(), steps.ravel())
    assert len(shares) > 1 and shares.max() < shares.mean() + steps.max()
