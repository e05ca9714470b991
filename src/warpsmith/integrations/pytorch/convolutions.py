"""A convolution's recipe, among tensors whose sizes may be symbolic.

No recipe can hold such a size. So here a gradient's may come as a fifth option, which overrides the geometry's.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import torch

from ...functions.conv import CONVOLUTIONS, Request
from ...functions.images import has_channels_last
from ...functions.indexed import Indexed
from ...functions.posing import Options
from ...functions.recipes import Recipe, with_geometry
from ...operators.geometry import Direction, Geometry, Shapes
from ...parts.epilogue.graph import Graph, Node

ROLES: dict[Direction, tuple[str, str, str]] = {
    "fprop": ("input", "filter", "output"),
    "dgrad": ("output", "filter", "input"),
    "wgrad": ("input", "output", "filter"),
}
"""What the two operands of each direction are to the forward convolution, and what its result is."""
BY_CHANNEL = "bias", "input_scale", "input_bias"
"""The vectors that lie along the channels, where any other array is broadcast as in NumPy."""


def requested(function: Callable[..., Any], named: dict[str, Any]) -> Request:
    for name in ("input_size", "weight_size"):
        if isinstance(size := named.get(name), tuple | list) and torch.SymInt in map(type, size):
            recipe, given, options = CONVOLUTIONS[function](**named | {name: (1,) * len(size)})
            return recipe, given, (*options, tuple(size))
    return CONVOLUTIONS[function](**named)


def settled(recipe: Recipe, given: tuple[Any, ...], options: Options) -> Request:
    """As `calls.call` takes them. No size may be symbolic."""
    return with_geometry(recipe, _geometry_of(recipe, options)) if options[4:] else recipe, given, options[:4]


def shapes_of(recipe: Recipe, given: Sequence[Any], options: Options) -> Shapes:
    """Raises, as the call would, for operands that do not fit."""
    geometry, (a, b) = _geometry_of(recipe, options), map(_labelled_shape, recipe.labels[:2], given)
    try:
        return _known_shapes(geometry, a, b)
    except TypeError:  # a symbolic size has no hash
        return geometry.shapes(a, b)


_known_shapes = lru_cache(maxsize=1024)(Geometry.shapes)


def with_layout(recipe: Recipe, given: Sequence[Any], options: Options) -> Recipe:
    """One whose results are laid out as they would be for these operands, whatever strides a compiler gives them."""
    if not recipe.geometry or recipe.geometry.channels_last is not None:
        return recipe
    rank = len(shapes_of(recipe, given, options).windows)
    return with_geometry(recipe, recipe.geometry._replace(channels_last=any(is_last(x, rank) for x in given[:2])))


def is_last(x: Any, rank: int) -> bool:
    """Whether an image or a filter has its channels last."""
    return type(x) is Indexed or bool(has_channels_last(tuple(x.shape), x.stride(), rank))


@lru_cache(maxsize=1024)
def graph_of(recipe: Recipe) -> Graph:
    """Less the view that puts a convolution's bias along the channels. Every node stays where it is."""
    nodes, bias = recipe.graph.nodes, Node("input", (), "bias")
    is_view = [x.function == "reshape" and nodes[x.operands[0]] == bias for x in nodes]
    plain = (Node("identity", x.operands) if view else x for x, view in zip(nodes, is_view, strict=True))
    return Graph(tuple(plain), recipe.graph.outputs)


def _geometry_of(recipe: Recipe, options: Options) -> Geometry:
    assert recipe.geometry
    return recipe.geometry._replace(size=options[4]) if options[4:] else recipe.geometry


def _labelled_shape(label: str, x: Any) -> tuple[str, tuple[Any, ...]]:
    if type(x) is Indexed:
        return label, (*x.index.shape[:1], *x.array.shape[1:], *x.index.shape[1:])
    if not isinstance(x, torch.Tensor):
        raise TypeError(f"`{label}` is a {type(x).__name__}, and a convolution takes plain tensors")
    return label, tuple(x.shape)
