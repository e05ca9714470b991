"""A product as autograd sees it: what it keeps, and what has no gradient."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate
from typing import Any

import torch

from ...dtypes import bf16, f16, f32, f64
from ...functions.calls import call
from ...functions.described import named_kind
from ...functions.indexed import Grouped, Indexed
from ...functions.permuted import Permuted
from ...functions.posing import Options
from ...functions.recipes import Recipe, also_returning, as_text, from_text
from ...parts.epilogue.derivatives import worth_keeping
from . import ops
from .backward import Backward, is_real, leaves_of
from .conv_backward import ConvBackward
from .convolutions import graph_of, settled, with_layout
from .flat import arrays_by_label, flatten, tensors_in, unflatten
from .matmul_backward import MatmulBackward


def wanting(labels: Sequence[str], given: Sequence[Any]) -> list[str]:
    """The arrays that autograd would record this call for."""
    if not torch.is_grad_enabled():
        return []
    return [label for label, x in arrays_by_label(labels, given).items() if x.requires_grad]


def asks_for_no_real_type(options: Options) -> bool:
    """Whether `out_dtype` is given, and is a format, fp8 or an integer."""
    return options[0] is not None and named_kind(options[0], "out_dtype") not in (bf16, f16, f32, f64)


def product(recipe: Recipe, given: tuple[Any, ...], options: Options) -> tuple[Any, ...]:
    """As `calls.call`, but always a tuple."""
    count = len(recipe.graph.outputs)
    inputs, outs = given[:-count], given[-count:]
    labels, is_traced = wanting(recipe.labels, given), ops.are_needed(given)
    recipe = with_layout(recipe, given, options) if is_traced else recipe
    if not labels:
        if is_traced:
            return tuple(ops.PRODUCT(outs, recipe=as_text(recipe), given=inputs, options=options))
        return _called(recipe, given, options)

    wanted = _wanted(recipe, inputs, outs, options, labels)
    recipe = _keeping(recipe, wanted)
    outs = (None,) * len(recipe.graph.outputs)
    if is_traced:
        return tuple(ops.PRODUCT.tensors(recipe=as_text(recipe), given=inputs, options=options, out=outs)[:count])
    backward, arrays = _backward_of(recipe, inputs, options, wanted), [_bare(inputs[slot]) for slot in wanted]
    return tuple(_Untraced.apply(backward, inputs + outs, options, *arrays)[:count])


def _called(recipe: Recipe, given: tuple[Any, ...], options: Options) -> tuple[Any, ...]:
    returned = call(*settled(recipe, given, options))
    return returned if recipe.returns_all else (returned,)


def _backward_of(recipe: Recipe, given: Sequence[Any], options: Options, wanted: tuple[int, ...]) -> Backward:
    return (ConvBackward if recipe.geometry else MatmulBackward)(product, recipe, given, options, wanted)


@lru_cache(maxsize=256)
def _keeping(recipe: Recipe, wanted: tuple[int, ...]) -> Recipe:
    return also_returning(recipe, worth_keeping(graph_of(recipe), leaves_of(recipe, wanted).values()))


def _wanted(
    recipe: Recipe, given: Sequence[Any], outs: Sequence[Any], options: Options, labels: list[str]
) -> tuple[int, ...]:
    """The slots of the arrays that have those labels. Raises if one can have no gradient."""
    graph, operands = graph_of(recipe), [_bare(x) for x in given[: 1 + recipe.products]]
    causes = {
        "with `out`; leave that out": any(out is not None for out in outs),
        "through a quantised or integer result": asks_for_no_real_type(options),
        "through a max or a min; take it of the result": any(x.reduction in ("max", "min") for x in graph.outputs),
        "through a view in the epilogue; take it of the result": graph.has_views,
        "through an Indexed or a list; index or stack it first": any(type(x) in (Indexed, list) for x in operands),
        "beside a Permuted; permute and reshape it first": Permuted in map(type, given),
    }
    for label in labels:
        x = _bare(given[recipe.labels.index(label)]) if label in recipe.labels[: len(given)] else None
        if cause := next((cause for cause, holds in causes.items() if holds), not is_real(x) and "for such an array"):
            raise ValueError(
                f"`{label}` requires a gradient, and there is none {cause}. If none is wanted, use `torch.no_grad()` "
                "or `.detach()`"
            )
    return tuple(map(recipe.labels.index, labels))


def _bare(x: Any) -> Any:
    return x.array if type(x) is Grouped else x


class _Untraced(torch.autograd.Function):  # type: ignore[misc]
    """In place of the operator where nothing traces the call, at under half its cost to the host."""

    @staticmethod
    def forward(ctx: Any, backward: Backward, given: tuple[Any, ...], options: Options, *wanted: Any) -> Any:
        results = _called(backward.forward, given, options)
        _remember(ctx, backward, given[: -len(results)], results)
        return results

    @staticmethod
    def backward(ctx: Any, *incoming: Any) -> tuple[Any, ...]:
        return None, None, None, *map(_recall(ctx, incoming).get, ctx.backward_pass.wanted)


def _set_up(ctx: Any, inputs: tuple[Any, ...], output: list[torch.Tensor]) -> None:
    named = ops.decoded(*inputs)
    recipe, given, options = from_text(named["recipe"]), named["given"], named["options"]
    labels = [label for label, x in arrays_by_label(recipe.labels, given).items() if x.requires_grad]
    _remember(ctx, _backward_of(recipe, given, options, _wanted(recipe, given, (), options, labels)), given, output)
    ctx.places, ctx.has_sizes = list(accumulate((len(tensors_in(x)) for x in given), initial=0)), bool(inputs[2])


def _backward(ctx: Any, incoming: list[torch.Tensor | None]) -> tuple[Any, ...]:
    by_place = {ctx.places[slot]: gradient for slot, gradient in _recall(ctx, incoming).items()}
    return None, [by_place.get(i) for i in range(ctx.places[-1])], None if ctx.has_sizes else []


def _remember(ctx: Any, backward: Backward, given: Sequence[Any], results: Sequence[Any]) -> None:
    kept: list[torch.Tensor] = []
    ctx.backward_pass, ctx.outline = backward, flatten(backward.needs(given, results), kept)
    ctx.save_for_backward(*kept)
    ctx.set_materialize_grads(False)


def _recall(ctx: Any, incoming: Sequence[Any]) -> dict[int, Any]:
    found: dict[int, Any] = ctx.backward_pass(unflatten(ctx.outline, ctx.saved_tensors), incoming)
    return found


ops.PRODUCT.returning.register_autograd(_backward, setup_context=_set_up)
