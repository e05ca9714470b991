"""From a function's arguments to the problem that they pose, with every check."""

from collections.abc import Callable
from functools import singledispatch
from typing import Any, NamedTuple

import numpy as np

from ..operators import views
from ..operators.controls import GemmControls
from ..operators.nested import nested
from ..operators.offers import offer_for
from ..operators.problem import GemmProblem, kinds_of, shapes_of
from ..operators.tables import Groups, in_one_group
from ..runtime.frameworks import Device, Framework
from ..runtime.overlap import Argument
from .described import Described
from .images import Images
from .permuted import modes_in
from .recipes import Recipe

Options = tuple[Any, ...]
"""`out_dtype`, and then the fields of `GemmControls`."""


class Posed(NamedTuple):
    problem: Any
    """A `GemmProblem`, or for a recipe that has a geometry, a `ConvProblem`."""
    framework: Framework
    device: Device
    allocators: dict[int, Callable[[Any], Any]]
    """For the slot of each output that the call makes. Each takes any array of the call."""


@singledispatch
def pose(recipe: Recipe, given: tuple[Any, ...], options: Options) -> Posed:
    """Slots are positions in `given`, and go on with each argument's further arrays, as `arrays_in` lists them."""
    out_dtype, controls = options[0], GemmControls(*options[1:])
    seen = (Images if recipe.geometry else Described)(recipe, given)
    problem = seen.problem(out_dtype, controls) if isinstance(seen, Images) else _product(seen, out_dtype, controls)
    return Posed(problem, seen.framework, seen.device, seen.allocators)


def _product(seen: Described, out_dtype: Any, controls: GemmControls) -> GemmProblem:
    recipe, arguments, inputs, encodings = seen.recipe, seen.arguments, seen.inputs, seen.encodings
    a, weights = arguments[0], {recipe.labels[slot]: arguments[slot] for slot in range(1, seen.first_input)}
    groups = seen.offsets and Groups.of(a, arguments[1], seen.offsets)
    a, weights, shape = as_matrices(a, weights)
    shape = groups.result_shape(*shape[-2:]) if groups else shape
    frames = views.frames(recipe.graph, shape, in_one_group(shapes_of(inputs), groups and groups.count, shape))
    outputs = seen.outputs(shape, frames, offer_for(kinds_of((a, *weights.values()), encodings)), out_dtype)
    problem = GemmProblem.pose(
        a, weights, shape, recipe.graph, inputs, outputs, recipe.merges, controls, encodings, seen.indices, groups
    )
    if not seen.permuted:
        return seen.given[0].problem(problem, seen.sparse) if seen.sparse else problem
    if seen.sparse:
        raise TypeError(f"`{next(iter(seen.permuted))}` is Permuted, which cannot go with a sparse `a`; copy it")
    has_vector = any(len(arguments[slot].array.shape) == 1 for slot in (0, 1))
    return nested(problem, modes_in(problem, seen.permuted, recipe, has_vector), seen.device.arch)


def as_matrices(a: Argument, weights: dict[str, Argument]) -> tuple[Argument, dict[str, Argument], tuple[int, ...]]:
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
