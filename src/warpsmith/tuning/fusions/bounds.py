"""Arithmetic in float64 that also tracks how far from it a kernel's may be."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...dtypes import DType
from ...parts.epilogue.functions import FUNCTIONS
from ...parts.precision import Precision
from ..judging import product_error

F32_ERROR = 2.0**-20
"""Of a few steps in f32, relative to their terms."""
_DEVIATIONS = 3
"""A sum of independent errors is within so many times the norm of their bounds, which is seven of its deviations."""
_STEEPEST = 1.5
"""Of any activation."""


class Bounded(NamedTuple):
    value: Any
    slack: Any = 0.0
    reading: Callable[[NDArray[Any]], NDArray[Any]] = np.asarray
    """For a result that can be right in several ways: from what a kernel gave, to what should be near `value`."""

    def times(self, factor: Any) -> Bounded:
        """None is no factor, and likewise for `plus`."""
        if factor is None:
            return self
        return Bounded(value := self.value * factor, self.slack * np.abs(factor) + F32_ERROR * np.abs(value))

    def plus(self, term: Any) -> Bounded:
        if term is None:
            return self
        return Bounded(self.value + term, self.slack + F32_ERROR * (np.abs(self.value) + np.abs(term)))

    def activated(self, name: str | None, element: DType) -> Bounded:
        """On the way to a type of 16 bits or fewer, a function may use the hardware's approximate tanh."""
        if name in (None, "identity"):
            return self
        own = 0 if name == "relu" else (2.0**-10 if element.width <= 16 else 2.0**-16) * (np.abs(self.value) + 1)
        return Bounded(FUNCTIONS[name].reference(self.value), _STEEPEST * self.slack + own)

    def rounded(self, element: DType) -> Bounded:
        """It is exact, but where the slack reaches another value of that type."""

        def nearest(x: Any) -> Any:
            if element.is_integer:
                return np.clip(np.rint(x), np.iinfo(element.numpy).min, np.iinfo(element.numpy).max)
            return x.astype(element.numpy).astype(np.float64)

        return Bounded(nearest(self.value), nearest(self.value + self.slack) - nearest(self.value - self.slack))


def product(
    a: Bounded, b: NDArray[Any], precision: Precision, multiply: Callable[[Any, Any], Any] = np.matmul
) -> Bounded:
    """`multiply` may be a convolution."""
    value = multiply(a.value, b)
    terms = b.size // max(value.shape[1], 1)
    typical = np.sqrt(np.square(a.value).mean() * np.square(b).mean() * terms) if terms else 0.0
    carried = _DEVIATIONS * np.sqrt(multiply(np.square(a.slack), np.square(b))) if np.any(a.slack) else 0.0
    return Bounded(value, product_error(precision, terms) * (np.abs(value) + typical) + carried)
