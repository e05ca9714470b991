"""The backward pass of a product. It is more products, so all its arithmetic is done by our kernels.

The epilogue's part of it is an epilogue too, and follows a product whose K is empty.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

import torch

from ...functions.dequantize import dequantize
from ...functions.described import reduced_shapes
from ...functions.indexed import Grouped
from ...functions.matmul import request
from ...functions.posing import Options
from ...functions.recipes import Recipe, recipe
from ...operators.scaled import ScaledOperand
from ...operators.tables import is_per_group
from ...parts.epilogue.derivatives import pull_back
from ...parts.epilogue.graph import Node
from ...parts.epilogue.terms import Term, Trace
from . import ops
from .results import Shape, batch_shape, product_shape, shape_of

Product = Callable[[Recipe, tuple[Any, ...], Options], tuple[Any, ...]]
Sums = tuple[tuple[int, tuple[int, ...]], ...]
"""Slots, each with the axes that its gradient is summed over."""


class _Like(NamedTuple):
    shape: Shape
    dtype: Any
    is_column_major: bool


class Backward:
    """Arrays go by slot. In the epilogue's pass, an accumulator has its weight's."""

    def __init__(
        self, product: Product, forward: Recipe, given: Sequence[Any], options: Options, wanted: tuple[int, ...]
    ) -> None:
        a, is_grouped = given[0], type(given[0]) is Grouped
        arrays = [a.array if is_grouped else a, *given[1:]]
        self.product, self.forward, self.wanted, self.controls = product, forward, wanted, options[1:]
        self.shape, self.weights = product_shape(a, given[1]), range(1, 1 + forward.products)
        self.ranks = len(shape_of(arrays[0])), len(shape_of(arrays[1]))
        self.groups = a.offsets.shape[0] if is_grouped else None
        self.is_ragged = is_grouped and 3 in self.ranks
        self.likes = {slot: _like(arrays[slot]) for slot in wanted}
        self.leaves = tuple(leaves_of(forward, wanted))
        self.element = next((x.dtype for x in arrays[:2] if is_real(x)), torch.float32)
        for slot in filter(self._is_per_group, wanted):
            if self.likes[slot].shape[1 if self.ranks[0] == 2 else 2] != 1:
                raise ValueError(
                    f"`{forward.labels[slot]}` requires a gradient, and has none, as it varies both by group and along "
                    "the axis that is cut; pass one matrix for all groups"
                )

    def needs(self, given: Sequence[Any], results: Sequence[Any]) -> dict[str, Any]:
        """What must be kept for it, by name."""
        a, seeds = given[0], tuple(range(len(results)))
        known = {f"given{slot}": x for slot, x in enumerate(given)} | {f"result{i}": x for i, x in enumerate(results)}
        names = set(_pass(self.forward, seeds, tuple((slot, ()) for slot in self.leaves))[0].graph.inputs)
        repeats = any(name.startswith("product") for name in names)
        names |= {f"given{slot}" for slot in self.weights if 0 in self.wanted or repeats}
        names |= {"given0"} if repeats or any(slot in self.wanted for slot in self.weights) else set()
        if type(a) is Grouped:
            known, names = known | {"given0": a.array, "offsets": a.offsets}, names | {"offsets"}
        return {name: x for name, x in known.items() if name in names}

    def __call__(self, kept: dict[str, Any], incoming: Sequence[Any]) -> dict[int, Any]:
        """The gradients that are wanted, and that anything `incoming` bears on."""
        if not (seeds := {i: x for i, x in enumerate(incoming) if x is not None}):
            return {}
        like = next(iter(seeds.values()))
        if prod(self.shape) == 0:
            return {slot: like.new_zeros(x.shape, dtype=x.dtype) for slot, x in self.likes.items()}
        self.offsets: Any = kept.get("offsets")
        found = self._through_epilogue(kept, seeds, like)
        by_weight = {slot: self._matrix(found.pop(slot)) for slot in self.weights if slot in found}
        for slot in filter(self._is_per_group, found):
            found[slot] = self._summed_by_group(found[slot], self.likes[slot])
        for slot, gradient in by_weight.items():
            if 0 in self.wanted:
                weight = self._operand(kept[f"given{slot}"], -2)
                found[0] = self._gradient(0, gradient, weight.mT, found.get(0))
            if slot in self.wanted:
                found[slot] = self._gradient(slot, self._operand(kept["given0"], -1).mT, gradient, None)
        return {slot: x.reshape(self.likes[slot].shape) for slot, x in found.items()}

    def _through_epilogue(self, kept: dict[str, Any], seeds: dict[int, Any], like: Any) -> dict[int, Any]:
        values, found = kept | {f"gradient{i}": self._spread(i, x) for i, x in seeds.items()}, dict[int, Any]()
        sums = {slot: self._summed_axes(slot) for slot in self.leaves}
        types = {slot: self.element if sums[slot] else self._type_of(slot) for slot in self.leaves}
        for element in dict.fromkeys(types.values()):  # a product's results have one type
            own = tuple((slot, axes) for slot, axes in sums.items() if types[slot] == element)
            is_ready = tuple(i for i, x in seeds.items() if x.dtype == element and tuple(x.shape) == self.shape)
            further, slots, passed = _pass(self.forward, tuple(seeds), own, is_ready)
            found |= {slot: seeds[i] for slot, i in passed.items()}
            if not slots:
                continue
            for slot in self.weights:
                if f"product{slot}" in further.graph.inputs:
                    values[f"product{slot}"] = self._multiplied(kept["given0"], kept[f"given{slot}"], None)
            outs = [self._zeros(like, slot, element) if not sums[slot] else None for slot in slots]
            given = *self._empty_operands(like, element), *(values[name] for name in further.graph.inputs), *outs
            found |= zip(slots, self.product(further, given, (element, None, *self.controls[1:])), strict=True)
        return found

    def _spread(self, output: int, gradient: Any) -> Any:
        """That of a sum, with the axes that it lost."""
        if not self.forward.graph.outputs[output].reduction:
            return gradient
        return gradient.reshape(reduced_shapes(self.shape, *self.forward.axes[output])[0])

    def _is_per_group(self, slot: int) -> bool:
        return slot > self.forward.products and is_per_group(self.likes[slot].shape, self.groups, self.shape)

    def _summed_axes(self, slot: int) -> tuple[int, ...]:
        if slot in self.weights or self._is_per_group(slot):
            return ()
        own = (1,) * len(self.shape) + self.likes[slot].shape
        return tuple(i for i in range(-len(self.shape), 0) if own[i] == 1 and self.shape[i] != 1)

    def _type_of(self, slot: int) -> Any:
        """Of a gradient that has the product's shape."""
        if slot in self.weights or self._is_per_group(slot) or self.likes[slot].dtype == self.element:
            return self.element
        return torch.float64 if self.element == torch.float64 else torch.float32

    def _zeros(self, like: Any, slot: int, element: Any) -> Any:
        """No kernel writes what lies beyond the last group. Only an input's gradient is read there."""
        is_read = self.is_ragged and slot not in self.weights and not self._is_per_group(slot)
        return like.new_zeros(self.shape, dtype=element) if is_read else None

    def _empty_operands(self, like: Any, element: Any) -> tuple[Any, Any]:
        *rows, columns = self.shape or (None,)
        shapes = (*rows, 0), (0,) if columns is None else (0, columns)
        if self.is_ragged:
            shapes = tuple((self.groups,) * (rank == 3) + x for x, rank in zip(shapes, self.ranks, strict=True))  # type: ignore[assignment]
        a, b = (like.new_empty(x, dtype=torch.bfloat16 if element == torch.float32 else element) for x in shapes)
        return Grouped(a, self.offsets) if self.is_ragged else a, b

    def _summed_by_group(self, gradient: Any, like: _Like) -> Any:
        rows = gradient if self.ranks[0] == 2 else gradient.mT
        ones = rows.new_ones((1, rows.shape[0]))
        sums = self._multiplied(ones, rows, torch.float64 if rows.dtype == torch.float64 else torch.float32)
        if prod(like.shape[1:]) != 1:
            return sums
        return self.product(*request(sums, sums.new_ones(sums.shape[-1])), (None,))[0]

    def _matrix(self, gradient: Any) -> Any:
        """With the axes that a product lacks where an operand is a vector."""
        gradient = gradient[..., None] if self.ranks[1] == 1 else gradient
        return gradient[..., None, :] if self.ranks[0] == 1 else gradient

    def _operand(self, x: Any, k_axis: int) -> Any:
        """As a matrix. Its scales run along K, which the backward pass does not sum over, so it is widened whole."""
        if type(x) is ScaledOperand:
            named = {"q": replace(x, k_axis=k_axis), "out": None, "out_dtype": self.element}
            x = ops.OTHERS[dequantize](**named) if ops.are_needed([x]) else dequantize(**named)
        return x if x.ndim > 1 else x.unsqueeze(-1 if k_axis == -2 else -2)

    def _gradient(self, slot: int, left: Any, right: Any, earlier: Any) -> Any:
        """`earlier + left @ right`, laid out like that operand, and summed over the batch axes that it lacks."""
        shape, element, is_column_major = self.likes[slot]
        if self.groups is None:
            left, right = _folded(left, right, shape[:-2])
        if is_column_major:
            return self._multiplied(right.mT, left.mT, element, earlier if earlier is None else earlier.mT).mT
        return self._multiplied(left, right, element, earlier)

    def _multiplied(self, left: Any, right: Any, element: Any, c: Any = None) -> Any:
        """The operands' ranks say which axis the groups cut."""
        out, precision = None, self.controls[0] if self.element == torch.float32 else None
        if self.groups is not None:
            has_gaps = element is not None and len(shape_of(left)) != len(shape_of(right))
            left = Grouped(left, self.offsets)
            out = self.offsets.new_zeros(product_shape(left, right), dtype=element) if has_gaps else None
        return self.product(*request(left, right, out, c), (element, precision, *self.controls[1:]))[0]


def is_real(x: Any) -> bool:
    return isinstance(x, torch.Tensor) and x.is_floating_point() and x.itemsize > 1


def leaves_of(forward: Recipe, wanted: Collection[int]) -> dict[int, Node]:
    """Those of the epilogue's graph that need a gradient, by slot."""
    weights, inputs = range(1, 1 + forward.products), enumerate(forward.graph.inputs, 1 + forward.products)
    accumulators = {slot: Node("accumulator", (), slot - 1) for slot in weights if slot in wanted or 0 in wanted}
    return accumulators | {slot: Node("input", (), name) for slot, name in inputs if slot in wanted}


@lru_cache(maxsize=1024)
def _pass(
    forward: Recipe, seeds: tuple[int, ...], sums: Sums, ready: tuple[int, ...] = ()
) -> tuple[Recipe, list[int], Mapping[int, int]]:
    """The epilogue that gives those slots' gradients, and the slot of each of its results.

    Last come the slots that need none, as theirs is one of the `ready` seeds.
    """
    graph, trace = forward.graph, Trace(literals=True)

    def leaf(node: Node) -> Term:
        if node.function == "accumulator":
            return trace.input(f"product{node.detail + 1}")
        return trace.input(f"given{forward.labels.index(node.detail)}")

    given = {i: trace.input(f"gradient{i}") for i in seeds}
    known = {x.node: trace.input(f"result{i}") for i, x in enumerate(graph.outputs) if not x.reduction}
    gradients, leaves = pull_back(graph, trace, given, known, leaf), leaves_of(forward, dict(sums))
    results, passed = {}, {}
    for slot, axes in sorted(sums, key=lambda entry: bool(entry[1])):
        if (gradient := gradients.get(leaves[slot])) is None:
            continue
        same = [i for i in ready if given[i].node == gradient.node and not axes]
        if same:
            passed[slot] = same[0]
        else:
            results[slot] = gradient.sum(axes) if axes else gradient
    named = {f"gradient of {forward.labels[slot]}": x for slot, x in results.items()}
    return recipe(trace, ("b",), named, returns_all=True), list(results), passed


def _like(x: Any) -> _Like:
    return _Like(tuple(x.shape), x.dtype, x.ndim > 1 and x.stride(-1) != 1 and x.stride(-2) == 1)


def _folded(left: Any, right: Any, batch: Shape) -> tuple[Any, Any]:
    """With K running on through the batch axes along which `batch` is broadcast."""
    whole = batch_shape(tuple(left.shape), tuple(right.shape))
    own, rank = (1,) * (len(whole) - len(batch)) + tuple(batch), len(whole)
    if not (summed := [i for i in range(rank) if own[i] == 1 and whole[i] != 1]):
        return left, right

    def folded(x: Any) -> Any:
        """From (..., K, rows)."""
        x = x.expand(*whole, -1, -1).movedim(summed, list(range(rank - len(summed), rank)))
        return x.flatten(rank - len(summed), rank)

    return folded(left.mT).mT, folded(right)
