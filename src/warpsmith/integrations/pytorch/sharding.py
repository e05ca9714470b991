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
from .flat import arrays_by_label, tensors_in
from .results import Shape, product_shape

_MODULE = "torch.distributed.tensor"
Names = tuple[Any, ...]
"""What each axis of an array is: "m", "n", "k" or a batch axis. None where it is broadcast, and cannot be cut."""


def applies(given: Sequence[Any]) -> bool:
    module = sys.modules.get(_MODULE)
    return module is not None and any(isinstance(x, module.DTensor) for x in tensors_in(given))


def product(recipe: Recipe, given: tuple[Any, ...], options: Options) -> tuple[Any, ...]:
    """The weights stay where they are if they can, and else A does. All else moves to suit."""
    dt: Any = sys.modules[_MODULE]
    offsets = given[0].offsets if type(given[0]) is Grouped else None
    arrays = [given[0] if offsets is None else given[0].array, *given[1 : -len(recipe.graph.outputs)]]
    mesh, shape = _checked_mesh(recipe, arrays, given, options), product_shape(given[0], given[1])
    result, names = _names(recipe, arrays, shape)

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
        where = placements(own, dt.Partial(reduction or "sum"))
        return dt.DTensor.from_local(x, mesh, where, run_check=False, shape=torch.Size(sizes), stride=row_major(sizes))

    a, *others = map(local, arrays, names)
    if offsets is not None:
        a = Grouped(a, offsets.full_tensor() if isinstance(offsets, dt.DTensor) else offsets)
    results = autograd.product(recipe, (a, *others, *given[len(arrays) :]), options)
    return tuple(whole(i, x) for i, x in enumerate(results))


def _checked_mesh(recipe: Recipe, arrays: list[Any], given: tuple[Any, ...], options: Options) -> Any:
    if any(x is not None for x in given[len(arrays) :]) or autograd.asks_for_no_real_type(options):
        raise ValueError("a product of DTensors takes no `out`, and no `out_dtype` but a real type; leave it out")
    if recipe.graph.has_views:
        raise ValueError("the `epilogue` of a product of DTensors cannot permute or reshape; do that to the result")
    by_label = arrays_by_label(recipe.labels, arrays)
    for label, x in by_label.items():
        if label not in recipe.labels:
            raise TypeError(f"`{label}` is beside a DTensor, which only plain arrays can be; pass local tensors")
        if not isinstance(x, sys.modules[_MODULE].DTensor):
            raise TypeError(f"`{label}` must be a DTensor, as another argument is; use `DTensor.from_local`")
        if x.device_mesh != arrays[0].device_mesh:
            raise ValueError(f"`a` and `{label}` are on different meshes; distribute them over one")
    a, b = (tuple(x.shape) for x in arrays[:2])
    if not (a and b and a[-1] == b[-2:][0]):
        raise ValueError(f"K differs: `a` is {a} and `{recipe.labels[1]}` is {b}; they must be (.., M, K), (.., K, N)")
    return arrays[0].device_mesh


def _names(recipe: Recipe, arrays: list[Any], shape: Shape) -> tuple[Names, list[Names]]:
    """Of the result, and of each array."""
    rows, columns = ["m"] * (arrays[0].ndim > 1), ["n"] * (arrays[1].ndim > 1)
    batch = [f"batch {i}" for i in range(len(shape) - len(rows + columns))]
    result = *batch, *rows, *columns
    extents = dict(zip(result, shape, strict=True)) | {"k": arrays[0].shape[-1]}

    def aligned(x: Any, names: Names) -> Names:
        sizes = getattr(x, "shape", ())
        padded = [*[None] * len(sizes), *names][len(names) :]
        return tuple(name if name and size == extents[name] else None for name, size in zip(padded, sizes, strict=True))

    each = [(*batch, *rows, "k"), *[(*batch, "k", *columns)] * recipe.products, *[result] * len(recipe.graph.inputs)]
    return result, list(map(aligned, arrays, each))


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
