"""Sinks that say something of whole rows: each fragment gives a summary of its piece, and a later kernel joins them."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from math import e, inf, log2
from operator import add
from typing import Any, ClassVar

from ...dtypes import DType, f32
from ...lang import Bundle, Tensor, Value, constant, join, lane_index, math, maximum, minimum, where
from ..region import Fragment
from ..rows import across_lanes, finite, of_each_row, spread


class Summary(ABC):
    """What is known of a run of one row, in `fields` registers."""

    dtype: ClassVar[DType] = f32

    @property
    @abstractmethod
    def fields(self) -> int: ...

    @abstractmethod
    def nothing(self) -> Value:
        """That of an empty run."""

    @abstractmethod
    def joined(self, a: Value, b: Value) -> Value: ...

    @abstractmethod
    def of(self, fragment: Fragment, n: Value) -> tuple[Value, Value]:
        """For an output `n` wide: each field of the lane's two rows in turn, and what there is to store of it."""


@dataclass(frozen=True)
class Exponentials(Summary):
    """The largest value, and the sum of exp(value - largest). Those terms are what it stores."""

    fields = 2

    def nothing(self) -> Value:
        return join([constant(-inf), constant(0.0)])

    def joined(self, a: Value, b: Value) -> Value:
        largest = maximum(a[0], b[0])
        return join([largest, a[1] * exp(a[0] - finite(largest)) + b[1] * exp(b[0] - finite(largest))])

    def of(self, fragment: Fragment, n: Value) -> tuple[Value, Value]:
        values = where(fragment.left_of(n), fragment.values, -inf)
        largest = _over_rows(values, maximum)
        terms = exp(values - spread(finite(largest), values))
        return join([largest, _over_rows(terms, add)]), terms


@dataclass(frozen=True)
class Moments(Summary):
    """The count, the mean, and the sum of squared distances from that mean. So no large mean has to cancel."""

    rounded_to: DType
    """They are those of the values as they are stored."""
    fields = 3

    def nothing(self) -> Value:
        return join([constant(0.0)] * 3)

    def joined(self, a: Value, b: Value) -> Value:
        """After Chan, Golub and LeVeque."""
        count, step = a[0] + b[0], b[1] - a[1]
        share = math.divide(b[0], maximum(count, 1.0))
        return join([count, a[1] + step * share, a[2] + b[2] + step * (a[0] * share) * step])

    def of(self, fragment: Fragment, n: Value) -> tuple[Value, Value]:
        region, inside, values = fragment.region, fragment.left_of(n), fragment.values.to(self.rounded_to).to(f32)
        count = minimum(n - region.column, region.columns).to(f32)
        sums = _over_rows(where(inside, values, 0.0), add)
        rough = math.divide(sums, count)
        means = rough + math.divide(sums - rough * count, count)  # exact, if the values are all equal
        distances = where(inside, values - spread(means, values), 0.0)
        return join([count, count, means, _over_rows(distances * distances, add)]), values


def exp(x: Value) -> Value:
    return math.exp2(x * log2(e))


def _over_rows(values: Value, combine: Callable[[Value, Value], Value]) -> Value:
    return across_lanes(of_each_row(values, combine), combine)


@dataclass(frozen=True)
class Summarized(Bundle):
    """An epilogue's output that is summarised, and perhaps stored too."""

    summary: Summary
    pieces: Any
    """(row, field, piece), where the rows of each batch follow those of the one before."""
    matrix: Any


class SummaryStore:
    def __init__(self, out: Summarized, extent: tuple[Value, Value], store: Callable[[Fragment], None] | None) -> None:
        """`extent` is that of the product, and `store` is for the `matrix`."""
        self.summary, self.extent, self.store_matrix = out.summary, extent, store
        self.pieces: Tensor = out.pieces

    def store(self, fragment: Fragment) -> None:
        region, (m, n) = fragment.region, self.extent
        fields, values = self.summary.of(fragment, n)
        if self.store_matrix:
            self.store_matrix(Fragment(values, region))
        for i, row in enumerate(map(region.lane_row, range(2))):
            own = self.pieces[region.batch * m + row, :, region.column // region.columns]
            is_wanted = (lane_index() % 4 == 0) & (row < m) & (region.column < n)
            for field in range(self.summary.fields):
                own.store(field, fields[2 * field + i], where=is_wanted)
