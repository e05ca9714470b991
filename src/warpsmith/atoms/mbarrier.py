"""Barriers in shared memory, which count arrivals and bytes."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ..dtypes import u32
from .machine import CLUSTER_RANK_SHIFT, SHARED, Array, Blocking, Event, Fault, Hold, Site, Wait, Warp, atom, each_lane

_LIMIT = 2**20


class Mbarrier:
    """A phase ends when all its arrivals are in and every byte announced has landed."""

    def __init__(self, warp: Warp, address: int, arrivals: int, initialised: Event) -> None:
        self.name, self.rank = warp.name_of(address, 8), address >> CLUSTER_RANK_SHIFT
        self.arrivals = self.pending = arrivals
        self.phase = 0
        self.bytes = 0
        """Announced and not yet landed. Negative while a copy is ahead of its announcement."""
        self.initialised, self.initialiser = initialised, warp.site()
        self.last = self.initialiser
        """Whoever arrived most recently."""
        self.gathering: Array = warp.clock.only(initialised)
        self.passed_on = self.gathering
        """What all who took part in the phases so far knew, and what those of the ended ones did."""
        self.only = warp.clock.only

    def arrive(self, warp: Warp, lane: int, announced: int = 0) -> None:
        if self.rank != warp.block.rank:
            warp.keep_alive(self.rank, self.name, warp.clock.now(lane))
        self._arrive(self._phases_seen(warp, lane), warp.clock.release([lane]), warp.site(), announced)

    def arrival(self, warp: Warp, lane: int, hold: Hold) -> Callable[[], None]:
        """For an asynchronous operation that arrives here at its end: what to call then."""
        seen, knowledge = self._phases_seen(warp, lane), np.maximum(warp.clock.release([lane]), self.only(hold.until))
        warp.keep_alive(self.rank, self.name, hold.until, hold)
        return partial(self._arrive, seen, knowledge, warp.site(), 0)

    def copy(self, warp: Warp, lane: int, what: str, size: int) -> tuple[Hold, Callable[[], None]]:
        """For a copy that lands `size` bytes here: its hold on memory, and what to call when it has landed."""
        self._gather(self._phases_seen(warp, lane), warp.clock.release([lane]))
        phase = self.phase
        hold = Hold(what, Event(self, phase + 1), f"Wait for its barrier, {self.name}, with the right parity")
        warp.keep_alive(self.rank, self.name, hold.until, hold)

        def landed() -> None:
            if warp.checks and self.phase != phase:
                raise Fault(
                    f"wrong byte count: phase {phase} of {self.name} ended before these {size} bytes landed. "
                    "Announce the bytes of every copy, multicasts from other blocks included",
                    self.last,
                )
            self._count(-size)

        return hold, landed

    def _phases_seen(self, warp: Warp, lane: int) -> int | None:
        return warp.clock.count([lane], self) if warp.checks else None

    def _gather(self, seen: int | None, knowledge: Array) -> None:
        """For an arrival or a copy. It must be certain which phase it counts towards."""
        if seen is not None and seen < self.phase:
            raise Fault(
                f"wrong phase or arrival count: this may count towards phase {self.phase - 1} or {self.phase} of "
                f"{self.name}, as nothing orders it after the end of phase {self.phase - 1}. A phase of it takes "
                f"{self.arrivals} arrival(s): check that number, and wait for each phase before joining the next",
                self.last,
            )
        self.gathering = np.maximum(self.gathering, knowledge)

    def _arrive(self, seen: int | None, knowledge: Array, site: Site, announced: int) -> None:
        if self.pending == 0:
            message = f"wrong arrival count: {self.name} gets more than the {self.arrivals} that one phase takes"
            raise Fault(message, self.last)
        self._gather(seen, knowledge)
        self.last = site
        self.pending -= 1
        self._count(announced)

    def _count(self, size: int) -> None:
        self.bytes += size
        if abs(self.bytes) >= _LIMIT:
            raise Fault(f"{self.name} has {self.bytes} bytes outstanding; an mbarrier counts fewer than {_LIMIT}")
        if self.pending == 0 and self.bytes == 0:
            self.phase, self.pending = self.phase + 1, self.arrivals
            self.passed_on = np.maximum(self.gathering, self.only(Event(self, self.phase)))

    def __str__(self) -> str:
        lacks = [f"{self.pending} of {self.arrivals} arrival(s)"] if self.pending else []
        lacks += [f"{self.bytes} bytes"] * (self.bytes > 0)
        faults = [f"lacks {' and '.join(lacks)}"] * bool(lacks)
        faults += [f"got {-self.bytes} bytes that nobody announced"] * (self.bytes < 0)
        last = "" if self.last is self.initialiser else f"; the last to arrive was {self.last.who}"
        return f"{self.name}, whose phase {self.phase} {', and '.join(faults)}{last}"


class Mbarriers(dict[int, Mbarrier]):
    """A cluster's barriers, by address."""


class Initialisations:
    """A warp's. They have a count of their own, because a fence can publish them and nothing else."""

    def __init__(self) -> None:
        self.count = self.fenced = 0


def find(warp: Warp, address: int, lane: int) -> Mbarrier:
    name = warp.name_of(address, 8)
    barrier = warp.cluster.unit(Mbarriers).get(address)
    if barrier is None:
        raise Fault(f"{name} is used before it is initialised")
    if warp.checks and warp.clock.count([lane], barrier.initialised.unit) < barrier.initialised.number:
        raise Fault(
            f"race on {name}: it may be used before it is initialised. After the initialisation, call "
            "fence_mbarrier_init() and then sync_block(), or in a cluster sync_cluster()",
            barrier.initialiser,
        )
    return barrier


def shifts_to(warp: Warp, blocks: int) -> list[int]:
    """From this block's addresses to those of each block in a multicast's mask."""
    if not 0 < blocks < 1 << warp.cluster.size:
        raise Fault(f"the multicast mask {blocks:#b} does not fit a cluster of {warp.cluster.size}")
    return [rank - warp.block.rank << CLUSTER_RANK_SHIFT for rank in range(warp.cluster.size) if blocks >> rank & 1]


def _local(warp: Warp, address: int, lane: int) -> Mbarrier:
    barrier = find(warp, address, lane)
    if barrier.rank != warp.block.rank:
        raise Fault(f"{barrier.name} belongs to another block, and only a plain arrival can reach it")
    return barrier


@atom("mbarrier.init.shared::cta.b64 [$barrier], $arrivals;", barrier=SHARED, arrivals=u32)
def mbarrier_init(warp: Warp, barrier: Any, arrivals: Any) -> None:
    done = warp.unit(Initialisations)
    done.count += 1
    for lane, address, count in each_lane(warp, barrier, arrivals):
        if not 0 < count < _LIMIT:
            raise Fault(f"an mbarrier takes 1 to {_LIMIT - 1} arrivals, not {count}")
        warp.cluster.unit(Mbarriers)[address] = Mbarrier(warp, address, count, Event(done, done.count))
        warp.clock.learn([lane], Event(done, done.count))


@atom("fence.mbarrier_init.release.cluster;")
def fence_mbarrier_init(warp: Warp) -> None:
    done = warp.unit(Initialisations)
    done.fenced = max(done.fenced, *(warp.clock.count([lane], done) for (lane,) in each_lane(warp)))


@atom("mbarrier.arrive.shared::cta.b64 _, [$barrier];", barrier=SHARED)
def mbarrier_arrive(warp: Warp, barrier: Any) -> None:
    for lane, address in each_lane(warp, barrier):
        _local(warp, address, lane).arrive(warp, lane)


@atom("mbarrier.arrive.shared::cluster.b64 _, [$barrier];", barrier=SHARED)
def mbarrier_arrive_remote(warp: Warp, barrier: Any) -> None:
    for lane, address in each_lane(warp, barrier):
        find(warp, address, lane).arrive(warp, lane)


@atom("mbarrier.arrive.expect_tx.shared::cta.b64 _, [$barrier], $bytes;", barrier=SHARED, bytes=u32)
def mbarrier_arrive_expect_tx(warp: Warp, barrier: Any, size: Any) -> None:
    for lane, address, announced in each_lane(warp, barrier, size):
        _local(warp, address, lane).arrive(warp, lane, announced)


@atom("mbarrier.arrive.expect_tx.shared::cluster.b64 _, [$barrier], $bytes;", barrier=SHARED, bytes=u32)
def mbarrier_arrive_expect_tx_remote(warp: Warp, barrier: Any, size: Any) -> None:
    for lane, address, announced in each_lane(warp, barrier, size):
        find(warp, address, lane).arrive(warp, lane, announced)


@atom(
    "{ .reg .pred done; retry: mbarrier.try_wait.parity.shared::cta.b64 done, [$barrier], $parity; @!done bra retry; }",
    barrier=SHARED,
    parity=u32,
)
def mbarrier_wait(warp: Warp, barrier: Any, parity: Any) -> Blocking:
    """Hardware keeps one bit of the phase: the wait passes whenever the open phase has the other parity."""
    waiters = defaultdict(list)
    for lane, address, ended in each_lane(warp, barrier, parity):
        waiters[address, ended].append(lane)
    for (address, ended), lanes in waiters.items():
        yield from _wait(warp, _local(warp, address, lanes[-1]), ended, lanes)


def _wait(warp: Warp, barrier: Mbarrier, parity: int, lanes: list[int]) -> Blocking:
    if parity > 1:
        raise Fault(f"a wait on {barrier.name} takes a parity of 0 or 1, not {parity}")
    yield Wait(lambda: barrier.phase % 2 != parity, barrier.__str__)
    if warp.checks and barrier.phase > (seen := warp.clock.count(lanes, barrier)) + 1:
        raise Fault(
            f"wrong phase: {barrier.name} has ended {barrier.phase} phases, of which this thread knows only {seen}, "
            "so one bit cannot say which it waits for. Wait for every phase, and let none end before its waiters "
            "have seen the last",
            barrier.last,
        )
    warp.clock.acquire(lanes, barrier.passed_on)
