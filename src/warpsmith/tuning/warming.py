"""Compiling ahead of the calls that will need it."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import islice
from numbers import Integral
from typing import Any

from ..operators import cost, tuned
from ..runtime.cuda import CudaDevice
from ..runtime.program import Program
from . import requests
from .compiling import compile_all
from .workload import Workload, name_of

_MAX_SIZES = 2**17
"""Choosing an operator takes about a millisecond."""


def warm_up(
    function: Callable[..., Any], /, *arguments: Any, m: Iterable[int] | None = None, **options: Any
) -> list[str]:
    """Compile, in parallel, all that `function(*arguments, **options)` will need for each number of rows in `m`.

        ws.warm_up(ws.matmul, x, weight.T, bias=bias, m=range(1, 4097))

    `function` is `matmul`, `gated_matmul`, `grouped_matmul`, a convolution, `attention` or a fusion. The arrays are
    examples, which give only their types and layouts. `m` replaces the rows of `a`, and of whatever has as many; a
    convolution's batch; or attention's queries, and in decoding its batch. Without it, the sizes are the examples' own.
    Nothing is run, so no GPU is needed: host arrays and meta tensors fill the cache with what an H100 would use.

    The result has the names of the operators that those calls will get.
    """
    sizes = None if m is None else _sizes(m)
    example = requests.workload(function, *arguments, **options)
    device = example.device if isinstance(example.device, CudaDevice) else replace(example.device, sms=cost.H100.sms)
    names: dict[str, None] = {}

    def programs() -> Iterator[Program]:
        for workload in [example] if sizes is None else (each for size in sizes for each in example.resized(size)):
            workload.device = device
            for operator in _operators(workload):
                names[name_of(operator)] = None
                yield from operator.programs(workload.problem, device)

    for error in compile_all(programs()).values():
        raise error
    return list(names)


def _operators(workload: Workload) -> Iterator[Any]:
    """With no card to go by, the winner on any card may be the one that runs."""
    yield workload.chosen()
    cards = {} if isinstance(workload.device, CudaDevice) else tuned.saved()
    if winners := {tuned.winner_on(card, workload.problem) for card in cards} - {None}:
        yield from (operator for operator in workload.operators(every=True) if name_of(operator) in winners)


def _sizes(m: Any) -> list[int]:
    """In an order that meets each operator early, so that it compiles while the rest are looked at."""
    if not isinstance(m, Iterable):
        raise TypeError(f"`m` must hold each number of rows, as in range(1, 4097) or [1, 8, 64], not {m!r}")
    sizes = list(islice(m, _MAX_SIZES + 1))
    if not 0 < len(sizes) <= _MAX_SIZES:
        raise ValueError(f"`m` must hold from 1 to {_MAX_SIZES} sizes; list those that you will run")
    for size in sizes:
        if not isinstance(size, Integral) or isinstance(size, bool):
            raise TypeError(f"`m` must hold ints, not {size!r}")
        if not 0 <= int(size) < 2**31:
            raise ValueError(f"`m` must hold numbers of rows, from 0 to below 2^31, not {size}")
    return sorted(set(map(int, sizes)), key=lambda size: (-(size & -size), size))
