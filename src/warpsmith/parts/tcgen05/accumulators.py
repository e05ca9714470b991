"""Accumulators in tensor memory, which one thread's MMAs fill and eight warps empty."""

from collections.abc import Iterator
from contextlib import contextmanager

from ...dtypes import DType, u32
from ...lang import (
    Mbarriers,
    Value,
    Variable,
    elect_one,
    shared,
    sync_block,
    sync_cluster,
    sync_warp,
    tcgen05,
    thread_index,
    unrolled,
    variable,
    warp_index,
    when,
)
from ..region import WARP_ROWS, Region
from ..scheduler import Tile
from .groups import MmaGroups

WARPS = tcgen05.LANES // WARP_ROWS
"""That empty them. Each takes its 16 rows whole into registers, where they lie as a wgmma leaves them. So any epilogue
and any way of splitting K serves, and an accumulator is free again before its epilogue starts."""


class Accumulators:
    """A ring of `count`, each of so many `columns`, and then `further` columns for the mainloop.

    Make it before the pipeline, whose synchronisation also publishes its barriers.
    """

    def __init__(self, dtype: DType, columns: int, count: int, further: int, groups: MmaGroups) -> None:
        self.dtype, self.columns, self.count, self.groups = dtype, columns, count, groups
        self.allocated_columns = max(1 << (columns * count + further - 1).bit_length(), 32)
        self.summed, self.emptied = Mbarriers(count), Mbarriers(count)
        with when(thread_index() == 0):
            for i in unrolled(count):
                self.summed[i].init(1)
                self.emptied[i].init(WARPS * groups.size)
        self.turn = variable(0)

    def allocate(self) -> None:
        """Before the roles, and after a cluster's blocks have met."""
        self.tensor_memory_address = shared(u32, 1)
        with when(warp_index() == 0):
            tcgen05.allocate(self.allocated_columns, self.tensor_memory_address, self.groups.size)
        sync_block()  # the address, before anyone reads it

    @contextmanager
    def held_by(self, warps: range) -> Iterator[Value]:
        """Around all of each role, as ptxas spills whatever outlives one. It gives the first of the further columns."""
        self.tensor_memory = self.tensor_memory_address[0]
        yield self.tensor_memory + self.columns * self.count
        sync_warp()  # the elected lane, back with the others
        sync_cluster()  # a pair's every load, before its memory goes; and every signal, before its block does
        if 0 in warps:
            with when(warp_index() == 0):
                tcgen05.fence_after_sync()
                tcgen05.free(self.tensor_memory, self.allocated_columns, self.groups.size)

    @contextmanager
    def fill(self) -> Iterator[Value]:
        """For the thread that issues the MMAs: the next one's address, once it is free."""
        own, parity = self._next()
        self.emptied[own].wait(parity ^ 1)
        tcgen05.fence_after_sync()  # the loads of its last sums, before these MMAs
        yield self.tensor_memory + own * self.columns
        self.groups.commit(self.summed[own], self.groups.own_blocks)

    def region(self, tile: Tile, columns: int) -> Region:
        """What this warp gets of a tile that is `columns` wide."""
        return Region(tile.m + self._first_lane(), tile.n, tile.batch, columns, ends=tile.ends)

    def take(self) -> Variable:
        """For each of the warps: its rows of the next one, once that is whole."""
        own, parity = self._next()
        self.summed[own].wait(parity)
        tcgen05.fence_after_sync()  # the MMAs, before this load
        address = self.tensor_memory + own * self.columns
        accumulator = variable(tcgen05.load(address, self._first_lane(), self.columns, self.dtype))
        tcgen05.fence_before_sync()  # each lane's load,
        sync_warp()  # and all lanes' fences, before one of them lets go
        with when(elect_one()):
            self.emptied[own].arrive_at(self.groups.leader) if self.groups.size > 1 else self.emptied[own].arrive()
        return accumulator

    def _next(self) -> tuple[Value, Value]:
        turn = self.turn.get()
        self.turn.set((turn + 1) % (2 * self.count))
        return turn % self.count, turn // self.count

    @staticmethod
    def _first_lane() -> Value:
        """A warp can reach only one quarter of the lanes."""
        return warp_index() % 4 * 32 + warp_index() // 4 % 2 * WARP_ROWS
