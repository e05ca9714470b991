"""What each function would return, as uninitialised tensors. Sizes may be symbolic, and stay so."""

from collections.abc import Sequence
from itertools import chain, zip_longest
from typing import Any

import torch

from ...dtypes import DType, dtype, f32, f64
from ...formats import Format
from ...functions.attention import axis_order
from ...functions.dequantize import result_type
from ...functions.described import first_array, named_kind, reduced_shapes
from ...functions.fused import new_results, result_order
from ...functions.fused import pose as pose_fused
from ...functions.indexed import Grouped, Indexed
from ...functions.moe import result_types
from ...functions.permuted import Permuted, permuted_shape
from ...functions.placeholders import placeholders
from ...functions.posing import Options, pose
from ...functions.problem_lists import rows_of
from ...functions.quantize import format_for
from ...functions.recipes import Recipe
from ...operators import views
from ...operators.attention_problem import result_shapes
from ...operators.attention_problem import result_type as attention_type
from ...operators.blueprints import blueprint
from ...operators.fusions.arguments import labelled_results
from ...operators.geometry import with_channels_last
from ...operators.offers import Kind, offer_for
from ...operators.scaled import ScaledOperand
from ...operators.tables import in_one_group
from ...runtime.frameworks import BY_TYPE
from ...runtime.overlap import Argument
from ...runtime.program import Array, row_major
from .convolutions import graph_of, settled, shapes_of
from .flat import tensors_in

Shape = tuple[Any, ...]


def product(recipe: Recipe, given: Sequence[Any], options: Options) -> tuple[Any, ...]:
    """One for each output. Those that are given stay."""
    sizes = chain(*options[4:], *((*x.shape, *x.stride()) for x in tensors_in(given)))
    is_known = not any(isinstance(x, list | torch.SymInt | torch.SymFloat) for x in given)
    if is_known and all(type(size) is int for size in sizes):
        pose(*settled(recipe, placeholders(recipe.labels, given), options))  # or else the call itself raises
    graph, like = recipe.graph, first_array(given[0])
    default = offer_for({"a": _kind(given[0]), "b": _kind(given[1])}).out_dtypes[0]
    whole, order = accumulator(recipe, given, options)
    outs, shapes = given[-len(graph.outputs) :], _shapes(recipe, given, whole)
    if options[0] is not None:
        kind = named_kind(options[0], "out_dtype")
    else:
        kind = default if outs[0] is None or graph.outputs[0].reduction else _kind(outs[0])
    element = kind if isinstance(kind, DType) else default

    def fresh(i: int) -> Any:
        if graph.outputs[i].reduction:
            return _empty(like, reduced_shapes(shapes[i], *recipe.axes[i])[1], f64 if element is f64 else f32)
        if i == 0 and isinstance(kind, Format) and recipe.geometry:
            return _empty(like, with_channels_last(shapes[i], len(shapes_of(recipe, given, options).windows)), kind)
        return _empty(like, shapes[i], element if i else kind, order if order and shapes[i] == whole else ())

    return tuple(fresh(i) if out is None else out for i, out in enumerate(outs))


def products(recipe: Recipe, given: tuple[Any, ...], options: Options) -> tuple[Any, ...]:
    each = [product(recipe, row, options) for row in rows_of(recipe, given)]
    return tuple([results[i] for results in each] for i in range(len(recipe.graph.outputs)))


def quantize(x: Any, format: str, swizzle: bool, **_: Any) -> Any:
    described = BY_TYPE[type(x)].describe(x, "x")  # type: ignore[union-attr]
    return _empty(x, described.shape, format_for(format, swizzle, Argument("x", 0, described)))


def dequantize(q: ScaledOperand, out_dtype: Any, **_: Any) -> Any:
    return _empty(first_array(q), q.shape, result_type(out_dtype, None))


def moe(x: Any, gate: Any, down: Any, hidden_dtype: Any, **_: Any) -> Any:
    element = result_types(_kind(x), _kind(gate), _kind(down), None, hidden_dtype, None)[1]
    return _empty(first_array(x), shape_of(x), element)


def attention(q: Any, k: Any, v: Any, out: Any, return_lse: bool, **others: Any) -> Any:
    """Those that are given stay."""
    arrays = {name: x for name, x in ({"q": q, "k": k, "v": v} | others).items() if isinstance(x, torch.Tensor)}
    if all(type(size) is int for x in arrays.values() for size in (*x.shape, *x.stride())):
        given = zip(arrays, placeholders(list(arrays), list(arrays.values())), strict=True)
        result_shapes({name: Argument(name, 0, x.array) for name, x in given})  # or else the call itself raises
    rows, (result, lse) = q.shape[:-1], out if return_lse and out is not None else (out, None)
    if result is None:
        result = _empty(q, (*rows, v.shape[-1]), attention_type(dtype(q.dtype)), axis_order(q.shape, q.stride()))
    if return_lse and lse is None:
        lse = _empty(q, rows if q.ndim == 4 else rows[::-1], f32)
    return (result, lse) if return_lse else result


def fused(kind: Any, **named: Any) -> Any:
    """Those that are given stay."""
    results = {name: x for name, (_, x) in labelled_results(kind, kind.options_in(named), named["out"]).items()}
    given = {name: x for name, x in (named | results).items() if name in kind.ROLES and isinstance(x, torch.Tensor)}
    if all(type(size) is int for x in given.values() for size in (*x.shape, *x.stride())):
        standing_in = dict(zip(given, placeholders(list(given), list(given.values())), strict=True))
        outs = tuple(map(standing_in.get, results))
        pose_fused(kind, named | standing_in | {"out": outs})  # or else the call itself raises
    in_order = ((name, given[name]) for name in kind.ROLES if name in given)
    arrays = {name: Array(0, dtype(x.dtype), tuple(x.shape), x.stride()) for name, x in in_order}
    like = next(iter(given.values()))
    results |= {
        name: _empty(like, *new, result_order(kind, arrays)) for name, new in new_results(kind, arrays, named).items()
    }
    return tuple(results.values()) if len(results) > 1 else results["out"]


def attention_gradients(q: Any, k: Any, v: Any, bias: Any = None, of_bias: bool = False, **_: Any) -> tuple[Any, ...]:
    return tuple(map(torch.empty_like, (q, k, v, bias)[: 3 + of_bias]))


def shape_of(x: Any) -> Shape:
    if type(x) is Grouped:
        return shape_of(x.array)
    if type(x) is Indexed:
        shape = list(shape_of(x.array))
        shape[x.axis] = x.index.shape[0]
        return tuple(shape)
    if type(x) is Permuted:
        return permuted_shape(x, x.array.shape, "array")
    if type(x) is list:
        return len(x), *shape_of(x[0])
    return tuple(getattr(x, "shape", ()))


def accumulator(recipe: Recipe, given: Sequence[Any], options: Options) -> tuple[Shape, tuple[int, ...]]:
    """Its shape. Unless results of that shape are row-major, also the order of their axes, slowest first."""
    if not (geometry := recipe.geometry):
        return product_shape(given[0], given[1]), ()
    shapes = shapes_of(recipe, given, options)
    axes = [*range(len(shape := shapes.given_result(geometry.direction)))]
    axes.append(axes.pop(-1 - len(shapes.windows)))
    return shape, tuple(axes) if geometry.channels_last else ()


def product_shape(a: Any, b: Any) -> Shape:
    left, right = shape_of(a), shape_of(b)
    if type(a) is Grouped:
        return (*a.offsets.shape[: len(left) == len(right)], left[-2], right[-1])
    return (*batch_shape(left, right), *left[-2:-1], *right[1:][-1:])


def batch_shape(left: Shape, right: Shape) -> Shape:
    pairs = zip_longest(left[-3::-1], right[-3::-1], fillvalue=1)
    return tuple(other if one == 1 else one for one, other in pairs)[::-1]


def _shapes(recipe: Recipe, given: Sequence[Any], whole: Shape) -> list[Shape]:
    """Of each output, before any reduction."""
    graph = recipe.graph
    if not graph_of(recipe).has_views:
        return [whole] * len(graph.outputs)
    whole, count = tuple(map(int, whole)), int(given[0].offsets.shape[0]) if type(given[0]) is Grouped else None
    inputs = {
        name: tuple(map(int, shape_of(x))) for name, x in zip(graph.inputs, given[1 + recipe.products :], strict=False)
    }
    frames = views.frames(graph, whole, in_one_group(inputs, count, whole))
    return [whole if frames[x.node].back is None else frames[x.node].shape for x in graph.outputs]


def _kind(x: Any) -> Kind:
    """No more of a format than decides a result's type."""
    while type(x) in (Indexed, Permuted, Grouped, list):
        x = x[0] if type(x) is list else x.array
    return Format(dtype(x.dtype), 8) if type(x) is ScaledOperand else dtype(x.dtype)


def _empty(like: Any, shape: Shape, kind: Kind, order: tuple[int, ...] = ()) -> Any:
    if isinstance(kind, Format):
        return blueprint(kind, shape or (1,), like).allocator(like)(like)
    if order:
        return like.new_empty_strided(shape, row_major(shape, order), dtype=getattr(torch, kind.numpy_name))
    return like.new_empty(shape, dtype=getattr(torch, kind.numpy_name))
