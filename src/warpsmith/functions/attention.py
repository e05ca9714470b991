"""`attention`: softmax(scale * q @ k.T + bias) @ v, with the scores never in memory."""

from collections.abc import Callable
from math import prod
from numbers import Real
from operator import index
from typing import Any

from ..dtypes import DType, f32
from ..operators import attention_launches
from ..operators.attention_problem import LONGEST, SCALES, TABLES, AttentionProblem, Span, result_shapes, result_type
from ..runtime.frameworks import Framework, NeedsIntegration, common
from ..runtime.overlap import Argument, Guard
from ..runtime.program import Array, row_major
from .warm import described, on_current_stream, planned

_OPTIONAL = "bias", "seed", *TABLES, *SCALES, "out", "lse"
_LARGEST_SCALE = 2.0**127
_MOST_DROPOUT = 1 - 2**-24
"""The last f32 below 1."""
_SIMULATED_SECONDS = 1e-7
"""For each score."""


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
    if return_lse and out is not None and (type(out) is not tuple or len(out) != 2):
        raise TypeError("with `return_lse`, `out` must be a pair: the result and its log-sum-exp. Either may be None")
    outs = out if return_lse and out is not None else (out, None)
    if dropout != 0 and not (isinstance(dropout, Real) and 0 < dropout <= _MOST_DROPOUT):
        raise ValueError(f"`dropout` must be a number from 0 to below 1, not {dropout!r}")
    if dropout and seed is None:
        message = "`dropout` needs a `seed`: an integer array of one element, on the device of `q`"
        raise NeedsIntegration(message, "pytorch") if common({"q": q})[0].name == "torch" else ValueError(message)
    tables = q_offsets, kv_offsets, kv_lengths, page_table
    optional = bias, seed if dropout else None, *tables, q_scale, k_scale, v_scale, *outs
    arrays = {"q": q, "k": k, "v": v} | {name: x for name, x in zip(_OPTIONAL, optional, strict=True) if x is not None}
    if scale is not None and not (isinstance(scale, Real) and abs(scale) < _LARGEST_SCALE):
        raise TypeError(f"`scale` must be None, or a finite number that f32 holds, not {scale!r}")
    options = span_of(causal, window), scale is None or scale > 0, bool(return_lse)
    run, addresses = planned([*arrays, options], list(arrays.values()), _plan, arrays, *options)
    return run(q, addresses, (scale, dropout), outs)


def span_of(causal: Any, window: Any) -> Span:
    if getattr(causal, "ndim", 0):
        raise TypeError("`causal` is an array, and must be False, True or 'top_left'; pass a mask as `bias`")
    if causal not in (False, True, "top_left"):
        raise ValueError(f"`causal` must be False, True or 'top_left', not {causal!r}")
    window = (None, None) if window is None else window
    try:
        before, after = (LONGEST if n is None else min(index(n), LONGEST) for n in window)
    except (TypeError, ValueError):
        raise TypeError(f"`window` must be a pair (before, after), each an int or None, not {window!r}") from None
    if min(before, after) < 0:
        raise ValueError(f"`window` is {window!r}, and must be two counts of 0 or more; use None for no limit")
    return Span(before, 0 if causal else after, causal != "top_left")


def axis_order(shape: tuple[int, ...], strides: tuple[int, ...]) -> tuple[int, ...]:
    """That of a new result, from `q`'s layout: heads lie within positions if they do there."""
    is_turned = len(shape) == 4 and shape[1] > 1 and shape[2] > 1 and 0 < strides[1] < strides[2]
    return (0, 2, 1, 3) if is_turned else ()


def _plan(given: dict[str, Any], span: Span, is_scale_positive: bool, return_lse: bool) -> Callable[..., Any]:
    written: dict[str, Any] = {name: given[name] for name in ("out", "lse") if name in given}
    framework, device, arrays = described({name: x for name, x in given.items() if name not in written}, written)
    q, shapes = arrays["q"].array, dict(zip(("out", "lse"), result_shapes(arrays), strict=True))
    name: str
    for name in (name for name in written if arrays[name].array.shape != shapes[name]):
        what = "`out`" if name == "out" else "the log-sum-exp in `out`"
        raise ValueError(f"{what} is {arrays[name].array.shape}, and must be {shapes[name]}")
    if device.arch.cc < 80:
        raise ValueError(f"attention needs sm_80 or newer, and this is {device.arch.name}")
    if device.arch.cc != 90 and arrays["k"].array.dtype.width == 8:
        raise TypeError(f"`k` is fp8, which attention takes only on Hopper, and this is {device.arch.name}; convert it")
    guard = Guard([arrays[name] for name in written], [x for name, x in arrays.items() if name not in written], ())

    allocators = {}
    for i, (name, element) in enumerate([("out", result_type(q.dtype)), ("lse", f32)][: 1 + return_lse]):
        if name not in written:
            fresh, allocators[i] = _fresh(framework, shapes[name], element, () if i else axis_order(*q[2:]))
            arrays[name] = Argument(name, len(arrays), fresh)
    problem, launch = AttentionProblem.pose(arrays, span, is_scale_positive), None
    if rows := prod(shapes["lse"]):
        device.admit(f"this attention of {q.shape}", rows * problem.usual_lengths[1] * _SIMULATED_SECONDS)
        launches = attention_launches.forward(problem, device.arch, device.sms)
        launch = on_current_stream(launches, guard, framework, device, given["q"])

    def run(like: Any, addresses: list[Any], numbers: tuple[float | None, float], outs: tuple[Any, Any]) -> Any:
        results = list(outs)
        for i, allocate in allocators.items():
            results[i] = allocate(like)
            addresses.append(framework.address(results[i]))
        if launch:
            launch(like, [*addresses, *problem.values(*numbers)])
        return tuple(results) if return_lse else results[0]

    return run


def _fresh(
    framework: Framework, shape: tuple[int, ...], element: DType, order: tuple[int, ...]
) -> tuple[Array, Callable[[Any], Any]]:
    permuted = framework.permuted_allocator(shape, element, order) if order else None
    array = Array(0, element, shape, row_major(shape, order if permuted else ()))
    return array, permuted or framework.allocator(shape, element)
