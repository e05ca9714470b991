"""BLAS's products with a triangle: `syrk`, `syr2k`, `trmm` and `symm`."""

from functools import lru_cache
from typing import Any

import numpy as np

from ..operators.triangular_problem import Routine
from ..parts.epilogue.linear import linear
from ..parts.epilogue.terms import Trace
from .calls import call
from .matmul import linear_operands
from .posing import Options
from .problem_lists import call_each
from .recipes import recipe
from .triangular_posing import TriangularRecipe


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


def _run(
    routine: Routine,
    matrices: tuple[Any, ...],
    triangle: tuple[Any, Any, Any],
    out: Any,
    operands: dict[str, Any],
    options: Options,
) -> Any:
    lower, side, unit = triangle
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
