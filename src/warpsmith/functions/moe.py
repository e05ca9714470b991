"""`moe`: a whole mixture-of-experts layer."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any

from ..dtypes import DType, i32, i64
from ..formats import REAL_SCALES
from ..kernels.combine import combine, dispatch
from ..kernels.route import route
from ..kernels.sweep import plain_sweep
from ..operators.encodings import describe
from ..operators.offers import Kind, offer_for
from ..operators.passing import in_runs, strided
from ..operators.plans import Passed
from ..operators.quantizing import as_matrix
from ..operators.scaled import ScaledOperand
from ..runtime.frameworks import wait
from ..runtime.overlap import Argument, Guard
from . import warm
from .calls import UNPLANNED, slot_values
from .described import first_array, named_kind
from .grouped import grouped_request
from .halves import halves
from .indexed import Indexed
from .matmul import gated_request, per_group
from .placeholders import Placeholder, arrays_in, packed, placeholders
from .recipes import Recipe
from .series import Series

_LABELS = "x", "experts", "weights", "gate", "up", "down", "gate_bias", "up_bias", "down_bias", "out"


def moe(
    x: Any,
    experts: Any,
    weights: Any,
    gate: Any,
    up: Any,
    down: Any,
    *,
    activation: str = "silu",
    gate_bias: Any = None,
    up_bias: Any = None,
    down_bias: Any = None,
    out: Any = None,
    hidden_dtype: Any = None,
    precision: str | None = None,
    batch_invariant: bool = False,
) -> Any:
    """For each token t, the sum over its choices j of `weights[t, j]` times the output of expert `e = experts[t, j]`:

        (activation(x[t] @ gate[e] + gate_bias[e]) * (x[t] @ up[e] + up_bias[e])) @ down[e] + down_bias[e]

    `x` is (T, H). `experts` and `weights` are (T, k), as `torch.topk` gives them. `gate` and `up` are (E, H, I), or
    `up` is None and they are the halves of `gate`; `down` is (E, I, H). `x` and those three may be quantised. A choice
    outside 0 to E - 1 adds nothing. The host reads no array, and the result is the same bits on every run.

    hidden_dtype: of the values between the two products, as `out_dtype` in `matmul`. With fp8 experts, "fp8_1x128"
        keeps the second product in fp8.
    """
    if up is None:
        gate, up = halves(gate)
    given = x, experts, weights, gate, up, down, *(per_group(b, 2) for b in (gate_bias, up_bias, down_bias)), out
    options = activation, hidden_dtype, precision, batch_invariant
    key: list[Hashable] = [moe, options]
    try:
        values = slot_values(given, key)
        run = warm.CALLS[tuple(key)]
    except UNPLANNED:
        run = warm.remember(tuple(key), _plan(given, *options))
    return run(first_array(x), values, out)


def _plan(
    given: tuple[Any, ...], activation: str, hidden_dtype: Any, precision: str | None, batch_invariant: bool
) -> Callable[[Any, list[Any], Any], Any]:
    named = {label: x for i, (label, x) in enumerate(zip(_LABELS, given, strict=True)) if x is not None or i < 6}
    arrays = {name: x for label, one in named.items() for name, x in _arrays_in(label, one).items()}
    written = {"out": arrays.pop("out")} if "out" in arrays else {}
    framework, device, _ = warm.described(arrays, written)
    x, experts, weights, gate, up, down, gate_bias, up_bias, down_bias, out = placeholders(_LABELS, given)
    tokens, width, choices, count, inner = _sizes(x, experts, weights, gate, down, out)
    kinds = _kind("x", x, -1), _kind("gate", gate, -2), _kind("down", down, -2)
    hidden_kind, element, second_precision = result_types(*kinds, out, hidden_dtype, precision)
    result = out or packed(element, (tokens, width), device)

    series = Series(framework, device, (x, experts, weights, gate, up, down, gate_bias, up_bias, down_bias, result))
    offsets, sources, places = (series.scratch(i32, n) for n in (count, tokens * choices, tokens * choices))
    hidden = series.scratch(hidden_kind, tokens * choices, inner)
    rows = series.scratch(element, tokens * choices, width)
    gathered = None
    if _copying_pays(tokens * choices, count, inner) and type(x) is not ScaledOperand:
        # The rows of the second product are free until it runs.
        gathered = rows if x.array.dtype is element else series.scratch(x.array.dtype, *rows.array.shape)
    first = gated_request(
        gathered or Indexed(x, sources, 0), gate, up, activation, hidden, gate_bias, up_bias, False, offsets
    )
    second = grouped_request(hidden, down, offsets, rows, None, None, None, down_bias, None, None)

    def tables(*each: Placeholder) -> list[Passed]:
        return [strided(series.argument(one)) for one in each]

    def matrices(*each: Placeholder) -> list[Passed]:
        return [in_runs(as_matrix(series.argument(one), ())) for one in each]

    if tokens:
        series.launch(route, *tables(experts, offsets, sources, places))
    if gathered:
        sweep = plain_sweep((tokens * choices, width, 1), 16 // x.array.dtype.itemsize)
        series.launch(dispatch, sweep, *tables(offsets, sources), *matrices(x, gathered))
    series.multiply(_renamed(first[0], a="x"), first[1], (None, precision, batch_invariant, None))
    series.multiply(
        _renamed(second[0], b="down", bias="down_bias"), second[1], (None, second_precision, batch_invariant)
    )
    if tokens:
        sweep = plain_sweep((tokens, width, 1), 16 // element.itemsize)._replace(runs=1)
        series.launch(combine, sweep, *tables(offsets, experts, weights, places), *matrices(rows, result))

    slot, plan, current_stream = len(given) - 1, series.plan(), framework.stream_getter(first_array(given[0]))
    read = [Argument("experts", 1, experts.array), Argument("weights", 2, weights.array)]
    guard = Guard([Argument("out", slot, out.array)] if out else [], read, ())
    allocate = framework.allocator((tokens, width), element)

    def run(like: Any, values: list[Any], out: Any) -> Any:
        guard.check(values)
        if out is None:
            values[slot] = framework.address(out := allocate(like))
        plan(current_stream(), values, like)
        if not framework.shares_stream:
            wait(device, current_stream())
        return out

    return run


def _copying_pays(rows: int, count: int, inner: int) -> bool:
    """Gathering on load costs busy tensor cores a twelfth of their time, and a copy costs by the row."""
    return rows >= 256 * count and inner >= 4096


def _arrays_in(label: str, given: Any) -> dict[str, Any]:
    is_quantized = type(given) is ScaledOperand and label in ("x", "gate", "up", "down")
    return arrays_in(label, given) if is_quantized else {label: given}


def _sizes(x: Any, experts: Any, weights: Any, gate: Any, down: Any, out: Any) -> tuple[int, int, int, int, int]:
    """T, H, k, E and I."""
    known: dict[str, tuple[str, int]] = {}
    arrays = {"x": x, "experts": experts, "weights": weights, "gate": gate, "down": down, "out": out}
    for (label, array), axes in zip(arrays.items(), ("TH", "Tk", "Tk", "EHI", "EIH", "TH"), strict=True):
        if array is None:
            continue
        shape = array.shape if type(array) is ScaledOperand else array.array.shape
        rule = f"`{label}` is {shape}, and must be ({', '.join(axes)})"
        advice = "; pass `.mT` of weights that are stored as in `torch.nn.Linear`" * (len(axes) == 3)
        if len(shape) != len(axes):
            raise ValueError(f"{rule}; reshape it")
        for axis, extent in zip(axes, shape, strict=True):
            other, expected = known.setdefault(axis, (label, extent))
            if extent != expected:
                raise ValueError(f"{rule}, where {axis} is {expected} as in `{other}`{advice}")
            if extent == 0 and axis != "T":
                raise ValueError(f"{rule}, of which only T may be 0")
    tokens, width, choices, count, inner = (extent for _, extent in known.values())
    if tokens * choices >= 2**30:
        raise ValueError(f"`experts` has {tokens * choices} choices, and must have fewer than 2^30; split the tokens")
    if experts.array.dtype not in (i32, i64):
        raise TypeError(f"`experts` is {experts.array.dtype.name}, and must be int32 or int64; convert it")
    if weights.array.dtype not in REAL_SCALES:
        raise TypeError(f"`weights` is {weights.array.dtype.name}, and must be f32, bf16 or f16; convert it")
    return tokens, width, choices, count, inner


def result_types(
    x: Kind, gate: Kind, down: Kind, out: Any, hidden_dtype: Any, precision: str | None
) -> tuple[Kind, DType, str | None]:
    """Of the hidden values and of the result, and the second product's precision."""
    default = offer_for({"x": x, "gate": gate}).out_dtypes[0]
    hidden = default if hidden_dtype is None else named_kind(hidden_dtype, "hidden_dtype")
    offer = offer_for({"x" if hidden_dtype is None else "hidden_dtype": hidden, "down": down})
    element = out.array.dtype if out else offer.out_dtypes[0]
    if element not in REAL_SCALES:
        raise TypeError(f"`{'out' if out else 'x'}` gives a result of {element.name}, which must be bf16, f16 or f32")
    return hidden, element, next((one.name for one in offer.precisions if one.name == precision), None)


def _kind(label: str, x: Any, k_axis: int) -> Kind:
    kind: Kind = describe(x, label, k_axis, 0, 0)[1].format if type(x) is ScaledOperand else x.array.dtype
    return kind


def _renamed(recipe: Recipe, **names: str) -> Recipe:
    """So that errors name this function's arguments."""
    return replace(recipe, labels=tuple(names.get(label, label) for label in recipe.labels))
