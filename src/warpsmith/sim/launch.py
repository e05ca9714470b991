"""Running a grid: one cluster at a time, or all at once if it is cooperative, with their warps taking turns."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from .. import ir
from ..atoms.alu import represent
from ..atoms.machine import Blocking, Fault, Wait
from ..errors import DeadlockError, SimulationError
from .code import Code
from .interpreter import Interpreter
from .machine import Background, Block, Cluster, Warp, check_lifetime
from .memory import GlobalMemory
from .pending import Pending


def simulate(kernel: ir.Kernel, arguments: Mapping[ir.Value, Any], checks: bool = True) -> None:
    """Run `kernel` on host memory. `arguments` has a number for each argument, extent and stride."""
    code = Code(kernel.body)
    values = dict(code.constants)
    grid = tuple(ir.evaluate(extent, arguments) for extent in kernel.grid)
    memory = GlobalMemory(kernel, arguments)
    with np.errstate(all="ignore"):
        for value in kernel.parameters:
            if isinstance(value, ir.TensorMap):
                values[value] = value.fields(arguments)
            else:
                values[value] = represent(ir.evaluate(value, arguments), value.dtype)
        pending = Pending(kernel, grid, arguments[kernel.resident_blocks])
        for wave in [list(pending)] if kernel.cooperative else ([one] for one in pending):
            clusters = {
                Cluster(kernel, code, memory, checks, size, pending.cancelled(size)): [
                    Block(kernel, (x + rank, y, z), grid, rank) for rank in range(size)
                ]
                for x, y, z, size in wave
            }
            _run_together(kernel, clusters, values)


def _run_together(kernel: ir.Kernel, clusters: dict[Cluster, list[Block]], values: dict[ir.Value, Any]) -> None:
    programs = {}
    for cluster, blocks in clusters.items():
        for block in blocks:
            buffers: dict[ir.Value, Any] = {one: cluster.shared.address(one, block.rank) for one in kernel.buffers}
            for index in range(kernel.threads // 32):
                warp = Warp(index, block, cluster)
                programs[warp] = Interpreter(warp, values | buffers).run(kernel.body)
    try:
        _run(kernel, [cluster.background for cluster in clusters], programs)
        for cluster, blocks in clusters.items():
            _check_lifetimes(kernel, cluster, blocks if cluster.checks else [])
    finally:
        for cluster in clusters:
            _check_initialised(kernel, cluster)


def _check_lifetimes(kernel: ir.Kernel, cluster: Cluster, blocks: list[Block]) -> None:
    for block in blocks:
        try:
            check_lifetime(block, cluster)
        except Fault as fault:
            raise _error(kernel, block.ended[-1], fault, block.ended[-1].statement.location) from None


def _check_initialised(kernel: ir.Kernel, cluster: Cluster) -> None:
    """An uninitialised read comes before whatever followed from it, but for a race, which names the writer too."""
    suspects = [history for history in cluster.histories.values() if history.uninitialised]
    if suspects and suspects[0].uninitialised and not any(history.raced for history in suspects):
        fault, site = suspects[0].uninitialised
        raise _error(kernel, site.who, fault, site.location) from None


def _run(kernel: ir.Kernel, backgrounds: list[Background], programs: dict[Warp, Blocking]) -> None:
    waits: dict[Warp, Wait | None] = dict.fromkeys(programs)
    while waits or any(backgrounds):
        moved = False
        for warp, wait in list(waits.items()):
            try:
                while wait is None or wait.ready():
                    moved, wait = True, next(programs[warp], None)
                    if wait is None:
                        warp.end()
                        break
            except Fault as fault:
                raise _error(kernel, warp, fault, warp.statement.location) from None
            waits[warp] = wait
            if wait is None:
                del waits[warp]
        if moved:
            continue
        if not any(backgrounds):
            raise DeadlockError(_deadlock(kernel, waits))
        work, site = next(filter(None, backgrounds)).popleft()
        try:
            work()
        except Fault as fault:
            raise _error(kernel, site.who, fault, site.location) from None


def _error(kernel: ir.Kernel, who: object, fault: Fault, location: ir.Location) -> SimulationError:
    other = "" if fault.other is None else f"\nThe other party is {fault.other.who}:\n{fault.other.location}"
    return SimulationError(f"{kernel.name}, {who}: {fault}\n{location}{other}")


def _deadlock(kernel: ir.Kernel, waits: dict[Warp, Wait | None]) -> str:
    groups = defaultdict(list)
    for warp, wait in waits.items():
        assert wait is not None
        groups[str(warp.block), warp.role, wait.describe(), warp.statement.location].append(warp.index)
    lines = [f"{kernel.name} is deadlocked."]
    for (block, role, awaited, location), warps in groups.items():
        who = f"warp {warps[0]}" if len(warps) == 1 else f"warps {', '.join(map(str, warps))}"
        lines.append(f"{block}, {who}{f' ({role})' if role else ''}: waiting for {awaited}\n{location}")
    return "\n".join(lines)
