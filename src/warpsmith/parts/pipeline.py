"""A ring of stages in shared memory, which a producer fills and consumers drain."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, Protocol

from ..arch import WARPGROUP
from ..dtypes import DType
from ..lang import (
    Mbarrier,
    Mbarriers,
    Tensor,
    Value,
    fence_mbarrier_init,
    lane_index,
    loop,
    shared,
    sync_block,
    sync_cluster,
    sync_warp,
    thread_index,
    unrolled,
    variable,
    when,
)
from ..layout import Layout, cosize, make_layout
from .cluster import Cluster
from .scheduler import Tile

_ALONE = Cluster()


class Slot(NamedTuple):
    """One stage of the ring."""

    stage: Value
    tiles: "dict[Loader, Tensor]"
    full: Mbarrier


class Loader(Protocol):
    """Brings one operand's (rows, K) tile into a stage."""

    name: str
    dtype: DType
    layout: Layout
    swizzle: int
    k_major: bool

    def issue(self, tile: Tile, step: Value, slot: Slot) -> None:
        """Start the copies for one step along K. All of the tile's bytes must land on `slot.full`."""


class Pipeline:
    """Each stage has two barriers. `full` ends a phase when the loaders' bytes have landed, and `empty` when every
    consumer warpgroup has let go: those of its partners too, since a multicast writes into their stages.

    With `by_warp`, each consumer warp lets go for itself.

    Make it before the roles, as it synchronises the cluster. Each thread then has its own place in the ring.
    """

    def __init__(
        self,
        stages: int,
        loaders: Sequence[Loader],
        consumers: int,
        cluster: Cluster = _ALONE,
        by_warp: bool = False,
    ) -> None:
        self.stages, self.cluster, self.by_warp = stages, cluster, by_warp
        self.buffers = {x: staged(x.dtype, x.layout, x.swizzle, stages, f"{x.name}_shared") for x in loaders}
        self.stage_bytes = sum(cosize(loader.layout) * loader.dtype.itemsize for loader in loaders)
        self.full, self.empty = Mbarriers(stages), Mbarriers(stages)
        with when(thread_index() == 0):
            for stage in unrolled(stages):
                self.full[stage].init(1)
                self.empty[stage].init(consumers * (4 if by_warp else 1) * cluster.partners)
            fence_mbarrier_init()
        # No thread, here or in a neighbour, may touch a barrier before it is initialised.
        sync_cluster(relaxed=True) if cluster.size > 1 else sync_block()
        self.stage = variable(0)
        self.phase = variable(0)

    @contextmanager
    def fill(self) -> Iterator[Slot]:
        """For the one producer thread: wait until the next stage is free, and have the block fill it."""
        self._wait_until_empty()
        slot = self.slot()
        slot.full.arrive_and_expect(self.stage_bytes)
        yield slot
        self.advance()

    def drain(self) -> None:
        """For the producer, at its end: a block must outlive the last arrival that a neighbour sends it."""
        if self.cluster.partners > 1:
            for _ in loop(self.stages):
                self._wait_until_empty()
                self.advance()

    @contextmanager
    def take(self) -> Iterator[Slot]:
        """For a consumer warpgroup: wait until the next stage is full. It stays theirs until they `release` it."""
        slot = self.slot()
        slot.full.wait(self.phase)
        yield slot
        self.advance()

    def wait_until_full(self) -> None:
        """For a consumer that looks ahead, and so uses `slot` and `advance` in place of `take`."""
        self.full[self.stage].wait(self.phase)

    def terms(self, slot: Slot, loader: Loader) -> list[Tensor]:
        """What the tensor cores are to read of an operand."""
        return [slot.tiles[loader]]

    def skip(self, count: Value) -> None:
        """For a consumer warpgroup: pass over stages that are another's."""
        ahead = self.stage + count
        self.stage.set(ahead % self.stages)
        self.phase ^= ahead // self.stages % 2

    def release(self, stage: Value) -> None:
        """Thread i of the warpgroup, or of the warp, speaks for it to the `i`th partner."""
        if self.by_warp:
            sync_warp()  # every lane's reads of the stage, before one of them releases it
        member = lane_index() if self.by_warp else thread_index() % WARPGROUP
        with when(member < self.cluster.partners):
            empty = self.empty[stage]
            empty.arrive_at(self.cluster.partner(member)) if self.cluster.partners > 1 else empty.arrive()

    def slot(self) -> Slot:
        """The stage that this thread has come to."""
        slot = self.stage.get()
        return Slot(slot, {loader: ring[:, :, slot] for loader, ring in self.buffers.items()}, self.full[slot])

    def _wait_until_empty(self) -> None:
        # The previous lap's phase. On the first lap that is parity 1, which a fresh barrier lets pass.
        self.empty[self.stage].wait(self.phase ^ 1)

    def advance(self) -> None:
        self.stage += 1
        with when(self.stage == self.stages):
            self.stage.set(0)
            self.phase ^= 1


def staged(dtype: DType, tile: Layout, swizzle: int, stages: int, name: str) -> Tensor:
    """Shared memory for a tile in each stage, as (rows, K, stage)."""
    return shared(dtype, make_layout(*tile, Layout(stages, cosize(tile))), swizzle=swizzle, name=name)
