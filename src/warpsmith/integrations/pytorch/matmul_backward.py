"""The backward pass of a matrix product, which may be batched, gated or grouped."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import Any

import torch

from ...functions.dequantize import dequantize
from ...functions.indexed import Grouped
from ...functions.matmul import request
from ...functions.posing import Options
from ...functions.recipes import Recipe
from ...operators.scaled import ScaledOperand
from ...operators.tables import is_per_group
from . import ops
from .backward import Backward, Like, Product
from .results import Shape, batch_shape, product_shape, shape_of


class MatmulBackward(Backward):
    def __init__(
        self, product: Product, forward: Recipe, given: Sequence[Any], options: Options, wanted: tuple[int, ...]
    ) -> None:
        a, is_grouped = given[0], type(given[0]) is Grouped
        arrays = [a.array if is_grouped else a, *given[1:]]
        super().__init__(product, forward, arrays, options, wanted)
        self.shape, self.ranks = product_shape(a, given[1]), (len(shape_of(arrays[0])), len(shape_of(arrays[1])))
        self.groups = a.offsets.shape[0] if is_grouped else None
        self.is_ragged = is_grouped and 3 in self.ranks
        self.column_major = [slot for slot in wanted if slot <= forward.products and _is_column_major(arrays[slot])]
        for slot in filter(self._is_per_group, wanted):
            if self.likes[slot].shape[1 if self.ranks[0] == 2 else 2] != 1:
                raise ValueError(
                    f"`{forward.labels[slot]}` requires a gradient, and has none, as it varies both by group and along "
                    "the axis that is cut; pass one matrix for all groups"
                )

    def needs(self, given: Sequence[Any], results: Sequence[Any]) -> dict[str, Any]:
        if type(a := given[0]) is not Grouped:
            return super().needs(given, results)
        return super().needs((a.array, *given[1:]), results) | {"offsets": a.offsets}

    def _reads(self, operand: int) -> bool:
        return 0 in self.wanted if operand else any(slot in self.wanted for slot in self.weights)

    def _through_epilogue(self, kept: dict[str, Any], seeds: dict[int, Any], like: Any) -> dict[int, Any]:
        self.offsets: Any = kept.get("offsets")
        found = super()._through_epilogue(kept, seeds, like)
        for slot in filter(self._is_per_group, found):
            found[slot] = self._summed_by_group(found[slot], self.likes[slot])
        return found

    def _through_products(self, kept: dict[str, Any], by_weight: dict[int, Any]) -> dict[int, Any]:
        found: dict[int, Any] = {}
        for slot, gradient in zip(by_weight, map(self._matrix, by_weight.values()), strict=True):
            if 0 in self.wanted:
                weight = self._operand(kept[f"given{slot}"], -2)
                found[0] = self._gradient(0, gradient, weight.mT, found.get(0))
            if slot in self.wanted:
                found[slot] = self._gradient(slot, self._operand(kept["given0"], -1).mT, gradient, None)
        return found

    def _repeated(self, kept: dict[str, Any], weight: int) -> Any:
        return self._multiplied(kept["given0"], kept[f"given{weight}"], None)

    def _is_per_group(self, slot: int) -> bool:
        return slot > self.forward.products and is_per_group(self.likes[slot].shape, self.groups, self.shape)

    def _own_shape(self, slot: int) -> Shape | None:
        return None if self._is_per_group(slot) else super()._own_shape(slot)

    def _destination(self, like: Any, slots: Sequence[int], element: Any) -> Any:
        """No kernel writes what lies beyond the last group. Only an input's gradient is read there."""
        is_read = self.is_ragged and any(self._own_shape(slot) is not None for slot in slots)
        return like.new_zeros(self.shape, dtype=element) if is_read else None

    def _empty_shapes(self, shape: Shape) -> tuple[Shape, Shape]:
        *rows, columns = shape or (None,)
        left, right = ((self.groups,) * (self.is_ragged and rank == 3) for rank in self.ranks)
        return (*left, *rows, 0), (*right, 0) if columns is None else (*right, 0, columns)

    def _empty_operands(self, like: Any, shape: Shape, element: Any) -> tuple[Any, ...]:
        a, b = super()._empty_operands(like, shape, element)
        return Grouped(a, self.offsets) if self.is_ragged else a, b

    def _summed_by_group(self, gradient: Any, like: Like) -> Any:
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
        shape, element = self.likes[slot]
        if self.groups is None:
            left, right = _folded(left, right, shape[:-2])
        if slot in self.column_major:
            return self._multiplied(right.mT, left.mT, element, earlier if earlier is None else earlier.mT).mT
        return self._multiplied(left, right, element, earlier)

    def _multiplied(self, left: Any, right: Any, element: Any, c: Any = None) -> Any:
        """The operands' ranks say which axis the groups cut."""
        out = None
        if self.groups is not None:
            has_gaps = element is not None and len(shape_of(left)) != len(shape_of(right))
            left = Grouped(left, self.offsets)
            out = self.offsets.new_zeros(product_shape(left, right), dtype=element) if has_gaps else None
        return self.product(*request(left, right, out, c), (element, *self.controls))[0]


def _is_column_major(x: Any) -> bool:
    return bool(x.ndim > 1 and x.stride(-1) != 1 and x.stride(-2) == 1)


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
