"""`attention`: softmax(scale * q @ k.T + bias) @ v, with the scores never in memory."""

from collections.abc import Callable
from typing import Any, NamedTuple

from ..dtypes import f32
from ..operators import selection
from ..operators.attention_problem import (
    OPTIONAL,
    RESULTS,
    AttentionProblem,
    Span,
    check_numbers,
    check_results,
    number_values,
    result_type,
    span_of,
)
from ..runtime.frameworks import Device, Framework, NeedsIntegration, common, wait
from ..runtime.overlap import Argument
from .warm import described, planned

_OPTIONAL = *OPTIONAL, *RESULTS

Options = tuple[Span, bool, bool]
"""The mask, whether the scale is positive, and whether there is a log-sum-exp."""


class Posed(NamedTuple):
    problem: AttentionProblem
    framework: Framework
    device: Device
    allocators: dict[int, Callable[[Any], Any]]
    """For the results that the call makes, by their places among `RESULTS`. They take the last slots of arrays."""


def attention(
    q: Any,
    k: Any,
    v: Any,
    *,
    causal: bool | str = False,
    scale: float | None = None,
    window: tuple[int | None, int | None] | None = None,
    bias: Any = None,
    dropout: float = 0.0,
    seed: Any = None,
    kv_lengths: Any = None,
    page_table: Any = None,
    q_offsets: Any = None,
    kv_offsets: Any = None,
    q_scale: Any = None,
    k_scale: Any = None,
    v_scale: Any = None,
    return_lse: bool = False,
    out: Any = None,
) -> Any:
    """`q`, `k` and `v` are (batch, heads, length, size), in bf16 or f16. A query that sees no key gives zeros.

    `k` and `v` may have fewer heads, each shared by a run of `q`'s, and `v` may have a size of its own.

    causal: with True, the last query stands at the last key, and none sees a key beyond its own. With "top_left", the
        first stands at the first, as in torch's `is_causal`.
    scale: by default 1 / sqrt(size).
    window: how many keys a query sees before its own, and how many after. None is no limit.
    bias: it broadcasts to (batch, heads, queries, keys), and is added to the scaled scores. A boolean one is a mask.
    dropout, seed: the share of weights to drop, and an integer array of one element that decides which.
    kv_lengths: (batch,), the keys in use. What lies beyond them is never read.
    page_table: (batch, pages). `k` and `v` are then (pages, heads, page, size), and it lists each sequence's in order.
    q_offsets, kv_offsets: (batch + 1,), where each packed sequence starts, and where the last ends. `q` and the result,
        or `k` and `v`, are then (tokens, heads, size).
    q_scale, k_scale, v_scale: `k` and `v`, or all three, may be fp8 (e4m3). These are then their positive f32
        scales, which broadcast to (batch, heads of `k`). An fp8 `q` gives bf16.
    return_lse: also give each row's log-sum-exp, in f32, as (batch, heads, length) or (heads, tokens).
    out: the result, or with `return_lse` a pair of them, to overwrite.
    """
    others = bias, seed, q_offsets, kv_offsets, kv_lengths, page_table, q_scale, k_scale, v_scale
    arrays, options, outs = request(q, k, v, others, causal, window, scale, dropout, return_lse, out)
    run, addresses = planned([*arrays, options], list(arrays.values()), _plan, arrays, options)
    return run(q, addresses, scale, dropout, outs)


def request(
    q: Any,
    k: Any,
    v: Any,
    others: tuple[Any, ...],
    causal: Any,
    window: Any,
    scale: Any,
    dropout: Any,
    return_lse: Any,
    out: Any,
) -> tuple[dict[str, Any], Options, tuple[Any, Any]]:
    """The arrays that are given, by name; the options; and where the results go. `others` are the `OPTIONAL` ones."""
    if return_lse and out is not None and (type(out) is not tuple or len(out) != 2):
        raise TypeError("with `return_lse`, `out` must be a pair: the result and its log-sum-exp. Either may be None")
    outs = out if return_lse and out is not None else (out, None)
    check_numbers(scale, dropout)
    arrays = {"q": q, "k": k, "v": v} | {x: y for x, y in zip(_OPTIONAL, others + outs, strict=True) if y is not None}
    if not dropout:
        arrays.pop("seed", None)
    elif "seed" not in arrays:
        message = "`dropout` needs a `seed`: an integer array of one element, on the device of `q`"
        raise NeedsIntegration(message, "pytorch") if common({"q": q})[0].name == "torch" else ValueError(message)
    return arrays, (span_of(causal, window), scale is None or scale > 0, bool(return_lse)), outs


def axis_order(shape: tuple[int, ...], strides: tuple[int, ...]) -> tuple[int, ...]:
    """That of a new result, from `q`'s layout: heads lie within positions if they do there."""
    is_turned = len(shape) == 4 and shape[1] > 1 and shape[2] > 1 and 0 < strides[1] < strides[2]
    return (0, 2, 1, 3) if is_turned else ()


def pose(given: dict[str, Any], options: Options) -> Posed:
    (span, is_scale_positive, return_lse), allocators = options, {}
    written: dict[str, Any] = {name: given[name] for name in RESULTS if name in given}
    framework, device, arrays = described({name: x for name, x in given.items() if name not in written}, written)
    q, shapes = arrays["q"].array, check_results(arrays, ("`out`", "the log-sum-exp in `out`"))
    for i, (name, element) in enumerate([("out", result_type(q.dtype)), ("lse", f32)][: 1 + return_lse]):
        if name not in written:
            fresh, allocators[i] = framework.fresh(shapes[name], element, () if i else axis_order(*q[2:]))
            arrays[name] = Argument(name, len(arrays), fresh)
    return Posed(AttentionProblem.pose(arrays, span, is_scale_positive), framework, device, allocators)


def _plan(given: dict[str, Any], options: Options) -> Callable[..., Any]:
    (problem, framework, device, allocators), (span, _, return_lse) = pose(given, options), options
    plan = selection.best(problem, device).plan(problem, framework, device, set(range(len(given), problem.numbers)))
    current_stream, keys = framework.stream_getter(given["q"]), problem.given["k"].array.shape

    def run(like: Any, values: list[Any], scale: float | None, dropout: float, outs: tuple[Any, Any]) -> Any:
        results = list(outs)
        for i, allocate in allocators.items():
            results[i] = allocate(like)
            values.append(framework.address(results[i]))
        values += number_values(keys, span, scale, dropout)
        plan(current_stream(), values, like)
        if not framework.shares_stream:
            wait(device, current_stream())
        return tuple(results) if return_lse else results[0]

    return run
