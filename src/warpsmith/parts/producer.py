"""What the first warpgroup of a warp-specialised kernel does: it fills the ring, tile after tile."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext

from ..lang import elect_one, loop, wait_for_previous_kernel, warp_index, when
from .pipeline import Loader, Pipeline
from .scheduler import PersistentScheduler, Tile


def produce(
    ring: Pipeline,
    loaders: Sequence[Loader],
    scheduler: PersistentScheduler,
    fill_for: Callable[[Tile], None] | None = None,
) -> None:
    """It waits for the previous kernel. So a role that touches global memory only after a stage has filled need not.

    `fill_for` is for a kernel whose tiles take more than one `fill`. Its `loaders` are then those of the first.
    """
    with when(warp_index() == 1), when(elect_one()):
        for tile, early in scheduler.early_steps():
            for loader in loaders:
                loader.prefetch(tile, early)
    if ring.is_copied:
        _with_every_thread(ring, loaders, scheduler)
        return
    # One thread alone keeps its state in uniform registers, and needs fewer.
    by_warp = scheduler.needs_warp
    with when(warp_index() == 0), _elected(not by_warp):
        wait_for_previous_kernel()
        for tile in scheduler.tiles():
            with _elected(by_warp):
                fill_for(tile) if fill_for else fill(ring, loaders, tile)
        with _elected(by_warp):
            ring.drain()


def fill(ring: Pipeline, loaders: Sequence[Loader], tile: Tile) -> None:
    """For one thread: a stage for each of the tile's steps."""
    for step in loop(tile.k_begin, tile.k_end):
        with ring.fill() as slot:
            for loader in loaders:
                loader.issue(tile, step, slot)


def _elected(here: bool) -> AbstractContextManager[None]:
    return when(elect_one()) if here else nullcontext()


def _with_every_thread(ring: Pipeline, loaders: Sequence[Loader], scheduler: PersistentScheduler) -> None:
    wait_for_previous_kernel()
    for tile in scheduler.tiles():
        for loader in loaders:
            loader.begin(tile)
        for step in loop(tile.k_begin, tile.k_end):
            with ring.fill_together() as slot:
                with when(warp_index() == 0), when(elect_one()):
                    for loader in loaders:
                        loader.issue(tile, step, slot)
                for loader in loaders:
                    loader.copy(step, slot)
    ring.drain()
