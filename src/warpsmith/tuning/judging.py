"""Whether outputs are right, element by element, given their exact products. This is where the tolerances are."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..dtypes import DType, f64
from ..formats import FP8, MINIFLOATS
from ..operators.conv_problem import ConvProblem
from ..operators.problem import GemmProblem
from ..parts.epilogue.functions import REDUCTIONS
from ..parts.precision import Precision
from ..runtime.overlap import Argument
from .workload import Verdict, View

MAX_ELEMENTS = 4096 * 4096
"""Of a larger output, whole rows or images are checked, up to about this many elements."""
_MAX_GAP = 16
"""Between those, so that every tile has a row."""

_OPERAND_ERRORS = {"tf32": 2.0**-7, "3xtf32": 2.0**-17, "fp8": 2.0**-8, "fp8_fast": 2.0**-8}
"""What rounding the operands may cost, eight times over; or in fp8, keeping about 14 bits of each step's sum. Other
precisions multiply exactly, and the bench's quantised operands widen exactly."""
_STEP_ERRORS = {"f64": 2.0**-52, "fp8_fast": 2.0**-17}
"""For each element along K, where that is not f32's."""


class Judge(ABC):
    def __init__(
        self,
        problem: GemmProblem | ConvProblem,
        products: list[NDArray[Any]],
        inputs: Mapping[str, Any],
        product_error: float,
    ) -> None:
        """The `products` are in float64 and have the result's shape, to which the epilogue's `inputs` broadcast."""
        self.graph, self.outputs, self.is_f64 = problem.graph, problem.outputs, problem.a.array.dtype is f64
        self.products, self.inputs, self.product_error = products, inputs, product_error
        self.expected = self._evaluate(products)

    def judge(self, outputs: View) -> Verdict:
        with np.errstate(all="ignore"):
            verdicts = [self._judge(name, how, outputs) for name, _, how in self.graph.outputs]
        return together(verdicts)

    @abstractmethod
    def _actual(self, name: str, outputs: View) -> tuple[DType, NDArray[Any]]:
        """The type that an output was rounded to, and its values, laid out as the products are."""

    @abstractmethod
    def _reduced_axes(self, output: Argument) -> tuple[int, ...]: ...

    def _judge(self, name: str, reduction: str | None, outputs: View) -> Verdict:
        (element, actual), is_plain = self._actual(name, outputs), len(self.graph.nodes) == 1
        axes = self._reduced_axes(self.outputs[name])

        def reduced(x: NDArray[Any], how: str | None) -> NDArray[Any]:
            return np.asarray(REDUCTIONS[how].reference.reduce(x, axes, keepdims=True)) if how else x

        actual = actual[tuple(slice(1 if reduction and axis in axes else None) for axis in range(actual.ndim))]
        expected, bound = (
            reduced(self.expected[name], reduction),
            reduction and ("sum" if reduction == "sum" else "max"),
        )
        if element.is_integer:
            expected = np.clip(expected, np.iinfo(element.numpy).min, np.iinfo(element.numpy).max)
        elif element in FP8:
            expected = np.clip(expected, -MINIFLOATS[element].largest, MINIFLOATS[element].largest)
        size, actual = reduced(self._sizes[name], bound), actual.astype(np.float64)
        difference = np.abs(actual - expected)
        relative = difference / size
        tolerance = rounding(element) + self.product_error + (0 if is_plain else self._epilogue_error)
        if (error := relative.max()) <= tolerance:
            return Verdict(True, float(error))

        # An epilogue may overflow, leave its domain, round to an integer, or jump where the product moves by a hair.
        rounded = expected.astype(element.numpy).astype(np.float64)
        relative[(actual == rounded) | (np.isnan(actual) & np.isnan(expected))] = 0
        suspects = ~(relative <= tolerance)
        if not is_plain and suspects.any():
            slack = reduced(self._sensitivities[name], bound) + element.is_integer
            excused = suspects & ((difference <= tolerance * size + slack) | np.isinf(slack))
            relative[excused], suspects = 0, suspects & ~excused
        return Verdict(not suspects.any(), float(np.nan_to_num(relative.max(), nan=np.inf, posinf=np.inf)))

    def _evaluate(self, products: list[NDArray[Any]]) -> dict[str, NDArray[Any]]:
        values = self.graph.reference(products, self.inputs)
        return {name: np.broadcast_to(x, products[0].shape) for name, x in values.items()}

    @cached_property
    def _sizes(self) -> dict[str, NDArray[Any]]:
        """What each element's error is relative to. A sum that cancels is no more exact than its neighbours."""
        return {name: np.abs(x) + typical_size(x) for name, x in self.expected.items()}

    @cached_property
    def _sensitivities(self) -> dict[str, NDArray[Any]]:
        """How far each output moves when the products are as wrong as they may be."""
        moved = {name: np.zeros(x.shape) for name, x in self.expected.items()}
        for i, product in enumerate(self.products):
            step = (self.product_error + self._epilogue_error) * (np.abs(product) + typical_size(product))
            for nudged in (product - step, product + step):
                for name, x in self._evaluate([*self.products[:i], nudged, *self.products[i + 1 :]]).items():
                    distance = np.nan_to_num(np.abs(x - self.expected[name]), nan=np.inf, posinf=np.inf)
                    distance[(x == self.expected[name]) | (np.isnan(x) & np.isnan(self.expected[name]))] = 0
                    moved[name] = np.maximum(moved[name], distance)
        return moved

    @property
    def _epilogue_error(self) -> float:
        """Where every output has 16 bits or fewer, a function may use the hardware's approximate tanh."""
        if all(x.array.dtype.width <= 16 for x in self.outputs.values()):
            return 2.0**-10
        return 2.0**-40 if self.is_f64 else 2.0**-16


def closeness(actual: NDArray[Any], expected: NDArray[Any], size: NDArray[Any], tolerance: Any) -> Verdict:
    """Whether each difference, relative to `size`, is within its `tolerance`. An infinity must be met exactly."""
    with np.errstate(all="ignore"):
        relative = np.where((actual := actual.astype(np.float64)) == expected, 0, np.abs(actual - expected) / size)
    relative = np.nan_to_num(relative, nan=np.inf, posinf=np.inf)
    return Verdict(bool((relative <= tolerance).all()), float(relative.max(initial=0)))


def together(verdicts: Sequence[Verdict]) -> Verdict:
    return Verdict(all(x.is_right for x in verdicts), max((x.error for x in verdicts), default=0.0))


def product_error(precision: Precision, k: int) -> float:
    """Tensor cores truncate as they add, so their error grows with K and not with its root."""
    if not precision.accumulator.is_float:
        return 0.0
    return (k + 64) * _STEP_ERRORS.get(precision.name, 2.0**-24) + _OPERAND_ERRORS.get(precision.name, 0.0)


def sample(count: int, elements: int, also: Sequence[int] = ()) -> slice | NDArray[Any]:
    """Of `count` slices that have so many `elements` in all: every one, or the ends and one from every few."""
    gap = min(-(-elements // MAX_ELEMENTS), _MAX_GAP)
    if gap <= 1:
        return slice(None)
    starts = np.arange(0, count, gap)
    drawn = starts + np.random.default_rng(0).integers(gap, size=len(starts))
    return np.unique(np.clip([*drawn, 0, count - 1, *also], 0, count - 1))


def batch_first(x: NDArray[Any]) -> NDArray[Any]:
    """From (rows, columns, the batch's modes fastest first) to (batch, rows, columns)."""
    return x.T.reshape(-1, *x.shape[1::-1]).mT


def rounding(element: DType) -> float:
    import ml_dtypes  # its finfo knows NumPy's types too

    return float(ml_dtypes.finfo(element.numpy).eps) if element.is_float else 0.0


def typical_size(x: NDArray[Any]) -> float:
    """The mean size of the finite elements, and never 0."""
    finite = np.isfinite(x)
    return float(np.abs(x).sum(where=finite) / max(np.count_nonzero(finite), 1)) or 1.0
