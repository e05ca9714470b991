"""A scheduler that balances itself, through cluster launch control."""

from collections.abc import Iterator
from typing import Any

from ...dtypes import u64
from ...lang import (
    Mbarriers,
    Value,
    Variable,
    as_long_as,
    block_index,
    cluster_rank,
    cluster_size,
    elect_one,
    fence_proxy_async,
    lane_index,
    launch_control,
    shared,
    sync_warp,
    thread_index,
    unrolled,
    variable,
    when,
)
from ..scheduler import PersistentScheduler, Tile

_ANSWERS = 2
"""So the loads can run two tiles ahead of the epilogue. With more, a cluster would hoard work."""


class StealingScheduler(PersistentScheduler):
    """The grid has a cluster for each patch. One that runs does its own, and then cancels others and does theirs.

    So an SM that another kernel keeps busy delays nothing. A block's tile follows from its index alone, which also
    lets clusters of two sizes share a grid. Make it before the pipeline, whose synchronisation publishes its barriers.
    """

    NAME = "stealing"
    REGISTERS = 8
    needs_warp = True

    def __init__(self, *arguments: Any, walkers: int) -> None:
        """`walkers` are the warps of a block that run through its `tiles`."""
        super().__init__(*arguments)
        self.answers = shared(u64, (2, _ANSWERS))
        self.answered, self.read = Mbarriers(_ANSWERS), Mbarriers(_ANSWERS)
        with when(thread_index() == 0):
            for i in unrolled(_ANSWERS):
                self.answered[i].init(1)
                self.read[i].init(walkers * cluster_size())

    @property
    def blocks(self) -> Value:
        return self.patches * self.cluster.size

    def tiles(self) -> Iterator[Tile]:
        first, turn, has_work = variable(block_index() - cluster_rank()), variable(0), variable(True)
        for _ in as_long_as(has_work):
            yield self._tile_of(first + cluster_rank())
            own = turn % _ANSWERS
            first.set(self._answer(turn))
            has_work.set(first >= 0)
            with when(elect_one()):
                self.read[own].arrive_at(0)

    def early_steps(self) -> Iterator[tuple[Tile, Value | int]]:
        yield self._tile_of(block_index()), 0

    def serve(self) -> None:
        """For one further warp of each block. That of the first asks for the whole cluster."""
        with when(cluster_rank() == 0):
            turn, has_work = variable(0), variable(True)
            for _ in as_long_as(has_work):
                own = turn % _ANSWERS
                self.read[own].wait(turn // _ANSWERS ^ 1)
                with when(lane_index() < cluster_size()):
                    self.answered[own].arrive_and_expect_at(lane_index(), launch_control.ANSWER_BYTES)
                with when(elect_one()):
                    launch_control.try_cancel(self.answers[:, own], self.answered[own])
                has_work.set(self._answer(turn) >= 0)

    def _answer(self, turn: Variable) -> Value:
        self.answered[turn % _ANSWERS].wait(turn // _ANSWERS)
        first = launch_control.cancelled_block(self.answers[:, turn % _ANSWERS])
        fence_proxy_async()  # each lane's read,
        sync_warp()  # and all lanes' fences, before a later answer takes its place
        turn.set((turn + 1) % (2 * _ANSWERS))
        return first

    def _tile_of(self, block: Value) -> Tile:
        patch, self.rank_in_patch = divmod(block, self.cluster.size)
        return self._tile(patch)

    def _position(self) -> tuple[Value | int, Value | int]:
        return self.cluster.position(self.rank_in_patch)
