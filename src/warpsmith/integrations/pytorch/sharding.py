"""How a product of DTensors divides among ranks. Each axis of the mesh cuts one of the product's, or none."""

import sys
from collections.abc import Sequence
from math import prod
from typing import Any

import torch

from ...functions.described import reduced_shapes
from ...functions.indexed import Grouped
from ...functions.posing import Options
from ...functions.recipes import Recipe, with_graph
from ...operators.tables import BY_RANKS
from ...parts.epilogue.derivatives import shared_among
from ...runtime.program import row_major
from . import autograd
from .convolutions import BY_CHANNEL, ROLES, graph_of, shapes_of, with_layout
from .flat import arrays_by_label, tensors_in
from .results import Shape, accumulator

_MODULE = "torch.distributed.tensor"
Names = tuple[Any, ...]
"""What each axis of an array is: "m", "n", "k" or a batch axis. None where it is broadcast, and cannot be cut."""
_LEADING = {"input": ("images", "channels"), "filter": ("features", "channels"), "output": ("images", "features")}
"""The axes of a convolution's arrays that come before the spatial ones."""


def applies(given: Sequence[Any]) -> bool:
    module = sys.modules.get(_MODULE)
    return module is not None and any(isinstance(x, module.DTensor) for x in tensors_in(given))


def product(recipe: Recipe, given: tuple[Any, ...], options: Options) -> tuple[Any, ...]:
    """The weights stay where they are if they can, and else A does. All else moves to suit."""
    dt: Any = sys.modules[_MODULE]
    offsets = given[0].offsets if type(given[0]) is Grouped else None
    arrays = [given[0] if offsets is None else given[0].array, *given[1 : -len(recipe.graph.outputs)]]
    mesh, recipe = _checked_mesh(recipe, arrays, given, options), with_layout(recipe, given, options)
    shape, order = accumulator(recipe, given, options)
    result, each = _conv_names(recipe, arrays, options) if recipe.geometry else _names(recipe, arrays, shape)
    extents = dict(zip(each[0][::-1], arrays[0].shape[::-1], strict=False)) | dict(zip(result, shape, strict=True))
    names = [_aligned(x, own, extents) for x, own in zip(arrays, each, strict=True)]

    allowed = _allowed(recipe, arrays, result, offsets is not None)
    cuts = [_cut(arrays[1::-1], names[1::-1], axis, allowed) for axis in range(mesh.ndim)]
    if "k" in cuts:
        graph = shared_among(recipe.graph, prod(mesh.size(axis) for axis, cut in enumerate(cuts) if cut == "k"))
        assert graph
        recipe = with_graph(recipe, graph)

    def placements(own: Names, where_absent: Any) -> list[Any]:
        return [
            dt.Replicate() if cut is None else dt.Shard(own.index(cut)) if cut in own else where_absent for cut in cuts
        ]

    def local(x: Any, own: Names) -> Any:
        if not isinstance(x, dt.DTensor):
            return x
        moved = x.redistribute(mesh, placements(own, dt.Replicate()))
        return moved.to_local(grad_placements=placements(own, dt.Partial()))

    def whole(i: int, x: Any) -> Any:
        reduction = recipe.graph.outputs[i].reduction
        own, sizes = (reduced_shapes(one, *recipe.axes[i])[1] if reduction else one for one in (result, shape))
        where, strides = placements(own, dt.Partial(reduction or "sum")), row_major(sizes, () if reduction else order)
        return dt.DTensor.from_local(x, mesh, where, run_check=False, shape=torch.Size(sizes), stride=strides)

    a, *others = map(local, arrays, names)
    if offsets is not None:
        a = Grouped(a, offsets.full_tensor() if isinstance(offsets, dt.DTensor) else offsets)
    if recipe.geometry and recipe.geometry.size:
        held = dict(zip(each[0] + each[1], a.shape + others[0].shape, strict=True))
        options = *options[:4], tuple(held[name] if name else n for name, n in zip(result, shape, strict=True))
    results = autograd.product(recipe, (a, *others, *given[len(arrays) :]), options)
    return tuple(whole(i, x) for i, x in enumerate(results))


def _checked_mesh(recipe: Recipe, arrays: list[Any], given: tuple[Any, ...], options: Options) -> Any:
    if any(x is not None for x in given[len(arrays) :]) or autograd.asks_for_no_real_type(options):
        raise ValueError("a product of DTensors takes no `out`, and no `out_dtype` but a real type; leave it out")
    if graph_of(recipe).has_views:
        raise ValueError("the `epilogue` of a product of DTensors cannot permute or reshape; do that to the result")
    by_label = arrays_by_label(recipe.labels, arrays)
    first = recipe.labels[0]
    for label, x in by_label.items():
        if label not in recipe.labels:
            raise TypeError(f"`{label}` is beside a DTensor, which only plain arrays can be; pass local tensors")
        if not isinstance(x, sys.modules[_MODULE].DTensor):
            raise TypeError(f"`{label}` must be a DTensor, as another argument is; use `DTensor.from_local`")
        if x.device_mesh != arrays[0].device_mesh:
            raise ValueError(f"`{first}` and `{label}` are on different meshes; distribute them over one")
    a, b = (tuple(x.shape) for x in arrays[:2])
    if not recipe.geometry and not (a and b and a[-1] == b[-2:][0]):
        raise ValueError(f"K differs: `a` is {a} and `{recipe.labels[1]}` is {b}; they must be (.., M, K), (.., K, N)")
    return arrays[0].device_mesh


def _names(recipe: Recipe, arrays: list[Any], shape: Shape) -> tuple[Names, list[Names]]:
    """Of the result, and of what each array is broadcast to."""
    rows, columns = ["m"] * (arrays[0].ndim > 1), ["n"] * (arrays[1].ndim > 1)
    batch = [f"batch {i}" for i in range(len(shape) - len(rows + columns))]
    result = *batch, *rows, *columns
    each = [(*batch, *rows, "k"), *[(*batch, "k", *columns)] * recipe.products, *[result] * len(recipe.graph.inputs)]
    return result, each


def _conv_names(recipe: Recipe, arrays: list[Any], options: Options) -> tuple[Names, list[Names]]:
    """The same. The axis that the result lacks is "k". Pixels cannot be cut, nor can channels that are in groups."""
    assert recipe.geometry
    shapes, roles = shapes_of(recipe, arrays, options), ROLES[recipe.geometry.direction]
    rank, allowed = len(shapes.windows), ["images"] + ["channels", "features"] * (shapes.groups == 1)

    def named(role: str) -> Names:
        own = (None if x not in allowed else x if x in _LEADING[roles[2]] else "k" for x in _LEADING[role])
        return (*own, *[None] * rank)[role != "filter" and not shapes.is_batched :]

    a, b, result = map(named, roles)
    vectors = {label: ((result if label == "bias" else a)[-1 - rank],) for label in BY_CHANNEL}
    return result, [a, b, *(vectors.get(label, result) for label in recipe.labels[2 : len(arrays)])]


def _aligned(x: Any, names: Names, extents: dict[str, Any]) -> Names:
    sizes = getattr(x, "shape", ())
    padded = [*[None] * len(sizes), *names][len(names) :]
    return tuple(name if name and size == extents[name] else None for name, size in zip(padded, sizes, strict=True))


def _allowed(recipe: Recipe, arrays: list[Any], result: Names, is_grouped: bool) -> set[str]:
    """K can be cut if the ranks' results add up. Groups cannot, nor can the axis that they lie along."""
    allowed = {*result, "k"}
    if is_grouped:
        allowed = {"m", "n", "k"} - {BY_RANKS.get((arrays[0].ndim, arrays[1].ndim))}
    return allowed if shared_among(recipe.graph, 1) and arrays[0].is_floating_point() else allowed - {"k"}


def _cut(operands: list[Any], names: list[Names], axis: int, allowed: set[str]) -> str | None:
    sharded = (
        own[x.placements[axis].dim] for x, own in zip(operands, names, strict=True) if x.placements[axis].is_shard()
    )
    return next((name for name in sharded if name in allowed), None)
