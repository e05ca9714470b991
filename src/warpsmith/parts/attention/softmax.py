"""A softmax over scores that come a step at a time."""

from math import e, inf, log2

from ...dtypes import f32
from ...lang import Value, Variable, count_lanes, math, maximum, registers, variable, when, where
from ..rows import across_lanes, finite, of_each_row, spread

_HEADROOM = 8.0
"""A weight may reach 2 to this power before its row is rescaled."""
_LARGE = 64.0
"""Beyond this, the rounding of a scaled pivot would show in the weights."""


class OnlineSoftmax:
    """For a warp's 16 rows, of which a lane has parts of two. A weight is exp((score - pivot) * `scale`).

    A row's pivot is its largest score when that was last looked for, which is only once some weight grows too large.
    So most steps exchange nothing between lanes, and leave the weighted sum as it is.
    """

    def __init__(self, scale: Value | float) -> None:
        self.scale, self.factor = scale, scale * log2(e)
        self.pivots, self.totals = registers(f32, 2, fill=-inf), registers(f32, 2, fill=0.0)
        self.offsets, self.shrinkage = registers(f32, 2, fill=0.0), registers(f32, 2, fill=1.0)
        self.has_moved, self.is_large = variable(False), variable(False)

    def weigh(self, scores: Variable) -> None:
        """In place. Call `rescale` before these weights join a sum."""
        largest = of_each_row(scores, maximum)
        self.has_moved.set(_anywhere((largest - self.pivots) * self.factor > _HEADROOM))
        with when(self.has_moved):
            self._move(maximum(self.pivots, across_lanes(largest, maximum)))
        with when(self.is_large):
            scores -= spread(finite(self.pivots), scores)
        scores.set(math.exp2(scores * self.factor - spread(self.offsets, scores)))
        self.totals += of_each_row(scores, lambda a, b: a + b)

    def rescale(self, sums: Variable) -> None:
        with when(self.has_moved):
            sums *= spread(self.shrinkage, sums)

    def finish(self, sums: Value, gain: Value | float) -> tuple[Value, Value]:
        """The weighted means times `gain`, and each row's log-sum-exp. A row that saw nothing has zeros, and -inf."""
        totals = across_lanes(self.totals.get(), lambda a, b: a + b)
        means = sums * spread(where(totals == 0.0, 0.0, gain * math.reciprocal(totals)), sums)
        return means, finite(self.pivots) * self.scale + math.log(totals)

    def _move(self, pivots: Value) -> None:
        self.shrinkage.set(math.exp2((self.pivots - finite(pivots)) * self.factor))
        self.totals *= self.shrinkage
        self.pivots.set(pivots)
        offsets = finite(pivots) * self.factor
        self.is_large.set(_anywhere(abs(offsets) > _LARGE))
        self.offsets.set(where(self.is_large, 0.0, offsets))


def _anywhere(conditions: Value) -> Value:
    return count_lanes(conditions[0] | conditions[1]) > 0
