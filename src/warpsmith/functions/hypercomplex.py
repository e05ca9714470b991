"""Products of complex matrices, and products and convolutions of quaternions."""

from typing import Any

from ..operators.geometry import Geometry
from .calls import call
from .hypercomplex_posing import pose_by_parts
from .hypercomplex_requests import HypercomplexRecipe, request
from .matmul import linear_operands
from .posing import pose
from .problem_lists import call_each

pose.register(HypercomplexRecipe, pose_by_parts)


def complex_matmul(
    a: Any,
    b: Any,
    *,
    conjugate_a: bool = False,
    conjugate_b: bool = False,
    out: Any = None,
    out_dtype: Any = None,
    c: Any = None,
    alpha: Any = None,
    beta: Any = None,
    bias: Any = None,
    precision: str | None = None,
    max_sms: int | None = None,
) -> Any:
    """`alpha * (a @ b) + beta * c + bias` for complex matrices, of which either may first be conjugated.

    Every array is interleaved, as complex64 or complex128. Or else every one is a tuple of planes, `(real, imag)`, in
    f16, bf16, f32 or f64, and so is the result. If `a` or `b` is a list, each entry is a problem with its own M, N and
    K, as in `grouped_matmul`, and the result is a list.

    conjugate_a, conjugate_b: these cost nothing, and nor does torch's lazy `.conj()`. Neither transposes.
    alpha, beta: real or complex numbers, or arrays on the device.
    out_dtype: 16-bit planes may give f32.
    precision: for complex64 and f32, "f32" (exact, and the default), "tf32" or "3xtf32".

    The rest is as in `matmul`.
    """
    named = {"a": a, "b": b, **linear_operands(c, alpha, beta, bias), "out": out}
    recipe, given = request(2, named, (bool(conjugate_a), bool(conjugate_b)))
    options = out_dtype, precision, False, max_sms
    if not any(type(x) is list for x in given[:4]):
        return call(recipe, given, options)
    results = call_each(recipe, given, options)
    return list(zip(*results, strict=True)) if recipe.returns_all else results


def quaternion_matmul(
    a: Any, b: Any, *, out: Any = None, c: Any = None, alpha: Any = None, beta: Any = None, bias: Any = None
) -> Any:
    """`alpha * (a @ b) + beta * c + bias` by Hamilton's product, with the factors in that order.

    Each array is f32, with a further last axis for the parts (1, i, j, k): `a` is (..., M, K, 4) and `b` is
    (..., K, N, 4). `alpha` and `beta` may also be real numbers, or tuples of four. The rest is as in `matmul`.
    """
    return call(*request(4, {"a": a, "b": b, **linear_operands(c, alpha, beta, bias), "out": out}), (None,))


def quaternion_conv2d(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    *,
    out: Any = None,
    c: Any = None,
    alpha: Any = None,
    beta: Any = None,
) -> Any:
    """`conv2d` of quaternions, each product with the input's on the left.

    `input` is (N, C, H, W, 4), `weight` is (K, C, R, S, 4) and `bias` is (K, 4). The rest is as in `quaternion_matmul`.
    """
    named = {"input": input, "weight": weight, **linear_operands(c, alpha, beta, bias), "out": out}
    geometry = Geometry.of("fprop", stride, padding, dilation, 1, rank=2)
    return call(*request(4, named, geometry=geometry), (None,))
