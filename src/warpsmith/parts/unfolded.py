"""A matrix that exists only as addresses in a tensor of many axes: a convolution's patches, its filter or its result.

A row's index is a number with several digits, such as a pixel's column, row and image, and so are a column's and a
batch's. Each digit moves along some of the tensor's axes. What falls outside the tensor is zero, and is not stored.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from math import prod
from statistics import mode as most_common
from typing import Any, NamedTuple

from ..dtypes import DType, i32, i64, u32, u64
from ..lang import Bundle, Divisor, Tensor, Value, constant, join, on_host, where
from ..layout import Layout

Index = Value | int
Coordinates = dict[str, Any]
"""By the letter of an axis, or of a digit."""
Step = int | tuple[int, ...]
"""How far each unit of a digit moves, or else where each of its values leads."""


class Digit(NamedTuple):
    name: str
    extent: Any
    moves: tuple[tuple[str, Step], ...] = ()
    """Each axis's letter, and its step there."""
    is_fixed: bool = False
    """Whether a kernel is compiled for its extent."""
    phase: str = ""
    counts: tuple[int, ...] = ()
    """Its extent for each value of the batch's digit `phase`, if it has one. `extent` is then the largest."""


class Rule(NamedTuple):
    """All that is known at compile time."""

    axes: str
    """A letter for each of the tensor's."""
    modes: tuple[tuple[Digit, ...], ...]
    """The digits of a row, of a column and of a batch, fastest first."""
    origin: tuple[tuple[str, int], ...] = ()
    """The coordinates where every digit is 0."""
    checked: str = ""
    """The axes that digits may overrun."""
    indexed: str = ""
    """The axes of the table, if there is one. Its entries are coordinates along the tensor's last axis."""
    strip: int = 0
    """For TMA: a run of channels that never crosses from one tap to the next."""

    def mode_along(self, axis: str) -> int | None:
        """The one whose first digit walks that axis."""
        return next((i for i in (1, 0) if self.modes[i] and self.modes[i][0].moves == ((axis, 1),)), None)


@dataclass(frozen=True)
class Place:
    """What some of an element's digits say of where it is. The places of its row, its column and its batch add up."""

    offset: Index
    coordinates: Coordinates
    exists: Value | bool

    def __add__(self, other: Place) -> Place:
        both = {axis: self.coordinates.get(axis, 0) + x for axis, x in other.coordinates.items()}
        return Place(self.offset + other.offset, self.coordinates | both, self.exists & other.exists)


@dataclass(frozen=True)
class Unfolded(Bundle):
    """It has the `shape`, `dtype` and promises of a (rows, columns, batch) tensor."""

    source: Any
    digits: Any
    """A tensor of which only the shape counts: the extents of the digits that are not fixed."""
    rule: Rule
    table: Any = None
    prologue: Any = None
    """What a loader is to do to each element that exists."""

    @property
    def name(self) -> str:
        return str(self.source.name)

    @property
    def dtype(self) -> DType:
        return self.source.dtype  # type: ignore[no-any-return]

    @property
    def alignment(self) -> int:
        return int(self.source.alignment)

    @property
    def vector(self) -> int:
        """An aligned run of so many along the `contiguous_mode` exists either whole or not at all."""
        return int(self.source.vector)

    @property
    def contiguous_mode(self) -> int | None:
        axis = self.source.contiguous_mode
        return None if axis is None else self.rule.mode_along(self.rule.axes[axis])

    @cached_property
    def extents(self) -> Coordinates:
        """Of each digit."""
        given = iter(self.digits.shape)
        return {x.name: x.extent if x.is_fixed else next(given) for mode in self.rule.modes for x in mode}

    @cached_property
    def shape(self) -> tuple[Value, ...]:
        return tuple(on_host(constant(1) * prod(self.extents[x.name] for x in mode)) for mode in self.rule.modes)

    @cached_property
    def axes(self) -> dict[str, Layout]:
        return dict(zip(self.rule.axes, self.source.layout, strict=True))

    def split(self, mode: int, index: Index, batch: Index = 0) -> tuple[Coordinates, Value | bool]:
        """The digits of an index of that mode, and whether it lies within the mode."""
        digits, values, rest = self.rule.modes[mode], {}, _value(index)
        if not digits:
            return {}, True
        phases = self.split(2, batch)[0] if any(x.phase for x in digits) else {}
        for digit in digits[:-1]:
            rest, values[digit.name] = self._divided(rest, digit, phases)
        values[digits[-1].name] = rest
        if not phases:
            return values, mode == 2 or index < self.shape[mode]
        return values, index < prod(
            picked(x.counts, phases[x.phase]) if x.phase else self.extents[x.name] for x in digits
        )

    def coordinates(self, values: Mapping[str, Index]) -> Coordinates:
        """How far these digits move."""
        moved: Coordinates = {}
        for digit in (x for mode in self.rule.modes for x in mode if x.name in values):
            for axis, step in digit.moves:
                value = values[digit.name]
                moved[axis] = moved.get(axis, 0) + (value * step if isinstance(step, int) else picked(step, value))
        return moved

    def place(self, mode: int, index: Index, batch: Index = 0) -> Place:
        """That of a batch includes the origin."""
        place = self.at(*self.split(mode, index, batch))
        return place + self._place(dict(self.rule.origin), True) if mode == 2 else place

    def at(self, digits: Mapping[str, Index], exists: Value | bool) -> Place:
        """From what `split` gave, here or in another matrix that has the same digits."""
        return self._place(self.coordinates(digits), exists)

    def reach(self, place: Place) -> tuple[Tensor, Value]:
        """The memory from an element's whole place on, and whether the element exists."""
        offset, exists = place.offset, self._is_within(place)
        if self.table:
            entry = self._entry(place, exists)
            lines = self.axes[self.rule.axes[-1]]
            offset, exists = offset + lines(entry.to(i64)), exists & (entry >= 0) & (entry < lines.shape)
        return self.source.at(Layout(self.vector), offset), exists

    def load(self, place: Place, count: int = 1) -> Value:
        run, exists = self.reach(place)
        return run.load(0, count, exists)

    def store(self, place: Place, values: Value) -> None:
        run, exists = self.reach(place)
        run.store(0, values, exists)

    def __getitem__(self, index: Index | tuple[Index, ...]) -> Value:
        """One element of the first batch, by its row and its column. A row alone means its first."""
        return self.load(self._element(index))[0]

    def __setitem__(self, index: Index | tuple[Index, ...], value: Value) -> None:
        self.store(self._element(index), join([value]))

    def _element(self, index: Index | tuple[Index, ...]) -> Place:
        row, column = index if isinstance(index, tuple) else (index, 0)
        return self.place(0, row) + self.place(1, column) + self.place(2, 0)

    def _is_within(self, place: Place) -> Value:
        limits = {axis: layout.shape for axis, layout in self.axes.items()}
        limits |= zip(self.rule.indexed, self.table.shape, strict=True) if self.table else {}
        exists = constant(True) & place.exists
        for axis in self.rule.checked:
            exists &= _value(place.coordinates.get(axis, 0)).to(u32) < limits[axis].to(u32)
        return exists

    def _entry(self, place: Place, exists: Value) -> Value:
        coordinates = tuple(place.coordinates.get(axis, 0) for axis in self.rule.indexed)
        return self.table.load(coordinates, 1, exists)[0]  # type: ignore[no-any-return]

    def _place(self, coordinates: Coordinates, exists: Value | bool) -> Place:
        steps = (_value(x).to(i64) * self.axes[axis].stride for axis, x in coordinates.items() if axis in self.axes)
        return Place(sum(steps), coordinates, exists)

    def _divided(self, index: Value, digit: Digit, phases: Coordinates) -> tuple[Value, Value]:
        if digit.phase:  # a small index, so a reciprocal of 31 bits is exact
            reciprocal = picked([-(-(2**30) // max(count, 1)) for count in digit.counts], phases[digit.phase])
            quotient = (index.to(u32).to(u64) * _value(reciprocal).to(u32) >> 30).to(i32)
            return quotient, index - quotient * picked(digit.counts, phases[digit.phase])
        if digit.is_fixed:
            return (index.to(u32) // digit.extent).to(i32), (index.to(u32) % digit.extent).to(i32)
        if digit.name not in self._divisors:
            self._divisors[digit.name] = Divisor(self.extents[digit.name])
        return divmod(index, self._divisors[digit.name])

    @cached_property
    def _divisors(self) -> dict[str, Divisor]:
        return {}


class Mask(Unfolded):
    """Ones wherever an element exists. It reads no memory."""

    def load(self, place: Place, count: int = 1) -> Value:
        return join([where(self.reach(place)[1], 1.0, 0.0)] * count)


class Places(Unfolded):
    """Where each element lies in a (rows, channels, batch) matrix, such as a quantised one. It reads only its table.

    Its axes come in that matrix's order: those of the channels, one for the rows, and then the batch's. Its `strip` is
    a run of columns that are neighbours there too.
    """

    @cached_property
    def _row_axis(self) -> int:
        return len(self.rule.axes) - len(self.rule.axes.lstrip("cg"))

    def column(self, place: Place) -> Value:
        return self._index(place, self.rule.axes[: self._row_axis])

    def line(self, place: Place) -> tuple[Value, Value]:
        """The row and the batch. What does not exist is in the row after the last."""
        along, batch = self.rule.axes[self._row_axis], self.rule.axes[self._row_axis + 1 :]
        exists, rows = self._is_within(place), self.axes[along].shape
        if self.table:
            row = self._entry(place, exists)
            return where(exists & (row >= 0) & (row < rows), row.to(i32), rows), constant(0)
        return where(exists, place.coordinates.get(along, 0), rows), self._index(place, batch)

    def _index(self, place: Place, axes: str) -> Value:
        index = constant(0)
        for axis in reversed(axes):
            index = index * self.axes[axis].shape + place.coordinates.get(axis, 0)
        return index


def picked(table: Any, index: Index) -> Any:
    """`table[index]`, as a slope and a few steps."""
    slope = most_common([after - before for before, after in pairwise(table)] or [0]) if len(table) > 2 else 0
    rest = [entry - slope * i for i, entry in enumerate(table)]
    value = rest[0]
    for i in (i for i in range(1, len(rest)) if rest[i] != rest[i - 1]):
        value = where(index >= i, rest[i], value)
    return value + index * slope


def _value(x: Index) -> Value:
    return x if isinstance(x, Value) else constant(x)
