"""A backward pass, as far back as the accumulators. It is more products, so all its arithmetic is done by our kernels.

The epilogue's part of it is an epilogue too, and follows a product whose K is empty.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

import torch

from ...functions.described import reduced_shapes
from ...functions.posing import Options
from ...functions.recipes import Recipe, recipe
from ...operators.geometry import Geometry
from ...parts.epilogue.derivatives import pull_back
from ...parts.epilogue.graph import Node
from ...parts.epilogue.terms import Term, Trace
from .convolutions import graph_of
from .results import Shape

Product = Callable[[Recipe, tuple[Any, ...], Options], tuple[Any, ...]]
Sums = tuple[tuple[int, tuple[int, ...]], ...]
"""Slots, each with the axes that its gradient is summed over."""

POINTWISE = Geometry("fprop", channels_last=True)
"""Of a convolution that is there only for its epilogue. Others can read its results in place."""


class Like(NamedTuple):
    shape: Shape
    dtype: Any


class Backward(ABC):
    """Arrays go by slot. In the epilogue's pass, an accumulator has its weight's."""

    shape: Shape
    """Of an accumulator."""

    def __init__(
        self, product: Product, forward: Recipe, given: Sequence[Any], options: Options, wanted: tuple[int, ...]
    ) -> None:
        self.product, self.forward, self.wanted = product, forward, wanted
        self.weights, self.leaves = _weights_of(forward), tuple(leaves_of(forward, wanted))
        self.likes = {slot: Like(tuple(given[slot].shape), given[slot].dtype) for slot in wanted}
        self.element = next((x.dtype for x in given[:2] if is_real(x)), torch.float32)
        self.controls = options[1] if self.element == torch.float32 else None, *options[2:4]

    def needs(self, given: Sequence[Any], results: Sequence[Any]) -> dict[str, Any]:
        """What must be kept for it, by name."""
        seeds, operands = tuple(range(len(results))), range(1 + self.forward.products)
        known = {f"given{slot}": x for slot, x in enumerate(given)} | {f"result{i}": x for i, x in enumerate(results)}
        names = set(_pass(self.forward, seeds, tuple((slot, ()) for slot in self.leaves))[0].graph.inputs)
        repeats = any(name.startswith("product") for name in names)
        names |= {f"given{slot}" for slot in operands if repeats or self._reads(slot)}
        return {name: x for name, x in known.items() if name in names}

    def __call__(self, kept: dict[str, Any], incoming: Sequence[Any]) -> dict[int, Any]:
        """The gradients that are wanted, and that anything `incoming` bears on."""
        if not (seeds := {i: x for i, x in enumerate(incoming) if x is not None}):
            return {}
        like = next(iter(seeds.values()))
        if prod(self.shape) == 0:
            return {slot: like.new_zeros(x.shape, dtype=x.dtype) for slot, x in self.likes.items()}
        found = self._through_epilogue(kept, seeds, like)
        by_weight = {slot: found.pop(slot) for slot in self.weights if slot in found}
        found |= self._through_products(kept, by_weight)
        shapes = {slot: self.likes[slot].shape for slot in found}
        return {slot: x if x.shape == shapes[slot] else x.reshape(shapes[slot]) for slot, x in found.items()}

    @abstractmethod
    def _reads(self, operand: int) -> bool:
        """Whether `_through_products` does."""

    @abstractmethod
    def _through_products(self, kept: dict[str, Any], by_weight: dict[int, Any]) -> dict[int, Any]:
        """The operands' gradients, from the accumulators'."""

    @abstractmethod
    def _repeated(self, kept: dict[str, Any], weight: int) -> Any:
        """An accumulator that was not kept."""

    @abstractmethod
    def _empty_shapes(self, shape: Shape) -> tuple[Shape, Shape]:
        """Of operands that have no elements, and whose product has that shape."""

    def _through_epilogue(self, kept: dict[str, Any], seeds: dict[int, Any], like: Any) -> dict[int, Any]:
        values, found = kept | {f"gradient{i}": self._spread(i, x) for i, x in seeds.items()}, dict[int, Any]()
        sums = {slot: self._summed_axes(slot) for slot in self.leaves}
        types = {slot: self.element if sums[slot] else self._type_of(slot) for slot in self.leaves}
        for element in dict.fromkeys(types.values()):  # a product's results have one type
            own = tuple((slot, axes) for slot, axes in sums.items() if types[slot] == element)
            is_ready = tuple(i for i, x in seeds.items() if x.dtype == element and tuple(x.shape) == self.shape)
            further, sharers, passed = _pass(self.forward, tuple(seeds), own, is_ready)
            found |= {slot: seeds[i] for slot, i in passed.items()}
            if not sharers:
                continue
            for slot in self.weights:
                if f"product{slot}" in further.graph.inputs:
                    values[f"product{slot}"] = self._repeated(kept, slot)
            outs = [None if sums[slots[0]] else self._destination(like, slots, element) for slots in sharers]
            given = *self._empty_operands(like, self.shape, element), *map(values.get, further.graph.inputs), *outs
            results = self.product(further, given, (element, None, *self.controls[1:]))
            found |= {slot: x for slots, x in zip(sharers, results, strict=True) for slot in slots}
        return found

    def _spread(self, output: int, gradient: Any) -> Any:
        """That of a sum, with the axes that it lost."""
        if not self.forward.graph.outputs[output].reduction:
            return gradient
        return gradient.reshape(reduced_shapes(self.shape, *self.forward.axes[output])[0])

    def _own_shape(self, slot: int) -> Shape | None:
        """As it is broadcast to an accumulator. None where the epilogue's pass is to give an accumulator's like."""
        return None if slot in self.weights else self.likes[slot].shape

    def _summed_axes(self, slot: int) -> tuple[int, ...]:
        if (own := self._own_shape(slot)) is None:
            return ()
        own = (1,) * len(self.shape) + own
        return tuple(i for i in range(-len(self.shape), 0) if own[i] == 1 and self.shape[i] != 1)

    def _type_of(self, slot: int) -> Any:
        """Of a gradient that has the product's shape."""
        if self._own_shape(slot) is None or self.likes[slot].dtype == self.element:
            return self.element
        return torch.float64 if self.element == torch.float64 else torch.float32

    def _destination(self, like: Any, slots: Sequence[int], element: Any) -> Any:
        """For the gradient that those slots share, if a new array will not do."""
        return None

    def _empty_operands(self, like: Any, shape: Shape, element: Any) -> tuple[Any, ...]:
        narrow = torch.bfloat16 if element == torch.float32 else element
        return tuple(like.new_empty(x, dtype=narrow) for x in self._empty_shapes(shape))


def is_real(x: Any) -> bool:
    return isinstance(x, torch.Tensor) and x.is_floating_point() and x.itemsize > 1


def leaves_of(forward: Recipe, wanted: Collection[int]) -> dict[int, Node]:
    """Those of the epilogue's graph that need a gradient, by slot."""
    weights, inputs = _weights_of(forward), enumerate(forward.graph.inputs, 1 + forward.products)
    bear_on_all = any(slot <= forward.products and slot not in weights for slot in wanted)
    accumulators = {slot: Node("accumulator", (), slot - 1) for slot in weights if slot in wanted or bear_on_all}
    return accumulators | {slot: Node("input", (), name) for slot, name in inputs if slot in wanted}


def _weights_of(forward: Recipe) -> range:
    """A convolution has one, and then the arrays of its prologue."""
    return range(1, 2 if forward.geometry else 1 + forward.products)


@lru_cache(maxsize=1024)
def _pass(
    forward: Recipe, seeds: tuple[int, ...], sums: Sums, ready: tuple[int, ...] = ()
) -> tuple[Recipe, list[list[int]], Mapping[int, int]]:
    """The epilogue that gives those slots' gradients, and the slots that share each of its results.

    Last come the slots that need none, as theirs is one of the `ready` seeds.
    """
    graph, trace = graph_of(forward), Trace(literals=True)

    def leaf(node: Node) -> Term:
        if node.function == "accumulator":
            return trace.input(f"product{node.detail + 1}")
        return trace.input(f"given{forward.labels.index(node.detail)}")

    given = {i: trace.input(f"gradient{i}") for i in seeds}
    known = {x.node: trace.input(f"result{i}") for i, x in enumerate(graph.outputs) if not x.reduction}
    gradients, leaves = pull_back(graph, trace, given, known, leaf), leaves_of(forward, dict(sums))
    sharers, passed = dict[tuple[int, tuple[int, ...]], list[int]](), {}
    for slot, axes in sorted(sums, key=lambda entry: bool(entry[1])):
        if (gradient := gradients.get(leaves[slot])) is None:
            continue
        same = [i for i in ready if given[i].node == gradient.node and not axes]
        if same:
            passed[slot] = same[0]
        else:
            sharers.setdefault((gradient.node, axes), []).append(slot)
    results = {
        f"gradient of {forward.labels[slots[0]]}": Term(trace, node).sum(axes) if axes else Term(trace, node)
        for (node, axes), slots in sharers.items()
    }
    further = recipe(trace, ("b",), results, returns_all=True, geometry=forward.geometry and POINTWISE)
    return further, list(sharers.values()), passed
