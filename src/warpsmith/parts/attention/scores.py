"""What happens to a warp's scores before the softmax: the scale, the bias and the mask. And dropout, after it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from math import inf, prod
from typing import Any

from ...dtypes import boolean, f32, u32
from ...lang import Bundle, Tensor, Value, Variable, join, lane_index, maximum, minimum, when, where
from ...layout import Layout
from ..region import WARP_ROWS, Index, column_offset
from .scheduler import Sequences, Tiling, Work

_LEAST_SCALE = 1e-15
"""Zero would turn a masked score into NaN."""


@dataclass(frozen=True)
class Scoring(Bundle):
    """How scores become weights."""

    scale: Any
    scales_first: bool = False
    """Whether the scores are scaled before the softmax, which can fold in only a positive scale, and no bias."""
    bias: Any = None
    """As (position, key, head, batch). If it is boolean, it says which keys are seen."""
    dropout: Any = None
    q_scale: Any = None
    k_scale: Any = None
    v_scale: Any = None
    """Of fp8 operands, as (sequence, head of keys)."""
    by_key: bool = False
    """Whether queries and keys have changed places."""

    @property
    def adds_bias(self) -> bool:
        return bool(self.bias and self.bias.dtype.is_float)


class Scores:
    """For the 16 rows from `first_row` on. Registers are as in a `Region`, with the step's keys as its columns."""

    def __init__(self, tiling: Tiling, sequences: Sequences, scoring: Scoring, work: Work, first_row: Value) -> None:
        self.tiling, self.sequences, self.scoring, self.work = tiling, sequences, scoring, work
        self.rows = list(work.lane_rows(tiling, first_row))
        count = min(tiling.positions, WARP_ROWS)
        ahead = first_row % tiling.positions if count == WARP_ROWS else 0
        self.seen_by_all = self._seen(ahead + count - 1)[0], self._seen(ahead)[1]
        self.scale = prod(self._own(scoring.q_scale, scoring.k_scale), start=scoring.scale)
        self.streams = [scoring.dropout.stream(work.sequence, head) for _, head, _ in self.rows if scoring.dropout]

    @property
    def remaining_scale(self) -> Value | float:
        """What `prepare` leaves to the softmax."""
        return 1.0 if self.scoring.scales_first else self.scale

    @property
    def gain(self) -> Value | float:
        """What a weighted sum of the stored values must be multiplied by."""
        dropout = self.scoring.dropout
        return prod(self._own(self.scoring.v_scale), start=dropout.gain if dropout else 1.0)

    def prepare(self, scores: Variable, step: Index) -> None:
        first = self.work.top - (step + 1) * self.tiling.keys
        if self.scoring.scales_first:
            scores *= self.scale
        if self.scoring.bias:
            for registers, key, _ in self._stretches(first):
                scores[registers.start] = self._biased(scores[registers], key)
        with when((first < self.seen_by_all[0]) | (first + self.tiling.keys > self.seen_by_all[1])):
            for registers, key, least in self._stretches(first):
                scores[registers.start] = where(self._is_seen(scores[registers], key, least), scores[registers], -inf)

    def dropping(self, step: Index) -> Callable[[Value], Value]:
        """A function that gives zeros for those of the step's weights that dropout takes."""
        dropout, work, kept = self.scoring.dropout, self.work, []
        if not dropout:
            return lambda weights: weights
        for registers, key, _ in self._stretches(work.top - (step + 1) * self.tiling.keys):
            count = (registers.stop - registers.start) // 2
            columns = join(work.kv_origin + key + column_offset(j) for j in range(count))
            pairs = ((columns, at) if self.scoring.by_key else (at, columns) for at, _, _ in self.rows)
            kept.append(_interleaved([dropout.keeps(x, *pair) for x, pair in zip(self.streams, pairs, strict=True)]))
        return lambda weights: where(join(kept), weights, 0.0)

    def _own(self, *scales: Tensor | None) -> list[Value]:
        at, is_real = (self.work.sequence, self.work.kv_head), self.work.low < self.work.high
        return [maximum(x.load(at, 1, is_real)[0], _LEAST_SCALE) for x in scales if x]

    def _seen(self, ahead: Index) -> tuple[Value, Value]:
        """The range of keys, for the query so far beyond the tile's first."""
        work, own = self.work, self.work.own_key + ahead
        return maximum(own - self.sequences.before, work.low), minimum(own + self.sequences.after + 1, work.high)

    def _stretches(self, first: Value) -> Iterator[tuple[slice, Value, Value]]:
        """Of keys in order: their registers, this lane's first key, and the least that counts. See `Pages`."""
        keys, run, own = self.tiling.keys, self.tiling.run, first + lane_index() % 4 * 2
        last = keys - run * (run > 1)
        if last:
            yield slice(0, last // 2), own, self.work.low
        if last < keys:
            yield slice(last // 2, keys // 2), own + last + minimum(self.work.high - first - keys, 0), first + last

    def _is_seen(self, scores: Value, key: Value, least: Value) -> Value:
        rows = []
        for position, _, _ in self.rows:
            low, high = self._seen(position - self.work.position)
            low = maximum(low, least)
            start, count = key - low, maximum(high - low, 0).to(u32)
            rows.append(join((start + column_offset(j)).to(u32) < count for j in range(len(scores) // 2)))
        return _interleaved(rows)

    def _biased(self, scores: Value, key: Value) -> Value:
        bias, work, rows = self.scoring.bias, self.work, []
        for position, head, exists in self.rows:
            line = bias.at(bias.layout[1], bias.layout(position, key, head, work.batch))
            start, count = key - work.low, where(exists, work.high - work.low, 0).to(u32)
            offsets = map(column_offset, range(len(scores) // 2))
            rows.append(join(line.load(offset, 1, (start + offset).to(u32) < count) for offset in offsets))
        loaded = _interleaved(rows)
        return scores + loaded.to(f32) if bias.dtype.is_float else where(loaded.to(boolean), scores, -inf)


def _interleaved(rows: list[Value]) -> Value:
    """A lane's two rows, in the accumulator's order."""
    length = len(rows[0])
    return join(rows).view(Layout((2, 2, length // 2), (1, length, 2)))
