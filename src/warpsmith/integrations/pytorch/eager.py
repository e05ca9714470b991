"""A call in ordinary Python, on tensors that may be fake, sharded or in need of a gradient."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch.autograd import forward_ad

from ...functions.attention import attention
from ...functions.conv import CONVOLUTIONS
from ...functions.described import first_array
from ...functions.fusions import FUSED
from ...functions.grouped import grouped_matmul
from ...functions.halves import halves
from ...functions.indexed import Indexed
from ...functions.moe import moe
from ...functions.permuted import Permuted
from ...functions.posing import Options
from ...functions.problem_lists import rows_of
from ...functions.recipes import Recipe, as_text
from ...functions.requests import PRODUCTS, requested
from ...operators.fusions.arguments import labelled_results
from ...runtime.frameworks import BY_TYPE, NeedsIntegration
from .. import hand_over
from . import attention as attending
from . import autograd, convolutions, ops, sharding
from .flat import arrays_by_label

_CAST = (
    "a",
    "b",
    "b0",
    "b1",
    "x",
    "gate",
    "up",
    "down",
    "input",
    "weight",
    "weight0",
    "weight1",
    "grad_output",
    "q",
    "k",
    "v",
)
_CASTABLE = torch.float32, torch.float16, torch.bfloat16


def call(function: Callable[..., Any], named: dict[str, Any]) -> Any:
    framework = BY_TYPE[type(first := _first_array(named))]
    if framework is None or framework.name != "torch":
        return _plainly(function, named)
    if torch._C._is_tracing():
        raise RuntimeError("`torch.jit.trace` cannot record warpsmith's calls; use `torch.export` or `torch.compile`")
    is_product = function in PRODUCTS or function in CONVOLUTIONS
    if is_product or function in (moe, attention, *FUSED):
        named = _autocast(named, first.device.type)
    if not is_product:
        return _other(function, named)
    if isinstance(gate := named.get("gate"), torch.Tensor) and named["up"] is None:
        # These share one gradient, where two slices would each make a whole one.
        halved = gate.split([half.shape[-1] for half in halves(gate)], -1)
        named = named | dict(zip(("gate", "up"), halved, strict=True))
    recipe, given, options = (convolutions.requested if function in CONVOLUTIONS else requested)(function, named)
    _check(recipe.labels, given)
    if function is grouped_matmul and list in (type(named["a"]), type(named["b"])):
        results = _products(recipe, given, options)
    else:
        results = _product(recipe, given, options)
    return results if recipe.returns_all else results[0]


def _product(recipe: Recipe, given: tuple[Any, ...], options: Options) -> tuple[Any, ...]:
    return (sharding.product if sharding.applies(given) else autograd.product)(recipe, given, options)


def _products(recipe: Recipe, given: tuple[Any, ...], options: Options) -> tuple[Any, ...]:
    """A list of problems shares a launch, unless autograd must see each."""
    if autograd.wanting(recipe.labels, given) or sharding.applies(given):
        return tuple(map(list, zip(*(_product(recipe, row, options) for row in rows_of(recipe, given)), strict=True)))
    count = len(recipe.graph.outputs)
    return tuple(ops.PRODUCTS(given[-count:], recipe=as_text(recipe), given=given[:-count], options=options))


def _other(function: Callable[..., Any], named: dict[str, Any]) -> Any:
    if function in FUSED:
        named = {name: _specialized(x) for name, x in named.items()}
    labels, given = list(named), list(named.values())
    _check(labels, given)
    if sharding.applies(given):
        raise TypeError(f"ws.{function.__name__} takes no DTensor; pass `.to_local()` of each")
    if function is attention:
        return attending.call(named)
    for label in autograd.wanting(labels, given):
        advice = ". To train a layer, build it of `gated_matmul` and `grouped_matmul`" * (function is moe)
        raise ValueError(
            f"`{label}` requires a gradient, and ws.{function.__name__} has none; use `torch.no_grad()` or "
            f"`.detach()`{advice}"
        )
    if (kind := FUSED.get(function)) and isinstance(named["out"], torch.Tensor):
        outs = tuple(x for _, x in labelled_results(kind, kind.options_in(named), named["out"]).values())
        named = named | {"out": outs if outs[1:] else outs[0]}
    return ops.OTHERS[function](**named) if ops.are_needed(given) else function(**named)


def _specialized(x: Any) -> Any:
    """A number that Dynamo has made symbolic, as it is now. Another value then compiles again."""
    return int(x) if isinstance(x, torch.SymInt) else float(x) if isinstance(x, torch.SymFloat) else x


def _plainly(function: Callable[..., Any], named: dict[str, Any]) -> Any:
    """On another framework's arrays, while torch happens to be watching."""
    try:
        return function(**named)
    except NeedsIntegration as needs:
        if needs.integration == "pytorch":
            raise
        return hand_over(needs.integration, function, (), named)


def _first_array(named: dict[str, Any]) -> Any:
    first = next(x for name, x in named.items() if name != "input_size")
    return None if type(first) is list and not first else first_array(first)


def _autocast(named: dict[str, Any], device: str) -> dict[str, Any]:
    """As torch's own products do. With `out` or `precision`, the caller has chosen the types."""
    is_on = torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)
    if not is_on or named["out"] is not None or named.get("precision") is not None:
        return named
    element = torch.get_autocast_dtype(device)

    def cast(x: Any) -> Any:
        if type(x) is list:
            return list(map(cast, x))
        if type(x) in (Indexed, Permuted):
            return replace(x, array=cast(x.array))
        return x.to(element) if isinstance(x, torch.Tensor) and x.dtype in _CASTABLE else x

    return named | {name: cast(named[name]) for name in _CAST if name in named}


def _check(labels: Sequence[str], given: Sequence[Any]) -> None:
    """For what the operators would let pass."""
    (first, like), *_ = arrays = arrays_by_label(labels, given).items()
    for label, x in arrays:
        if x.device != like.device:
            raise ValueError(f"`{first}` is on '{like.device}' and `{label}` on '{x.device}'; move one of them")
        if forward_ad._current_level >= 0 and forward_ad.unpack_dual(x).tangent is not None:
            raise ValueError(f"`{label}` has a tangent, and warpsmith has no forward-mode gradients; use backward mode")
