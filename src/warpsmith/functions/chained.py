"""Two products in a row, with what lies between them kept on chip."""

from typing import Any

from ..operators.fusions import ChainedConv, ChainedMatmul
from .fused import call


def chained_matmul(
    a: Any,
    b0: Any,
    b1: Any,
    *,
    alpha0: Any = None,
    bias0: Any = None,
    activation0: str | None = None,
    alpha1: Any = None,
    c: Any = None,
    beta: Any = None,
    bias1: Any = None,
    activation1: str | None = None,
    offsets: Any = None,
    out: Any = None,
    out_dtype: Any = None,
    precision: str | None = None,
) -> Any:
    """`activation1(alpha1 * (hidden @ b1) + beta * c + bias1)`, for `hidden = activation0(alpha0 * (a @ b0) + bias0)`.

    `a` is (..., M, K), `b0` is (..., K, N) and `b1` is (..., N, P). They are all bf16, f16, f32 or int8, and `hidden`
    is rounded to that type, which for int8 saturates. For N up to 512, and unless they are f32, one kernel can keep it
    in registers. Where that cannot be, or would be slower, it passes through scratch memory.

    offsets: the ends of G groups of `a`'s rows, as in `grouped_matmul`. `b0` is then (G, K, N), and `b1` (G, N, P).
    out: it may be `c`. The rest is as in `matmul`.
    """
    return call(ChainedMatmul, locals())


def chained_conv2d(
    input: Any,
    weight0: Any,
    weight1: Any,
    *,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    alpha0: Any = None,
    bias0: Any = None,
    activation0: str | None = None,
    alpha1: Any = None,
    c: Any = None,
    beta: Any = None,
    bias1: Any = None,
    activation1: str | None = None,
    out: Any = None,
    out_dtype: Any = None,
    precision: str | None = None,
) -> Any:
    """As `chained_matmul`, for a convolution by `weight0` and then one by `weight1`, which is (P, N, 1, 1).

    `stride`, `padding`, `dilation` and `groups` are the first one's, as in `conv2d`. The biases are (N,) and (P,), and
    other arrays broadcast as in NumPy. With `groups`, the hidden image passes through scratch memory.
    """
    stride, padding, dilation = (tuple(x) if type(x) is list else x for x in (stride, padding, dilation))
    return call(ChainedConv, locals())
