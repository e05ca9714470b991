"""From a function's arguments to a launch. A warm call is a dictionary look-up, some addresses and the launch."""

from collections.abc import Callable, Hashable
from typing import Any

from ..operators import selection
from ..operators.encodings import Encoding
from ..operators.scaled import ScaledOperand
from ..operators.sparse.operand import SparseOperand
from ..runtime import lists
from ..runtime.frameworks import BY_TYPE, wait
from . import warm
from .described import first_array
from .hypercomplex_requests import as_complex
from .indexed import Grouped, Indexed
from .permuted import Permuted
from .posing import Options, Posed, pose
from .recipes import Recipe

UNPLANNED = KeyError, TypeError, RuntimeError, AttributeError
"""What looking a call up may raise. Planning says what is wrong, where something is."""


def call(recipe: Recipe, given: tuple[Any, ...], options: Options) -> Any:
    """`given` has what each of the recipe's labels stands for, with None for an output that is to be allocated."""
    key: list[Hashable] = [recipe, options]
    try:
        values = slot_values(given, key)
        run = warm.CALLS[tuple(key)]
    except UNPLANNED:
        run = warm.remember(tuple(key), _plan(recipe, given, options))
    return run(given, values)


def slot_values(given: tuple[Any, ...], key: list[Any]) -> list[Any]:
    """The address or the number in each slot. All else about the arguments joins the `key`."""
    values: list[Any] = []
    further: list[Any] = []
    for x in given:
        if (framework := BY_TYPE[type(x)]) is not None:
            key += framework.signature(x), (address := framework.address(x)) & 15
            values.append(address)
        elif type(x) is list:
            values.append(addresses := lists.Addresses(x))
            key.append(addresses.signature)
        elif type(x) is Permuted:
            key += x.rows, x.columns
            values += slot_values((x.array,), key)
        elif type(x) in (ScaledOperand, Indexed, Grouped):
            if type(x) is ScaledOperand:
                held = x.arrays()
                key += x.traits, *held
                first, *others = slot_values(tuple(held.values()), key)
                key.append(first & 16)  # TMA pads fp4 only if it is aligned to 32 bytes
            else:
                key.append(getattr(x, "axis", None))
                first, table, *parts = slot_values((x.array, x.index if type(x) is Indexed else x.offsets), key)
                others = [*parts, table]
            values.append(first)
            further += others
        elif x is not None and isinstance(x, SparseOperand):
            key.append(x.traits)
            first, *others = slot_values(tuple(x.arrays().values()), key)
            values.append(first)
            further += others
        else:
            values.append(x)
            key.append(type(x))
    return values + further if further else values


def allocating(posed: Posed, first_output: int) -> Callable[[Any, list[Any], Any], list[Any]]:
    """A function that makes a call's new outputs, and puts them in a copy of `given` and in its `values`."""
    allocators, address = list(posed.allocators.items()), posed.framework.address
    has_scales = bool(_out_encodings(posed))

    def allocate(given: Any, values: list[Any], like: Any) -> list[Any]:
        filled = list(given)
        for slot, make in allocators:
            filled[slot] = array = make(like)
            if has_scales and slot == first_output:
                values.append(address(array.scale.tensor))
                array = array.quantized.tensor
            values[slot] = address(array)
        return filled

    return allocate


def fresh_slots(posed: Posed, first_output: int) -> set[int]:
    """Those that the call allocates."""
    scales = (x.parts["scale"].slot for x in _out_encodings(posed) if first_output in posed.allocators)
    return {*posed.allocators, *scales}


def _out_encodings(posed: Posed) -> list[Encoding]:
    return list(posed.problem.out_encodings.values())


def _plan(recipe: Recipe, given: tuple[Any, ...], options: Options) -> Callable[[Any, list[Any]], Any]:
    if request := as_complex(recipe, given):
        return lambda given, values: call(*request(given), options)
    problem, framework, device, allocators = posed = pose(recipe, given, options)
    first_output = len(given) - len(recipe.graph.outputs)
    plan = selection.best(problem, device).plan(problem, framework, device, fresh_slots(posed, first_output))
    is_array, waits = BY_TYPE[type(given[0])] is not None, not framework.shares_stream
    current_stream, allocate = framework.stream_getter(first_array(given[0])), allocating(posed, first_output)
    returned_slots = slice(first_output, None) if recipe.returns_all else first_output

    def run(given: Any, values: list[Any]) -> Any:
        like = given[0] if is_array else first_array(given[0])
        if allocators:
            given = allocate(given, values, like)
        plan(current_stream(), values, like)
        if waits:
            wait(device, current_stream())
        return tuple(given[returned_slots]) if recipe.returns_all else given[returned_slots]

    return run
