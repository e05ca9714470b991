"""The summary that keeps a row's greatest values and their columns, by sorting networks in registers."""

from dataclasses import dataclass

from ...dtypes import f32, i32, i64
from ...lang import Value, constant, join, shuffle_xor, where
from ...layout import Layout
from ..region import Fragment, column_offset
from .summaries import Summary

_MAGNITUDE = 2**31 - 1


@dataclass(frozen=True)
class Top(Summary):
    """The `count` greatest keys, in falling order. It must be a power of two.

    A key has a value in its upper half and a column in its lower, so no two are equal. NaN is the greatest value, the
    two zeros are equal, and of equal values the leftmost is the greatest.
    """

    count: int
    dtype = i64

    @property
    def fields(self) -> int:
        return self.count

    def nothing(self) -> Value:
        return join([constant(-(2**63), i64)] * self.count)

    def joined(self, a: Value, b: Value) -> Value:
        """Each may be several runs of `count`."""
        return _cleaned(_ordered(a, _mirrored(b, self.count))[0], self.count)

    def of(self, fragment: Fragment, n: Value) -> tuple[Value, Value]:
        length, first = fragment.region.columns // 4, fragment.region.lane_column(0)
        columns, one_row = join(first + column_offset(j) for j in range(length)), Layout((2, length // 2), (1, 4))
        best = join(self.among(fragment.values.view(one_row, 2 * i), columns, n) for i in range(2))
        for mask in (1, 2):
            best = self.joined(best, shuffle_xor(best.reinterpret(i32), mask).reinterpret(i64))
        return _interleaved(best[: self.count], best[self.count :], 1), fragment.values

    def among(self, values: Value, columns: Value, n: Value) -> Value:
        """Of one thread's values. Those in the columns from `n` on do not count."""
        bits = where(values == values, (values + 0.0).reinterpret(i32), _MAGNITUDE)
        upper = where(columns < n, _flipped(bits), ~_MAGNITUDE)
        keys = _interleaved(_MAGNITUDE - columns, upper, 1).reinterpret(i64)
        keys = join([keys, self.nothing()])[: -(-len(keys) // self.count) * self.count]
        for run in (1 << level for level in range(self.count.bit_length() - 1)):
            left, right = _alternate(keys, run)
            keys = _cleaned(_interleaved(*_ordered(left, _mirrored(right, run)), run), run)
        best = keys.chunk(0, self.count)
        for i in range(1, len(keys) // self.count):
            best = self.joined(best, keys.chunk(i, self.count))
        return best


def values_and_columns(keys: Value) -> tuple[Value, Value]:
    lower, upper = _alternate(keys.reinterpret(i32), 1)
    return _flipped(upper).reinterpret(f32), _MAGNITUDE - lower


def _flipped(bits: Value) -> Value:
    """Between a float's bits and an integer that is ordered as it is."""
    return bits ^ (bits >> 31 & _MAGNITUDE)


def _ordered(a: Value, b: Value) -> tuple[Value, Value]:
    is_in_order = a > b
    return where(is_in_order, a, b), where(is_in_order, b, a)


def _cleaned(keys: Value, run: int) -> Value:
    """From runs that fall and then rise, or the reverse, to runs that fall."""
    for distance in (run >> level for level in range(1, run.bit_length())):
        keys = _interleaved(*_ordered(*_alternate(keys, distance)), distance)
    return keys


def _alternate(keys: Value, run: int) -> tuple[Value, Value]:
    """The even runs, and the odd ones."""
    every_other = Layout((run, len(keys) // (2 * run)), (1, 2 * run))
    return keys.view(every_other), keys.view(every_other, run)


def _interleaved(even: Value, odd: Value, run: int) -> Value:
    return join([even, odd]).view(Layout((run, 2, len(even) // run), (1, len(even), run)))


def _mirrored(keys: Value, run: int) -> Value:
    """With each run backwards."""
    return join(keys[i ^ run - 1] for i in range(len(keys))) if run > 1 else keys
