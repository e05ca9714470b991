"""The arithmetic of attention's backward pass, whichever instructions multiply.

A statistic is a number for each query: its log-sum-exp, what its weights' gradients have in `COMMON`, or its `Excess`.
"""

from collections.abc import Callable, Iterator, Sequence
from math import e, log2
from operator import add

from ...dtypes import f32
from ...lang import Tensor, Value, Variable, join, lane_index, loop, math, on_host, registers, where
from ..region import Index, column_offset, down_columns
from ..rows import across_lanes, of_each_row, spread
from ..stores import Staging
from .results import Results
from .scheduler import Sequences, Tiling, Work
from .scores import Scores, Scoring

Statistics = Callable[[int, Value], Value]
"""From a statistic and a step's scores to its value for each of them."""
LSE, COMMON, EXCESS = range(3)


def place_of(which: int, scoring: Scoring) -> int:
    """Among a query's four numbers. An excess takes that of the log-sum-exp in base 2, which a bias has no use for."""
    return 0 if which == EXCESS else 2 * scoring.scales_first + which


def by_row(
    statistics: Tensor, scoring: Scoring, rows: Sequence[tuple[Value, Value, Value]], batch: Index
) -> Statistics:
    """For a lane's two `rows` of queries."""

    def load(first: int, count: int) -> Value:
        return join(statistics.load((position, first, head, batch), count, exists) for position, head, exists in rows)

    loaded = load(place_of(LSE, scoring), 2)
    return lambda which, scores: spread(
        load(place_of(which, scoring), 1) if which == EXCESS else loaded[which::2], scores
    )


def by_column(statistics: Tensor, scoring: Scoring, tiling: Tiling, work: Work, step: Index) -> Statistics:
    """For a step's queries, in the gradient of keys."""
    first = work.top - (step + 1) * tiling.keys + lane_index() % 4 * 2
    line = statistics.at_offset(statistics.layout(work.kv_origin + first, 0, work.kv_head, work.kv_batch))

    def statistic(which: int, scores: Value) -> Value:
        """Each is loaded as it is needed, as both at once would spill."""
        offsets, element = map(column_offset, range(len(scores) // 2)), place_of(which, scoring)
        return down_columns(join(line.load((j, element, 0, 0), 1, first + j >= work.low) for j in offsets))

    return statistic


def each_head(work: Work, own: Tensor, other: Tensor, by_key: bool) -> Iterator[Work]:
    """By key, the steps go round once for each head of queries that shares the keys."""
    group = on_host(other.shape[2] // own.shape[2])
    for head in loop(work.head * group, (work.head + 1) * group) if by_key else [None]:
        yield work if head is None else work._replace(head=head, head_end=head + 1, kv_head=head)


class Excess:
    """Where a bias masks a whole row by a huge number, its log-sum-exp is that number and has lost the sum. The weights
    then add up to more than 1. So the pass by query measures their total, and leaves its log2 for the later ones."""

    def __init__(self, scoring: Scoring) -> None:
        self.scoring = scoring
        self.totals = registers(f32, 2, fill=0.0) if scoring.adds_bias and not scoring.by_key else None

    def add(self, weights: Value) -> None:
        if self.totals is not None:
            self.totals += of_each_row(weights, add)

    def settle(
        self, statistics: Tensor, rows: Sequence[tuple[Value, Value, Value]], batch: Index, sums: Variable | None
    ) -> None:
        """After the last step: it corrects the queries' `sums`."""
        if self.totals is None or sums is None:
            return
        totals = across_lanes(self.totals.get(), add)
        totals = where(totals == 0.0, 1.0, totals)
        sums *= spread(math.reciprocal(totals), sums)
        for (position, head, exists), excess in zip(rows, math.log(totals) * log2(e), strict=True):
            place = position, place_of(EXCESS, self.scoring), head, batch
            statistics.store(place, excess, where=exists & (lane_index() % 4 == 0))


class Weights:
    """Those that the forward pass had in a step, from its scores. The `statistic` is given once the excess is known."""

    def __init__(self, mask: Scores, scores: Variable, lse: Value, step: Index, statistic: Statistics | None) -> None:
        mask.prepare(scores, step)
        exponents = (scores - lse) * log2(e) if mask.scoring.scales_first else scores * (mask.scale * log2(e)) - lse
        if statistic and mask.scoring.adds_bias:
            exponents = exponents - statistic(EXCESS, scores)
        self.weights, self.dropped, self.dropout = math.exp2(exponents), mask.dropping(step), mask.scoring.dropout

    def kept(self) -> Value:
        """With zeros for those that dropout took."""
        return self.dropped(self.weights)

    def pulled_back(self, gradients: Value, common: Value) -> Value:
        """From their gradients to those of the scores, once scaled and biased."""
        d_weights = self.dropped(gradients) * self.dropout.gain if self.dropout else gradients
        return self.weights * (d_weights - common)


class Gradients:
    """Where a tile's sums go: those of its own rows, and by key those of the values. Either may be None."""

    def __init__(
        self,
        tiling: Tiling,
        sequences: Sequences,
        scoring: Scoring,
        results: Sequence[Tensor | None],
        staging: Staging | None = None,
    ) -> None:
        self.sequences, self.scoring = sequences, scoring
        self.results = [x and Results(tiling, x, None, staging) for x in results]

    def zeros(self, sizes: Sequence[int]) -> list[Variable | None]:
        """The sums, for heads of these sizes."""
        return [registers(f32, size // 2, fill=0.0) if x else None for size, x in zip(sizes, self.results, strict=True)]

    def store(
        self, work: Work, first_row: Value, rows: Sequence[tuple[Value, Value, Value]], totals: Sequence[Value | None]
    ) -> None:
        in_use, scoring = join(position < work.end_in_use for position, _, _ in rows), self.scoring
        factors = scoring.scale, scoring.dropout.gain if scoring.dropout else 1.0
        for result, total, factor in zip(self.results, totals, factors, strict=True):
            if result and total is not None:
                kept = where(spread(in_use, total), total, 0.0) if self.sequences.q_lengths else total
                result.store(work, first_row, kept * factor)
