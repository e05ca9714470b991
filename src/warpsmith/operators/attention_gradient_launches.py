"""The launches of attention's gradients."""

from collections.abc import Sequence
from functools import partial
from math import prod
from typing import Any

from ..arch import SM90A, Arch
from ..dtypes import f32
from ..kernels.attention_bias_gradient import attention_bias_gradient, row_bias_gradient
from ..kernels.attention_config import AttentionConfig, WgmmaBackwardConfig
from ..kernels.attention_statistics import attention_statistics
from ..kernels.fold import block_shape, fold
from ..kernels.mma_attention_backward import mma_attention_backward
from ..kernels.wgmma_attention_backward import wgmma_attention_backward
from ..lang import TensorType, ceil_div
from ..lang.tma import ALIGNMENT
from ..parts.region import WARP_ROWS
from ..runtime.overlap import Argument
from . import attention_gradient_menu as menu
from .attention_launches import per_row, readable, scoring_of, sequences_of, with_one_split, written
from .attention_problem import AttentionProblem
from .matrices import epilogue_type
from .passing import strided_matrix
from .plans import Launches, Passed, Targets
from .schedule import as_terms

_BLOCKS_PER_SM = 4
"""A bias that has fewer tiles than this makes up for it by splitting its sums."""


def backward(
    problem: AttentionProblem,
    d_out: Argument,
    d_lse: Argument | None,
    results: Sequence[Argument],
    card: Arch,
    sms: int,
) -> Launches:
    """For a problem that has been solved, and has no empty array. The `results` are for q, k, v and perhaps the bias.

    The bias's has extent 1 along the axes that it is broadcast over.
    """
    assert problem.lse
    by_query, by_key, sums_both, of_bias = menu.configs(problem, card)
    kernel = wgmma_attention_backward if isinstance(by_query, WgmmaBackwardConfig) else mma_attention_backward
    launches = Launches(Targets(SM90A if kernel is wgmma_attention_backward else Arch(80), card))
    q, k, v = (readable(launches, x) for x in (problem.q, problem.k, problem.v))
    out, gradient = (readable(launches, x, in_whole_runs=True) for x in (problem.out, d_out))
    length, _, heads, batch = problem.q.array.shape
    by_row = launches.scratch("statistics", f32, (length, 4, heads, batch), (1, 0, 2, 3))
    statistics = Passed(TensorType(f32, "idhb", "d", alignment=ALIGNMENT), by_row)
    launches.add(attention_statistics, out, gradient, per_row(problem.lse), d_lse and per_row(d_lse), statistics)

    sequences, (d_q, d_k, d_v) = sequences_of(problem), (written(with_one_split(x)) for x in results[:3])
    straight = q, gradient, k, v, statistics, sequences, scoring_of(problem, by_key=False)
    turned = k, v, q, gradient, statistics, sequences.transposed(), scoring_of(problem, by_key=True)
    launches.add(kernel, by_query, *straight, d_q, None)
    for wanted in [(d_k, d_v)] if sums_both else [(d_k, None), (None, d_v)]:
        launches.add(kernel, by_key, *turned, *wanted)
    for d_bias in results[3:]:
        if d_bias.array.shape[1] == 1:
            _row_bias_gradient(launches, problem.lse, d_lse, d_bias)
        else:
            _bias_gradient(launches, problem, of_bias, straight, d_bias, sms)
    return launches


def _row_bias_gradient(launches: Launches, lse: Argument, d_lse: Argument | None, d_bias: Argument) -> None:
    array, count = d_bias.array, prod(d_bias.array.shape)
    by_row = array._replace(shape=array.shape[:1] + array.shape[2:], strides=array.strides[:1] + array.strides[2:])
    result = per_row(d_bias._replace(array=by_row))
    block = block_shape(count, prod(lse.array.shape) // count)
    launches.add(row_bias_gradient, block, per_row(lse), d_lse and per_row(d_lse), result)


def _bias_gradient(
    launches: Launches,
    problem: AttentionProblem,
    config: AttentionConfig,
    arguments: Sequence[Any],
    d_bias: Argument,
    sms: int,
) -> None:
    """Where several warps have sums for one element, `fold` adds them."""
    (queries, keys, *planes), (rows, columns) = d_bias.array.shape, config.tiling[:2]
    (length, _, heads, batch), own = problem.q.array.shape, ceil_div(queries, rows) * prod(planes)
    terms, sums_queries = ceil_div(length, rows) * heads * batch // own, queries == 1
    splits = min(max(_BLOCKS_PER_SM * sms // (own * ceil_div(keys, columns)), 1), terms)
    multiply = partial(launches.add, attention_bias_gradient, config, sums_queries, *arguments)
    if splits == 1 and not sums_queries:
        whole = with_one_split(d_bias)
        multiply(Passed(epilogue_type(whole.array, written=True), whole))
        return
    shape = rows // WARP_ROWS if sums_queries else queries, keys, *planes, splits
    partials = launches.scratch("d_bias", f32, shape, (1, 2, 3, 0, 4) if sums_queries else range(5))
    multiply(strided_matrix(partials, "mnl"))
    count, result = prod(d_bias.array.shape), strided_matrix(d_bias, "mnl")
    by_result = count, prod(shape) // count
    launches.add(fold, "sum", block_shape(*by_result), False, as_terms(partials, *by_result), result)
