"""Whether a fusion's results are right. They are checked in whole rows, or whole images."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...operators.fusions import ChainedConv
from ...operators.fusions.problem import FusedProblem
from .. import tables
from ..conv_reference import convolved
from ..judging import closeness, rounding, sample, together, typical_size
from ..workload import Verdict, View
from .bounds import Bounded, product
from .references import reference

Piece = tuple[int, NDArray[Any]]
"""A batch or a group, and some of its rows."""


class FusedReference:
    def __init__(self, problem: FusedProblem, inputs: View, given: Sequence[Any]) -> None:
        self.problem, self.inputs = problem, inputs
        self.numbers = dict.fromkeys(problem.ROLES) | {name: float(given[x]) for name, x in problem.numbers.items()}
        with np.errstate(all="ignore"):
            self.expected = [(piece, self._results(piece)) for piece in self._pieces() if len(piece[1])]

    def judge(self, outputs: View) -> Verdict:
        results = self.problem.returned(self.problem.options)
        return together([self._judge(outputs, name, piece, x[name]) for piece, x in self.expected for name in results])

    def _judge(self, outputs: View, name: str, piece: Piece, expected: Bounded) -> Verdict:
        """A float may be a unit in its last place further off, and a subnormal one a step."""
        element, (value, slack, reading) = self.problem[name].array.dtype, expected
        with np.errstate(all="ignore"):
            if element.is_float:
                value = np.where(np.isinf(stored := expected.rounded(element).value), stored, value)
                slack = slack + rounding(element) * (np.abs(value) + 2.0**-14 * (element.name == "f16")) + 2.0**-126
            elif reading is np.asarray:
                value, slack, _ = expected.rounded(element)
            size = np.abs(np.nan_to_num(value)) + typical_size(value)
            return closeness(reading(self._seen(outputs, name, piece)), value, size, np.nan_to_num(slack / size))

    def _pieces(self) -> Iterator[Piece]:
        problem, rows = self.problem, self.problem.read[0].array.shape[0]
        offsets, sizes = problem.matrices.get("offsets"), problem.sizes
        ends = self.inputs(offsets).tolist() if offsets else []
        others = prod(sizes[axis] for axis in "yx") if problem.CONVOLVES else 1 if offsets else problem.batches
        elements = rows * others * max(sizes["n"], sizes.get("p", 0))
        checked = np.arange(rows)[sample(rows, elements, [*ends, *(end - 1 for end in ends)])]
        if offsets:
            return (
                (i, checked[(x.m.start <= checked) & (checked < x.m.stop)])
                for i, x in enumerate(tables.groups("m", ends))
            )
        return ((batch, checked) for batch in range(problem.batches))

    def _results(self, piece: Piece) -> Mapping[str, Bounded]:
        problem = self.problem
        names = (name for name in problem.matrices if problem.ROLES[name].use not in ("table", "result"))
        given: dict[str, Any] = self.numbers | {x: self._seen(self.inputs, x, piece).astype(np.float64) for x in names}
        ways: dict[str, Any] = {}
        if isinstance(problem, ChainedConv):
            ways = {"weight0": partial(convolved, problem.products()[0]), "weight1": _pointwise}
        precision = problem.form.precision
        return reference(problem, given, lambda a, b: product(a, given[b], precision, ways.get(b, np.matmul)))

    def _seen(self, view: View, name: str, piece: Piece) -> Any:
        problem, (batch, rows) = self.problem, piece
        whole = view(problem[name])
        if not problem.CONVOLVES:
            whole = whole[:, :, *np.unravel_index(batch, whole.shape[2:], order="F")]
        return whole[rows] if problem.ROLES[name].axes[0] == ("b" if problem.CONVOLVES else "m") else whole


def _pointwise(images: NDArray[Any], weights: NDArray[Any]) -> NDArray[Any]:
    pixels: NDArray[Any] = np.moveaxis(images, 1, -1) @ weights[:, :, 0, 0].T
    return np.moveaxis(pixels, -1, 1)
