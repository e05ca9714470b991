"""What happens to a warp's scores before the softmax: the bias, and the mask."""

from collections.abc import Iterator
from math import inf

from ...dtypes import boolean, f32, u32
from ...lang import Tensor, Value, Variable, join, lane_index, maximum, minimum, when, where
from ...layout import Layout
from ..region import WARP_ROWS, Index, column_offset
from .scheduler import Sequences, Tiling, Work


class Scores:
    """For the 16 rows from `first_row` on. Registers are as in a `Region`, with the step's keys as its columns.

    `bias` is (position, key, head, batch), and where it is boolean, says which keys are seen. With a `scale`, the
    scores are multiplied here, and otherwise that is left to the softmax.
    """

    def __init__(
        self,
        tiling: Tiling,
        sequences: Sequences,
        work: Work,
        first_row: Value,
        bias: Tensor | None,
        scale: Value | None,
    ) -> None:
        self.tiling, self.sequences, self.work, self.bias, self.scale = tiling, sequences, work, bias, scale
        self.rows = [work.row(tiling, first_row + lane_index() // 4 + down) for down in (0, 8)]
        ahead, count = (
            (first_row % tiling.positions, WARP_ROWS) if tiling.positions >= WARP_ROWS else (0, tiling.positions)
        )
        self.seen_by_all = self._seen(ahead + count - 1)[0], self._seen(ahead)[1]

    def prepare(self, scores: Variable, step: Index) -> None:
        first = self.work.top - (step + 1) * self.tiling.keys
        if self.scale is not None:
            scores *= self.scale
        if self.bias:
            for registers, key, least in self._stretches(first):
                scores[registers.start] = self._biased(scores[registers], key, least)
        with when((first < self.seen_by_all[0]) | (first + self.tiling.keys > self.seen_by_all[1])):
            for registers, key, least in self._stretches(first):
                scores[registers.start] = where(self._is_seen(scores[registers], key, least), scores[registers], -inf)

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

    def _biased(self, scores: Value, key: Value, least: Value) -> Value:
        bias, work, rows = self.bias, self.work, []
        assert bias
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
