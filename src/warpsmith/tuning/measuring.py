"""Checking operators on scratch data, and racing those that are right."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from math import inf
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import CompileError, TraceError
from ..runtime import timing
from ..runtime.cuda import CudaDevice
from ..runtime.program import Program
from .bench import Bench
from .workload import Verdict, Workload, name_of

_UNFIT = CompileError, TraceError, ValueError
"""What one operator may raise before it is launched, and leave the others to carry on."""
_REMEMBERED_RESULTS = 4


@dataclass(frozen=True)
class Measurement:
    operator: str
    status: str
    """"ok", "wrong" or "failed". A peer is "inexact" where an operator would be wrong, and is timed all the same."""
    microseconds: float | None = None
    """The median time of a call on the GPU."""
    error: float | None = None
    """The largest difference from float64, relative to that element's size plus the mean size."""
    note: str = ""
    """Why it failed."""


def programs(workload: Workload, operators: Iterable[Any]) -> Iterator[Program]:
    """What `measure` will need compiled. It is left to report an operator that cannot be traced."""
    for operator in operators:
        with suppress(*_UNFIT):
            yield from operator.programs(workload.problem, workload.device)


def measure(workload: Workload, operators: Sequence[Any], torch: Any = None, cutoff: float = inf) -> list[Measurement]:
    """Fastest first, and then those that were not timed. With the `torch` module, the workload's peer is among them."""
    device = workload.device
    assert isinstance(device, CudaDevice)
    found: dict[str, Measurement] = {}
    contenders: dict[str, timing.Contender] = {}
    with closing(Bench(workload, device)) as bench:
        check = _checker(bench)
        for operator in operators:
            name = name_of(operator)
            try:
                calls = bench.calls(operator)
            except _UNFIT as error:
                found[name] = _failed(name, error)
                continue
            verdict = check(partial(calls[0], 0))
            found[name] = Measurement(name, "ok" if verdict.is_right else "wrong", error=verdict.error)
            if verdict.is_right:
                contenders[name] = partial(timing.capture, device, calls)

        if torch is not None:
            name, bind, is_complete, store = workload.peer()
            try:
                views = bench.in_torch(torch)
                peer_calls = [bind(torch, view) for view in views]
                peer_calls[0]()
            except (RuntimeError, TypeError) as error:  # torch refuses some types, sizes and layouts
                found[name] = _failed(name, error)
            else:
                first = peer_calls[0] if store is None else lambda: store(views[0], peer_calls[0]())
                is_right, distance = check(first) if is_complete else (True, None)
                found[name] = Measurement(name, "ok" if is_right else "inexact", error=distance)
                contenders[name] = partial(timing.capture_torch, peer_calls)
        seconds = timing.race(device, contenders, cutoff=cutoff)

    for name, time in seconds.items():
        found[name] = Measurement(name, found[name].status, time * 1e6, found[name].error)
    return sorted(found.values(), key=lambda measurement: measurement.microseconds or inf)


def _checker(bench: Bench) -> Callable[[Callable[[], object]], Verdict]:
    """Most operators add in the same order and give the same bits, which need judging only once."""
    judge = bench.workload.judge(bench.on_host(bench.initial))
    judged: list[tuple[dict[int, NDArray[Any]], Verdict]] = []

    def check(run: Callable[[], object]) -> Verdict:
        results = bench.results(run)
        for earlier, verdict in judged:
            if all(np.array_equal(x.view(np.uint64), earlier[slot].view(np.uint64)) for slot, x in results.items()):
                return verdict
        verdict = judge(bench.on_host(results))
        if len(judged) < _REMEMBERED_RESULTS:
            judged.append((results, verdict))
        return verdict

    return check


def _failed(name: str, error: Exception) -> Measurement:
    return Measurement(name, "failed", note=str(error).strip().partition("\n")[0].partition(". ")[0])
