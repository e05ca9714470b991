"""From the arguments of `syrk`, `syr2k`, `trmm` or `symm` to the problem that they pose, with every check."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..dtypes import bf16, f16, f32, f64
from ..operators import views
from ..operators.controls import GemmControls
from ..operators.matrices import natural_mode, transposed
from ..operators.offers import offer_for
from ..operators.problem import GemmProblem, kinds_of, shapes_of
from ..operators.triangular_problem import Routine, TriangularProblem
from ..runtime.overlap import Argument
from .described import Described
from .posing import Options, Posed, pose
from .recipes import Recipe


@dataclass(frozen=True, eq=False)
class TriangularRecipe(Recipe):
    routine: Routine
    lower: bool
    side: str
    unit: bool


@pose.register
def _pose(asked: TriangularRecipe, given: tuple[Any, ...], options: Options) -> Posed:
    seen, (out_dtype, precision) = Described(asked, given), options
    a, b = seen.arguments[0], seen.arguments[1] if asked.products else seen.arguments[0]._replace(label="a.mT")
    for x in (a, b):
        _check_matrix(x, seen)
    left, right = _factors(asked, a, b)
    shape = (*_batch_shape(a, b), left.array.shape[-2], right.array.shape[-1])
    frames = views.frames(asked.graph, shape, shapes_of(seen.inputs))
    outputs = seen.outputs(shape, frames, offer_for(kinds_of((a, b), {})), out_dtype)
    for x in (*seen.arguments.values(), *outputs.values()):
        if x.label in seen.indices or x.label in seen.encodings:
            raise TypeError(f"`{x.label}` is indexed or quantised, and `{asked.routine}` takes only plain arrays")
    epilogue = asked.graph, seen.inputs, outputs, asked.merges
    plain = GemmProblem.pose(left, {"b": right}, shape, *epilogue, GemmControls(precision), {}, {}, None)
    return Posed(_with_triangle(asked, plain, bool(seen.allocators)), seen.framework, seen.device, seen.allocators)


def _check_matrix(x: Argument, seen: Described) -> None:
    if x.array.dtype not in (bf16, f16, f32, f64) or x.label in seen.encodings:
        held = "quantised" if x.label in seen.encodings else x.array.dtype.name
        raise TypeError(f"`{x.label}` is {held}, and must be bf16, f16, f32 or f64; convert it")
    if len(x.array.shape) < 2:
        raise ValueError(f"`{x.label}` is {x.array.shape}, and must be a matrix; give a vector a second axis")


def _factors(asked: TriangularRecipe, a: Argument, b: Argument) -> tuple[Argument, Argument]:
    """The operands as `matmul` would take them."""
    (rows, columns), (*batch, down, across) = a.array.shape[-2:], b.array.shape
    if asked.routine in ("syrk", "syr2k"):
        if (rows, columns) != (down, across):
            raise ValueError(f"{_shapes(a, b)}, and both must be (..., N, K)")
        *between, first, second = b.array.strides
        return a, b._replace(array=b.array._replace(shape=(*batch, across, down), strides=(*between, second, first)))
    if rows != columns:
        raise ValueError(f"`a` is {a.array.shape}, and must be square")
    if rows != (down if asked.side == "left" else across):
        lines = "rows" if asked.side == "left" else "columns"
        raise ValueError(f"{_shapes(a, b)}; with `a` on the {asked.side}, `b` must have {rows} {lines}. See `side`")
    return (a, b) if asked.side == "left" else (b, a)


def _batch_shape(a: Argument, b: Argument) -> tuple[int, ...]:
    try:
        return np.broadcast_shapes(a.array.shape[:-2], b.array.shape[:-2])
    except ValueError:
        raise ValueError(f"the batch axes do not broadcast: {_shapes(a, b)}. Each must be equal, or 1") from None


def _with_triangle(asked: TriangularRecipe, plain: GemmProblem, is_fresh: bool) -> TriangularProblem:
    """Kernels have the square operand on the left, so one on the right turns the product round."""
    plain, lower = (plain, asked.lower) if asked.side == "left" else (plain.transposed(), not asked.lower)
    if asked.routine == "symm" and natural_mode(plain.a.array) == 1:  # it is its own transpose: one layout will do
        plain, lower = replace(plain, a=plain.a._replace(array=transposed(plain.a.array))), not lower
    clears = is_fresh and asked.routine in ("syrk", "syr2k")
    return TriangularProblem(**vars(plain), routine=asked.routine, lower=lower, unit=asked.unit, clears=clears)


def _shapes(a: Argument, b: Argument) -> str:
    return f"`a` is {a.array.shape} and `b` is {b.array.shape}"
