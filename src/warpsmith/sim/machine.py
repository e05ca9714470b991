"""Clusters, blocks and warps, as atoms see them."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

from .. import ir
from ..atoms.machine import ALL_LANES, Array, Event, Fault, Hold, Lanes, Site, Space
from ..atoms.sync import PREVIOUS_KERNEL
from . import traffic
from .clocks import Clock, Components
from .code import Code
from .memory import Cells, GlobalMemory, Origins, SharedMemory, name_of, pitch
from .races import Access, History
from .registers import Loans, Span

T = TypeVar("T")
Background = deque[tuple[Callable[[], None], Site]]

_THREAD = "a thread", "Put a barrier between the two: sync_warp(), sync_block(), or an mbarrier's arrival and wait"


class Scope:
    def __init__(self, running: int) -> None:
        self.running = running
        self.units: dict[type, Any] = {}

    def unit(self, kind: type[T]) -> T:
        if kind not in self.units:
            self.units[kind] = kind()
        unit: T = self.units[kind]
        return unit


class Cluster(Scope):
    def __init__(
        self, kernel: ir.Kernel, code: Code, memory: GlobalMemory, checks: bool, size: int, cancelled: Iterator[int]
    ) -> None:
        super().__init__(size * kernel.threads // 32)
        self.kernel, self.size, self.memory, self.checks = kernel, size, memory, checks
        self.code, self.cancelled = code, cancelled
        self.shared = SharedMemory(kernel.buffers, size)
        self.background: Background = deque()
        """Asynchronous work not yet done, with who started it and where."""
        self.report = traffic.active.get()

        barriers = sum(buffer.size // 8 for buffer in kernel.buffers if buffer.alignment == 8)
        self.components = Components(size * kernel.threads, size * barriers)
        self.sites: list[Site] = []
        self.histories = {one: History(name_of(one), pitch(one), self.size, self.sites) for one in kernel.buffers}
        self.claims: dict[tuple[int, int], tuple[int, str, Site]] = {}
        """What each block must outlive: by its rank and a component, the latest time, what is in use, and by whom."""


class Block(Scope):
    def __init__(self, kernel: ir.Kernel, index: tuple[int, ...], grid: tuple[int, ...], rank: int) -> None:
        super().__init__(kernel.threads // 32)
        self.index = index
        self.grid = grid
        self.rank = rank
        self.ended: list[Warp] = []

    def __str__(self) -> str:
        return f"block {self.index[0] if self.grid[1:] == (1, 1) else self.index}"


class Warp(Scope):
    def __init__(self, index: int, block: Block, cluster: Cluster) -> None:
        super().__init__(1)
        self.index = index
        self.block = block
        self.cluster = cluster
        self.active = np.ones(32, bool)
        self.role: str | None = None
        self.statement = ir.Statement(())
        """The one being run."""
        self.checks = cluster.checks
        self.clock = Clock(cluster.components, block.rank * cluster.kernel.threads + 32 * index)
        self.loans = Loans(self.clock)
        self.in_out: Span
        """The registers that the current instruction updates in place."""
        self._name = f"{block}, warp {index}"
        self._sites: dict[ir.Statement, int] = {}

    def __str__(self) -> str:
        return f"{self._name} ({self.role})" if self.role else self._name

    def site(self, hold: Hold | None = None) -> Site:
        return self.cluster.sites[self._site_number(hold)]

    def reading(self, space: Space, addresses: Array, width: int, lanes: Lanes, hold: Hold | None = None) -> Cells:
        return self._access(History.read, space, addresses, width, lanes, hold)

    def writing(self, space: Space, addresses: Array, width: int, lanes: Lanes, hold: Hold | None = None) -> Cells:
        return self._access(History.write, space, addresses, width, lanes, hold)

    def settler(self, addresses: Array, width: int, lanes: Lanes) -> Callable[[], None]:
        buffer, offsets, _ = self.cluster.shared.find(addresses.astype(np.int64), width, self._origins())
        access = Access(self.clock, self._site_number(None, "landed"), np.asarray(lanes), None)
        return lambda: self.cluster.histories[buffer].settle(offsets, width, access) if self.checks else None

    def name_of(self, address: int, width: int) -> str:
        return self.cluster.shared.spell(address, width, self._origins())

    def in_background(self, work: Callable[[], None], hold: Hold) -> None:
        self.cluster.background.append((work, self.site(hold)))

    def keep_alive(self, rank: int, name: str, until: Event, hold: Hold | None = None) -> None:
        self.cluster.claims[rank, self.cluster.components.of(until.unit)] = until.number, name, self.site(hold)

    def lend_registers(self, hold: Hold) -> None:
        if self.checks:
            self.loans.lend(self.in_out, hold.until, self.site(hold))

    def fence_registers(self) -> None:
        self.loans.fence()

    def end(self) -> None:
        self.block.ended.append(self)
        for unit in self.units.values():
            if hasattr(unit, "finish"):
                unit.finish()
        for scope in (self, self.block, self.cluster):
            scope.running -= 1

    def _access(
        self, check: Callable[..., None], space: Space, addresses: Array, width: int, lanes: Lanes, hold: Hold | None
    ) -> Cells:
        cluster, addresses, lanes = self.cluster, addresses.astype(np.int64, copy=False), np.asarray(lanes)
        if not addresses.size:
            return Cells(np.empty(16, np.uint8), addresses, width)
        if space == "global":
            cells = cluster.memory.cells(addresses, width, self._origins())
            if self.checks and cluster.kernel.overlaps_launch and not self.clock.count(lanes, PREVIOUS_KERNEL.unit):
                raise Fault("it touches global memory before wait_for_previous_kernel(), while that may still run")
        else:
            buffer, offsets, cells = cluster.shared.find(addresses, width, self._origins())
            if self.checks:
                check(
                    cluster.histories[buffer], offsets, width, Access(self.clock, self._site_number(hold), lanes, hold)
                )
        if cluster.report is not None and not (hold and hold.async_proxy):
            assert isinstance(self.statement, ir.Call)
            kind, rows = "load" if check is History.read else "store", "matrix" in self.statement.atom.ptx
            cluster.report.record(self.statement.location[-1], space, kind, addresses, width, lanes, rows)
        return cells

    def _site_number(self, hold: Hold | None, stage: str = "") -> int:
        key: Any = (self.statement, stage) if stage else self.statement
        if key not in self._sites:
            self._sites[key] = len(self.cluster.sites)
            what, advice = (hold.what, hold.advice) if hold else _THREAD
            self.cluster.sites.append(Site(str(self), self.statement.location, what, advice))
        return self._sites[key]

    def _origins(self) -> Origins:
        return self.cluster.code.origins[self.statement]


def check_lifetime(block: Block, cluster: Cluster) -> None:
    """A block's shared memory goes with its last warp, so its warps between them must know that all is done with it."""
    known = np.maximum.reduce([warp.clock.release(ALL_LANES) for warp in block.ended])
    for (rank, component), (time, name, site) in cluster.claims.items():
        if rank == block.rank and known[component] < time:
            raise Fault(
                f"the block may end while {site.what} still needs its {name}. Before it ends, one of its threads must "
                "wait for that, or the blocks must meet at sync_cluster() after it",
                site,
            )
