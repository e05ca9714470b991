"""Blackwell's tensor memory: 128 lanes by 512 columns of 32 bits in each SM, which hold accumulators and scales.

It is written from the PTX ISA, and no recording from a card backs it. An address is its lane << 16 | its column.
"""

from collections import defaultdict
from collections.abc import Hashable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from ..dtypes import DType, u32
from ..ir import Atom, Immediate, Registers
from .machine import (
    ALL_LANES,
    SHARED,
    Array,
    Blocking,
    Event,
    Fault,
    Hold,
    Lanes,
    Site,
    Warp,
    active_lanes,
    atom,
    converged,
    uniform,
)
from .mma import fragment_coordinates
from .sync import Rendezvous

LANES, COLUMNS = 128, 512
LANE_SHIFT = 16
_IN_ORDER = {("a tcgen05.mma", "a tcgen05.mma"), ("a tcgen05.cp", "a tcgen05.mma")}
"""The ISA's pipelined pairs: of one thread's operations, only these follow each other with no wait between."""
_LOAD_ADVICE = "Its warp must call tcgen05.fence_before_sync(), and then synchronise with this thread"


class Use(NamedTuple):
    lanes: range
    columns: range
    writes: bool


class TensorMemory:
    """One block's. It starts poisoned."""

    def __init__(self) -> None:
        self.cells = np.full((LANES, COLUMNS), 0xFFFF_FFFF, np.uint32)
        self.allocated: list[range] = []
        self.allocations = self.group = 0
        self.may_allocate = True
        self.uses: dict[tuple[Use, Hashable], tuple[Hold, Site]] = {}
        """The latest of each unit."""

    def use(self, warp: Warp, issuers: Lanes, use: Use, hold: Hold) -> Array:
        """The cells, after checking that the operation follows every earlier one that it conflicts with."""
        if not any(x.start <= use.columns.start and use.columns.stop <= x.stop for x in self.allocated):
            raise Fault(f"out-of-bounds access to tensor memory: {_spelled(use.columns)} are not allocated")
        if warp.checks:
            for (earlier, _), (held, site) in self.uses.items():
                if (earlier.writes or use.writes) and all(map(_overlap, earlier[:2], use[:2])):
                    _follow(warp, issuers, use, hold, held, site)
            self.uses[use, hold.until.unit] = hold, warp.site()
            warp.cluster.unit(Users).add(hold.until.unit)
        return self.cells[use.lanes.start : use.lanes.stop, use.columns.start : use.columns.stop]


class Memories(defaultdict[int, TensorMemory]):
    """A cluster's, by rank."""

    def __init__(self) -> None:
        super().__init__(TensorMemory)


class Users(set[Hashable]):
    """The units that have used a cluster's tensor memory."""


class Fenced(defaultdict[Hashable, Array]):
    """How many of each unit's events a warp's lanes knew of at their last `fence_after_thread_sync`."""

    def __init__(self) -> None:
        super().__init__(lambda: np.zeros(32, int))


class Loads:
    """A warp's. Others can learn of them only after its `fence_before_thread_sync`."""

    count = 0


class Pairs(defaultdict[int, Rendezvous]):
    def __init__(self) -> None:
        super().__init__(Rendezvous)


def _overlap(a: range, b: range) -> bool:
    return a.start < b.stop and b.start < a.stop


def _spelled(columns: range) -> str:
    return f"columns {columns.start} to {columns.stop - 1}"


def _follow(warp: Warp, issuers: Lanes, use: Use, hold: Hold, earlier: Hold, site: Site) -> None:
    unit, number = earlier.until
    is_in_order = unit is hold.until.unit and (earlier.what, hold.what) in _IN_ORDER
    if is_in_order or unit is warp.unit(Loads) or warp.unit(Fenced)[unit][issuers].min() >= number:
        return
    doing = f"{hold.what} {'writes' if use.writes else 'reads'} {_spelled(use.columns)}"
    if warp.clock.count(issuers, unit) < number:
        raise Fault(f"race on tensor memory: {doing}, which {earlier.what} may still be using. {earlier.advice}", site)
    raise Fault(f"missing tcgen05.fence_after_sync(): {doing}, with no fence since the wait for {earlier.what}", site)


def members(warp: Warp, group: int) -> range:
    """The ranks of the one block, or the pair, that an instruction with that .cta_group spans."""
    if warp.cluster.size % group:
        raise Fault(f"a pair's instruction needs a cluster of an even size, not {warp.cluster.size}")
    own = warp.cluster.unit(Memories)[warp.block.rank]
    if own.group not in (0, group):
        raise Fault("a kernel's tcgen05 instructions must all be for one block, or all for a pair")
    own.group, first = group, warp.block.rank // group * group
    return range(first, first + group)


def _together(warp: Warp, group: int, name: str) -> Blocking:
    """A warp of each block of a pair takes part. That orders nothing else."""
    converged(warp)
    rendezvous, nothing = warp.cluster.unit(Pairs)[members(warp, group).start], warp.clock.only(Event(Pairs, 0))
    yield from rendezvous.meet(warp, lambda: group, f"its pair's {name}", nothing)


@cache
def alloc(group: int) -> Atom:
    @atom(
        f"tcgen05.alloc.cta_group::{group}.sync.aligned.shared::cta.b32 [$destination], $columns;",
        name="tcgen05_alloc",
        destination=SHARED,
        columns=Immediate,
    )
    def alloc(warp: Warp, destination: Any, columns: int) -> Blocking:
        """From the top down, so that a kernel that takes its address to be 0 is found out."""
        yield from _together(warp, group, "tcgen05.alloc")
        memory = warp.cluster.unit(Memories)[warp.block.rank]
        end = min((x.start for x in memory.allocated), default=COLUMNS)
        if not memory.may_allocate:
            raise Fault("this block has relinquished its right to allocate tensor memory")
        if columns not in (32, 64, 128, 256, 512) or columns > end:
            raise Fault(f"tcgen05.alloc takes a power of two from 32 to the {end} free columns, not {columns}")
        memory.allocated.append(range(end - columns, end))
        memory.allocations += 1
        hold = Hold("an allocation that no tcgen05.dealloc has freed", Event(memory, memory.allocations), "")
        warp.keep_alive(warp.block.rank, "tensor memory", hold.until, hold)
        address = np.array([uniform(destination, "the destination")])
        warp.writing("shared", address, 4, [0]).set(np.array([end - columns], np.uint32))

    return alloc


@cache
def relinquish(group: int) -> Atom:
    @atom(f"tcgen05.relinquish_alloc_permit.cta_group::{group}.sync.aligned;", name="tcgen05_relinquish")
    def relinquish(warp: Warp) -> Blocking:
        yield from _together(warp, group, "tcgen05.relinquish_alloc_permit")
        warp.cluster.unit(Memories)[warp.block.rank].may_allocate = False

    return relinquish


@cache
def dealloc(group: int) -> Atom:
    @atom(
        f"tcgen05.dealloc.cta_group::{group}.sync.aligned.b32 $address, $columns;",
        name="tcgen05_dealloc",
        address=u32,
        columns=Immediate,
    )
    def dealloc(warp: Warp, address: Any, columns: int) -> Blocking:
        memories, first = warp.cluster.unit(Memories), uniform(address, "the address")
        own, freed = memories[warp.block.rank], range(first, first + columns)
        if freed not in own.allocated:
            raise Fault(f"tcgen05.dealloc frees {_spelled(freed)}, which are not one allocation")
        for rank in members(warp, group):
            hold = Hold("a tcgen05.dealloc", Event(Memories, 0), "")
            memories[rank].use(warp, ALL_LANES, Use(range(LANES), freed, True), hold)
        yield from _together(warp, group, "tcgen05.dealloc")
        own.allocated.remove(freed)
        warp.clock.learn(ALL_LANES, Event(own, 0 if own.allocated else own.allocations))

    return dealloc


@cache
def load(dtype: DType, columns: int) -> Atom:
    """16 lanes, as an accumulator's fragment: register 4j + 2h + c of thread 4r + q gets lane 8h + r and column
    8j + 2q + c. It includes its wait, so the registers cannot be used too soon."""
    places = fragment_coordinates(16, columns, 2)

    @atom(
        f"tcgen05.ld.sync.aligned.16x256b.x{columns // 8}.b32 $result, [$address]; tcgen05.wait::ld.sync.aligned;",
        name=f"tcgen05_ld_16x{columns}_{dtype.name}",
        result=Registers(dtype, columns // 2),
        address=u32,
    )
    def load(warp: Warp, address: Any) -> Array:
        converged(warp)
        (lane, column), own = divmod(uniform(address, "the address"), 1 << LANE_SHIFT), warp.index % 4 * 32
        if lane not in (own, own + 16):
            raise Fault(f"this warp can load tensor memory from lane {own} or {own + 16}, not {lane}")
        loads, use = warp.unit(Loads), Use(range(lane, lane + 16), range(column, column + columns), False)
        loads.count += 1
        hold = Hold("a tcgen05.ld", Event(loads, loads.count), _LOAD_ADVICE)
        cells = warp.cluster.unit(Memories)[warp.block.rank].use(warp, ALL_LANES, use, hold)
        return np.asarray(cells[places].view(dtype.numpy))

    return load


@atom("tcgen05.fence::before_thread_sync;")
def fence_before_thread_sync(warp: Warp) -> None:
    loads = warp.unit(Loads)
    warp.clock.learn(active_lanes(warp), Event(loads, loads.count))


@atom("tcgen05.fence::after_thread_sync;")
def fence_after_thread_sync(warp: Warp) -> None:
    lanes, fenced = active_lanes(warp), warp.unit(Fenced)
    for unit in warp.cluster.unit(Users):
        fenced[unit][lanes] = warp.clock.count(lanes, unit)
