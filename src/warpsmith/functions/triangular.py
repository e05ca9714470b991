"""BLAS's products with a triangle: `syrk`, `syr2k`, `trmm` and `symm`."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from ..dtypes import bf16, f16, f32, f64
from ..operators import triangular, views  # noqa: F401 (it registers its operators)
from ..operators.controls import GemmControls
from ..operators.matrices import natural_mode, transposed
from ..operators.offers import offer_for
from ..operators.problem import GemmProblem, kinds_of, shapes_of
from ..operators.triangular_problem import Routine, TriangularProblem
from ..parts.epilogue.linear import linear
from ..parts.epilogue.terms import Trace
from ..runtime.overlap import Argument
from .calls import call
from .described import Described
from .matmul import linear_operands
from .posing import Options, Posed, pose
from .problem_lists import call_each
from .recipes import Recipe, recipe


def syrk(
    a: Any,
    *,
    lower: bool = True,
    out: Any = None,
    out_dtype: Any = None,
    c: Any = None,
    alpha: Any = None,
    beta: Any = None,
    precision: str | None = None,
) -> Any:
    """The `lower` or upper triangle of `alpha * (a @ a.mT) + beta * c`, for an `a` of (..., N, K).

    The other triangle of `c` has no effect, and that of `out` is not written. In a new result it is zeros.

    A list of matrices, each with its own N and K, gives a list; `out`, `c`, `alpha` and `beta` may then be lists too.
    `a` is bf16, f16, f32 or f64, and the rest is as in `matmul`.
    """
    return _run(
        "syrk", (a,), (lower, "left", False), out, linear_operands(c, alpha, beta, None), (out_dtype, precision)
    )


def syr2k(
    a: Any,
    b: Any,
    *,
    lower: bool = True,
    out: Any = None,
    out_dtype: Any = None,
    c: Any = None,
    alpha: Any = None,
    beta: Any = None,
    precision: str | None = None,
) -> Any:
    """As `syrk`, for `alpha * (a @ b.mT + b @ a.mT) + beta * c`. Both are (..., N, K), or lists."""
    operands = linear_operands(c, alpha, beta, None)
    return _run("syr2k", (a, b), (lower, "left", False), out, operands, (out_dtype, precision))


def trmm(
    a: Any,
    b: Any,
    *,
    lower: bool = True,
    side: str = "left",
    unit_diagonal: bool = False,
    out: Any = None,
    out_dtype: Any = None,
    c: Any = None,
    alpha: Any = None,
    beta: Any = None,
    precision: str | None = None,
) -> Any:
    """`alpha * (t @ b) + beta * c`, where `t` is the `lower` or upper triangle of a square `a`, and zeros beyond it.

    With `side="right"` the product is `b @ t`. With `unit_diagonal`, `t` has ones there. What `t` does not take of `a`
    has no effect. Both are bf16, f16, f32 or f64 matrices, with any batch axes, and the rest is as in `matmul`.
    """
    operands = linear_operands(c, alpha, beta, None)
    return _run("trmm", (a, b), (lower, side, unit_diagonal), out, operands, (out_dtype, precision))


def symm(
    a: Any,
    b: Any,
    *,
    lower: bool = True,
    side: str = "left",
    out: Any = None,
    out_dtype: Any = None,
    c: Any = None,
    alpha: Any = None,
    beta: Any = None,
    precision: str | None = None,
) -> Any:
    """As `trmm`, with the symmetric matrix that has that triangle of `a`."""
    operands = linear_operands(c, alpha, beta, None)
    return _run("symm", (a, b), (lower, side, False), out, operands, (out_dtype, precision))


@dataclass(frozen=True, eq=False)
class TriangularRecipe(Recipe):
    routine: Routine
    lower: bool
    side: str
    unit: bool


def _run(
    routine: Routine,
    matrices: tuple[Any, ...],
    shape: tuple[Any, Any, Any],
    out: Any,
    operands: dict[str, Any],
    options: Options,
) -> Any:
    lower, side, unit = shape
    for name, flag in (("lower", lower), ("unit_diagonal", unit)):
        if not isinstance(flag, bool | np.bool_):
            raise TypeError(f"`{name}` must be True or False, not {flag!r}")
    if not (isinstance(side, str) and side in ("left", "right")):
        raise ValueError(f"`side` must be 'left' or 'right', not {side!r}")
    chosen = _recipe(routine, tuple(operands), bool(lower), side, bool(unit))
    given = (*matrices, *[operands[name] for name in chosen.graph.inputs], out)
    if routine in ("trmm", "symm") or list not in map(type, matrices):
        return call(chosen, given, options)
    if type(out) is list and any(x is None for x in out):
        raise ValueError("`out` has None among its entries; give each problem an array, or leave out `out`")
    return call_each(chosen, given, options)


@lru_cache(maxsize=1024)
def _recipe(routine: Routine, present: tuple[str, ...], lower: bool, side: str, unit: bool) -> TriangularRecipe:
    trace = Trace()
    plain = recipe(trace, () if routine == "syrk" else ("b",), {"out": linear(trace, present, None)})
    return TriangularRecipe(**vars(plain), routine=routine, lower=lower, side=side, unit=unit)


@pose.register
def _pose(asked: TriangularRecipe, given: tuple[Any, ...], options: Options) -> Posed:
    seen, (out_dtype, precision) = Described(asked, given), options
    a, b = seen.arguments[0], seen.arguments[1] if asked.products else seen.arguments[0]._replace(label="a.mT")
    for x in (a, b):
        _check_matrix(x, seen)
    left, right = _factors(asked, a, b)
    try:
        shape = (
            *np.broadcast_shapes(a.array.shape[:-2], b.array.shape[:-2]),
            left.array.shape[-2],
            right.array.shape[-1],
        )
    except ValueError:
        raise ValueError(
            f"the batch axes do not broadcast: {_shapes(a, b)}. Each must be equal in both, or 1"
        ) from None
    frames = views.frames(asked.graph, shape, shapes_of(seen.inputs))
    outputs = seen.outputs(shape, frames, offer_for(kinds_of((a, b), {})), out_dtype)
    for x in (*seen.arguments.values(), *outputs.values()):
        if x.label in seen.indices or x.label in seen.encodings:
            raise TypeError(f"`{x.label}` is indexed or quantised, and `{asked.routine}` takes only plain arrays")
    controls = GemmControls(precision)
    plain = GemmProblem.pose(
        left, {"b": right}, shape, asked.graph, seen.inputs, outputs, False, controls, {}, {}, None
    )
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


def _with_triangle(asked: TriangularRecipe, plain: GemmProblem, is_fresh: bool) -> TriangularProblem:
    """Kernels have the square operand on the left, so one on the right turns the product round."""
    plain, lower = (plain, asked.lower) if asked.side == "left" else (plain.transposed(), not asked.lower)
    if asked.routine == "symm" and natural_mode(plain.a.array) == 1:  # its transpose is itself, and halves the kernels
        plain, lower = replace(plain, a=plain.a._replace(array=transposed(plain.a.array))), not lower
    clears = is_fresh and asked.routine in ("syrk", "syr2k")
    return TriangularProblem(**vars(plain), routine=asked.routine, lower=lower, unit=asked.unit, clears=clears)


def _shapes(a: Argument, b: Argument) -> str:
    return f"`a` is {a.array.shape} and `b` is {b.array.shape}"
