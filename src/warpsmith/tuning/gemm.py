"""Matrix products as workloads."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..functions.grouped import grouped_matmul
from ..functions.permuted import Permuted
from ..functions.placeholders import arrays_in, placeholders
from ..functions.requests import PRODUCTS, requested
from ..operators.problem import GemmProblem
from ..operators.sparse.operand import SparseOperand
from ..runtime.overlap import Argument
from . import quantized, tables
from .cublas import cublas
from .gemm_reference import GemmReference
from .gemm_signatures import signature
from .recipe_call import RecipeCall
from .resizing import axis_of, resized, shape_of
from .signatures import Signature
from .workload import Peer, Requests, Verdict, View


class Gemm(RecipeCall):
    problem: GemmProblem

    @property
    def read(self) -> Sequence[Argument]:
        problem = self.problem
        parts = [x for encoding in problem.encodings.values() for x in encoding.parts.values()]
        return [
            problem.a,
            *problem.weights.values(),
            *parts,
            *self._global_scales,
            *problem.inputs.values(),
            *problem.tables,
        ]

    @property
    def flops(self) -> int:
        m, n, k, batches = self.problem.size
        per_byte = 2 if self.problem.controls.precision == "int4" else 1
        products = min(batches, 1) if self.problem.groups else batches  # groups share one of the extents
        return 2 * m * n * k * per_byte * products * len(self.problem.weights)

    def signature(self) -> Signature:
        return signature(self.problem, is_batched=len(shape_of(self.arguments[0])) > 2)

    def resized(self, m: int) -> Iterator[Gemm]:
        """New arrays, and the first rows of the example's. They differ where a stride steps over the rows."""
        new, sliced = list(self.arguments), list(self.arguments)
        for slot, axis in self._row_axes.items():
            new[slot], sliced[slot] = (resized(self.arguments[slot], axis, m, is_new) for is_new in (True, False))
        yield Gemm(self.recipe, tuple(new), self.options)
        if m < self.problem.size[0] and any(arrays_in("", new[i]) != arrays_in("", sliced[i]) for i in self._row_axes):
            yield Gemm(self.recipe, tuple(sliced), self.options)

    def tables(self) -> Iterator[tuple[Argument, NDArray[Any]]]:
        return tables.draw(self.problem)

    def judge(self, inputs: View) -> Callable[[View], Verdict]:
        return GemmReference(self.problem, inputs, self.given).judge

    def peer(self) -> Peer:
        return cublas(self.problem)

    def _drawn(self, argument: Argument, count: int) -> NDArray[Any]:
        problem, element, k = self.problem, argument.array.dtype, self.problem.size[2]
        if any(x.slot == argument.slot for x in problem.tables):
            return np.zeros(count, element.numpy)
        # Products of about 1 keep an activation in its interesting range, and f16 from overflowing.
        owner = argument.label.partition(".")[0]
        size = 1 / np.sqrt(max(k, 1)) if any(owner == weight.label for weight in problem.weights.values()) else 1.0
        if owner in problem.encodings:
            return quantized.draw(problem.encodings[owner], argument, count, k, size)
        return self._random(argument, count, k, size)

    @cached_property
    def _row_axes(self) -> dict[int, int]:
        """For the slot of each argument that grows with M, the axis that does."""
        problem, rows, shape, given = self.problem, self.problem.size[0], shape_of(self.arguments[0]), self.arguments
        others = [x for x in (*problem.inputs.values(), *self.written) if x.slot < len(given) and given[x.slot]]
        # With one row, a value for each row cannot be told from a broadcast one.
        unclear = any(len(shape_of(given[x.slot])) > 1 or x in self.written for x in others)
        unclear |= "a.scale" in problem.inputs or "a.global_scale" in problem.inputs
        if len(shape) < 2 or rows < 1 + unclear:
            raise ValueError(f"`a` is {shape}, which does not show what grows with `m`; give it two rows or more")
        by_row = {label for label, index in problem.indices.items() if index.mode == 0}
        found = {x.slot: axis_of(x, given[x.slot]) for x in others if x.array.strides[0] or x.label in by_row}
        return {0: len(shape) - 2, **found}


def _posed(product: Callable[..., Any], /, **named: Any) -> Gemm:
    for name in (name for name in "ab" if product is grouped_matmul and type(named[name]) is list):
        raise TypeError(
            f"`{name}` is a list of problems, which is neither tuned nor warmed up; make the call once to compile it, "
            "or pass whole arrays and `offsets`"
        )
    if isinstance(named["a"], SparseOperand):
        raise TypeError(
            "`a` is sparse, and such a product is neither tuned nor warmed up; make the call once to compile it"
        )
    recipe, given, options = requested(product, named)
    for label in (label for label, x in zip(recipe.labels, given, strict=True) if type(x) is Permuted):
        raise TypeError(
            f"`{label}` is Permuted, which is neither tuned nor warmed up; make the call once to compile it"
        )
    return Gemm(recipe, placeholders(recipe.labels, given), options)


REQUESTS: Requests = {product: partial(_posed, product) for product in PRODUCTS}
