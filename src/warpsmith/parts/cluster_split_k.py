"""A scheduler whose clusters split each tile along K, and add it up in shared memory."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ..lang import (
    Mbarriers,
    Variable,
    ceil_div,
    cluster_rank,
    copy_to_block,
    elect_one,
    fence_proxy_async,
    lane_index,
    on_host,
    otherwise,
    shared,
    sync_warp,
    thread_index,
    unrolled,
    variable,
    warp_index,
    when,
)
from .scheduler import PersistentScheduler, Tile

_MAX_WARPS = 16


class ClusterSplitKScheduler(PersistentScheduler):
    """Each of the cluster's `k` blocks takes an equal range of K. All but the first send their accumulators to the
    first, which adds them in order. That is quicker than going through global memory, but suits only small tiles.

    Make it before the pipeline, whose synchronisation also publishes its barriers.
    """

    NAME = "clustersplitk"
    SPLITS_K = True
    REGISTERS = 16

    def __init__(self, *arguments: Any, **others: Any) -> None:
        super().__init__(*arguments, **others)
        self.share = on_host(ceil_div(self.steps, self.cluster.k))
        # In the first block a warp's barrier says that the others' sums have landed, and in those that they were read.
        self.handed_over = Mbarriers(_MAX_WARPS)
        with when(thread_index() == 0):
            for warp in unrolled(_MAX_WARPS):
                self.handed_over[warp].init(1)
        self.handover_phase = variable(0)

    def tiles(self) -> Iterator[Tile]:
        """The last ranges may run past K, where loads give zeros."""
        k_begin = cluster_rank() * self.share
        for tile in super().tiles():
            yield tile._replace(k_begin=k_begin, k_end=k_begin + self.share, earlier_splits=cluster_rank())

    @contextmanager
    def combined(self, accumulator: Variable, tile: Tile, warps: range) -> Iterator[None]:
        warp, lane, others, vectors = (
            warp_index() - warps.start,
            lane_index(),
            self.cluster.k - 1,
            len(accumulator) // 4,
        )
        mailboxes = shared(accumulator.dtype, (32 * len(accumulator), others, len(warps)))
        handed_over = self.handed_over[warp]
        with when(cluster_rank() > 0):
            own = mailboxes[:, cluster_rank() - 1, warp]
            for i in unrolled(vectors):
                own.store(i * 128 + lane * 4, accumulator.chunk(i, 4))
            fence_proxy_async()  # each lane's writes, before the copy reads them
            sync_warp()  # and all lanes' fences, before the elected one starts it
            with when(elect_one()):
                copy_to_block(0, own, own, handed_over)
            handed_over.wait(self.handover_phase)
        with otherwise():
            with when(elect_one()):
                handed_over.arrive_and_expect(others * mailboxes[:, 0, 0].size_bytes)
            handed_over.wait(self.handover_phase)
            for other in range(others):
                for i in unrolled(vectors):
                    theirs = mailboxes.load((i * 128 + lane * 4, other, warp), 4)
                    accumulator[i * 4] = accumulator.chunk(i, 4) + theirs
            sync_warp()  # every lane's loads, before the mailboxes are given back
            with when(lane < others):
                handed_over.arrive_at(lane + 1)
            yield
        self.handover_phase ^= 1
