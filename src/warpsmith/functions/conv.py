"""Convolutions and their gradients."""

from collections.abc import Callable
from functools import lru_cache, partial
from inspect import cleandoc
from typing import Any

from ..operators.geometry import Direction, Geometry
from ..parts.epilogue.linear import check_activation, linear
from ..parts.epilogue.terms import Trace
from .calls import call
from .matmul import linear_operands
from .posing import Options
from .recipes import Recipe, follow, recipe

Request = tuple[Recipe, tuple[Any, ...], Options]
"""The arguments of `call`."""


def _forward(rank: int) -> Callable[..., Any]:
    def conv(
        input: Any,
        weight: Any,
        bias: Any = None,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        *,
        out: Any = None,
        out_dtype: Any = None,
        c: Any = None,
        alpha: Any = None,
        beta: Any = None,
        activation: str | None = None,
        epilogue: Any = None,
        input_scale: Any = None,
        input_bias: Any = None,
        input_activation: str | None = None,
        precision: str | None = None,
        max_sms: int | None = None,
    ) -> Any:
        """As `torch.nn.functional.{name}`, with an epilogue and a prologue in the same kernel.

        `input` is (N, C, {axes}) or (C, {axes}), `weight` is (K, C / groups, {axes}) and `bias` is (K,). Any strides
        will do, and channels-last is fastest. A new result is channels-last if either operand is. An `Indexed` of
        (rows, C), with an (N, {axes}) index, may stand for any image, which is then gathered or scattered.

        out, out_dtype, c, alpha, beta, activation, epilogue, precision, max_sms: as in `matmul`. The result is
            `epilogue(activation(alpha * convolution + beta * c + bias))`, and arrays broadcast to it as in NumPy.
            A result in a format with scales has its channels as its last axis: (N, {axes}, K).
        input_scale, input_bias, input_activation: the filter sees `input_activation(input * input_scale + input_bias)`,
            rounded to the input's type, and padding that is still zero. The first two are (C,).
        """
        return call(*request("fprop", **locals() | {"rank": rank}))

    return _named(conv, f"conv{rank}d", rank)


def _transposed(rank: int) -> Callable[..., Any]:
    def conv_transpose(
        input: Any,
        weight: Any,
        bias: Any = None,
        stride: Any = 1,
        padding: Any = 0,
        output_padding: Any = 0,
        groups: int = 1,
        dilation: Any = 1,
        *,
        out: Any = None,
        out_dtype: Any = None,
        c: Any = None,
        alpha: Any = None,
        beta: Any = None,
        activation: str | None = None,
        epilogue: Any = None,
        input_scale: Any = None,
        input_bias: Any = None,
        input_activation: str | None = None,
        precision: str | None = None,
        max_sms: int | None = None,
    ) -> Any:
        """As `torch.nn.functional.{name}`: `weight` is (C, K / groups, {axes}). The rest is as in `conv2d`."""
        return call(*request("dgrad", **locals() | {"rank": rank}))

    return _named(conv_transpose, f"conv_transpose{rank}d", rank)


def _named(function: Callable[..., Any], name: str, rank: int) -> Callable[..., Any]:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = cleandoc(function.__doc__ or "").format(name=name, axes=", ".join("DHW"[-rank:]))
    return function


conv1d, conv2d, conv3d = map(_forward, (1, 2, 3))
conv_transpose1d, conv_transpose2d, conv_transpose3d = map(_transposed, (1, 2, 3))


def conv_dgrad(
    input_size: Any,
    weight: Any,
    grad_output: Any,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    *,
    out: Any = None,
    out_dtype: Any = None,
    c: Any = None,
    alpha: Any = None,
    beta: Any = None,
    activation: str | None = None,
    epilogue: Any = None,
    precision: str | None = None,
    max_sms: int | None = None,
) -> Any:
    """The gradient of a convolution's input, in one to three dimensions, as `torch.nn.grad.conv2d_input` gives it.

    The rest is as in `conv2d`.
    """
    return call(*request("dgrad", **locals()))


def conv_wgrad(
    input: Any,
    weight_size: Any,
    grad_output: Any,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    *,
    out: Any = None,
    out_dtype: Any = None,
    c: Any = None,
    alpha: Any = None,
    beta: Any = None,
    activation: str | None = None,
    epilogue: Any = None,
    input_scale: Any = None,
    input_bias: Any = None,
    input_activation: str | None = None,
    precision: str | None = None,
    max_sms: int | None = None,
) -> Any:
    """The gradient of a convolution's filter, in one to three dimensions, as `torch.nn.grad.conv2d_weight` gives it.

    Its sum is split among the SMs and added up in a fixed order. The rest is as in `conv2d`.
    """
    return call(*request("wgrad", **locals()))


def request(direction: Direction, **named: Any) -> Request:
    """From every argument of one of these functions, and its `rank` if it has one."""
    get = named.get
    first, second = ("input" if "input" in named else "grad_output"), ("weight" if "weight" in named else "grad_output")
    factors = {name: x for name in ("input_scale", "input_bias") if (x := get(name)) is not None}
    operands = linear_operands(named["c"], named["alpha"], named["beta"], get("bias"))
    size = get("input_size", get("weight_size", ...))
    steps = named["stride"], named["padding"], named["dilation"], named["groups"], get("output_padding", 0), size
    asked = (first, second, *factors), tuple(operands), named["activation"], get("input_activation")
    arguments: Any = direction, get("rank"), *[tuple(x) if type(x) is list else x for x in steps], *asked
    if named["epilogue"] is not None:
        chosen, outs, further = _recipe(*arguments, epilogue=named["epilogue"], out=named["out"])
        operands |= further
    else:
        try:
            chosen, outs = _plain_recipe(*arguments)[0], [named["out"]]
        except TypeError:  # the uncached one can name an argument that cannot be hashed
            chosen, outs = _recipe(*arguments)[0], [named["out"]]
    given = named[first], named[second], *factors.values(), *[operands[name] for name in chosen.graph.inputs], *outs
    return chosen, given, (named["out_dtype"], named["precision"], False, named["max_sms"])


def _recipe(
    direction: Direction,
    rank: int | None,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: Any,
    output_padding: Any,
    size: Any,
    labels: tuple[str, ...],
    present: tuple[str, ...],
    activation: str | None,
    input_activation: str | None,
    *,
    epilogue: Any = None,
    out: Any = None,
) -> tuple[Recipe, list[Any], dict[str, Any]]:
    """With the outputs, and the arrays that the epilogue brings. `size` is `...` unless it is a gradient's."""
    check_activation(activation)
    check_activation(input_activation, "input_activation")
    if isinstance(padding, str) and direction == "dgrad" and size is ...:
        raise ValueError(f"`padding` is {padding!r}, and a transposed convolution needs numbers")
    others = {"output_padding": output_padding} if size is ... else {"size": size}
    geometry = Geometry.of(
        direction, stride, padding, dilation, groups, rank=rank, input_activation=input_activation, **others
    )
    value = linear(trace := Trace(), present, activation, rank or 0)
    results, outs, options = ({"out": value}, [out], {}) if epilogue is None else follow(value, epilogue, out)
    return recipe(trace, labels[1:], results, first=labels[0], geometry=geometry, **options), outs, trace.operands


_plain_recipe = lru_cache(maxsize=1024, typed=True)(_recipe)

CONVOLUTIONS: dict[Callable[..., Any], Callable[..., Request]] = {
    **{x: partial(request, "fprop", rank=rank) for rank, x in enumerate((conv1d, conv2d, conv3d), 1)},
    **{
        x: partial(request, "dgrad", rank=rank)
        for rank, x in enumerate((conv_transpose1d, conv_transpose2d, conv_transpose3d), 1)
    },
    conv_dgrad: partial(request, "dgrad"),
    conv_wgrad: partial(request, "wgrad"),
}
"""For each function, what turns its arguments, by name, into those of `call`."""
