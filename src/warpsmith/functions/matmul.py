"""Matrix products."""

from functools import lru_cache
from typing import Any

from ..dtypes import is_number
from ..parts.epilogue.linear import activated, check_activation, linear
from ..parts.epilogue.terms import Trace
from ..runtime.frameworks import BY_TYPE
from .calls import call
from .halves import halves
from .indexed import Grouped
from .recipes import Recipe, follow, recipe


def matmul(
    a: Any,
    b: Any,
    *,
    out: Any = None,
    out_dtype: Any = None,
    c: Any = None,
    alpha: Any = None,
    beta: Any = None,
    bias: Any = None,
    activation: str | None = None,
    epilogue: Any = None,
    precision: str | None = None,
    batch_invariant: bool = False,
    max_sms: int | None = None,
) -> Any:
    """`epilogue(activation(alpha * (a @ b) + beta * c + bias))`, in one kernel, rounded once.

    `a` is (..., M, K) and `b` is (..., K, N): both bf16, f16, f32 or f64, or each int8 or uint8. Either may be fp8,
    int8 or a `ScaledOperand`, if the other is such too, or is bf16 or f16. Vectors and batch axes are as in
    `numpy.matmul`, and a list of like matrices is a batch. The work runs where the arrays are: on their GPU and its
    current stream, or for host arrays in the simulator.

    out: where the result goes; it may be `c`. By default a new row-major array of `out_dtype`. A `ScaledOperand` gets
        fresh scales, for blocks along N.
    out_dtype: by default the inputs' type, int32 for integers, or bf16 if both are quantised. 16-bit floats may give
        f32, and integers may give int8, uint8, f32, bf16 or f16. All but f64 may give "e4m3" or "e5m2", or a
        `ScaledOperand` in a format such as "nvfp4", "mxfp8" or "fp8_1x128".
    c, bias: arrays that broadcast to the result, so (N,) is a value for each column and (M, 1) one for each row.
    alpha, beta: numbers, or arrays on the device. Both default to 1, and where `beta` is 0, `c` has no effect.
    activation: "relu", "gelu", "gelu_tanh", "silu", "sigmoid", "tanh", "hardswish" or "identity".
    epilogue: a function of one matrix, which is traced; if it returns several values, so does this. Or source text,
        or an `EpilogueArguments`, which are parsed.
    precision: for f32, "f32" (exact, and the default), "tf32", "3xtf32" or "bf16x9". For integers, "int8" (the
        default) or "int4", which takes each byte as two neighbours along K. For fp8, "fp8" (the default) or
        "fp8_fast", which leaves the whole sum to the tensor cores' 14 bits.
    batch_invariant: makes the bits of a row's result independent of M.
    max_sms: the product runs on no more SMs than this, which leaves the others to kernels on other streams.
    """
    options = out_dtype, precision, batch_invariant, max_sms
    if c is None and alpha is None and beta is None and bias is None and activation is None and epilogue is None:
        return call(_PLAIN, (a, b, out), options)
    return call(*request(a, b, out, c, alpha, beta, bias, activation, epilogue), options)


def request(
    a: Any,
    b: Any,
    out: Any = None,
    c: Any = None,
    alpha: Any = None,
    beta: Any = None,
    bias: Any = None,
    activation: str | None = None,
    epilogue: Any = None,
) -> tuple[Recipe, tuple[Any, ...]]:
    """The recipe for these arguments of `matmul`, and what its labels stand for."""
    check_activation(activation)
    operands = linear_operands(c, alpha, beta, bias)
    present = tuple(operands)
    if epilogue is None:
        chosen, outs = _linear_recipe(present, activation), [out]
    else:
        trace = Trace()
        results, outs, options = follow(linear(trace, present, activation), epilogue, out)
        chosen, operands = recipe(trace, ("b",), results, **options), operands | trace.operands
    return chosen, (a, b, *[operands[name] for name in chosen.graph.inputs], *outs)


def linear_operands(c: Any, alpha: Any, beta: Any, bias: Any) -> dict[str, Any]:
    """Those that are given, by name."""
    if c is None and beta is not None and not (is_number(beta) and beta == 0):
        raise ValueError("`beta` scales `c`, and there is none; pass `c`, or leave out `beta`")
    operands = {"alpha": alpha, "c": c, "beta": None if c is None else beta, "bias": bias}
    return {name: x for name, x in operands.items() if x is not None}


def gated_matmul(
    a: Any,
    gate: Any,
    up: Any = None,
    *,
    offsets: Any = None,
    activation: str = "silu",
    out: Any = None,
    out_dtype: Any = None,
    gate_bias: Any = None,
    up_bias: Any = None,
    return_products: bool = False,
    precision: str | None = None,
    batch_invariant: bool = False,
    max_sms: int | None = None,
) -> Any:
    """`activation(a @ gate + gate_bias) * (a @ up + up_bias)`, in one kernel, with nothing between in global memory.

    `gate` and `up` are (..., K, N). Without `up`, they are the left and right halves of `gate`.
    With `return_products`, the result is a tuple that goes on with the two products, biases included, as a backward
    pass needs them; `out` may then be a tuple of three. With `offsets`, it is grouped as `grouped_matmul` is. The
    rest is as in `matmul`.
    """
    options = out_dtype, precision, batch_invariant, max_sms
    return call(*gated_request(a, gate, up, activation, out, gate_bias, up_bias, return_products, offsets), options)


def gated_request(
    a: Any,
    gate: Any,
    up: Any,
    activation: str,
    out: Any,
    gate_bias: Any,
    up_bias: Any,
    return_products: bool,
    offsets: Any = None,
) -> tuple[Recipe, tuple[Any, ...]]:
    """The same as `request`, for `gated_matmul`."""
    check_activation(activation)
    if up is None:
        gate, up = halves(gate)
    if offsets is not None:
        a, gate_bias, up_bias = Grouped(a, offsets), per_group(gate_bias, 2), per_group(up_bias, 2)
    biases = {name: x for name, x in (("gate_bias", gate_bias), ("up_bias", up_bias)) if x is not None}
    chosen = _gated_recipe(tuple(biases), activation, bool(return_products))
    count = len(chosen.graph.outputs)
    outs = tuple(out) if isinstance(out, tuple | list) else (out, None, None)[:count]
    if len(outs) != count:
        raise ValueError(f"`out` has {len(outs)} arrays, and there are {count} result(s); see `return_products`")
    return chosen, (a, gate, up, *biases.values(), *outs)


def per_group(x: Any, rank: int) -> Any:
    """A (G,) or a (G, N) array, if that is the `rank` that stands for one entry for each group, as (G, 1, 1 or N)."""
    if (framework := BY_TYPE[type(x)]) is None or len(getattr(x := framework.view(x), "shape", ())) != rank:
        return x
    return x[:, None, None] if rank == 1 else x[:, None]


@lru_cache(maxsize=256)
def _linear_recipe(present: tuple[str, ...], activation: str | None) -> Recipe:
    trace = Trace()
    return recipe(trace, ("b",), {"out": linear(trace, present, activation)})


_PLAIN = _linear_recipe((), None)


@lru_cache(maxsize=256)
def _gated_recipe(biases: tuple[str, ...], activation: str, return_products: bool) -> Recipe:
    trace = Trace()
    gate, up = (
        trace.accumulator(i) + trace.input(name) if name in biases else trace.accumulator(i)
        for i, name in enumerate(("gate_bias", "up_bias"))
    )
    results = {"out": activated(gate, activation) * up} | ({"out[1]": gate, "out[2]": up} if return_products else {})
    return recipe(trace, ("gate", "up"), results, returns_all=return_products)
