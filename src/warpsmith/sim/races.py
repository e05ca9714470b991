"""Who last wrote and read each place in shared memory, and whether a new access is ordered after them.

The verdict rests on clocks alone, so a race is found whichever way this run happened to interleave the warps.
"""

from typing import NamedTuple, NoReturn

import numpy as np

from ..atoms.machine import ALL_LANES, Array, Fault, Hold, Site, bounds, every
from .clocks import NOBODY, Clock


class Access(NamedTuple):
    clock: Clock
    site: int
    """Its place in the cluster's list of sites."""
    lanes: Array
    """One for each address, or else those that issue the whole of an asynchronous operation."""
    hold: Hold | None


class _Reads:
    """One reader's latest read of each cell. A warp is one reader, and notes which of its lanes took part."""

    def __init__(self, cells: int) -> None:
        self.latest = 0
        self.time, self.site, self.lanes = np.zeros((3, cells), np.int64)


class History:
    """Of one buffer, in all blocks of a cluster. A cell is as wide as the narrowest access so far."""

    def __init__(self, name: str, pitch: int, blocks: int, sites: list[Site]) -> None:
        self.name, self.sites = name, sites
        self.blocks, self.pitch = blocks, pitch
        self.cell = 16
        self.writer, self.time, self.site = np.zeros((3, blocks * self.pitch // self.cell), np.int64)
        self.reads: dict[int, _Reads] = {}
        """By the reader's component; for a warp, that of its lane 0."""
        self.uninitialised: tuple[Fault, Site] | None = None
        """The first read of what nothing had written. It is held back, as a writer may yet make it a race."""
        self.raced = False

    def read(self, offsets: Array, width: int, access: Access) -> None:
        """`offsets` count bytes through the buffer, in each block in turn, `pitch` apart."""
        cells, clock = self._cells(offsets, width), access.clock
        writers = self.writer[cells]
        if self.uninitialised is None and np.count_nonzero(writers) < writers.size:
            unwritten = cells[writers == NOBODY]
            fault = self._fault(access, "uninitialised read of", "reads", unwritten, "which nothing has written")
            self.uninitialised = fault, self.sites[access.site]
        self._follow_writes(cells, writers, access, "reads", offsets.shape)

        reader = clock.components.of(access.hold.until.unit) if access.hold else clock.first
        if reader not in self.reads:
            self.reads[reader] = _Reads(len(self.writer))
        reads = self.reads[reader]
        reads.latest = access.hold.until.number if access.hold else clock.time
        if not access.hold:
            reads.lanes[cells] *= reads.time[cells] == clock.time
            np.bitwise_or.at(reads.lanes, cells, 1 << access.lanes[:, None])
        reads.time[cells], reads.site[cells] = reads.latest, access.site

    def write(self, offsets: Array, width: int, access: Access) -> None:
        cells, clock = self._cells(offsets, width), access.clock
        self._follow_writes(cells, self.writer[cells], access, "writes", offsets.shape)
        for reader, reads in self.reads.items():
            is_warp = reader <= clock.components.threads
            if reads.latest > bounds(clock.common[reader : reader + (32 if is_warp else 1)])[0]:
                self._follow_reads(cells, reader, reads, access, offsets.shape)

        if access.hold:
            writer, time = clock.components.of(access.hold.until.unit), access.hold.until.number
            if access.hold.async_proxy:
                clock.components.for_async_proxy[writer] = writer
            self.writer[cells], self.time[cells], self.site[cells] = writer, time, access.site
        else:
            self.settle(offsets, width, access)

    def settle(self, offsets: Array, width: int, access: Access) -> None:
        """Note an ordinary write by each lane, now."""
        cells, clock = self._cells(offsets, width), access.clock
        self.writer[cells] = clock.first + access.lanes[:, None]
        self.time[cells], self.site[cells] = clock.time, access.site

    def _follow_writes(self, cells: Array, writers: Array, access: Access, verb: str, shape: tuple[int, ...]) -> None:
        clock, times = access.clock, self.time[cells]
        for lanes in _askers(access, shape, writers, times):
            if (missed := clock.misses(lanes, writers, times)) is not None:
                self._race(access, verb, cells[missed], self.site, "writing")
        if access.hold and access.hold.async_proxy:
            fenced = clock.components.for_async_proxy[writers]
            for lanes in _askers(access, shape, fenced, times):
                if (missed := clock.misses(lanes, fenced, times)) is not None:
                    advice = "which a thread wrote. Call fence_proxy_async() after the write, and before the barrier"
                    raise self._fault(access, "missing proxy fence on", verb, cells[missed], advice, self.site)

    def _follow_reads(self, cells: Array, reader: int, reads: _Reads, access: Access, shape: tuple[int, ...]) -> None:
        clock, readers, times = access.clock, np.array(reader), reads.time[cells][..., None]
        if reader <= clock.components.threads:
            if bounds(times)[1] <= bounds(clock.common[reader : reader + 32])[0]:
                return
            readers, times = reader + ALL_LANES, times * (reads.lanes[cells][..., None] >> ALL_LANES & 1)
        for lanes in _askers(access, shape, readers, times):
            if (missed := clock.misses(lanes[..., None], readers, times)) is not None:
                self._race(access, "writes", cells[missed.any(-1)], reads.site, "reading")

    def _cells(self, offsets: Array, width: int) -> Array:
        """A row for each offset."""
        if width < self.cell:
            factor, self.cell = self.cell // width, width
            self.writer, self.time, self.site = (x.repeat(factor) for x in (self.writer, self.time, self.site))
            for reads in self.reads.values():
                reads.time, reads.site, reads.lanes = (x.repeat(factor) for x in (reads.time, reads.site, reads.lanes))
        first = offsets.reshape(-1, 1) // self.cell
        return first if width == self.cell else first + np.arange(width // self.cell)

    def _race(self, access: Access, verb: str, cells: Array, sites: Array, doing: str) -> NoReturn:
        other = self.sites[sites[cells[0]]]
        reason = f"which {other.what} may still be {doing}. {other.advice}"
        self.raced = True
        raise self._fault(access, "race on", verb, cells, reason, sites)

    def _fault(
        self, access: Access, fault: str, verb: str, cells: Array, reason: str, sites: Array | None = None
    ) -> Fault:
        rank, byte = divmod(int(cells[0]) * self.cell, self.pitch)
        place = f"byte {byte}" + (f" in the block of rank {rank}" if self.blocks > 1 else "")
        other = None if sites is None else self.sites[sites[cells[0]]]
        return Fault(f"{fault} {self.name}: {self.sites[access.site].what} {verb} {place}, {reason}", other)


def _askers(access: Access, shape: tuple[int, ...], components: Array, times: Array) -> list[Array]:
    """The lanes that must know of the events: each row's own, or else every issuing lane in turn."""
    if access.lanes.shape == shape:
        return [access.lanes[:, None]]
    if len(access.lanes) > 1 and every(access.clock.common[components] >= times):
        return []
    return list(access.lanes.reshape(-1, 1, 1))
