"""Asynchronous copies from global to shared memory, in which each thread moves its own few bytes."""

from functools import cache
from typing import Any

import numpy as np

from ..dtypes import u32
from ..ir import Atom, Immediate
from . import mbarrier
from .groups import Groups
from .machine import GLOBAL, SHARED, Event, Fault, Hold, Warp, active_lanes, atom, converged, lanes, some, uniform


class Copies(Groups):
    """A warp's copies in flight."""


@cache
def cp_async(width: int) -> Atom:
    """`width` bytes: the first `size` from `source`, and zeros for the rest."""
    level = "cg" if width == 16 else "ca"  # only 16 bytes can go round L1

    @atom(
        f"cp.async.{level}.shared.global [$destination], [$source], {width}, $size;",
        name=f"cp_async_{width}",
        destination=SHARED,
        source=GLOBAL,
        size=u32,
    )
    def cp_async(warp: Warp, destination: Any, source: Any, size: Any) -> None:
        copies, who = warp.unit(Copies), active_lanes(warp)
        to, start, sizes = (lanes(operand)[who].astype(np.int64) for operand in (destination, source, size))
        if some(sizes > width) or np.count_nonzero(start[sizes > 0] % width):
            raise Fault(f"cp.async reads up to {width} bytes, from an address that is a multiple of {width}")
        # No one ever learns of this event: on landing, the copy becomes an ordinary write by its thread.
        hold = Hold(
            "a cp.async", Event(copies, 1), "Commit it and wait for it, and then synchronise", async_proxy=False
        )
        whole, singles = sizes == width, None
        vectors = warp.reading("global", start[whole], width, who[whole])
        if np.count_nonzero(partial := sizes % width):
            part = np.arange(width) < partial[:, None]
            singles = warp.reading("global", (start[:, None] + np.arange(width))[part], 1, who[part.nonzero()[0]])
        cells, settle = warp.writing("shared", to, width, who, hold), warp.settler(to, width, who)
        cells.poison()

        def land() -> None:
            data, byte = np.zeros((len(who), width), np.uint8), np.dtype(np.uint8)
            data[whole] = vectors.get(byte)
            if singles is not None:
                data[part] = singles.get(byte).ravel()
            cells.set(data)
            settle()

        copies.open.append(land)

    return cp_async


@atom("cp.async.commit_group;")
def cp_async_commit_group(warp: Warp) -> None:
    """Hardware keeps groups by the thread, and the simulator by the warp, so it asks for the whole warp."""
    converged(warp)
    warp.unit(Copies).commit()


@atom("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [$barrier];", barrier=SHARED)
def cp_async_mbarrier_arrive(warp: Warp, barrier: Any) -> None:
    """Each thread arrives once its copies have landed."""
    converged(warp)
    copies, target = warp.unit(Copies), mbarrier.find(warp, uniform(barrier, "the barrier"), 0)
    hold, _ = target.copy(warp, 0, "a cp.async", 0)
    started, copies.open = copies.open, []

    def land() -> None:
        for copy in started:
            copy()
        for lane in range(32):
            target.arrive(warp, lane)

    warp.in_background(land, hold)


@atom("cp.async.wait_group $pending;", pending=Immediate)
def cp_async_wait_group(warp: Warp, pending: int) -> None:
    converged(warp)
    copies = warp.unit(Copies)
    copies.complete(copies.commits - pending)
