"""Vector clocks: what each thread knows to have happened.

A clock has a component for each thread of the cluster, and one for each asynchronous unit: a barrier counts its phases,
a queue its groups. It comes in two halves. The first is what is known; the second, what is known to lie before a proxy
fence, and so to be visible to TMA and wgmma.
"""

from collections.abc import Hashable
from typing import Any

import numpy as np

from ..atoms.machine import Array, Event, Lanes, some

NOBODY = 0
"""The component of memory that was never written."""
_BITS = 1 << np.arange(32, dtype=np.int64)
_ALL = 2**32 - 1


class Components:
    """Those of one cluster. Threads come first, after NOBODY, and units get theirs as they appear."""

    def __init__(self, threads: int, barriers: int) -> None:
        self.threads = threads
        self.size = 1 + 2 * threads + threads // 4 + barriers
        self.units: dict[Hashable, int] = {}
        self.for_async_proxy = np.arange(self.size) + self.size
        """Where the async proxy must look to see a component's writes: the second half, unless they were its own."""

    def of(self, unit: Hashable) -> int:
        """A thread's unit is its component."""
        return unit if isinstance(unit, int) else self.units.setdefault(unit, 1 + self.threads + len(self.units))

    def nothing(self) -> Array:
        return np.zeros(2 * self.size, np.int32)


class Clock:
    """One warp's. Lanes mostly know the same, so it keeps what all know, and beside it what only some do."""

    def __init__(self, components: Components, first_thread: int) -> None:
        self.components = components
        self.first = 1 + first_thread
        """Lane 0's component."""
        self.time = 1
        self.common = components.nothing()
        self.known = {_ALL: self.common}
        """By the mask of the lanes that know it."""

    def now(self, lane: int) -> Event:
        return Event(self.first + lane, self.time)

    def release(self, lanes: Lanes) -> Array:
        mask, knowledge = _mask(lanes), self.common.copy()
        for owners, more in self.known.items():
            if owners & mask and more is not self.common:
                np.maximum(knowledge, more, out=knowledge)
        knowledge[self.first :][lanes] = self.time
        self.time += 1
        return knowledge

    def acquire(self, lanes: Lanes, knowledge: Array) -> None:
        own = self._shared_by(_mask(lanes))
        np.maximum(own, knowledge, out=own)
        if own is self.common and len(self.known) > 1:
            self.known = {mask: more for mask, more in self.known.items() if more is own or some(more > own)}

    def learn(self, lanes: Lanes, event: Event) -> None:
        own, component = self._shared_by(_mask(lanes)), self.components.of(event.unit)
        own[component] = max(own[component], event.number)

    def only(self, event: Event) -> Array:
        knowledge = self.components.nothing()
        knowledge[self.components.of(event.unit)] = event.number
        return knowledge

    def count(self, lanes: Lanes, unit: Hashable) -> int:
        component = self.components.of(unit)
        if len(self.known) == 1:
            return int(self.common[component])
        counts, left = sorted((more.item(component), mask) for mask, more in self.known.items()), _mask(lanes)
        while left := left & ~counts[-1][1]:  # some lanes do not know the highest count
            counts.pop()
        return int(counts[-1][0])

    def fence_proxy(self, lanes: Lanes) -> None:
        mask, half = _mask(lanes), self.components.size
        for owners, knowledge in list(self.known.items()):
            if owners & mask:
                fenced = self._shared_by(owners & mask)[half:]
                np.maximum(fenced, knowledge[:half], out=fenced)
        self._shared_by(mask)[half + self.first :][lanes] = self.time
        self.time += 1

    def misses(self, lanes: Array, components: Any, times: Array) -> Array | None:
        """Which of these events the lanes do not know of; None if there is none.

        `lanes` broadcasts against the events, so each row may have a lane of its own.
        """
        missed: Array = self.common[components] < times
        if not some(missed):
            return None
        missed = missed & (components != self.first + lanes)
        for mask, more in self.known.items():
            if more is not self.common:
                missed &= (mask >> lanes & 1 == 0) | (more[components] < times)
        return missed if some(missed) else None

    def _shared_by(self, mask: int) -> Array:
        if mask not in self.known:
            self.known[mask] = self.components.nothing()
        return self.known[mask]


def _mask(lanes: Lanes) -> int:
    if len(lanes) == 1:
        return 1 << int(lanes[0])
    return _ALL if len(lanes) == 32 else int(_BITS[lanes].sum())
