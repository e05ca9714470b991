"""From a fused function's arguments to a launch."""

from collections.abc import Callable, Mapping
from dataclasses import fields
from functools import cache
from operator import itemgetter
from typing import Any, NamedTuple

from ..dtypes import DType, dtype
from ..errors import either
from ..operators import selection
from ..operators.controls import GemmControls
from ..operators.fusions.arguments import is_a_number, labelled_results
from ..operators.fusions.problem import FUSIONS, FusedProblem, Shape
from ..runtime.frameworks import Device, Framework, wait
from ..runtime.overlap import Argument
from ..runtime.program import Array
from . import warm
from .calls import UNPLANNED, slot_values
from .images import channels_last_order, has_channels_last

Named = Mapping[str, Any]
"""Every argument of a call."""


class Posed(NamedTuple):
    problem: FusedProblem
    framework: Framework
    device: Device
    given: tuple[Any, ...]
    """What is in each slot, with None for a result that the call makes."""
    allocators: dict[int, Callable[[Any], Any]]
    """For the slots of those."""


def call(kind: type[FusedProblem], named: Named) -> Any:
    read, options, numbers = _getters(kind.FUNCTION)
    key: list[Any] = [kind, *(chosen := options(named)), *map(type, chosen), type(out := named["out"])]
    outs = (*out,) if type(out) in (tuple, list) else (out,)
    try:
        values = slot_values(read(named) + outs, key)
        run = warm.CALLS[tuple(key)]
    except UNPLANNED:
        run = warm.remember(tuple(key), _plan(kind, named))
    for name in numbers:
        is_a_number(kind, name, named[name])
    return run(named[next(iter(kind.ROLES))], values, outs)


@cache
def _getters(function: str) -> tuple[Any, Any, list[str]]:
    kind = FUSIONS[function]
    options = itemgetter(*(x.name for x in fields(kind.Options)), "out_dtype", "precision")
    numbers = [name for name, role in kind.ROLES.items() if role.use == "number"]
    return itemgetter(*kind.read_names()), options, numbers


def pose(kind: type[FusedProblem], named: Named) -> Posed:
    options = kind.options_in(named)
    results = labelled_results(kind, options, named["out"])
    given = {name: (name, named[name]) for name in kind.read_names()} | {**results}
    slots = {name: slot for slot, name in enumerate(given)}
    numbers = {name: slots[name] for name, (_, x) in given.items() if is_a_number(kind, name, x)}
    held = {
        name: (label, x)
        for name, (label, x) in given.items()
        if name not in numbers and (x is not None or kind.ROLES[name].use == "operand")
    }
    written = dict(entry for name, entry in held.items() if name in results)
    framework, device, by_label = warm.described(dict(held.values()), written)
    arrays = {name: by_label[label]._replace(slot=slots[name]) for name, (label, _) in held.items()}
    allocators, described = {}, {name: x.array for name, x in arrays.items()}
    for name, (shape, element) in new_results(kind, described, named).items():
        fresh, allocators[slots[name]] = framework.fresh(shape, element, result_order(kind, described))
        arrays[name] = Argument(given[name][0], slots[name], fresh)
    problem = kind.pose(arrays, numbers, options, GemmControls(named["precision"]))
    return Posed(problem, framework, device, tuple(x for _, x in given.values()), allocators)


def new_results(kind: type[FusedProblem], arrays: Mapping[str, Array], named: Named) -> dict[str, tuple[Shape, DType]]:
    """Those that are not among the `arrays`, whose sizes may be a framework's symbols."""
    results = kind.returned(options := kind.options_in(named))
    shapes = kind.shapes({name: x for name, x in arrays.items() if name not in results}, options)
    types = {name: kind.result_types(name, next(iter(arrays.values())).dtype) for name in results}
    if named["out_dtype"] is not None:
        try:
            asked = dtype(named["out_dtype"])
        except TypeError:
            raise TypeError(f"`out_dtype` must be {either(types['out'])}, not {named['out_dtype']!r}") from None
        allowed = (arrays["out"].dtype,) if "out" in arrays else types["out"]
        if asked not in allowed:
            raise TypeError(
                f"`out_dtype` must be {either(allowed)}{', as `out` is' * ('out' in arrays)}, not {asked.name}"
            )
        types["out"] = (asked,)
    return {name: (shapes[name], types[name][0]) for name in results if name not in arrays}


def result_order(kind: type[FusedProblem], arrays: Mapping[str, Array]) -> tuple[int, ...]:
    """That of a new result's axes in memory, unless it is row-major. An image's channels go as in `conv2d`."""
    image, weight, *_ = arrays.values()
    if not (kind.CONVOLVES and any(has_channels_last(x.shape, x.strides, 2) for x in (image, weight))):
        return ()
    return channels_last_order(len(image.shape), 2)


def _plan(kind: type[FusedProblem], named: Named) -> Callable[[Any, list[Any], tuple[Any, ...]], Any]:
    problem, framework, device, given, allocators = pose(kind, named)
    plan = selection.best(problem, device).plan(problem, framework, device, set(allocators))
    current_stream, count = framework.stream_getter(given[0]), len(problem.written)
    slots, first = len(given), len(given) - count

    def run(like: Any, values: list[Any], outs: tuple[Any, ...]) -> Any:
        results = [*outs, *[None] * (count - len(outs))]
        values += [None] * (slots - len(values))
        for slot, allocate in allocators.items():
            results[slot - first] = made = allocate(like)
            values[slot] = framework.address(made)
        plan(current_stream(), values, like)
        if not framework.shares_stream:
            wait(device, current_stream())
        return tuple(results) if count > 1 else results[0]

    return run
