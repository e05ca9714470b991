"""Products fused with what follows them.

Their operands are all bf16, all f16 or all f32, with batch axes as in `numpy.matmul`. `out_dtype` and `precision` are
as in `matmul`. With several results, `out` is a tuple with an array or None for each, or the first one alone.
"""

from typing import Any

from ..operators.fusions import ChainedConv, ChainedMatmul, Norm, OperandSum, Softmax, TopK
from .chained import chained_conv2d, chained_matmul
from .fused import call


def matmul_softmax(
    a: Any,
    b: Any,
    *,
    alpha: Any = None,
    bias: Any = None,
    return_lse: bool = False,
    out: Any = None,
    out_dtype: Any = None,
    precision: str | None = None,
) -> Any:
    """The softmax of each row of `alpha * (a @ b) + bias`, of any length. The scores are never rounded below f32.

    A `bias` of -inf masks a score, and a row that has no other gives zeros.

    return_lse: also give each row's log-sum-exp, as f32 (..., M).
    """
    return call(Softmax, locals())


def matmul_topk_softmax(
    a: Any,
    b: Any,
    k: int,
    *,
    alpha: Any = None,
    bias: Any = None,
    out: Any = None,
    out_dtype: Any = None,
    precision: str | None = None,
) -> Any:
    """For each row of `alpha * (a @ b) + bias`: the softmax of its `k` greatest scores, and their int32 columns.

    Both are (..., M, k), greatest first, as `moe` takes them. Scores are compared in f32. Of equal ones the leftmost
    comes first, and NaN comes before any. `k` is at most 32.
    """
    return call(TopK, locals())


def matmul_norm_matmul(
    a: Any,
    b0: Any,
    b1: Any,
    *,
    norm: str = "layer",
    norm_weight: Any = None,
    norm_bias: Any = None,
    eps: float = 1e-5,
    bias0: Any = None,
    residual: Any = None,
    bias1: Any = None,
    activation: str | None = None,
    return_hidden: bool = False,
    out: Any = None,
    out_dtype: Any = None,
    precision: str | None = None,
) -> Any:
    """`activation((norm(hidden) * norm_weight + norm_bias) @ b1 + bias1)`, for `hidden = a @ b0 + bias0 + residual`.

    `hidden` is rounded to the operands' type, as it would be between separate calls.

    norm: over each row. "layer" is (x - mean) / sqrt(variance + eps), and "rms" is x / sqrt(mean(x * x) + eps).
    return_hidden: also give `hidden`. Its entry in `out` may be `residual`.
    """
    return call(Norm, locals())


def matmul_and_sum(
    a: Any,
    b: Any,
    *,
    of: str = "a",
    alpha: Any = None,
    bias: Any = None,
    out: Any = None,
    out_dtype: Any = None,
    precision: str | None = None,
) -> Any:
    """`alpha * (a @ b) + bias`, and the f32 sums along K `of` "a", which are (..., M), or of "b", which are (..., N).

    With `a = grad_output.T` and `b = input`, those are the gradients of a linear layer's weight and bias. `out` may be
    `bias`, which adds the product to it.
    """
    return call(OperandSum, locals())


FUSED: dict[Any, Any] = {
    matmul_softmax: Softmax,
    matmul_topk_softmax: TopK,
    matmul_norm_matmul: Norm,
    matmul_and_sum: OperandSum,
    chained_matmul: ChainedMatmul,
    chained_conv2d: ChainedConv,
}
"""Each function's problem."""
