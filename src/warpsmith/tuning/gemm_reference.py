"""A matrix product by NumPy in float64, to judge kernels by."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..dtypes import DType, f32
from ..operators.encodings import Encoding
from ..operators.forms import Form
from ..operators.problem import GemmProblem
from ..runtime.overlap import Argument
from ..runtime.program import Array
from . import quantized, tables
from .judging import Judge, batch_first, product_error, sample
from .workload import View


class GemmReference(Judge):
    """Arrays here are (batch, rows, columns), after any gather. Groups that share their result are one batch."""

    def __init__(self, problem: GemmProblem, inputs: View, given: Sequence[Any]) -> None:
        self.problem, groups = problem, problem.groups
        self.ends = inputs(groups.offsets).tolist() if groups and groups.offsets else []
        self.batches = 1 if groups and groups.share_output else problem.size[3]
        self.picks = {label: (index.mode, inputs(index.table)) for label, index in problem.indices.items()}
        self.rows = _rows(problem, self.batches, self.ends if problem.ragged == "m" else [])
        a = self._operand(inputs, problem.a, self.rows)
        products = [self._product(a, inputs, b) for b in problem.weights.values()]
        read = {name: self._seen(inputs, x) for name, x in problem.inputs.items()}
        super().__init__(
            problem,
            [np.broadcast_to(x, (self.batches, *x.shape[1:])) for x in products],
            read | {name: given[slot] for name, slot in problem.scalars.items()},
            product_error(Form.of(problem, None).precision, problem.size[2]),
        )
        factors = [x.parts["global_scale"] for x in problem.out_encodings.values() if x.format.global_scale]
        self.global_scale = self._seen(inputs, factors[0]).astype(np.float64) if factors else 1.0

    def _actual(self, name: str, outputs: View) -> tuple[DType, NDArray[Any]]:
        output = self.problem.outputs[name]
        element, actual = output.array.dtype, self._seen(outputs, output)
        if encoding := self.problem.out_encodings.get(name):
            exact, stored = self.expected[name], self._operand(outputs, output, self.rows, encoding) * self.global_scale
            element, actual = f32, quantized.excused(encoding.format, stored, exact, self.global_scale)
        return element, actual

    def _reduced_axes(self, output: Argument) -> tuple[int, ...]:
        down, across, *between = output.array.strides
        return tuple(axis for axis, moves in enumerate((any(between), down, across)) if not moves)

    def _seen(self, view: View, argument: Argument) -> NDArray[Any]:
        whole, along = _by_batch(view(argument), argument.array), self.problem.ragged
        if len(whole) <= self.batches:
            return self._picked(whole, argument)[:, self.rows]
        own = (self._picked(whole[g : g + 1], argument)[:, x.m, x.n] for g, x in enumerate(self._groups))
        return np.concatenate(list(own), 1 + "mn".index(along))[:, self.rows]

    def _product(self, a: NDArray[Any], inputs: View, weight: Argument) -> NDArray[Any]:
        along, whole = self.problem.ragged, slice(None)
        if along == "m":  # a group at a time, as all the experts of a layer may not fit in float64
            rows = np.split(a, np.searchsorted(np.arange(self.problem.size[0])[self.rows], self.ends[:-1]), 1)
            return np.concatenate([x @ self._operand(inputs, weight, whole, group=g).mT for g, x in enumerate(rows)], 1)
        b, step = self._operand(inputs, weight, whole), 1 + (self.problem.controls.precision == "int4")
        if along == "n":
            return np.concatenate([_of_group(a, g) @ b[:, x.n].mT for g, x in enumerate(self._groups)], 2)
        if along == "k":
            spans = (slice(x.k.start * step, x.k.stop * step) for x in self._groups)
            return np.concatenate([a[..., span] @ b[..., span].mT for span in spans])
        return np.asarray(a @ b.mT)

    def _operand(
        self, view: View, operand: Argument, rows: Any, encoding: Encoding | None = None, group: int | None = None
    ) -> NDArray[Any]:
        def seen(x: Argument) -> NDArray[Any]:
            return _of_group(_by_batch(view(x), x.array), group)

        if encoding := encoding or self.problem.encodings.get(operand.label):
            return self._picked(quantized.values(encoding, operand, seen), operand)[:, rows]
        stored = self._picked(seen(operand), operand)[:, rows]
        if self.problem.controls.precision == "int4":  # a byte holds two neighbours along K
            stored = np.stack([stored << 4 >> 4, stored >> 4], -1).reshape(*stored.shape[:2], -1)
        return stored.astype(np.float64)

    def _picked(self, x: NDArray[Any], argument: Argument) -> NDArray[Any]:
        if argument.label not in self.picks:
            return x
        mode, index = self.picks[argument.label]
        return x[:, :, index] if mode else x[:, index]

    @cached_property
    def _groups(self) -> list[tables.Group]:
        return tables.groups(self.problem.ragged, self.ends)


def _by_batch(x: NDArray[Any], matrix: Array) -> NDArray[Any]:
    """A shared matrix comes once."""
    if not any(matrix.strides[2:]):
        return x[np.newaxis, :, :, *[0] * (x.ndim - 2)]
    return batch_first(x)


def _of_group(x: NDArray[Any], group: int | None) -> NDArray[Any]:
    return x if group is None or len(x) == 1 else x[group : group + 1]


def _rows(problem: GemmProblem, batches: int, ends: Sequence[int]) -> slice | NDArray[Any]:
    """Those that are checked, with the first and the last of each group."""
    m, n, _, _ = problem.size
    if any(not output.array.strides[0] for output in problem.outputs.values()):
        return slice(None)
    return sample(m, m * n * batches, [*ends, *(end - 1 for end in ends)])
