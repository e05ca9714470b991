"""The backward pass of `attention`, for the frameworks."""

from collections.abc import Callable, Sequence
from typing import Any

from ..operators import attention_gradient_launches
from ..operators.attention_problem import AttentionProblem, Span, by_row, span_of, turned
from ..operators.matrices import broadcast
from ..runtime.overlap import Guard
from .warm import described, on_current_stream, planned

_RESULTS = "d_q", "d_k", "d_v", "d_bias"


def attention_gradients(
    results: Sequence[Any],
    *,
    causal: Any = False,
    scale: float | None = None,
    window: Any = None,
    dropout: float = 0.0,
    **arrays: Any,
) -> None:
    """Fills `results`, which are new arrays like q, k, v and perhaps a float `bias`. It checks nothing.

    `arrays` has those of a call of `attention`, by name, with no page table, no fp8, no head over 256 and none that
    is empty; its `out` and its `lse`; and their gradients `d_out` and `d_lse`. The last may be None.
    """
    given = {name: x for name, x in arrays.items() if x is not None and (dropout or name != "seed")}
    given |= zip(_RESULTS, results, strict=False)
    options = span_of(causal, window), scale is None or scale > 0
    run, addresses = planned([*given, options], list(given.values()), _plan, given, *options)
    run(given["q"], addresses, scale, dropout)


def _plan(given: dict[str, Any], span: Span, is_scale_positive: bool) -> Callable[..., None]:
    framework, device, arrays = described(given, {})
    problem, d_lse = AttentionProblem.pose(arrays, span, is_scale_positive), arrays.get("d_lse")
    if d_bias := arrays.get("d_bias"):
        arrays["d_bias"] = d_bias._replace(array=broadcast(d_bias.array, (1, 1, 1, 1, *d_bias.array.shape)[-4:]))
    d_out, *results = (turned(arrays[name]) for name in ("d_out", *_RESULTS) if name in arrays)
    incoming = d_out, d_lse and by_row(d_lse)
    launches = attention_gradient_launches.backward(problem, *incoming, results, device.arch, device.sms)
    launch = on_current_stream(launches, Guard((), (), ()), framework, device, given["q"])
    return lambda like, addresses, *numbers: launch(like, [*addresses, *problem.values(*numbers)])
