"""From a function's arguments to a launch. A warm call is a dictionary look-up, some addresses and the launch."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..dtypes import DType, dtype, f32, f64, is_number, u8
from ..formats import FORMATS, FP8, Format
from ..operators import offers, selection, views
from ..operators.controls import GemmControls
from ..operators.encodings import Encoding, describe
from ..operators.offers import Kind, Offer, check_out_dtype, offer_for
from ..operators.problem import GemmProblem, kinds_of, shapes_of
from ..operators.quantized_outputs import describe_fresh, describe_output, named_format
from ..operators.quantizing import blueprint, has_type
from ..operators.scaled import ScaledOperand
from ..runtime import lists
from ..runtime.frameworks import BY_TYPE, Device, Framework, common, wait
from ..runtime.overlap import Argument
from ..runtime.program import Array, row_major
from .placeholders import arrays_in
from .recipes import Recipe

_MAX_CALLS = 4096
_calls: dict[Hashable, Callable[[Any, list[Any]], Any]] = {}


Options = tuple[Any, ...]
"""`out_dtype`, and then the fields of `GemmControls`."""


class Posed(NamedTuple):
    problem: GemmProblem
    framework: Framework
    device: Device
    allocators: dict[int, Callable[[Any], Any]]
    """For the slot of each output that the call makes. Each takes any array of the call."""


def call(recipe: Recipe, given: tuple[Any, ...], options: Options) -> Any:
    """`given` has what each of the recipe's labels stands for, with None for an output that is to be allocated."""
    key, values, parts = [recipe, options], [], []
    try:
        for x in given:
            if (framework := BY_TYPE[type(x)]) is not None:
                values.append(address := framework.address(x))
                key += framework.signature(x), address & 15
            elif type(x) is list:
                values.append(addresses := lists.Addresses(x))
                key.append(addresses.signature)
            elif type(x) is ScaledOperand:
                held = x.arrays()
                framework = BY_TYPE[type(held["quantized"])]
                assert framework
                first, *others = each = list(map(framework.address, held.values()))
                key += x.traits, *held, *map(framework.signature, held.values()), *[address & 15 for address in each]
                values.append(first)
                parts += others
            else:
                values.append(x)
                key.append(type(x))
        run = _calls[tuple(key)]
    except (KeyError, TypeError, RuntimeError, AttributeError):  # planning says what is wrong, where something is
        run = _plan(recipe, given, options)
        if len(_calls) >= _MAX_CALLS:
            _calls.clear()
        _calls[tuple(key)] = run
    return run(given, values + parts if parts else values)


def forget() -> None:
    """Have every call choose its operator again."""
    _calls.clear()


def pose(recipe: Recipe, given: tuple[Any, ...], options: Options) -> Posed:
    """Check a call's arguments. Slots are positions in `given`, and go on with the scaled operands' further tensors."""
    labels, graph, out_dtype, controls = recipe.labels, recipe.graph, options[0], GemmControls(*options[1:])
    first_input, first_output = 1 + recipe.products, len(given) - len(graph.outputs)
    framework, device, arguments, encodings = _described(labels, given, first_input, first_output)
    a, weights = arguments[0], {labels[slot]: arguments[slot] for slot in range(1, first_input)}
    a, weights, shape = _as_matrices(a, weights)
    inputs = {name: arguments.get(slot, slot) for slot, name in enumerate(graph.inputs, first_input)}
    frames = views.frames(graph, shape, shapes_of(inputs))
    offer = offer_for(kinds_of((a, *weights.values()), encodings))
    is_held = first_output in arguments and not graph.outputs[0].reduction
    kind = _out_kind(out_dtype, offer, kinds_of([arguments[first_output]] if is_held else [], encodings))
    element = kind if isinstance(kind, DType) else offer.out_dtypes[0]
    if is_held and element in FP8:  # it may be held as bytes
        arguments[first_output] = (held := arguments[first_output])._replace(array=held.array._replace(dtype=element))

    outputs, allocators, like = {}, dict[int, Callable[[Any], Any]](), _first_array(given[0])
    for slot, (name, node, reduction) in enumerate(graph.outputs, first_output):
        full = shape if frames[node].back is None else frames[node].shape
        kept, returned = _reduced_shapes(full, *recipe.axes[slot - first_output]) if reduction else (full, full)
        if given[slot] is None and slot == first_output and isinstance(kind, Format):
            array, encodings[name] = describe_fresh(kind, full or (1,), name, _free_slot(given, encodings))
            allocators[slot] = blueprint(kind, array.shape, like).allocator(like)
        elif given[slot] is None:
            array = Array(0, f32 if reduction and element is not f64 else element, kept, row_major(kept))
            as_bytes = array.dtype in FP8 and not has_type(like, array.dtype)
            allocators[slot] = framework.allocator(returned, u8 if as_bytes else array.dtype)
        elif recipe.merges:  # as in the operator API, the destination's own shape says what is reduced
            array = arguments[slot].array
        elif arguments[slot].array.shape == returned:
            array = views.viewed(name, arguments[slot].array, (("reshape", kept),))
        else:
            raise ValueError(f"`{name}` is {arguments[slot].array.shape}, and must be {returned}")
        outputs[name] = Argument(name, slot, array)

    problem = GemmProblem.pose(a, weights, shape, graph, inputs, outputs, recipe.merges, controls, encodings)
    return Posed(problem, framework, device, allocators)


def _described(
    labels: tuple[str, ...], given: tuple[Any, ...], first_input: int, first_output: int
) -> tuple[Framework, Device, dict[int, Argument], dict[str, Encoding]]:
    """The arrays that a call was given, by slot, and the rest of each `ScaledOperand`, by label."""
    entries = {
        slot: _arrays_of(labels[slot], x, may_be_scaled=slot < first_input or slot == first_output)
        for slot, x in enumerate(given)
        if slot < first_input or not (is_number(x) if slot < first_output else x is None)
    }
    framework, device = common({label: x for each in entries.values() for label, x in each.items()})
    arguments, encodings = {}, dict[str, Encoding]()
    for slot, each in entries.items():
        label, x, free = labels[slot], given[slot], _free_slot(given, encodings)
        if type(x) is not ScaledOperand:
            arguments[slot] = Argument(label, slot, (lists if type(x) is list else framework).describe(x, label))
        elif slot == first_output:
            arguments[slot], encodings[label] = describe_output(x, label, slot, free)
        else:
            arguments[slot], encodings[label] = describe(x, label, -2 if slot else -1, slot, free)
        for label, x in each.items():
            framework.refuse_gradient(x, label)
            if slot >= first_output:
                framework.require_writable(x, label)
    return framework, device, arguments, encodings


def _free_slot(given: tuple[Any, ...], encodings: dict[str, Encoding]) -> int:
    return len(given) + sum(len(x.parts) for x in encodings.values())


def _plan(recipe: Recipe, given: tuple[Any, ...], options: Options) -> Callable[[Any, list[Any]], Any]:
    problem, framework, device, by_slot = pose(recipe, given, options)
    allocators, first_output = list(by_slot.items()), len(given) - len(recipe.graph.outputs)
    scales = [x.parts["scale"].slot for x in problem.out_encodings.values() if first_output in by_slot]
    plan = selection.best(problem, device).plan(problem, framework, device, fresh={*by_slot, *scales})
    is_array, address, waits = BY_TYPE[type(given[0])] is not None, framework.address, not framework.shares_stream
    current_stream = framework.stream_getter(_first_array(given[0]))
    returned_slots = slice(first_output, None) if recipe.returns_all else first_output

    def run(given: Any, values: list[Any]) -> Any:
        like = given[0] if is_array else _first_array(given[0])
        if allocators:
            given = list(given)
            for slot, allocate in allocators:
                given[slot] = array = allocate(like)
                if scales and slot == first_output:
                    values.append(address(array.scale.tensor))
                    array = array.quantized.tensor
                values[slot] = address(array)
        plan(current_stream(), values, like)
        if waits:
            wait(device, current_stream())
        return tuple(given[returned_slots]) if recipe.returns_all else given[returned_slots]

    return run


def _first_array(given: Any) -> Any:
    return given[0] if type(given) is list else given.arrays()["quantized"] if type(given) is ScaledOperand else given


def _arrays_of(label: str, given: Any, may_be_scaled: bool) -> dict[str, Any]:
    """By the names that errors call them."""
    if type(given) is ScaledOperand and not may_be_scaled:
        raise TypeError(
            f"`{label}` must be an array: only the operands and the first result may be a ScaledOperand. For the "
            "others there are `ws.dequantize` and `ws.quantize`"
        )
    return arrays_in(label, given)


def _as_matrices(a: Argument, weights: dict[str, Argument]) -> tuple[Argument, dict[str, Argument], tuple[int, ...]]:
    """The operands with two axes or more, and the result's shape. As in NumPy, that lacks the axis a vector gains."""
    for label, _, array in (a, *weights.values()):
        if not array.shape:
            raise ValueError(f"`{label}` is a scalar, and must be a vector or a matrix; use `alpha` to scale")
    b = next(iter(weights.values()))
    shapes = f"`{a.label}` is {a.array.shape} and `{b.label}` is {b.array.shape}"
    rows, columns = a.array.shape[-2:-1], b.array.shape[1:][-1:]

    def widened(x: Argument, shape: tuple[int, int]) -> Argument:
        return x._replace(array=views.viewed(x.label, x.array, (("reshape", shape),))) if len(x.array.shape) == 1 else x

    a = widened(a, (1, a.array.shape[0]))
    weights = {name: widened(x, (x.array.shape[0], 1)) for name, x in weights.items()}
    return a, weights, (*_batch_shape(a, list(weights.values()), shapes), *rows, *columns)


def _batch_shape(a: Argument, weights: list[Argument], shapes: str) -> tuple[int, ...]:
    b = weights[0]
    if a.array.shape[-1] != b.array.shape[-2]:
        advice = f"; pass `{b.label}.T` for an (N, K) weight" if a.array.shape[-1] == b.array.shape[-1] else ""
        raise ValueError(f"K differs: {shapes}, and they must be (..., M, K) and (..., K, N){advice}")
    for other in weights[1:]:
        if other.array.shape != b.array.shape:
            raise ValueError(
                f"`{b.label}` is {b.array.shape} and `{other.label}` is {other.array.shape}; they must match"
            )
    try:
        return np.broadcast_shapes(a.array.shape[:-2], b.array.shape[:-2])
    except ValueError:
        raise ValueError(f"the batch axes do not broadcast: {shapes}. Each must be equal in both, or 1") from None


def _out_kind(asked: Any, offer: Offer, given: dict[str, Kind]) -> Kind:
    """Of the first result. `given` has that of its destination, by label, if there is one."""
    if asked is None:
        return next(iter(given.values()), offer.out_dtypes[0])
    try:
        kind = named_format(asked) if isinstance(asked, str) and asked in FORMATS else dtype(asked)
    except TypeError as error:
        raise TypeError(f"`out_dtype`: {error}; or a format of `ws.quantize`, such as 'mxfp8'") from None
    for label, held in given.items():
        plain = replace(held, swizzled=False, global_scale=False) if isinstance(held, Format) else held
        if plain != kind and not (held is u8 and kind in FP8):
            raise TypeError(
                f"`out_dtype` is {offers.name(kind)} and `{label}` is {offers.name(held)}; leave out `out_dtype`"
            )
    check_out_dtype(offer, kind, "out_dtype")
    return kind


def _reduced_shapes(shape: tuple[int, ...], axis: Any, keepdims: bool) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """With ones for the reduced axes, and as the caller gets it."""
    axes = np.lib.array_utils.normalize_axis_tuple(range(len(shape)) if axis is None else axis, len(shape), "axis")
    kept = tuple(1 if i in axes else extent for i, extent in enumerate(shape))
    return kept, kept if keepdims else tuple(extent for i, extent in enumerate(shape) if i not in axes)
